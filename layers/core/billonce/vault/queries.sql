-- name: insert_key!
INSERT INTO billonce_vault.keys (id, secret_hash, period, namespace, label, minted_at, expires_at, may_charge)
VALUES (:id, :secret_hash, :period, :namespace, :label, :now, :expires_at, :may_charge);

-- name: revoke_key!
UPDATE billonce_vault.keys SET revoked_at = :now WHERE id = :id AND revoked_at IS NULL;

-- name: prune^
SELECT keys, calls FROM billonce_vault.prune(:before);

-- name: store_minting_limits!
INSERT INTO billonce_vault.minting_limits
VALUES (true, :headroom_percent, :growth_limit_percent, :retention_days)
ON CONFLICT (only_row) DO UPDATE
SET headroom_percent = excluded.headroom_percent, growth_limit_percent = excluded.growth_limit_percent,
    retention_days = excluded.retention_days;

-- name: minting_limits^
SELECT headroom_percent, growth_limit_percent, retention_days FROM billonce_vault.minting_limits;

-- name: list_stored_budgets
SELECT currency, expected_cents, limit_cents, coalesce(reserved_cents, 0) AS reserved_cents, basis
FROM billonce_vault.budgets LEFT JOIN billonce_vault.totals USING (period, currency)
WHERE period = :period
ORDER BY currency;

-- name: has_budget_or_payments$
SELECT EXISTS (SELECT FROM billonce_vault.budgets WHERE period = :period)
    OR EXISTS (SELECT FROM billonce_vault.totals WHERE period = :period);

-- name: derive_budgets
SELECT d.currency, d.expected_cents, d.limit_cents, coalesce(t.reserved_cents, 0) AS reserved_cents
FROM billonce_vault.derived_budgets(:period, :headroom_percent, :growth_limit_percent, :billed) d
LEFT JOIN billonce_vault.totals t ON t.period = :period AND t.currency = d.currency
ORDER BY d.currency;

-- name: can_write_budgets$
SELECT has_table_privilege('billonce_vault.budgets', 'INSERT');

-- name: request_budget_freeze!
SELECT billonce_vault.fix_derived_budgets(:period, :now);

-- name: freeze_derived_budget!
INSERT INTO billonce_vault.budgets
VALUES (:period, :currency, :expected_cents, :limit_cents, 'previous_month', :now)
ON CONFLICT DO NOTHING;

-- name: lock_total$
INSERT INTO billonce_vault.totals AS t VALUES (:period, :currency, 0)
ON CONFLICT (period, currency) DO UPDATE SET reserved_cents = t.reserved_cents
RETURNING reserved_cents;

-- name: approve_budget!
WITH history AS (
    INSERT INTO billonce_vault.approvals
        (period, currency, expected_cents, limit_cents, actor, approved_at)
    VALUES (:period, :currency, :expected_cents, :limit_cents, :actor, :now)
)
INSERT INTO billonce_vault.budgets
VALUES (:period, :currency, :expected_cents, :limit_cents, 'approved', :now)
ON CONFLICT (period, currency) DO UPDATE
SET expected_cents = excluded.expected_cents, limit_cents = excluded.limit_cents,
    basis = excluded.basis, set_at = excluded.set_at;

-- name: insert_operator_key!
INSERT INTO billonce_vault.keys
    (id, secret_hash, period, namespace, label, minted_at, expires_at, may_charge, only_call)
VALUES (:id, :secret_hash, :period, :namespace, :label, :now, :expires_at, false, :only_call);

-- name: authorize_call^
-- A key that may not charge is refused every action but those that cannot lead to a payment.
SELECT * FROM billonce_vault.admit(
    :call_id, :now, :key_hash, :method, :path,
    CASE WHEN :action IN ('read', 'list', 'cancel', 'operate')
        OR (SELECT may_charge FROM billonce_vault.keys WHERE secret_hash = :key_hash)
        THEN :action ELSE 'refuse' END,
    :tagged_period, :tagged_namespace,
    :subject, :currency, :amount_cents, :sightings
);

-- name: finish_call!
SELECT billonce_vault.finish(
    :call_id, :status, :request_id, :sightings, :period, :digest, :outcome, :charged_at
);

-- name: authorize_invoice_call^
SELECT * FROM billonce_vault.admit_invoice(
    :call_id, :now, :key_hash, :method, :path, :action, :invoice_id, :digest, :subtotal, :sightings
);

-- name: record_invoice_outcome!
SELECT billonce_vault.note_invoice_outcome(:call_id, :now, :invoice_id, :outcome);

-- name: mark_call_queued!
UPDATE billonce_vault.calls SET verdict = 'queued' WHERE id = :call_id;

-- name: get_approval_deadline$
SELECT billonce_vault.get_approval_deadline(:fingerprint);

-- name: insert_pause!
INSERT INTO billonce_vault.pause (paused_at) VALUES (:now) ON CONFLICT DO NOTHING;

-- name: delete_pause!
DELETE FROM billonce_vault.pause;

-- name: insert_closed_periods!
INSERT INTO billonce_vault.closed_periods SELECT unnest(:periods::text[]), :now
ON CONFLICT DO NOTHING;
