"""Typed results, and next steps as data."""

import copy

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from billonce.model.advice import Advice, Command
from billonce.model.errors import BillonceError
from billonce.model.period import Period
from billonce.model.result import Cause, get_next_step
from billonce.model.results.status import Overview
from billonce_cli.app import app
from billonce_cli.client import Client
from billonce_cli.output import escape_unprintable

PROD = {"--stack": "prod"}
ITEM = {"kind": "failed", "period": None, "what": "Wait.", "commands": ["billonce doctor"]}
OVERVIEW = {"periods": [], "waiting": [ITEM], "page": 1, "next_page": None}


class Stack:
    def __init__(self, reply):
        self.reply = reply

    def execute(self, name, arguments):
        return self.reply


def test_a_newer_stacks_keys_are_kept_and_its_commands_go_back_to_it():
    reply = OVERVIEW | {"waiting": [ITEM | {"since": "today"}], "invoices": [{"id": 1}]}
    result = Client(Stack(reply), PROD).run_command(Overview, "status")
    assert result.waiting[0].commands[0].arguments == ("--stack", "prod")
    assert result.as_dict() == reply | {
        "waiting": [ITEM | {"since": "today", "commands": ["billonce doctor --stack prod"]}]
    }


def test_a_field_that_an_older_stack_lacks_is_read_as_its_default_and_not_printed():
    class Later(Overview):
        invoices: int = 0

    result = Client(Stack(OVERVIEW), PROD).run_command(Later, "status")
    assert (result.invoices, "invoices" in result.as_dict()) == (0, False)


def test_a_reply_that_cannot_be_read_is_named():
    with pytest.raises(BillonceError, match=r"cannot read 'page'.*may have done its work"):
        Overview.read(OVERVIEW | {"page": "first"})


def test_a_result_reads_as_its_json():
    result = Overview.read(OVERVIEW)
    assert (result, dict(result), result["waiting"]) == (OVERVIEW, OVERVIEW, [ITEM])
    assert (result.get("absent"), "page" in result) == (None, True)


@pytest.mark.parametrize("cause", Cause)
def test_each_next_step_survives_being_stored_as_text(cause):
    advice = get_next_step(cause, Period(2026, 11))
    assert advice.commands
    assert (
        Advice.parse_text(str(advice)).commands == copy.deepcopy(advice).commands == advice.commands
    )


@pytest.mark.parametrize(
    "text", ["`billonce run", "`billonce `", "`billonce it's`", "`billonce  run`", "billonce run"]
)
def test_text_that_only_resembles_a_command_is_left_alone(text):
    assert Advice.parse_text(text).with_options(PROD) == text


@pytest.mark.parametrize("customer", ["--stack", "a` b", "it's"])
def test_a_customers_id_cannot_keep_a_command_from_its_stack(customer):
    advice = Advice("Run ", Command("retry", "--customer", customer), ".")
    [command] = advice.with_options(PROD).commands
    assert Command.parse_line(str(command)).arguments == ("--customer", customer, "--stack", "prod")


def test_a_command_gets_only_options_that_it_takes():
    options = {"--stack": "prod", "--region": "eu-west-1", "--usage": "usage.csv"}
    for name, command in get_command(app).commands.items():
        known = {option for parameter in command.params for option in parameter.opts}
        assert set(Command(name).with_options(options).arguments[::2]) <= known, name


def test_a_terminals_escape_is_spelled_out_at_any_depth():
    item = ITEM | {"what": "\x1b[2J", "commands": [Command("retry", "--customer", "\x1b")]}
    [shown] = escape_unprintable(Overview.read(OVERVIEW | {"waiting": [item]})).waiting
    assert (shown.what, shown.commands[0].arguments) == (r"\x1b[2J", ("--customer", r"\x1b"))


def test_the_command_in_an_error_reads_the_same_usage(billonce, month):
    refused = billonce("status", "--period", month, "--usage", "other.csv")
    assert f"`billonce run --period {month} --usage other.csv`" in refused.err


def test_help_shows_no_value_for_a_flag():
    for name in ([], *([name] for name in get_command(app).commands)):
        shown = CliRunner().invoke(app, [*name, "--help"]).output
        assert "--help" in shown and "<bool>" not in shown
