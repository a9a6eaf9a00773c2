"""Command authorization: required permissions and two-person approval.

In a stack, IAM controls which function a user may invoke, and each function has one permission and
a matching database role. Authorization therefore never relies on caller-supplied identity.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from billonce.admin.arguments import get_cli_option
from billonce.admin.context import AdminContext
from billonce.ledger.requests import Request
from billonce.model.advice import Advice, Command
from billonce.model.errors import AwaitsSecondPerson, BadInput, BillonceError, Refused
from billonce.model.permissions import Permission, has_permission
from billonce.model.results.base import Result
from billonce.model.suggested_commands import REASON

# Long enough for a weekend.
REQUEST_LIFETIME = timedelta(days=4)


@dataclass(frozen=True)
class CommandSpec:
    """A command's function and authorization requirements."""

    function: Callable[..., Result]
    permission: Permission
    # Arguments that require `operate` in a command that otherwise requires only `look`.
    operates_with: tuple[str, ...] = ()
    # With BILLONCE_SECOND_PERSON, one user requests the command and another executes it.
    second_person: bool = False


def execute_authorized_command(
    context: AdminContext, name: str, command: CommandSpec, arguments: Mapping[str, Any]
) -> Result:
    granted = context.settings.billonce_permission
    if command.second_person and context.settings.billonce_second_person:
        _require_permission(granted, "operate", name)
        words = [name, *_format_cli_arguments(arguments)]
        if not has_permission(granted, command.permission):
            raise _request_second_approval(context, words, arguments.get("reason"))
        target = {key: arguments.get(key) for key in ("period", "customer_id")}
        request = _record_agreement(
            context, words, [name, *_format_cli_arguments(target)], arguments.get("reason")
        )
        try:
            return command.function(context, **arguments)
        except BadInput:
            # Nothing was changed, so the request returns to its earlier state.
            if request.agreed_by is None:
                with context.ledger.database.transaction() as transaction:
                    context.ledger.requests.add_request(transaction, request)
            raise
    _require_permission(granted, command.permission, name)
    for argument in command.operates_with:
        if arguments[argument]:
            _require_permission(granted, "operate", f"{name} {get_cli_option(argument)}")
    return command.function(context, **arguments)


def build_approval_command(request: Request) -> Command:
    return Command(*request.words, *REASON)


def _require_permission(
    granted: Permission, required_permission: Permission, command_name: str
) -> None:
    if not has_permission(granted, required_permission):
        raise Refused(
            f"`{command_name}` needs the permission to {required_permission}."
            f" Yours is to {granted}."
        )


def _format_cli_arguments(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Yield `arguments` as CLI tokens, omitting `reason` and `refund_id`, which differ per user."""
    for name, value in arguments.items():
        if name in ("reason", "refund_id") or value is None or value is False:
            continue
        if isinstance(value, Mapping):
            for key in sorted(value):
                yield from (get_cli_option(name), f"{key}={value[key]}")
        else:
            yield from (
                [get_cli_option(name)] if value is True else [get_cli_option(name), str(value)]
            )


def _request_second_approval(
    context: AdminContext, words: list[str], reason: str | None
) -> BillonceError:
    ledger = context.ledger
    with ledger.database.transaction() as transaction:
        request = ledger.requests.find_and_lock(transaction, words)
        if request is None or (request.requested_by, request.reason) != (ledger.actor, reason):
            request = Request(words, ledger.actor, reason, context.clock() + REQUEST_LIFETIME)
            ledger.requests.add_request(transaction, request)
            reason_suffix = f": {reason}" if reason else ""
            ledger.controls.audit(transaction, "request", f"{Command(*words)}{reason_suffix}")
    if request.agreed_by:
        return Refused(
            f"{request.agreed_by} has already agreed to this request."
            " To request it again, give another --reason."
        )
    return AwaitsSecondPerson(
        Advice(
            "This needs a second person, and your request is recorded. Before"
            f" {request.expires_at:%Y-%m-%d %H:%M} UTC, someone who may approve must run ",
            build_approval_command(request),
            ".",
        )
    )


def _record_agreement(
    context: AdminContext, words: list[str], subject: list[str], reason: str | None
) -> Request:
    """Return the request as it was before this call, or raise `Refused` if there is none.

    The agreement is bound to one actor and one `reason`. The command is idempotent for those, so
    that actor can repeat it after a crash, and one request still has at most one effect.
    """
    ledger = context.ledger
    with ledger.database.transaction() as transaction:
        request = ledger.requests.find_and_lock(transaction, words)
        if request and (request.agreed_by, request.agreed_reason) == (ledger.actor, reason):
            return request
        if request is None or request.agreed_by or request.requested_by == ledger.actor:
            raise Refused(
                Advice(
                    "This needs two people, and nobody else has asked for it. Someone who may"
                    " operate, and not approve, must first run ",
                    Command(*words, *REASON),
                    ".",
                )
            )
        expires_at = context.clock() + REQUEST_LIFETIME
        ledger.requests.record_agreement(
            transaction, words, subject=subject, reason=reason, expires_at=expires_at
        )
        detail = f"{Command(*words)}, which {request.requested_by} asked for"
        ledger.controls.audit(transaction, "agree", detail)
    return request
