-- The first stages, and the only ones that read `usage_rows`.

-- name: prepare#
-- The source stages these columns only if terms or lines are asked for.
ALTER TABLE pg_temp.usage_rows
    ADD IF NOT EXISTS terms text COLLATE "C", ADD IF NOT EXISTS line text COLLATE "C",
    ADD IF NOT EXISTS description text COLLATE "C", ADD IF NOT EXISTS quantity numeric;
-- One row for each line of each customer. Rows that repeat a line count once.
DROP TABLE IF EXISTS pg_temp.usage_lines;
CREATE TEMP TABLE usage_lines ON COMMIT DROP AS
SELECT customer_id, min(description) AS description, min(quantity) AS quantity,
    min(amount_cents) AS amount_cents, btrim(line, E'\t') = '' AS is_blank,
    -- As for a customer, and then the line.
    CASE WHEN count(*) = 1 THEN NULL
        WHEN min(period_value) <> max(period_value)
            THEN ARRAY['date', min(period_value), max(period_value), line]
        WHEN min(amount_cents) <> max(amount_cents)
            THEN ARRAY['amount', min(amount_cents)::text, max(amount_cents)::text, line]
        WHEN count(quantity) NOT IN (0, count(*))
            THEN ARRAY['quantity', '', trim_scale(max(quantity))::text, line]
        WHEN min(quantity) <> max(quantity) THEN ARRAY[
            'quantity', trim_scale(min(quantity))::text, trim_scale(max(quantity))::text, line]
        WHEN min(description) <> max(description)
            THEN ARRAY['description', min(description), max(description), line]
    END AS conflict
FROM (
    SELECT customer_id, line, period_value COLLATE "C", amount_cents, description, quantity
    FROM usage_rows
    -- Every row has a line or none has, so the first row spares a reading of the rest.
    WHERE (SELECT line IS NOT NULL FROM usage_rows LIMIT 1) AND customer_id IS NOT NULL
    ORDER BY 1, 2
) AS sorted
GROUP BY customer_id, line;

-- name: lines_by_customer
-- The sum of each customer's lines. Without line columns, there are none.
SELECT customer_id, count(*) AS lines, sum(amount_cents) AS lines_cents,
    -- Under this limit, any sum of the lines fits a bigint.
    CASE WHEN sum(abs(amount_cents::numeric)) >= 1e18 THEN 'Its lines are too large to add up.' END
        AS lines_problem,
    -- A subtotal, as from ROLLUP, would double the bill.
    coalesce(min(conflict), CASE WHEN sum(amount_cents) FILTER (WHERE is_blank)
        = nullif(sum(amount_cents) FILTER (WHERE NOT is_blank), 0) THEN ARRAY['subtotal'] END)
        AS lines_conflict
FROM usage_lines GROUP BY 1;

-- name: usage_by_customer
-- One row for each customer in the usage table: the sum of its lines, or else its one amount.
-- Rows that repeat each other count once, unless the source's rows are undeclared lines.
-- A value is empty if the customer's rows do not agree on it, or it cannot be read.
WITH repeats AS MATERIALIZED (
    -- True if most customers with several rows for one line key have different amounts in them.
    -- Postgres evaluates this on first use, so a source without repeated rows never does.
    SELECT 2 * count(*) FILTER (WHERE amounts_differ) > count(*) AS are_lines
    FROM (
        SELECT bool_or(amounts_differ) AS amounts_differ
        FROM (
            SELECT customer_id, min(amount_cents) <> max(amount_cents) AS amounts_differ
            FROM (SELECT customer_id, line, amount_cents FROM usage_rows ORDER BY 1, 2) AS sorted
            WHERE customer_id IS NOT NULL AND amount_cents IS NOT NULL
            GROUP BY customer_id, line HAVING count(*) > 1
        ) AS by_line
        GROUP BY customer_id
    ) AS by_customer
)
SELECT
    customer_id, source_rows, coalesce(problem, lines_problem) AS problem, conflict,
    conflict IS NULL AND source_rows > coalesce(lines, 1) AS repeated,
    CASE WHEN problem IS NOT NULL AND stripe_low !~ '^cus_[A-Za-z0-9_]+$' THEN NULL
        WHEN stripe_low = stripe_high THEN stripe_low END AS stripe_customer_id,
    CASE WHEN currency_low = currency_high THEN currency_low END AS currency,
    CASE WHEN terms_differ THEN '?' ELSE terms_high END AS terms,
    CASE WHEN problem IS NULL AND lines_problem IS NULL AND conflict IS NULL
        THEN coalesce(lines_cents::bigint, amount_low) END AS source_cents,
    coalesce(CASE WHEN conflict IS NULL THEN lines_cents <> 0 END, amount_low <> 0 OR amount_high <> 0)
        AS has_usage,
    -- A release is stored with this text, so a change to its recipe would make releases lapse.
    -- It ends with the sum of the lines only where lines change the amount.
    concat_ws(' ', stripe_low, currency_low, amount_low, amount_sum, source_rows,
        CASE WHEN lines_cents <> amount_low THEN lines_cents END) AS rows_seen
FROM (
    SELECT *,
        -- What the rows disagree on, and two of its values.
        CASE WHEN source_rows = 1 THEN NULL
            WHEN date_low <> date_high AND lines IS NULL THEN ARRAY['date', date_low, date_high]
            WHEN stripe_low <> stripe_high THEN ARRAY['payer', stripe_low, stripe_high]
            WHEN currency_low <> currency_high THEN ARRAY['currency', currency_low, currency_high]
            WHEN amount_low <> amount_high AND lines IS NULL
                THEN ARRAY['amount', amount_low::text, amount_high::text]
            WHEN terms_differ THEN ARRAY['terms', terms_low, terms_high]
            WHEN lines_conflict IS NOT NULL THEN lines_conflict
            WHEN source_rows > coalesce(lines, 1) AND (amount_low <> 0 OR amount_high <> 0)
                THEN CASE WHEN (SELECT are_lines FROM repeats) THEN ARRAY['equal_rows'] END
        END AS conflict
    FROM (
        SELECT
            customer_id,
            count(*) AS source_rows,
            min(problem) AS problem,
            min(stripe_customer_id COLLATE "C") AS stripe_low,
            max(stripe_customer_id COLLATE "C") AS stripe_high,
            min(currency COLLATE "C") AS currency_low,
            max(currency COLLATE "C") AS currency_high,
            min(period_value COLLATE "C") AS date_low,
            max(period_value COLLATE "C") AS date_high,
            min(amount_cents) AS amount_low,
            max(amount_cents) AS amount_high,
            sum(amount_cents) AS amount_sum,
            CASE WHEN count(terms) = count(*) THEN min(terms) ELSE '' END AS terms_low,
            max(terms) AS terms_high,
            min(terms) <> max(terms) OR count(terms) NOT IN (0, count(*)) AS terms_differ
        FROM (
            -- In order, rows are grouped in little memory, and new bills fill their indexes in order.
            SELECT
                coalesce(customer_id, concat_ws(' ', '(no id)', stripe_customer_id, origin))
                    COLLATE "C" AS customer_id,
                stripe_customer_id, period_value, amount_cents, currency, problem, terms
            FROM usage_rows ORDER BY 1
        ) AS sorted
        GROUP BY 1
    ) AS grouped
    LEFT JOIN lines_by_customer USING (customer_id)
) AS compared;
