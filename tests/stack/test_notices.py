"""Someone hears of each change once, with its cause and the next command."""

import pytest

from billonce.billing import completion
from billonce.model.errors import BillonceError
from billonce_sandbox.stripe import Fault


class Crash(BaseException):
    """Nothing catches it, as nothing catches a timeout."""


def raise_crash(*_):
    raise Crash


def count_reconciliations(environment):
    return len(
        environment.execute_sql("SELECT 1 FROM billonce_vault.keys WHERE label LIKE 'reconcile%'")
    )


def test_each_change_is_said_once_however_many_sweeps_see_it(environment, billing, aws):
    def collect_sweep_notices():
        billing.run_sweep()
        billing.run_sweep()
        return {kind: notice["Message"] for kind, notice in aws.receive_notices().items()}

    environment.add_usage({"a": 4900, "b": 4900})
    environment.add_usage({"b": 5900})
    first = environment.montecarlo.open_alert()
    billing.schedule()
    assert "billonce waive" in collect_sweep_notices()["halted"]
    assert collect_sweep_notices() == {}

    second = environment.montecarlo.open_alert()
    environment.montecarlo.resolve_alert(first)
    assert list(collect_sweep_notices()) == ["halted"]

    environment.montecarlo.resolve_alert(second)
    assert "billonce approve --period 2026-11" in collect_sweep_notices()["needs_approval"]

    environment.approve_budget(9800)
    assert "1 held, 1 paid" in collect_sweep_notices()["holds"]

    environment.restate_usage("b", 4900)
    (text,) = collect_sweep_notices().values()
    assert "Paid $98.00 of $98.00." in text
    assert "--stack prod" in text
    assert collect_sweep_notices() == {}
    assert count_reconciliations(environment) == 1


def test_a_cap_that_is_hit_is_named(environment, billing, aws):
    environment.add_approved_usage(3)
    environment.execute_sql(
        "INSERT INTO billonce_vault.totals VALUES ('2026-11', 'usd', 9000)"
        " ON CONFLICT (period, currency) DO UPDATE SET reserved_cents = 9000"
    )
    billing.schedule()
    billing.run_sweep()
    ((kind, notice),) = aws.receive_notices().items()
    assert (kind, notice["Subject"]) == ("spend_cap", "[prod] 2026-11 has hit its cap")
    assert "--expected-total" in notice["Message"]


def test_a_run_that_fails_says_why_and_still_raises(environment, billing, aws):
    environment.execute_sql("DROP TABLE usage_events_daily")
    with pytest.raises(BillonceError):
        billing.schedule()
    assert "usage_events_daily" in aws.receive_notices()["halted"]["Message"]


def test_a_notice_that_could_not_be_sent_goes_with_the_next_sweep(
    environment, billing, aws, monkeypatch
):
    owed = environment.add_approved_usage(1)
    monkeypatch.setenv("BILLONCE_TOPIC_ARN", f"{aws.topic}-missing")
    with pytest.raises(BillonceError, match="Cannot publish"):
        billing.schedule()
    assert environment.get_paid_amounts() == owed
    monkeypatch.setenv("BILLONCE_TOPIC_ARN", aws.topic)
    billing.run_sweep()
    assert list(aws.receive_notices()) == ["complete"]


def test_a_month_that_nobody_opened_is_overdue_once_after_three_days(environment, billing, aws):
    environment.clock.advance(days=2, hours=21, minutes=59)
    assert billing.run_sweep()["overdue"] == []
    environment.clock.advance(minutes=1)
    assert billing.run_sweep()["overdue"] == billing.run_sweep()["overdue"] == ["2026-11"]
    assert "billonce run --period 2026-11" in aws.receive_notices()["overdue"]["Message"]

    environment.add_approved_usage(1)
    billing.schedule()
    assert billing.run_sweep()["overdue"] == []


def test_an_overdue_month_that_is_stuck_gives_its_cause(environment, billing, aws):
    environment.add_usage(1)
    billing.schedule()
    environment.clock.advance(days=4)
    billing.run_sweep()
    assert "billonce approve" in aws.receive_notices()["overdue"]["Message"]


def test_a_reconciliation_lost_in_a_crash_is_made_once_and_its_difference_is_said(
    environment, billing, aws, monkeypatch
):
    environment.add_approved_usage(2)
    with monkeypatch.context() as dying, pytest.raises(Crash):
        dying.setattr(completion, "reconcile", raise_crash)
        billing.schedule()
    assert list(aws.receive_notices()) == ["complete"]

    environment.stripe.refund(environment.read_record("c0000").charge_id)
    billing.run_sweep()
    billing.run_sweep()
    ((kind, notice),) = aws.receive_notices().items()
    assert kind == "difference"
    assert "$49.00" in notice["Message"]
    assert count_reconciliations(environment) == 1


def test_a_reconciliation_that_never_ends_is_left_to_a_person(
    environment, billing, aws, monkeypatch
):
    environment.add_approved_usage(1)
    environment.run_billing()
    monkeypatch.setattr(completion, "reconcile", raise_crash)
    for _ in range(completion.MAX_ATTEMPTS):
        with pytest.raises(Crash):
            billing.run_sweep()
    assert list(aws.receive_notices()) == ["complete"]
    billing.run_sweep()
    billing.run_sweep()
    assert (
        "billonce reconcile --period 2026-11" in aws.receive_notices()["not_reconciled"]["Message"]
    )


def test_a_month_in_which_most_bills_failed_is_not_called_complete(environment, billing, aws):
    environment.stripe.accept_any_customer = False
    environment.stripe.add_customer("cus_c0000")
    environment.add_approved_usage(3)
    billing.schedule()
    assert list(aws.receive_notices()) == ["mostly_failed"]


def test_an_unknown_outcome_grows_older_though_each_sweep_attempts_it_again(environment, billing):
    environment.add_approved_usage(1)
    environment.stripe.inject_fault(Fault("stored_500", times=None))
    began = environment.clock()
    billing.schedule()
    for _ in range(2):
        environment.clock.advance(minutes=15)
        billing.run_sweep()
    with environment.open_app() as app:
        assert app.ledger.notices.get_oldest_unknown_outcome_time() == began
