-- name: list_periods
-- A non-NULL :period selects only that row. A plan is current if the last run reached its deadline
-- while collecting.
SELECT p.*, breaker_jobs AS rule_runs,
    coalesce(cause = 'out_of_time'
        AND accepted_by_run = (SELECT max(id) FROM billonce.runs WHERE period = p.period), false)
        AS plan_is_current,
    EXISTS (SELECT FROM billonce.billing_records
        WHERE period = p.period AND needs_plan AND reason = 'adopted') AS found_payment,
    ARRAY(SELECT description FROM billonce.earlier_descriptions WHERE period = p.period)
        AS descriptions,
    (SELECT started_at FROM billonce.runs WHERE period = p.period ORDER BY id DESC LIMIT 1)
        AS last_run_at
FROM billonce.periods p WHERE period = coalesce(:period, period) ORDER BY period;

-- name: open_period!
WITH opened AS (
    INSERT INTO billonce.periods (period, namespace, opened_at, pinned_source)
    VALUES (:period, :namespace, :now, :pinned_source)
    ON CONFLICT DO NOTHING RETURNING period
)
INSERT INTO billonce.audit_log (at, actor, action, period)
SELECT :now, :actor, 'open', period FROM opened;

-- name: save_descriptions!
INSERT INTO billonce.earlier_descriptions SELECT :period, unnest(:own::text[]) ORDER BY 2
ON CONFLICT DO NOTHING;

-- name: list_periods_with_work
SELECT period FROM billonce.periods p
WHERE closed_at IS NULL AND coalesce(resume_at <= :now, true) AND (
    cause IS NOT NULL
    -- With EXISTS on the records, Postgres would expect an early match, and scan them all if there is none.
    OR (SELECT sum(records) FROM billonce.tallies t
        WHERE t.period = p.period AND state IN ('planned', 'prepared', 'confirming')) > 0
    OR (SELECT min(due_at) FROM billonce.billing_records r WHERE r.period = p.period) <= :now)
ORDER BY period;

-- name: start_run$
-- The period is unfinished from here on, so the sweep takes over from a run that dies.
WITH marked AS (
    UPDATE billonce.periods SET
        cause = 'unfinished', reason = 'A run is in progress, or has died.', resume_at = NULL
    WHERE period = :period
)
INSERT INTO billonce.runs (period, trigger, actor, started_at)
VALUES (:period, :trigger, :actor, :now) RETURNING id;

-- name: finish_run!
WITH finished AS (
    UPDATE billonce.runs SET finished_at = :now, result = :result WHERE id = :run_id
)
UPDATE billonce.periods SET
    cause = :cause, reason = :reason, warnings = :warnings,
    refused_runs = CASE WHEN :refused THEN refused_runs + 1 ELSE 0 END,
    resume_at = CASE WHEN :refused
        THEN coalesce(:now + (:waits::interval[])[refused_runs + 1], 'infinity') END,
    completed_at = CASE WHEN :cause::text IS NULL THEN coalesce(completed_at, :now) ELSE completed_at END
-- A run that lost its lock does not overwrite the result of the run that replaced it.
WHERE period = :period AND :run_id = (SELECT max(id) FROM billonce.runs WHERE period = :period);

-- name: save_catch_up!
UPDATE billonce.periods SET catch_up = catch_up || :position WHERE period = :period;

-- name: save_chain_deadline!
UPDATE billonce.periods SET chain_ends_at = :ends_at WHERE period = :period;

-- name: save_rule_runs!
UPDATE billonce.periods SET breaker_jobs = :jobs, breakers_started_at = :now WHERE period = :period;

-- name: is_stripe_live$
SELECT bool_or(live) FROM billonce.periods;

-- name: save_stripe_mode!
UPDATE billonce.periods SET live = :live WHERE period = :period AND live IS NULL;

-- name: save_source!
UPDATE billonce.periods SET source = :source WHERE period = :period;

-- name: pin_source!
WITH pinned AS (
    UPDATE billonce.periods SET pinned_source = :source
    WHERE period = :period AND pinned_source IS DISTINCT FROM :source RETURNING period
)
INSERT INTO billonce.audit_log (at, actor, action, period, detail)
SELECT :now, :actor, 'pin_source', period, :source FROM pinned;

-- name: get_pinned_source$
SELECT pinned_source FROM billonce.periods WHERE period = :period;

-- name: analyze_proposal#
-- Without statistics, Postgres plans `compare_usage` with sorts of both periods.
ANALYZE pg_temp.proposal (hold, currency, source_rows);

