"""Stripe's 403 replies: a missing permission, and a call that is queued for approval."""

import json

import pytest

from billonce.model.errors import BillonceError, Refused
from billonce.vault.messages import Reply
from billonce.vault.replies import sanitize_reply
from tests.books import issue_refund, list_refunded_amounts, read_bill_figures


@pytest.mark.parametrize("name", ["invoice_read", "rak_invoice_read"])
def test_a_missing_permission_is_named_without_the_key(name):
    message = f"The key 'rk_live_***W4x9' on 'acct_1' needs Invoices Read ('{name}')."
    body = json.dumps({"error": {"code": "more_permissions_required", "message": message}})
    rewritten = sanitize_reply(Reply(403, {}, body.encode())).body.decode()
    assert f"the permission {name}." in rewritten
    assert "W4x9" not in rewritten


def test_a_queued_charge_keeps_its_reservation(rig, caller):
    rig.stripe.approval_operations.add("charge.create")
    assert rig.expect_error(caller.charge, 6000) == (403, "approval_required")
    assert rig.expect_error(caller.charge, 6000) == (402, "spend_cap_exceeded")


@pytest.fixture
def queued_refund(environment):
    environment.add_approved_usage({"a": 10_000})
    environment.run_billing()
    environment.stripe.approval_operations.add("refund.create")
    with pytest.raises(BillonceError, match=r"not known.*approval rule"):
        issue_refund(environment, "a", 2500)


def test_a_queued_refund_is_neither_resent_nor_given_up(environment, queued_refund):
    with pytest.raises(BillonceError, match="not known"):
        issue_refund(environment, "a", 2500)
    environment.clock.advance(days=6)
    with pytest.raises(Refused, match="queued it for approval"):
        issue_refund(environment, "a", 2500, again=True)
    assert environment.stripe.approve_queued_requests() == 1
    assert issue_refund(environment, "a", 2500)["outcome"] == "exists"
    assert (
        list_refunded_amounts(environment),
        read_bill_figures(environment, "a")["refunded"],
    ) == (
        [2500],
        2500,
    )


def test_a_refund_can_be_replaced_after_its_approval_request_expires(environment, queued_refund):
    environment.stripe.approval_operations.clear()
    environment.clock.advance(days=16)
    assert issue_refund(environment, "a", 2500, again=True)["outcome"] == "made"
    assert list_refunded_amounts(environment) == [2500]
