"""Declaring that two customer ids are one customer. It moves no money and changes no amount."""

from collections.abc import Sequence

from billonce.admin.arguments import Name, Reason
from billonce.admin.context import AdminContext
from billonce.db import Connection
from billonce.ledger.customers import Customers, MergedBill
from billonce.model.advice import Advice, Command
from billonce.model.errors import BadInput, Refused
from billonce.model.formatting import format_optional_money
from billonce.model.period import Period
from billonce.model.results.actions import RenameResult
from billonce.model.suggested_commands import build_command


def rename(
    context: AdminContext, *, old_id: Name, new_id: Name, reason: Reason, undo: bool = False
) -> RenameResult:
    """`new_id` need not have been billed yet, so a rename can precede the warehouse's change."""
    if old_id == new_id:
        raise BadInput("OLD and NEW are the same id.")
    ledger = context.ledger
    if ledger.records.get_latest_period(old_id) is None:
        raise Refused(f"Customer {old_id!r} has no bill in any month. Give the billed id as OLD.")
    with ledger.database.transaction() as transaction:
        # A plan must see every id of a customer or none.
        ledger.planning.acquire_plan_lock(transaction)
        result = (_unlink_ids if undo else _link_ids)(ledger.customers, transaction, old_id, new_id)
        if result.changed:
            detail = f"{Command('rename', old_id, new_id, *(['--undo'] if undo else []))}: {reason}"
            ledger.controls.audit(transaction, "rename", detail, customer_id=new_id)
    return result


def _link_ids(
    customers: Customers, connection: Connection, old_id: str, new_id: str
) -> RenameResult:
    message = f"{old_id} and {new_id} are one customer."
    current_id = customers.get_current_id(connection, old_id)
    if current_id != old_id:
        if current_id == customers.get_current_id(connection, new_id):
            return RenameResult(old_id=old_id, new_id=new_id, changed=False, message=message)
        raise Refused(
            f"{old_id!r} was already renamed to {current_id!r}. If its usage was split, release"
            f" {new_id!r} as a separate account. Otherwise give {current_id!r} as OLD."
        )
    customers.link_ids(connection, old_id, new_id)
    merged_bills = customers.get_merged_bills(connection, new_id)
    for bill in merged_bills:
        if bill.is_kept_written_off:
            raise Refused(
                f"{bill.kept_id!r} was written off in {bill.period}, so {_describe_bill(bill)}"
                " would never be collected. First void that bill too, or release it and run the"
                " month."
            )
    effects = [
        f"In {bill.period}, {_describe_bill(bill)} is merged into that of {bill.kept_id}."
        for bill in merged_bills
    ]
    return RenameResult(
        old_id=old_id,
        new_id=new_id,
        changed=True,
        message=" ".join([message, "Equal rows under both ids count once.", *effects]),
        next_step=_suggest_runs(customers.invalidate_plans(connection, new_id)),
    )


def _unlink_ids(
    customers: Customers, connection: Connection, old_id: str, new_id: str
) -> RenameResult:
    message = f"{old_id} and {new_id} are separate customers."
    current_id = customers.get_current_id(connection, old_id)
    if current_id != customers.get_current_id(connection, new_id):
        return RenameResult(old_id=old_id, new_id=new_id, changed=False, message=message)
    next_step = _suggest_runs(customers.invalidate_plans(connection, old_id))
    customers.unlink_id(connection, old_id)
    if customers.get_current_id(connection, new_id) == old_id:
        raise Refused(f"{new_id!r} was renamed to {old_id!r}. Give the former id as OLD.")
    return RenameResult(
        old_id=old_id, new_id=new_id, changed=True, message=message, next_step=next_step
    )


def _describe_bill(bill: MergedBill) -> str:
    amount = format_optional_money(bill.usage_cents, bill.currency)
    return f"the bill of {bill.customer_id} ({amount}, {bill.state})"


def _suggest_runs(periods: Sequence[Period]) -> Advice | None:
    runs = [part for period in periods for part in (build_command("run", period), " and ")]
    return Advice("To apply it now, run ", *runs[:-1], ".") if runs else None
