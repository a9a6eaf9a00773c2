-- name: get_balance^
SELECT open_cents, written_off_cents FROM billonce.balances
WHERE period = :period AND customer_id = :customer_id;

-- name: list_receipts
SELECT amount_cents FROM billonce.movements
WHERE period = :period AND customer_id = :customer_id AND kind = 'outside_payment'
    AND source = 'operator' AND reference = :reference AND occurred_at = :at;

-- name: get_aging_buckets
-- `days_overdue` is where the age starts. It is empty for bills that are not yet due.
SELECT currency,
    (SELECT max(days) FROM unnest(:ages::integer[]) AS days WHERE due_at + days * interval '24 hours' <= :now)
        AS days_overdue,
    count(*) AS bills, sum(open_cents)::bigint AS open_cents
FROM billonce.unsettled WHERE open_cents > 0 AND period = coalesce(:period, period)
GROUP BY 1, 2 ORDER BY 1, 2 NULLS FIRST;

-- name: find_customers_by_stripe_id
SELECT DISTINCT customer_id FROM (
    SELECT customer_id FROM billonce.billing_records WHERE charge_id = :id OR invoice_id = :id
    UNION ALL
    SELECT customer_id FROM billonce.reversals WHERE id = :id
    UNION ALL
    SELECT customer_id FROM billonce.billing_records
    WHERE :id IN (stripe_customer_id, intent_id, canceled_intent_id, declined_charge_id,
        canceled_invoice_id, invoice_number)
) AS found ORDER BY 1 LIMIT :limit;

-- name: convert_to_receipt!
INSERT INTO billonce.movements (
    period, customer_id, kind, currency, amount_cents, occurred_at, source, reference, recorded_by)
VALUES
    (:period, :customer_id, 'outside_payment', :currency, -:cents, :now, 'stripe', :invoice_id, :actor),
    (:period, :customer_id, 'outside_payment', :currency, :cents, :at, 'operator', :reference, :actor);
