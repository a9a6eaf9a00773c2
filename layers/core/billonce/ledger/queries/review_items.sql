-- name: list_record_groups
SELECT state, reason, count(*) AS records FROM billonce.billing_records
WHERE period = :period AND state IN ('held', 'failed') GROUP BY 1, 2 ORDER BY 1 DESC, 2;

-- name: list_records
WITH page AS (
    SELECT * FROM billonce.billing_records WHERE period = :period AND state IN ('held', 'failed')
        AND EXISTS (SELECT FROM billonce.periods WHERE period = :period AND closed_at IS NULL)
        AND (:customer_id::text IS NULL OR customer_id = :customer_id)
    ORDER BY state DESC, customer_id OFFSET :offset LIMIT :limit
)
SELECT customer_id, state, reason, detail, stripe_customer_id, currency, amount_cents,
    CASE WHEN reason = 'earlier_charge' THEN (
        SELECT min(charge_id) FROM billonce.unclaimed_charges_by_bill
        WHERE period = :period AND customer_id = page.customer_id)
    END AS charge_id,
    invoice_number, other_customer_id
FROM page ORDER BY state DESC, customer_id;

-- name: count_drifted$
-- As of the last plan.
SELECT count(*) FROM billonce.billing_records r
LEFT JOIN (
    SELECT customer_id, sum(amount_cents) AS amount_cents FROM billonce.adjustments
    WHERE kind = 'drift' AND from_period = :period GROUP BY 1
) adjusted USING (customer_id)
WHERE period = :period AND (state IN ('paid', 'carried', 'void') OR received_cents > 0)
    AND drift_cents <> 0 AND drift_cents <> coalesce(adjusted.amount_cents, 0)
    -- Refunds that equal the decrease in usage have repaid it, as in `list_unadjusted_drift`.
    AND coalesce(adjusted.amount_cents, 0) - drift_cents IS DISTINCT FROM (
        SELECT sum(f.amount_cents - f.credit_cents - f.drift_cents) FROM billonce.refunds f
        WHERE f.period = :period AND f.customer_id = r.customer_id AND f.state = 'made')
    -- An acceptance covers the gap that was shown, so a further restatement counts again.
    AND NOT EXISTS (
        SELECT FROM billonce.accepted_drift a
        WHERE a.period = :period AND a.customer_id = r.customer_id
            AND (a.amount_cents = abs(r.drift_cents - coalesce(adjusted.amount_cents, 0))
                OR a.amount_cents IS NULL OR a.currency <> r.currency));

-- name: get_skipped_adjustments^
-- Adjustments and carries that a later month was billed without.
SELECT count(*) AS adjustments, min(customer_id) AS customer_id FROM billonce.adjustments
WHERE to_period IS NULL
    -- A carry that was written off with its period is not pending.
    AND NOT (kind = 'carry' AND amount_cents > 0 AND from_period IN (
        SELECT period FROM billonce.periods WHERE closed_at IS NOT NULL AND collecting_since IS NULL))
    AND after_period < (SELECT max(period) FROM billonce.periods WHERE completed_at IS NOT NULL);

-- name: list_open_alerts
SELECT alert_id, title FROM billonce.blocking_alerts LEFT JOIN billonce.waivers USING (alert_id)
WHERE period = :period AND resolved_at IS NULL AND (until IS NULL OR until <= :now)
ORDER BY first_seen_at, alert_id LIMIT 20;

-- name: get_next_retry_time$
SELECT min(retry_at) FROM billonce.billing_records WHERE period = :period AND state = 'declined';
