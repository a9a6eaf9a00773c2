"""What is paid, written off and open, as sums of rows that are only ever appended."""

import psycopg2
import pytest

from tests.explain.seed_data import add_legacy_charge, add_tagged_charge


def list_movements(environment):
    rows = environment.execute_sql(
        "SELECT customer_id, kind, amount_cents FROM billonce.movements ORDER BY id"
    )
    return [tuple(row) for row in rows]


def get_balances(environment):
    columns = "customer_id, paid_cents, written_off_cents, open_cents"
    return {
        name: tuple(rest)
        for name, *rest in environment.execute_sql(f"SELECT {columns} FROM billonce.balances")
    }


def test_each_bill_is_paid_written_off_or_open(environment):
    for name in ("open", "lost", "wire"):
        environment.stripe.add_customer(f"cus_{name}", None)
    add_legacy_charge(environment, "early", 500)
    charged_at = environment.clock()
    environment.clock.advance(hours=5)
    environment.add_approved_usage(
        {"card": 100, "open": 200, "lost": 300, "wire": 400, "early": 500, "tiny": 9}
    )
    environment.run_billing()
    environment.run_action("void", customer_id="lost")
    environment.run_action("void", customer_id="wire", paid_elsewhere=True)
    environment.restate_usage("card", 150)
    environment.run_billing()

    assert get_balances(environment) == {
        "card": (100, 0, 0),
        "open": (0, 0, 200),
        "lost": (0, 300, 0),
        "wire": (400, 0, 0),
        "early": (500, 0, 0),
        "tiny": (0, 0, 0),
    }
    payments = environment.execute_sql(
        "SELECT * FROM billonce.movements WHERE kind = 'payment' ORDER BY id"
    )
    assert [row.reference for row in payments] == [
        each.id for each in environment.stripe.payments()
    ]
    assert [row.occurred_at for row in payments] == [charged_at, environment.clock()]


def test_a_payment_that_is_found_later_reverses_a_write_off(environment):
    environment.stripe.add_customer("cus_a", None)
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    environment.run_action("void", customer_id="a")
    add_tagged_charge(environment, "a", 4900)
    environment.run_billing()
    assert list_movements(environment) == [
        ("a", "write_off", 4900),
        ("a", "write_off", -4900),
        ("a", "payment", 4900),
    ]


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM billonce.movements", "UPDATE billonce.movements SET amount_cents = 1"],
)
def test_a_movement_is_never_changed(environment, statement):
    with pytest.raises(psycopg2.errors.CheckViolation):
        environment.execute_sql(statement)
