"""What differs from one kind of payment method to another."""

import pytest
import stripe

from billonce.model.tags import Tags
from billonce.model.transitions import MAX_ATTEMPTS
from billonce.services.stripe.gateway import Gateway
from billonce_sandbox.stripe import Fault


def run_daily_sweeps(environment, days):
    for _ in range(days):
        environment.clock.advance(days=1)
        environment.run_sweep()


@pytest.mark.parametrize("kind", ["card", "paypal", "cashapp"])
def test_a_saved_method_is_charged_whether_or_not_it_redirects(environment, kind):
    environment.stripe.add_customer("cus_a", kind=kind)
    owed = environment.add_approved_usage({"a": 4900})
    assert environment.run_billing().totals.counts == {"paid": 1}
    assert environment.get_paid_amounts() == owed


@pytest.mark.parametrize("kind", ["card", "paypal"])
def test_an_open_intent_that_forbids_redirects_is_still_collected(environment, monkeypatch, kind):
    environment.stripe.add_customer("cus_a", kind=kind)
    owed = environment.add_approved_usage({"a": 4900})
    send = Gateway._send_request

    def as_released(self, method, route, parameters=None, **options):
        if route == ["payment_intents"] and method == "post":
            parameters["automatic_payment_methods"]["allow_redirects"] = "never"
        return send(self, method, route, parameters, **options)

    with monkeypatch.context() as released:
        released.setattr(Gateway, "_send_request", as_released)
        environment.stripe.inject_fault(Fault("rate_limited", times=None))
        environment.run_billing()
    assert environment.read_record("a").state == "prepared"
    environment.stripe.clear_faults()
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == owed


def test_a_pending_card_with_no_charge_is_paid_once_after_a_restore(environment, lost_in_a_restore):
    environment.stripe.add_customer("cus_a", "pending_card")
    owed = environment.add_approved_usage({"a": 4900})
    with lost_in_a_restore():
        assert environment.run_billing().totals.counts == {"processing": 1}
    assert environment.run_billing().totals.counts == {"processing": 1}
    assert environment.run_command("reconcile", period="2026-11")["is_clean"]
    run_daily_sweeps(environment, 3)
    assert environment.get_paid_amounts() == owed
    assert environment.read_record("a").charge_id == environment.stripe.payments()[0].id
    assert len(environment.list_requests("intent.confirm")) == 1


def test_a_second_pending_payment_with_no_charge_holds_the_bill_if_the_first_fails(environment):
    environment.stripe.add_customer("cus_a", "bank_debit_fails")
    environment.stripe.debit_days = 0.5
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    api = stripe.StripeClient(
        environment.stripe.secret_key, base_addresses={"api": environment.env["STRIPE_API_BASE"]}
    )
    api.v1.payment_intents.create(
        {
            "amount": 4900,
            "currency": "usd",
            "customer": "cus_a",
            "payment_method": environment.stripe.set_method("cus_a", "pending_card"),
            "metadata": Tags("a", "2026-11", "monte-carlo-billing").as_metadata(),
            "confirm": True,
            "off_session": True,
        }
    )
    environment.run_billing()
    environment.stripe.set_method("cus_a")
    for _ in range(4):
        environment.clock.advance(hours=13)
        environment.run_billing()
    assert environment.list_payment_amounts("cus_a") == [4900]


@pytest.mark.parametrize("code", ["authentication_required", "insufficient_funds"])
def test_a_decline_with_no_charge_behind_a_stored_500_is_one_attempt(environment, code):
    environment.stripe.declines_have_charge = False
    environment.stripe.add_customer("cus_a", code)
    environment.add_approved_usage({"a": 4900})
    environment.stripe.inject_fault(Fault("stored_500_after_effect"))
    environment.run_billing()
    environment.run_billing()
    record = environment.read_record("a")
    assert (record.reason, list(record.declines.values())) == (code, [1])
    assert len(environment.list_requests("intent.confirm")) == 1


@pytest.mark.parametrize("first_has_charge", [True, False])
def test_every_decline_with_no_charge_is_counted_though_each_reply_is_a_500(
    environment, first_has_charge
):
    environment.stripe.declines_have_charge = first_has_charge
    environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.stripe.inject_fault(Fault("stored_500_after_effect", times=None))
    environment.run_billing()
    environment.stripe.declines_have_charge = False
    run_daily_sweeps(environment, 16)
    assert len(environment.list_requests("intent.confirm")) == 4
    assert environment.read_record("a").state == "failed"


