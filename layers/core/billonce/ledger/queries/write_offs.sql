-- name: sum_write_offs
SELECT coalesce(currency, '') AS currency, count(*) AS bill_count,
    coalesce(sum(amount_cents), 0)::bigint AS amount_cents
FROM billonce.audit_log WHERE period = :period AND action = 'write_off'
GROUP BY 1 ORDER BY 1;
