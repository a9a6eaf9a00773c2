import subprocess
import sys
from importlib.metadata import version

import pytest
import typer

from billonce.admin.commands import execute
from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce_cli.amounts import parse_totals
from billonce_cli.app import app
from billonce_cli.failures import report_failure
from billonce_cli.output import create_console
from billonce_sandbox.postgres import find_free_port


def assert_one_line(finished, status, cause):
    assert (finished.status, finished.out) == (status, "")
    assert len(finished.err.splitlines()) == 1
    assert cause in finished.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run", "DATABASE_URL is not set"),
        ("run --period 2026-13", "'2026-13' is not a period"),
        ("run --perod 2026-11", "--period"),
        ("bill", "No such command"),
        ("void --customer a --reason gone", "--period"),
        ("approve --expected-total 49.00", "write 4900"),
        ("adjust --customer a --amount 1e3 --reason typo", "not a whole number"),
        ("adjust --customer a --reason typo", "--from-drift"),
        ("run --dry-run", "`billonce plan`"),
        ("run --stack billing --usage usage.csv", "Leave out --usage or --stack"),
        ("run --region eu-west-1", "Add --stack"),
        ("mint --lifetime soon", "not a duration"),
        ("revoke vault_key_pasted_by_mistake", "not a key's id"),
        ("demo --period 2026-01", "Add --usage"),
        ("demo --usage s3://bucket/usage.csv", "only this machine's files"),
        ("demo --report no/such/folder.html", "--report"),
    ],
)
def test_a_bad_call_gets_one_line(bare, arguments, cause):
    assert_one_line(bare(*arguments.split()), 2, cause)


@pytest.mark.parametrize("arguments", ["run --period 11-2026", "run --nonsense", "migrate"])
def test_with_json_an_error_is_the_one_document(bare, arguments):
    failed = bare(*arguments.split(), "--json")
    assert failed.status == failed.json["exit_status"] == 2
    assert failed.json["error"] in failed.err


def test_a_wrong_set_up_gets_one_line_and_no_payment(
    billonce, environment, month, empty_database_url
):
    environment.add_approved_usage(2, month)
    environment.execute_sql(
        "CREATE TABLE no_amounts AS"
        " SELECT customer_id, stripe_customer_id, billing_period FROM usage_events_daily"
    )
    down = environment.url.rpartition(":")[0] + f":{find_free_port()}/billing"
    for arguments, env, status, cause in [
        (["--usage", "no_such_table"], {}, 2, "no_such_table"),
        (["--usage", "no_amounts"], {}, 2, "amount_cents"),
        (["--period", str(Period.parse(month).next.next)], {}, 2, "has not ended"),
        ([], {"STRIPE_SECRET_KEY": ""}, 2, "STRIPE_SECRET_KEY is not set"),
        ([], {"MCD_DEFAULT_API_ID": ""}, 2, "BILLONCE_GATE=none"),
        ([], {"BILLONCE_RATE": "fast"}, 2, "BILLONCE_RATE"),
        ([], {"DATABASE_URL": down}, 1, "refused"),
        ([], {"DATABASE_URL": empty_database_url}, 1, "billonce migrate"),
    ]:
        assert_one_line(billonce("run", *arguments, **env), status, cause)
    assert environment.stripe.list_charges() == []


@pytest.mark.parametrize(
    "texts", [["49.00"], ["4,900"], ["$49"], ["4_900"], [""], ["٤٩"], ["xyz=5"], ["1", "usd=2"]]
)
def test_a_total_is_never_guessed(texts):
    with pytest.raises(BadInput):
        parse_totals(texts)


def test_an_unexpected_error_says_where_and_quotes_nothing(capsys):
    try:
        parse_totals([b"sk_live_secret"])
    except TypeError as error:
        error.args = ("sk_live_secret",)
        assert report_failure(error, as_json=False) == 1
    line = capsys.readouterr().err
    assert "TypeError at billonce_cli/amounts.py" in line
    assert "sk_live" not in line


def test_every_command_with_a_result_takes_json():
    commands = typer.main.get_command(app).commands
    # It has no result: it prints instructions, and serves.
    del commands["sandbox"]
    for name, command in commands.items():
        assert any("--json" in parameter.opts for parameter in command.params), name


def test_start_up_loads_nothing_heavy():
    code = "import sys, billonce_cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"stripe", "boto3", "psycopg2", "requests", "pygal", "jinja2"} & set(loaded)


def test_ctrl_c_during_the_imports_gets_one_line(bare, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import signal, sys\n"
        "sys.addaudithook(lambda event, about: event == 'import' and about[0] == 'typer'"
        " and signal.raise_signal(signal.SIGINT))\n"
    )
    assert_one_line(bare("run", PYTHONPATH=str(tmp_path)), 3, "Interrupted")


def test_the_version_is_the_packages(bare):
    shown = bare("--version")
    assert (shown.status, shown.out) == (0, f"billonce {version('billonce')}\n")


@pytest.mark.parametrize(
    ("name", "arguments", "option"),
    [
        ("retry", {"customer_id": ""}, "--customer"),
        ("adjust", {"customer_id": "a", "amount_cents": 10**16, "reason": "x"}, "--amount"),
        ("waive", {"alert_id": "", "until": "2026-12-05", "reason": "x"}, "ALERT"),
        ("approve", {"period": "2026-11", "expected_totals": {"usd": 10**16}}, "--expected-total"),
    ],
)
def test_an_error_names_the_option_as_it_is_typed(name, arguments, option):
    with pytest.raises(BadInput, match=f"^{option} is not valid"):
        execute(None, name, arguments)


def test_a_pipe_is_wide_unless_columns_is_set(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    assert create_console().width >= 160
    monkeypatch.setenv("COLUMNS", "110")
    assert create_console().width == 110
