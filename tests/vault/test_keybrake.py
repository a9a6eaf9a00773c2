"""Whole runs with Keybrake as the vault, against the stand-in."""

import json
import logging
from datetime import timedelta

import pytest

from billonce.model.errors import BadInput, Refused
from billonce.model.period import Period
from billonce.vault.keybrake_errors import _translate_keybrake_error
from billonce_http import serve_wsgi
from billonce_sandbox.keybrake import CAP_REFUSALS, DAILY_FORM, LIFETIME_FORM, KeybrakeStandIn
from billonce_sandbox.stripe import StripeSimulator


@pytest.fixture
def use_keybrake(environment):
    def start_keybrake(stripe):
        stand_in = KeybrakeStandIn(stripe)
        url = environment._open.enter_context(serve_wsgi(stand_in, threads=8))
        environment.env.pop("STRIPE_SECRET_KEY", None)
        environment.env |= {
            "KEYBRAKE_API_KEY": stand_in.api_key,
            "KEYBRAKE_MINT_URL": url + LIFETIME_FORM,
            "BILLONCE_PROXY_URL": url + "/stripe",
            "BILLONCE_WORKERS": "1",
        }
        return stand_in

    return start_keybrake


@pytest.fixture
def keybrake(environment, use_keybrake):
    return use_keybrake(environment.stripe)


def list_key_caps(keybrake):
    return [key.cap_cents for key in keybrake.keys.values()]


def build_key_update_hook(keybrake, **changes):
    """An `on_progress` that changes the run's key at Keybrake."""

    def on_progress(progress):
        if progress.step == "catching up":
            vars(list(keybrake.keys.values())[-1]).update(changes)

    return on_progress


@pytest.mark.parametrize("form", [DAILY_FORM, LIFETIME_FORM])
def test_each_key_is_capped_at_what_is_left(environment, keybrake, form):
    environment.env["KEYBRAKE_MINT_URL"] = environment.env["KEYBRAKE_MINT_URL"].replace(
        LIFETIME_FORM, form
    )
    environment.stripe.add_customer("cus_debit", "bank_debit")
    environment.stripe.add_customer("cus_declined", "insufficient_funds")
    environment.add_approved_usage({"a": 1999, "b": 4900, "debit": 1001, "declined": 2100})
    environment.run_billing(customer_ids=["a", "debit", "declined"])
    assert environment.run_billing().totals.counts == {"paid": 2, "processing": 1, "declined": 1}
    assert environment.get_paid_amounts() == {"a": 1999, "b": 4900}
    assert list_key_caps(keybrake) == [11_000, 8000]
    assert {key.expires_at for key in keybrake.keys.values()} == {
        environment.clock() + timedelta(hours=1)
    }
    assert not environment.execute_sql("SELECT 1 FROM billonce_vault.keys")


@pytest.mark.parametrize("refusal", CAP_REFUSALS)
def test_a_refusal_is_a_cap_and_never_a_decline(environment, keybrake, refusal):
    keybrake.cap_refusal = refusal
    amounts = environment.add_approved_usage(3)
    result = environment.run_billing(on_progress=build_key_update_hook(keybrake, cap_cents=4900))
    assert (result.status, result.cause) == ("halted", "spend_cap")
    assert result.totals.counts == {"paid": 1, "prepared": 1, "planned": 1}
    assert keybrake.refusals == 1
    assert not any(environment.read_record(name).declines for name in amounts)
    assert environment.run_billing().status == "complete"
    assert environment.get_paid_amounts() == amounts


def test_with_no_budget_a_key_can_pay_nothing(environment, keybrake):
    environment.add_usage(2)
    assert environment.run_billing().status == "needs_approval"
    assert list_key_caps(keybrake) == [1]


def test_no_key_is_minted_for_a_month_that_has_not_ended(environment, keybrake):
    with environment.open_app() as app, pytest.raises(BadInput, match="has not ended"):
        app.vault.mint(Period(2026, 12), namespace="n", label="x", lifetime=timedelta(hours=1))
    assert not keybrake.keys


def test_the_doctor_names_a_call_that_is_not_allowed(environment, keybrake, monkeypatch):
    assert "Cannot read" not in str(environment.run_command("doctor"))
    monkeypatch.setattr("billonce.vault.keybrake._ENDPOINTS", ["/v1/customers"])
    assert "Cannot read PaymentIntents: HTTP 403" in str(environment.run_command("doctor"))


def test_the_next_months_budget_follows_from_the_ledger(environment, keybrake):
    environment.add_approved_usage({"a": 30_000})
    environment.run_billing()
    environment.clock.advance(days=31)
    environment.add_usage({"a": 31_000}, "2026-12")
    assert environment.run_billing("2026-12").status == "complete"
    assert list_key_caps(keybrake)[-1] == 34_100
    with environment.open_app() as app:
        budget = app.budgets.get_budgets(Period(2026, 12))["usd"]
    assert (budget.basis, budget.reserved_cents) == ("previous_month", 31_000)


def test_nothing_is_paid_in_a_currency_that_it_cannot_cap(environment, keybrake):
    environment.add_approved_usage({"a": 1000})
    environment.add_usage({"b": 2000}, currency="eur")
    assert environment.run_billing().status == "needs_approval"
    environment.approve_budget(2000, currency="eur")
    result = environment.run_billing()
    assert result.status == "halted" and "US dollars only" in result.reason
    assert not environment.stripe.list_intents()
    environment.approve_budget(0, currency="eur")
    environment.execute_sql("DELETE FROM usage_events_daily WHERE currency = 'eur'")
    environment.run_billing()
    assert environment.get_paid_amounts() == {"a": 1000}


