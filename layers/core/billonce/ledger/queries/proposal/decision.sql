-- Stages that decide each bill. The rules in holds.sql run between `evidence` and `outcomes`.
-- Without each `OFFSET 0`, Postgres would work out a stage's columns again wherever they are used.

-- name: drafts
-- One row for each customer who has usage, a bill or an adjustment. `usage_cents` is the amount
-- that an operator stated, or else the usage table's. A release covers the rows that the operator
-- saw, and lapses when they change, unless they change to the amount that was stated.
SELECT
    customer_id, coalesce(u.source_rows, 0) AS source_rows, u.problem, u.conflict, source.rows_seen,
    u.repeated,
    CASE WHEN u.source_rows IS NOT NULL THEN u.stripe_customer_id
        WHEN committed.cents IS NOT NULL THEN r.stripe_customer_id
        ELSE coalesce(a.stripe_customer_id, r.stripe_customer_id) END AS stripe_customer_id,
    CASE WHEN u.source_rows IS NOT NULL THEN u.currency
        WHEN committed.cents IS NOT NULL OR r.state IN ('paid', 'void', 'carried') THEN r.currency
        ELSE coalesce(a.currency, r.currency) END AS currency,
    source.cents AS source_cents, committed.cents AS committed_cents, release.stated_cents,
    CASE WHEN release.stated_cents IS NULL AND NOT is_merged THEN r.stated_cents END AS lapsed_cents,
    is_merged, r.committed_cents IS NOT NULL AS was_committed,
    coalesce(release.stated_cents, source.cents) AS usage_cents,
    CASE WHEN r.released_rows = source.rows_seen THEN r.released_holds ELSE '{}' END AS released_holds,
    r.own_state, r.state AS recorded_state, r.reason AS recorded_reason, r.currency AS recorded_currency,
    r.stripe_customer_id AS recorded_stripe_customer_id, r.usage_cents AS recorded_usage_cents,
    r.adjustment_cents AS recorded_adjustment_cents, r.amount_cents AS recorded_amount_cents,
    a.ids AS claimable_ids, r.terms AS recorded_terms, r.must_cancel,
    coalesce(r.state IN ('paid', 'void') OR r.is_carried_forward, false) AS frozen,
    -- A bill that was voided while held settled the rows that it was held for.
    coalesce(r.state = 'void' AND r.held_rows = source.rows_seen, false) AS has_voided_rows,
    -- A customer who was asked to pay by invoice is not then charged for the same month.
    CASE WHEN r.asked_to_pay AND r.terms ^@ 'net' AND wanted.terms IN ('charge', 'invoice')
        THEN r.terms ELSE wanted.terms END AS terms,
    wanted.terms AS source_terms
FROM usage_by_customer u
FULL JOIN recorded_bills r USING (customer_id)
FULL JOIN (
    SELECT customer_id, array_agg(id) AS ids,
        (array_agg(stripe_customer_id ORDER BY id DESC))[1] AS stripe_customer_id,
        (array_agg(currency ORDER BY to_period NULLS LAST, id))[1] AS currency
    FROM claimable_adjustments GROUP BY 1
) a USING (customer_id)
LEFT JOIN merged_ids merged USING (customer_id),
LATERAL (SELECT merged.customer_id IS NOT NULL) AS m (is_merged),
LATERAL (
    SELECT coalesce(u.rows_seen, ''), CASE WHEN u.source_rows IS NULL THEN 0 ELSE u.source_cents END
) AS source (rows_seen, cents),
LATERAL (
    SELECT CASE WHEN (r.released_rows = source.rows_seen OR r.stated_cents = source.cents) AND NOT is_merged
        THEN r.stated_cents END
) AS release (stated_cents),
LATERAL (
    -- The usage that was paid, voided, attempted or released, or that was accepted and lost its rows.
    SELECT nullif(CASE WHEN r.state IN ('paid', 'void') THEN r.usage_cents
        WHEN NOT is_merged THEN coalesce(r.committed_cents,
            CASE WHEN r.is_accepted AND u.source_rows IS NULL THEN r.usage_cents END) END, 0)
) AS committed (cents),
LATERAL (
    -- With no row to name its terms, a customer who was not charged before is not charged now.
    SELECT coalesce(u.terms, CASE WHEN u.source_rows IS NULL THEN nullif(nullif(coalesce(r.terms, (
        SELECT terms FROM billonce.billing_records earlier
        WHERE period = ANY (ARRAY(SELECT period FROM billonce.periods WHERE period < :period))
            AND earlier.customer_id = ANY (billonce.get_customer_ids(a.customer_id))
        ORDER BY period DESC LIMIT 1)), 'charge'), 'invoice') END, :default_terms)
    OFFSET 0
) AS wanted (terms)
OFFSET 0;

