"""A month is watched until it is closed, and each change in what waits is one notice."""

from datetime import timedelta

import pytest

from billonce.billing import completion
from billonce.model.clock import read_system_clock
from billonce.model.errors import BillonceError
from billonce.model.period import Period
from billonce_sandbox.stripe import Fault
from tests.stack.test_notices import count_reconciliations


@pytest.fixture
def after(environment, billing, aws):
    """The new notices' texts by kind, from two sweeps after this long."""

    def advance_and_sweep(**time):
        environment.clock.advance(**time)
        billing.run_sweep()
        billing.run_sweep()
        return {kind: notice["Message"] for kind, notice in aws.receive_notices().items()}

    return advance_and_sweep


@pytest.fixture
def complete(environment, billing, aws):
    owed = environment.add_approved_usage({"a": 4900, "b": 2500})
    billing.schedule()
    assert list(aws.receive_notices()) == ["complete"]
    return owed


def get_only_notice(notices, kind):
    assert list(notices) == [kind]
    return notices[kind]


def test_a_quiet_month_is_checked_once_a_day_until_it_is_closed(environment, complete, after):
    assert after(hours=12) == {} and count_reconciliations(environment) == 1
    assert after(hours=12) == {} and count_reconciliations(environment) == 2
    environment.run_action("close")
    checks = count_reconciliations(environment)
    environment.add_usage({"late": 1200})
    assert after(days=1) == {} and count_reconciliations(environment) == checks


def test_each_late_customer_is_one_notice_and_so_is_the_end(environment, complete, after):
    environment.add_usage({"late": 1200})
    assert "$12.00" in get_only_notice(after(days=1), "difference")
    assert after(days=1) == {}

    # The count and the sum are the same as before.
    environment.execute_sql("DELETE FROM usage_events_daily WHERE customer_id = 'late'")
    environment.add_usage({"later": 1200})
    get_only_notice(after(days=1), "difference")

    environment.execute_sql("DELETE FROM usage_events_daily WHERE customer_id = 'later'")
    get_only_notice(after(days=1), "reconciled")
    assert after(days=1) == {}
    assert environment.get_paid_amounts() == complete


def test_each_charge_that_an_old_script_repeats_is_one_notice(environment, complete, after):
    for customer, cents in complete.items():
        environment.stripe.add_charge(f"cus_{customer}", cents, description="Billing for 2026-11")
        get_only_notice(after(days=1), "difference")
        assert after(days=1) == {}
        assert environment.list_payment_amounts(f"cus_{customer}") == [cents, cents]


def test_a_hold_does_not_put_off_the_checks(environment, billing, aws, after):
    environment.add_approved_usage({"a": 4900})
    environment.add_usage({"held": None})
    billing.schedule()
    assert list(aws.receive_notices()) == ["holds"]
    assert after(days=1) == {}
    environment.stripe.add_charge("cus_a", 4900, description="Billing for 2026-11")
    get_only_notice(after(days=1), "difference")


def test_retries_that_run_out_are_one_notice(environment, billing, aws, after, monkeypatch):
    monkeypatch.setenv("BILLONCE_RETRY_DAYS", "1,1")
    environment.stripe.add_customer("cus_broke", "insufficient_funds")
    environment.add_approved_usage({"a": 4900, "broke": 2500})
    billing.schedule()
    assert list(aws.receive_notices()) == ["complete"]
    assert after(hours=25) == {}
    assert "'broke'" in get_only_notice(after(hours=25), "failed")
    assert after(hours=25) == {}
    assert len(environment.list_requests("intent.confirm", "broke")) == 3
    assert environment.get_paid_amounts() == {"a": 4900}


def test_one_hold_that_replaces_another_is_one_notice(environment, billing, aws, after):
    environment.add_usage({"a": 4900, "first": None})
    environment.approve_budget(9800)
    billing.schedule()
    assert "'first'" in aws.receive_notices()["holds"]["Message"]

    environment.restate_usage("first", 4900)
    environment.add_usage({"second": None})
    text = get_only_notice(after(minutes=15), "holds")
    assert "'second'" in text and "'first'" not in text
    assert after(minutes=15) == {}

    environment.execute_sql(
        "UPDATE usage_events_daily SET amount_cents = 900 WHERE customer_id = 'second'"
    )
    environment.add_usage({"second": 800})
    assert "conflicting rows" in get_only_notice(after(minutes=15), "holds")
    assert environment.get_paid_amounts() == {"a": 4900, "first": 4900}


