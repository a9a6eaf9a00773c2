-- Stages that keep one customer's usage from being billed under two ids.
-- A stage that starts with `EXISTS` on a small input reads no large one when that input is empty.

-- name: repayments
-- By bill, what went back to the customer as a credit or a refund, less debits for this period.
SELECT customer_id, sum(cents) AS repaid_cents FROM (
    SELECT customer_id, -amount_cents FROM billonce.adjustments
    WHERE from_period = :period AND kind <> 'carry'
    UNION ALL
    SELECT customer_id, taken_cents FROM billonce.reversals WHERE period = :period AND kind = 'refund'
) AS parts (customer_id, cents)
GROUP BY 1;

-- name: changed_bills
-- Bills whose usage or payer is no longer that of the usage table.
SELECT customer_id, r.state, r.is_paid_or_payable, r.stripe_customer_id, r.currency, r.usage_cents,
    CASE WHEN u.customer_id IS NULL THEN 0 WHEN u.currency = r.currency THEN u.source_cents END
        AS source_cents
FROM recorded_bills r LEFT JOIN usage_by_customer u USING (customer_id)
WHERE r.usage_cents > 0
    AND (u.stripe_customer_id, u.source_cents) IS DISTINCT FROM (r.stripe_customer_id, r.usage_cents);

-- name: shared_payers
-- Ids with usage that share a Stripe customer. `sibling_id` is one of the others. `lookalike_id` has
-- the same amount, and differs only as an id does when it is retyped or read as a number: in case,
-- separators, leading zeros or a final .0.
SELECT customer_id, stripe_customer_id,
    CASE customer_id WHEN first_id THEN last_id ELSE first_id END AS sibling_id,
    nullif(coalesce(nullif(min(customer_id) OVER alike, customer_id), max(customer_id) OVER alike),
        customer_id) AS lookalike_id
FROM usage_by_customer
JOIN (
    SELECT stripe_customer_id, min(customer_id) AS first_id, max(customer_id) AS last_id
    FROM usage_by_customer WHERE has_usage IS NOT FALSE AND stripe_customer_id IN (
        SELECT stripe_customer_id FROM usage_by_customer GROUP BY 1 HAVING count(*) > 1)
    GROUP BY 1 HAVING count(*) > 1
) AS shared USING (stripe_customer_id)
WHERE has_usage IS NOT FALSE
WINDOW alike AS (
    PARTITION BY stripe_customer_id, currency, source_cents,
        regexp_replace(
            lower(customer_id COLLATE "default"), '\.0+$|[ _-]|(?<![0-9])0+(?=[0-9])', '', 'g'));

-- name: new_ids
-- Ids that were never billed to, or confirmed for, a payer that has or had other ids: `other_ids`.
-- Until a ledger first collects there are none, since that period's approval confirms its shared
-- payers. After a halt it does not: a restored or rebuilt ledger may have collected before.
-- Only an id with no accepted bill on this payer, and no started one, is looked up.
SELECT customer_id, has_other_payer, other_ids FROM (
    SELECT customer_id, u.stripe_customer_id, coalesce(last.stripe_customer_id <> u.stripe_customer_id, false)
            AS has_other_payer,
        ARRAY(
            SELECT DISTINCT coalesce((
                SELECT current_id FROM billonce.renamed_ids WHERE customer_id = other.id), id)
            FROM (
                (SELECT b.customer_id FROM billonce.billing_records b
                WHERE b.stripe_customer_id COLLATE "C" = u.stripe_customer_id AND b.customer_id <> u.customer_id
                    AND (state NOT IN ('planned', 'zero') OR committed_cents IS NOT NULL)
                    AND (period <> :period OR state <> 'held' OR committed_cents IS NOT NULL)
                ORDER BY period COLLATE "POSIX" DESC LIMIT 20)
                UNION ALL SELECT shared.sibling_id WHERE shared.sibling_id IS NOT NULL
            ) AS other (id)
            WHERE id <> ALL (billonce.get_customer_ids(u.customer_id)) ORDER BY 1
        ) AS other_ids
    FROM usage_by_customer u
    LEFT JOIN last_bills last USING (customer_id)
    LEFT JOIN recorded_bills r USING (customer_id)
    LEFT JOIN shared_payers shared USING (customer_id)
    WHERE (SELECT billonce.may_have_collected())
        AND u.has_usage IS NOT FALSE
        AND (last.is_accepted AND last.stripe_customer_id = u.stripe_customer_id) IS NOT TRUE
        AND (r.is_started AND r.stripe_customer_id = u.stripe_customer_id) IS NOT TRUE
    OFFSET 0
) AS candidates
WHERE CASE WHEN other_ids <> '{}' THEN NOT EXISTS (
    SELECT FROM billonce.separate_accounts a
    WHERE a.customer_id = ANY (billonce.get_customer_ids(candidates.customer_id))
        AND a.stripe_customer_id = candidates.stripe_customer_id
    UNION ALL
    SELECT FROM billonce.billing_records b
    WHERE period = ANY (ARRAY(SELECT period FROM billonce.periods))
        AND b.customer_id = ANY (billonce.get_customer_ids(candidates.customer_id))
        AND b.stripe_customer_id = candidates.stripe_customer_id AND billonce.is_started(b)
) END;

