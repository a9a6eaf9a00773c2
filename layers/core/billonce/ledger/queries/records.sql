-- name: get_many
-- One index lookup per id. Until a new period is analyzed, Postgres estimates it as empty, and would run
-- `= ANY` as a scan of the whole period.
SELECT r.*, ARRAY(
    SELECT payment_method FROM billonce.dead_methods d
    WHERE d.stripe_customer_id = r.stripe_customer_id AND overruled_at IS NULL) AS dead_methods, (
    SELECT coalesce(json_object_agg(payment_method, mandate), '{}') FROM billonce.mandates m
    WHERE m.stripe_customer_id = r.stripe_customer_id) AS mandates
FROM unnest(:customer_ids::text[]) AS wanted (id), LATERAL (
    SELECT * FROM billonce.billing_records WHERE period = :period AND customer_id = wanted.id LIMIT 1
) AS r
ORDER BY customer_id;

-- name: list_open_records
-- For the states that `open_records` indexes.
SELECT r.*, ARRAY(
    SELECT payment_method FROM billonce.dead_methods d
    WHERE d.stripe_customer_id = r.stripe_customer_id AND overruled_at IS NULL) AS dead_methods, (
    SELECT coalesce(json_object_agg(payment_method, mandate), '{}') FROM billonce.mandates m
    WHERE m.stripe_customer_id = r.stripe_customer_id) AS mandates
FROM billonce.billing_records r
WHERE period = :period AND state = :state AND customer_id > :after
    AND (:due_by::timestamptz IS NULL OR due_at <= :due_by)
    AND (:needs_plan::boolean IS NULL OR needs_plan = :needs_plan)
ORDER BY customer_id LIMIT :size;

-- name: sum_declined_write_offs
SELECT currency, sum(amount_cents)::bigint AS amount_cents FROM billonce.billing_records
WHERE period = :period AND state = 'void' AND declines <> '{}' AND amount_cents > 0
GROUP BY currency;

-- name: count_due$
SELECT count(*) FROM billonce.billing_records
WHERE period = :period AND due_at <= :now AND state IN ('declined', 'failed');

-- name: has_any_invoice$
SELECT EXISTS (SELECT FROM billonce.billing_records WHERE invoice_id IS NOT NULL);

-- name: retry_untaxed!
UPDATE billonce.billing_records SET
    state = 'planned', reason = NULL, detail = NULL, needs_plan = true, updated_at = :now,
    updated_by = :actor
WHERE period = :period AND state = 'held' AND reason = 'cannot_tax' AND updated_at <= :held_by;

-- name: has_records_to_plan$
-- An unpaid record that is not started, has changed, or may have been paid by an outside charge.
-- Or one that adopted an outside charge, which no plan has yet compared with the usage.
SELECT EXISTS (
    SELECT FROM billonce.billing_records
    WHERE period = :period AND needs_plan AND reason = 'adopted' AND intent_id IS NULL
) OR EXISTS (
    SELECT FROM billonce.billing_records
    WHERE period = :period
        AND state IN ('planned', 'prepared', 'confirming', 'declined', 'failed', 'invoiced')
        AND (state = 'planned' OR needs_plan OR customer_id IN (
            SELECT customer_id FROM billonce.unclaimed_charges_by_bill WHERE period = :period)));

-- name: save_record$
-- Compare-and-set. A pause is checked in the statement that begins an attempt, so it leaves no gap.
-- So is the payer's limit, by the trigger `check_payer_limit`.
UPDATE billonce.billing_records SET
    state = :state, reason = :reason, detail = :detail, needs_plan = :needs_plan,
    intent_id = :intent_id, canceled_intent_id = :canceled_intent_id, charge_id = :charge_id,
    creates = :creates, confirms = :confirms, payment_method = :payment_method,
    declines = :declines, declined_charge_id = :declined_charge_id,
    refused_methods = :refused_methods, retry_at = :retry_at, due_at = :due_at,
    declined_without_charge = :declined_without_charge, errors = :errors,
    refused_with = :refused_with, terms = :terms, invoice_id = :invoice_id,
    canceled_invoice_id = :canceled_invoice_id, invoice_number = :invoice_number,
    invoice_due_at = :invoice_due_at, tax_cents = :tax_cents, paid_with = :paid_with,
    charged_at = :charged_at, asked_to_pay = :asked_to_pay, is_replacing = :is_replacing,
    received_cents = :received_cents, received_at = :received_at,
    received_reference = :received_reference, written_off_cents = :written_off_cents,
    updated_at = :now, updated_by = :actor
