-- A request is kept after the second person agrees, so that this person can repeat the command.
ALTER TABLE billonce.requests ADD agreed_by text, ADD agreed_reason text;

-- For the lookups in queries/command_history.sql. Billing writes no row with these actions.
CREATE INDEX audit_log_by_command ON billonce.audit_log (action, period)
    WHERE action IN ('accept', 'approve', 'retry');
