-- name: pairs
-- The one rule for which bill an earlier script's charge pays. It reads `charges` and `bills`.
--
-- The charge is captured or pending, was never refunded, is worded exactly as a description that is
-- set now, and pays no other bill. It equals the bill's usage, with or without its adjustments.
-- Several bills may share a Stripe customer, so equal charges and bills pair one to one.
WITH usable AS (
    SELECT *, row_number() OVER (
        PARTITION BY stripe_customer_id, currency, amount_cents
        ORDER BY status DESC, charge_id) AS place
    FROM charges c
    WHERE status IN ('succeeded', 'pending') AND NOT refunded AND is_exact AND NOT EXISTS (
        SELECT FROM billonce.outside_charges o WHERE o.charge_id = c.charge_id AND claimed_by IS NOT NULL)
), unpaid AS (
    SELECT *, state = 'void' AND reason IS NOT DISTINCT FROM 'paid_elsewhere' AS paid_elsewhere
    FROM bills
    WHERE state NOT IN ('paid', 'processing', 'received', 'zero')
        AND stripe_customer_id IN (SELECT stripe_customer_id FROM usable)
), adjusted AS (
    -- A held bill has yet to take its adjustments.
    SELECT unpaid.customer_id, sum(a.amount_cents) AS adjustment_cents
    FROM unpaid JOIN billonce.adjustments a ON a.currency = unpaid.currency
        AND unpaid.customer_id = coalesce(to_customer_id, billonce.get_bill_id(:period, a.customer_id))
    WHERE to_period = :period OR (state = 'held' AND to_period IS NULL AND after_period < :period)
    GROUP BY 1
), priced AS (
    SELECT u.customer_id, u.stripe_customer_id, u.currency, state,
        coalesce(whole.amount_cents, usage_cents) AS amount_cents
    FROM unpaid u LEFT JOIN adjusted USING (customer_id)
    LEFT JOIN usable whole ON (whole.stripe_customer_id, whole.currency, whole.amount_cents, whole.place)
        = (u.stripe_customer_id, u.currency, usage_cents + adjusted.adjustment_cents, 1)
    WHERE u.stripe_customer_id IN (
        -- If only some of the payer's bills were paid elsewhere, the charge's bill is ambiguous.
        SELECT stripe_customer_id FROM unpaid GROUP BY 1
        HAVING bool_or(paid_elsewhere) = bool_and(paid_elsewhere))
), candidates AS (
    SELECT *, row_number() OVER (
        PARTITION BY stripe_customer_id, currency, amount_cents
        ORDER BY state = 'void', customer_id) AS place
    FROM priced p WHERE NOT EXISTS (
        SELECT FROM usable c
        WHERE (c.stripe_customer_id, c.amount_cents) = (p.stripe_customer_id, p.amount_cents)
            AND p.customer_id = ANY (unrelated_to))
)
SELECT charge_id, candidates.customer_id, stripe_customer_id, currency, amount_cents, status
FROM usable JOIN candidates USING (stripe_customer_id, currency, amount_cents, place)
-- If a pending charge failed, its void bill would be collected after all.
WHERE status = 'succeeded' OR state <> 'void'
ORDER BY 2;

-- name: known_charges
-- The `charges` of a run: those that its catch-up has stored.
SELECT *, exact_descriptions && :descriptions::text[] AS is_exact FROM billonce.unclaimed_charges
WHERE period = :period AND customer_id IS NULL;

-- name: recorded_bills
SELECT * FROM billonce.billing_records WHERE period = :period AND received_cents = 0;

-- name: has_unclaimed_charges$
SELECT EXISTS (SELECT FROM billonce.unclaimed_charges WHERE period = :period);

-- name: has_unheld_matching_bill$
-- A charge that may pay a bill which is not held for it.
SELECT EXISTS (
    SELECT FROM billonce.unclaimed_charges_by_bill
    WHERE period = :period AND state IN ('planned', 'prepared', 'confirming', 'declined', 'failed', 'invoiced'));

-- name: list_unmatched_adoptions
SELECT charge_id, count(*) OVER () AS in_all FROM billonce.outside_charges
WHERE period = :period AND status <> 'failed' AND claimed_by IS NOT NULL AND customer_id IS NULL
    AND NOT descriptions && :own::text[]
ORDER BY charge_id LIMIT :named;
