-- name: create_temp_tables!
-- Only a payment that was recorded before Stripe's list is read can be missing from it.
CREATE TEMP TABLE recorded_before AS
SELECT customer_id, state, charge_id, updated_at FROM billonce.billing_records
WHERE period = :period AND state IN ('paid', 'processing');
CREATE TEMP TABLE listed (
    charge_id text PRIMARY KEY, status text, amount_cents bigint, currency text,
    stripe_customer_id text, intent_id text, tagged_for text COLLATE "C", created bigint,
    refunded_cents bigint, disputed boolean, names_period boolean, descriptions text[],
    in_doubt boolean, has_other_words boolean, invoice_id text,
    -- The amount withdrawn by disputes, then the charge's own amounts, which include an invoice's tax.
    disputed_cents bigint, whole_cents bigint, whole_refund_cents bigint, whole_dispute_cents bigint);

-- name: add_charges!
INSERT INTO listed SELECT * FROM json_populate_recordset(NULL::listed, :charges)
ON CONFLICT (charge_id) DO UPDATE SET status = excluded.status;

-- name: find_unlisted_charge_ids
SELECT charge_id FROM recorded_before b LEFT JOIN listed l USING (charge_id)
WHERE charge_id IS NOT NULL AND (l.status IS NULL OR (b.state = 'paid' AND l.status = 'pending'))
ORDER BY updated_at DESC LIMIT :limit;

-- name: is_anyone_billing$
-- A run, or a worker for one customer, holds an advisory lock. Acquiring it here could make a run fail.
SELECT EXISTS (
    SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database
    WHERE locktype = 'advisory' AND datname = current_database());

-- name: prepare_matching#
SET LOCAL work_mem = '64MB';
SET LOCAL jit = off;
SET LOCAL enable_nestloop = off;
DROP TABLE IF EXISTS pg_temp.found;
CREATE TEMP TABLE found (
    kind text, customer_id text COLLATE "C", charge_id text, record_state text, currency text,
    ledger_cents bigint, found_currency text, found_cents bigint, remedy text, note text);
ANALYZE listed, recorded_before;

-- name: match_charges!
-- Each record that has a payment, joined to Stripe's charge.
CREATE TEMP TABLE matched ON COMMIT DROP AS
SELECT r.customer_id, r.state, r.currency, r.amount_cents,
    own.charge_id, l.status, l.currency AS stripe_currency,
    l.amount_cents AS stripe_cents, l.refunded_cents, l.disputed, l.disputed_cents,
    l.whole_cents, l.whole_refund_cents, l.whole_dispute_cents
FROM billonce.billing_records r
LEFT JOIN (
    SELECT intent_id, min(charge_id) AS charge_id FROM listed WHERE status <> 'failed' GROUP BY 1
) by_intent USING (intent_id)
CROSS JOIN LATERAL (
    SELECT coalesce(r.charge_id, by_intent.charge_id, CASE r.state WHEN 'paid' THEN r.invoice_id END)
) AS own (charge_id)
LEFT JOIN listed l ON l.charge_id = own.charge_id
WHERE r.period = :period AND r.state IN ('paid', 'processing');
ANALYZE matched;

-- Each other payment for the month.
CREATE TEMP TABLE loose ON COMMIT DROP AS
SELECT l.*, suspected.customer_id AS suspected_for, coalesce(o.unrelated_to, '{}') AS unrelated_to, CASE
    WHEN o.unrelated OR (o.unrelated_to <> '{}' AND undecided.charge_id IS NULL) THEN 'unrelated'
    WHEN l.refunded_cents >= l.amount_cents THEN 'refunded_extra'
    WHEN :anyone_billing AND r.state = 'confirming' AND r.intent_id = l.intent_id THEN 'in_flight'
    -- The customer has paid the bill's own invoice, which the sweep is due to read.
    WHEN r.invoice_id = l.invoice_id AND r.state NOT IN ('paid', 'processing')
        AND (r.due_at IS NOT NULL OR :anyone_billing) THEN 'in_flight'
END AS excuse
FROM listed l
LEFT JOIN billonce.outside_charges o ON o.period = :period AND o.charge_id = l.charge_id
LEFT JOIN billonce.billing_records r ON r.period = :period AND r.customer_id = l.tagged_for
LEFT JOIN (
    SELECT DISTINCT charge_id FROM billonce.unclaimed_charges_by_bill
    WHERE period = :period AND state NOT IN ('paid', 'processing', 'zero')
) undecided ON undecided.charge_id = l.charge_id
LEFT JOIN (
    -- No description matches these charges. Of several bills, an unpaid one is the likeliest.
    SELECT DISTINCT ON (u.charge_id) u.charge_id, customer_id
    FROM untagged_matches u JOIN billonce.billing_records b USING (customer_id)
    WHERE b.period = :period
    ORDER BY u.charge_id, b.state IN ('paid', 'processing'),
        b.reason IS DISTINCT FROM 'paid_elsewhere', customer_id
) suspected ON suspected.charge_id = l.charge_id AND NOT l.names_period
WHERE (l.names_period OR suspected.charge_id IS NOT NULL) AND l.status <> 'failed'
    AND NOT EXISTS (SELECT FROM matched m WHERE m.charge_id = l.charge_id)
    -- A debit may have failed since it was listed.
    AND (l.status = 'pending' AND (o.status = 'failed' OR l.charge_id = r.declined_charge_id
        OR l.intent_id = r.canceled_intent_id)) IS NOT TRUE;
