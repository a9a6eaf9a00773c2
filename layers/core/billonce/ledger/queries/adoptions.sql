-- What a plan would adopt. The rule is `pairs`, in earlier_charges.sql.

-- name: create_temp_tables#
CREATE TEMP TABLE just_read (
    charge_id text PRIMARY KEY, stripe_customer_id text, currency text, amount_cents bigint,
    status text, refunded boolean, is_exact boolean) ON COMMIT DROP;

-- name: add_charges!
INSERT INTO just_read SELECT * FROM json_populate_recordset(NULL::just_read, :charges)
ON CONFLICT DO NOTHING;

-- name: charges
-- The charges just fetched from Stripe, with operators' decisions, and the other rows of `known`.
SELECT just_read.*, coalesce(unrelated_to, '{}') AS unrelated_to
FROM just_read
LEFT JOIN billonce.outside_charges o ON o.period = :period AND o.charge_id = just_read.charge_id
WHERE unrelated IS NOT TRUE
UNION ALL
SELECT charge_id, stripe_customer_id, currency, amount_cents, status, refunded, is_exact, unrelated_to
FROM known WHERE NOT EXISTS (SELECT FROM just_read WHERE charge_id = known.charge_id);

-- name: bills
-- A plan holds a bill that matches a stored charge, so the bill has not yet claimed its adjustments.
SELECT o.customer_id, o.stripe_customer_id, o.currency, o.usage_cents, r.reason,
    CASE WHEN o.state IN ('planned', 'carried', 'zero') AND o.usage_cents > 0 THEN 'held'
        ELSE o.state END AS state
FROM outlook o
LEFT JOIN billonce.billing_records r ON r.period = :period AND r.customer_id = o.customer_id;

-- name: sum_adoptions
SELECT currency, count(*) AS charges, sum(amount_cents)::bigint AS amount_cents FROM adoptions
GROUP BY 1 ORDER BY 1;

-- name: list_adoptions
SELECT * FROM adoptions ORDER BY customer_id OFFSET :offset LIMIT :limit;
