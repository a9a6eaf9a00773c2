"""Invoices through the proxy: the real SDK, real Postgres and the simulator."""

import json
import logging
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from threading import Event
from types import SimpleNamespace

import pytest
import urllib3
from pydantic import SecretStr

from billonce.db import Database
from billonce.model.period import Period
from billonce.vault.grants import grant_vault_roles
from billonce.vault.keys import LocalVault
from billonce.vault.messages import Reply, Request
from billonce.vault.proxy import Proxy
from billonce.vault.transports import handle_function_url
from billonce_sandbox.stripe import Fault
from tests.vault.test_books import OVER_BUDGET, list_everything, list_vault_payments
from tests.vault.test_forwarding import StubUpstream
from tests.vault.test_policy import build_headers
from tests.vault.test_races import run_concurrently

FORBIDDEN = (403, "vault_forbidden")
LOST = (502, "stripe_unreachable")
LINES_CLOSED = (400, "vault_lines_closed")
LINES_UNKNOWN = (400, "vault_lines_unknown")
PAYMENTS = {"expand": ["payments"]}
SENT = {"collection_method": "send_invoice", "days_until_due": 30}


def build_draft_parameters(caller, **more):
    return {
        "customer": "cus_ok",
        "currency": "usd",
        "collection_method": "charge_automatically",
        "auto_advance": False,
        "pending_invoice_items_behavior": "exclude",
        "discounts": "",
        "automatic_tax": {"enabled": False},
        "description": "Usage",
        "metadata": caller.build_metadata() | {"billonce_terms": "invoice", "billonce_lines": "0f"},
    } | more


def add_lines(caller, invoice_id, *amounts, key=None, description="Calls"):
    line = {"description": description, "discountable": False, "period": {"start": 1, "end": 2}}
    lines = {"lines": [line | {"amount": amount} for amount in amounts]}
    return caller.v1.invoices.add_lines(invoice_id, lines, {"idempotency_key": key} if key else {})


def create_draft(caller, *amounts, **more):
    invoice_id = caller.v1.invoices.create(build_draft_parameters(caller, **more)).id
    if amounts:
        add_lines(caller, invoice_id, *amounts)
    return invoice_id


def finalize_invoice(caller, invoice_id, **options):
    parameters = PAYMENTS | {"auto_advance": False}
    return caller.v1.invoices.finalize_invoice(invoice_id, parameters, options)


def issue_invoice(caller, *amounts, **more):
    return finalize_invoice(caller, create_draft(caller, *amounts, **more)).id


def pay_invoice(caller, invoice_id, customer="cus_ok"):
    method = {"payment_method": caller.rig.methods[customer], "off_session": True}
    return caller.v1.invoices.pay(invoice_id, PAYMENTS | method)


def list_invoice_statuses(rig):
    return [invoice.status for invoice in rig.stripe.list_invoices()]


def test_an_invoice_is_reserved_before_stripe_finalizes_it_and_counts_once(rig, caller):
    invoice_id = create_draft(caller, 7000, -1000)
    assert rig.get_reserved_cents() == 0
    reserved = {}
    rig.stripe.before_request = lambda request: reserved.update(
        {request.operation: rig.get_reserved_cents()}
    )
    finalize_invoice(caller, invoice_id, idempotency_key="once")
    assert reserved["invoice.finalize"] == 6000
    assert finalize_invoice(caller, invoice_id, idempotency_key="once").status == "open"
    assert rig.expect_error(finalize_invoice, caller, invoice_id) == (400, None)
    assert pay_invoice(caller, invoice_id).status == "paid"
    list_everything(caller)
    assert (list_vault_payments(rig), rig.get_reserved_cents(), rig.get_collected_cents()) == (
        [("paid", 6000)],
        6000,
        6000,
    )


def test_tax_and_the_customers_balance_are_outside_the_budget(rig, caller):
    rig.stripe.set_tax({"DE": 19})
    rig.stripe.set_address("cus_ok", "DE")
    rig.stripe.set_balance("cus_ok", 500)
    pay_invoice(caller, issue_invoice(caller, 10_000, automatic_tax={"enabled": True}))
    assert (rig.get_collected_cents(), rig.get_reserved_cents()) == (12_400, 10_000)


