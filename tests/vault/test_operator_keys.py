"""What follows a payment: a billing key reads it, and only a key for that one call changes it."""

import uuid
from dataclasses import replace
from datetime import timedelta

import pytest
import stripe
from pydantic import SecretStr

from billonce.db import Database
from billonce.model.errors import BadInput, VaultUnavailable
from billonce.model.period import Period
from billonce.services.stripe import operator_calls
from billonce.services.stripe.operator_calls import OperatorCall
from billonce.services.stripe.reversal_calls import EVENT_TYPES
from billonce.vault.grants import grant_vault_roles
from billonce.vault.keys import LocalVault
from billonce.vault.operator_keys import LIFETIME, OperatorKeys
from billonce.vault.proxy import Proxy
from billonce.vault.transports import create_wsgi_application
from billonce_http import serve_wsgi
from billonce_sandbox.stripe import Fault

NOVEMBER = Period(2026, 11)
FORBIDDEN = (403, "vault_forbidden")


def mint_key(rig, call, database=None):
    keys = OperatorKeys(database or rig.database, rig.clock, live=False)
    return keys.mint(NOVEMBER, namespace="billing", label="refund by test", **vars(call))


def create_client(rig, key):
    secret = key.secret.get_secret_value()
    return stripe.StripeClient(secret, base_addresses={"api": rig.url}, max_network_retries=0)


def send_call(rig, key, call):
    path = "/".join(["/v1", *call.route])
    options = {"idempotency_key": call.idempotency_key}
    return create_client(rig, key).raw_request("post", path, **call.parameters, **options).data


def mint_and_send(rig, call):
    return send_call(rig, mint_key(rig, call), call)


def open_invoice(rig, *amounts):
    invoices = rig.direct.invoices
    draft = invoices.create({"customer": "cus_ok", "currency": "usd"})
    for start in range(0, len(amounts), 50):
        lines = [{"amount": each, "description": "Usage"} for each in amounts[start : start + 50]]
        invoices.add_lines(draft.id, {"lines": lines})
    return invoices.finalize_invoice(draft.id)


def build_credit_note_call(rig, invoice, cents):
    lines = rig.direct.invoices.line_items.list(invoice.id, {"limit": 100}).auto_paging_iter()
    return operator_calls.build_credit_note(
        invoice.id, cents, {each.id: each.amount for each in lines}
    )


@pytest.fixture
def refund(caller):
    """300 of a payment of 1,000."""
    return operator_calls.build_charge_refund_call("rf-1", caller.pay(1000).latest_charge, 300)


@pytest.fixture
def every_call(rig, refund):
    paid, unpaid = open_invoice(rig, 500, 400), open_invoice(rig, 800)
    rig.direct.invoices.pay(paid.id)
    report = operator_calls.build_payment_record_call(
        "cus_ok", "usd", 250, rig.clock(), "wire", reference="A-1"
    )
    return [
        refund,
        operator_calls.build_credit_note_call("rf-2", build_credit_note_call(rig, paid, 600), 600),
        report,
        operator_calls.build_attach_payment_call(unpaid.id, mint_and_send(rig, report)["id"]),
        operator_calls.build_paid_out_of_band_call(unpaid.id, "rest"),
    ]


def test_each_call_works_with_its_own_key_and_happens_once(rig, every_call):
    for call in every_call:
        key = mint_key(rig, call)
        assert send_call(rig, key, call) == send_call(rig, key, call)
    assert [each.amount for each in rig.stripe.list_refunds()] == [300, 600]
    assert [each.total for each in rig.stripe.list_credit_notes()] == [600]
    invoice = rig.direct.invoices.retrieve(every_call[-1].route[1])
    assert (invoice.status, invoice.amount_paid_off_stripe) == ("paid", 800)
    assert rig.stripe.get_account_balance() == 1000 + 900 - 300 - 600


def test_no_billing_key_can_make_one_even_while_an_operator_could(rig, caller, every_call):
    rig.vault = LocalVault(rig.database, rig.clock, live=False, first_period=NOVEMBER.next)
    keys = [caller.key, rig.create_caller().key]
    charge = every_call[0].parameters["charge"]
    older_routes = [
        OperatorCall(["charges", charge, name], {}, name) for name in ("refund", "refunds")
    ]
    sent = len(rig.stripe.requests)
    for call in every_call:
        mint_key(rig, call)
    for call in every_call + older_routes:
        for key in keys:
            assert rig.expect_error(send_call, rig, key, call) == FORBIDDEN, call
    with pytest.raises(stripe.StripeError, match="needs an operator's"):
        send_call(rig, caller.key, every_call[0])
    assert len(rig.stripe.requests) == sent


def test_an_operator_key_allows_nothing_but_its_call(rig, caller, every_call):
    refund, *others = every_call
    key, intent = mint_key(rig, refund), caller.create(100)
    changes = [{"amount": 301}, {"amount": None}, {"metadata": None}, {"reason": "fraudulent"}]
    changes.append({"charge": caller.pay(1000).latest_charge})
    others += [replace(refund, parameters=refund.parameters | each) for each in changes]
    others += [
        replace(refund, idempotency_key="another"),
        OperatorCall(["charges"], {"amount": 100, "currency": "usd", "customer": "cus_ok"}, "rf-1"),
        *(OperatorCall(["payment_intents", intent.id, v], {}, v) for v in ("confirm", "cancel")),
        OperatorCall(["invoices", every_call[-1].route[1], "void"], {}, "rf-1"),
    ]
    elsewhere = operator_calls.build_paid_out_of_band_call(open_invoice(rig, 700).id, "rest")
    sent = len(rig.stripe.requests)
    for call in others:
        assert rig.expect_error(send_call, rig, key, call) == FORBIDDEN, call
    assert rig.expect_error(create_client(rig, key).v1.charges.list) == FORBIDDEN
    assert rig.expect_error(send_call, rig, mint_key(rig, every_call[-1]), elsewhere) == FORBIDDEN
    assert len(rig.stripe.requests) == sent
    reordered = dict(reversed(refund.parameters.items()))
    assert send_call(rig, key, replace(refund, parameters=reordered))["amount"] == 300


