-- name: get_last_fingerprint$
SELECT fingerprint FROM billonce.notices WHERE period = :period AND subject = :subject;

-- name: mark_sent!
INSERT INTO billonce.notices VALUES (:period, :subject, :fingerprint, :now)
ON CONFLICT (period, subject) DO UPDATE
SET fingerprint = excluded.fingerprint, sent_at = excluded.sent_at;

-- name: get_last_run_result$
SELECT result FROM billonce.runs WHERE period = :period AND result IS NOT NULL
ORDER BY id DESC LIMIT 1;

-- name: get_last_run_start_time$
SELECT started_at FROM billonce.runs WHERE period = :period ORDER BY id DESC LIMIT 1;

-- name: get_oldest_unknown_outcome_time$
SELECT min(unknown.since) FROM billonce.periods p, LATERAL (
    SELECT unknown_since AS since FROM billonce.billing_records r
    WHERE r.period = p.period AND state = 'confirming' OFFSET 0
) AS unknown;

-- name: list_bill_groups
-- The digest excludes amounts: a bill with an unchanged reason causes no new notice.
SELECT state, reason, count(*) AS bills,
    (array_agg(customer_id ORDER BY customer_id))[1 : :named] AS first_customers,
    encode(sha256(convert_to(array_agg(customer_id ORDER BY customer_id)::text, 'utf8')), 'hex') AS digest
FROM billonce.billing_records WHERE period = :period AND state = ANY(:states)
GROUP BY state, reason ORDER BY state DESC, reason;

-- name: get_completion_check^
SELECT attempts, is_clean, summary, differences, began_at, failure
FROM billonce.completion_checks WHERE period = :period;

-- name: begin_check!
INSERT INTO billonce.completion_checks AS known (period, attempts, began_at) VALUES (:period, 1, :now)
ON CONFLICT (period) DO UPDATE SET attempts = known.attempts + 1, began_at = :now, failure = NULL;

-- name: pause_check!
-- The check saved a checkpoint, so it stays due, and earlier attempts no longer count.
UPDATE billonce.completion_checks SET attempts = 1 WHERE period = :period;

-- name: fail_check!
UPDATE billonce.completion_checks SET failure = :failure WHERE period = :period;

-- name: finish_check!
-- Deletes the `check` notice, so that the next failed check is notified again.
WITH forgotten AS (DELETE FROM billonce.notices WHERE period = :period AND subject = 'check')
UPDATE billonce.completion_checks
SET attempts = 0, finished_at = :now, is_clean = :is_clean, summary = :summary, differences = (
    SELECT encode(sha256(convert_to(string_agg(id, ' ' ORDER BY id), 'utf8')), 'hex')
    FROM billonce.differences LEFT JOIN billonce.accepted_differences a USING (period, id)
    WHERE period = :period AND NOT explained AND a.id IS NULL)
WHERE period = :period;
