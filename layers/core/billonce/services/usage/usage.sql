-- name: create_usage_rows#
DROP TABLE IF EXISTS pg_temp.usage_rows;
CREATE TEMP TABLE usage_rows (
    customer_id text COLLATE "C",
    stripe_customer_id text,
    period_value text,
    amount_cents bigint,
    currency text,
    problem text,
    origin text
) ON COMMIT DROP;

-- name: add_detail_columns#
-- Every row has a line and a description if there are line columns, and else none has.
ALTER TABLE pg_temp.usage_rows
    ADD terms text COLLATE "C", ADD line text COLLATE "C", ADD description text COLLATE "C",
    ADD quantity numeric;

-- name: copy_usage_rows#
COPY pg_temp.usage_rows FROM STDIN (FORMAT csv);

-- name: has_any_currency$
SELECT EXISTS (SELECT FROM pg_temp.usage_rows WHERE currency IS NOT NULL);

-- name: flag_missing_currencies!
UPDATE pg_temp.usage_rows SET problem = concat(
    coalesce(origin, 'The usage table'), ', column ', :column_name::text,
    ': the value is missing, and other rows have a currency.')
WHERE currency IS NULL AND problem IS NULL;

-- name: set_default_currency!
-- Unlike an UPDATE, adding a column with a constant default rewrites no row.
ALTER TABLE pg_temp.usage_rows DROP currency, ADD currency text DEFAULT :currency;

-- name: get_problem_if_all_undated$
SELECT problem FROM pg_temp.usage_rows
WHERE NOT EXISTS (SELECT FROM pg_temp.usage_rows WHERE period_value IS NOT NULL) LIMIT 1;

-- name: list_times_of_day
SELECT DISTINCT substr(period_value, 11) AS time_of_day FROM pg_temp.usage_rows
WHERE length(period_value) > 10 AND left(period_value, 19) <> ALL(:excluded) LIMIT :limit;

-- name: has_unusual_rows$
SELECT coalesce(current_setting('billonce.unusual_row', true), '') <> '';

-- name: extract_unusual_rows#
-- Rows that a table's SELECT left for Python to validate. `problem` holds their cells, as JSON.
DROP TABLE IF EXISTS pg_temp.unusual_usage_rows;
CREATE TEMP TABLE unusual_usage_rows (cells text) ON COMMIT DROP;
WITH unusual AS (DELETE FROM pg_temp.usage_rows WHERE problem IS NOT NULL RETURNING problem)
INSERT INTO unusual_usage_rows SELECT problem FROM unusual;

-- name: count_unusual_rows$
SELECT count(*) FROM pg_temp.unusual_usage_rows;

-- name: list_unusual_rows
SELECT cells FROM pg_temp.unusual_usage_rows;

-- name: set_full_float_precision#
-- With fewer digits, 1998.9999999999998 would be written as 1999.
SET LOCAL extra_float_digits = 3;

-- name: set_statement_timeout$
SELECT set_config('statement_timeout', :limit, true);

-- name: find_tables
-- Tables and views of this name in any letter case.
SELECT n.nspname AS schema_name, c.relname AS table_name, c.oid,
       c.oid IS NOT DISTINCT FROM to_regclass(:name)::oid AS is_exact
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace,
     parse_ident(:name) AS parts
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND c.relpersistence <> 't'
  AND lower(c.relname) = lower(parts[cardinality(parts)])
  AND CASE cardinality(parts)
          WHEN 1 THEN pg_table_is_visible(c.oid)
          ELSE lower(n.nspname) = lower(parts[1])
      END
ORDER BY is_exact DESC;

-- name: list_table_columns
SELECT a.attname AS name, coalesce(nullif(t.typbasetype, 0), t.oid)::regtype::text AS type_name,
    t.typcategory IN ('S', 'E') AS is_text,
    has_column_privilege(a.attrelid, a.attnum, 'SELECT') AS is_readable
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
WHERE a.attrelid = :oid AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum;
