-- Stages that gather what the ledger knows. None of them decides anything.

-- name: currencies
SELECT * FROM unnest(
    :codes::text[], :minimums::bigint[], :steps::bigint[], :maximums::bigint[], :half_dollars::bigint[]
) AS c (currency, minimum_cents, step_cents, maximum_cents, half_dollar_cents);

-- name: recorded_bills
-- This month's bills as the ledger has them. Every rule takes one with a receipt for a paid one.
SELECT customer_id, CASE WHEN received_cents > 0 AND state <> 'void' THEN 'paid' ELSE state END AS state,
    state AS own_state, reason, stripe_customer_id, currency, usage_cents, adjustment_cents, amount_cents,
    committed_cents, stated_cents, released_rows, released_holds, terms, asked_to_pay,
    invoice_id IS NOT NULL OR state IN ('prepared', 'confirming', 'processing', 'declined')
        AS must_cancel,
    -- The totals that included it were accepted, so it is a debt although it was never attempted.
    state = 'planned' AND created_at <= (SELECT collecting_since FROM billonce.periods WHERE period = :period)
        AS is_accepted,
    held_rows, billonce.is_paid_or_payable(r) AS is_paid_or_payable, billonce.is_started(r) AS is_started,
    -- A later month has built on the carried amount.
    CASE WHEN state = 'carried' THEN EXISTS (
        SELECT FROM billonce.adjustments a WHERE a.customer_id = r.customer_id AND from_period = :period
            AND (kind = 'drift' OR (kind = 'carry' AND to_period IS NOT NULL))
    ) ELSE false END AS is_carried_forward
FROM billonce.billing_records r WHERE period = :period;

-- name: claimable_adjustments
-- Those that this month's bills have, and those that a bill can still take.
-- A carry waits until its own month has passed approval, since bad data may have made it.
-- If that month was closed without ever passing, only a credit moves on.
-- `customer_id` is that of the bill, which after a rename is not the adjustment's own.
SELECT a.id, target.customer_id, a.stripe_customer_id, a.currency, a.amount_cents, a.to_period
FROM billonce.adjustments a
LEFT JOIN billonce.periods origin ON origin.period = a.from_period
LEFT JOIN (
    -- An adjustment moves from one of a customer's bills to another only while neither is attempted.
    SELECT customer_id, bill_id, NOT EXISTS (
        SELECT FROM recorded_bills r WHERE r.customer_id = ANY (ARRAY[ids.customer_id, bill_id])
            AND (state NOT IN ('planned', 'held', 'zero', 'carried') OR is_carried_forward)
        OFFSET 0
    ) AS is_movable
    FROM bill_ids ids
) AS renamed ON renamed.customer_id = coalesce(a.to_customer_id, a.customer_id)
CROSS JOIN LATERAL (
    SELECT coalesce(CASE WHEN is_movable OR a.to_period IS NULL THEN bill_id END, a.to_customer_id, a.customer_id)
) AS target (customer_id)
LEFT JOIN recorded_bills r ON r.customer_id = target.customer_id
WHERE a.to_period = :period OR (
    a.to_period IS NULL AND a.after_period < :period
    AND (a.kind <> 'carry' OR origin.totals_accepted
        OR (origin.closed_at IS NOT NULL AND (origin.collecting_since IS NOT NULL OR a.amount_cents < 0)))
    AND (a.kind = 'carry' OR a.from_period IS NULL OR (a.from_period, a.customer_id) NOT IN (
        SELECT period, customer_id FROM billonce.credits_in_doubt))
    AND coalesce(r.state, 'planned') IN ('planned', 'held', 'zero', 'carried'));

-- name: unclaimed_charges
-- Charges at Stripe that may pay for this month, and belong to no bill: by the customer that they
-- are tagged with or were matched with, and by their Stripe customer if they hold all of its bills.
SELECT customer_id, stripe_customer_id,
    jsonb_agg(jsonb_build_object(
        'id', charge_id, 'amount_cents', amount_cents, 'currency', currency, 'refunded', refunded,
        'status', status, 'unrelated_to', unrelated_to) ORDER BY charge_id) AS charges
FROM (
    SELECT customer_id, CASE WHEN holds_payer THEN stripe_customer_id END AS stripe_customer_id,
        charge_id, amount_cents, currency, refunded, status, unrelated_to
    FROM billonce.unclaimed_charges WHERE period = :period AND (customer_id IS NOT NULL OR holds_payer)
    UNION ALL
    SELECT unnest(matched_customer_ids), NULL, charge_id, amount_cents, currency, refunded, status, unrelated_to
    FROM billonce.unclaimed_charges WHERE period = :period
) AS targets GROUP BY 1, 2;
