"""The `setup`, `migrate` and `doctor` commands."""

from typing import Annotated

from rich.console import Console
from rich.text import Text
from typer import Option

from billonce.model.advice import Advice, Command
from billonce.model.results.setup import DoctorResult, MigrateResult, SetupResult
from billonce_cli.client import open_client
from billonce_cli.options import JsonOption, RegionOption, StackOption, UsageOption
from billonce_cli.output import create_console, create_table, emit_result, print_line, show_advice
lazy from billonce_cli.setup_wizard import SetupWizard
lazy from billonce_cli.stack_setup import AwsAccount, get_new_config_path, write_config


def setup(
    stack: Annotated[str, Option(metavar="NAME", help="The name of the new stack.")] = "billonce",
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer up to eight questions for a first deploy. Keys go to Secrets Manager."""
    path = get_new_config_path(stack)
    account = AwsAccount(region)
    target = f"account {account.id}, in {account.region}"
    print_line(create_console(stderr=True), f"This sets up the stack {stack} for {target}.")
    answers = SetupWizard(account).collect_answers()
    parameters = answers.parameters | account.store_secrets(stack, answers.secrets)
    write_config(path, stack, account.region, parameters)
    options = ("--stack", stack, *(("--region", region) if region else ()))
    result = SetupResult(
        path=str(path),
        parameters=parameters,
        message=f"Wrote {path}, which git ignores. Nothing is deployed yet.",
        next_step=Advice(
            f"Run `sam build && sam deploy --config-file {path}`, then ",
            Advice(Command("migrate", *options), " and ", Command("doctor", *options), "."),
        ),
    )
    emit_result(result, as_json)


def migrate(
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
    reporting_role: Annotated[
        str | None,
        Option(metavar="NAME", help="Let this role, new or not, read the reporting views."),
    ] = None,
) -> None:
    """Create or upgrade the ledger's and the vault's tables."""
    with open_client(stack, region) as client:
        emit_result(
            client.run_command(MigrateResult, "migrate", reporting_role=reporting_role), as_json
        )


def doctor(
    usage: UsageOption = None,
    stack: StackOption = None,
    region: RegionOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check every setting and connection, and say how to fix what fails."""
    with open_client(stack, region, usage) as client:
        result = client.run_command(DoctorResult, "doctor")
    emit_result(result, as_json, show_checks, exit_status=0 if result.ok else 1)


def show_checks(console: Console, result: DoctorResult) -> None:
    table = create_table("", "Check", "Finding")
    for check in result.checks:
        mark = Text("ok", "green") if check.ok else Text("FAIL", "bold red")
        if check.skipped:
            mark = Text("skip", "dim")
        table.add_row(mark, check.name, check.detail)
    console.print(table, "", sep="")
    failed = [check for check in result.checks if not (check.ok or check.skipped)]
    skipped = sum(check.skipped for check in result.checks)
    for check in failed:
        if check.remedy:
            print_line(console, check.remedy, label=f"To mend {check.name}:", style="bold")
    if failed:
        skipped_suffix = f", and {skipped} could not be made" if skipped else ""
        print_line(
            console,
            f"{len(failed)} of {len(result.checks)} checks failed{skipped_suffix}.",
            style="red",
        )
    else:
        print_line(console, "Every check passed.", style="green")
    show_advice(console, result)
