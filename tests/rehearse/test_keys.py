import pytest

from tests.rehearse.conftest import LEAST, filter_assumptions


@pytest.mark.parametrize(
    ("variable", "key", "cause"),
    [
        ("STRIPE_SECRET_KEY", "sk_live_abc", "is a live key"),
        ("STRIPE_SECRET_KEY", "rk_live_abc_test_", "is a live key"),
        ("STRIPE_SETUP_KEY", "sk_live_abc", "is a live key"),
        ("STRIPE_SETUP_KEY", "sk_org_abc", "does not show that it is a test key"),
        ("STRIPE_SECRET_KEY", "pk_test_abc", "does not show that it is a test key"),
    ],
)
def test_a_key_that_may_be_live_causes_no_request(sandbox, variable, key, cause):
    done = sandbox.run_rehearsal(**{"STRIPE_SETUP_KEY": sandbox.stripe.secret_key, variable: key})
    assert done.status == 2
    assert f"{variable} {cause}" in done.json["error"]
    assert sandbox.stripe.requests == []


def test_a_bad_call_causes_no_request(sandbox):
    no_key = sandbox.shell("rehearse", STRIPE_SECRET_KEY="")
    assert no_key.status == 2 and "STRIPE_SECRET_KEY is not set" in no_key.err
    misspelled = sandbox.shell("rehearse", "--skip", "bank")
    assert misspelled.status == 2 and "bank-debit" in misspelled.err
    all_skipped = sandbox.shell(*sandbox.build_arguments("none of them"))
    assert all_skipped.status == 2 and "no scenario" in all_skipped.err
    assert sandbox.stripe.requests == []


@pytest.mark.parametrize(
    ("less", "permission"),
    [
        ({"payment_intents": "read"}, "payment_intent_write"),
        ({"customers": "none"}, "customer_read"),
        ({"charges": "none"}, "charge_read"),
    ],
)
def test_a_permission_that_the_billing_key_lacks_is_named(sandbox, less, permission):
    done = sandbox.run_rehearsal(
        "card",
        STRIPE_SECRET_KEY=sandbox.stripe.add_restricted_key(LEAST | less),
        STRIPE_SETUP_KEY=sandbox.stripe.secret_key,
    )
    assert (done.status, done.json["ok"]) == (1, False)
    assert permission in filter_assumptions(done.json, "failed")["success"]
    sandbox.assert_cleaned_up()


def test_reading_setup_intents_is_optional(sandbox):
    done = sandbox.run_rehearsal(
        "card",
        "bank-debit",
        STRIPE_SECRET_KEY=sandbox.stripe.add_restricted_key(LEAST),
        STRIPE_SETUP_KEY=sandbox.stripe.secret_key,
    )
    assert done.status == 0
    assert "cannot read SetupIntents" in filter_assumptions(done.json, "skipped")["mandate"]


def test_a_restricted_key_alone_is_told_to_add_a_setup_key(sandbox):
    done = sandbox.run_rehearsal(STRIPE_SECRET_KEY=sandbox.stripe.add_restricted_key(LEAST))
    assert done.status == 1
    assert "STRIPE_SETUP_KEY" in done.json["error"] and "customer_write" in done.json["error"]
    assert len(sandbox.stripe.requests) == 1


def test_a_key_that_stripe_does_not_know_ends_the_rehearsal_at_once(sandbox):
    done = sandbox.run_rehearsal(STRIPE_SETUP_KEY="sk_test_unknown")
    assert done.status == 1
    assert done.json["error"] == "Stripe does not accept the key in STRIPE_SETUP_KEY."
    assert len(sandbox.stripe.requests) == 1


def test_an_organizations_key_names_its_account_on_every_call(sandbox):
    key, shown = sandbox.stripe.add_organization_key("acct_billing"), "sk_org_test_abc"

    def show_test_mode(stripe, environ, start_response):
        authorization = environ["HTTP_AUTHORIZATION"].replace(shown, key)
        return stripe(environ | {"HTTP_AUTHORIZATION": authorization}, start_response)

    sandbox.wrap = show_test_mode
    without = sandbox.run_rehearsal("card", STRIPE_SECRET_KEY=shown)
    assert without.status == 2 and "STRIPE_CONTEXT" in without.json["error"]
    assert sandbox.stripe.requests == []
    done = sandbox.run_rehearsal("card", STRIPE_SECRET_KEY=shown, STRIPE_CONTEXT="acct_billing")
    assert (done.status, len(sandbox.stripe.payments())) == (0, 1)
