"""A payer is never asked for more than its usage, whatever the usage table calls its customers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from billonce.model import transitions
from billonce.model.errors import BadInput, Refused
from billonce.model.period import Period
from billonce.model.result import Cause
from tests.environment import PERIOD
from tests.invoicing import list_differences

OCTOBER, DECEMBER = "2026-10", "2026-12"
OTHER = {"other": 900_000}


def add_row(environment, customer_id, cents, payer="cus_north", period=PERIOD):
    environment.execute_sql(
        "INSERT INTO usage_events_daily VALUES (%s, %s, %s, %s)", customer_id, payer, period, cents
    )


def delete_rows(environment, customer_id, period=PERIOD):
    environment.execute_sql(
        "DELETE FROM usage_events_daily WHERE customer_id = %s AND billing_period = %s",
        *(customer_id, period),
    )


def get_holds(environment, period=PERIOD):
    return dict(
        environment.execute_sql(
            "SELECT customer_id, reason FROM billonce.billing_records"
            " WHERE period = %s AND state = 'held'",
            period,
        )
    )


def get_collected_cents(environment, period=PERIOD):
    [(cents,)] = environment.execute_sql(
        "SELECT sum(collected_cents) FROM billonce_reporting.bills"
        " WHERE period = %s AND customer_id <> 'other'",
        period,
    )
    return cents


def rename_customer(environment, old_id, new_id, **options):
    return environment.run_command(
        "rename", old_id=old_id, new_id=new_id, reason="Same.", **options
    )


def run_after_retry_delay(environment, period=PERIOD):
    environment.clock.advance(days=8)
    return environment.run_billing(period)


def start_december(environment):
    environment.clock.advance(days=31)
    environment.add_approved_usage(OTHER, DECEMBER)


@pytest.fixture
def billed_in_october(environment):
    environment.add_approved_usage({"north": 12_000} | OTHER, OCTOBER)
    assert environment.run_billing(OCTOBER).cause is None
    environment.add_approved_usage(OTHER)


@pytest.fixture
def paid(environment):
    environment.add_approved_usage({"north": 13_000} | OTHER)
    assert environment.run_billing().cause is None


@pytest.fixture
def paid_then_renamed(environment, paid):
    delete_rows(environment, "north")
    add_row(environment, "acct-77", 13_000)
    assert environment.run_billing().cause is Cause.HOLDS


@pytest.fixture
def declined(environment):
    method = environment.stripe.add_customer("cus_north", "insufficient_funds")
    environment.add_approved_usage({"north": 80_000} | OTHER)
    environment.run_billing()
    environment.stripe.set_behaviour(method, "ok")


def test_a_customer_under_both_ids_pays_once_in_every_month(environment, billed_in_october):
    for customer_id in ("north", "acct-77"):
        add_row(environment, customer_id, 13_000)
    assert environment.run_billing().cause is Cause.HOLDS
    [waiting] = environment.run_command("status", period=PERIOD)["waiting_records"]
    assert waiting["commands"][0] == "billonce rename north acct-77 --reason TEXT"
    assert environment.list_payment_amounts("cus_north") == [12_000, 13_000]

    rename_customer(environment, "north", "acct-77")
    assert (environment.run_billing().cause, list_differences(environment)) == (None, [])
    start_december(environment)
    for customer_id in ("north", "acct-77"):
        add_row(environment, customer_id, 14_000, period=DECEMBER)
    result = environment.run_billing(DECEMBER)
    assert (result.cause, result.warnings) == (None, [])
    assert environment.get_paid_amounts(DECEMBER) == {"acct-77": 14_000} | OTHER
    assert environment.list_payment_amounts("cus_north") == [12_000, 13_000, 14_000]
    history = environment.run_command("status", customer="acct-77")["records"]
    assert [record["customer_id"] for record in history] == ["north", "north", "acct-77"]


@pytest.mark.parametrize("amount", [14_000, 13_000.5])
def test_a_new_id_stays_held_whatever_happens_to_its_rows(environment, billed_in_october, amount):
    for customer_id in ("north", "acct-77"):
        add_row(environment, customer_id, 13_000)
    for cents in (13_000, amount, 13_000):
        environment.restate_usage("acct-77", cents)
        environment.run_billing()
        assert get_holds(environment) == {"acct-77": "rekeyed"}
    assert environment.list_payment_amounts("cus_north") == [12_000, 13_000]


def test_a_released_id_is_a_separate_account_from_then_on(environment, billed_in_october):
    add_row(environment, "north", 13_000)
    add_row(environment, "north-eu", 5000)
    environment.run_billing()
    environment.run_action("release", customer_id="north-eu")
    environment.restate_usage("north-eu", 5100)
    assert environment.run_billing().cause is None
    start_december(environment)
    add_row(environment, "north", 13_000, period=DECEMBER)
    add_row(environment, "north-eu", 5200, period=DECEMBER)
    assert environment.run_billing(DECEMBER).cause is None
    assert sorted(environment.list_payment_amounts("cus_north")) == [
        5100,
        5200,
        12_000,
        13_000,
        13_000,
    ]


def test_the_first_approval_lists_and_confirms_the_shared_payers(environment):
    add_row(environment, "north", 13_000)
    add_row(environment, "north-eu", 13_000)
    plan = environment.run_command("plan", period=PERIOD)
    assert [row["customer_id"] for row in plan["shared_payers"]] == ["north", "north-eu"]
    environment.approve_budget(26_000)
    environment.run_billing(customer_ids=["north"])
    assert environment.run_billing().cause is None
    assert environment.list_payment_amounts("cus_north") == [13_000, 13_000]
    assert environment.run_command("plan", period=PERIOD)["shared_payers"] == []


def test_releasing_a_paid_bills_new_id_does_not_charge_it_again(environment, paid_then_renamed):
    environment.run_action("release", customer_id="acct-77")
    assert environment.run_billing().cause is Cause.HOLDS
    assert get_holds(environment) == {"acct-77": "payer_limit"}
    environment.run_action("release", customer_id="acct-77", amount_cents=13_000)
    assert environment.run_billing().cause is Cause.HOLDS
    rename_customer(environment, "north", "acct-77")
    assert (environment.run_billing().cause, list_differences(environment)) == (None, [])
    assert (environment.list_payment_amounts("cus_north"), get_collected_cents(environment)) == (
        [13_000],
        13_000,
    )


@pytest.mark.parametrize("correction", ["row", "credit"])
def test_the_limit_lifts_once_the_paid_bill_is_accounted_for(
    environment, paid_then_renamed, correction
):
    environment.run_action("release", customer_id="acct-77")
    if correction == "row":
        add_row(environment, "north", 13_000)
    else:
        environment.run_action("adjust", customer_id="north", amount_cents=-13_000)
    assert environment.run_billing().cause is None
    assert environment.list_payment_amounts("cus_north") == [13_000, 13_000]


def test_a_new_id_cannot_be_voided_as_paid_by_the_old_ids_payment(environment, paid_then_renamed):
    with pytest.raises(Refused, match="Rename it"):
        environment.run_action("void", customer_id="acct-77", paid_elsewhere=True)
    assert get_collected_cents(environment) == 13_000


def test_a_rise_under_the_new_id_is_drift_on_the_paid_bill(environment, paid_then_renamed):
    environment.restate_usage("acct-77", 15_000)
    rename_customer(environment, "north", "acct-77")
    assert environment.run_billing().cause is None
    assert environment.adjust_from_drift()["totals"] == {"usd": 2000}
    start_december(environment)
    add_row(environment, "acct-77", 13_000, period=DECEMBER)
    environment.run_billing(DECEMBER)
    assert environment.get_paid_amounts(DECEMBER) == {"acct-77": 15_000} | OTHER
    assert list_differences(environment) == []


def test_an_unpaid_bill_is_collected_once_after_a_rename(environment, declined):
    delete_rows(environment, "north")
    add_row(environment, "acct-77", 80_000)
    run_after_retry_delay(environment)
    assert get_holds(environment) == {"north": "usage_missing", "acct-77": "rekeyed"}
    rename_customer(environment, "north", "acct-77")
    assert run_after_retry_delay(environment).cause is None
    assert environment.list_payment_amounts("cus_north") == [80_000]


def test_releasing_both_ids_of_an_unpaid_bill_charges_neither(environment, declined):
    delete_rows(environment, "north")
    add_row(environment, "acct-77", 80_000)
    run_after_retry_delay(environment)
    for customer_id in ("north", "acct-77"):
        environment.run_action("release", customer_id=customer_id)
    assert run_after_retry_delay(environment).cause is Cause.HOLDS
    assert environment.list_payment_amounts("cus_north") == []
    rename_customer(environment, "north", "acct-77")
    assert run_after_retry_delay(environment).cause is None
    assert environment.list_payment_amounts("cus_north") == [80_000]


@pytest.mark.parametrize("renames_first_half", [False, True])
def test_a_debt_that_is_split_between_new_ids_is_collected_whole(
    environment, declined, renames_first_half
):
    environment.restate_usage("north", 0)
    for half in ("east", "west"):
        add_row(environment, half, 40_000)
    run_after_retry_delay(environment)
    assert get_holds(environment) == {"east": "rekeyed", "west": "rekeyed"}
    with pytest.raises(Refused):
        environment.run_action("void", customer_id="west", paid_elsewhere=True)
    if renames_first_half:
        rename_customer(environment, "north", "east")
        with pytest.raises(Refused, match="already renamed"):
            rename_customer(environment, "north", "west")
    else:
        environment.run_action("release", customer_id="east")
    environment.run_action("release", customer_id="west")
    assert run_after_retry_delay(environment).cause is None
    assert environment.list_payment_amounts("cus_north") == [40_000, 40_000]


@pytest.mark.parametrize("cents", [13_000, 13_400])
def test_paid_usage_under_a_new_id_and_a_new_payer_is_held(environment, paid, cents):
    delete_rows(environment, "north")
    add_row(environment, "acct-77", cents, "cus_new")
    for _ in range(2):
        environment.run_billing()
        assert get_holds(environment) == {"acct-77": "usage_moved"}
    rename_customer(environment, "north", "acct-77")
    assert environment.run_billing().cause is None
    assert environment.list_payment_amounts("cus_new") == []
    assert ("payer_changed", "north") in list_differences(environment)


@pytest.mark.parametrize(("cents", "adjustment"), [(13_000, -4000), (13_000, 4000)])
def test_an_adjustment_follows_a_rename_between_months(environment, paid, cents, adjustment):
    environment.run_action("adjust", customer_id="north", amount_cents=adjustment)
    start_december(environment)
    add_row(environment, "acct-77", cents, period=DECEMBER)
    assert environment.run_billing(DECEMBER).cause is Cause.HOLDS
    rename_customer(environment, "north", "acct-77")
    assert environment.run_billing(DECEMBER).cause is None
    assert sum(environment.list_payment_amounts("cus_north")) == 13_000 + cents + adjustment
    assert (
        environment.execute_sql("SELECT 1 FROM billonce.adjustments WHERE to_period IS NULL") == []
    )
    assert environment.run_command("status", period=PERIOD)["follow_ups"] == []


def test_the_jump_rule_follows_a_rename(environment, paid):
    rename_customer(environment, "north", "acct-77")
    start_december(environment)
    add_row(environment, "acct-77", 65_000, period=DECEMBER)
    environment.run_billing(DECEMBER)
    assert get_holds(environment, DECEMBER) == {"acct-77": "jump"}


@pytest.mark.parametrize(("old_cents", "holds"), [(0, {}), (6000, {"acct-77": "conflicting_rows"})])
def test_unequal_rows_under_both_ids_are_held_unless_one_is_zero(
    environment, paid, old_cents, holds
):
    rename_customer(environment, "north", "acct-77")
    start_december(environment)
    add_row(environment, "north", old_cents, period=DECEMBER)
    add_row(environment, "acct-77", 7000, period=DECEMBER)
    environment.run_billing(DECEMBER)
    assert get_holds(environment, DECEMBER) == holds
    assert environment.list_payment_amounts("cus_north") == ([13_000] if holds else [13_000, 7000])


def test_a_rename_is_idempotent_and_can_be_undone(environment, paid):
    add_row(environment, "acct-77", 13_000)
    assert [rename_customer(environment, "north", "acct-77")["changed"] for _ in range(2)] == [
        True,
        False,
    ]
    assert environment.run_billing().cause is None
    undone = [
        rename_customer(environment, "north", "acct-77", undo=True)["changed"] for _ in range(2)
    ]
    assert undone == [True, False]
    assert (
        len(environment.execute_sql("SELECT 1 FROM billonce.audit_log WHERE action = 'rename'"))
        == 2
    )
    environment.run_billing()
    assert get_holds(environment) == {"acct-77": "rekeyed"}


def test_a_rename_needs_two_ids_of_which_the_old_was_billed(environment, paid):
    with pytest.raises(BadInput):
        rename_customer(environment, "north", "north")
    with pytest.raises(Refused, match="no bill"):
        rename_customer(environment, "nroth", "acct-77")


def test_the_statement_that_begins_an_attempt_checks_the_limit(environment):
    """The plan is made wrong on purpose, so only the database can refuse."""
    for index in range(8):
        add_row(environment, f"n{index}", 1000)
    environment.approve_budget(8000)
    environment.run_billing(customer_ids=[])
    environment.execute_sql("UPDATE billonce.billing_records SET payer_limit_cents = 3000")
    with environment.open_app() as app:
        records = app.ledger.records
        prepared = [
            records.save(transitions.mark_prepared(record, f"pi_{record.customer_id}"))
            for record in records.get_many(
                Period.parse(PERIOD), [f"n{index}" for index in range(8)]
            ).values()
        ]
        with ThreadPoolExecutor(8) as pool:
            attempts = pool.map(
                records.save, [transitions.mark_confirming(r, "pm") for r in prepared]
            )
        assert len([attempt for attempt in attempts if attempt]) == 3


def test_two_processes_charge_a_renamed_customer_once(environment, billed_in_october):
    rename_customer(environment, "north", "acct-77")
    for customer_id in ("north", "acct-77"):
        add_row(environment, customer_id, 13_000)
    for process in [environment.spawn_run() for _ in range(2)]:
        process.communicate()
    assert environment.list_payment_amounts("cus_north") == [12_000, 13_000]


def test_a_restore_that_loses_a_rename_does_not_charge_the_other_id(
    environment, billed_in_october, lost_in_a_restore
):
    for customer_id in ("north", "acct-77"):
        add_row(environment, customer_id, 13_000)
    with lost_in_a_restore():
        rename_customer(environment, "north", "acct-77")
        environment.run_billing()
    environment.run_billing()
    assert get_holds(environment) == {"north": "rekeyed"}
    rename_customer(environment, "north", "acct-77")
    assert environment.run_billing().cause is None
    assert environment.list_payment_amounts("cus_north") == [12_000, 13_000]


@pytest.mark.parametrize("was_held", [False, True])
def test_an_unexplained_charge_holds_the_bill_after_a_rename(
    environment, billed_in_october, was_held
):
    environment.stripe.add_charge("cus_north", 13_000, description="Usage, last month")
    if was_held:
        add_row(environment, "north", 13_000)
        environment.run_billing()
        delete_rows(environment, "north")
    add_row(environment, "acct-77", 13_400 if was_held else 13_000, "cus_new")
    rename_customer(environment, "north", "acct-77")
    environment.run_billing()
    assert (list(get_holds(environment).values()), environment.get_paid_amounts()) == (
        ["earlier_charge"],
        OTHER,
    )


def test_a_rename_does_not_merge_a_debt_into_a_write_off(environment, declined):
    delete_rows(environment, "north")
    add_row(environment, "acct-77", 80_000)
    run_after_retry_delay(environment)
    environment.run_action("void", customer_id="north")
    with pytest.raises(Refused, match="never be collected"):
        rename_customer(environment, "north", "acct-77")
    environment.run_action("release", customer_id="acct-77")
    environment.run_billing()
    rename_customer(environment, "north", "acct-77")
    assert (environment.run_billing().cause, environment.list_payment_amounts("cus_north")) == (
        None,
        [80_000],
    )


def test_undoing_a_second_rename_keeps_the_first(environment, paid):
    environment.run_action("adjust", customer_id="north", amount_cents=-4000)
    rename_customer(environment, "north", "acct-77")
    start_december(environment)
    add_row(environment, "acct-77", 13_000, period=DECEMBER)
    rename_customer(environment, "acct-77", "other")
    rename_customer(environment, "acct-77", "other", undo=True)
    environment.run_billing(DECEMBER)
    assert environment.get_paid_amounts(DECEMBER) == {"acct-77": 9000} | OTHER


def test_a_rename_leaves_a_closed_month_reconciled(environment, billed_in_october):
    environment.run_action("adjust", period=OCTOBER, customer_id="north", amount_cents=-13_000)
    add_row(environment, "north", 13_000)
    environment.run_billing()
    environment.run_action("close")
    rename_customer(environment, "north", "acct-77")
    assert list_differences(environment) == []
