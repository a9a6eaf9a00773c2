"""A usage table with a row for each product or day."""

from decimal import Decimal

import pytest

from billonce.model.lines import Line
from billonce.model.period import Period
from billonce.services.usage import UsageSource
from tests.environment import PERIOD


@pytest.fixture
def environment(environment):
    environment.execute_sql(
        "ALTER TABLE usage_events_daily"
        " ADD product text, ADD line_description text, ADD quantity text, ADD terms text"
    )
    environment.env["BILLONCE_LINE_COLUMNS"] = "product"
    return environment


def add_usage_row(environment, customer_id, product, cents, **more):
    row = {"customer_id": customer_id, "stripe_customer_id": f"cus_{customer_id}"}
    row |= {"billing_period": PERIOD, "product": product, "amount_cents": cents} | more
    environment.execute_sql(
        f"INSERT INTO usage_events_daily ({', '.join(row)}) VALUES %s", tuple(row.values())
    )


def update_usage_rows(environment, product, assignments):
    environment.execute_sql(
        f"UPDATE usage_events_daily SET {assignments} WHERE product = %s", product
    )


def approve_and_run(environment, cents):
    environment.approve_budget(cents)
    return environment.run_billing()


def get_bill_lines(environment, customer_id):
    with environment.open_app() as app:
        return app.ledger.lines.list_lines(Period.parse(PERIOD), customer_id)


def test_lines_are_summed_and_one_may_be_a_credit(environment):
    add_usage_row(environment, "ann", "seats", 3000, quantity="3")
    add_usage_row(environment, "ann", "api", 3000, quantity="0.1", line_description="Calls")
    add_usage_row(environment, "ann", "batch", 500, quantity="0.2", line_description="Calls")
    add_usage_row(environment, "ann", "outage", -1000)
    add_usage_row(environment, "ann", None, 70)
    add_usage_row(environment, "bob", "seats", 1000)
    result = approve_and_run(environment, 6570)
    assert (result.status, list(result.warnings)) == ("complete", [])
    assert environment.get_paid_amounts() == {"ann": 5570, "bob": 1000}
    assert get_bill_lines(environment, "ann") == [
        Line("Calls", 3500, Decimal("0.3")),
        Line("Usage", 70),
        Line("outage", -1000),
        Line("seats", 3000, Decimal(3)),
    ]
    assert get_bill_lines(environment, "nobody") == []


def test_daily_rows_are_one_line_for_each_product(environment):
    environment.env["BILLONCE_LINE_COLUMNS"] = "product,billing_period"
    for day in range(1, 31):
        add_usage_row(
            environment, "ann", "api", 100, billing_period=f"2026-11-{day:02d}", quantity="2"
        )
    add_usage_row(environment, "ann", "api", 100, billing_period="2026-12-01")
    add_usage_row(environment, "ann", "disk", 50, billing_period="2026-11-01", quantity="1")
    add_usage_row(environment, "ann", "disk", 50, billing_period="2026-11-02")
    approve_and_run(environment, 3100)
    assert environment.get_paid_amounts() == {"ann": 3100}
    assert get_bill_lines(environment, "ann") == [Line("api", 3000, Decimal(60)), Line("disk", 100)]


def test_a_repeated_line_counts_once(environment):
    for tier in ("old", "new"):
        add_usage_row(environment, "ann", "api", 1000, tier=tier, quantity="1")
    add_usage_row(environment, "ann", "seats", 1000, billing_period="2026-11-30")
    [warning] = approve_and_run(environment, 2000).warnings
    assert environment.get_paid_amounts() == {"ann": 2000}
    assert warning.startswith("1 customer has repeated rows")
    assert "differ in 'tier'." in warning
    assert get_bill_lines(environment, "ann")[0] == Line("api", 1000, Decimal(1))


@pytest.mark.parametrize(
    ("product", "cents", "more", "hold", "words"),
    [
        ("api", 1200, {}, "conflicting_rows", "line 'api' have different amounts: $10.00 and $12"),
        ("api", 1000, {"billing_period": "2026-11-02"}, "conflicting_rows", "different dates"),
        ("api", 1000, {"quantity": "2"}, "conflicting_rows", "quantities: none and '2'"),
        ("api", 1000, {"line_description": "API"}, "conflicting_rows", "different descriptions"),
        ("disk", 5, {"currency": "eur"}, "conflicting_rows", "different currencies"),
        ("disk", 5, {"stripe_customer_id": "cus_x"}, "conflicting_rows", "Stripe customers"),
        ("disk", 5, {"terms": "Net 30"}, "conflicting_rows", "different terms: none and 'net30'"),
        (None, 3000, {}, "conflicting_rows", "as a subtotal does"),
        ("disk", 5, {"quantity": "many"}, "bad_row", "column quantity: 'many'"),
        ("disk", None, {}, "bad_row", "column amount_cents: the value is missing"),
        ("disk", 2**63 - 1, {}, "bad_row", "too large to add up"),
        ("outage", -3001, {}, "invalid_amount", "cannot charge -$0.01"),
    ],
)
def test_what_holds_a_bill_with_lines(environment, product, cents, more, hold, words):
    environment.env["BILLONCE_TERMS_COLUMN"] = "terms"
    add_usage_row(environment, "bob", "api", 900)
    add_usage_row(environment, "ann", "api", 1000)
    add_usage_row(environment, "ann", "seats", 2000)
    add_usage_row(environment, "ann", product, cents, **more)
    approve_and_run(environment, 900)
    assert environment.get_paid_amounts() == {"bob": 900}
    assert environment.read_record("ann").reason == hold
    assert words in environment.read_record("ann").detail
    assert bool(get_bill_lines(environment, "ann")) == (hold == "invalid_amount")


