-- name: list_follow_ups
-- One rule for each kind of follow-up. Their wording is in model/follow_ups.py.
-- `reference` distinguishes two follow-ups of one kind for one bill.
WITH reversed AS (
    SELECT v.*, b.open_cents FROM billonce.reversals v, LATERAL (
        SELECT open_cents FROM billonce.balances
        WHERE (period, customer_id) = (v.period, v.customer_id) OFFSET 0) AS b
), waiting AS (
    SELECT customer_id, currency, -sum(amount_cents) AS waiting_cents FROM billonce.adjustments
    WHERE to_period IS NULL GROUP BY 1, 2 HAVING sum(amount_cents) < 0
), found (kind, period, customer_id, currency, amount_cents, reference) AS (
    SELECT 'dispute', period, customer_id, currency, amount_cents, id FROM reversed
    WHERE is_undecided AND kind = 'dispute'
    UNION ALL
    SELECT CASE kind WHEN 'return' THEN 'returned' ELSE 'dispute_lost' END, period, customer_id,
        currency, least(taken_cents, open_cents), id
    FROM reversed
    WHERE kind <> 'refund' AND (kind = 'return' OR NOT is_undecided) AND taken_cents > 0 AND open_cents > 0
    UNION ALL
    -- Only a later refund of the same amount is taken to replace it.
    SELECT 'refund_failed', period, customer_id, currency, amount_cents, id FROM reversed v
    WHERE kind = 'refund' AND taken_cents = 0 AND NOT EXISTS (
        SELECT FROM billonce.reversals later
        WHERE (later.period, later.customer_id, later.kind) = (v.period, v.customer_id, 'refund')
            AND later.created_at >= v.created_at AND later.taken_cents = v.amount_cents)
    UNION ALL
    -- Until its month is closed, the daily reconciliation reports it.
    SELECT 'refunded_in_stripe', period, customer_id, currency, taken_cents, id
    FROM reversed v JOIN billonce.periods USING (period)
    WHERE kind = 'refund' AND refund_id IS NULL AND taken_cents > 0 AND closed_at IS NOT NULL
        AND (created_at > closed_at OR NOT EXISTS (
            SELECT FROM billonce.differences d
            JOIN billonce.reconciliations USING (period)
            WHERE (d.period, d.customer_id) = (v.period, v.customer_id)
                AND d.kind IN ('refund', 'refunded_extra') AND checked_at >= v.created_at))
    UNION ALL
    SELECT 'credit_in_doubt', period, customer_id, currency, amount_cents, refund_id
    FROM billonce.credits_in_doubt
    UNION ALL
    SELECT 'credit_note_dropped', period, customer_id, m.currency, -m.amount_cents, m.reference
    FROM billonce.movements m JOIN billonce.billing_records USING (period, customer_id)
    WHERE kind = 'credit_note' AND m.amount_cents < 0 AND state <> 'void'
        AND invoice_id IS DISTINCT FROM m.reference
    UNION ALL
    SELECT 'refund_unknown', period, customer_id, currency, f.amount_cents, id
    FROM billonce.refunds f JOIN billonce.billing_records USING (period, customer_id)
    WHERE f.state = 'sending'
    UNION ALL
    SELECT 'receipt_unsent', period, customer_id, currency, received_cents - at_stripe, invoice_id
    FROM billonce.billing_records, coalesce((paid_with ->> 'outside_payment')::bigint, 0) AS at_stripe
    WHERE received_cents > 0 AND received_cents > at_stripe AND state = 'invoiced'
    UNION ALL
    -- The call that reports a receipt to Stripe can take effect after the receipt was undone.
    SELECT 'receipt_undone', period, customer_id, currency, at_stripe - received_cents, invoice_id
    FROM (
        SELECT DISTINCT period, customer_id FROM billonce.movements
        WHERE kind = 'outside_payment' AND source = 'operator' AND amount_cents < 0
    ) AS undone JOIN billonce.billing_records USING (period, customer_id),
        coalesce((paid_with ->> 'outside_payment')::bigint, 0) AS at_stripe
    WHERE at_stripe > received_cents
    UNION ALL
    SELECT 'overpaid', period, customer_id, currency, -open_cents, NULL
    FROM (
        SELECT period, customer_id FROM billonce.billing_records WHERE received_cents > 0
    ) AS r, LATERAL (
        SELECT currency, open_cents FROM billonce.balances
        WHERE (period, customer_id) = (r.period, r.customer_id) OFFSET 0) AS b
    WHERE open_cents < 0
    UNION ALL
    SELECT CASE state WHEN 'failed' THEN 'invoice_ended' ELSE 'overdue' END, period, customer_id,
        currency, open_cents, coalesce(invoice_id, canceled_invoice_id)
    FROM billonce.billing_records r JOIN billonce.periods USING (period), LATERAL (
        SELECT open_cents FROM billonce.balances
        WHERE (period, customer_id) = (r.period, r.customer_id) OFFSET 0) AS b
    WHERE open_cents > 0 AND state IN ('invoiced', 'external', 'failed') AND CASE state
        -- Its terms are not known, so it gets two months.
        WHEN 'external' THEN (period || '-01')::timestamp AT TIME ZONE 'UTC' + interval '91 days' < :now
        WHEN 'invoiced' THEN invoice_due_at < :now
        ELSE r.reason IN ('invoice_voided', 'uncollectible') AND r.updated_at >= closed_at END
    UNION ALL
    -- The customer had no usage in the last month that was billed.
    SELECT 'credit_left', from_period, customer_id, currency, least(waiting_cents, standing_cents), NULL
    FROM waiting c, LATERAL (
        SELECT period AS from_period, standing_cents FROM billonce.credits
        WHERE (customer_id, currency) = (c.customer_id, c.currency) AND standing_cents > 0
        ORDER BY 1 DESC LIMIT 1
    ) AS origin, (SELECT max(period) FROM billonce.periods WHERE collecting_since IS NOT NULL) AS last (period)
    WHERE last.period > from_period AND NOT EXISTS (
        SELECT FROM billonce.billing_records r
        WHERE r.period = last.period AND r.customer_id = ANY (billonce.get_customer_ids(c.customer_id))
            AND (r.usage_cents <> 0 OR r.state = 'held') AND coalesce(r.currency = c.currency, true))
), named AS (
    SELECT billonce.follow_up_id(kind, period, customer_id, reference) AS id, * FROM found
)
SELECT id, kind, period, customer_id, currency, amount_cents::bigint, reference,
    notified_at IS NOT NULL AS was_notified
FROM named LEFT JOIN billonce.known_follow_ups USING (id)
WHERE accepted_at IS NULL AND period = coalesce(:period, period)
    AND customer_id = coalesce(:customer_id, customer_id)
ORDER BY period, kind, amount_cents DESC, customer_id;

-- name: upsert_known_follow_ups!
INSERT INTO billonce.known_follow_ups AS known
SELECT unnest(:ids::text[]), :now, CASE WHEN :accepted THEN :now::timestamptz END
ON CONFLICT (id) DO UPDATE SET accepted_at = coalesce(known.accepted_at, excluded.accepted_at);
