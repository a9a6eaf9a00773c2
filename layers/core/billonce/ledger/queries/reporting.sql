-- name: list_bridge_slices
-- Each bill once as a whole, and once for each part of its amount that is not zero.
SELECT r.currency, part.state, part.state <> 'whole' AS is_part, count(*) AS customers,
    coalesce(sum(r.usage_cents) FILTER (WHERE is_whole AND is_priced), 0) AS usage_cents,
    coalesce(sum(r.tax_cents) FILTER (WHERE is_whole AND is_priced), 0) AS tax_cents,
    coalesce(sum(part.cents), 0) AS amount_cents,
    count(*) FILTER (WHERE is_whole AND is_priced AND r.adjustment_cents <> 0) AS adjusted,
    count(*) FILTER (WHERE is_whole AND r.tax_cents <> 0) AS taxed,
    count(*) FILTER (WHERE is_whole AND NOT is_priced) AS unpriced
FROM billonce.billing_records r
    LEFT JOIN LATERAL (
        SELECT * FROM billonce.balances WHERE (period, customer_id) = (r.period, r.customer_id) OFFSET 0
    ) AS b ON true,
    -- A negative bill is valid only as a carry.
    LATERAL (SELECT coalesce(r.amount_cents >= 0 OR r.state = 'carried', false)) AS bill (is_priced),
    LATERAL (VALUES
        ('whole', 0),
        ('carried', CASE WHEN r.state = 'carried' THEN r.amount_cents END),
        ('credited', b.credited_cents),
        ('void', b.written_off_cents),
        ('paid', b.collected_cents),
        (CASE WHEN b.open_cents < 0 THEN 'overpaid'
            WHEN r.state = 'paid' THEN 'reversed'
            WHEN r.state IN ('received', 'void', 'zero', 'carried') THEN 'rest'
            ELSE r.state END, b.open_cents)
    ) AS part (state, cents),
    LATERAL (SELECT part.state = 'whole') AS kind (is_whole)
WHERE r.period = :period AND (is_whole OR part.cents <> 0) GROUP BY 1, 2;

-- name: get_monthly_books
-- The sums of `billonce.balances`, without computing each bill that was simply paid.
SELECT period, currency, sum(collected + open + written_off)::bigint AS owed_cents,
    sum(collected)::bigint AS collected_cents, sum(open)::bigint AS open_cents,
    sum(written_off)::bigint AS written_off_cents, sum(charged)::bigint AS charged_cents,
    sum(refunded)::bigint AS refunded_cents, sum(disputed)::bigint AS disputed_cents,
    sum(movements) AS movements
FROM (
    SELECT period, currency, collected_cents, 0,
        CASE WHEN kind = 'write_off' THEN amount_cents ELSE 0 END,
        CASE WHEN kind = 'payment' THEN amount_cents ELSE 0 END,
        CASE WHEN kind = 'refund' THEN amount_cents ELSE 0 END,
        CASE WHEN kind IN ('dispute', 'return') THEN amount_cents ELSE 0 END, 1
    FROM billonce_reporting.movements WHERE period BETWEEN :first AND :last
    UNION ALL
    SELECT period, currency, 0, open_cents, 0, 0, 0, 0, 0
    FROM billonce.unsettled WHERE period BETWEEN :first AND :last
) AS parts (period, currency, collected, open, written_off, charged, refunded, disputed, movements)
GROUP BY 1, 2 ORDER BY 1, 2;

