-- Changes when the data moves to another cluster, timeline, database or table, and not at a restart.
-- A hosted Postgres may refuse either WAL or control-file function. That key is then omitted.
CREATE FUNCTION billonce.get_fingerprint() RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    fingerprint jsonb := jsonb_build_object(
        'database', (SELECT oid FROM pg_database WHERE datname = current_database()),
        'table', 'billonce.identity'::regclass::oid);
BEGIN
    BEGIN
        fingerprint := fingerprint
            || jsonb_build_object('system', (pg_control_system()).system_identifier::text);
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
    BEGIN
        -- `pg_control_checkpoint()` reports the old timeline until the first checkpoint after a promotion.
        fingerprint := fingerprint
            || jsonb_build_object('timeline', left(pg_walfile_name(pg_current_wal_lsn()), 8));
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
    RETURN fingerprint;
END $$;

-- The row is inserted with the first operator command or period, both of which are audited.
-- So copies of an unused database are distinct ledgers.
CREATE TABLE billonce.identity (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    ledger_id uuid NOT NULL DEFAULT gen_random_uuid(),
    fingerprint jsonb NOT NULL DEFAULT billonce.get_fingerprint()
);
INSERT INTO billonce.identity (only_row) SELECT true FROM billonce.periods LIMIT 1;

CREATE FUNCTION billonce.create_identity() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO billonce.identity DEFAULT VALUES ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
REVOKE EXECUTE ON FUNCTION billonce.create_identity FROM PUBLIC;
CREATE TRIGGER create_identity AFTER INSERT ON billonce.audit_log
FOR EACH ROW WHEN (NEW.action <> 'record') EXECUTE FUNCTION billonce.create_identity();

-- Append-only. A halt is active until it has a confirmation, which the billing role cannot insert.
CREATE TABLE billonce.halts (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    kind text NOT NULL CHECK (kind IN ('restore', 'second_ledger', 'other_account')),
    -- The Stripe object that is the evidence. NULL for a changed fingerprint.
    object_id text,
    -- These two are set for `second_ledger`.
    other_ledger_id text,
    namespace text,
    -- For `restore`: the last run or operator command that the ledger had at detection.
    lost_since timestamptz
);

CREATE TABLE billonce.halt_confirmations (
    halt_id uuid PRIMARY KEY REFERENCES billonce.halts,
    confirmed_at timestamptz NOT NULL,
    -- BILLONCE_NAMESPACE differed from the halt's, so the other ledger's objects are never adopted.
    is_separate_ledger boolean NOT NULL
);

CREATE TABLE billonce.halt_notices (halt_id uuid PRIMARY KEY REFERENCES billonce.halts);

CREATE FUNCTION billonce.get_last_activity() RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT greatest(
        (SELECT max(at) FROM billonce.audit_log WHERE action <> 'record'),
        (SELECT started_at FROM billonce.runs ORDER BY id DESC LIMIT 1))
$$;

-- A changed fingerprint is a halt before any row records it, with a NULL id.
CREATE VIEW billonce.active_halts AS
WITH recorded AS (
    SELECT * FROM billonce.halts h
    WHERE NOT EXISTS (SELECT FROM billonce.halt_confirmations WHERE halt_id = h.id)
)
SELECT * FROM recorded
UNION ALL
SELECT NULL, 'restore', NULL, NULL, NULL, billonce.get_last_activity()
FROM billonce.identity, billonce.get_fingerprint() AS actual
-- True if a key that both have differs.
WHERE fingerprint || actual <> actual || fingerprint
    AND NOT EXISTS (SELECT FROM recorded WHERE kind = 'restore');

-- Stores `lost_since` before the first run or command on the restored ledger would advance it.
CREATE FUNCTION billonce.record_restore() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO billonce.halts (kind, lost_since)
    SELECT kind, lost_since FROM billonce.active_halts WHERE id IS NULL;
    RETURN NEW;
END $$;
CREATE TRIGGER record_restore BEFORE INSERT ON billonce.audit_log
FOR EACH ROW WHEN (NEW.action <> 'record') EXECUTE FUNCTION billonce.record_restore();
CREATE TRIGGER record_restore BEFORE INSERT ON billonce.runs
FOR EACH ROW EXECUTE FUNCTION billonce.record_restore();

-- The statement that begins an attempt updates no row while a halt is active.
CREATE FUNCTION billonce.block_attempt_if_halted() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM billonce.active_halts) THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER block_attempt_if_halted BEFORE UPDATE ON billonce.billing_records
FOR EACH ROW WHEN (NEW.confirms > OLD.confirms) EXECUTE FUNCTION billonce.block_attempt_if_halted();
