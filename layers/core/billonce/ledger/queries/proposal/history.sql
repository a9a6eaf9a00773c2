-- Stages that compare the usage table with earlier months.

-- name: earlier_bills
-- A bill is accepted once it was paid, attempted or released, or its month's totals have passed.
-- A month that was closed before its totals passed was rejected, and says nothing of usage.
SELECT customer_id, period, stripe_customer_id, currency, usage_cents,
    state NOT IN ('held', 'void') AND (state = 'paid' OR committed_cents IS NOT NULL
        OR period = ANY (ARRAY(SELECT period FROM billonce.periods WHERE collecting_since IS NOT NULL))
    ) AS is_accepted
FROM billonce.billing_records
-- Naming the months lets the primary key find a customer.
WHERE period = ANY (ARRAY(SELECT period FROM billonce.periods WHERE period < :period))
    AND usage_cents > 0 AND currency = ANY (:codes::text[])
    AND (state = 'paid' OR period <> ALL (ARRAY(
        SELECT period FROM billonce.periods WHERE closed_at IS NOT NULL AND collecting_since IS NULL)));

-- name: last_bills
-- The bill that a customer's new one is compared with: the last accepted one, in whatever month.
-- If none was accepted it is the first, so that a wrong amount does not pass by being repeated.
-- Most customers have one in the latest month. Only the others are looked up one by one.
SELECT customer_id, new_payer, bill[1] AS period, bill[2] AS stripe_customer_id, bill[3] AS currency,
    bill[4]::bigint AS usage_cents, bill[5]::boolean AS is_accepted
FROM (
    SELECT u.customer_id, u.stripe_customer_id AS new_payer, CASE
        WHEN b.customer_id IS NOT NULL
            THEN ARRAY[b.period, b.stripe_customer_id, b.currency, b.usage_cents::text, 'true']
        ELSE (
            SELECT ARRAY[period, stripe_customer_id, currency, usage_cents::text, is_accepted::text]
            FROM earlier_bills WHERE customer_id = ANY (coalesce(renamed.ids, ARRAY[u.customer_id]))
            ORDER BY CASE WHEN is_accepted THEN period END DESC NULLS LAST, period LIMIT 1)
        END AS bill
    FROM usage_by_customer u
    LEFT JOIN (SELECT bill_id, array_agg(customer_id) AS ids FROM bill_ids GROUP BY 1) AS renamed
        ON renamed.bill_id = u.customer_id
    LEFT JOIN earlier_bills b ON b.customer_id = u.customer_id AND b.is_accepted
        AND b.period = (SELECT max(period) FROM billonce.periods WHERE period < :period)
    WHERE EXISTS (SELECT FROM billonce.periods WHERE period < :period)
    OFFSET 0
) AS found
WHERE bill IS NOT NULL;

-- name: swapped_payers
-- Customers with a new payer, whose former payer now has a customer with no history: `owner_id`.
-- The two payers may have been swapped.
WITH changed AS MATERIALIZED (SELECT * FROM last_bills WHERE new_payer <> stripe_customer_id)
SELECT changed.customer_id, min(u.customer_id) AS owner_id
FROM changed JOIN usage_by_customer u USING (stripe_customer_id)
WHERE EXISTS (SELECT FROM changed)
    AND NOT EXISTS (SELECT FROM last_bills l WHERE l.customer_id = u.customer_id)
GROUP BY 1;
