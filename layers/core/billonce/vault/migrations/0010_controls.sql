-- The vault's copy of the ledger's pause and closed periods. Both apply to every namespace.
CREATE TABLE billonce_vault.pause (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    paused_at timestamptz NOT NULL
);

CREATE TABLE billonce_vault.closed_periods (
    period billonce_vault.period PRIMARY KEY,
    closed_at timestamptz NOT NULL
);

-- An existing proxy role must read these without a new grant. USAGE on the schema still applies.
GRANT SELECT ON billonce_vault.pause, billonce_vault.closed_periods TO PUBLIC;

-- The verdict for a call that collects money for `the_period`, or NULL if collection is allowed.
CREATE FUNCTION billonce_vault.get_collection_refusal(the_period text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE
        WHEN EXISTS (SELECT FROM billonce_vault.closed_periods WHERE period = the_period)
            THEN 'period_closed'
        WHEN EXISTS (SELECT FROM billonce_vault.pause WHERE only_row) THEN 'paused'
    END;
END $$;

-- A call's verdict becomes 'queued' when Stripe answers `approval_required`.
CREATE INDEX queued_calls ON billonce_vault.calls (key_id) WHERE verdict = 'queued';

-- Until when Stripe may execute the queued operator call with `fingerprint`. NULL if none is queued.
-- An approval request is assumed to expire within 14 days. One more day allows for a late effect.
CREATE FUNCTION billonce_vault.get_approval_deadline(fingerprint text) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT max(c.called_at) + interval '360 hours'
        FROM billonce_vault.calls c JOIN billonce_vault.keys k ON k.id = c.key_id
        WHERE c.verdict = 'queued' AND k.only_call = fingerprint);
END $$;

-- Adds the verdicts 'paused', 'period_closed' and 'already_queued'.
CREATE OR REPLACE FUNCTION billonce_vault.admit(
    call_id uuid, moment timestamptz, key_hash text, the_method text, the_path text, action text,
    tagged_period text, tagged_namespace text, subject text, the_currency text, cents bigint,
    sightings jsonb
) RETURNS TABLE (verdict text, period text, namespace text)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    key billonce_vault.keys;
    refusal text;
BEGIN
    SELECT * INTO key FROM billonce_vault.keys WHERE secret_hash = key_hash;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF sightings <> '[]' THEN
        PERFORM billonce_vault.book(sightings);
    END IF;

    IF action IN ('confirm', 'charge') THEN
        refusal := billonce_vault.get_collection_refusal(key.period);
    END IF;

    IF key.revoked_at IS NOT NULL THEN
        verdict := 'revoked';
    ELSIF key.expires_at <= moment THEN
        verdict := 'expired';
    ELSIF key.only_call IS NOT NULL THEN
        verdict := CASE
            WHEN (action = 'operate' AND subject = key.only_call) IS NOT TRUE THEN 'other_call'
            WHEN moment < billonce_vault.get_approval_deadline(subject) THEN 'already_queued'
            ELSE 'allowed' END;
    ELSIF action = 'operate' THEN
        verdict := 'operator_only';
    ELSIF tagged_period <> key.period OR tagged_namespace <> key.namespace THEN
        verdict := 'foreign';
    ELSIF refusal IS NOT NULL THEN
        verdict := refusal;
    ELSIF action IN ('read', 'list', 'create') THEN
        verdict := 'allowed';
    ELSIF action IN ('confirm', 'cancel') THEN
        verdict := billonce_vault.admit_intent(key, subject, action = 'confirm');
    ELSIF action = 'charge' THEN
        verdict := billonce_vault.admit_charge(call_id, moment, key.period, subject, the_currency, cents);
    ELSE
        verdict := 'forbidden';
    END IF;

    INSERT INTO billonce_vault.calls
    VALUES (call_id, moment, key.id, key.label, key.period, the_method, the_path, verdict)
    ON CONFLICT (id) DO UPDATE SET verdict = excluded.verdict;
    period := key.period;
    namespace := key.namespace;
    RETURN NEXT;
END $$;

-- Adds the verdicts 'paused' and 'period_closed'.
CREATE OR REPLACE FUNCTION billonce_vault.admit_invoice(
    call_id uuid, moment timestamptz, key_hash text, the_method text, the_path text, action text,
    invoice_id text, digest text, subtotal bigint, sightings jsonb
) RETURNS TABLE (verdict text, period text, namespace text)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    invoice billonce_vault.payments;
    refusal text;
BEGIN
    -- A key that may not charge can still end an invoice.
    SELECT * INTO verdict, period, namespace FROM billonce_vault.admit(
        call_id, moment, key_hash, the_method, the_path,
        CASE WHEN action = 'end_invoice'
            OR (SELECT may_charge FROM billonce_vault.keys WHERE secret_hash = key_hash)
            THEN 'read' ELSE 'refuse' END,
        NULL, NULL, NULL, NULL, NULL, sightings
    );
    IF NOT FOUND THEN
        RETURN;
    ELSIF verdict = 'allowed' THEN
        IF action IN ('finalize', 'collect') THEN
            refusal := billonce_vault.get_collection_refusal(period);
        END IF;
        SELECT * INTO invoice FROM billonce_vault.payments WHERE id = invoice_id FOR UPDATE;
        IF refusal IS NOT NULL THEN
            verdict := refusal;
        ELSIF NOT FOUND THEN
            verdict := 'unknown_invoice';
        ELSIF (invoice.period, invoice.namespace) <> (period, namespace) THEN
            verdict := 'foreign';
        ELSIF subtotal IS NOT NULL AND NOT sightings @> jsonb_build_array(
            jsonb_build_object('id', invoice.id, 'period', period, 'currency', invoice.currency)
        ) THEN
            -- Its tags or its currency were changed in Stripe's dashboard.
            verdict := 'foreign';
        ELSIF action IN ('finalize', 'collect') AND invoice.state = 'canceled'
            AND NOT sightings @> '[{"state": "canceled"}]'
        THEN
            -- It holds no reservation. A draft that only seemed deleted must stay a draft.
            verdict := CASE WHEN subtotal IS NULL THEN 'unread_invoice' ELSE 'foreign' END;
        ELSIF action = 'add_lines' THEN
            verdict := billonce_vault.admit_lines(invoice, call_id, moment, digest);
        ELSIF action = 'finalize' THEN
            verdict := billonce_vault.admit_finalize(invoice, moment, subtotal);
        ELSIF action = 'collect' THEN
            verdict := billonce_vault.admit_collection(invoice, subtotal IS NOT NULL);
        END IF;
        UPDATE billonce_vault.calls SET verdict = admit_invoice.verdict WHERE id = call_id;
    END IF;
    RETURN NEXT;
END $$;
