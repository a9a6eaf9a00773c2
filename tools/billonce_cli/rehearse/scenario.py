"""A scenario is one customer's bill, and the assumptions that are checked on it, in order."""

from collections.abc import Callable
from dataclasses import dataclass, field

from billonce_cli.rehearse.bill import Bill

# Returns on success. Otherwise raises `AssumptionFailedError` or `CheckSkippedError`.
Check = Callable[[Bill], None]


# The `--skip` value that selects every scenario with `makes_invoices`.
INVOICES = "invoices"


class CheckSkippedError(Exception):
    """The account lacks something optional that the check needs."""


@dataclass(frozen=True)
class Assumption:
    name: str
    statement: str
    check: Check


@dataclass(frozen=True)
class Scenario:
    name: str
    makes_invoices: bool = False
    assumptions: list[Assumption] = field(default_factory=list)

    def add_assumption(self, name: str, statement: str) -> Callable[[Check], Check]:
        """Return a decorator that registers a check. Checks run in order and share one bill."""

        def register_check(check: Check) -> Check:
            self.assumptions.append(Assumption(name, statement, check))
            return check

        return register_check