def test_a_charge_that_was_only_authorized_holds_until_it_is_captured_or_released(environment):
    charges = {
        name: environment.stripe.add_charge(
            f"cus_{name}", 4900, description="Usage billing for 2026-11", captured=False
        )
        for name in ("captured", "released")
    }
    environment.add_approved_usage(dict.fromkeys(charges, 4900))
    assert environment.run_billing().totals.counts == {"held": 2}
    assert "not captured" in environment.read_record("captured").detail
    assert environment.run_action("reconcile", adopt=True)["adopted"] == 0

    environment.stripe.capture_charge(charges["captured"])
    environment.stripe.release_authorization(charges["released"])
    assert environment.run_billing().totals.counts == {"paid": 2}
    assert environment.get_paid_amounts() == {"released": 4900}
    assert environment.read_record("captured").charge_id == charges["captured"]


@pytest.mark.parametrize(
    ("code", "submissions"),
    [("insufficient_funds", 3), ("account_closed", 1), ("bank_account_restricted", 1)],
)
def test_an_ach_debit_is_sent_again_only_twice_and_only_for_lack_of_funds(
    environment, code, submissions
):
    environment.env["BILLONCE_RETRY_DAYS"] = "1,1,1,1,1"
    environment.stripe.debit_days = 0.5
    environment.stripe.add_customer("cus_a", f"bank_debit_fails:{code}")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    run_daily_sweeps(environment, 9)
    environment.run_command("retry", customer_id="a")
    environment.run_sweep()
    assert len(environment.list_requests("intent.confirm")) == submissions
    assert (environment.read_record("a").state, environment.read_record("a").reason) == (
        "failed",
        code,
    )


def test_a_bill_has_a_cap_on_attempts_across_methods(environment):
    environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    for _ in range(MAX_ATTEMPTS + 2):
        environment.stripe.set_method("cus_a", "insufficient_funds")
        run_daily_sweeps(environment, 1)
    assert len(environment.list_requests("intent.confirm")) == MAX_ATTEMPTS
    assert "all its methods" in environment.read_record("a").detail

    environment.stripe.set_method("cus_a")
    environment.run_command("retry", customer_id="a")
    environment.run_sweep()
    assert environment.get_paid_amounts() == {"a": 4900}


def test_a_reissued_card_is_paid_once_an_operator_overrules_its_decline(environment):
    card = environment.stripe.add_customer("cus_a", "lost_card")
    environment.add_approved_usage({"a": 4900}, "2026-10")
    environment.run_billing("2026-10")
    environment.stripe.set_behaviour(card, "ok")
    assert "--reason" in environment.run_command("retry", customer_id="a")["message"]
    environment.run_sweep()
    assert environment.get_paid_amounts("2026-10") == {}

    assert environment.run_command("retry", customer_id="a", reason="The bank reissued it.")[
        "overruled"
    ]
    environment.run_sweep()
    environment.add_approved_usage({"a": 5000})
    environment.run_billing()
    assert environment.list_payment_amounts("cus_a") == [4900, 5000]


def test_a_card_that_is_still_lost_after_an_overrule_is_skipped_again(environment):
    environment.stripe.add_customer("cus_a", "lost_card")
    environment.add_approved_usage({"a": 4900}, "2026-10")
    environment.run_billing("2026-10")
    environment.run_command("retry", customer_id="a", reason="The bank reissued it.")
    environment.run_sweep()
    environment.add_approved_usage({"a": 5000})
    environment.run_billing()
    assert len(environment.list_requests("intent.confirm")) == 2


@pytest.mark.parametrize("kind", ["acss_debit", "card"])
def test_a_mandate_is_found_once_and_sent_every_month(environment, kind):
    method = environment.stripe.add_customer("cus_a", kind=kind)
    environment.stripe.require_mandate(method)
    environment.stripe.add_mandate(method)
    for period in ("2026-10", "2026-11"):
        environment.add_approved_usage({"a": 4900}, period, "cad")
        environment.run_billing(period)
    run_daily_sweeps(environment, 7)
    assert environment.list_payment_amounts("cus_a") == [4900, 4900]
    assert len(environment.list_requests("intent.confirm")) == 3


@pytest.mark.parametrize("kind", ["acss_debit", "card"])
@pytest.mark.parametrize("revoked", [False, True])
def test_a_method_with_no_active_mandate_fails_and_says_so(environment, kind, revoked):
    method = environment.stripe.add_customer("cus_a", kind=kind)
    environment.stripe.require_mandate(method)
    if revoked:
        environment.stripe.revoke_mandate(environment.stripe.add_mandate(method))
    environment.add_approved_usage({"a": 4900}, currency="cad")
    assert environment.run_billing().totals.counts == {"failed": 1}
    run_daily_sweeps(environment, 3)
    assert "needs an active mandate" in environment.read_record("a").detail
    assert len(environment.list_requests("intent.confirm")) == 1 + revoked
