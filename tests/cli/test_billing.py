import os
import signal
import threading

import pytest

HEADER = "customer_id,stripe_customer_id,billing_period,amount_cents\n"


def test_a_file_is_billed_by_following_the_next_steps(
    billonce, environment, month, empty_database_url
):
    environment.env["DATABASE_URL"] = empty_database_url
    rows = f"a,cus_a,{month},4900\nb,cus_b,{month},1250\n"
    (billonce.directory / "my usage.csv").write_text(HEADER + rows)
    usage = ("--usage", "my usage.csv")
    assert billonce("migrate", "--json").json["applied"]

    stopped = billonce("run", *usage)
    assert (stopped.status, environment.get_paid_amounts(month)) == (3, {})
    assert f"`billonce approve --period {month} --usage 'my usage.csv'`" in stopped.out

    approved = billonce("approve", *usage, "--yes", "--json")
    assert approved.json["budgets"]["usd"]["expected_cents"] == 6150
    assert "$61.50" in approved.err

    billed = billonce("run", *usage, "--json")
    assert (billed.status, billed.err) == (0, "")
    assert billed.json["status"] == "complete"
    assert billed.json["counts"] == {"paid": 2}
    assert billed.json["totals"] == {"usd": {"planned": 6150, "paid": 6150}}
    assert billed.json["warnings"] == []
    assert environment.get_paid_amounts(month) == {"a": 4900, "b": 1250}


def list_approvals(environment):
    return environment.execute_sql(
        "SELECT currency, expected_cents FROM billonce_vault.approvals ORDER BY 1"
    )


def test_approve_never_assumes_yes(billonce, environment, month):
    environment.add_usage(2, month)
    unattended = billonce("approve")
    assert (unattended.status, "--yes" in unattended.err) == (2, True)
    assert billonce.run_with_tty_input("", "approve").status == 3
    assert list_approvals(environment) == []


def test_approve_takes_the_total_that_it_showed(billonce, environment, month):
    environment.add_usage({"a": 4900}, month)
    with billonce.start_with_tty("approve") as (process, keyboard):
        question = ""
        while not question.endswith("[y/N] "):
            question += process.stderr.read(1) or pytest.fail(f"No question came: {question}")
        environment.restate_usage("a", 490_000, month)
        os.write(keyboard, b"y\n")
        assert billonce.finish(process).status == 0
    assert f"Approve $49.00 for {month}?" in question
    assert list_approvals(environment) == [("usd", 4900)]


def test_expected_totals_need_no_usage_and_no_answer(billonce, environment):
    done = billonce("approve", "--expected-total", "4900", "--expected-total", "JPY=80")
    assert (done.status, "¥80" in done.out) == (0, True)
    assert list_approvals(environment) == [("jpy", 80), ("usd", 4900)]


def test_a_live_key_needs_the_live_option(billonce, environment, month):
    environment.stripe.secret_key = environment.env["STRIPE_SECRET_KEY"] = "sk_live_simulated"
    billonce.secrets.append("sk_live_simulated")
    owed = environment.add_approved_usage(1, month)
    refused = billonce("run")
    assert (refused.status, "--live" in refused.err, environment.stripe.requests) == (2, True, [])
    assert billonce("run", "--live").status == 0
    assert environment.get_paid_amounts(month) == owed


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_run_with_every_payment_recorded(billonce, environment, month, stop):
    owed = environment.add_approved_usage(40, month)
    confirming, signalled = threading.Event(), threading.Event()

    def hold_confirms(request):
        if request.operation == "intent.confirm":
            confirming.set()
            signalled.wait(120)

    environment.stripe.before_request = hold_confirms
    with billonce.start("run", "--json", BILLONCE_RATE="2") as process:
        assert confirming.wait(120)
        process.send_signal(stop)
        signalled.set()
        stopped = billonce.finish(process)

    assert (stopped.status, stopped.json["cause"]) == (3, "interrupted")
    assert "billonce run" in stopped.json["next_step"]
    assert "confirming" not in stopped.json["counts"]
    assert 0 < stopped.json["counts"]["paid"] == len(environment.get_paid_amounts(month)) < 40
    assert environment.run_billing(month).status == "complete"
    assert environment.get_paid_amounts(month) == owed


def test_a_run_that_completes_warns_of_a_difference(billonce, environment, month):
    environment.add_approved_usage(1, month)
    environment.stripe.add_charge("cus_stranger", 700, description=f"Billing for {month}")
    done = billonce("run", "--json")
    assert done.status == 0
    assert f"billonce reconcile --period {month}" in done.json["warnings"][-1]


def test_a_failed_reconciliation_does_not_hide_the_result(billonce, environment, month):
    environment.add_approved_usage(1, month)
    environment.execute_sql("ALTER TABLE billonce.reconciliations RENAME TO mislaid")
    done = billonce("run", "--json")
    assert (done.status, done.json["counts"]) == (0, {"paid": 1})
    assert "was not reconciled" in done.json["warnings"][-1]


def test_users_text_is_neither_markup_nor_an_escape(billonce, environment, month):
    environment.add_approved_usage(1, month)
    environment.montecarlo.open_alert(title="[red]late[/oops] :smile:")
    halted = billonce("run")
    assert (halted.status, "[red]late[/oops] :smile:" in halted.out) == (3, True)
    assert "Next:" in halted.out

    environment.run_command("pause", reason="\x1b]0;title\x07 \x9b2J \u202e")
    paused = billonce("run")
    assert r"\x1b]0;title\x07 \x9b2J \u202e" in paused.out
    assert paused.out.replace("\n", "").isprintable()


def test_an_ascii_terminal_still_gets_the_result(billonce, environment, month):
    environment.add_approved_usage({"a": 80}, month, "jpy")
    done = billonce("run", PYTHONIOENCODING="ascii")
    assert (done.status, r"\xa580" in done.out) == (0, True)


def test_a_terminal_gets_a_progress_bar_on_stderr(billonce, environment, month):
    environment.add_approved_usage(3, month)
    done = billonce("run", "--json", TTY_COMPATIBLE="1", TTY_INTERACTIVE="1", TERM="xterm")
    assert done.json["counts"] == {"paid": 3}
    assert "━" in done.err


def test_doctor_fails_with_a_remedy(billonce, environment, month):
    environment.add_usage(1, month)
    assert billonce("doctor", "--json").json["ok"]
    broken = billonce("doctor", "--usage", "no_such_table")
    assert (broken.status, "FAIL" in broken.out, "To mend" in broken.out) == (1, True, True)