def test_a_draft_over_budget_is_finalized_once_the_budget_is_raised(rig, caller):
    caller.pay(5000)
    invoice_id = create_draft(caller, 5001)
    assert (
        rig.expect_error(finalize_invoice, caller, invoice_id, idempotency_key="k") == OVER_BUDGET
    )
    assert (list_invoice_statuses(rig), rig.get_reserved_cents()) == (["draft"], 5000)
    rig.set_limit(10_001)
    assert finalize_invoice(caller, invoice_id, idempotency_key="k").status == "open"
    assert rig.expect_error(caller.pay, 100) == OVER_BUDGET
    assert (
        rig.expect_error(issue_invoice, caller, 100, currency="eur", customer="cus_bank_debit")
        == OVER_BUDGET
    )


def test_a_credit_is_not_finalized_and_one_from_the_dashboard_makes_no_room(rig, caller):
    issue_invoice(caller, 10_000)
    credit = create_draft(caller, 100, -5000)
    assert rig.expect_error(finalize_invoice, caller, credit) == FORBIDDEN
    assert rig.stripe.get_customer_balance("cus_ok") == 0
    rig.stripe.finalize_invoice(credit)
    assert caller.v1.invoices.retrieve(credit).status == "paid"
    assert rig.get_reserved_cents() == 10_000
    assert rig.expect_error(issue_invoice, caller, 100) == OVER_BUDGET


def test_invoices_and_intents_race_for_the_last_of_a_budget(rig, caller):
    drafts = [create_draft(caller, 1000) for _ in range(12)]
    actions = [partial(finalize_invoice, caller, invoice_id) for invoice_id in drafts]
    actions += [partial(caller.confirm, caller.create(1000)) for _ in range(12)]
    assert run_concurrently(actions) == {"ok": 10, "spend_cap_exceeded": 14}
    assert (
        list_invoice_statuses(rig).count("open") * 1000 + rig.get_collected_cents()
        == rig.get_reserved_cents()
        == 10_000
    )


def test_a_draft_is_neither_paid_nor_sent(rig, caller):
    rig.stripe.set_email("cus_ok", "billing@example.com")
    charged, sent = create_draft(caller, 100), create_draft(caller, 100, **SENT)
    rig.stripe.inject_fault(Fault("lost_request", "invoice.finalize"))
    assert rig.expect_error(finalize_invoice, caller, charged) == LOST
    assert rig.expect_error(pay_invoice, caller, charged) == FORBIDDEN
    assert rig.expect_error(caller.v1.invoices.send_invoice, sent) == FORBIDDEN
    assert list_invoice_statuses(rig) == ["draft", "draft"]
    rig.stripe.inject_fault(Fault("lost_reply", "invoice.finalize"))
    assert rig.expect_error(finalize_invoice, caller, sent) == LOST
    caller.v1.invoices.send_invoice(sent)
    assert rig.stripe.list_invoices()[1].times_sent == 1


def test_no_line_is_added_after_the_subtotal_is_read(rig, caller):
    invoice_id, refusals = create_draft(caller, 100), []
    rig.stripe.before_request = lambda _: refusals.append(
        rig.expect_error(add_lines, caller, invoice_id, 9)
    )
    assert finalize_invoice(caller, invoice_id).subtotal == 100
    assert refusals == [LINES_CLOSED, LINES_CLOSED]


def test_another_proxy_waits_for_lines_in_flight(rig, caller):
    invoice_id, arrived, released = create_draft(caller, 100), Event(), Event()
    rig.stripe.before_request = lambda _: (arrived.set(), released.wait(10))
    request = Request("POST", f"/v1/invoices/{invoice_id}/finalize", "", build_headers(caller), b"")
    with ThreadPoolExecutor(1) as pool, Database(SecretStr(rig.database_url)) as database:
        adding = pool.submit(add_lines, caller, invoice_id, 200)
        assert arrived.wait(10)
        other = Proxy(database, rig.upstream, rig.clock)
        reply = other.handle(request)
        assert (reply.status, reply.headers["Stripe-Should-Retry"]) == (409, "true")
        assert json.loads(reply.body)["error"]["code"] == "vault_lines_in_flight"
        released.set()
        adding.result()
        assert other.handle(request).status == 200
    assert rig.get_reserved_cents() == 300


