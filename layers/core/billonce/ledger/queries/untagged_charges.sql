-- name: matches
-- The one rule for which bills an untagged charge may pay. It reads `charges` and `bills`.
--
-- The charge names the period, or equals the bill and was created after the period ended. It is on
-- the bill's payer, or on the previous bill's payer if no bill of this period has that payer.
WITH candidates AS MATERIALIZED (
    SELECT *, named_periods @> ARRAY[:period::text] AS names_period FROM charges
    WHERE status <> 'failed' AND coalesce(origin, 'one_off') = 'one_off'
        AND (named_periods @> ARRAY[:period::text]
            OR created >= extract(epoch FROM (:period || '-01')::date + interval '1 month')::bigint)
), payers AS (
    SELECT customer_id, stripe_customer_id, currency, usage_cents, amount_cents, tax_cents FROM bills
    UNION ALL
    SELECT b.customer_id, previous.stripe_customer_id, b.currency, b.usage_cents, b.amount_cents, b.tax_cents
    FROM billonce.billing_records previous
    LEFT JOIN billonce.renamed_ids USING (customer_id)
    JOIN bills b ON b.customer_id = CASE WHEN current_id IS NULL THEN previous.customer_id
        ELSE billonce.get_bill_id(:period, previous.customer_id) END
    WHERE previous.period = (SELECT max(period) FROM billonce.periods WHERE period < :period)
        AND previous.stripe_customer_id <> b.stripe_customer_id
        AND NOT EXISTS (
            SELECT FROM billonce.billing_records
            WHERE period = :period AND stripe_customer_id = previous.stripe_customer_id)
), matched AS MATERIALIZED (
    SELECT c.*, p.customer_id FROM candidates c JOIN payers p USING (stripe_customer_id)
    WHERE EXISTS (SELECT FROM candidates) AND (c.names_period OR (c.currency = p.currency
        AND c.amount_cents IN (p.usage_cents, p.amount_cents, p.amount_cents + p.tax_cents)))
)
SELECT * FROM matched m
-- It is the recorded payment of one of this customer's bills. This saves a lookup.
WHERE NOT EXISTS (
    SELECT FROM billonce.billing_records r
    WHERE r.period = ANY (ARRAY(SELECT period FROM billonce.periods))
        AND r.customer_id = m.customer_id AND r.charge_id = m.charge_id
    OFFSET 0
) AND NOT EXISTS (
    SELECT FROM billonce.outside_charges o WHERE o.charge_id = m.charge_id AND claimed_by IS NOT NULL
) AND m.charge_id NOT IN (
    -- An operator has said that it paid a bill of another period.
    SELECT held.charge_id FROM billonce.unclaimed_charges_by_bill held
    JOIN billonce.billing_records r USING (period, customer_id)
    WHERE period <> :period AND held.state = 'void' AND r.reason = 'paid_elsewhere');

-- name: stored_charges
SELECT * FROM billonce.untagged_charges;

-- name: unpaid_bills
SELECT * FROM billonce.billing_records
WHERE period = :period AND received_cents = 0
    AND state NOT IN ('paid', 'processing', 'void', 'zero', 'external');

-- name: reconciled_bills
SELECT * FROM billonce.billing_records
WHERE period = :period AND (state NOT IN ('zero', 'external') OR received_cents > 0);

-- name: previewed_bills
-- Reads `outlook` and `adoptions`.
SELECT *, 0 AS tax_cents FROM outlook
WHERE state NOT IN ('paid', 'processing', 'void', 'zero', 'external')
    AND NOT EXISTS (SELECT FROM adoptions a WHERE a.customer_id = outlook.customer_id);

