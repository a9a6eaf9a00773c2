-- name: get_summary^
SELECT * FROM billonce.reconciliations WHERE period = :period;

-- name: sum_differences_by_kind
SELECT kind, currency, explained OR a.id IS NOT NULL AS explained, count(*) AS differences,
    coalesce(sum(amount_cents), 0) AS amount_cents
FROM billonce.differences LEFT JOIN billonce.accepted_differences a USING (period, id)
WHERE period = :period GROUP BY 1, 2, 3 ORDER BY 3, 1, 2;

-- name: list_differences
SELECT id, kind, explained OR a.id IS NOT NULL AS explained, a.reason AS accepted_because,
    customer_id, charge_id, record_state, currency, ledger_cents, found_cents, amount_cents, remedy,
    note
FROM billonce.differences LEFT JOIN billonce.accepted_differences a USING (period, id)
WHERE period = :period
ORDER BY 3, currency, amount_cents DESC, id OFFSET :offset LIMIT :limit;

-- name: list_differences_after
SELECT id, kind, explained OR a.id IS NOT NULL AS explained, a.reason AS accepted_because,
    customer_id, charge_id, record_state, currency, ledger_cents, found_cents, amount_cents, remedy,
    note
FROM billonce.differences LEFT JOIN billonce.accepted_differences a USING (period, id)
WHERE period = :period AND id > :after ORDER BY id LIMIT :limit;

-- name: accept_differences$
WITH accepted AS (
    INSERT INTO billonce.accepted_differences
    SELECT period, id, :reason FROM billonce.differences
    WHERE period = :period AND NOT explained AND (id = :id OR kind = :kind)
    ON CONFLICT DO NOTHING RETURNING period, id
), drift AS (
    INSERT INTO billonce.accepted_drift
    SELECT period, customer_id, currency, amount_cents
    FROM accepted JOIN billonce.differences USING (period, id) WHERE kind IN ('drift', 'late_usage')
), logged AS (
    INSERT INTO billonce.audit_log (
        at, actor, action, period, customer_id, amount_cents, currency, charge_id, reason, detail)
    SELECT :now, :actor, 'accept', period, customer_id, amount_cents, currency, charge_id, kind, :reason
    FROM accepted JOIN billonce.differences USING (period, id)
)
SELECT count(*) FROM accepted;
