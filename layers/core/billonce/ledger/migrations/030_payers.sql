-- The payer is the unit of safety. A customer id is a label from the warehouse, and can change.

-- Ids that `rename` declared to be one customer. The current id has a row too.
CREATE TABLE billonce.renamed_ids (
    customer_id text COLLATE "C" PRIMARY KEY,
    current_id text COLLATE "C" NOT NULL,
    -- The id that this one was renamed to directly, for `rename --undo`. NULL for the current id.
    next_id text COLLATE "C"
);
CREATE INDEX renamed_ids_by_customer ON billonce.renamed_ids (current_id);

-- Ids that a person confirmed as accounts of their own, on a payer that has or had other ids.
CREATE TABLE billonce.separate_accounts (
    customer_id text COLLATE "C",
    stripe_customer_id text,
    PRIMARY KEY (customer_id, stripe_customer_id)
);

-- With `to_period`, the bill that took the adjustment. After a rename it differs from `customer_id`.
ALTER TABLE billonce.adjustments ADD to_customer_id text COLLATE "C";
UPDATE billonce.adjustments SET to_customer_id = customer_id WHERE to_period IS NOT NULL;
ALTER TABLE billonce.adjustments
    ADD CONSTRAINT target_is_complete CHECK ((to_period IS NULL) = (to_customer_id IS NULL));
DROP INDEX billonce.adjustments_by_target;
CREATE INDEX adjustments_by_target ON billonce.adjustments (to_period, to_customer_id);

CREATE OR REPLACE VIEW billonce_reporting.bill_lines AS
SELECT period, customer_id, currency, 'usage' AS kind, period AS for_period,
    coalesce(description, 'Usage') AS description, quantity,
    coalesce(l.amount_cents, usage_cents) AS amount_cents
FROM billonce.billing_records LEFT JOIN billonce.bill_lines l USING (period, customer_id)
WHERE usage_cents <> 0 OR description IS NOT NULL
UNION ALL
SELECT to_period, to_customer_id, currency, kind, from_period, reason, NULL, amount_cents
FROM billonce.adjustments WHERE to_period IS NOT NULL;

ALTER TABLE billonce.billing_records
    -- The usage that this payer may be asked for in this period and currency, over all its bills.
    -- NULL if the last plan found no other bill on the payer.
    ADD payer_limit_cents bigint,
    -- For a held bill: the one other id that may be the same customer.
    ADD other_customer_id text COLLATE "C";

-- The predicate keeps a plan's inserts out of the index. A query that compares `period` in this
-- collation can use no other index. Otherwise Postgres, which takes a period that is not yet analyzed
-- for empty, would read the whole period for each attempt.
CREATE INDEX records_by_payer ON billonce.billing_records (stripe_customer_id COLLATE "C", period COLLATE "POSIX")
WHERE state NOT IN ('planned', 'zero') OR committed_cents IS NOT NULL;

-- Whether the bill is paid, pending, received or on an open invoice.
CREATE FUNCTION billonce.is_paid_or_payable(r billonce.billing_records) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT r.state IN ('paid', 'processing', 'confirming') OR r.received_cents > 0
        OR r.invoice_number IS NOT NULL OR (r.state = 'void' AND r.reason = 'paid_elsewhere')
$$;

-- Whether collection of the bill has begun, by any means.
CREATE FUNCTION billonce.is_started(r billonce.billing_records) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT r.state NOT IN ('planned', 'held', 'zero', 'void') OR r.confirms > 0 OR r.creates > 0
$$;

-- False until the ledger first collects. A restored or rebuilt ledger may have collected before.
CREATE FUNCTION billonce.may_have_collected() RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM billonce.periods WHERE collecting_since IS NOT NULL) OR EXISTS (
        SELECT FROM billonce.halts
        WHERE id NOT IN (SELECT halt_id FROM billonce.halt_confirmations WHERE is_separate_ledger))
$$;

-- Every id of the customer who has `any_id`.
CREATE FUNCTION billonce.get_customer_ids(any_id text) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT coalesce(array_agg(customer_id), ARRAY[any_id]) FROM billonce.renamed_ids
    WHERE current_id = (SELECT current_id FROM billonce.renamed_ids WHERE customer_id = any_id)
