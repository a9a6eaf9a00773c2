"""Decides when collection must be halted, and when it must not be.

Its expectations come from the campaign's own restores and `resume` commands, and from Stripe.
"""

from collections.abc import Callable

from billonce_sandbox.stripe import StripeSimulator

RESTORE, SECOND_LEDGER = "restore", "second_ledger"
_LEDGER_TAG = "billonce_ledger_id"


class HaltOracle:
    def __init__(self, stripe: StripeSimulator, fail: Callable[[str, str], object]) -> None:
        self._stripe, self._fail = stripe, fail
        self.active_kinds: set[str] = set()
        # The kinds of halt that have a cause which no `resume` has confirmed.
        self._allowed_kinds: set[str] = set()
        # By kind, the Unix time at which the halt was last seen active.
        self._last_active_at: dict[str, float] = {}
        self._intent_ids_at_restore: set[str] = set()
        self._other_ledger_ids: set[str] = set()
        # The oracle's tick at a restore that changed the fingerprint, until a `resume`.
        self._restore_tick: int | None = None
        # The periods in which another ledger has an intent, until a `resume`.
        self._other_ledger_periods: set[str] = set()
        self._second_ledger_tick = 0
        self._running_resume_count = 0

    def record_restore(self, tick: int, *, keeps_fingerprint: bool) -> None:
        self.active_kinds = set()
        # The backup may predate the confirmation of a second ledger.
        self._allowed_kinds |= {RESTORE, SECOND_LEDGER} if self._other_ledger_ids else {RESTORE}
        self._intent_ids_at_restore |= {intent.id for intent in self._stripe.list_intents()}
        # A backup that keeps the fingerprint may predate an earlier restore, and so lose its halt.
        self._restore_tick = None if keeps_fingerprint else tick

    def record_new_ledger(self, tick: int) -> None:
        intent_tags = [intent.metadata for intent in self._stripe.list_intents()]
        all_tags = intent_tags + [invoice.metadata for invoice in self._stripe.list_invoices()]
        self._other_ledger_ids = {tags[_LEDGER_TAG] for tags in all_tags if _LEDGER_TAG in tags}
        self._other_ledger_periods = {
            tags["billonce_period"] for tags in intent_tags if _LEDGER_TAG in tags
        }
        self.active_kinds, self._restore_tick, self._second_ledger_tick = set(), None, tick
        self._allowed_kinds = {SECOND_LEDGER}

    def begin_resume(self) -> None:
        self._running_resume_count += 1

    def end_resume(self, *, was_refused: bool) -> None:
        """A `resume` that was killed or lost its connection may have committed."""
        self._running_resume_count -= 1
        if not was_refused:
            self._restore_tick, self._other_ledger_periods = None, set()

    def check_request(self, description: str, period: str | None, previous_tick: int) -> None:
        """`previous_tick` is that of the run's previous request. An attempt may be in flight."""
        if self._running_resume_count:
            return
        if self._restore_tick is not None and self._restore_tick < previous_tick:
            self._fail("halts", f"{description} between a restore and its resume.")
        if period in self._other_ledger_periods and self._second_ledger_tick < previous_tick:
            self._fail("halts", f"{description}, although another ledger has billed {period}.")

    def check_active_kinds(self, kinds: set[str], now: float) -> None:
        """`kinds` are the halts that the product reports at the Unix time `now`."""
        self._allowed_kinds -= self.active_kinds - kinds
        for kind in sorted(kinds - self._allowed_kinds):
            if self._has_late_evidence(kind):
                self._allowed_kinds.add(kind)
            else:
                self._fail("false halts", f"The halt {kind!r} has no unconfirmed cause.")
        self.active_kinds = kinds
        self._last_active_at = self._last_active_at | dict.fromkeys(kinds, now)

    def _has_late_evidence(self, kind: str) -> bool:
        """Whether a request from before the cause may have taken effect after the confirmation."""
        if (since := self._last_active_at.get(kind)) is None:
            return False
        charges = [charge for charge in self._stripe.list_charges() if charge.created > since]
        if kind == RESTORE:
            return any(charge.intent_id in self._intent_ids_at_restore for charge in charges)
        tags = [charge.metadata for charge in charges]
        tags += [each.metadata for each in self._stripe.list_intents() if each.created > since]
        tags += [each.metadata for each in self._stripe.list_invoices() if each.created > since]
        return any(each.get(_LEDGER_TAG) in self._other_ledger_ids for each in tags)