-- name: compare_usage$
-- The temporary table `proposal` against the previous period's bills, as a `UsageComparison`.
-- NULL if the previous period's totals were never accepted.
WITH previous AS NOT MATERIALIZED (
    SELECT customer_id, stripe_customer_id COLLATE "C" AS payer_id, currency, usage_cents
    FROM billonce.billing_records
    WHERE period = :previous_period AND usage_cents > 0 AND state NOT IN ('held', 'void')
), held AS MATERIALIZED (
    SELECT customer_id, stripe_customer_id COLLATE "C" AS payer_id FROM proposal WHERE hold IS NOT NULL
), previous_totals AS (
    -- A held amount is unreliable, so its customer is excluded from both periods' totals.
    SELECT currency, sum(usage_cents) AS cents FROM previous p
    WHERE NOT EXISTS (SELECT FROM held WHERE customer_id = p.customer_id)
        AND NOT EXISTS (SELECT FROM held WHERE payer_id = p.payer_id)
    GROUP BY 1
), current_totals AS (
    -- A decrease after payment is drift, which `adjust` handles.
    SELECT currency, sum(greatest(usage_cents,
        CASE WHEN step = 'frozen' AND currency = recorded_currency THEN recorded_usage_cents END)) AS cents
    FROM proposal WHERE hold IS NULL GROUP BY 1
), present AS NOT MATERIALIZED (
    SELECT customer_id, stripe_customer_id COLLATE "C" AS payer_id FROM proposal
    WHERE source_rows > 0 OR hold IS NOT NULL
), absent_customers AS MATERIALIZED (
    SELECT payer_id FROM previous p
    WHERE NOT EXISTS (SELECT FROM present WHERE customer_id = p.customer_id)
), missing AS MATERIALIZED (
    -- A renamed customer keeps its payer, and a customer with a new payer keeps its id.
    SELECT count(*) AS payer_count FROM (
        SELECT payer_id FROM absent_customers
        EXCEPT SELECT payer_id FROM present WHERE payer_id IN (SELECT payer_id FROM absent_customers)
    ) AS payers
)
SELECT jsonb_build_object(
    'previous_cents', (SELECT coalesce(jsonb_object_agg(currency, cents), '{}') FROM previous_totals),
    'current_cents', (
        SELECT coalesce(jsonb_object_agg(currency, cents), '{}') FROM current_totals
        WHERE currency IS NOT NULL AND cents IS NOT NULL),
    'missing_payer_count', payer_count,
    'previous_payer_count', CASE WHEN payer_count < :minimum_missing_payers THEN NULL
        -- With ordinary churn, a prefix of the bills proves that the threshold is not reached.
        WHEN 100 * payer_count < :missing_payers_percent * (
            SELECT count(*) FROM (
                SELECT DISTINCT payer_id
                FROM (SELECT payer_id FROM previous LIMIT 120 * payer_count / :missing_payers_percent) AS prefix
            ) AS payers) THEN NULL
        ELSE (SELECT count(*) FROM (SELECT DISTINCT payer_id FROM previous) AS payers) END)
FROM missing
WHERE EXISTS (SELECT FROM billonce.periods WHERE period = :previous_period AND collecting_since IS NOT NULL)
    AND NOT EXISTS (SELECT FROM billonce.periods WHERE period = :period AND NOT compares_usage);

-- name: save_usage_comparison!
UPDATE billonce.periods SET usage_comparison = :comparison WHERE period = :period;

-- name: get_usage_comparison$
SELECT usage_comparison FROM billonce.periods WHERE period = :period;

-- name: accept_totals!
-- An external bill is never attempted, so this is when it becomes a debt that must not vanish.
UPDATE billonce.billing_records SET committed_cents = usage_cents
WHERE period = :period AND state = 'external' AND committed_cents IS DISTINCT FROM usage_cents;
-- The approval of a ledger's first period confirms each id on a shared payer as a separate account.
INSERT INTO billonce.separate_accounts
SELECT customer_id, stripe_customer_id FROM billonce.billing_records
WHERE NOT (SELECT billonce.may_have_collected())
    AND period = :period AND stripe_customer_id IN (
        SELECT stripe_customer_id FROM billonce.billing_records WHERE period = :period
        GROUP BY 1 HAVING count(*) > 1)
    AND state NOT IN ('zero', 'void') AND other_customer_id IS NULL
ON CONFLICT DO NOTHING;
UPDATE billonce.periods SET
    accepted_by_run = coalesce((SELECT max(id) FROM billonce.runs WHERE period = :period), 0),
    collecting_since = coalesce(collecting_since, :now)
WHERE period = :period;

-- name: close_period!
UPDATE billonce.periods SET closed_at = :now, cause = NULL, reason = NULL WHERE period = :period;

-- name: end_method_checks!
UPDATE billonce.billing_records SET due_at = NULL WHERE period = :period AND due_at IS NOT NULL;
