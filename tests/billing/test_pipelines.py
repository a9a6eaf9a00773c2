"""The ways in which a billing pipeline goes wrong, judged by the payments that were taken."""

import hashlib
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from billonce.model.errors import BadInput, Refused
from billonce.model.money import format_money
from billonce.model.result import Cause
from billonce_sandbox.stripe import StripeSimulator
from tests.environment import serve_application


def test_an_incident_in_mid_run_stops_it_and_the_next_run_finishes(environment):
    owed = environment.add_approved_usage(1000)
    environment.env["BILLONCE_GATE_SECONDS"] = "0.1"
    alerts = []

    def open_incident(request):
        if not alerts and len(environment.list_requests("intent.confirm")) >= 200:
            alerts.append(None)
            alerts[0] = environment.montecarlo.open_alert()

    environment.stripe.after_request = open_incident
    halted = environment.run_billing()
    assert (halted.status, halted.cause) == ("halted", Cause.INCIDENT)
    assert 200 <= len(environment.get_paid_amounts()) < 1000
    assert halted.totals.counts["paid"] == len(environment.get_paid_amounts())

    environment.montecarlo.resolve_alert(alerts[0])
    environment.env["BILLONCE_GATE_SECONDS"] = "15"
    assert environment.run_billing().as_dict()["totals"] == {
        "usd": {"planned": 4_900_000, "paid": 4_900_000}
    }
    assert environment.get_paid_amounts() == owed


def test_rows_repeated_by_a_join_are_billed_once_with_a_warning(environment):
    owed = environment.add_approved_usage(1000)
    environment.add_usage(200, tier="pro")
    result = environment.run_billing()
    assert result.status == "complete"
    assert environment.get_paid_amounts() == owed
    assert result.warnings[0].startswith("200 customers have repeated rows")
    [create] = environment.list_requests("intent.create", "c0000")
    expected_key = hashlib.sha256(b"c0000:2026-11:monte-carlo-billing").hexdigest()[:32]
    assert create.idempotency_key == expected_key


def test_rows_that_disagree_are_held_and_the_others_are_paid(environment):
    environment.add_approved_usage({"a": 4900, "b": 4900, "c": 4900})
    environment.add_usage({"a": 5900})
    result = environment.run_billing()
    assert (result.status, result.cause) == ("incomplete", Cause.HOLDS)
    assert environment.get_paid_amounts() == {"b": 4900, "c": 4900}
    assert "4900 and 5900" in environment.read_record("a").detail


@pytest.mark.parametrize("wrong", [490_000, 49])
def test_amounts_a_hundred_times_off_need_approval(environment, wrong):
    customers = environment.add_approved_usage(10, "2026-10")
    environment.run_billing("2026-10")
    environment.add_usage(dict.fromkeys(customers, wrong))
    assert environment.run_billing().status == "needs_approval"
    assert environment.get_paid_amounts() == {}

    environment.execute_sql("UPDATE usage_events_daily SET amount_cents = 4900")
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == customers


def test_a_first_month_has_nothing_to_compare_to(environment):
    environment.add_usage(3)
    result = environment.run_billing()
    assert result.status == "needs_approval"
    assert "billonce approve --period 2026-11" in result.next_step
    assert environment.stripe.list_intents() == []


def test_reprocessing_a_month_later_pays_nothing(environment):
    owed = environment.add_approved_usage(20)
    assert environment.run_billing().newly_complete
    environment.clock.advance(days=31)
    again = environment.run_billing()
    assert (again.status, again.newly_complete) == ("complete", False)
    assert environment.get_paid_amounts() == owed
    assert len(environment.list_requests("intent.confirm")) == 20


def test_flat_daily_usage_from_february_to_march_needs_no_approval(environment):
    environment.add_approved_usage({"a": 28_000, "b": 2_800}, "2026-02")
    environment.run_billing("2026-02")
    march = environment.add_usage({"a": 31_000, "b": 3_100}, "2026-03")
    assert environment.run_billing("2026-03").status == "complete"
    assert environment.get_paid_amounts("2026-03") == march


def test_one_customer_in_two_periods_has_two_keys_and_two_payments(environment):
    for period in ("2026-10", "2026-11"):
        environment.add_approved_usage({"a": 4900}, period)
        environment.run_billing(period)
        assert environment.get_paid_amounts(period) == {"a": 4900}
    assert (
        len({request.idempotency_key for request in environment.list_requests("intent.create")})
        == 2
    )


