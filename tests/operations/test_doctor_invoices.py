"""What the doctor says to those who use invoices or tax."""

import pytest

from tests.invoicing import add_bill, approve_and_run, use_lines_and_terms

CHARGES_ONLY = {"payment_intents": "write", "customers": "read", "charges": "read"}
CHARGES_ONLY |= {"setup_intents": "read", "events": "read", "disputes": "read"}
TAXED = {"BILLONCE_AUTOMATIC_TAX": "true", "BILLONCE_COLLECTION": "invoice"}


def run_invoice_checks(environment, **env):
    """The checks of invoices and tax, the remedies of all that failed, and the warnings."""
    environment.env |= env
    result = environment.run_command("doctor")
    checks = {each["name"]: each for each in result["checks"]}
    failed = {
        name: f"{each['detail']} {each['remedy']}"
        for name, each in checks.items()
        if not (each["ok"] or each["skipped"])
    }
    assert result["ok"] == (not failed)
    ours = {name for name in checks if name.startswith(("stripe invoices", "stripe tax"))}
    return ours, failed, result["warnings"]


def use_restricted_key(environment, **permissions):
    environment.env["STRIPE_SECRET_KEY"] = environment.stripe.add_restricted_key(
        CHARGES_ONLY | permissions
    )


def test_a_key_that_cannot_read_invoices_will_do_without_them(environment):
    use_restricted_key(environment)
    assert run_invoice_checks(environment) == (set(), {}, [])


@pytest.mark.parametrize(
    "setting",
    [
        {"BILLONCE_COLLECTION": "net30"},
        {"BILLONCE_FALLBACK": "net7"},
        {"BILLONCE_TERMS_COLUMN": "tier"},
    ],
    ids=str,
)
def test_a_setting_that_can_make_invoices_needs_a_key_that_reads_them(environment, setting):
    use_restricted_key(environment)
    _, failed, _ = run_invoice_checks(environment, **setting)
    assert list(failed) == ["stripe invoices"]
    assert "invoice_read" in failed["stripe invoices"]
    assert "write access to Invoices" in failed["stripe invoices"]
    use_restricted_key(environment, invoices="write")
    assert run_invoice_checks(environment) == ({"stripe invoices"}, {}, [])


def test_so_does_a_ledger_that_has_an_invoice(environment):
    add_bill(use_lines_and_terms(environment), "a", 4900, "net30")
    approve_and_run(environment)
    del environment.env["BILLONCE_TERMS_COLUMN"]
    use_restricted_key(environment)
    assert list(run_invoice_checks(environment)[1]) == ["stripe invoices"]


@pytest.mark.parametrize("first_period", ["2026-11", "2026-12"])
def test_sound_tax_settings_pass_and_nothing_is_written(environment, first_period):
    environment.stripe.set_tax({"DE": 19})
    use_restricted_key(environment, invoices="write", tax_settings="read")
    ours, failed, warnings = run_invoice_checks(
        environment, **TAXED, BILLONCE_FIRST_PERIOD=first_period
    )
    assert (len(ours), failed, warnings) == (4, {}, [])
    verbs = {request.operation.partition(".")[2] for request in environment.stripe.requests}
    assert verbs == {"list", "retrieve"}


@pytest.mark.parametrize(
    ("rates", "behavior", "check", "words"),
    [
        (None, "exclusive", "stripe tax", "It lacks: head_office. Finish setting up"),
        ({"DE": 19}, "inclusive", "stripe tax behavior", "is inclusive"),
        ({"DE": 19}, None, "stripe tax behavior", "is not set"),
        ({}, "exclusive", "stripe tax registration", "add a registration"),
    ],
)
def test_each_fault_in_the_tax_settings_is_one_failure(environment, rates, behavior, check, words):
    environment.stripe.set_tax(rates, behavior)
    _, failed, _ = run_invoice_checks(environment, **TAXED)
    assert list(failed) == [check]
    assert words in failed[check]


def test_a_key_that_cannot_read_the_tax_settings(environment):
    environment.stripe.set_tax({"DE": 19})
    use_restricted_key(environment, invoices="write")
    _, failed, _ = run_invoice_checks(environment, **TAXED)
    assert list(failed) == ["stripe tax"]
    assert "tax_settings_read" in failed["stripe tax"]


def test_a_behavior_that_depends_on_the_currency_passes_with_a_warning(environment):
    environment.stripe.set_tax({"US": 8}, "inferred_by_currency")
    _, failed, [warning] = run_invoice_checks(environment, **TAXED)
    assert not failed and "only for USD and CAD" in warning


def test_tax_with_bare_charges_by_default_is_a_warning(environment):
    environment.stripe.set_tax({"DE": 19})
    _, failed, [warning] = run_invoice_checks(environment, BILLONCE_AUTOMATIC_TAX="true")
    assert not failed and "a bare charge has no tax" in warning


def test_a_wrong_key_is_one_failure(environment):
    _, failed, _ = run_invoice_checks(environment, **TAXED, STRIPE_SECRET_KEY="sk_test_wrong")
    assert list(failed) == ["stripe access"]


def test_a_ledger_that_is_not_migrated_hides_nothing(site):
    checks = site.run_command("doctor", billonce_collection="invoice")["checks"]
    assert {"schema", "stripe invoices"} <= {each["name"] for each in checks if not each["ok"]}