WHERE period = :period AND customer_id = :customer_id AND version = :version
    AND (confirms = :confirms OR NOT EXISTS (
        SELECT FROM billonce.pause
        UNION ALL SELECT FROM billonce.periods WHERE period = :period AND closed_at IS NOT NULL))
RETURNING version;

-- name: adopt_charge$
-- The amount is the charge's. Any difference from the source shows as drift in the next plan.
WITH waiting AS (
    -- A record that was restored as held has yet to take the adjustments that its payment included.
    SELECT array_agg(a.id) AS ids, sum(a.amount_cents) AS amount_cents
    FROM billonce.billing_records r JOIN billonce.adjustments a USING (currency)
    WHERE r.period = :period AND r.customer_id = :customer_id AND currency = :currency
        AND a.customer_id = ANY (billonce.get_customer_ids(:customer_id))
        AND r.state = 'held' AND a.to_period IS NULL AND a.after_period < :period
    HAVING min(r.amount_cents) + sum(a.amount_cents) = :amount_cents
), adopted AS (
    INSERT INTO billonce.billing_records AS r (
        period, customer_id, state, reason, detail, stripe_customer_id, currency, usage_cents,
        intent_id, charge_id, charged_at, needs_plan, due_at, created_at, updated_at, updated_by,
        terms, invoice_id, invoice_number, invoice_due_at, tax_cents, paid_with)
    VALUES (
        :period, :customer_id, :state, 'adopted', :detail, :stripe_customer_id, :currency,
        :amount_cents, :intent_id, :charge_id, :charged_at, true, :due_at, :now, :now, :actor,
        :terms, :invoice_id, :invoice_number, :invoice_due_at, :tax_cents, :paid_with)
    ON CONFLICT (period, customer_id) DO UPDATE SET
        state = excluded.state, reason = excluded.reason, detail = excluded.detail,
        stripe_customer_id = excluded.stripe_customer_id, currency = excluded.currency,
        (adjustment_cents, usage_cents) = (
            SELECT cents, excluded.usage_cents - cents FROM coalesce(
                (SELECT amount_cents FROM waiting),
                -- A payment of the usage alone was made before the record took its adjustments.
                CASE WHEN r.currency = excluded.currency AND r.usage_cents <> excluded.usage_cents
                    THEN r.adjustment_cents END, 0) AS cents),
        intent_id = excluded.intent_id, charge_id = excluded.charge_id, charged_at = excluded.charged_at,
        needs_plan = excluded.needs_plan, due_at = excluded.due_at, terms = excluded.terms,
        invoice_id = excluded.invoice_id, invoice_number = excluded.invoice_number,
        invoice_due_at = excluded.invoice_due_at, tax_cents = excluded.tax_cents,
        paid_with = excluded.paid_with, asked_to_pay = r.asked_to_pay OR excluded.terms ^@ 'net',
        updated_at = excluded.updated_at, updated_by = excluded.updated_by
    WHERE r.version = :version AND NOT EXISTS (
        SELECT FROM billonce.outside_charges
        WHERE charge_id = :charge_id AND (period, claimed_by) <> (:period, :customer_id)
            AND claimed_by IS NOT NULL)
    RETURNING adjustment_cents
), given_back AS (
    UPDATE billonce.adjustments SET to_period = NULL, to_customer_id = NULL
    WHERE to_period = :period AND to_customer_id = :customer_id
        AND EXISTS (SELECT FROM adopted WHERE adjustment_cents = 0 OR currency <> :currency)
), taken AS (
    UPDATE billonce.adjustments SET to_period = :period, to_customer_id = :customer_id
    WHERE id IN (SELECT unnest(ids) FROM waiting) AND EXISTS (SELECT FROM adopted)
), claimed AS (
    UPDATE billonce.outside_charges SET claimed_by = :customer_id
    WHERE period = :period AND charge_id IN (:charge_id, :intent_id) AND EXISTS (SELECT FROM adopted)
)
SELECT EXISTS (SELECT FROM adopted);

-- name: record_outside_charge!
INSERT INTO billonce.outside_charges AS known (
    charge_id, period, customer_id, stripe_customer_id, currency, amount_cents, status, refunded,
    descriptions, exact_descriptions)
VALUES (
    :charge_id, :period, :customer_id, :stripe_customer_id, :currency, :amount_cents, :status,
    :refunded, :descriptions::text[], :exact_descriptions::text[])
