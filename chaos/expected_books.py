"""The oracle's own account of what operators, customers and banks did to what is owed.

A command that a fault cut short, or a restore followed, may or may not stand. It is not `sure`.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from chaos.company import parse_customer_name


@dataclass
class Adjustment:
    customer_id: str
    period: str
    cents: int
    # Each has its own.
    reason: str
    is_sure: bool = False


@dataclass
class Refund:
    """Each of a payment's refunds has an amount of its own, before tax."""

    customer_id: str
    period: str
    charge_id: str
    cents: int
    # It is meant to repay an overcharge, and is not a gift.
    repays: bool
    # Stripe's id, if it was made in the Dashboard.
    dashboard_id: str | None = None
    is_sure: bool = False
    # The ledger was restored before the command had answered.
    was_forgotten: bool = False


@dataclass
class Wire:
    customer_id: str
    period: str
    cents: int
    date: str
    reference: str
    is_sure: bool = False


@dataclass
class Dispute:
    id: str
    customer_id: str
    period: str
    cents: int
    # `open`, `won`, `lost` or `returned`.
    outcome: str


@dataclass
class ExpectedBooks:
    adjustments: list[Adjustment] = field(default_factory=list)
    refunds: list[Refund] = field(default_factory=list)
    wires: list[Wire] = field(default_factory=list)
    disputes: list[Dispute] = field(default_factory=list)
    # By name, each amount that a later bill may have gained or lost.
    changes: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    # The attempts that customers made on an invoice's page: the invoice, and the attempt's number.
    hosted: set[tuple[str, int]] = field(default_factory=set)
    # Whom an operator has tried to let off: (period, name), or (period, None) for everyone.
    excused: set[tuple[str, str | None]] = field(default_factory=set)
    # The months for which an operator has added duplicate payments to the approved total.
    approved_with_duplicates: set[str] = field(default_factory=set)
    # How often the ledger was restored.
    restores: int = 0
    # The commands that succeeded, which a restore may lose: (period, id), and (old id, new id).
    voids: set[tuple[str, str]] = field(default_factory=set)
    renames: list[tuple[str, str]] = field(default_factory=list)
    # By period and name, the usage when the bill was voided.
    usage_at_void: dict[tuple[str, str], int] = field(default_factory=dict)
    # The periods for which `close` was started, whatever its outcome.
    close_attempts: set[str] = field(default_factory=set)
    # By former id, the current id. It has only the renames since the last restore.
    _current_ids: dict[str, str] = field(default_factory=dict)

    def get_current_id(self, customer_id: str) -> str:
        return self._current_ids.get(customer_id, customer_id)

    def link_ids(self, old_id: str, new_id: str) -> None:
        roots = {self.get_current_id(old_id), self.get_current_id(new_id)}
        members = [each for each, current in self._current_ids.items() if current in roots]
        self._current_ids |= dict.fromkeys([*members, *roots], new_id)

    def has_linked_ids(self, customer_ids: set[str]) -> bool:
        return len(set(map(self.get_current_id, customer_ids))) == 1

    def record_ledger_restore(self) -> None:
        self.restores += 1
        self._current_ids.clear()
        commands: list[Adjustment | Wire] = [*self.adjustments, *self.wires]
        for command in commands:
            command.is_sure = False
        for refund in self.refunds:
            refund.was_forgotten |= not refund.is_sure

    def has_wire(self, period: str, name: str) -> bool:
        return any(
            (w.period, parse_customer_name(w.customer_id)) == (period, name) for w in self.wires
        )

    def is_excused(self, period: str, name: str) -> bool:
        return bool({(period, name), (period, None)} & self.excused)
