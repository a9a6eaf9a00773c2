import pytest

from billonce.model.errors import BadInput, Refused
from billonce.settings import load_settings
from billonce.vault.messages import Request
from billonce.vault.proxy import Proxy
from billonce.wiring.vault_functions import WarmProxy
from billonce_sandbox.stripe import StripeSimulator
from tests.environment import serve_application
from tests.vault.test_forwarding import StubUpstream

ACCOUNT = "acct_platform/acct_billing"


def use_organization_key(environment, account):
    environment.env["STRIPE_SECRET_KEY"] = account.add_organization_key(ACCOUNT)
    environment.env["STRIPE_CONTEXT"] = ACCOUNT


def test_it_bills_the_account_that_the_setting_names(environment):
    use_organization_key(environment, environment.stripe)
    amounts = environment.add_approved_usage(3)
    # The key names no mode, and an empty account has nothing to tell it by.
    with pytest.raises(Refused, match="--live"):
        environment.run_billing(allow_live=False)
    assert (
        environment.run_billing().status
        == environment.run_billing(allow_live=False).status
        == "complete"
    )
    assert environment.get_paid_amounts() == amounts
    checks = {check["name"]: check for check in environment.run_command("doctor")["checks"]}
    assert checks["stripe mode"]["detail"].startswith("Test")


def test_a_live_one_needs_consent_though_it_names_no_mode(environment):
    live = StripeSimulator(environment.clock, "sk_live_sandbox")
    live.accept_any_customer = True
    use_organization_key(environment, live)
    environment.add_approved_usage(3)
    with serve_application(live) as url:
        environment.env["STRIPE_API_BASE"] = url
        with pytest.raises(Refused, match="--live"):
            environment.run_billing(allow_live=False)
        assert live.list_intents() == []
        for _ in range(2):
            assert environment.run_billing().status == "complete"
        checks = {check["name"]: check for check in environment.run_command("doctor")["checks"]}
    assert len(live.payments()) == 3
    assert checks["stripe mode"]["detail"].startswith("Live")


def test_without_the_setting_it_is_refused_before_any_call(environment, monkeypatch):
    environment.env["STRIPE_SECRET_KEY"] = environment.stripe.add_organization_key(ACCOUNT)
    environment.add_approved_usage(3)
    with pytest.raises(BadInput, match="Set STRIPE_CONTEXT"):
        environment.run_billing()
    assert "Set STRIPE_CONTEXT" in str(environment.run_command("doctor"))
    monkeypatch.setenv("STRIPE_SECRET_KEY", environment.env["STRIPE_SECRET_KEY"])
    with pytest.raises(BadInput, match="StripeContext"):
        WarmProxy().handle_event({"action": "mode"})
    assert environment.stripe.requests == []


def test_with_another_accounts_id_nobody_is_billed_and_the_setting_is_named(environment):
    use_organization_key(environment, environment.stripe)
    environment.env["STRIPE_CONTEXT"] = "acct_other"
    environment.add_approved_usage(3)
    assert "STRIPE_CONTEXT" in environment.run_billing().reason
    assert environment.get_paid_amounts() == {}


def test_a_caller_cannot_name_an_account(rig, caller):
    refusal = rig.expect_error(caller.create, 100, stripe_context="acct_other")
    assert (refusal, rig.stripe.requests) == ((403, "vault_forbidden"), [])


def test_the_proxys_own_lookup_has_the_callers_version(rig, caller):
    upstream = StubUpstream(404, b"{}")
    headers = {"Authorization": f"Bearer {caller.secret}", "Stripe-Version": "v"}
    request = Request("POST", "/v1/payment_intents/pi_1/confirm", "", headers, b"")
    Proxy(rig.database, upstream, rig.clock).handle(request)
    [lookup] = upstream.requests
    assert (lookup.method, lookup.headers) == ("GET", {"Stripe-Version": "v"})


@pytest.mark.parametrize("context", ["org_1", "acct_1\r\nStripe-Account: acct_2", "acct_1\n"])
def test_a_context_that_is_no_account_is_refused(context):
    with pytest.raises(BadInput, match="STRIPE_CONTEXT is not valid"):
        load_settings(stripe_context=context)


@pytest.mark.parametrize(
    ("key", "mode", "may_be_live"),
    [("sk_org_live_1", "live", True), ("sk_org_test_1", "test", False), ("sk_org_1", None, True)],
)
def test_only_a_key_that_says_so_counts_as_a_test_key(key, mode, may_be_live):
    settings = load_settings(stripe_secret_key=key)
    assert (settings.stripe_key_mode, settings.stripe_key_is_live) == (mode, may_be_live)
