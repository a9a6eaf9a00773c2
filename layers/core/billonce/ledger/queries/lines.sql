-- name: list_lines
SELECT description, amount_cents, quantity FROM billonce.bill_lines
WHERE period = :period AND customer_id = :customer_id ORDER BY description OFFSET :offset LIMIT :limit;

-- name: has_staged_or_stored_lines$
-- `min` forces an index lookup. A search for a period with no lines might scan the whole table.
SELECT EXISTS (SELECT FROM usage_lines)
    OR (SELECT min(period) FROM billonce.bill_lines WHERE period >= :period) IS NOT DISTINCT FROM :period;

-- name: create_proposed_lines!
-- The lines of each bill that follows the usage table, or will once its payment is canceled.
CREATE TEMP TABLE proposed_lines ON COMMIT DROP AS
SELECT customer_id, description, sum(amount_cents)::bigint AS amount_cents,
    -- A sum of only some quantities would mislead.
    CASE WHEN count(quantity) = count(*) THEN trim_scale(sum(quantity)) END AS quantity, step
FROM usage_lines JOIN proposal USING (customer_id)
WHERE step IN ('insert', 'follow', 'cancel') AND has_source_amount AND kept_cents IS NULL
GROUP BY customer_id, description, step
UNION ALL
-- Any other amount keeps the bill's lines only while they add up to it.
SELECT customer_id, description, amount_cents, quantity, step FROM (
    SELECT l.*, step, coalesce(kept_cents, usage_cents) AS bill_cents,
        sum(l.amount_cents) OVER (PARTITION BY customer_id) AS lines_cents
    FROM billonce.bill_lines l JOIN proposal USING (customer_id)
    WHERE l.period = :period AND step IN ('follow', 'cancel')
        AND (has_source_amount AND kept_cents IS NULL) IS NOT TRUE
) AS stored
WHERE lines_cents = bill_cents;

-- name: delete_changed!
DELETE FROM billonce.bill_lines l USING proposal p
WHERE l.period = :period AND l.customer_id = p.customer_id AND p.step IN ('insert', 'follow')
    AND NOT EXISTS (
        SELECT FROM proposed_lines n
        WHERE (n.customer_id, n.description, n.amount_cents)
                = (l.customer_id, l.description, l.amount_cents)
            AND n.quantity IS NOT DISTINCT FROM l.quantity);

-- name: insert_missing!
INSERT INTO billonce.bill_lines (period, customer_id, description, quantity, amount_cents)
SELECT :period, customer_id, description, quantity, amount_cents FROM proposed_lines n
WHERE step IN ('insert', 'follow') AND NOT EXISTS (
    SELECT FROM billonce.bill_lines l
    WHERE l.period = :period AND (l.customer_id, l.description) = (n.customer_id, n.description))
ORDER BY customer_id, description;

-- name: fill_preview_from_proposal!
-- The lines of the bills in `outlook`. The view is dropped along with that table.
CREATE TEMP VIEW outlook_lines AS
SELECT l.*, currency, state FROM (
    SELECT customer_id, description, amount_cents, quantity, false FROM proposed_lines
    UNION ALL
    SELECT customer_id, description, amount_cents, quantity, true FROM billonce.bill_lines
    WHERE period = :period
) AS l (customer_id, description, amount_cents, quantity, is_stored)
JOIN outlook USING (customer_id) WHERE is_stored = coalesce(stays, false);

-- name: fill_preview_from_records!
CREATE TEMP VIEW outlook_lines AS
SELECT customer_id, description, l.amount_cents, quantity, currency, state
FROM billonce.bill_lines l JOIN outlook USING (customer_id) WHERE period = :period;

-- name: get_preview_bill^
SELECT customer_id, state, detail, currency, usage_cents FROM outlook WHERE customer_id = :customer_id;

-- name: get_preview_lines
SELECT description, amount_cents, quantity FROM outlook_lines
WHERE customer_id = :customer_id ORDER BY description OFFSET :offset LIMIT :limit;

-- name: get_preview_totals
-- The largest descriptions in each currency. A held or void amount may be invalid, and is excluded.
SELECT * FROM (
    SELECT currency, description, count(*) AS customers, sum(amount_cents) AS amount_cents,
        CASE WHEN count(quantity) = count(*) THEN trim_scale(sum(quantity)) END AS quantity,
        row_number() OVER (PARTITION BY currency ORDER BY abs(sum(amount_cents)) DESC, description)
            AS place,
        count(*) OVER (PARTITION BY currency) AS descriptions,
        sum(sum(amount_cents)) OVER (PARTITION BY currency) AS total_cents
    FROM outlook_lines WHERE state NOT IN ('held', 'void') GROUP BY 1, 2
) AS ranked
WHERE place <= :limit ORDER BY currency, place;
