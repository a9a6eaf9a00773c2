-- One rule for each `Hold`. Their conditions are tried in the order of `Hold`, and the first that
-- is true holds the bill. Their wording is in model/holds.py.

-- name: usage_missing
-- A bill that was attempted, released or in the period's accepted totals has lost its rows.
SELECT * FROM evidence WHERE committed_cents IS NOT NULL AND source_rows = 0 AND stated_cents IS NULL;

-- name: bill_changed
-- A committed bill has another payer or currency. A release puts the new ones on its record.
SELECT * FROM evidence WHERE committed_cents IS NOT NULL
    AND (stripe_customer_id <> recorded_stripe_customer_id OR currency <> recorded_currency);

-- name: amount_lapsed
-- An operator stated the amount, and the rows have since changed to another.
SELECT * FROM evidence WHERE lapsed_cents IS NOT NULL AND source_cents IS NOT NULL;

-- name: earlier_charge
-- Stripe has a charge that may already pay this bill.
SELECT * FROM evidence WHERE charge IS NOT NULL AND recorded_state IS DISTINCT FROM 'paid';

-- name: rekeyed
-- The id is new on a payer that has or had another. `rename` or `release` stores the answer.
SELECT * FROM evidence WHERE other_ids IS NOT NULL AND NOT has_other_payer AND lookalike_id IS NULL;

-- name: bad_row
-- A stated amount makes up for any unreadable value but the Stripe customer.
SELECT * FROM evidence WHERE problem IS NOT NULL
    AND (stated_cents IS NULL OR stripe_customer_id IS NULL);

-- name: conflicting_rows
-- A stated amount settles rows that agree on the Stripe customer and the currency.
SELECT * FROM evidence WHERE conflict IS NOT NULL
    AND num_nulls(stated_cents, stripe_customer_id, currency) > 0;

-- name: unknown_currency
SELECT * FROM evidence WHERE source_rows > 0 AND minimum_cents IS NULL;

-- name: invalid_amount
SELECT * FROM evidence WHERE usage_cents NOT BETWEEN 0 AND maximum_cents
    OR mod(usage_cents, step_cents) <> 0;

-- name: duplicate_id
-- The same bill seems to be in the usage table under two spellings of its id.
SELECT * FROM evidence WHERE lookalike_id IS NOT NULL AND usage_cents > 0
    AND 'duplicate_id' <> ALL (released_holds);

-- name: payer_limit
-- The payer's bills ask for more than its usage. No release lifts this.
SELECT * FROM evidence WHERE payer_requested_cents > payer_limit_cents AND usage_cents > 0
    AND NOT frozen AND coalesce(recorded_state, '') NOT IN ('confirming', 'processing', 'invoiced');

-- name: usage_moved
-- The bill is new or rose by about what a paid one fell by, so that usage would be paid for twice.
SELECT * FROM evidence WHERE moved_from_id IS NOT NULL
    AND stated_cents IS NULL AND 'usage_moved' <> ALL (released_holds);

-- name: currency_changed
-- The last bill was in another currency.
SELECT * FROM evidence WHERE currency <> last_currency AND usage_cents > 0
    AND recorded_state IS DISTINCT FROM 'paid'
    AND NOT released_holds && '{currency_changed,bill_changed}';

-- name: payer_taken
-- The Stripe customer is new to this customer, and belonged to another.
SELECT * FROM evidence WHERE (has_other_payer OR owner_id IS NOT NULL)
    AND (usage_cents > 0 OR claimable_cents > 0)
    AND recorded_state IS DISTINCT FROM 'paid' AND 'payer_taken' <> ALL (released_holds);

-- name: jump
-- Usage is large enough to matter, and many times this bill's committed usage or the last bill's.
-- A new customer's first bill may cover one day, so it takes `extreme_factor` to jump from that,
-- unless the bill is already held: an earlier release held it, and a person has yet to decide.
-- A paid bill is compared only with itself.
SELECT * FROM evidence WHERE source_cents > :jump_floor_minimums * half_dollar_cents
    AND (source_cents / :jump_factor >= committed_cents OR CASE
        WHEN recorded_state = 'paid' THEN committed_cents IS NULL ELSE currency = last_currency END
        AND source_cents / greatest(:jump_factor, CASE
            WHEN last_is_first AND recorded_reason IS DISTINCT FROM 'jump' THEN :extreme_factor END) >= last_cents)
    AND stated_cents IS NULL AND 'jump' <> ALL (released_holds);

-- name: drop
-- Usage is `extreme_factor` times below this bill's committed usage or the last accepted bill's, as
-- when an export ends inside an amount. A paid bill is compared only with itself.
SELECT * FROM evidence WHERE source_cents > 0 AND source_cents <= greatest(committed_cents, CASE
        WHEN recorded_state IS DISTINCT FROM 'paid' AND last_is_accepted AND currency = last_currency
        THEN last_cents END) / :extreme_factor
    AND stated_cents IS NULL AND 'drop' <> ALL (released_holds);

-- name: unknown_terms
-- No release or stated amount makes up for this: the customer may be one who is never charged.
SELECT * FROM evidence WHERE terms <> :default_terms AND terms !~ :terms_pattern;

-- name: was_external
-- The bill was left to be collected outside Stripe, and would now be asked for there as well.
SELECT * FROM evidence WHERE recorded_terms = 'external' AND terms <> 'external'
    AND was_committed AND recorded_state IN ('external', 'held', 'planned', 'zero')
    AND 'was_external' <> ALL (released_holds);

-- name: cannot_tax
-- Only Stripe can tell, so collecting holds the bill. It stays held until it is tried again.
SELECT * FROM evidence WHERE recorded_state = 'held' AND recorded_reason = 'cannot_tax';
