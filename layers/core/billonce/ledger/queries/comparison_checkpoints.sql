-- Checkpoints that persist a comparison between invocations.

-- name: get_checkpoint$
-- Skips a checkpoint that a later comparison superseded, since it would overwrite a newer result.
SELECT position FROM billonce.unfinished_comparisons
WHERE period = :period AND owner = :owner AND saved_at BETWEEN :now - :lifetime AND :now + :lifetime
    AND NOT EXISTS (
        SELECT FROM billonce.reconciliations
        WHERE period = :period AND checked_at > (position ->> 'began_at')::timestamptz);

-- name: restore_checkpoint!
TRUNCATE recorded_before, issued_before;
CREATE TEMP VIEW kept AS
SELECT * FROM billonce.unfinished_comparison_rows WHERE period = :period AND owner = :owner;
-- `OFFSET 0` has each row parsed once, and not once for each column.
INSERT INTO recorded_before SELECT (r).* FROM (
    SELECT content::recorded_before AS r FROM kept WHERE table_name = 'recorded_before' OFFSET 0) k;
INSERT INTO issued_before SELECT (r).* FROM (
    SELECT content::issued_before AS r FROM kept WHERE table_name = 'issued_before' OFFSET 0) k;
INSERT INTO listed SELECT (r).* FROM (
    SELECT content::listed AS r FROM kept WHERE table_name = 'listed' OFFSET 0) k;
INSERT INTO listed_invoices SELECT (r).* FROM (
    SELECT content::listed_invoices AS r FROM kept WHERE table_name = 'listed_invoices' OFFSET 0) k;
DROP VIEW kept;

-- name: save_checkpoint!
-- The first statement blocks a concurrent save, so the rows always match the position.
INSERT INTO billonce.unfinished_comparisons VALUES (:period, :owner, :position, :now)
ON CONFLICT (period, owner) DO UPDATE SET position = excluded.position, saved_at = :now;
DELETE FROM billonce.unfinished_comparison_rows WHERE period = :period AND owner = :owner;
INSERT INTO billonce.unfinished_comparison_rows
SELECT :period, :owner, * FROM (
    SELECT 'recorded_before', r::text FROM recorded_before r
    UNION ALL SELECT 'issued_before', r::text FROM issued_before r
    UNION ALL SELECT 'listed', r::text FROM listed r
    UNION ALL SELECT 'listed_invoices', r::text FROM listed_invoices r
) AS every;

-- name: delete_checkpoints
-- Deletes this checkpoint, and any that is older than :lifetime.
DELETE FROM billonce.unfinished_comparisons
WHERE (period = :period AND owner = :owner) OR saved_at < :now - :lifetime
RETURNING period, owner;

-- name: delete_checkpoint_rows!
DELETE FROM billonce.unfinished_comparison_rows WHERE period = :period AND owner = :owner;
