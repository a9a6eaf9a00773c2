"""The pause and closed periods, as a script with a vault key and an operator see them."""

import uuid
from contextlib import closing
from datetime import timedelta

import pytest
import stripe
from pydantic import SecretStr

from billonce.admin import close
from billonce.db import connect
from billonce.ledger.controls import Controls
from billonce.model.errors import BillonceError, Refused
from billonce.model.period import Period
from billonce.vault.controls import VaultControls
from tests.books import issue_refund, list_refunded_amounts, record_receipt
from tests.environment import PERIOD
from tests.invoicing import add_bill, approve_and_run, approve_usage, use_lines_and_terms

NOVEMBER = Period.parse(PERIOD)


class Crash(Exception):
    pass


def raise_crash(*_):
    raise Crash


def mint_script_key(environment):
    with environment.open_app() as app:
        key = app.vault.mint(NOVEMBER, namespace="script", label="s", lifetime=timedelta(days=9))
    return key.secret.get_secret_value()


def try_charge(environment, secret):
    """Return the error code of a $1 charge, or None if it succeeds."""
    customer = f"cus_{uuid.uuid4().hex}"
    environment.stripe.add_customer(customer, "ok", "default_source")
    with environment.open_app() as app:
        client = stripe.StripeClient(secret, base_addresses={"api": app.stripe.proxy_url})
        try:
            client.v1.charges.create({"amount": 100, "currency": "usd", "customer": customer})
        except stripe.StripeError as error:
            assert environment.list_payment_amounts(customer) == []
            return error.json_body["error"]["code"]
    assert environment.list_payment_amounts(customer) == [100]
    return None


def count_audit_rows(environment, action):
    return len(
        environment.execute_sql("SELECT 1 FROM billonce.audit_log WHERE action = %s", action)
    )


@pytest.fixture(params=["same_database", "separate_database"])
def vault_url(request, environment):
    if request.param == "separate_database":
        environment.env["BILLONCE_VAULT_DATABASE_URL"] = request.getfixturevalue(
            "empty_database_url"
        )
        environment.run_command("migrate")
    return environment.env.get("BILLONCE_VAULT_DATABASE_URL", environment.url)


def execute_sql(url, statement):
    with closing(connect(SecretStr(url))) as connection:
        connection.cursor().execute(statement)


@pytest.mark.parametrize("code", ["vault_paused", "vault_period_closed"])
def test_only_calls_that_collect_money_are_refused(rig, caller, code):
    intent, invoices = caller.create(500), caller.v1.invoices
    draft_parameters = {
        "customer": "cus_ok",
        "currency": "usd",
        "auto_advance": False,
        "pending_invoice_items_behavior": "exclude",
        "metadata": caller.build_metadata(),
    }
    draft, issued = invoices.create(draft_parameters), invoices.create(draft_parameters)
    invoices.add_lines(issued.id, {"lines": [{"amount": 700, "description": "API"}]})
    invoices.finalize_invoice(issued.id)
    controls = VaultControls(rig.database, rig.clock)
    if code == "vault_paused":
        controls.set_pause()
    else:
        controls.close_periods([NOVEMBER])
    request_count = len(rig.stripe.requests)

    for call, argument in (
        (caller.confirm, intent),
        (caller.charge, 500),
        (invoices.finalize_invoice, draft.id),
        (invoices.pay, issued.id),
        (invoices.send_invoice, issued.id),
    ):
        assert rig.expect_error(call, argument) == (403, code)
    assert (len(rig.stripe.requests), rig.get_reserved_cents()) == (request_count, 700)
    assert caller.v1.payment_intents.list().data
    assert caller.v1.payment_intents.cancel(intent.id).status == "canceled"
    assert invoices.void_invoice(issued.id).status == "void"
    assert invoices.delete(draft.id).deleted


def test_a_closed_period_does_not_affect_another(rig, caller):
    VaultControls(rig.database, rig.clock).close_periods([Period(2026, 10)])
    caller.charge(500)
    assert rig.get_collected_cents() == 500


def test_repeated_commands_bind_a_script_and_are_audited_once(environment, vault_url):
    environment.add_approved_usage({"a": 100_000})
    environment.run_billing()
    secret = mint_script_key(environment)
    for name, arguments, expected_code in (
        ("pause", {}, "vault_paused"),
        ("waive", {"alert_id": "a1", "until": "2026-12-20"}, "vault_paused"),
        ("resume", {}, None),
        ("close", {"period": PERIOD}, "vault_period_closed"),
    ):
        for _ in range(2):
            environment.run_command(name, reason="Checked.", **arguments)
        assert (try_charge(environment, secret), count_audit_rows(environment, name)) == (
            expected_code,
            1,
        )
    assert "already closed" in environment.run_command("close_question", period=PERIOD)["question"]


