-- name: list_records
SELECT period, customer_id, state, reason, detail, stripe_customer_id, currency, usage_cents, adjustment_cents,
    amount_cents, drift_cents, intent_id, charge_id, retry_at,
    terms, invoice_id, invoice_number, invoice_due_at, tax_cents,
    coalesce((
        SELECT open_cents FROM billonce.balances b WHERE (b.period, b.customer_id) = (r.period, r.customer_id)
    ), 0) AS open_cents
FROM billonce.billing_records r
-- Listing the periods lets the lookup by customer use the primary key.
WHERE period = ANY(ARRAY(SELECT period FROM billonce.periods)) AND customer_id = ANY (billonce.get_customer_ids(:customer_id))
    AND period = coalesce(:period, period)
    AND reason IS DISTINCT FROM 'renamed'
ORDER BY period, customer_id;

-- name: list_audit_events
SELECT at, actor, action, period, from_state, to_state, from_amount_cents, amount_cents, drift_cents,
    currency, intent_id, charge_id, reason, detail
FROM billonce.audit_log
WHERE customer_id = ANY (billonce.get_customer_ids(:customer_id)) AND (:period::text IS NULL OR period = :period)
ORDER BY id OFFSET :offset LIMIT :limit;

-- name: list_adjustments
SELECT kind, currency, amount_cents, from_period, to_period, reason, created_at, created_by
FROM billonce.adjustments
WHERE customer_id = ANY (billonce.get_customer_ids(:customer_id)) AND (:period::text IS NULL OR :period IN (from_period, to_period))
ORDER BY id OFFSET :offset LIMIT :limit;

-- name: list_outside_charges
SELECT period, charge_id, currency, amount_cents, status,
    unrelated OR :customer_id = ANY(unrelated_to) AS unrelated
FROM billonce.outside_charges
WHERE claimed_by IS NULL AND period = coalesce(:period, period)
    AND coalesce(customer_id = :customer_id, stripe_customer_id = ANY(:stripe_customer_ids::text[]))
ORDER BY period, charge_id OFFSET :offset LIMIT :limit;

-- name: list_movements
SELECT period, kind, currency, amount_cents, occurred_at, source, reference, recorded_by
FROM billonce.movements
WHERE period = ANY(ARRAY(SELECT period FROM billonce.periods)) AND customer_id = ANY (billonce.get_customer_ids(:customer_id))
    AND period = coalesce(:period, period)
ORDER BY period, id OFFSET :offset LIMIT :limit;

-- name: list_source_rows
-- Reads the staged `usage_rows`, under the name that planning gives to a row with no id.
SELECT stripe_customer_id, period_value, amount_cents, currency, problem, origin,
    -- These two columns are staged only if they are asked for.
    to_jsonb(u) ->> 'line' AS line, to_jsonb(u) ->> 'terms' AS terms
FROM usage_rows u
WHERE coalesce(customer_id, concat_ws(' ', '(no id)', stripe_customer_id, origin))
    IN (SELECT unnest(billonce.get_customer_ids(:customer_id)))
ORDER BY period_value, line, origin, amount_cents OFFSET :offset LIMIT :limit;