def test_each_outage_is_one_notice_and_checks_go_on_after_it(environment, complete, after):
    for _ in range(2):
        environment.execute_sql("ALTER TABLE usage_events_daily RENAME TO away")
        assert after(days=1) == {}
        assert "usage_events_daily" in get_only_notice(after(minutes=15), "not_reconciled")
        assert after(days=1) == {}
        environment.execute_sql("ALTER TABLE away RENAME TO usage_events_daily")
        assert after(days=1) == {}
    environment.add_usage({"late": 1200})
    get_only_notice(after(days=1), "difference")


def test_a_month_too_old_to_check_says_so_once(environment, complete, after, monkeypatch):
    monkeypatch.setattr(completion, "MAX_MONTHS_LISTED", 1)
    assert "billonce close" in get_only_notice(after(days=1), "not_checked")
    assert after(days=1) == {} and count_reconciliations(environment) == 1


def test_raising_the_first_period_names_the_retries_that_it_stops(
    environment, billing, aws, after, monkeypatch
):
    method = environment.stripe.add_customer("cus_broke", "insufficient_funds")
    environment.stripe.add_customer("cus_debit", "bank_debit")
    environment.add_approved_usage({"a": 4900, "broke": 2500, "debit": 1000})
    billing.schedule()
    assert list(aws.receive_notices()) == ["complete"]
    environment.stripe.set_behaviour(method, "ok")

    monkeypatch.setenv("BILLONCE_FIRST_PERIOD", "2026-12")
    assert "'broke'" in get_only_notice(after(minutes=15), "before_first_period")
    assert after(days=10) == {}
    assert environment.get_paid_amounts() == {"a": 4900, "debit": 1000}
    assert environment.read_record("debit").state == "paid"

    monkeypatch.setenv("BILLONCE_FIRST_PERIOD", "2026-11")
    get_only_notice(after(minutes=15), "complete")
    assert environment.get_paid_amounts() == {"a": 4900, "broke": 2500, "debit": 1000}


def test_raising_the_first_period_past_a_month_with_no_bills_yet_is_one_notice(
    environment, billing, aws, after, monkeypatch
):
    environment.add_approved_usage(1)
    environment.montecarlo.open_alert()
    billing.schedule()
    assert list(aws.receive_notices()) == ["halted"]
    monkeypatch.setenv("BILLONCE_FIRST_PERIOD", "2026-12")
    assert "never completed" in get_only_notice(after(days=4), "before_first_period")
    environment.run_action("close", write_off=True)
    assert after(days=1) == {} and environment.get_paid_amounts() == {}


def test_raising_the_first_period_past_a_paid_month_is_no_news(complete, after, monkeypatch):
    monkeypatch.setenv("BILLONCE_FIRST_PERIOD", "2026-12")
    assert after(days=1) == {}


def test_ages_and_overdue_notices_do_not_depend_on_the_audit_log(environment, billing, after):
    environment.add_approved_usage(1)
    environment.stripe.inject_fault(Fault("stored_500", times=None))
    began = environment.clock()
    billing.schedule()
    environment.execute_sql("ALTER TABLE billonce.audit_log DISABLE TRIGGER USER")
    environment.execute_sql("DELETE FROM billonce.audit_log")
    assert "overdue" in after(days=4)
    with environment.open_app() as app:
        assert app.ledger.notices.get_oldest_unknown_outcome_time() == began


def test_a_host_whose_clock_is_a_week_fast_bills_nothing(environment, billing, monkeypatch):
    owed = environment.add_approved_usage(2)
    with monkeypatch.context() as fast:
        fast.setattr(
            "billonce.db.clock.read_system_clock", lambda: read_system_clock() + timedelta(days=7)
        )
        with pytest.raises(BillonceError, match="not ended by the database's clock"):
            billing.schedule()
        with pytest.raises(BillonceError, match="not ended by the database's clock"):
            environment.run_billing()
        with (
            environment.open_app() as app,
            pytest.raises(BillonceError, match="the database's clock"),
        ):
            app.vault.mint(Period(2026, 11), namespace="n", label="x", lifetime=timedelta(hours=1))
        assert not environment.stripe.requests and not environment.execute_sql(
            "SELECT 1 FROM billonce.periods"
        )

        # Once the month has ended by both clocks, the error does not matter.
        environment.clock.advance(days=7)
        billing.schedule()
    assert environment.get_paid_amounts() == owed
