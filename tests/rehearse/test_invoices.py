"""The invoice scenarios fail when they should, and can be left out."""

import re
from io import BytesIO

import pytest

from billonce_cli.rehearse.scenarios import SCENARIOS
from tests.rehearse.conftest import LEAST, filter_assumptions
from tests.rehearse.test_rehearsal import SETUP


def build_form_rewriter(pattern, replacement):
    def rewrite_form(stripe, environ, start_response):
        form = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        form = re.sub(pattern, replacement, form)
        changed = {"wsgi.input": BytesIO(form), "CONTENT_LENGTH": str(len(form))}
        return stripe(environ | changed, start_response)

    return rewrite_form


def test_one_word_leaves_them_all_out_and_neither_key_then_needs_invoices(sandbox):
    of_invoices = [each.name for each in SCENARIOS if each.makes_invoices]
    done = sandbox.shell(
        *sandbox.build_arguments("card", *of_invoices),
        *("--skip=invoices", "--json"),
        STRIPE_SECRET_KEY=sandbox.stripe.add_restricted_key(LEAST),
        STRIPE_SETUP_KEY=sandbox.stripe.add_restricted_key(SETUP),
    )
    assert (done.status, done.json["warnings"], done.json["next_step"]) == (0, [], None)
    played = {each["scenario"] for each in done.json["assumptions"] if each["outcome"] == "held"}
    assert played == {"card"}


@pytest.mark.parametrize(("level", "needed"), [("none", "read"), ("read", "write")])
def test_a_billing_key_that_cannot_make_invoices_is_told_so(sandbox, level, needed):
    done = sandbox.run_rehearsal(
        "invoice-net",
        STRIPE_SECRET_KEY=sandbox.stripe.add_restricted_key(LEAST | {"invoices": level}),
        STRIPE_SETUP_KEY=sandbox.stripe.secret_key,
    )
    assert done.status == 1
    assert f"invoice_{needed}" in filter_assumptions(done.json, "failed")["sent"]
    assert "--skip invoices" in done.json["next_step"]
    sandbox.assert_cleaned_up()


def test_it_fails_when_stripe_applies_the_coupon_anyway(sandbox):
    sandbox.wrap = build_form_rewriter(rb"&discounts=(?=&|$)", b"")
    done = sandbox.run_rehearsal("invoice-coupon")
    assert filter_assumptions(done.json, "failed") == {"no-discount": "The invoice has a discount."}
    sandbox.assert_cleaned_up()


def test_it_fails_when_stripe_means_to_finalize_a_draft_and_deletes_that_draft(sandbox):
    sandbox.wrap = build_form_rewriter(rb"auto_advance=false", b"auto_advance=true")
    done = sandbox.run_rehearsal("invoice-draft")
    assert filter_assumptions(done.json, "failed") == {"inert": "Stripe will finalize it."}
    assert sandbox.stripe.list_invoices() == []


def test_it_fails_when_the_list_of_invoices_lags_and_voids_the_open_one(sandbox):
    def list_nothing_new(stripe, environ, start_response):
        query = environ["QUERY_STRING"].replace("gte", "lt")
        return stripe(environ | {"QUERY_STRING": query}, start_response)

    sandbox.wrap = list_nothing_new
    done = sandbox.run_rehearsal("invoice-net")
    assert list(filter_assumptions(done.json, "failed")) == ["open-found"]
    sandbox.assert_cleaned_up()


@pytest.mark.parametrize(("rates", "why"), [(None, "not active"), ({}, "no tax registration")])
def test_an_account_without_stripe_tax_skips_tax(sandbox, rates, why):
    sandbox.stripe.set_tax(rates)
    done = sandbox.run_rehearsal("invoice-tax")
    skipped = filter_assumptions(done.json, "skipped")
    assert (done.status, filter_assumptions(done.json, "held")) == (0, {})
    assert all(why in skipped[name] for name in ("no-address", "taxed", "tax-reads"))


def test_zero_tax_proves_nothing(sandbox):
    sandbox.stripe.set_tax({"DE": 0})
    done = sandbox.run_rehearsal("invoice-tax")
    assert "found no tax in DE" in filter_assumptions(done.json, "skipped")["taxed"]


def test_inclusive_tax_fails(sandbox):
    sandbox.stripe.set_tax({"DE": 19}, "inclusive")
    done = sandbox.run_rehearsal("invoice-tax")
    assert "exclusive" in filter_assumptions(done.json, "failed")["taxed"]
    assert sandbox.stripe.payments() == []
    sandbox.assert_cleaned_up()
