-- name: set_repeatable_read#
-- One snapshot keeps totals consistent during a concurrent run.
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;

-- name: fill_from_proposal!
-- The records as they would be once `proposal` was applied, and changed intents were canceled.
CREATE TEMP TABLE outlook ON COMMIT DROP AS
SELECT customer_id, stays,
    CASE WHEN stays THEN recorded_state ELSE state END AS state,
    CASE WHEN stays THEN NULL ELSE hold END AS reason,
    CASE WHEN stays THEN NULL ELSE detail END AS detail,
    CASE WHEN keeps_bill THEN recorded_stripe_customer_id ELSE stripe_customer_id END
        AS stripe_customer_id,
    CASE WHEN keeps_bill THEN recorded_currency ELSE currency END AS currency,
    CASE WHEN stays THEN recorded_usage_cents ELSE coalesce(kept_cents, usage_cents) END
        AS usage_cents,
    CASE WHEN stays THEN recorded_amount_cents
        ELSE coalesce(kept_cents, usage_cents) + adjustment_cents END AS amount_cents,
    CASE WHEN stays THEN drift_cents END AS drift_cents,
    CASE WHEN stays THEN recorded_terms ELSE terms END AS terms
FROM proposal,
    LATERAL (SELECT step IN ('frozen', 'keep') OR recorded_state = 'processing') AS s (stays),
    LATERAL (SELECT stays OR kept_cents IS NOT NULL) AS k (keeps_bill);

-- name: fill_from_records!
CREATE TEMP TABLE outlook ON COMMIT DROP AS
SELECT customer_id, state, currency, usage_cents FROM billonce.billing_records
WHERE period = :period;

-- name: get_totals
SELECT state, coalesce(currency, '') AS currency, count(*) AS records,
    sum(greatest(amount_cents, 0)) AS amount_cents, sum(drift_cents) AS drift_cents
FROM outlook GROUP BY 1, 2 ORDER BY 1, 2;

-- name: get_totals_by_terms
SELECT terms, currency, count(*) AS bills, sum(amount_cents)::bigint AS amount_cents
FROM outlook WHERE state = ANY (:states) GROUP BY 1, 2 ORDER BY 2, 4 DESC, 1;

-- name: count_holds_by_reason
SELECT reason, count(*) AS records FROM outlook WHERE state = 'held' GROUP BY 1 ORDER BY 1;

-- name: list_holds
SELECT customer_id, reason, detail, currency, amount_cents FROM outlook WHERE state = 'held'
ORDER BY customer_id OFFSET :offset LIMIT :limit;

-- name: count_changed_bills$
SELECT count(changed_from) FROM proposal;

-- name: list_changed_bills
-- Each customer whose payer or currency in the usage table is not that of its latest bill.
SELECT customer_id, changed_from[1] AS previous_period, changed_from[2] AS previous_stripe_customer_id,
    changed_from[3] AS previous_currency, stripe_customer_id, currency, usage_cents,
    CASE WHEN step <> 'frozen' THEN hold END AS hold
FROM proposal WHERE changed_from IS NOT NULL ORDER BY customer_id OFFSET :offset LIMIT :limit;

-- name: get_shared_payers
SELECT stripe_customer_id, customer_id, currency, usage_cents FROM proposal WHERE shares_payer
ORDER BY 1, 2 OFFSET :offset LIMIT :limit;

-- name: list_bills
-- Also reads `adoptions`. A held bill gets its terms only when it is released.
SELECT customer_id, stripe_customer_id, currency, usage_cents,
    amount_cents - usage_cents AS adjustment_cents, amount_cents, state, reason, detail,
    charge_id AS adopts_charge_id, CASE WHEN state <> 'held' THEN terms END AS terms
FROM outlook LEFT JOIN (SELECT customer_id, charge_id FROM adoptions) a USING (customer_id)
WHERE customer_id > :after ORDER BY customer_id LIMIT :limit;

-- name: compute_checksum$
-- Detects whether two pages of `list_bills` come from the same plan.
SELECT concat(count(*), ':', sum(hashtextextended(
    (customer_id, stripe_customer_id, currency, usage_cents, amount_cents, reason, terms)::text, 0)))
FROM outlook;

-- name: compare_periods!
-- A held or void amount may be invalid, so it counts as no usage, and as no new or lost customer.
-- The amount of a bill that was paid elsewhere is valid.
CREATE TEMP TABLE movements ON COMMIT DROP AS
WITH months AS NOT MATERIALIZED (
    SELECT is_previous, coalesce(current_id, customer_id) AS customer_id, currency, usage_cents,
        state NOT IN ('held', 'void') OR (state = 'void' AND reason IS NOT DISTINCT FROM 'paid_elsewhere') AS counts
    FROM (
        SELECT false, customer_id, currency, usage_cents, state, voids.reason FROM outlook LEFT JOIN (
            SELECT customer_id, reason FROM billonce.billing_records WHERE period = :period AND state = 'void'
        ) AS voids USING (customer_id)
        UNION ALL
        SELECT true, customer_id, currency, usage_cents, state, reason
        FROM billonce.billing_records WHERE period = :previous_period
    ) AS bills (is_previous, customer_id, currency, usage_cents, state, reason)
    LEFT JOIN billonce.renamed_ids USING (customer_id)
), paired AS (
    SELECT customer_id, currency,
        coalesce(sum(usage_cents) FILTER (WHERE is_previous AND counts), 0) AS previous_cents,
        coalesce(sum(usage_cents) FILTER (WHERE NOT is_previous AND counts), 0) AS current_cents
    FROM months GROUP BY 1, 2
), aside AS (
    SELECT DISTINCT customer_id FROM months WHERE NOT counts
)
SELECT paired.*, CASE
    WHEN aside.customer_id IS NOT NULL THEN 'held_or_void'
    WHEN previous_cents = 0 THEN 'new'
    WHEN current_cents = 0 THEN 'vanished'
    WHEN current_cents > previous_cents THEN 'up'
    WHEN current_cents < previous_cents THEN 'down'
    ELSE 'same' END AS kind
FROM paired LEFT JOIN aside USING (customer_id)
WHERE previous_cents <> 0 OR current_cents <> 0;

-- name: sum_usage_changes
SELECT currency, kind, count(*) AS customers, sum(previous_cents) AS previous_cents,
    sum(current_cents) AS current_cents
FROM movements GROUP BY 1, 2 ORDER BY 1, 2;

-- name: list_largest_changes
SELECT * FROM (
    SELECT *, row_number() OVER (
        PARTITION BY currency, CASE WHEN kind IN ('up', 'down') THEN 'movers' ELSE kind END
        ORDER BY abs(current_cents - previous_cents) DESC, customer_id) AS place
    FROM movements WHERE kind IN ('new', 'vanished', 'up', 'down')
) AS ranked
WHERE place <= :limit ORDER BY place;