-- name: previewed_charges
-- A charge that was just listed replaces its stored row, except for the origin.
SELECT * FROM (
    SELECT charge_id, l.intent_id, l.stripe_customer_id, l.currency, l.amount_cents, l.status,
        l.refunded, l.created, l.named_periods, stored.origin
    FROM json_populate_recordset(NULL::billonce.untagged_charges, :charges) l
    LEFT JOIN billonce.untagged_charges stored USING (charge_id)
    UNION ALL
    SELECT * FROM billonce.untagged_charges WHERE charge_id NOT IN (
        SELECT charge_id FROM json_to_recordset(:charges) AS l (charge_id text))
) AS every
WHERE NOT EXISTS (SELECT FROM adoptions a WHERE a.charge_id = every.charge_id);

-- name: unrecorded_matches
-- Reads `matches`. Omits those that an operator has called unrelated, and those that already hold
-- the bill. A hold that was made without a successful lookup is returned, so that it is retried.
SELECT m.* FROM matches m
LEFT JOIN billonce.outside_charges o ON o.period = :period AND o.charge_id = m.charge_id
LEFT JOIN billonce.billing_records r ON r.period = :period AND r.customer_id = m.customer_id
WHERE o.charge_id IS NULL OR NOT (
    o.unrelated OR o.status = 'failed' OR m.customer_id = ANY (o.unrelated_to)
    OR (m.customer_id = ANY (o.matched_customer_ids) AND m.origin IS NOT NULL)
    OR (o.stripe_customer_id IS NOT DISTINCT FROM r.stripe_customer_id
        AND (o.descriptions <> '{}' OR o.matched_customer_ids = '{}')))
ORDER BY m.charge_id, m.customer_id;

-- name: unchecked_listed_matches
-- Reads `matches`, and a comparison's `listed`.
SELECT DISTINCT ON (charge_id) m.* FROM matches m JOIN listed l USING (charge_id)
WHERE m.origin IS NULL AND NOT l.names_period ORDER BY charge_id;

-- name: store_charges!
-- The fixed order prevents a deadlock between a run and a reconciliation.
INSERT INTO billonce.untagged_charges AS stored
SELECT DISTINCT ON (charge_id) * FROM json_populate_recordset(NULL::billonce.untagged_charges, :charges)
ORDER BY charge_id
ON CONFLICT (charge_id) DO UPDATE SET
    status = excluded.status, amount_cents = excluded.amount_cents, refunded = excluded.refunded,
    named_periods = excluded.named_periods
WHERE (stored.status, stored.amount_cents, stored.refunded, stored.named_periods)
    <> (excluded.status, excluded.amount_cents, excluded.refunded, excluded.named_periods);

-- name: mark_failed!
UPDATE billonce.untagged_charges SET status = 'failed' WHERE charge_id = :charge_id;

-- name: save_origin!
UPDATE billonce.untagged_charges SET origin = :origin WHERE charge_id = :charge_id;

-- name: add_hold!
INSERT INTO billonce.outside_charges AS known (
    charge_id, period, stripe_customer_id, currency, amount_cents, status, refunded, descriptions,
    matched_customer_ids)
SELECT charge_id, :period, stripe_customer_id, currency, amount_cents, status, refunded, '{}',
    ARRAY[:customer_id::text]
FROM billonce.untagged_charges WHERE charge_id = :charge_id
ON CONFLICT (period, charge_id) DO UPDATE
SET matched_customer_ids = known.matched_customer_ids || excluded.matched_customer_ids
WHERE NOT known.matched_customer_ids @> excluded.matched_customer_ids;

-- name: clear_exempt_holds!
-- These were made while the Stripe key could not read invoices.
UPDATE billonce.outside_charges o SET unrelated = true FROM billonce.untagged_charges c
WHERE o.period = :period AND c.charge_id = o.charge_id AND c.origin <> 'one_off'
    AND o.matched_customer_ids <> '{}' AND o.descriptions = '{}' AND o.claimed_by IS NULL AND NOT o.unrelated;

-- name: hold_previewed_bills!
UPDATE outlook SET state = 'held', reason = 'earlier_charge', detail = held.detail,
    amount_cents = usage_cents
FROM unnest(:customer_ids::text[], :details::text[]) AS held (customer_id, detail)
WHERE outlook.customer_id = held.customer_id AND outlook.state <> 'held';