def test_lines_follow_the_source_until_the_bill_is_paid(environment):
    def get_row_versions():
        return dict(
            environment.execute_sql("SELECT description, xmin::text FROM billonce.bill_lines")
        )

    for product in ("api", "disk", "seats"):
        add_usage_row(environment, "ann", product, 1000, quantity="1.0")
    assert environment.run_billing().status == "needs_approval"
    before = get_row_versions()
    environment.run_billing()
    assert get_row_versions() == before

    update_usage_rows(environment, "api", "quantity = '2'")
    update_usage_rows(environment, "disk", "product = 'storage'")
    approve_and_run(environment, 3000)
    billed = [Line("api", 1000, 2), Line("seats", 1000, 1), Line("storage", 1000, 1)]
    assert get_bill_lines(environment, "ann") == billed
    assert get_row_versions()["seats"] == before["seats"]

    update_usage_rows(environment, "api", "amount_cents = 1500")
    environment.run_billing()
    assert (environment.get_paid_amounts(), environment.read_record("ann").drift_cents) == (
        {"ann": 3000},
        500,
    )
    assert get_bill_lines(environment, "ann") == billed
    planned = environment.run_command("plan", period=PERIOD, customer="ann")["customer"]
    assert [line["amount_cents"] for line in planned["lines"]] == [1000] * 3


def test_a_declined_bill_keeps_its_lines_until_its_amount_changes(environment):
    environment.stripe.add_customer("cus_ann", "insufficient_funds")
    add_usage_row(environment, "ann", "api", 1000)
    add_usage_row(environment, "ann", "seats", 2000)
    approve_and_run(environment, 3000)
    update_usage_rows(environment, "api", "product = 'calls'")
    environment.run_billing()
    assert get_bill_lines(environment, "ann") == [Line("api", 1000), Line("seats", 2000)]
    update_usage_rows(environment, "calls", "amount_cents = 900")
    environment.run_billing()
    assert get_bill_lines(environment, "ann") == [Line("calls", 900), Line("seats", 2000)]


def test_a_bill_whose_rows_vanish_keeps_its_lines_with_its_debt(environment):
    environment.stripe.add_customer("cus_ann", "insufficient_funds")
    add_usage_row(environment, "ann", "api", 1000)
    add_usage_row(environment, "bob", "api", 1000)
    approve_and_run(environment, 2000)
    environment.execute_sql("DELETE FROM usage_events_daily WHERE customer_id = 'ann'")
    environment.run_billing()
    assert environment.read_record("ann").reason == "usage_missing"
    assert get_bill_lines(environment, "ann") == [Line("api", 1000)]


def test_a_stated_amount_has_no_lines(environment):
    add_usage_row(environment, "ann", "api", 1000)
    add_usage_row(environment, "ann", "outage", -5000)
    environment.run_billing()
    environment.run_action("release", customer_id="ann", amount_cents=700)
    approve_and_run(environment, 700)
    assert (environment.get_paid_amounts(), get_bill_lines(environment, "ann")) == (
        {"ann": 700},
        [],
    )


def test_a_release_does_not_cover_what_lines_then_add_up_to(environment):
    del environment.env["BILLONCE_LINE_COLUMNS"]
    environment.add_approved_usage({"ann": 4000}, "2026-10")
    environment.run_billing("2026-10")
    add_usage_row(environment, "ann", "api", 30000)
    add_usage_row(environment, "ann", "seats", 30000)
    environment.run_billing()
    environment.run_action("release", customer_id="ann")
    environment.env["BILLONCE_LINE_COLUMNS"] = "product"
    approve_and_run(environment, 60000)
    assert (environment.get_paid_amounts(), environment.read_record("ann").reason) == ({}, "jump")


def test_lines_go_with_the_setting(environment):
    add_usage_row(environment, "ann", "api", 1000)
    environment.run_billing()
    assert get_bill_lines(environment, "ann")
    del environment.env["BILLONCE_LINE_COLUMNS"]
    approve_and_run(environment, 1000)
    assert (environment.get_paid_amounts(), get_bill_lines(environment, "ann")) == (
        {"ann": 1000},
        [],
    )


def test_without_the_setting_it_is_suggested(environment):
    del environment.env["BILLONCE_LINE_COLUMNS"]
    add_usage_row(environment, "ann", "api", 1000)
    add_usage_row(environment, "ann", "seats", 2000)
    for tier in ("old", "new"):
        add_usage_row(environment, "bob", "api", 900, tier=tier)
    plan = environment.run_command("plan", period=PERIOD)
    warning = approve_and_run(environment, 900).warnings[0]
    detail = environment.read_record("ann").detail
    assert environment.get_paid_amounts() == {"bob": 900}
    assert (plan["holds"][0]["detail"], plan["warnings"][0]) == (detail, warning)
    assert "differ in 'product'. " in detail
    assert "differ in 'tier'. " in warning
    assert all(text.endswith("BILLONCE_LINE_COLUMNS.") for text in (detail, warning))


def test_a_source_without_repeats_is_read_once(environment, monkeypatch):
    asked = []
    monkeypatch.setattr(UsageSource, "find_differing_columns", lambda *given: asked.append(given))
    add_usage_row(environment, "ann", "api", 1000)
    add_usage_row(environment, "ann", "seats", 2000)
    add_usage_row(environment, "bob", "api", None)
    approve_and_run(environment, 3000)
    assert (environment.get_paid_amounts(), asked) == ({"ann": 3000}, [])