ANALYZE loose;

-- name: charges_to_pair
SELECT *, refunded_cents > 0 AS refunded, NOT in_doubt AS is_exact FROM loose
WHERE tagged_for IS NULL AND excuse IS NULL;

-- name: attribute_charges!
-- Each of `loose`, with the customer whom it seems to be for. `equal` pairs the untagged ones.
CREATE TEMP TABLE extra ON COMMIT DROP AS
WITH records AS NOT MATERIALIZED (
    SELECT *, state IN ('paid', 'processing') OR received_cents > 0 AS has_payment,
        state = 'void' AND reason IS NOT DISTINCT FROM 'paid_elsewhere' AS paid_elsewhere
    FROM billonce.billing_records WHERE period = :period
), likeliest AS (
    SELECT DISTINCT ON (stripe_customer_id) stripe_customer_id, customer_id FROM records
    WHERE stripe_customer_id IN (SELECT stripe_customer_id FROM loose WHERE tagged_for IS NULL)
    ORDER BY stripe_customer_id, has_payment, NOT paid_elsewhere, customer_id
), attributed AS (
    SELECT loose.*,
        status <> 'authorized' AND coalesce(tagged_for, equal.charge_id) IS NOT NULL AS adoptable,
        coalesce(tagged_for, equal.customer_id, suspected_for, likeliest.customer_id) AS customer_id
    FROM loose LEFT JOIN equal USING (charge_id) LEFT JOIN likeliest USING (stripe_customer_id)
), ranked AS (
    SELECT *, row_number() OVER (
        PARTITION BY customer_id, excuse,
            CASE WHEN customer_id IS NULL THEN coalesce(stripe_customer_id, charge_id) END
        ORDER BY adoptable DESC, in_doubt, status DESC, created, charge_id) AS place
    FROM attributed
)
SELECT c.*, r.state AS record_state, CASE
    WHEN excuse IS NOT NULL THEN excuse
    WHEN place > 1 THEN 'duplicate'
    -- Of two equal payments, the recorded one was refunded, so this one replaces it.
    WHEN m.refunded_cents = m.amount_cents AND (c.status, c.currency, c.amount_cents)
        = ('succeeded', m.currency, m.amount_cents) AND c.refunded_cents = 0 AND NOT c.disputed
        AND NOT in_doubt THEN 'stand_in'
    WHEN r.has_payment THEN 'duplicate'
    WHEN r.paid_elsewhere AND tagged_for IS NULL THEN 'paid_elsewhere'
    ELSE 'orphan' END AS kind
FROM ranked c LEFT JOIN records r USING (customer_id) LEFT JOIN matched m USING (customer_id);
ANALYZE extra;

-- name: find_payment_differences!
INSERT INTO found
SELECT kind, customer_id, charge_id, record_state, currency, 0, currency,
    amount_cents - CASE kind WHEN 'refunded_extra' THEN 0 ELSE refunded_cents END,
    CASE WHEN kind = 'orphan' AND adoptable THEN 'adopt'
        WHEN in_doubt AND kind IN ('orphan', 'duplicate') THEN 'look' END,
    nullif(concat_ws(' ',
        CASE WHEN NOT names_period THEN 'It has no tags, and equals the bill or names the month.'
            WHEN has_other_words THEN 'Its description has more words than the one that is set.'
            WHEN in_doubt THEN 'It matches only a description that is no longer set.'
            WHEN tagged_for IS NULL THEN 'An earlier script made it.' END,
        CASE WHEN status = 'pending' THEN 'It is still pending.' END,
        CASE WHEN status = 'authorized' THEN 'It is only authorized: capture it or cancel it.' END,
        CASE WHEN disputed THEN 'It is disputed.' END), '')
FROM extra WHERE kind <> 'stand_in'
UNION ALL
SELECT 'missing_payment', customer_id, m.charge_id, m.state, currency, amount_cents, currency, 0, NULL,
    CASE WHEN status IS NOT NULL THEN concat('Stripe has the charge as ', status, '.') END