def test_lines_whose_proxy_died_are_in_flight_and_then_unknown(rig, caller):
    def raise_system_exit(request):
        raise SystemExit

    invoice_id = create_draft(caller, 100)
    path, body = f"/v1/invoices/{invoice_id}/add_lines", b"lines[0][amount]=5"
    with pytest.raises(SystemExit):
        Proxy(rig.database, SimpleNamespace(send=raise_system_exit), rig.clock).handle(
            Request("POST", path, "", build_headers(caller), body)
        )
    assert rig.expect_error(finalize_invoice, caller, invoice_id) == (409, "vault_lines_in_flight")
    rig.clock.advance(minutes=2)
    assert rig.expect_error(finalize_invoice, caller, invoice_id) == LINES_UNKNOWN


@pytest.mark.parametrize("fault", ["lost_request", "lost_reply", "unavailable"])
def test_only_the_same_call_settles_lines_whose_outcome_is_unknown(rig, caller, fault):
    invoice_id = create_draft(caller)
    rig.stripe.inject_fault(Fault(fault, "invoice.add_lines"))
    assert rig.expect_error(add_lines, caller, invoice_id, 100, key="k")[0] >= 500
    add_lines(caller, invoice_id, 100, key="another")
    rig.stripe.inject_fault(Fault("rate_limited", "invoice.add_lines"))
    assert rig.expect_error(add_lines, caller, invoice_id, 100, key="k")[0] == 429
    assert rig.expect_error(finalize_invoice, caller, invoice_id) == LINES_UNKNOWN
    add_lines(caller, invoice_id, 100, key="k")
    assert finalize_invoice(caller, invoice_id).subtotal == rig.get_reserved_cents() == 200


def test_lines_that_may_come_late_leave_a_draft_that_can_only_be_deleted(rig, caller):
    invoice_id = create_draft(caller, 100)
    rig.stripe.inject_fault(Fault("stored_500_late_effect", "invoice.add_lines", seconds=30 * 3600))
    for _ in range(2):
        assert rig.expect_error(add_lines, caller, invoice_id, 100, key="k")[0] == 500
    rig.clock.advance(hours=25)
    add_lines(caller, invoice_id, 100, key="k")
    assert rig.expect_error(finalize_invoice, caller, invoice_id) == LINES_UNKNOWN
    assert caller.v1.invoices.delete(invoice_id).deleted


def test_lines_that_stripe_refused_do_not_hold_up_the_draft(rig, caller):
    invoice_id = create_draft(caller, 100)
    rig.stripe.inject_fault(Fault("lock_timeout", "invoice.add_lines"))
    assert rig.expect_error(add_lines, caller, invoice_id, 100)[0] == 429
    assert finalize_invoice(caller, invoice_id).subtotal == 100


def test_a_finalize_is_not_sent_if_the_draft_cannot_be_read(rig, caller):
    invoice_id = create_draft(caller, 100)
    rig.stripe.inject_fault(Fault("lost_reply", "invoice.retrieve"))
    assert rig.expect_error(finalize_invoice, caller, invoice_id) == LOST
    assert (list_invoice_statuses(rig), rig.get_reserved_cents()) == (["draft"], 0)


def test_a_refused_finalize_stays_reserved_until_the_draft_is_deleted(rig, caller):
    rig.stripe.set_tax({"DE": 19})
    drafts = [create_draft(caller, 3000, automatic_tax={"enabled": True}) for _ in range(3)]
    for invoice_id in drafts * 2:
        assert rig.expect_error(finalize_invoice, caller, invoice_id) == (
            400,
            "customer_tax_location_invalid",
        )
    lines = caller.v1.invoices.line_items
    rig.expect_error(lines.list, drafts[0], {"starting_after": drafts[0]})
    assert rig.get_reserved_cents() == 9000
    caller.v1.invoices.delete(drafts[0])
    assert rig.get_reserved_cents() == 6000
    for invoice_id, ask in zip(drafts[1:], ("delete", "retrieve"), strict=True):
        rig.stripe.inject_fault(Fault("lost_reply", "invoice.delete"))
        assert rig.expect_error(caller.v1.invoices.delete, invoice_id) == LOST
        assert rig.expect_error(getattr(caller.v1.invoices, ask), invoice_id)[0] == 404
    assert rig.get_reserved_cents() == 0
    assert rig.expect_error(finalize_invoice, caller, drafts[0]) == (404, "resource_missing")


