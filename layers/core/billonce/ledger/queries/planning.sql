-- Writing `proposal` to the ledger. The stages in proposal/ decide what it holds.

-- name: acquire_plan_lock#
-- Blocks writers but not readers, so no concurrent write invalidates this transaction's decisions.
LOCK TABLE billonce.billing_records IN SHARE ROW EXCLUSIVE MODE;

-- name: mark_planned!
UPDATE billonce.periods SET accepted_by_run = NULL WHERE period = :period;

-- name: is_closed$
SELECT closed_at IS NOT NULL FROM billonce.periods WHERE period = :period;

-- name: insert_new_records!
INSERT INTO billonce.billing_records (
    period, customer_id, state, reason, detail, stripe_customer_id, currency, usage_cents,
    adjustment_cents, terms, held_rows, committed_cents, payer_limit_cents, other_customer_id,
    created_at, updated_at, updated_by)
SELECT :period, customer_id, state, hold, detail, stripe_customer_id, currency, usage_cents,
    adjustment_cents, terms, held_rows, baseline_cents, payer_limit_cents, other_customer_id, :now, :now, :actor
FROM proposal WHERE step = 'insert';

-- name: update_from_source!
UPDATE billonce.billing_records r SET
    state = p.state, detail = p.detail, held_rows = p.held_rows, source_bill = p.source_bill,
    reason = coalesce(p.hold, CASE WHEN p.source_rows = 0 AND p.state = 'zero'
        THEN CASE WHEN p.is_merged THEN 'renamed' ELSE 'left_source' END END),
    stripe_customer_id = p.bill_payer, currency = p.bill_currency, usage_cents = p.bill_cents,
    adjustment_cents = p.adjustment_cents, drift_cents = 0, needs_plan = false, due_at = NULL,
    terms = p.terms, committed_cents = coalesce(r.committed_cents, p.baseline_cents),
    payer_limit_cents = p.payer_limit_cents, other_customer_id = p.other_customer_id,
    updated_at = :now, updated_by = :actor
FROM (
    SELECT *, coalesce(kept_cents, usage_cents) AS bill_cents,
        CASE WHEN kept_cents IS NULL THEN currency ELSE recorded_currency END AS bill_currency,
        CASE WHEN kept_cents IS NULL THEN stripe_customer_id ELSE recorded_stripe_customer_id END
            AS bill_payer,
        CASE WHEN kept_cents IS NOT NULL AND source_rows > 0 THEN jsonb_build_object(
            'stripe_customer_id', stripe_customer_id, 'currency', currency, 'usage_cents', usage_cents)
        END AS source_bill
    FROM proposal WHERE step = 'follow'
) p
WHERE r.period = :period AND r.customer_id = p.customer_id
    AND (r.needs_plan OR r.payer_limit_cents IS DISTINCT FROM p.payer_limit_cents
        OR (r.state = 'held' AND (r.reason, r.detail, r.held_rows, r.source_bill, r.other_customer_id)
            IS DISTINCT FROM (p.hold, p.detail, p.held_rows, p.source_bill, p.other_customer_id))
        OR (r.state, r.stripe_customer_id, r.currency, r.usage_cents, r.adjustment_cents, r.terms)
            IS DISTINCT FROM
            (p.state, p.bill_payer, p.bill_currency, p.bill_cents, p.adjustment_cents, p.terms));

-- name: mark_started!
-- A record that can no longer track the source stores its difference from it.
UPDATE billonce.billing_records r SET
    needs_plan = p.step = 'cancel', drift_cents = coalesce(p.drift_cents, r.drift_cents),
    payer_limit_cents = p.payer_limit_cents, updated_at = :now, updated_by = :actor
FROM proposal p
WHERE r.period = :period AND r.customer_id = p.customer_id
    AND p.step IN ('frozen', 'keep', 'cancel')
    AND (r.needs_plan <> (p.step = 'cancel') OR r.drift_cents <> p.drift_cents
        OR (p.step <> 'frozen' AND r.payer_limit_cents IS DISTINCT FROM p.payer_limit_cents));

-- name: claim_adjustments!
-- Claims exactly the adjustments that the proposal summed, and releases all others.
UPDATE billonce.adjustments a SET
    to_period = CASE WHEN p.hold IS NULL AND a.currency = p.currency THEN :period END,
    to_customer_id = CASE WHEN p.hold IS NULL AND a.currency = p.currency THEN p.customer_id END
FROM (
    SELECT unnest(claimable_ids) AS id, customer_id, hold, currency FROM proposal
    WHERE step IN ('insert', 'follow')
) p
WHERE a.id = p.id AND a.to_customer_id IS DISTINCT FROM
    CASE WHEN p.hold IS NULL AND a.currency = p.currency THEN p.customer_id END;

-- name: withdraw_carries!
-- Each bill is planned again without its adjustments, which earlier months made and which still
-- stand. That withdraws its carry. The caller then voids it along with every other unpaid bill.
-- In a month that never began collecting, that goes for every bill that took an adjustment.
WITH withdrawn AS (
    UPDATE billonce.billing_records r SET
        state = 'planned', reason = NULL, detail = NULL, adjustment_cents = 0, needs_plan = true,
        updated_at = :now, updated_by = :actor
    WHERE period = :period AND (state = 'carried' OR (
        state IN ('planned', 'zero') AND adjustment_cents <> 0 AND EXISTS (
            SELECT FROM billonce.periods WHERE period = :period AND collecting_since IS NULL))
    ) AND NOT EXISTS (
        SELECT FROM billonce.adjustments a
        WHERE a.from_period = :period AND a.customer_id = r.customer_id
            AND (kind = 'drift' OR (kind = 'carry' AND to_period IS NOT NULL)))
    RETURNING customer_id
)
UPDATE billonce.adjustments SET to_period = NULL, to_customer_id = NULL
WHERE to_period = :period AND to_customer_id IN (SELECT customer_id FROM withdrawn);