def test_migrate_copies_the_pause_and_closed_periods(environment, vault_url):
    environment.add_approved_usage({"a": 100_000})
    environment.run_billing()
    secret = mint_script_key(environment)
    environment.run_command("pause", reason="Checked.")
    execute_sql(vault_url, "DELETE FROM billonce_vault.pause")
    environment.run_command("migrate")
    assert try_charge(environment, secret) == "vault_paused"
    environment.run_action("close")
    execute_sql(vault_url, "DELETE FROM billonce_vault.closed_periods")
    environment.run_command("migrate")
    assert try_charge(environment, secret) == "vault_period_closed"


@pytest.mark.parametrize("terms", ["charge", "invoice", "net30"])
def test_a_run_stops_as_paused_after_an_interrupted_pause(environment, monkeypatch, terms):
    use_lines_and_terms(environment)
    add_bill(environment, "a", 4900, terms)
    approve_usage(environment)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Controls, "pause", raise_crash)
        environment.run_command("pause", reason="Checked.")

    assert (environment.run_billing().cause, environment.stripe.payments()) == ("paused", [])
    assert (environment.read_record("a").state, environment.read_record("a").errors) == (
        "prepared",
        0,
    )
    assert environment.run_command("resume", reason="Checked.")["changed"]
    assert environment.run_billing().status == "complete"
    assert environment.list_payment_amounts("cus_a") == ([] if terms == "net30" else [4900])


def test_an_interrupted_resume_leaves_the_vault_paused(environment, monkeypatch):
    environment.add_approved_usage({"a": 4900})
    environment.run_command("pause", reason="Checked.")
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(VaultControls, "clear_pause", raise_crash)
        environment.run_command("resume", reason="Checked.")
    assert (environment.run_billing().cause, environment.get_paid_amounts()) == ("paused", {})
    environment.run_command("resume", reason="Checked.")
    environment.run_billing()
    assert (environment.get_paid_amounts(), count_audit_rows(environment, "resume")) == (
        {"a": 4900},
        1,
    )


def test_pause_reaches_the_ledger_when_the_vault_is_unavailable(environment, postgres):
    environment.env["BILLONCE_VAULT_DATABASE_URL"] = postgres.get_url("missing_database")
    with pytest.raises(BillonceError, match="not in the vault"):
        environment.run_command("pause", reason="Checked.")
    assert environment.execute_sql("SELECT reason FROM billonce.pause") == [("Checked.",)]


def test_refunds_and_receipts_continue_when_paused_and_closed(environment):
    use_lines_and_terms(environment)
    add_bill(environment, "a", 4900, "charge")
    add_bill(environment, "b", 6000, "net30")
    approve_and_run(environment)
    environment.run_action("close")
    environment.run_command("pause", reason="Checked.")
    issue_refund(environment, "a", 900)
    record_receipt(environment, "b", 6000)
    assert list_refunded_amounts(environment) == [900]
    assert [request.status for request in environment.list_requests("invoice.pay")] == [200]


@pytest.fixture
def declined_bills(environment):
    for name in "ab":
        environment.stripe.add_customer(f"cus_{name}", "insufficient_funds")
    environment.add_approved_usage({"a": 1000, "b": 2000, "c": 4000})
    environment.run_billing()


def test_a_repeated_close_reports_every_write_off(environment, declined_bills, monkeypatch):
    save_void = close.save_void

    def write_off_then_crash(*arguments):
        save_void(*arguments)
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(close, "save_void", write_off_then_crash)
        environment.run_action("close", write_off=True)
    for _ in range(2):
        result = environment.run_action("close", write_off=True)
        assert result["written_off"] == {"count": 2, "totals": {"usd": 3000}}
    assert (count_audit_rows(environment, "write_off"), count_audit_rows(environment, "close")) == (
        2,
        1,
    )


def test_a_refused_close_leaves_the_period_open_in_the_vault(environment):
    environment.stripe.add_customer("cus_a", "bank_debit")
    environment.add_approved_usage({"a": 100_000})
    environment.run_billing()
    with pytest.raises(Refused, match="pending"):
        environment.run_action("close")
    assert try_charge(environment, mint_script_key(environment)) is None


def test_adding_write_off_to_a_finished_close_is_refused(environment, declined_bills):
    environment.run_action("close")
    with pytest.raises(Refused, match="billonce void"):
        environment.run_action("close", write_off=True)
