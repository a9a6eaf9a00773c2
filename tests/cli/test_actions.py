import json
import signal

import pytest
import stripe

from billonce.model.period import Period
from billonce_cli.client import Client
from billonce_cli.output import Notes


def test_holds_are_released_or_voided(billonce, environment, month):
    environment.add_approved_usage({"a": 4900, "b": 1000}, month)
    environment.add_usage({"a": 5900, "b": 2000}, month)
    environment.run_billing(month)
    about = ("--period", month, "--reason", "Checked")

    assert billonce("release", *about, "--hold", "jump").status == 2
    assert billonce("release", *about, "--customer", "a", "--amount", "5000").status == 0
    voided = billonce("void", *about, "--customer", "b", "--paid-elsewhere", "--yes", "--json")
    assert voided.json["reason"] == "paid_elsewhere"

    assert environment.run_billing(month).status == "complete"
    assert environment.get_paid_amounts(month) == {"a": 5000}
    [(actor,)] = environment.execute_sql(
        "SELECT actor FROM billonce.audit_log WHERE action = 'void'"
    )
    assert "@" in actor


def test_retry_tries_one_customer_now(billonce, environment, month):
    cards = {
        name: environment.stripe.add_customer(f"cus_{name}", "insufficient_funds") for name in "ab"
    }
    environment.add_approved_usage({"a": 4900, "b": 1000}, month)
    environment.run_billing(month)
    assert "a is declined (insufficient_funds)" in billonce("retry", "--customer", "a").out

    environment.run_command("pause", reason="Checking")
    paused = billonce("retry", "--customer", "a", "--again").out
    assert "a was not tried" in paused and "insufficient" not in paused
    environment.run_command("resume", reason="Checked")

    for card in cards.values():
        environment.stripe.set_behaviour(card, "ok")
    retried = billonce("retry", "--customer", "a", "--json")
    assert (retried.status, retried.json["customer"]["state"]) == (0, "paid")
    assert environment.get_paid_amounts(month) == {"a": 4900}


def test_adjustments_are_made_once_and_only_after_a_yes(billonce, environment, month):
    environment.add_approved_usage({"a": 4900, "b": 1000}, month)
    environment.run_billing(month)
    environment.restate_usage("a", 4000, month)
    drift = ("adjust", "--from-drift", "--reason", "Restated")

    def list_adjustments():
        return environment.execute_sql(
            "SELECT customer_id, amount_cents FROM billonce.adjustments ORDER BY 1"
        )

    declined = billonce.run_with_tty_input("n", *drift)
    assert (declined.status, "-$9.00" in declined.out, list_adjustments()) == (3, True, [])
    assert billonce(*drift, "--yes", "--json").json["to_period"] == str(Period.parse(month).next)
    assert billonce(*drift).status == 0
    assert billonce("adjust", "--customer", "b", "--amount", "-250", "--reason", "Late").status == 0
    assert list_adjustments() == [("a", -900), ("b", -250)]


def test_pause_resume_waive_and_close(billonce, environment, month):
    owed = environment.add_approved_usage(1, month)
    alert = environment.montecarlo.open_alert()
    until = f"{Period.parse(month).next.next}-02"

    waive = ("waive", "--until", until, "--reason", "Stale")
    assert billonce(*waive, "https://montecarlo.example/monitors").status == 2
    assert billonce(*waive, f"https://montecarlo.example/alerts/{alert}?tab=1").status == 0
    assert billonce("pause", "--reason", "Checking").status == 0
    assert environment.run_billing(month).cause == "paused"
    assert billonce("resume", "--reason", "Checked").status == 0
    assert environment.run_billing(month).status == "complete"

    assert (
        billonce.run_with_tty_input("yes", "close", "--period", month, "--reason", "Booked").status
        == 0
    )
    environment.add_usage({"late": 700}, month)
    assert billonce("run").status == 2
    assert environment.get_paid_amounts(month) == owed
    refused = billonce("mint")
    assert (refused.status, refused.out, "is closed" in refused.err) == (2, "", True)


def test_close_says_what_stays_owed_or_is_written_off(billonce, environment, month):
    environment.stripe.add_customer("cus_soft", "insufficient_funds")
    environment.stripe.add_customer("cus_yen", None)
    environment.add_approved_usage({"paid": 4900, "soft": 1000}, month)
    environment.add_approved_usage({"yen": 80}, month, currency="jpy")
    environment.run_billing(month)
    close = ("close", "--period", month, "--reason", "Booked")

    unanswered = billonce(*close)
    assert (unanswered.status, "--yes" in unanswered.err) == (2, True)
    assert "2 declined or failed bills (¥80 and $10.00) will stay owed" in unanswered.err

    closed = billonce.run_with_tty_input("y", *close, "--write-off", "--json")
    assert "write off 2 unpaid bills (¥80 and $10.00)?" in closed.err
    assert "Wrote off 2 unpaid bills (¥80 and $10.00)." in closed.json["message"]
    assert closed.json["written_off"] == {"count": 2, "totals": {"jpy": 80, "usd": 1000}}


def test_a_key_is_minted_where_there_is_no_ledger(billonce, environment):
    environment.execute_sql("DROP SCHEMA billonce CASCADE")
    billonce.secrets.remove("vault_key_")
    assert billonce("mint").out.startswith("vault_key_")


def test_a_script_is_capped_by_a_minted_key_and_the_proxy(billonce, environment, month):
    environment.approve_budget(1000, month)
    with billonce.start("mint", "--label", "old script") as minting:
        out, err = minting.communicate()
    key = out.strip()
    assert (key in err, "$11.00" in err) == (False, True)

    with billonce.start("proxy", "--port", "0", "--json") as proxy:
        lines = [*iter(lambda: proxy.stdout.readline() or "}\n", "}\n"), "}"]
        script = stripe.StripeClient(key, base_addresses={"api": json.loads("".join(lines))["url"]})
        charge = {"amount": 800, "currency": "usd", "customer": "cus_a"}
        script.v1.charges.create(charge)
        with pytest.raises(stripe.CardError) as refusal:
            script.v1.charges.create(charge)
        assert refusal.value.code == "spend_cap_exceeded"

        [(key_id,)] = environment.execute_sql("SELECT id FROM billonce_vault.keys")
        assert billonce("revoke", key_id).status == 0
        with pytest.raises(stripe.AuthenticationError):
            script.v1.charges.create(charge | {"amount": 100})

        proxy.send_signal(signal.SIGINT)
        assert billonce.finish(proxy).status == 0
    assert [payment.amount for payment in environment.stripe.payments()] == [800]


def test_a_next_step_goes_to_the_same_stack():
    class Stack:
        def execute(self, name, arguments):
            return {"next_step": "Run `billonce doctor`, or `billonce pause --stack prod`."}

    result = Client(Stack(), {"--stack": "prod", "--region": "eu-west-1"}).run_command(
        Notes, "status"
    )
    assert result.next_step == (
        "Run `billonce doctor --stack prod --region eu-west-1`,"
        " or `billonce pause --stack prod --region eu-west-1`."
    )