def test_a_404_from_another_account_lets_nothing_past_the_budget(rig, caller):
    invoice_ids = issue_invoice(caller, 6000), create_draft(caller, 6000)
    elsewhere = StubUpstream(404, b'{"error": {"code": "resource_missing"}}')
    for invoice_id in invoice_ids:
        request = Request("GET", f"/v1/invoices/{invoice_id}", "", build_headers(caller), b"")
        assert Proxy(rig.database, elsewhere, rig.clock).handle(request).status == 404
    for call in (finalize_invoice, pay_invoice):
        assert rig.expect_error(call, caller, invoice_ids[1]) == FORBIDDEN
    assert (list_invoice_statuses(rig), rig.get_reserved_cents()) == (["open", "draft"], 6000)


def test_only_a_void_frees_a_finalized_invoice(rig, caller):
    declined = issue_invoice(caller, 3000, customer="cus_insufficient_funds")
    written_off = issue_invoice(caller, 4000)
    assert rig.expect_error(pay_invoice, caller, declined, "cus_insufficient_funds") == (
        402,
        "card_declined",
    )
    assert rig.expect_error(caller.v1.invoices.delete, declined)[0] == 400
    rig.stripe.mark_uncollectible(written_off)
    caller.v1.invoices.list()
    assert rig.get_reserved_cents() == 7000
    caller.v1.invoices.void_invoice(declined)
    assert rig.get_reserved_cents() == 4000
    rig.stripe.void_invoice(written_off)
    caller.v1.invoices.retrieve(written_off)
    assert rig.get_reserved_cents() == 0


def test_only_the_months_own_invoices_are_written_to(rig, caller):
    rig.set_limit(10_000, "2026-10")
    others = [
        create_draft(rig.create_caller("2026-10"), 100),
        create_draft(rig.create_caller(namespace="other"), 100),
    ]
    others.append(rig.direct.invoices.create({"customer": "cus_ok"}).id)
    invoices, sent = caller.v1.invoices, len(rig.stripe.requests)
    writes = [partial(call, caller) for call in (finalize_invoice, pay_invoice)] + [
        lambda id: add_lines(caller, id, 1)
    ]
    for write in (*writes, invoices.send_invoice, invoices.void_invoice, invoices.delete):
        assert {rig.expect_error(write, invoice_id) for invoice_id in others} == {FORBIDDEN}
    assert {request.operation for request in rig.stripe.requests[sent:]} == {"invoice.retrieve"}
    assert (
        rig.expect_error(
            create_draft, caller, metadata=rig.create_caller("2026-10").build_metadata()
        )
        == FORBIDDEN
    )
    untagged = create_draft(caller, 100)
    rig.direct.invoices.update(untagged, {"metadata": {"billonce_period": ""}})
    assert rig.expect_error(finalize_invoice, caller, untagged) == FORBIDDEN


def test_a_key_that_may_not_charge_can_only_read_void_and_delete(rig, caller):
    rig.stripe.set_email("cus_ok", "billing@example.com")
    unfinished, unpaid = create_draft(caller, 100), issue_invoice(caller, 200, **SENT)
    rig.vault = LocalVault(rig.database, rig.clock, live=False, first_period=Period(2026, 12))
    late, sent = rig.create_caller(), len(rig.stripe.requests)
    for call, *arguments in (
        (create_draft, late),
        (add_lines, late, unfinished, 100),
        (finalize_invoice, late, unfinished),
        (pay_invoice, late, unpaid),
        (late.v1.invoices.send_invoice, unpaid),
    ):
        assert rig.expect_error(call, *arguments) == FORBIDDEN, call
    assert len(rig.stripe.requests) == sent
    assert len(late.v1.invoices.list().data) == 2
    late.v1.invoices.void_invoice(unpaid)
    late.v1.invoices.delete(unfinished)
    assert (list_invoice_statuses(rig), rig.get_reserved_cents()) == (["void"], 0)


def test_an_invoices_intent_can_be_read_but_not_confirmed_or_canceled(rig, caller):
    invoice = finalize_invoice(caller, create_draft(caller, 6000))
    intent = caller.v1.payment_intents.retrieve(invoice.payments.data[0].payment.payment_intent)
    assert intent.client_secret is None
    assert rig.expect_error(caller.confirm, intent) == FORBIDDEN
    assert rig.expect_error(caller.v1.payment_intents.cancel, intent.id) == FORBIDDEN
    assert list_vault_payments(rig) == [("pending", 6000)]


