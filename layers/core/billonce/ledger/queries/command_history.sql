-- name: find_adjustment^
SELECT customer_id, stripe_customer_id, currency, from_period, after_period, to_period
FROM billonce.adjustments
WHERE kind = 'manual' AND customer_id = ANY(:customer_ids)
    AND (from_period = :period OR created_at > :any_period_since) AND amount_cents = :amount_cents AND reason = :reason
ORDER BY id DESC LIMIT 1;

-- name: find_retried_period$
SELECT period FROM billonce.audit_log
WHERE action = 'retry' AND customer_id = ANY(:customer_ids) AND period = coalesce(:period, period)
    AND detail IS NOT DISTINCT FROM :reason AND at > :since
ORDER BY id DESC LIMIT 1;

-- name: lock_approvals#
SELECT pg_advisory_xact_lock(hashtextextended('billonce approve', 0));

-- name: get_approved_totals
SELECT DISTINCT ON (currency) currency, amount_cents, detail FROM billonce.audit_log
WHERE action = 'approve' AND period = :period ORDER BY currency, id DESC;

-- name: is_id_accepted$
SELECT EXISTS (SELECT FROM billonce.accepted_differences WHERE period = :period AND id = :id)
    OR EXISTS (SELECT FROM billonce.known_follow_ups WHERE id = :id AND accepted_at IS NOT NULL);

-- name: is_kind_accepted$
-- An `accept` row stores the difference's kind in `reason`, and the operator's reason in `detail`.
SELECT EXISTS (
    SELECT FROM billonce.audit_log
    WHERE action = 'accept' AND period = :period AND reason = :kind AND detail = :reason);

-- name: has_release$
SELECT EXISTS (
    SELECT FROM billonce.audit_log
    WHERE action = 'release' AND period = :period AND detail = :detail
        AND (:customer_id::text IS NULL OR customer_id = :customer_id));
