-- Gives a renamed customer one bill, whichever of its ids the usage table has.

-- name: bill_ids
-- Each id of a renamed customer, and the id under which this period's bill is stored.
SELECT customer_id, current_id, billonce.get_bill_id(:period, customer_id) COLLATE "C" AS bill_id
FROM billonce.renamed_ids;

-- name: merged_ids
-- Ids whose rows are on another bill of the same customer, so that an unpaid bill of their own is
-- no longer owed. That needs the other bill to have a valid amount, and not to be void.
SELECT ids.customer_id FROM bill_ids ids
JOIN usage_by_customer u ON u.customer_id = bill_id AND u.source_cents IS NOT NULL
WHERE EXISTS (SELECT FROM bill_ids) AND ids.customer_id <> bill_id AND (
    SELECT state FROM billonce.billing_records WHERE period = :period AND customer_id = bill_id
) IS DISTINCT FROM 'void';

-- name: has_renames$
SELECT EXISTS (SELECT FROM billonce.renamed_ids);

-- name: merge_rows!
-- A row that repeats one under another of the customer's ids is deleted. So are the rows of an id
-- that has only zeros, if another id has usage. The rest take the bill's id.
DELETE FROM usage_rows WHERE ctid = ANY (ARRAY(
    SELECT row_id FROM (
        SELECT u.ctid AS row_id, customer_id,
            first_value(customer_id) OVER (
                PARTITION BY current_id, to_jsonb(u) - '{customer_id,stripe_customer_id,origin}'::text[]
                ORDER BY customer_id <> current_id, customer_id) AS kept_id,
            bool_and(coalesce(amount_cents = 0, false)) OVER (PARTITION BY customer_id) AS is_zero,
            bool_or(amount_cents <> 0) OVER (PARTITION BY current_id) AS has_usage
        FROM usage_rows u JOIN billonce.renamed_ids USING (customer_id)
    ) AS compared
    WHERE customer_id <> kept_id OR (is_zero AND has_usage)));
UPDATE usage_rows u SET customer_id = billonce.get_bill_id(:period, u.customer_id)
FROM billonce.renamed_ids ids WHERE ids.customer_id = u.customer_id;