-- name: get_timeline
WITH runs AS (
    -- A sweep may end in the same way every 15 minutes for weeks. Consecutive equal results are one entry.
    SELECT *, row_number() OVER (ORDER BY id) - row_number() OVER (
        PARTITION BY trigger, result ->> 'status', result ->> 'cause' ORDER BY id) AS stretch
    FROM billonce.runs WHERE period = :period
), entries AS (
    SELECT min(started_at) AS at, 2 AS rank, min(id) AS id, 'run' AS kind, trigger AS what,
        min(actor) AS actor, count(*) AS times, result ->> 'status' AS status,
        (array_agg(result ->> 'reason' ORDER BY id DESC))[1] AS detail, result ->> 'cause' AS subject,
        max((result #>> '{counts,paid}')::bigint) AS paid, NULL AS url
    FROM runs GROUP BY stretch, trigger, result ->> 'status', result ->> 'cause'
    UNION ALL
    SELECT at, rank, 0, 'incident', what, NULL, 1, NULL, title, alert_id, NULL, url
    FROM billonce.blocking_alerts,
        LATERAL (VALUES (first_seen_at, 3, 'seen'), (resolved_at, 4, 'resolved')) AS e (at, rank, what)
    WHERE period = :period AND at IS NOT NULL
    UNION ALL
    SELECT min(at), 1, min(id), 'command', action, actor, count(*), NULL, detail, min(customer_id),
        NULL, NULL
    FROM billonce.audit_log a, billonce.periods p
    WHERE p.period = :period AND action NOT IN ('record', 'open') AND (
        a.period = :period
        OR (a.period IS NULL AND at BETWEEN opened_at AND coalesce(closed_at, completed_at, at)))
    GROUP BY action, actor, detail, date_trunc('hour', at)
)
SELECT at, kind, what, actor, times, status, detail, subject, paid, url, count(*) OVER () AS entries
FROM entries ORDER BY at DESC, rank DESC, id DESC LIMIT :limit;

-- name: list_records
SELECT r.*, b.paid_at, b.refunded_cents, b.disputed_cents, b.owed_cents, b.collected_cents,
    b.open_cents, b.written_off_cents,
    CASE WHEN r.reason = 'earlier_charge' THEN (
        SELECT min(charge_id) FROM billonce.unclaimed_charges_by_bill
        WHERE period = :period AND customer_id = r.customer_id)
    END AS earlier_charge_id
FROM (
    SELECT period, customer_id, state, reason, detail, stripe_customer_id, currency, usage_cents,
        adjustment_cents, amount_cents, drift_cents, intent_id, charge_id,
        CASE WHEN state = 'declined' THEN retry_at END AS retry_at, updated_at,
        terms, invoice_id, invoice_number, invoice_due_at, tax_cents, is_exception, other_customer_id
    FROM billonce.billing_records, LATERAL (
        SELECT state NOT IN ('planned', 'prepared', 'paid', 'zero')
            OR (state, coalesce(reason, '')) IN (('paid', 'adopted'), ('zero', 'left_source'))
    ) AS kind (is_exception)
    WHERE period = :period AND customer_id > :after AND (is_exception OR NOT :exceptions_only)
    ORDER BY customer_id LIMIT :limit
) AS r LEFT JOIN LATERAL (
    SELECT * FROM billonce.balances WHERE (period, customer_id) = (r.period, r.customer_id) OFFSET 0
) AS b ON true
ORDER BY r.customer_id;

-- name: count_movements^
SELECT count(*) AS movements, coalesce(max(movement_id), 0) AS last_id FROM billonce_reporting.movements
WHERE occurred_at >= :start AND occurred_at <= :end AND (:period::text IS NULL OR period = :period);

-- name: list_movements
SELECT * FROM billonce_reporting.movements
WHERE (occurred_at, movement_id) > (:after_time, :after_id) AND occurred_at <= :end
    AND movement_id <= :last_id AND (:period::text IS NULL OR period = :period)
ORDER BY occurred_at, movement_id LIMIT :limit;

-- name: count_lines$
SELECT count(*) FROM billonce.bill_lines WHERE period = :period;

-- name: list_lines
SELECT customer_id, kind, for_period, description, quantity::text, currency, amount_cents
FROM billonce_reporting.bill_lines WHERE period = :period
ORDER BY customer_id, kind DESC, amount_cents DESC, description, for_period OFFSET :offset LIMIT :limit;
