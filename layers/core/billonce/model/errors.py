"""Errors that are shown to the user as one line. A message never contains a secret."""


class BillonceError(Exception):
    """Base class of errors with a user-facing message. Exit status 1."""

    exit_status = 1


class BadInput(BillonceError):
    """A call, a setting or a source is wrong. Exit status 2."""

    exit_status = 2


class Refused(BadInput):
    """The ledger's state forbids an action, and nothing was changed."""


class AwaitsSecondPerson(BillonceError):
    """The command was recorded as an approval request, and not executed. Exit status 3."""

    exit_status = 3


class NeedsMoreTime(BillonceError):
    """The deadline was reached. Progress is saved, and the same call resumes it. Exit status 3."""

    exit_status = 3


class DatabaseUnavailable(BillonceError):
    """Postgres cannot be reached, or the connection to it was lost."""


class VaultUnavailable(BillonceError):
    """A vault key cannot be obtained."""


class GateUnavailable(BillonceError):
    """Monte Carlo's alert status is unavailable, so the gate stays closed."""