@pytest.mark.parametrize("hour", [20, 23])
@pytest.mark.unpooled
def test_a_month_is_not_billed_on_its_last_evening_in_paris(environment, hour):
    environment.add_approved_usage(2)
    environment.execute_sql(
        f"ALTER DATABASE {environment.url.rpartition('/')[2]} SET timezone = 'Europe/Paris'"
    )
    environment.clock.now = datetime(2026, 11, 30, hour, tzinfo=UTC).astimezone(
        ZoneInfo("Europe/Paris")
    )
    with pytest.raises(Refused, match="has not ended"):
        environment.run_billing()
    assert environment.run_sweep() == []
    assert environment.stripe.requests == []


def test_a_month_before_the_first_period_is_refused(environment):
    environment.add_approved_usage(2)
    environment.env["BILLONCE_FIRST_PERIOD"] = "2026-12"
    with pytest.raises(Refused, match="before the first period"):
        environment.run_billing()
    assert environment.stripe.requests == []


def test_either_default_method_is_used_and_a_missing_one_is_reported(environment):
    environment.stripe.add_customer("cus_invoice", slot="invoice_default")
    environment.stripe.add_customer("cus_source", slot="default_source")
    environment.stripe.add_customer("cus_none", None)
    environment.stripe.add_customer("cus_gone")
    environment.stripe.delete_customer("cus_gone")
    environment.add_approved_usage(dict.fromkeys(["invoice", "source", "none", "gone"], 4900))
    result = environment.run_billing()
    assert (result.status, result.totals.counts) == ("complete", {"paid": 2, "failed": 2})
    assert environment.get_paid_amounts() == {"invoice": 4900, "source": 4900}
    assert environment.read_record("none").reason == "no_payment_method"
    assert environment.read_record("gone").reason == "customer_missing"


def test_eighty_yen_are_sent_as_eighty(environment):
    environment.add_approved_usage({"a": 80}, currency="jpy")
    assert environment.run_billing().totals.summarize_by_currency() == {
        "jpy": {"planned": 80, "paid": 80}
    }
    [payment] = environment.stripe.payments()
    assert (payment.amount, payment.currency) == (80, "jpy")
    assert format_money(80, "jpy") == "¥80"


def test_an_amount_that_passed_through_a_float_is_held(environment):
    environment.add_usage({"a": 19.99 * 100, "b": 1999})
    environment.approve_budget(3998)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"b": 1999}
    assert (environment.read_record("a").state, environment.read_record("a").reason) == (
        "held",
        "bad_row",
    )


def test_a_live_key_is_refused_before_the_period_is_opened(environment):
    environment.add_approved_usage(2)
    environment.env["STRIPE_SECRET_KEY"] = "rk_live_example"
    with pytest.raises(Refused, match="--live"):
        environment.run_billing(allow_live=False)
    assert environment.run_sweep() == []
    assert environment.stripe.requests == []


def test_a_ledger_that_billed_in_test_mode_refuses_a_live_key(environment):
    environment.add_approved_usage(2)
    environment.run_billing()
    environment.env["STRIPE_SECRET_KEY"] = "sk_live_example"
    with pytest.raises(BadInput, match="billed in Stripe's test mode"):
        environment.run_billing()


def test_a_live_ledger_adopts_no_test_payment_behind_a_proxy_of_unknown_mode(environment):
    environment.add_approved_usage({"a": 4900})
    environment.execute_sql("INSERT INTO billonce.periods VALUES ('2026-10', 'any', now(), true)")
    environment.stripe.add_charge("cus_a", 4900, description="Billing for 2026-11")
    with environment.open_app() as app:
        environment.env["BILLONCE_PROXY_URL"] = app.stripe.proxy_url
        with pytest.raises(BadInput, match="billed in Stripe's live mode"):
            environment.run_billing()
    assert environment.read_record("a").state == "planned"


def test_a_live_key_behind_another_proxy_is_refused_before_the_period_is_opened(environment):
    live = StripeSimulator(environment.clock, "sk_live_sandbox")
    live.accept_any_customer = True
    environment.add_approved_usage(2)
    with serve_application(live) as url:
        environment.env |= {"STRIPE_API_BASE": url, "STRIPE_SECRET_KEY": live.secret_key}
        with environment.open_app() as app:
            environment.env["BILLONCE_PROXY_URL"] = app.stripe.proxy_url
            del environment.env["STRIPE_SECRET_KEY"]
            with pytest.raises(Refused, match="--live"):
                environment.run_billing(allow_live=False)
            assert environment.run_sweep() == []