-- name: unconfirmed_ids
-- Each of `new_ids`, and every other id that nobody confirmed as a separate account, if its payer has
-- two such ids with usage. Both have a history, as after a restore that lost their rename.
WITH unconfirmed AS MATERIALIZED (
    SELECT customer_id, stripe_customer_id FROM shared_payers s
    WHERE (SELECT billonce.may_have_collected())
        AND NOT EXISTS (SELECT FROM new_ids WHERE customer_id = s.customer_id)
        AND NOT EXISTS (
            SELECT FROM billonce.separate_accounts a LEFT JOIN bill_ids USING (customer_id)
            WHERE (coalesce(bill_id, customer_id), a.stripe_customer_id) = (s.customer_id, s.stripe_customer_id))
)
TABLE new_ids
UNION ALL
SELECT customer_id, false, ARRAY[CASE customer_id WHEN first_id THEN last_id ELSE first_id END]
FROM unconfirmed JOIN (
    SELECT stripe_customer_id, min(customer_id) AS first_id, max(customer_id) AS last_id
    FROM unconfirmed GROUP BY 1 HAVING count(*) > 1
) AS payers USING (stripe_customer_id);

-- name: payer_limits
-- For each payer and currency with several bills: `limit_cents` is the usage that it may be asked
-- for, and `requested_cents` what its bills ask for. `check_payer_limit` repeats the comparison.
WITH payers AS MATERIALIZED (
    SELECT stripe_customer_id FROM shared_payers UNION SELECT stripe_customer_id FROM changed_bills
), ids AS MATERIALIZED (
    SELECT customer_id FROM usage_by_customer
    WHERE EXISTS (SELECT FROM payers) AND stripe_customer_id IN (TABLE payers)
    UNION
    SELECT customer_id FROM recorded_bills
    WHERE EXISTS (SELECT FROM payers) AND stripe_customer_id IN (TABLE payers)
), bills AS (
    SELECT customer_id, coalesce(repaid_cents, 0) AS repaid_cents, is_fixed,
        CASE WHEN is_fixed OR u.customer_id IS NULL THEN r.stripe_customer_id
            ELSE u.stripe_customer_id END AS stripe_customer_id,
        CASE WHEN is_fixed OR u.customer_id IS NULL THEN r.currency ELSE u.currency END AS currency,
        greatest(CASE WHEN is_fixed THEN r.usage_cents ELSE coalesce(stated.cents, u.source_cents) END, 0)
            AS requested_cents,
        -- An operator's amount counts as usage only if the id has rows.
        greatest(CASE WHEN u.customer_id IS NULL THEN 0
            WHEN is_fixed AND (u.source_cents IS NULL OR u.currency <> r.currency) THEN r.usage_cents
            ELSE greatest(u.source_cents, stated.cents) END, 0) AS usage_cents
    FROM ids
    LEFT JOIN usage_by_customer u USING (customer_id)
    LEFT JOIN recorded_bills r USING (customer_id)
    LEFT JOIN repayments USING (customer_id),
    LATERAL (SELECT coalesce(r.is_paid_or_payable OR r.is_carried_forward, false)) AS f (is_fixed),
    LATERAL (SELECT CASE WHEN r.released_rows = coalesce(u.rows_seen, '') THEN r.stated_cents END)
        AS stated (cents)
    WHERE EXISTS (SELECT FROM ids)
        AND (is_fixed OR (r.state IS DISTINCT FROM 'void' AND customer_id NOT IN (TABLE merged_ids)))
)
SELECT stripe_customer_id, currency, sum(requested_cents) AS requested_cents,
    -- A repayment moves a fixed bill's usage towards the amount that it was billed, and no further.
    least(sum(CASE WHEN is_fixed THEN least(
            greatest(usage_cents + repaid_cents, least(usage_cents, requested_cents)),
            greatest(usage_cents, requested_cents))
        ELSE usage_cents END), 9e18)::bigint AS limit_cents,
    min(customer_id) FILTER (WHERE requested_cents > usage_cents) AS overdrawn_id,
    min(customer_id) FILTER (WHERE requested_cents > 0 AND usage_cents = 0) AS emptied_id