$$;

-- The id under which that customer's bill for `bill_period` is stored. A bill never changes its id,
-- since its idempotency keys and Stripe tags contain it. So this is the id whose bill for usage is
-- furthest along, or else the current id.
CREATE FUNCTION billonce.get_bill_id(bill_period text, any_id text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce((
        SELECT customer_id FROM billonce.renamed_ids ids
        WHERE current_id = (SELECT current_id FROM billonce.renamed_ids WHERE customer_id = any_id)
        ORDER BY least((
            SELECT CASE
                WHEN state = 'held' AND reason = 'earlier_charge' THEN 5
                WHEN usage_cents = 0 THEN NULL
                WHEN state IN ('paid', 'processing') OR received_cents > 0 THEN 1
                WHEN billonce.is_paid_or_payable(r) THEN 2
                WHEN state = 'void' THEN 4
                WHEN billonce.is_started(r) AND state <> 'zero' THEN 3
                WHEN committed_cents > 0 THEN 5
                ELSE 6 END
            FROM billonce.billing_records r
            WHERE period = bill_period AND r.customer_id = ids.customer_id
        ), (
            -- Late usage of a closed period is billed as an adjustment, and may have no record.
            SELECT 3 FROM billonce.adjustments a
            WHERE a.customer_id = ids.customer_id AND from_period = bill_period AND kind = 'drift' LIMIT 1
        )), customer_id <> current_id, customer_id
        LIMIT 1), any_id)
$$;

-- Skips the update that begins an attempt if the payer would be asked for more than its limit.
-- An adjustment is on one bill only, so it is left out of both sides of the comparison.
CREATE FUNCTION billonce.check_payer_limit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.payer_limit_cents IS NOT NULL THEN
        -- Serializes concurrent attempts on one payer, so that the sum includes the earlier one.
        PERFORM pg_advisory_xact_lock(hashtext(NEW.period), hashtext(NEW.stripe_customer_id));
    END IF;
    IF NEW.usage_cents + (
        SELECT sum(usage_cents) FROM billonce.billing_records r
        WHERE stripe_customer_id COLLATE "C" = NEW.stripe_customer_id AND period COLLATE "POSIX" = NEW.period
            AND state NOT IN ('planned', 'zero') AND currency = NEW.currency AND usage_cents > 0
            AND customer_id <> NEW.customer_id AND billonce.is_paid_or_payable(r)
    ) > coalesce(NEW.payer_limit_cents, 0) THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER check_payer_limit BEFORE UPDATE ON billonce.billing_records FOR EACH ROW
WHEN (NEW.state = 'confirming' AND OLD.state <> 'confirming' AND NEW.usage_cents > 0)
EXECUTE FUNCTION billonce.check_payer_limit();

-- Ids that were billed side by side on one payer are separate accounts. Open bills also get a limit,
-- since a period whose usage has been archived is never planned again.
WITH bills AS (
    SELECT period, customer_id, stripe_customer_id, closed_at,
        count(*) OVER (PARTITION BY period, stripe_customer_id) AS bill_count,
        sum(greatest(usage_cents + drift_cents, 0))
            OVER (PARTITION BY period, stripe_customer_id, currency) AS limit_cents
    FROM billonce.billing_records r JOIN billonce.periods USING (period)
    WHERE collecting_since IS NOT NULL AND usage_cents > 0 AND stripe_customer_id IS NOT NULL
        AND (state NOT IN ('held', 'void') OR billonce.is_started(r) OR billonce.is_paid_or_payable(r))
), confirmed AS (
    INSERT INTO billonce.separate_accounts
    SELECT DISTINCT customer_id, stripe_customer_id FROM bills WHERE bill_count > 1
)
UPDATE billonce.billing_records r SET payer_limit_cents = limit_cents FROM bills b
WHERE (r.period, r.customer_id) = (b.period, b.customer_id) AND bill_count > 1 AND closed_at IS NULL
    AND r.state NOT IN ('paid', 'void');
