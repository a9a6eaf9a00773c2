-- The credit that a month's adjustments give a customer, less what refunds have repaid of it.
-- `given_cents` is before any debit. `standing_cents` is after the debits on the same bill or a
-- later one: a debit that an earlier bill collected takes nothing from a credit.
CREATE VIEW billonce.credits AS
SELECT from_period AS period, customer_id, currency, sum(given_cents)::bigint AS given_cents,
    least(sum(given_cents), greatest(max(running_cents), 0) - sum(net_cents))::bigint
        AS standing_cents
FROM (
    SELECT from_period, customer_id, currency, sum(amount_cents) AS net_cents,
        -sum(amount_cents) FILTER (WHERE amount_cents < 0 OR kind = 'refund') AS given_cents,
        sum(sum(amount_cents)) OVER (PARTITION BY from_period, customer_id, currency ORDER BY to_period)
            AS running_cents
    FROM billonce.adjustments WHERE kind <> 'carry' GROUP BY 1, 2, 3, to_period
) AS by_bill
GROUP BY 1, 2, 3 HAVING sum(given_cents) > 0;
