"""What `void` says that it wrote off, and correcting a write-off to paid elsewhere."""

import pytest

from billonce.model.errors import Refused
from billonce.model.results.story import CustomerStatus
from billonce_cli.explain.customer_history_view import show_customer_history
from billonce_cli.output import emit_result
from tests.billing.test_movements import get_balances, list_movements
from tests.environment import PERIOD
from tests.explain.seed_data import add_legacy_charge, summarize_differences

CORRECTED = [("a", "write_off", 4900), ("a", "write_off", -4900), ("a", "outside_payment", 4900)]


@pytest.fixture
def declined(environment):
    environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900, "b": 5100})
    environment.run_billing()
    return environment


@pytest.mark.parametrize(("currency", "shown"), [("usd", "$1,234.50"), ("jpy", "¥123,450")])
def test_void_shows_the_amount(environment, currency, shown):
    environment.stripe.add_customer("cus_a", None)
    environment.add_approved_usage({"a": 123_450}, currency=currency)
    environment.run_billing()
    result = environment.run_action("void", customer_id="a")
    assert result["message"] == f"Voided a in {PERIOD} as written off: {shown}."
    assert (result["amount_cents"], result["currency"]) == (123_450, currency)


@pytest.mark.parametrize("cents", [19.5, -2000])
def test_a_bill_with_no_valid_amount_writes_off_nothing(environment, cents):
    environment.add_usage({"a": cents})
    environment.add_approved_usage({"b": 4900})
    environment.run_billing()
    for paid_elsewhere in (False, True):
        result = environment.run_action("void", customer_id="a", paid_elsewhere=paid_elsewhere)
        assert result["amount_cents"] == 0
        assert result["message"].endswith("It had no valid amount to record.")
    assert list_movements(environment) == [("b", "payment", 4900)]


@pytest.mark.parametrize(
    ("command", "arguments"), [("void", {"customer_id": "a"}), ("close", {"write_off": True})]
)
def test_a_write_off_is_corrected_by_appending_movements(declined, command, arguments):
    environment = declined
    environment.run_action(command, **arguments)
    environment.restate_usage("a", 9999)
    environment.clock.advance(days=40)
    result = environment.run_action("void", customer_id="a", paid_elsewhere=True, reason="Wire 17.")

    assert result["message"].endswith("from written off to paid elsewhere: $49.00.")
    assert list_movements(environment)[1:] == CORRECTED
    assert get_balances(environment)["a"] == (4900, 0, 0)
    story = environment.run_command("status", customer="a")
    assert [row["reference"] for row in story["movements"]] == ["Checked.", "Wire 17.", "Wire 17."]
    assert story["movements"][-1]["occurred_at"] == environment.clock().isoformat()
    assert (story["events"][-1]["action"], story["events"][-1]["detail"]) == ("void", "Wire 17.")
    assert environment.run_command("status", period=PERIOD)["counts"] == {"paid": 1, "void": 1}
    environment.run_sweep()
    assert environment.get_paid_amounts() == {"b": 5100}


def test_a_correction_is_neither_repeated_nor_undone(declined):
    declined.run_action("void", customer_id="a")
    for _ in range(2):
        declined.run_action("void", customer_id="a", paid_elsewhere=True)
    with pytest.raises(Refused, match="is void"):
        declined.run_action("void", customer_id="a")
    assert list_movements(declined)[1:] == CORRECTED


def test_a_closed_months_debt_can_still_be_paid_elsewhere(declined):
    declined.run_action("close")
    declined.run_action("void", customer_id="a", paid_elsewhere=True)
    assert list_movements(declined)[1:] == CORRECTED[-1:]


def test_a_correction_explains_the_charge_that_paid_the_bill(declined):
    environment = declined
    environment.run_action("void", customer_id="a")
    add_legacy_charge(environment, "a", 4900)
    assert summarize_differences(environment.run_command("reconcile", period=PERIOD)) == [
        ("orphan", "a", 4900)
    ]
    environment.run_action("void", customer_id="a", paid_elsewhere=True)
    assert environment.run_command("reconcile", period=PERIOD)["is_clean"]


def test_status_shows_one_customers_movements(declined, capsys):
    environment = declined
    environment.run_action("void", customer_id="a", reason="Gone [red]\x1b.")
    environment.run_action("void", customer_id="a", paid_elsewhere=True, reason="Wire 17.")
    emit_result(
        CustomerStatus.read(environment.run_command("status", customer="a")),
        False,
        show_customer_history,
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    first = lines.index("Movements") + 3
    assert lines[first : first + 4] == [
        r"2026-11 2026-12-01 02:00 write off $49.00 Gone [red]\x1b.",
        "2026-11 2026-12-01 02:00 write off, reversed -$49.00 Wire 17.",
        "2026-11 2026-12-01 02:00 outside payment $49.00 Wire 17.",
        "",
    ]
    [payment] = environment.run_command("status", customer="b", period=PERIOD)["movements"]
    assert (payment["kind"], payment["reference"]) == (
        "payment",
        environment.stripe.payments()[0].id,
    )
    environment.add_usage({"b": 1}, "2026-10")
    assert environment.run_command("status", customer="b", period="2026-10")["movements"] == []
