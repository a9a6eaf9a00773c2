-- name: get_database_incarnation$
SELECT billonce.incarnation();

-- name: create_job!
INSERT INTO billonce.jobs (id, period, incarnation) VALUES (:job_id, :period, :incarnation);

-- name: get_status^
SELECT cause, reason,
    extract(epoch FROM clock_timestamp() - asked_at)::float AS asked_seconds_ago,
    extract(epoch FROM clock_timestamp() - cleared_at)::float AS cleared_seconds_ago
FROM billonce.jobs WHERE id = :job_id AND incarnation = billonce.incarnation();

-- name: claim_gate_check!
UPDATE billonce.jobs SET asked_at = clock_timestamp()
WHERE id = :job_id AND asked_at <= clock_timestamp() - make_interval(secs => :seconds);

-- name: mark_gate_clear!
UPDATE billonce.jobs SET cleared_at = clock_timestamp(), cause = NULL, reason = NULL
WHERE id = :job_id AND coalesce(cause, 'gate_unavailable') = 'gate_unavailable';

-- name: stop_job!
-- Only `gate_unavailable` is transient. Any other cause is final for the job.
UPDATE billonce.jobs SET cause = :cause, reason = :reason
WHERE id = :job_id AND coalesce(cause, 'gate_unavailable') = 'gate_unavailable';

-- name: reserve_rate_slot$
UPDATE billonce.shared_pace
SET next_slot = greatest(next_slot, clock_timestamp()) + make_interval(secs => :seconds)
RETURNING extract(epoch FROM next_slot - clock_timestamp())::float - :seconds;

-- name: delay_rate_slots!
UPDATE billonce.shared_pace
SET next_slot = greatest(next_slot, clock_timestamp() + make_interval(secs => :seconds));

-- name: get_manifest_totals
SELECT currency, amount_cents FROM billonce.manifest_totals WHERE period = :period;

-- name: save_manifest_total!
INSERT INTO billonce.manifest_totals VALUES (:period, :currency, :amount_cents)
ON CONFLICT (period, currency) DO UPDATE SET amount_cents = excluded.amount_cents;
