"""Options that several commands share."""

from typing import Annotated

from typer import Option

from billonce.model.clock import read_system_clock
from billonce.model.period import Period

_TARGET_PANEL = "Where to run"

JsonOption = Annotated[bool, Option("--json", help="Print one JSON document, errors included.")]
YesOption = Annotated[bool, Option("--yes", "-y", help="Go ahead without asking.")]
# Accepted and ignored, so that a script can pass --yes to commands that never prompt.
NeedlessYes = Annotated[bool, Option("--yes", "-y", hidden=True)]
LiveOption = Annotated[
    bool, Option("--live", help="Allow a live Stripe key, which moves real money.")
]
StackOption = Annotated[
    str | None,
    Option(
        "--stack",
        metavar="NAME",
        help="Send the command to this deployed stack.",
        rich_help_panel=_TARGET_PANEL,
    ),
]
RegionOption = Annotated[
    str | None,
    Option(
        "--region",
        metavar="NAME",
        help="The stack's AWS region, if not your profile's.",
        rich_help_panel=_TARGET_PANEL,
    ),
]
UsageOption = Annotated[
    str | None,
    Option(
        "--usage",
        metavar="SOURCE",
        help="A table, file, folder or s3:// URI, in place of BILLONCE_USAGE.",
    ),
]
PeriodOption = Annotated[
    str | None,
    Option("--period", metavar="YYYY-MM", help="The month.", show_default="the last that ended"),
]
# For irreversible commands: the default period changes on the 1st of each month.
RequiredPeriodOption = Annotated[str, Option("--period", metavar="YYYY-MM", help="The month.")]
ReasonOption = Annotated[str, Option("--reason", metavar="TEXT", help="Why, for the audit log.")]
NoteOption = Annotated[
    str | None, Option("--reason", metavar="TEXT", help="Why, for the audit log.")
]
CustomerOption = Annotated[
    str | None, Option("--customer", metavar="ID", help="The customer_id, as in the usage.")
]
RequiredCustomerOption = Annotated[
    str, Option("--customer", metavar="ID", help="The customer_id, as in the usage.")
]


def resolve_period(text: str | None) -> str:
    return str(
        Period.from_datetime(read_system_clock()).previous if text is None else Period.parse(text)
    )
