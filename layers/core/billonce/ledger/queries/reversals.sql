-- name: upsert_reversal!
INSERT INTO billonce.reversals AS known
VALUES (
    :id, :period, :customer_id, :kind, :status, :is_undecided, :currency, :amount_cents, :taken_cents,
    :refund_id, :created_at, :now, :actor)
ON CONFLICT (id) DO UPDATE SET
    status = excluded.status, is_undecided = excluded.is_undecided, amount_cents = excluded.amount_cents,
    taken_cents = excluded.taken_cents, refund_id = excluded.refund_id, updated_at = :now, updated_by = :actor
WHERE (known.status, known.taken_cents, known.refund_id)
    IS DISTINCT FROM (excluded.status, excluded.taken_cents, excluded.refund_id);

-- name: shrink_write_off!
-- A dispute that was written off as lost has been won after all.
UPDATE billonce.billing_records r
SET written_off_cents = greatest(r.written_off_cents + b.open_cents, 0), updated_at = :now, updated_by = :actor
FROM billonce.balances b
WHERE (r.period, r.customer_id) = (:period, :customer_id) AND (b.period, b.customer_id) = (:period, :customer_id)
    AND r.written_off_cents > 0 AND b.open_cents < 0;

-- name: is_undecided$
SELECT EXISTS (
    SELECT FROM billonce.reversals WHERE period = :period AND customer_id = :customer_id AND is_undecided);

-- name: list_refunds
SELECT id, state, amount_cents, total_cents, credit_cents, drift_cents, call, requested_at
FROM billonce.refunds WHERE period = :period AND customer_id = :customer_id ORDER BY requested_at, id;

-- name: add_refund!
INSERT INTO billonce.refunds
VALUES (
    :id, :period, :customer_id, :state, :amount_cents, :total_cents, :credit_cents, :drift_cents, :call,
    :reason, :requested_at, :actor, :now);

-- name: set_refund_state!
UPDATE billonce.refunds SET state = :state, updated_at = :now WHERE id = :id AND state <> :state;

-- name: abandon_refund!
-- A refund that a poll has just found at Stripe keeps the state `made`.
UPDATE billonce.refunds SET state = 'unmade', updated_at = :now WHERE id = :id AND state = 'sending';

-- name: get_credits^
-- What this month's adjustments give the customer, and how much of it no bill has taken yet.
-- A credit that was too large for a bill waits as that bill's carry.
SELECT coalesce(given_cents - undone_cents, 0) AS given_cents,
    least(coalesce(standing_cents, 0), greatest(-own_cents, 0), greatest(-all_cents, 0)) AS waiting_cents
FROM (
    SELECT sum(amount_cents) FILTER (WHERE from_period = :period OR kind = 'carry')::bigint,
        sum(amount_cents)::bigint
    FROM billonce.adjustments
    WHERE customer_id = :customer_id AND currency = :currency AND to_period IS NULL
) AS waiting (own_cents, all_cents)
CROSS JOIN (
    -- The drift of a refund that was not made was never a credit.
    SELECT coalesce(sum(drift_cents), 0)::bigint FROM billonce.refunds
    WHERE period = :period AND customer_id = :customer_id AND state = 'unmade'
) AS unmade (undone_cents)
LEFT JOIN billonce.credits ON (period, customer_id, currency) = (:period, :customer_id, :currency);

-- name: get_adjustment_fingerprint
SELECT id, to_period FROM billonce.adjustments WHERE customer_id = :customer_id ORDER BY id;

-- name: list_bills_with_pending_credits
SELECT DISTINCT from_period AS period, customer_id FROM billonce.adjustments
WHERE to_period IS NULL AND after_period < :period AND kind <> 'carry' AND (customer_id, currency) IN (
    SELECT customer_id, currency FROM billonce.adjustments WHERE to_period IS NULL
    GROUP BY 1, 2 HAVING sum(amount_cents) < 0)
ORDER BY 1, 2;

-- name: find_succeeded_refund_id$
SELECT min(id) FROM billonce.refunds
WHERE period = :period AND customer_id = :customer_id AND state = 'made'
    AND amount_cents = :cents AND reason = :reason;