ON CONFLICT (period, charge_id) DO UPDATE SET
    -- A stale response must not make a settled payment pending again.
    status = CASE WHEN excluded.status = 'pending' OR known.status = 'failed'
        THEN known.status ELSE excluded.status END,
    -- Less than was authorized may be captured.
    amount_cents = excluded.amount_cents,
    refunded = known.refunded OR excluded.refunded,
    descriptions = ARRAY(SELECT DISTINCT unnest(known.descriptions || excluded.descriptions)),
    exact_descriptions
        = ARRAY(SELECT DISTINCT unnest(known.exact_descriptions || excluded.exact_descriptions))
WHERE (excluded.status NOT IN (known.status, 'pending') AND known.status <> 'failed')
    OR excluded.refunded > known.refunded
    OR NOT known.descriptions @> excluded.descriptions
    OR NOT known.exact_descriptions @> excluded.exact_descriptions;

-- name: list_pending_outside_charge_ids
SELECT charge_id FROM billonce.unclaimed_charges
WHERE period = :period AND status IN ('pending', 'authorized');

-- name: block_payment_method!
INSERT INTO billonce.dead_methods AS known
VALUES (:stripe_customer_id, :payment_method, :decline_code)
ON CONFLICT (stripe_customer_id, payment_method) DO UPDATE
SET decline_code = excluded.decline_code, overruled_at = NULL
WHERE known.overruled_at < coalesce(:declined_at::timestamptz, 'infinity');

-- name: unblock_payment_methods!
UPDATE billonce.dead_methods SET overruled_at = :now
WHERE stripe_customer_id = :stripe_customer_id AND overruled_at IS NULL;

-- name: save_mandate!
INSERT INTO billonce.mandates VALUES (:stripe_customer_id, :payment_method, :mandate)
ON CONFLICT (stripe_customer_id, payment_method) DO UPDATE SET mandate = excluded.mandate;

-- name: get_totals
SELECT state, coalesce(currency, '') AS currency, sum(records) AS records,
    sum(amount_cents) AS amount_cents, sum(drift_cents) AS drift_cents
FROM billonce.tallies WHERE period = :period
GROUP BY 1, 2 HAVING sum(records) > 0 ORDER BY 1, 2;

-- name: compact_totals!
WITH folded AS (DELETE FROM billonce.tallies WHERE period = :period RETURNING *)
INSERT INTO billonce.tallies
SELECT period, state, currency, sum(records), sum(amount_cents), sum(drift_cents) FROM folded
GROUP BY 1, 2, 3 HAVING (sum(records), sum(amount_cents), sum(drift_cents)) <> (0, 0, 0);

-- name: get_latest_period$
SELECT max(p.period) FROM billonce.periods p
JOIN billonce.billing_records r ON r.period = p.period
    AND r.customer_id = ANY (billonce.get_customer_ids(:customer_id));

-- name: get_source_bill$
SELECT source_bill FROM billonce.billing_records
WHERE period = :period AND customer_id = :customer_id;

-- name: release_hold!
-- The bill is committed to the given payer, currency and usage, and the next plan judges it by the other rules.
-- With no rows in the usage table, the recorded usage stands as if it had been stated.
UPDATE billonce.billing_records SET
    state = 'planned', reason = 'released', detail = :reason, needs_plan = true,
    stripe_customer_id = :stripe_customer_id, currency = :currency, usage_cents = :usage_cents,
    committed_cents = :usage_cents, source_bill = NULL,
    stated_cents = coalesce(:stated_cents, CASE
        WHEN reason = 'usage_missing' THEN usage_cents
        WHEN released_rows = held_rows THEN stated_cents END),
    released_holds = CASE WHEN released_rows = held_rows THEN released_holds END || reason,
    released_rows = held_rows, updated_at = :now, updated_by = :actor
WHERE period = :period AND customer_id = :customer_id AND version = :version;

-- name: mark_unrelated!
UPDATE billonce.outside_charges SET unrelated_to = array_append(unrelated_to, :customer_id)
WHERE period = :period AND charge_id = :charge_id AND claimed_by IS NULL
    AND (customer_id = :customer_id OR stripe_customer_id = :stripe_customer_id
        OR :customer_id = ANY (matched_customer_ids));

-- name: get_open_totals
SELECT r.state, r.currency, count(*) AS records,
    sum(greatest(b.open_cents, 0)) AS amount_cents, 0 AS drift_cents
FROM billonce.billing_records r LEFT JOIN billonce.balances b USING (period, customer_id)
WHERE r.period = :period AND r.state IN ('declined', 'failed', 'invoiced', 'external')
GROUP BY 1, 2;

-- name: get_voidable_totals
SELECT state, currency, count(*) AS records,
    sum(greatest(amount_cents - received_cents, 0)) AS amount_cents, 0 AS drift_cents
FROM billonce.billing_records WHERE period = :period AND state <> 'paid' GROUP BY 1, 2;
