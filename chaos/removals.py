"""The product with one protection taken out, to show that the campaign can fail."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from billonce.billing.cancellation import require_collection_allowed
from billonce.billing.catch_up import CatchUp
from billonce.billing.collect import Collector
from billonce.ledger import proposal
from billonce.ledger.records import Records
from billonce.model import transitions
from billonce.model.idempotency import derive_confirm_key
from billonce.model.record import BillingRecord
from billonce.model.tags import Tags
from billonce.services.stripe.failures import StripeFailure
from billonce.vault.proxy import Proxy
from chaos.harness import DatabaseHarness

_TAKE = "billonce_vault.take(text, text, bigint)"
_LIMIT_TEST = "t.reserved_cents + cents <= b.limit_cents"
_LACKS_ROOM = """
    SELECT FROM billonce_vault.payments p
    JOIN billonce_vault.budgets b USING (period, currency)
    LEFT JOIN billonce_vault.totals t USING (period, currency)
    WHERE p.id = %s AND p.state NOT IN ('canceled', 'paid') AND b.limit_cents
        < coalesce(t.reserved_cents, 0) + p.amount_cents - billonce_vault.counted_cents(p)
"""


def _remove_store_before_confirm(harness: DatabaseHarness) -> AbstractContextManager[object]:
    """A new intent is confirmed first, and stored afterwards. Its keys stay the same."""
    prepare = Collector._open_collection

    def confirm_then_store(self: Collector, record: BillingRecord) -> BillingRecord | None:
        gateway, create = self._gateway, self._gateway.create_intent

        def create_and_confirm(record: BillingRecord, tags: Tags, key: str) -> Any:
            method = gateway.retrieve_customer(record).payment_method
            intent = create(record, tags, key)
            require_collection_allowed(self._ledger)
            self._require_clear()
            if method:
                attempt = transitions.mark_confirming(
                    transitions.mark_prepared(record, intent.id), method
                )
                with suppress(StripeFailure):
                    gateway.confirm_intent(
                        attempt, derive_confirm_key(attempt, tags.namespace), self._can_resend
                    )
            return intent

        with patch.object(gateway, "create_intent", create_and_confirm):
            return prepare(self, record)

    return patch.object(Collector, "_open_collection", confirm_then_store)


def _remove_catch_up(harness: DatabaseHarness) -> AbstractContextManager[object]:
    return patch.object(CatchUp, "run", lambda self: False)


def _remove_compare_and_set(harness: DatabaseHarness) -> AbstractContextManager[object]:
    """The last writer wins."""
    save = Records.save

    def save_ignoring_version(
        self: Records, record: BillingRecord, within: Any = None
    ) -> BillingRecord | None:
        [(version,)] = harness.execute_sql(
            "SELECT version FROM billonce.billing_records WHERE (period, customer_id) = (%s, %s)",
            *(record.period, record.customer_id),
        ) or [(record.version,)]
        return save(self, replace(record, version=version), within)

    return patch.object(Records, "save", save_ignoring_version)


@contextmanager
def _remove_atomic_reservation(harness: DatabaseHarness) -> Iterator[None]:
    """One statement looks for room, and the next takes it."""
    admit = Proxy._authorize_call

    def check_then_reserve(self: Proxy, ticket: Any, learned: Any = ()) -> Any:
        if ticket.call.action == "confirm":
            if learned:
                admit(self, replace(ticket, call=replace(ticket.call, action="read")), learned)
            with self._database.connection() as connection, connection.cursor() as cursor:
                cursor.execute(_LACKS_ROOM, [ticket.call.intent_id])
                if cursor.rowcount:
                    refused = admit(self, replace(ticket, call=replace(ticket.call, action="read")))
                    return refused._replace(
                        verdict=refused.verdict.replace("allowed", "over_budget")
                    )
        return admit(self, ticket, learned)

    [(definition,)] = harness.execute_sql("SELECT pg_get_functiondef(%s::regprocedure)", _TAKE)
    assert _LIMIT_TEST in definition
    harness.execute_sql(definition.replace(_LIMIT_TEST, "true"))
    try:
        with patch.object(Proxy, "_authorize_call", check_then_reserve):
            yield
    finally:
        harness.execute_sql(definition)


def _remove_gate_recheck(harness: DatabaseHarness) -> AbstractContextManager[object]:
    """The gate is asked once, before the plan."""
    return patch.object(Collector, "_require_clear", lambda self: self._stop_signal.check())


@contextmanager
def _remove_payer_limit(harness: DatabaseHarness) -> Iterator[None]:
    """Neither the plan nor the statement that begins an attempt compares a payer's bills."""
    condition = "payer_requested_cents > payer_limit_cents"
    assert condition in proposal._FILL
    harness.execute_sql("ALTER TABLE billonce.billing_records DISABLE TRIGGER check_payer_limit")
    try:
        with patch.object(proposal, "_FILL", proposal._FILL.replace(condition, "false")):
            yield
    finally:
        harness.execute_sql("ALTER TABLE billonce.billing_records ENABLE TRIGGER check_payer_limit")


@contextmanager
def _remove_restore_halt(harness: DatabaseHarness) -> Iterator[None]:
    """A halt of kind `restore` is never active."""
    [(query,)] = harness.execute_sql(
        "SELECT rtrim(pg_get_viewdef('billonce.active_halts'::regclass), ';')"
    )
    replace_view = "CREATE OR REPLACE VIEW billonce.active_halts AS"
    harness.execute_sql(f"{replace_view} SELECT * FROM ({query}) AS halts WHERE kind <> 'restore'")
    try:
        yield
    finally:
        harness.execute_sql(f"{replace_view} {query}")


REMOVALS: dict[str, Callable[[DatabaseHarness], AbstractContextManager[object]]] = {
    "intent-first": _remove_store_before_confirm,
    "catch-up": _remove_catch_up,
    "compare-and-set": _remove_compare_and_set,
    "atomic-reservation": _remove_atomic_reservation,
    "gate-recheck": _remove_gate_recheck,
    "payer-limit": _remove_payer_limit,
    "restore-halt": _remove_restore_halt,
}