def test_a_lost_reply_is_resent_and_the_refund_is_logged_and_frees_no_budget(rig, refund):
    key = mint_key(rig, refund)
    rig.stripe.inject_fault(Fault("lost_reply", "refund.create"))
    assert rig.expect_error(send_call, rig, key, refund) == (502, "stripe_unreachable")
    assert [send_call(rig, key, refund)["id"]] == [each.id for each in rig.stripe.list_refunds()]
    assert rig.get_reserved_cents() == 1000
    logged = "SELECT label, status FROM billonce_vault.calls WHERE key_id = %s ORDER BY status"
    assert rig.execute_sql(logged, key.id) == [("refund by test", 200), ("refund by test", 502)]


def test_an_operator_key_ends_when_revoked_or_soon_by_itself(rig, refund):
    revoked, left = mint_key(rig, refund), mint_key(rig, refund)
    rig.vault.revoke(revoked.id)
    assert rig.expect_error(send_call, rig, revoked, refund) == (401, "vault_key_revoked")
    rig.clock.now += LIFETIME
    assert rig.expect_error(send_call, rig, left, refund) == (401, "vault_key_expired")
    assert rig.stripe.list_refunds() == []


def test_no_key_is_minted_for_a_call_that_is_not_an_operators(rig, refund):
    for call, cause in [
        (replace(refund, idempotency_key=" "), "idempotency key"),
        (replace(refund, idempotency_key="é"), "ASCII"),
        (replace(refund, parameters={"charge": "ch_1"}), "requires the parameter amount"),
        (replace(refund, parameters={"charge": "ch_1", "amount": 0}), "value of amount"),
        (replace(refund, parameters={"charge": "\ud800", "amount": 1}), "UTF-8"),
        (replace(refund, route=["payouts"]), "does not allow POST /v1/payouts"),
        (OperatorCall(["invoices", "in_1", "pay"], {}, "key"), "takes a billing key"),
    ]:
        with pytest.raises(BadInput, match=cause):
            mint_key(rig, call)
    assert rig.execute_sql("SELECT id FROM billonce_vault.keys WHERE only_call IS NOT NULL") == []


def test_only_the_owner_mints_one_and_the_other_roles_serve_and_revoke_it(rig, refund):
    roles = {name: f"{name}_{uuid.uuid4().hex}" for name in ("minting_role", "proxy_role")}
    for role in roles.values():
        rig.execute_sql(f"CREATE ROLE {role}")
    with rig.database.connection() as connection:
        grant_vault_roles(connection, **roles)
    minting, proxying = (
        Database(SecretStr(f"{rig.database_url}?options=-crole%3D{role}"))
        for role in roles.values()
    )
    application = create_wsgi_application(Proxy(proxying, rig.upstream, rig.clock))
    with minting, proxying, serve_wsgi(application, threads=2) as rig.url:
        for database in (minting, proxying):
            with pytest.raises(VaultUnavailable, match="permission denied"):
                mint_key(rig, refund, database)
        # As the first release granted it.
        rig.execute_sql(f"GRANT INSERT ON billonce_vault.keys TO {roles['minting_role']}")
        with pytest.raises(VaultUnavailable, match="permission denied to mint an operator key"):
            mint_key(rig, refund, minting)
        key = mint_key(rig, refund)
        assert send_call(rig, key, refund)["amount"] == 300
        LocalVault(minting, rig.clock, live=False).revoke(key.id)
        assert rig.expect_error(send_call, rig, key, refund) == (401, "vault_key_revoked")


def test_a_billing_key_reads_what_followed_a_payment(rig, caller):
    invoice = open_invoice(rig, *[10] * 250)
    rig.direct.invoices.pay(invoice.id)
    charge, v1, note = (
        rig.stripe.payments()[0].id,
        caller.v1,
        build_credit_note_call(rig, invoice, 2500),
    )
    assert v1.credit_notes.preview(note).total == 2500
    assert rig.stripe.list_credit_notes() == []
    made = mint_and_send(rig, operator_calls.build_credit_note_call("rf-1", note, 2500))
    dispute = rig.stripe.dispute(charge)
    since = {"created": {"gte": int((rig.clock() - timedelta(hours=1)).timestamp())}}
    for expected in ({"charge": charge}, since):
        assert [each.amount for each in v1.refunds.list(expected)] == [2500]
    assert [each.id for each in v1.disputes.list({"charge": charge})] == [dispute]
    assert [each.id for each in v1.credit_notes.list({"invoice": invoice.id})] == [made["id"]]
    assert len(list(v1.credit_notes.line_items.list(made["id"]).auto_paging_iter())) == 250
    events = v1.events.list({"types": list(EVENT_TYPES), "limit": 100, **since})
    assert {"refund.created", "credit_note.created"} < {each.type for each in events}
    for expected in ({}, {"type": "*"}, {"types": ["payout.paid"]}, {"types": ["charge.*"]}):
        assert rig.expect_error(v1.events.list, expected) == FORBIDDEN