FROM matched m JOIN recorded_before b USING (customer_id, state)
WHERE m.charge_id IS NOT DISTINCT FROM coalesce(b.charge_id, m.charge_id)
    AND (status IS NULL OR (m.state = 'paid' AND status <> 'succeeded'))
    -- A pending card payment may have no charge yet.
    AND (m.state = 'paid' OR m.charge_id IS NOT NULL)
UNION ALL
SELECT 'wrong_amount', customer_id, charge_id, state, currency, amount_cents, stripe_currency,
    stripe_cents, NULL, NULL
FROM matched WHERE status <> 'failed' AND (currency, amount_cents) <> (stripe_currency, stripe_cents)
UNION ALL
SELECT CASE WHEN e.kind IS NOT NULL THEN 'refunded_extra'
        WHEN m.whole_refund_cents <= own.cents THEN 'own_refund' ELSE 'refund' END,
    m.customer_id, m.charge_id,
    state, stripe_currency, stripe_cents, stripe_currency, stripe_cents - m.refunded_cents, NULL, NULL
FROM matched m LEFT JOIN extra e ON e.customer_id = m.customer_id AND e.kind = 'stand_in'
LEFT JOIN (
    SELECT customer_id, sum(total_cents) AS cents FROM billonce.refunds
    WHERE period = :period AND state = 'made' GROUP BY 1
) own ON own.customer_id = m.customer_id
WHERE m.refunded_cents > 0
UNION ALL
SELECT 'dispute', customer_id, charge_id, state, stripe_currency, stripe_cents - refunded_cents,
    stripe_currency, stripe_cents - refunded_cents - disputed_cents, NULL, NULL
FROM matched WHERE disputed;

-- name: list_repaid_customers
SELECT customer_id FROM matched WHERE refunded_cents > 0 OR disputed;

-- name: create_empty_proposal#
CREATE TEMP TABLE proposal (customer_id text COLLATE "C", drift_cents bigint) ON COMMIT DROP;

-- name: find_double_repayments!
-- A refund and a credit for one month that together repay more than its usage fell by. If the
-- usage table has dropped the month, the fall is what `adjust --from-drift` found.
INSERT INTO found
SELECT 'repaid_twice', customer_id, charge_id, record_state, currency, 0, currency, twice.cents,
    NULL, NULL
FROM found
JOIN (
    SELECT customer_id, currency, -sum(amount_cents) AS credited_cents,
        sum(amount_cents) FILTER (WHERE kind = 'drift') AS drift_cents
    FROM billonce.adjustments WHERE from_period = :period AND kind <> 'carry' GROUP BY 1, 2
) a USING (customer_id, currency)
JOIN (SELECT * FROM billonce.credits WHERE period = :period) c USING (customer_id, currency)
LEFT JOIN (
    -- The part of a refund that used up a credit does not repeat the rest of that credit.
    SELECT customer_id, sum(credit_cents) AS used_cents FROM billonce.refunds
    WHERE period = :period AND state = 'made' GROUP BY 1
) own USING (customer_id)
LEFT JOIN (SELECT customer_id, drift_cents FROM proposal) p USING (customer_id),
LATERAL (SELECT ledger_cents - found_cents) AS r (refunded_cents),
LATERAL (
    SELECT least(refunded_cents - coalesce(used_cents, 0), standing_cents,
        refunded_cents + credited_cents + coalesce(p.drift_cents, a.drift_cents, 0))
) AS twice (cents)
WHERE kind IN ('refund', 'own_refund') AND twice.cents > 0;

-- name: find_usage_differences!
-- Reads `proposal`, and `unadjusted`: what `adjust --from-drift` would look at.
INSERT INTO found
SELECT CASE WHEN p.recorded_state IN ('paid', 'carried', 'void') OR billed_cents <> 0 THEN 'drift'
        ELSE 'late_usage' END,
    customer_id, NULL, p.recorded_state, coalesce(p.recorded_currency, u.currency), billed_cents,
    u.currency, u.usage_cents,
    CASE WHEN obstacle_kind IN ('repaid', 'by_hand') THEN obstacle_kind
        WHEN obstacle IS NOT NULL THEN 'mend'
        WHEN u.usage_cents = billed_cents - adjusted_cents THEN 'reverse' ELSE 'adjust' END,
    obstacle
FROM unadjusted u LEFT JOIN proposal p USING (customer_id)
UNION ALL
SELECT 'payer_changed', customer_id, NULL, recorded_state, recorded_currency, recorded_usage_cents,
    recorded_currency, 0, NULL, concat('It was ', recorded_stripe_customer_id, ', and is now ', stripe_customer_id, '.')
FROM proposal WHERE has_new_payer
UNION ALL
SELECT CASE WHEN coalesce(recorded_usage_cents, 0) = 0 THEN 'late_usage' ELSE 'drift' END,
    customer_id, NULL, recorded_state, coalesce(recorded_currency, currency),
    coalesce(recorded_usage_cents, 0), currency, usage_cents,
    CASE WHEN recorded_state = 'processing' THEN 'wait' ELSE 'run' END, detail