def test_what_could_change_an_amount_or_finalize_never_reaches_stripe(rig, caller):
    invoices, invoice_id, open_id = (
        caller.v1.invoices,
        create_draft(caller, 100),
        issue_invoice(caller, 100),
    )
    sent = len(rig.stripe.requests)
    for change in (
        {"auto_advance": True},
        {"auto_advance": None},
        {"automatically_finalizes_at": 1},
        {"pending_invoice_items_behavior": "include"},
        {"pending_invoice_items_behavior": None},
        {"discounts": [{"coupon": "half"}]},
        {"subscription": "sub_1"},
        {"from_invoice": {"action": "revision", "invoice": open_id}},
        {"default_tax_rates": ["txr_1"]},
        {"shipping_cost": {"shipping_rate": "shr_1"}},
        {"metadata": {}},
    ):
        assert rig.expect_error(create_draft, caller, **change) == FORBIDDEN, change
    for call, *arguments in (
        (invoices.update, invoice_id, {"auto_advance": True}),
        (invoices.finalize_invoice, invoice_id, {"auto_advance": True}),
        (invoices.add_lines, invoice_id, {"lines": [{"invoice_item": "ii_1"}]}),
        (invoices.add_lines, invoice_id, {"lines": [{"amount": 1, "quantity": 9}]}),
        (invoices.add_lines, invoice_id, {"invoice_metadata": {"billonce_period": "2026-10"}}),
        (invoices.update_lines, invoice_id, {"lines": [{"id": "il_1", "amount": 9}]}),
        (invoices.remove_lines, invoice_id, {"lines": [{"id": "il_1", "behavior": "delete"}]}),
        (invoices.line_items.update, invoice_id, "il_1", {"amount": 9}),
        (invoices.pay, open_id, {"paid_out_of_band": True}),
        (invoices.pay, open_id, {"forgive": True}),
        (invoices.attach_payment, open_id, {"payment_intent": "pi_1"}),
        (invoices.mark_uncollectible, open_id),
        (invoices.retrieve, open_id, {"expand": ["confirmation_secret"]}),
        (caller.v1.invoice_items.create, {"customer": "cus_ok", "invoice": invoice_id}),
        (caller.v1.credit_notes.create, {"invoice": open_id, "amount": 1}),
    ):
        assert rig.expect_error(call, *arguments) == FORBIDDEN, arguments
    assert len(rig.stripe.requests) == sent


def test_fifty_lines_of_the_longest_text_fit_in_one_call(rig, caller):
    invoice_id, text = create_draft(caller), "\N{GRINNING FACE}" * 500
    add_lines(caller, invoice_id, *[-(10**7)] * 50, description=text)
    assert [line.description for line in rig.stripe.list_invoices()[0].lines] == [text] * 50
    assert rig.expect_error(add_lines, caller, invoice_id, *[1] * 51) == FORBIDDEN
    assert (
        rig.expect_error(add_lines, caller, invoice_id, *[1] * 50, description=text * 2)[0] == 413
    )


def test_a_key_with_no_budget_can_make_every_read(rig, caller):
    rig.stripe.set_tax({"DE": 19})
    invoice_id = issue_invoice(caller, *[100] * 3)
    v1 = rig.create_caller("2026-09").v1
    assert v1.invoices.retrieve(invoice_id, PAYMENTS).payments.data[0].amount_requested == 300
    assert len(list(v1.invoices.line_items.list(invoice_id, {"limit": 2}).auto_paging_iter())) == 3
    issue_invoice(caller, 100)
    filters = {"created": {"gte": 1}, "customer": "cus_ok", "status": "open", "limit": 1}
    listed = v1.invoices.list(filters | {"expand": ["data.payments"]}).auto_paging_iter()
    assert [len(invoice.payments.data) for invoice in listed] == [1, 1]
    [payment] = v1.invoice_payments.list({"invoice": invoice_id}).data
    by_intent = {"type": "payment_intent", "payment_intent": payment.payment.payment_intent}
    assert v1.invoice_payments.list({"payment": by_intent}).data[0].invoice == invoice_id
    assert v1.tax.settings.retrieve().status == "active"
    assert [each.country for each in v1.tax.registrations.list({"status": "active"})] == ["DE"]


