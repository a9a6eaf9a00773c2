-- The temporary table `proposal`, once the stages have filled it.

-- name: tune_planner#
SET LOCAL work_mem = '64MB';
SET LOCAL jit = off;
-- Temporary tables have no statistics, and one wrong guess at a loop would be quadratic.
SET LOCAL enable_nestloop = off;

-- name: drop_proposal_table#
DROP TABLE proposal;

-- name: begin_hold_details#
CREATE TEMP TABLE hold_details (customer_id text COLLATE "C", detail text);

-- name: list_held_rows
SELECT customer_id, hold, hold_facts FROM proposal WHERE hold IS NOT NULL;

-- name: sample_repeated_rows
-- A few customers with repeated rows, and a few held for rows that might be separate lines.
(SELECT customer_id, source_rows, repeated FROM proposal WHERE repeated ORDER BY 1 LIMIT :limit)
UNION ALL
(SELECT customer_id, source_rows, false FROM proposal
    WHERE hold = 'conflicting_rows' AND step <> 'frozen'
        AND hold_facts -> 'conflict' ->> 0 = ANY (:conflicts)
    ORDER BY 1 LIMIT :limit);

-- name: add_details!
INSERT INTO hold_details SELECT * FROM unnest(:customer_ids::text[], :details::text[]);

-- name: finish_hold_details#
UPDATE proposal p SET detail = d.detail, hold_facts = NULL
FROM hold_details d WHERE d.customer_id = p.customer_id;
DROP TABLE hold_details;

-- name: count_findings^
SELECT
    count(hold) AS held,
    count(*) FILTER (WHERE repeated) AS repeated,
    CASE WHEN (SELECT billonce.may_have_collected()) THEN 0
        ELSE count(*) FILTER (WHERE shares_payer) END AS unconfirmed_shared,
    count(*) FILTER (WHERE source_rows = 0 AND recorded_usage_cents <> 0 AND NOT is_merged
        AND NOT has_voided_rows) AS left_source,
    count(*) FILTER (WHERE step = 'frozen' AND drift_cents <> 0) AS drifted,
    count(*) FILTER (WHERE step = 'follow') AS unstarted,
    count(*) FILTER (WHERE step IN ('frozen', 'keep', 'cancel')) AS started,
    count(claimable_ids) AS adjusted,
    count(*) FILTER (WHERE keeps_net_terms) AS keep_net_terms,
    count(*) FILTER (WHERE terms = 'charge' AND state = 'planned' AND step <> 'frozen') AS bare_charges,
    count(*) FILTER (WHERE step = 'cancel' AND recorded_state <> 'processing') AS to_cancel
FROM proposal;