FROM proposal
WHERE NOT :closed AND step IN ('insert', 'follow', 'cancel') AND recorded_state IS DISTINCT FROM 'held'
    AND (usage_cents IS DISTINCT FROM coalesce(recorded_usage_cents, 0) OR currency <> recorded_currency);

-- name: sum_source_usage
SELECT currency, sum(usage_cents) AS usage FROM proposal
WHERE currency IS NOT NULL AND usage_cents <> 0 GROUP BY 1;

-- name: sum_payments
-- `paid` + `unrecorded` - `not_found` - `refunded` - `disputed` is what Stripe has kept.
SELECT currency, sum(paid) AS paid, sum(unrecorded) AS unrecorded,
    sum(paid + unrecorded - taken) AS not_found, sum(refunded) AS refunded,
    sum(disputed) AS disputed, sum(taken - refunded - disputed) AS kept
FROM (
    SELECT currency, amount_cents, 0, 0, 0, 0 FROM matched WHERE state = 'paid'
    UNION ALL
    SELECT stripe_currency, 0, CASE WHEN state = 'paid' THEN 0 ELSE stripe_cents END, stripe_cents,
        refunded_cents, disputed_cents
    FROM matched WHERE status = 'succeeded'
    UNION ALL
    SELECT currency, 0, amount_cents, amount_cents, refunded_cents, disputed_cents FROM extra
    WHERE status = 'succeeded' AND kind <> 'unrelated'
) AS parts (currency, paid, unrecorded, taken, refunded, disputed)
GROUP BY 1;

-- name: sum_cash
-- As Stripe's balance has them: with tax, and without an invoice that was paid with no charge.
SELECT currency, coalesce(sum(whole_cents) FILTER (WHERE is_recorded), 0) AS cash_recorded,
    coalesce(sum(whole_cents) FILTER (WHERE NOT is_recorded), 0) AS cash_unrecorded,
    sum(whole_refund_cents) AS cash_refunded, sum(whole_dispute_cents) AS cash_disputed
FROM (
    SELECT stripe_currency, state = 'paid', whole_cents, whole_refund_cents, whole_dispute_cents
    FROM matched WHERE status = 'succeeded'
    UNION ALL
    SELECT currency, false, whole_cents, whole_refund_cents, whole_dispute_cents FROM extra
    WHERE status = 'succeeded' AND kind <> 'unrelated'
) AS charges (currency, is_recorded, whole_cents, whole_refund_cents, whole_dispute_cents)
WHERE whole_cents IS NOT NULL GROUP BY 1;

-- name: count_movements
SELECT currency, count(*) AS movements FROM billonce.movements WHERE period = :period GROUP BY 1;

-- name: create_orphans_table#
CREATE TEMP TABLE orphans AS SELECT * FROM extra
WHERE kind = 'orphan' OR (kind = 'in_flight' AND invoice_id IS NOT NULL);
CREATE INDEX ON orphans (charge_id);

-- name: list_orphan_charges
SELECT * FROM orphans WHERE charge_id > :after ORDER BY charge_id LIMIT :limit;

-- name: save_summary$
-- No row if a comparison that began later has saved its result meanwhile. A time in the future
-- came from a wrong clock, and must not hide results until then.
INSERT INTO billonce.reconciliations AS saved
VALUES (:period, coalesce(:began_at::timestamptz, :now), :actor, :usage_compared, :sums)
ON CONFLICT (period) DO UPDATE SET
    checked_at = excluded.checked_at, checked_by = excluded.checked_by,
    usage_compared = excluded.usage_compared, sums = excluded.sums
WHERE saved.checked_at <= excluded.checked_at OR saved.checked_at > :now RETURNING true;

-- name: save_differences!
DELETE FROM billonce.differences WHERE period = :period;
-- A difference between two currencies is one difference in each.
INSERT INTO billonce.differences
SELECT :period,
    left(encode(sha256(convert_to(concat_ws('|', kind, customer_id, charge_id, side.currency,
        side.ledger_cents, side.found_cents), 'utf8')), 'hex'), 12),
    kind, kind = ANY(:explained_kinds), customer_id, charge_id, record_state, side.currency,
    side.ledger_cents, side.found_cents,
    nullif(abs(coalesce(side.found_cents, 0)::numeric - side.ledger_cents), 0), remedy, note
FROM found, LATERAL (VALUES
    (coalesce(currency, found_currency), ledger_cents,
        CASE WHEN currency <> found_currency THEN 0 ELSE found_cents END),
    (found_currency, 0, CASE WHEN currency <> found_currency THEN found_cents ELSE 0 END)
) AS side (currency, ledger_cents, found_cents)
WHERE side.ledger_cents IS DISTINCT FROM side.found_cents;
