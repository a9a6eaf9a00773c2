"""Types for commands' arguments."""

from typing import Annotated

from pydantic import AfterValidator, Field, StrictInt, StringConstraints

from billonce.settings import PeriodText

__all__ = ["Cents", "Name", "PeriodText", "Reason", "get_cli_option"]

# Arguments that have another name on the command line.
_CLI_OPTION_NAMES = {
    "customer_id": "--customer",
    "amount_cents": "--amount",
    "expected_totals": "--expected-total",
    "alert_id": "ALERT",
    "old_id": "OLD",
    "new_id": "NEW",
    "from_date": "--from",
    "to_date": "--to",
}


def get_cli_option(name: str) -> str:
    return _CLI_OPTION_NAMES.get(name, f"--{name.replace('_', '-')}")


def _reject_nul_character(text: str) -> str:
    if "\x00" in text:
        raise ValueError("it has a NUL character")
    return text


Reason = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=1000),
    AfterValidator(_reject_nul_character),
]
# An id of a customer, a charge or an alert.
Name = Annotated[
    str, StringConstraints(min_length=1, max_length=1000), AfterValidator(_reject_nul_character)
]
Cents = Annotated[StrictInt, Field(ge=-(10**15), le=10**15)]
