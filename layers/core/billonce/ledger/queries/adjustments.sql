-- name: add_adjustment!
INSERT INTO billonce.adjustments (
    kind, customer_id, stripe_customer_id, currency, amount_cents, from_period, after_period, reason,
    created_at, created_by)
VALUES (
    :kind, :customer_id, :stripe_customer_id, :currency, :amount_cents, :period, :after_period,
    :reason, :now, :actor);

-- name: list_bill_adjustments
SELECT kind, from_period, sum(amount_cents)::bigint AS amount_cents FROM billonce.adjustments
WHERE to_customer_id = :customer_id AND to_period = :period AND currency = :currency
GROUP BY 1, 2 HAVING sum(amount_cents) <> 0 ORDER BY 2, 1;

-- name: get_latest_billed_period$
SELECT max(period) FROM billonce.periods WHERE coalesce(collecting_since, closed_at) IS NOT NULL;

-- name: list_unadjusted_drift
-- Reads `proposal`. In a closed period, usage that came too late to be billed is drift too.
-- `repaid` names the customers whose payment shows a refund or a dispute at Stripe.
WITH billed AS (
    SELECT p.*, coalesce(recorded_usage_cents, 0) AS billed_cents FROM proposal p
    -- The void bills of a period that never began collecting were rejected as bad data.
    WHERE (step = 'frozen' AND NOT has_voided_rows AND (recorded_state <> 'void' OR EXISTS (
            SELECT FROM billonce.periods
            WHERE period = :period AND (collecting_since IS NOT NULL OR closed_at IS NULL))))
        OR (:closed AND coalesce(recorded_state, 'zero') 
            IN ('zero', 'carried', 'failed', 'invoiced', 'external'))
), adjusted AS (
    SELECT customer_id, min(currency) AS currency, sum(amount_cents)::bigint AS amount_cents,
        min(stripe_customer_id) AS stripe_customer_id,
        sum(amount_cents) FILTER (WHERE to_period IS NULL) AS waiting_cents
    FROM billonce.adjustments WHERE kind = 'drift' AND from_period = :period GROUP BY 1
), totals AS (
    -- A late customer who has left the source again is in `adjusted` alone.
    SELECT customer_id, b.hold, b.detail, b.recorded_state, b.recorded_usage_cents, b.is_written_off,
        CASE WHEN b.billed_cents = 0 THEN b.moved_from_id END AS moved_from_id,
        coalesce(b.stripe_customer_id, a.stripe_customer_id) AS stripe_customer_id,
        coalesce(b.currency, a.currency) AS currency,
        coalesce(a.currency, CASE WHEN b.billed_cents <> 0 THEN b.recorded_currency END, b.currency)
            AS billed_currency,
        coalesce(b.billed_cents, 0) + coalesce(a.amount_cents, 0) AS billed_cents,
        coalesce(a.amount_cents, 0) AS adjusted_cents,
        -- A debit that no bill has claimed. Reversing it refunds nothing.
        greatest(least(a.amount_cents, coalesce(a.waiting_cents, 0)), 0) AS waiting_debit_cents,
        CASE WHEN b.customer_id IS NULL THEN 0 ELSE b.usage_cents END AS usage_cents
    FROM billed b FULL JOIN adjusted a USING (customer_id)
), refunded AS (
    -- The part of the period's refunds for which no adjustment was written.
    SELECT customer_id, sum(amount_cents - credit_cents - drift_cents)::bigint AS refunded_cents
    FROM billonce.refunds WHERE period = :period AND state = 'made' GROUP BY 1
), compared AS (
    -- Refunds that equal the decrease in usage have repaid it. The match is not stored, so a refund
    -- that was made during a bad load leaves no drift once the load is fixed.
    SELECT t.customer_id, hold, detail, recorded_state, recorded_usage_cents, is_written_off, moved_from_id,
        stripe_customer_id, currency, billed_currency,
        billed_cents - coalesce(refunded_cents, 0) AS billed_cents, adjusted_cents,
        waiting_debit_cents, usage_cents
    FROM totals t LEFT JOIN refunded r ON r.customer_id = t.customer_id
        -- Missing rows are not a usage of zero. An unreadable amount is NULL, and matches nothing.
        AND hold IS DISTINCT FROM 'usage_missing'
        AND currency = billed_currency AND usage_cents = billed_cents - waiting_debit_cents - refunded_cents
), accepted AS (
    -- It may have been settled another way, such as by a refund.
    SELECT DISTINCT customer_id, true AS was_accepted FROM billonce.accepted_drift
    WHERE period = :period
), repaid AS (
    -- A payment shows neither a refund that may yet arrive, nor a credit note that was repaid
    -- in another way.
    SELECT unnest(:repaid::text[]) AS customer_id
    UNION SELECT customer_id FROM billonce.refunds WHERE period = :period AND state = 'sending'
    UNION SELECT customer_id FROM billonce.reversals
    WHERE period = :period AND kind = 'refund' AND taken_cents > 0
), by_hand AS (
    SELECT customer_id, sum(amount_cents) AS by_hand_cents FROM billonce.adjustments
    WHERE kind = 'manual' AND from_period = :period GROUP BY 1
), vanished AS (
    -- Paid usage that has lost its rows gets no credit, so a debit of half as much, or more,
    -- may charge for it again.
    SELECT currency, min(billed_cents) AS vanished_cents
    FROM compared LEFT JOIN accepted USING (customer_id)
    WHERE hold = 'usage_missing' AND recorded_state = 'paid' AND billed_cents > 0
        AND was_accepted IS NULL
    GROUP BY 1
), present AS (
    SELECT DISTINCT stripe_customer_id, true AS has_usage FROM proposal
    WHERE usage_cents IS DISTINCT FROM 0
), judged AS (
    SELECT compared.*, CASE
        -- Whatever would hold a bill also keeps its drift from being adjusted.
        WHEN hold IS NOT NULL AND moved_from_id IS NULL THEN 'held'
        WHEN currency <> billed_currency THEN 'other_currency'
        WHEN has_usage AND bool_or(usage_cents = 0 OR hold IN ('rekeyed', 'duplicate_id', 'payer_taken'))
            OVER (PARTITION BY stripe_customer_id)
            THEN 'other_id'
        WHEN recorded_state = 'void' AND recorded_usage_cents IS NULL THEN 'voided_without_amount'
        WHEN (recorded_state IN ('failed', 'invoiced', 'external') OR is_written_off)
            AND usage_cents < least(billed_cents, recorded_usage_cents)
            THEN 'never_paid'
        WHEN was_accepted THEN 'accepted'
        -- Undoing an adjustment that was made from drift repeats nothing.
        WHEN sign(by_hand_cents) = sign(usage_cents::numeric - billed_cents)
            AND usage_cents <> billed_cents - adjusted_cents THEN 'by_hand'
        WHEN usage_cents::numeric - billed_cents >= vanished_cents / 2.0
            AND usage_cents <> billed_cents - adjusted_cents THEN 'rows_missing'
        WHEN usage_cents < billed_cents - waiting_debit_cents AND customer_id IN (TABLE repaid)
            THEN 'repaid'
    END AS obstacle_kind
    FROM compared LEFT JOIN present USING (stripe_customer_id) LEFT JOIN accepted USING (customer_id)
    LEFT JOIN by_hand USING (customer_id) LEFT JOIN vanished USING (currency)
    WHERE usage_cents IS DISTINCT FROM billed_cents OR currency <> billed_currency
), paired AS (
    -- Late usage that moved from a paid bill is debited only together with that bill's credit.
    SELECT customer_id, stripe_customer_id, currency, billed_cents, usage_cents, adjusted_cents, detail,
        CASE WHEN moved_from_id IS NOT NULL AND moved_from_id NOT IN (
            SELECT customer_id FROM judged WHERE obstacle_kind IS NULL) THEN 'held'
        ELSE obstacle_kind END AS obstacle_kind
    FROM judged
)
SELECT customer_id, stripe_customer_id, currency, billed_cents, usage_cents,
    CASE obstacle_kind WHEN 'held' THEN detail ELSE :sentences::jsonb ->> obstacle_kind END AS obstacle,
    obstacle_kind, adjusted_cents
FROM paired ORDER BY customer_id;