def test_an_expired_key_is_replaced_and_never_shown(environment, keybrake, caplog):
    caplog.set_level(logging.INFO)
    amounts = environment.add_approved_usage(2)
    result = environment.run_billing(
        on_progress=build_key_update_hook(keybrake, expires_at=environment.clock())
    )
    assert result.status == "complete" and environment.get_paid_amounts() == amounts
    assert len(keybrake.keys) == 2
    assert not any(secret in caplog.text for secret in keybrake.keys)


def test_a_call_that_is_not_allowed_halts_the_run(environment, keybrake):
    environment.add_approved_usage(2)
    result = environment.run_billing(on_progress=build_key_update_hook(keybrake, endpoints=[]))
    assert result.cause == "key_rejected" and "may not make this call" in result.reason


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [
        ("KEYBRAKE_API_KEY", "kb_wrong", "HTTP 401"),
        ("KEYBRAKE_API_KEY", "kb_wrong\nline", "InvalidHeader"),
        ("KEYBRAKE_MINT_URL", "http://127.0.0.1:1/vault-keys", "cannot be reached"),
    ],
)
def test_no_key_is_no_payment(environment, keybrake, setting, value, reason):
    environment.add_approved_usage(1)
    environment.env[setting] = value
    result = environment.run_billing()
    assert result.cause == "vault_unavailable" and reason in result.reason
    assert "kb_" not in result.reason and not environment.stripe.requests


@pytest.mark.parametrize(("charges", "reason"), [(1, "is a live one"), (0, "no charge to tell by")])
def test_a_live_account_behind_it_still_needs_consent(environment, use_keybrake, charges, reason):
    live = StripeSimulator(environment.clock, "sk_live_sandbox")
    live.accept_any_customer = True
    if charges:
        live.add_charge("cus_other", 500)
    use_keybrake(live)
    environment.add_approved_usage(1)
    with pytest.raises(Refused, match=f"{reason}.*--live"):
        environment.run_billing(allow_live=False)
    assert environment.run_sweep() == []
    assert len(live.payments()) == charges


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("BILLONCE_COLLECTION", "invoice"),
        ("BILLONCE_COLLECTION", "net30"),
        ("BILLONCE_TERMS_COLUMN", "tier"),
        ("BILLONCE_FALLBACK", "net7"),
        ("BILLONCE_AUTOMATIC_TAX", "true"),
    ],
)
def test_a_setting_for_invoices_is_refused_before_anything_is_sent(
    environment, keybrake, setting, value
):
    environment.add_usage(1, tier="net30")
    environment.approve_budget(4900)
    environment.env[setting] = value
    with pytest.raises(BadInput, match=f"Keybrake .* invoices.* or unset {setting}"):
        environment.run_billing()
    assert f"or unset {setting}" in str(environment.run_command("doctor"))
    assert not keybrake.keys and not environment.stripe.requests


def test_a_ledger_that_has_invoices_is_refused(environment, use_keybrake):
    environment.add_approved_usage(1)
    environment.env["BILLONCE_COLLECTION"] = "invoice"
    assert environment.run_billing().status == "complete"
    del environment.env["BILLONCE_COLLECTION"]
    keybrake = use_keybrake(environment.stripe)
    with pytest.raises(BadInput, match="this ledger has invoices"):
        environment.run_billing()
    assert not keybrake.keys


def test_a_month_of_bare_charges_is_billed_and_closed_with_no_access_to_invoices(
    environment, keybrake
):
    amounts = environment.add_approved_usage(2)
    assert (
        environment.run_billing().status == "complete" and environment.get_paid_amounts() == amounts
    )
    environment.run_command("reconcile", period="2026-11")
    environment.run_action("close")
    assert environment.execute_sql("SELECT 1 FROM billonce.periods WHERE closed_at IS NOT NULL")
    assert not environment.list_requests("invoice.list")


def test_no_operator_key_is_lent(environment, keybrake):
    with (
        environment.open_app() as app,
        pytest.raises(BadInput, match="Keybrake cannot limit a key"),
    ):
        app.vault_provider.get_operator_keys()


def test_external_terms_need_no_invoice(environment, keybrake):
    environment.add_approved_usage(1)
    environment.env["BILLONCE_COLLECTION"] = "external"
    assert environment.run_billing().totals.counts == {"external": 1}


def test_stripes_own_429_is_no_cap_whatever_its_ids_spell():
    error = {"code": "rate_limit", "request_log_url": "https://example.com/logs/req_x7Cap3QmZt1LbN"}
    assert _translate_keybrake_error(429, json.dumps({"error": error})) is None


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (402, b"<html>Payment Required</html>", "spend_cap_exceeded"),
        (429, b'{"error": "The daily cap is used up."}', "spend_cap_exceeded"),
        (429, b'{"error": "No capacity. Slow down."}', None),
        (500, b'{"error": "vault_key_abc broke it"}', None),
        (502, b"[]", None),
    ],
)
def test_other_bodies_get_stripes_shape_and_are_not_quoted(status, body, code):
    error = _translate_keybrake_error(status, body)
    assert error.get("code") == code and "vault_key_abc" not in error["message"]
