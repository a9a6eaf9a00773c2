-- name: get_bill_id$
SELECT billonce.get_bill_id(:period, :customer_id);

-- name: get_current_id$
SELECT coalesce(
    (SELECT current_id FROM billonce.renamed_ids WHERE customer_id = :customer_id), :customer_id);

-- name: link_ids!
INSERT INTO billonce.renamed_ids AS stored
SELECT DISTINCT id, :new_id, nullif(:new_id, id)
FROM unnest(billonce.get_customer_ids(:old_id) || billonce.get_customer_ids(:new_id)) AS id
ON CONFLICT (customer_id) DO UPDATE SET current_id = :new_id,
    next_id = CASE WHEN stored.customer_id <> :new_id THEN coalesce(stored.next_id, :new_id) END;

-- name: unlink_id!
-- The ids that were renamed to `old_id` stay with it.
WITH RECURSIVE detached (id) AS (
    SELECT :old_id::text COLLATE "C"
    UNION SELECT customer_id FROM billonce.renamed_ids JOIN detached ON next_id = id
)
UPDATE billonce.renamed_ids SET current_id = :old_id, next_id = CASE WHEN customer_id <> :old_id THEN next_id END
WHERE customer_id IN (TABLE detached);

-- name: get_merged_bills
-- Each bill whose usage is now on another bill of the same customer, with that other bill.
SELECT r.period, r.customer_id, r.state, r.currency, r.usage_cents, kept.customer_id AS kept_id,
    kept.state = 'void' AND kept.reason = 'written_off' AS is_kept_written_off
FROM billonce.billing_records r JOIN billonce.billing_records kept
    ON kept.period = r.period AND kept.customer_id = billonce.get_bill_id(r.period, :customer_id)
WHERE r.period = ANY (ARRAY(SELECT period FROM billonce.periods))
    AND r.customer_id = ANY (billonce.get_customer_ids(:customer_id))
    AND r.customer_id <> kept.customer_id AND r.usage_cents IS DISTINCT FROM 0 AND r.state <> 'void'
ORDER BY 1, 2;

-- name: invalidate_plans
-- For the open periods in which the customer has a held bill or several bills. The sweep resumes
-- each, and collects none of the customer's bills before it has planned the period again.
WITH bills AS (
    SELECT period, customer_id, state, count(*) OVER (PARTITION BY period) AS bill_count
    FROM billonce.billing_records
    WHERE period = ANY (ARRAY(SELECT period FROM billonce.periods WHERE closed_at IS NULL))
        AND customer_id = ANY (billonce.get_customer_ids(:customer_id)) AND state <> 'zero'
), affected AS (
    SELECT * FROM bills WHERE (bill_count > 1 OR state = 'held') AND state NOT IN ('paid', 'void')
), invalidated AS (
    UPDATE billonce.billing_records r SET needs_plan = true, updated_at = :now, updated_by = :actor
    FROM affected a WHERE (r.period, r.customer_id) = (a.period, a.customer_id)
        AND a.state IN ('planned', 'held', 'prepared', 'declined', 'failed')
), resumed AS (
    UPDATE billonce.periods SET cause = 'unfinished', reason = 'A customer was renamed since the last plan.'
    WHERE period IN (SELECT period FROM affected) AND cause IS NULL
)
SELECT DISTINCT period FROM affected ORDER BY 1;

-- name: confirm_separate_account!
INSERT INTO billonce.separate_accounts VALUES (:customer_id, :stripe_customer_id) ON CONFLICT DO NOTHING;

-- name: has_unconfirmed_shared_payers$
-- A plan stores a limit only on the bills of a shared payer.
SELECT CASE WHEN billonce.may_have_collected() THEN false ELSE EXISTS (
    SELECT FROM billonce.billing_records
    WHERE period = :period AND payer_limit_cents IS NOT NULL AND state <> 'held') END;