-- name: evidence
-- Each draft, with all that the hold rules look at.
SELECT d.*, c.minimum_cents, c.step_cents, c.maximum_cents, c.half_dollar_cents,
    coalesce(a.amount_cents, 0) AS claimable_cents,
    CASE WHEN coalesce(tagged.charges, untagged.charges) IS NOT NULL THEN (
        SELECT one FROM jsonb_array_elements(
            coalesce(tagged.charges, '[]') || coalesce(untagged.charges, '[]')) AS one
        WHERE NOT jsonb_exists(one -> 'unrelated_to', d.customer_id) LIMIT 1
    ) END AS charge,
    new.other_ids, new.has_other_payer, swapped.owner_id, moved.from_id AS moved_from_id,
    moved.baseline_cents, shared.customer_id IS NOT NULL AS shares_payer,
    CASE WHEN shared.lookalike_id IS NOT NULL THEN CASE WHEN new.customer_id IS NOT NULL
        OR NOT (SELECT billonce.may_have_collected())
        THEN shared.lookalike_id END END AS lookalike_id,
    payer.limit_cents AS payer_limit_cents, payer.requested_cents AS payer_requested_cents,
    payer.overdrawn_id, payer.emptied_id, last.period AS last_period, last.stripe_customer_id AS last_stripe_customer_id,
    last.currency AS last_currency, last.usage_cents AS last_cents, last.is_accepted AS last_is_accepted,
    -- The last bill was the customer's first, and the ledger had billed before it. Only a jump needs this.
    CASE WHEN d.source_cents / :jump_factor >= last.usage_cents THEN
        last.period > (SELECT min(period) FROM billonce.periods WHERE collecting_since IS NOT NULL)
        AND NOT EXISTS (
            SELECT FROM earlier_bills e
            WHERE e.customer_id = ANY (billonce.get_customer_ids(d.customer_id)) AND e.period < last.period)
    END AS last_is_first
FROM drafts d
LEFT JOIN currencies c ON c.currency = d.currency
LEFT JOIN (
    SELECT customer_id, currency, sum(amount_cents)::bigint AS amount_cents
    FROM claimable_adjustments GROUP BY 1, 2
) a ON a.customer_id = d.customer_id AND a.currency = d.currency
LEFT JOIN unclaimed_charges tagged ON tagged.customer_id = d.customer_id
LEFT JOIN unclaimed_charges untagged ON untagged.stripe_customer_id = d.stripe_customer_id
LEFT JOIN unconfirmed_ids new ON new.customer_id = d.customer_id
LEFT JOIN moved_usage moved ON moved.customer_id = d.customer_id
LEFT JOIN shared_payers shared ON shared.customer_id = d.customer_id
LEFT JOIN swapped_payers swapped ON swapped.customer_id = d.customer_id
LEFT JOIN payer_limits payer
    ON (payer.stripe_customer_id, payer.currency) = (d.stripe_customer_id, d.currency)
LEFT JOIN last_bills last ON last.customer_id = d.customer_id;

