import pytest

from tests.environment import PERIOD
from tests.explain.seed_data import add_legacy_charge, hold_hostile_ids


@pytest.fixture
def billed(environment):
    """Three customers, all paid."""
    environment.add_approved_usage({"ann": 4900, "bob": 7000, "cy": 12000})
    assert environment.run_billing().status == "complete"
    return environment


@pytest.fixture
def reconcile(environment):
    """Also checks that no reconciliation creates, confirms or refunds anything."""

    def run_reconcile(period=PERIOD, **arguments):
        charges, seen = environment.stripe.list_charges(), len(environment.stripe.requests)
        result = environment.run_command("reconcile", period=period, **arguments)
        assert environment.stripe.list_charges() == charges
        operations = {request.operation for request in environment.stripe.requests[seen:]}
        assert not operations & {"intent.create", "intent.confirm", "charge.create"}
        return result

    return run_reconcile


@pytest.fixture
def eventful(environment):
    """Two months. The second meets an incident, and has a record in nearly every state."""
    environment.add_approved_usage(
        {"paid": 4000, "small": 20, "credited": 3000, "jumps": 20000}, "2026-10"
    )
    environment.run_billing("2026-10")
    environment.run_command("adjust", customer_id="credited", amount_cents=-5000, reason="Outage")
    methods = {"soft": "insufficient_funds", "ach": "bank_debit", "none": None, "gone": None}
    for name, method in methods.items():
        environment.stripe.add_customer(f"cus_{name}", method)
    environment.add_approved_usage(
        {"paid": 4900, "small": 10, "credited": 3000, **dict.fromkeys(methods, 1100)}
    )
    environment.add_approved_usage({"yen": 80}, currency="jpy")
    environment.add_usage({"jumps": 200000})
    hold_hostile_ids(environment)
    alert = environment.montecarlo.open_alert(title="<b>Volume</b> anomaly")
    for _ in range(3):
        environment.clock.advance(minutes=15)
        environment.run_billing()
    environment.clock.advance(minutes=15)
    environment.montecarlo.resolve_alert(alert)
    environment.clock.advance(minutes=15)
    environment.run_billing()
    environment.clock.advance(minutes=15)
    environment.run_command("void", period=PERIOD, customer_id="gone", reason="Account closed")
    environment.stripe.refund(environment.read_record("paid").charge_id, 900)
    add_legacy_charge(environment, "paid", 4900)
    environment.run_command("reconcile", period=PERIOD)
    return environment
