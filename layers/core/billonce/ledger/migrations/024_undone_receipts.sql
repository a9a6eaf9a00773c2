-- Every sweep looks for these among all movements.
CREATE INDEX undone_receipts ON billonce.movements (period, customer_id)
    WHERE kind = 'outside_payment' AND source = 'operator' AND amount_cents < 0;
