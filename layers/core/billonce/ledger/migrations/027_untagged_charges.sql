-- Every listed charge that has a Stripe customer and no tags. A bill can appear or change after the
-- list cursor has passed a charge, so charges are stored first and matched with bills on each run.
CREATE TABLE billonce.untagged_charges (
    charge_id text PRIMARY KEY,
    intent_id text,
    stripe_customer_id text NOT NULL,
    currency text NOT NULL,
    amount_cents bigint NOT NULL,
    status text NOT NULL,
    refunded boolean NOT NULL,
    -- Unix time.
    created bigint NOT NULL,
    -- The periods that the description names.
    named_periods text[] NOT NULL,
    -- NULL until a lookup succeeds. Only a charge that matches a bill is looked up.
    origin text CHECK (origin IN ('one_off', 'subscription', 'billonce_invoice'))
);
CREATE INDEX untagged_charges_by_created ON billonce.untagged_charges (created);
CREATE INDEX untagged_charges_by_named_period ON billonce.untagged_charges USING gin (named_periods);

-- The bills that an untagged charge matched by amount or by month name.
ALTER TABLE billonce.outside_charges ADD COLUMN matched_customer_ids text[] COLLATE "C" NOT NULL DEFAULT '{}';

-- If `holds_payer` is true, the charge holds every bill of its Stripe customer.
CREATE OR REPLACE VIEW billonce.unclaimed_charges AS
SELECT charge_id, period, customer_id, stripe_customer_id, currency, amount_cents, status, refunded,
    descriptions, claimed_by, unrelated, exact_descriptions, unrelated_to, matched_customer_ids,
    customer_id IS NULL AND (descriptions <> '{}' OR matched_customer_ids = '{}') AS holds_payer
FROM billonce.outside_charges WHERE status <> 'failed' AND claimed_by IS NULL AND NOT unrelated;

CREATE OR REPLACE VIEW billonce.unclaimed_charges_by_bill AS
SELECT o.period, r.customer_id, r.state, o.charge_id
FROM billonce.unclaimed_charges o JOIN billonce.billing_records r USING (period, customer_id)
WHERE r.customer_id <> ALL (o.unrelated_to)
UNION ALL
SELECT o.period, r.customer_id, r.state, o.charge_id
FROM billonce.unclaimed_charges o JOIN billonce.billing_records r USING (period, stripe_customer_id)
WHERE o.holds_payer AND r.customer_id <> ALL (o.unrelated_to)
UNION ALL
SELECT o.period, r.customer_id, r.state, o.charge_id
FROM (
    SELECT period, charge_id, unrelated_to, unnest(matched_customer_ids) AS customer_id
    FROM billonce.unclaimed_charges
) o JOIN billonce.billing_records r USING (period, customer_id)
WHERE r.customer_id <> ALL (o.unrelated_to);

-- Earlier releases discarded these charges, so each open period must list them again.
UPDATE billonce.periods SET catch_up = catch_up - 'charges' - 'intents' WHERE closed_at IS NULL;
