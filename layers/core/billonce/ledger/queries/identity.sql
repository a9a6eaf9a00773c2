-- name: get_ledger_id$
SELECT ledger_id::text FROM billonce.identity;

-- name: list_active_halts
SELECT id::text, kind, object_id, other_ledger_id, namespace, lost_since,
    EXISTS (SELECT FROM billonce.halt_notices WHERE halt_id = h.id) AS was_notified
FROM billonce.active_halts h ORDER BY kind, other_ledger_id, id;

-- name: record_changed_fingerprint!
INSERT INTO billonce.halts (kind, lost_since)
SELECT kind, lost_since FROM billonce.active_halts WHERE id IS NULL;

-- name: record_halt!
INSERT INTO billonce.halts (kind, object_id, other_ledger_id, namespace, lost_since)
SELECT :kind, :object_id, :other_ledger_id, :namespace,
    CASE WHEN :kind = 'restore' THEN least(billonce.get_last_activity(), :created_at) END
WHERE NOT EXISTS (
    SELECT FROM billonce.active_halts
    WHERE kind = :kind AND other_ledger_id IS NOT DISTINCT FROM :other_ledger_id);

-- name: get_last_confirmation^
SELECT confirmed_at, is_separate_ledger
FROM billonce.halts JOIN billonce.halt_confirmations ON halt_id = id
WHERE kind = :kind AND other_ledger_id IS NOT DISTINCT FROM :other_ledger_id
ORDER BY confirmed_at DESC, is_separate_ledger DESC LIMIT 1;

-- name: get_newest_stored_object^
-- Not a draft invoice, which can be deleted.
SELECT object_id, updated_at
FROM (SELECT period FROM billonce.periods ORDER BY period DESC) p, LATERAL (
    SELECT coalesce(charge_id, invoice_id, intent_id) AS object_id, updated_at
    FROM billonce.billing_records r
    WHERE r.period = p.period AND (confirms > 0 OR reason = 'adopted')
        AND coalesce(charge_id, invoice_number, intent_id) IS NOT NULL
    ORDER BY updated_at DESC LIMIT 1
) AS newest
ORDER BY p.period DESC LIMIT 1;

-- name: record_notice!
INSERT INTO billonce.halt_notices VALUES (:halt_id) ON CONFLICT DO NOTHING;

-- name: confirm_halt!
INSERT INTO billonce.halt_confirmations VALUES (:halt_id, :now, :is_separate_ledger)
ON CONFLICT DO NOTHING;

-- name: update_fingerprint!
UPDATE billonce.identity SET fingerprint = billonce.get_fingerprint();

-- name: replace_unused_namespace!
-- Only in periods that have no object at Stripe, whose tags and keys would contain the old one.
UPDATE billonce.periods p SET namespace = :new_namespace, catch_up = '{}'
WHERE namespace = :old_namespace AND NOT EXISTS (
    SELECT FROM billonce.billing_records r
    WHERE r.period = p.period
        AND (creates > 0 OR confirms > 0 OR coalesce(intent_id, invoice_id) IS NOT NULL));
