ALTER TABLE billonce.periods
    -- The last `--usage` that a run was given. If NULL, the period follows BILLONCE_USAGE.
    ADD pinned_source text,
    -- The latest plan's `UsageComparison`, so that a totals check reads no billing records.
    ADD usage_comparison jsonb,
    ADD compares_usage boolean NOT NULL DEFAULT true;

-- A period that is already collecting needs no new approval after the upgrade.
UPDATE billonce.periods SET compares_usage = false WHERE collecting_since IS NOT NULL;
