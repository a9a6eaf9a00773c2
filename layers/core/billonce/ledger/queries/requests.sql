-- name: add_request!
INSERT INTO billonce.requests VALUES (:words, :requested_by, :reason, :expires_at)
ON CONFLICT (words) DO UPDATE
SET requested_by = excluded.requested_by, reason = excluded.reason, expires_at = excluded.expires_at,
    agreed_by = NULL, agreed_reason = NULL;

-- name: find_request^
SELECT words, requested_by, reason, expires_at, agreed_by, agreed_reason FROM billonce.requests
WHERE words = :words AND expires_at > :now;

-- name: lock_requests#
LOCK TABLE billonce.requests IN SHARE ROW EXCLUSIVE MODE;

-- name: record_agreement!
WITH superseded AS (
    DELETE FROM billonce.requests
    WHERE agreed_by IS NOT NULL AND words <> :words
        AND (trim_array(words, greatest(cardinality(words) - cardinality(:subject::text[]), 0)) = :subject
            OR expires_at <= :now)
)
UPDATE billonce.requests SET agreed_by = :actor, agreed_reason = :reason, expires_at = :expires_at
WHERE words = :words;

-- name: list_pending
SELECT words, requested_by, reason, expires_at FROM billonce.requests
WHERE expires_at > :now AND agreed_by IS NULL ORDER BY expires_at, words LIMIT 100;
