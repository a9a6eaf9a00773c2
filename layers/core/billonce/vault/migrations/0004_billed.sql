-- What a month billed is what it tried to collect, once for each customer.
ALTER TABLE billonce_vault.payments
    -- A digest of the customer's tag. An intent and the one that replaces it have the same.
    ADD customer_digest text,
    -- Unlike the state, this still shows after a declined intent is canceled.
    ADD was_attempted boolean;
-- Newer Postgres refuses to add it with a default, as `counted_cents` uses the table's row type.
UPDATE billonce_vault.payments SET was_attempted = state NOT IN ('open', 'canceled');
ALTER TABLE billonce_vault.payments
    ALTER was_attempted SET DEFAULT true, ALTER was_attempted SET NOT NULL;

CREATE FUNCTION billonce_vault.note_attempt() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.was_attempted := coalesce(OLD.was_attempted, false) OR NEW.state NOT IN ('open', 'canceled');
    RETURN NEW;
END $$;
CREATE TRIGGER note_attempt BEFORE INSERT OR UPDATE ON billonce_vault.payments
    FOR EACH ROW EXECUTE FUNCTION billonce_vault.note_attempt();

DROP INDEX billonce_vault.payments_taken;
CREATE INDEX payments_attempted ON billonce_vault.payments (period, currency) WHERE was_attempted;

-- False for a month before the first period, whose payments may still be read and canceled.
ALTER TABLE billonce_vault.keys ADD may_charge boolean NOT NULL DEFAULT true;