FROM bills WHERE requested_cents > 0 OR usage_cents > 0
GROUP BY 1, 2 HAVING count(*) > 1;

-- name: moved_usage
-- Bills that are new or have risen by an amount that matches an unexplained fall of paid usage.
WITH falls AS MATERIALIZED (
    SELECT customer_id, stripe_customer_id, currency, usage_cents - source_cents AS cents,
        source_cents = 0 AS is_emptied
    FROM changed_bills c LEFT JOIN repayments USING (customer_id)
    WHERE is_paid_or_payable AND state IN ('paid', 'processing', 'void')
        AND usage_cents - source_cents > greatest(repaid_cents, 0)
        AND NOT EXISTS (
            SELECT FROM billonce.accepted_drift a
            WHERE a.period = :period AND a.customer_id = c.customer_id
                AND a.amount_cents = usage_cents - source_cents)
), rises AS MATERIALIZED (
    SELECT customer_id, u.stripe_customer_id, u.currency, baseline_cents,
        u.source_cents::numeric - baseline_cents AS cents,
        coalesce(r.state NOT IN ('paid', 'processing', 'void'), true) AS is_unpaid
    FROM usage_by_customer u
    LEFT JOIN recorded_bills r USING (customer_id)
    LEFT JOIN last_bills last USING (customer_id),
    -- All the usage of a new customer is new until it is attempted or released.
    LATERAL (SELECT coalesce(
        CASE WHEN r.state IN ('paid', 'processing', 'void') THEN r.usage_cents END, r.committed_cents,
        CASE WHEN last.customer_id IS NOT NULL OR r.is_carried_forward THEN r.usage_cents END, 0)
    ) AS b (baseline_cents)
    WHERE EXISTS (SELECT FROM falls) AND u.source_cents > baseline_cents
), exact_falls AS (
    -- With `cents` rolled up, the sum of all falls, or of those of emptied bills.
    SELECT currency, coalesce(cents, sum(cents)) AS cents, bool_or(is_emptied) AS is_emptied,
        min(customer_id) AS id
    FROM falls GROUP BY currency, GROUPING SETS ((falls.cents), (falls.is_emptied), ())
), matches AS (
    SELECT rises.customer_id, falls.id FROM rises JOIN (
        SELECT stripe_customer_id, currency, cents, min(customer_id) AS id FROM falls GROUP BY 1, 2, 3
    ) AS falls USING (stripe_customer_id, currency, cents)
    UNION ALL
    -- Among many restated paid bills, some rise equals some fall by chance. Both are then adjusted.
    SELECT customer_id, id FROM rises JOIN exact_falls USING (currency, cents)
    WHERE is_unpaid OR is_emptied
    UNION ALL
    -- Within a tenth of an emptied bill. The buckets bound the number of comparisons.
    SELECT customer_id, id FROM rises JOIN (
        SELECT currency, min(cents) AS low, max(cents) AS high, min(customer_id) AS id FROM falls
        WHERE is_emptied GROUP BY currency, floor(ln(cents::numeric) * 20)
    ) AS buckets USING (currency)
    WHERE is_unpaid AND cents BETWEEN low * 0.9 AND high * 1.1
    UNION ALL
    -- A fall that was split between several unpaid bills.
    SELECT customer_id, id FROM (
        SELECT customer_id, currency, sum(cents) OVER (PARTITION BY currency) AS cents FROM rises
        WHERE is_unpaid
    ) AS split JOIN exact_falls USING (currency, cents)
)
SELECT customer_id, min(id) AS from_id, min(baseline_cents) AS baseline_cents
FROM matches JOIN rises USING (customer_id) GROUP BY 1;