-- name: outcomes
-- A bill is its usage plus its adjustments, and a held bill takes no adjustments.
-- `step` is what a plan does to the ledger's record of it.
SELECT
    customer_id, stripe_customer_id, currency, source_rows, usage_cents, adjustment_cents, hold,
    own_state AS recorded_state, recorded_currency, recorded_usage_cents, recorded_amount_cents, claimable_ids,
    recorded_stripe_customer_id, recorded_terms, shares_payer, repeated, has_voided_rows, is_merged,
    recorded_state = 'void' AND recorded_reason = 'written_off' AS is_written_off,
    CASE WHEN NOT frozen THEN payer_limit_cents END AS payer_limit_cents,
    usage_cents = source_cents AS has_source_amount,
    terms <> source_terms AND NOT frozen AS keeps_net_terms,
    recorded_state IN ('paid', 'void') AND NOT has_voided_rows AND recorded_usage_cents > 0
        AND stripe_customer_id <> recorded_stripe_customer_id AS has_new_payer,
    CASE
        WHEN hold IS NOT NULL THEN 'held'
        WHEN usage_cents + adjustment_cents = 0 THEN 'zero'
        WHEN usage_cents + adjustment_cents > 0 AND terms = 'external' THEN 'external'
        WHEN usage_cents + adjustment_cents < minimum_cents THEN 'carried'
        ELSE 'planned'
    END AS state,
    CASE
        WHEN recorded_state IS NULL THEN 'insert'
        WHEN frozen THEN 'frozen'
        WHEN (usage_cents, adjustment_cents, currency, stripe_customer_id, hold) IS NOT DISTINCT FROM (
            recorded_usage_cents, recorded_adjustment_cents, recorded_currency,
            recorded_stripe_customer_id, CASE WHEN recorded_state = 'held' THEN recorded_reason END)
            AND terms = recorded_terms AND recorded_state NOT IN ('planned', 'held') THEN 'keep'
        WHEN must_cancel THEN 'cancel'
        ELSE 'follow'
    END AS step,
    CASE WHEN hold IS NULL THEN terms
        ELSE coalesce(recorded_terms, CASE WHEN terms ~ :terms_pattern THEN terms END, :default_terms)
    END AS terms,
    CASE WHEN has_voided_rows THEN 0
        WHEN currency = recorded_currency THEN usage_cents - recorded_usage_cents
        WHEN usage_cents IS NOT NULL THEN -recorded_usage_cents END AS drift_cents,
    -- With this, the record keeps its payer and currency and shows this usage, so the debt is seen.
    CASE WHEN hold IN ('usage_missing', 'bill_changed', 'amount_lapsed', 'invalid_amount')
        OR (hold IS NOT NULL AND num_nulls(stripe_customer_id, currency, usage_cents) > 0)
        THEN committed_cents END AS kept_cents,
    -- A held bill's record takes the new usage, so the usage from before the change is stored.
    CASE WHEN hold IS NOT NULL THEN coalesce(committed_cents, baseline_cents) END AS baseline_cents,
    nullif(CASE hold WHEN 'duplicate_id' THEN lookalike_id WHEN 'usage_moved' THEN moved_from_id
        WHEN 'payer_limit' THEN emptied_id
        WHEN 'rekeyed' THEN CASE cardinality(other_ids) WHEN 1 THEN other_ids[1] END
    END, customer_id) AS other_customer_id,
    -- The bill whose credit would lift this hold.
    CASE hold WHEN 'usage_moved' THEN moved_from_id WHEN 'payer_limit' THEN overdrawn_id END AS moved_from_id,
    -- The bill that had another payer or currency: this month's own, or else the last one.
    CASE WHEN (stripe_customer_id, currency) <> (recorded_stripe_customer_id, recorded_currency)
            AND committed_cents IS NOT NULL
            THEN ARRAY[:period, recorded_stripe_customer_id, recorded_currency]
        WHEN (stripe_customer_id, currency) <> (last_stripe_customer_id, last_currency)
            THEN ARRAY[last_period, last_stripe_customer_id, last_currency]
    END AS changed_from,
    CASE WHEN hold IS NOT NULL THEN rows_seen END AS held_rows,
    -- Python words `detail` from these, which are the fields of `HoldFacts`.
    CASE WHEN hold IS NOT NULL THEN json_strip_nulls(json_build_object(
        'stripe_customer_id', stripe_customer_id, 'currency', currency, 'usage_cents', usage_cents,
        'source_rows', source_rows, 'problem', problem, 'conflict', conflict, 'charge', charge,
        'other_ids', other_ids, 'moved_from_id', moved_from_id, 'lookalike_id', lookalike_id,
        'owner_id', coalesce(other_ids[1], owner_id), 'committed_cents', committed_cents, 'lapsed_cents', lapsed_cents,
        'baseline_cents', baseline_cents, 'overdrawn_id', overdrawn_id,
        'payer_limit_cents', payer_limit_cents, 'payer_requested_cents', payer_requested_cents,
        'recorded_stripe_customer_id', recorded_stripe_customer_id,
        'recorded_currency', recorded_currency, 'last_period', last_period,
        'last_currency', last_currency, 'last_cents', last_cents, 'terms', terms
    )) END AS hold_facts,
    NULL::text AS detail
FROM judged,
    LATERAL (SELECT CASE WHEN hold IS NULL THEN claimable_cents ELSE 0 END) AS a (adjustment_cents);
