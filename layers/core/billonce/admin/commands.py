"""Registry of operator commands, shared by the CLI and the admin function.

A command takes a context and JSON arguments, and returns a typed result. Its `CommandSpec` in
`COMMAND_SPECS` defines the required permission.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ConfigDict, ValidationError, create_model

from billonce.admin import adjust, approve, close, controls, migrate, records, refund, retry
from billonce.admin.arguments import get_cli_option
from billonce.admin.context import AdminContext
from billonce.admin.doctor import doctor
from billonce.admin.follow import follow
from billonce.admin.movements import report_movements
from billonce.admin.permissions import CommandSpec, execute_authorized_command
from billonce.admin.plan import plan, plan_bills
from billonce.admin.receive import receive
from billonce.admin.reconcile import accept, reconcile
from billonce.admin.rename import rename
from billonce.admin.report import (
    report,
    report_differences,
    report_follow_ups,
    report_lines,
    report_records,
)
from billonce.admin.status import status
from billonce.admin.void import void
from billonce.model.errors import BadInput
from billonce.model.results.base import Json, Result

COMMAND_SPECS: dict[str, CommandSpec] = {
    "follow": CommandSpec(follow, "look"),
    # Stripe is read with a vault key, which could also charge.
    "plan": CommandSpec(plan, "look", operates_with=("adoptions",)),
    "plan_bills": CommandSpec(plan_bills, "look", operates_with=("adoptions",)),
    "status": CommandSpec(status, "look"),
    "report": CommandSpec(report, "look"),
    "report_records": CommandSpec(report_records, "look"),
    "report_differences": CommandSpec(report_differences, "look"),
    "report_follow_ups": CommandSpec(report_follow_ups, "look"),
    "report_lines": CommandSpec(report_lines, "look"),
    "report_movements": CommandSpec(report_movements, "look"),
    "close_question": CommandSpec(close.question, "look"),
    "reconcile": CommandSpec(reconcile, "operate"),
    "accept": CommandSpec(accept, "operate"),
    "release": CommandSpec(records.release, "operate"),
    "rename": CommandSpec(rename, "operate"),
    "void": CommandSpec(void, "operate"),
    "retry": CommandSpec(retry.make_due, "operate"),
    "adjust": CommandSpec(adjust.adjust, "operate"),
    "adjust_from_drift": CommandSpec(adjust.from_drift, "operate"),
    "pause": CommandSpec(controls.pause, "operate"),
    "resume": CommandSpec(controls.resume, "operate"),
    "waive": CommandSpec(controls.waive, "operate"),
    "close": CommandSpec(close.close, "operate"),
    "approve": CommandSpec(approve.approve, "approve", second_person=True),
    "refund_question": CommandSpec(refund.question, "operate"),
    "refund": CommandSpec(refund.refund, "approve", second_person=True),
    # Reports the receipt to Stripe with a key that only the vault's owner can mint.
    "receive": CommandSpec(receive, "approve"),
    # `migrate` and `doctor` use the credentials of the owner and of every role.
    "migrate": CommandSpec(migrate.migrate, "approve"),
    "doctor": CommandSpec(doctor, "approve"),
}
# Calling these functions directly skips the permission check.
COMMANDS = frozendict({name: each.function for name, each in COMMAND_SPECS.items()})


def execute(context: AdminContext, name: str, arguments: Mapping[str, Any]) -> Json:
    """Run the command `name` and return its result as a JSON object."""
    return call(context, name, arguments).as_dict()


def call(context: AdminContext, name: str, arguments: Mapping[str, Any]) -> Result:
    if name not in COMMANDS:
        raise BadInput(f"{name[:40]!r} is not a command. Use one of: {', '.join(COMMANDS)}.")
    command = COMMAND_SPECS[name]
    return execute_authorized_command(
        context, name, command, _validate_arguments(command.function, arguments)
    )


def _validate_arguments(
    command: Callable[..., object], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Validate and coerce `arguments` against the keyword-only parameters of `command`."""
    fields: dict[str, Any] = {
        name: (
            parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for name, parameter in inspect.signature(command).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
    try:
        return dict(model.model_validate(arguments))
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        name = str(first_error["loc"][0] if first_error["loc"] else "arguments")
        detail = first_error["msg"].removeprefix("Value error, ")
        raise BadInput(f"{get_cli_option(name)} is not valid: {detail}.") from None
