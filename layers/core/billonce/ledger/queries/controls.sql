-- name: insert_audit_event!
INSERT INTO billonce.audit_log (at, actor, action, period, customer_id, amount_cents, currency, detail)
VALUES (:now, :actor, :action, :period, :customer_id, :amount_cents, :currency, :detail);

-- name: pause_billing!
INSERT INTO billonce.pause (paused_at, paused_by, reason) VALUES (:now, :actor, :reason)
ON CONFLICT DO NOTHING;

-- name: resume_billing!
DELETE FROM billonce.pause;

-- name: get_current_pause^
SELECT paused_at, paused_by, reason FROM billonce.pause;

-- name: waive_alert!
INSERT INTO billonce.waivers VALUES (:alert_id, :until, :reason)
ON CONFLICT (alert_id) DO UPDATE SET until = excluded.until, reason = excluded.reason
WHERE (waivers.until, waivers.reason) IS DISTINCT FROM (excluded.until, excluded.reason);

-- name: get_waived_alert_ids
SELECT alert_id FROM billonce.waivers WHERE until > :now;

-- name: get_unresolved_alert_ids
SELECT DISTINCT alert_id FROM billonce.blocking_alerts WHERE resolved_at IS NULL;

-- name: record_open_alert!
-- Any job's plan may hold the bad data, so each ends, even if its own workers never see the alert.
WITH ended AS (
    UPDATE billonce.jobs SET cause = 'incident', reason = concat('An incident ended the job: ', :title)
    WHERE coalesce(cause, 'gate_unavailable') = 'gate_unavailable'
), blocked AS (
    -- The next job for such a month must not take the same export. No job lives for a day.
    SELECT period FROM billonce.jobs WHERE opened_at > clock_timestamp() - interval '1 day'
    UNION SELECT :period
)
INSERT INTO billonce.blocking_alerts AS known (alert_id, period, title, url, first_seen_at)
SELECT :alert_id, period, :title, :url, :now FROM blocked ORDER BY period
ON CONFLICT (alert_id, period) DO UPDATE SET resolved_at = NULL WHERE known.resolved_at IS NOT NULL;

-- name: record_resolved_alert!
UPDATE billonce.blocking_alerts SET resolved_at = :resolved_at
WHERE alert_id = :alert_id AND resolved_at IS NULL;

-- name: is_waived_at$
SELECT EXISTS (SELECT FROM billonce.waivers WHERE alert_id = :alert_id AND until >= :moment);

-- name: get_last_resolved_alert^
-- An alert that was first seen after the period completed did not block its billing.
SELECT alert_id, resolved_at
FROM billonce.blocking_alerts
LEFT JOIN billonce.waivers USING (alert_id)
LEFT JOIN billonce.periods USING (period)
WHERE period = :period AND resolved_at IS NOT NULL AND (until IS NULL OR until < resolved_at)
    AND (completed_at IS NULL OR first_seen_at <= completed_at)
ORDER BY resolved_at DESC LIMIT 1;
