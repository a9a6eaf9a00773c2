-- name: get_cursor^
SELECT mark, reading_began_at, coalesce(positions, '{}') AS positions, coalesce(failures, 0) AS failures,
    failure, months.*
FROM (
    SELECT min(period) AS first_period, max(period) FILTER (WHERE collecting_since IS NOT NULL) AS last_period
    FROM billonce.periods
) AS months LEFT JOIN billonce.poll ON true;

-- name: get_any_charge_id$
SELECT max(charge_id) FROM billonce.billing_records WHERE charge_id IS NOT NULL;

-- name: begin_poll!
INSERT INTO billonce.poll (reading_began_at) VALUES (:now)
ON CONFLICT (only_row) DO UPDATE SET reading_began_at = :now, positions = '{}';

-- name: add_page!
WITH added AS (
    INSERT INTO billonce.changes
    SELECT unnest(:object_ids::text[]), false UNION ALL SELECT unnest(:reversed_ids::text[]), true
    ON CONFLICT DO NOTHING
)
UPDATE billonce.poll SET positions = positions || jsonb_build_object(:listing, :after::text);

-- name: add_all_unpaid!
INSERT INTO billonce.changes
SELECT id, false FROM billonce.billing_records, unnest(ARRAY[invoice_id, stripe_customer_id]) AS id
WHERE state IN ('invoiced', 'processing', 'declined', 'failed') AND id IS NOT NULL
ON CONFLICT DO NOTHING;

-- name: list_changed_bills
-- A run fetches the bills that it is collecting, so the poll skips them.
WITH page AS (
    SELECT * FROM billonce.changes WHERE object_id > :after ORDER BY object_id LIMIT :limit
), changed AS (
    SELECT object_id, bool_or(is_reversed) AS is_reversed, bool_or(NOT is_reversed) AS is_changed
    FROM billonce.changes WHERE object_id IN (SELECT object_id FROM page) GROUP BY 1
), bills AS (
    SELECT object_id, period, customer_id FROM changed, LATERAL (
        SELECT period, customer_id, state FROM billonce.billing_records WHERE charge_id = object_id
        UNION ALL
        SELECT period, customer_id, state FROM billonce.billing_records WHERE invoice_id = object_id
    ) AS r
    WHERE CASE state WHEN 'paid' THEN is_reversed ELSE state IN ('invoiced', 'processing', 'declined', 'failed')
        AND is_changed END
    UNION ALL
    SELECT object_id, period, customer_id
    FROM changed JOIN billonce.billing_records ON stripe_customer_id = object_id
    WHERE state IN ('declined', 'failed') AND due_at > :now
)
SELECT object_id, period, customer_id FROM changed LEFT JOIN bills USING (object_id) ORDER BY object_id;

-- name: delete_changes!
DELETE FROM billonce.changes
WHERE object_id = ANY (:object_ids::text[]) AND (NOT is_reversed OR object_id = ANY (:recorded::text[]));

-- name: finish_poll!
WITH forgotten AS (DELETE FROM billonce.notices WHERE subject = 'poll' AND :failure::text IS NULL)
UPDATE billonce.poll SET
    mark = reading_began_at, reading_began_at = NULL, positions = '{}',
    failures = CASE WHEN :failure::text IS NULL THEN 0 ELSE failures END
WHERE reading_began_at IS NOT NULL;

-- name: record_failure!
INSERT INTO billonce.poll AS known (failures, failure) VALUES (1, :failure)
ON CONFLICT (only_row) DO UPDATE SET failures = known.failures + 1, failure = :failure;