def test_after_a_restore_invoices_are_booked_as_they_are_seen_and_only_once(rig, caller):
    rig.back_up()
    paid, voided = issue_invoice(caller, 4000), issue_invoice(caller, 500)
    pay_invoice(caller, paid)
    caller.v1.invoices.void_invoice(voided)
    unpaid, unfinished = issue_invoice(caller, 3000), create_draft(caller, 3001)
    rig.restore()
    list_everything(caller)
    caller.v1.invoice_payments.list({"expand": ["data.payment.payment_intent"]})
    assert rig.get_reserved_cents() == 0
    caller.v1.invoices.retrieve(unpaid)
    assert rig.get_reserved_cents() == 3000
    for _ in range(2):
        caller.v1.invoices.list({"expand": ["data.payments"]})
    assert rig.get_reserved_cents() == 7000
    assert rig.expect_error(finalize_invoice, caller, unfinished) == OVER_BUDGET


def test_an_invoice_that_the_books_do_not_know_is_fetched_first(rig, caller):
    rig.back_up()
    unpaid, unfinished = issue_invoice(caller, 3000), create_draft(caller, 2000)
    rig.restore()
    pay_invoice(caller, unpaid)
    finalize_invoice(caller, unfinished)
    assert sorted(list_vault_payments(rig)) == [("paid", 3000), ("pending", 2000)]


def test_no_invoice_is_paid_while_the_books_stand_above_the_limit(rig, caller):
    invoice_id = issue_invoice(caller, 6000)
    rig.stripe.finalize_invoice(create_draft(caller, 6000))
    caller.v1.invoices.list()
    assert (rig.get_reserved_cents(), rig.expect_error(pay_invoice, caller, invoice_id)) == (
        12_000,
        OVER_BUDGET,
    )
    caller.v1.invoices.void_invoice(invoice_id)


def test_the_links_reach_the_caller_and_no_log_and_secrets_reach_neither(rig, caller, caplog):
    def with_secrets(request):
        reply = rig.upstream.send(request)
        secret = {"type": "payment_intent", "client_secret": "pi_1_secret_abc"}
        # An old API version also names the intent, which must not become the invoice's id.
        more = {"confirmation_secret": secret, "payment_intent": "pi_1"}
        return Reply(reply.status, {}, json.dumps(json.loads(reply.body) | more).encode())

    caplog.set_level(logging.DEBUG, "billonce")
    invoice = finalize_invoice(caller, create_draft(caller, 100))
    request = Request("GET", f"/v1/invoices/{invoice.id}", "", build_headers(caller), b"")
    reply = Proxy(rig.database, SimpleNamespace(send=with_secrets), rig.clock).handle(request)
    assert json.loads(reply.body)["confirmation_secret"]["client_secret"] is None
    assert list_vault_payments(rig) == [("pending", 100)]
    logged = str(rig.execute_sql("SELECT * FROM billonce_vault.calls")) + caplog.text
    assert invoice.id in logged
    for link in (invoice.hosted_invoice_url, invoice.invoice_pdf):
        assert urllib3.util.parse_url(link).path not in logged


def test_a_draft_is_deleted_through_a_function_url(rig, caller):
    event = {
        "requestContext": {"http": {"method": "DELETE"}},
        "rawPath": f"/v1/invoices/{create_draft(caller, 100)}",
        "headers": build_headers(caller),
    }
    assert handle_function_url(rig.proxy, event)["statusCode"] == 200
    assert list_invoice_statuses(rig) == []


def test_the_proxys_role_has_the_rights_that_invoices_need(rig, caller, monkeypatch):
    minting, proxy = (f"{duty}_{uuid.uuid4().hex}" for duty in ("minting", "proxy"))
    rig.execute_sql(f"CREATE ROLE {minting}; CREATE ROLE {proxy}")
    with closing(Database(SecretStr(rig.database_url), size=1)) as database:
        with database.connection() as connection:
            grant_vault_roles(connection, minting_role=minting, proxy_role=proxy)
            connection.cursor().execute(f"SET ROLE {proxy}")
        monkeypatch.setattr(rig.proxy, "_database", database)
        pay_invoice(caller, issue_invoice(caller, 100))
        caller.v1.invoices.delete(create_draft(caller, 100))
    assert sorted(list_vault_payments(rig)) == [("canceled", 0), ("paid", 100)]
