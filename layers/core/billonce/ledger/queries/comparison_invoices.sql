-- Invoices in a comparison. Every amount is before tax, as a bill's is.

-- name: create_temp_tables!
CREATE TEMP TABLE issued_before AS
SELECT customer_id, invoice_id FROM billonce.billing_records
WHERE period = :period AND invoice_number IS NOT NULL;
CREATE TEMP TABLE listed_invoices (
    invoice_id text PRIMARY KEY, customer_id text COLLATE "C", status text, currency text,
    subtotal_cents bigint, stripe_customer_id text, intent_id text, created bigint);

-- name: add_invoices!
INSERT INTO listed_invoices SELECT * FROM json_populate_recordset(NULL::listed_invoices, :invoices)
ON CONFLICT (invoice_id) DO NOTHING;

-- name: find_unlisted_invoice_ids
SELECT invoice_id FROM issued_before LEFT JOIN listed_invoices USING (invoice_id)
WHERE status IS NULL OR status = 'draft' LIMIT :limit;

-- name: attribute_charges#
-- An invoice's charge has no tags, and includes tax and the customer's balance at Stripe.
ANALYZE listed_invoices, issued_before, listed;
UPDATE listed l SET
    invoice_id = i.invoice_id, tagged_for = i.customer_id, names_period = true, in_doubt = false,
    has_other_words = false, amount_cents = i.subtotal_cents,
    refunded_cents = ceil(l.refunded_cents::numeric * i.subtotal_cents / l.amount_cents),
    disputed_cents = ceil(l.disputed_cents::numeric * i.subtotal_cents / l.amount_cents)
FROM listed_invoices i WHERE l.intent_id = i.intent_id;
-- An invoice that was paid without a charge is treated as its own payment.
INSERT INTO listed (
    charge_id, invoice_id, status, amount_cents, currency, stripe_customer_id, tagged_for, created,
    refunded_cents, disputed, disputed_cents, names_period, in_doubt, has_other_words)
SELECT invoice_id, invoice_id, 'succeeded', subtotal_cents, currency, stripe_customer_id,
    customer_id, created, 0, false, 0, true, false, false
FROM listed_invoices WHERE status = 'paid' AND intent_id IS NULL AND subtotal_cents > 0;

-- name: find_differences!
INSERT INTO found
SELECT 'stray_invoice', i.customer_id, i.invoice_id, r.state, i.currency, 0, i.currency,
    i.subtotal_cents, NULL, NULL
FROM listed_invoices i
LEFT JOIN billonce.billing_records r ON r.period = :period AND r.customer_id = i.customer_id
WHERE status IN ('open', 'uncollectible')
    AND (i.invoice_id IN (r.invoice_id, r.canceled_invoice_id)) IS NOT TRUE
UNION ALL
SELECT 'missing_invoice', r.customer_id, invoice_id, r.state, r.currency, r.amount_cents,
    r.currency, 0, NULL, NULL
FROM billonce.billing_records r
JOIN issued_before USING (customer_id, invoice_id) LEFT JOIN listed_invoices i USING (invoice_id)
WHERE r.period = :period AND r.state <> 'paid' AND NOT (r.needs_plan OR r.is_replacing)
    AND coalesce(i.status, 'void') = 'void';
