"""A refund that got no answer is sent again, or given up, only while that is safe."""

from unittest.mock import patch

import pytest

from billonce.ledger.controls import Controls
from billonce.model.errors import BillonceError, Refused
from billonce_sandbox.stripe import Fault
from tests.billing.after_payment.bills import bill_december_usage, create_billed_customers
from tests.books import issue_refund, list_follow_ups, list_refunded_amounts
from tests.environment import PERIOD
from tests.invoicing import list_differences


def accept_in_doubt_refund(environment):
    [follow_up] = environment.run_command("status", period=PERIOD)["follow_ups"]
    return environment.run_action("accept", difference=follow_up["id"])


def create_in_doubt_refund(environment, fault):
    create_billed_customers(environment, "charge")
    environment.run_action("adjust", customer_id="a", amount_cents=-2500)

    def fail_refund_listing(request):
        if request.operation == "refund.create":
            environment.stripe.inject_fault(Fault("lost_request", "refund.list", times=None))

    environment.stripe.after_request = fail_refund_listing
    environment.stripe.inject_fault(Fault(fault, "refund.create", times=None))
    with pytest.raises(BillonceError):
        issue_refund(environment, "a", 2500)
    environment.stripe.clear_faults()
    environment.stripe.after_request = None


def test_the_advice_to_replace_it_names_an_equal_refund_that_was_made_in_stripe(environment):
    create_in_doubt_refund(environment, "lost_request")
    environment.stripe.refund(environment.read_record("a").charge_id, 3000)
    environment.clock.advance(hours=46)
    with pytest.raises(Refused, match="already has a refund of the amount"):
        issue_refund(environment, "a", 3000)
    assert list_refunded_amounts(environment) == [3000]


def test_accepting_a_refund_in_doubt_gives_back_its_credit_once_it_cannot_be_resent(environment):
    create_in_doubt_refund(environment, "lost_request")
    with pytest.raises(Refused, match="Run that command again"):
        accept_in_doubt_refund(environment)
    environment.clock.advance(hours=46)
    assert "given up" in accept_in_doubt_refund(environment)["message"]
    assert (
        list_refunded_amounts(environment),
        list_follow_ups(environment),
        bill_december_usage(environment),
    ) == (
        [],
        [],
        7500,
    )


def test_a_refund_in_doubt_that_stripe_made_is_not_given_up(environment):
    create_in_doubt_refund(environment, "lost_reply")
    environment.clock.advance(hours=46)
    with pytest.raises(Refused, match="was made"):
        accept_in_doubt_refund(environment)
    assert (
        list_refunded_amounts(environment),
        list_follow_ups(environment),
        bill_december_usage(environment),
    ) == (
        [2500],
        [],
        10_000,
    )


def test_a_refund_in_doubt_that_failed_is_not_called_unlisted(environment):
    create_in_doubt_refund(environment, "lost_reply")
    environment.stripe.fail_refund(environment.stripe.list_refunds()[0].id)
    with pytest.raises(Refused, match="refund failed"):
        accept_in_doubt_refund(environment)


def test_a_refund_in_doubt_does_not_explain_one_made_in_stripe(environment):
    create_in_doubt_refund(environment, "lost_request")
    environment.stripe.refund(environment.read_record("a").charge_id, 2000)
    assert list_differences(environment) == [("refund", "a")]


@pytest.mark.parametrize(("hours", "again"), [(0, False), (0, True), (46, False), (46, True)])
def test_a_refund_in_doubt_is_not_sent_again_once_someone_made_it_in_stripe(
    environment, hours, again
):
    create_in_doubt_refund(environment, "lost_request")
    environment.stripe.refund(environment.read_record("a").charge_id, 2500)
    environment.clock.advance(hours=hours)
    with pytest.raises(Refused, match="another refund of that amount"):
        issue_refund(environment, "a", 2500, again=again)
    environment.clock.advance(hours=46)
    accept_in_doubt_refund(environment)
    assert (list_refunded_amounts(environment), list_follow_ups(environment)) == (
        [2500],
        [("credit_in_doubt", "a", 2500)],
    )


def test_a_refund_in_doubt_is_not_replaced_twice_after_a_restore(environment, lost_in_a_restore):
    create_in_doubt_refund(environment, "lost_request")
    with lost_in_a_restore():
        environment.clock.advance(hours=46)
        issue_refund(environment, "a", 2500, again=True)
    with pytest.raises(Refused, match="another refund of that amount"):
        issue_refund(environment, "a", 2500, again=True)
    assert list_refunded_amounts(environment) == [2500]


def test_a_second_refund_in_doubt_is_sent_again_despite_an_earlier_one_in_stripe(environment):
    create_billed_customers(environment, "charge")
    environment.stripe.refund(environment.read_record("a").charge_id, 2500)
    environment.clock.advance(hours=1)
    environment.stripe.inject_fault(Fault("lost_request", "refund.create", times=None))
    with pytest.raises(BillonceError, match="not known"):
        issue_refund(environment, "a", 2500, again=True)
    environment.stripe.clear_faults()
    issue_refund(environment, "a", 2500, again=True)
    assert list_refunded_amounts(environment) == [2500, 2500]


def test_a_refund_in_doubt_is_not_sent_again_during_a_dispute(environment):
    create_in_doubt_refund(environment, "lost_request")
    environment.stripe.dispute(environment.read_record("a").charge_id, inquiry=True)
    with pytest.raises(Refused, match="disputed"):
        issue_refund(environment, "a", 2500)
    assert list_refunded_amounts(environment) == []


def test_a_restore_that_hides_a_resend_does_not_let_the_refund_be_given_up(environment, postgres):
    create_in_doubt_refund(environment, "lost_request")
    postgres.create_backup(database := environment.url.rpartition("/")[2])
    environment.clock.advance(hours=22, minutes=50)
    environment.stripe.inject_fault(Fault("stored_500_late_effect", "refund.create", times=None))
    with pytest.raises(BillonceError, match="not known"):
        issue_refund(environment, "a", 2500)
    environment.stripe.clear_faults()
    postgres.restore_backup(database)
    environment.confirm_restore()
    environment.clock.advance(minutes=20)
    with pytest.raises(Refused, match="Wait until 2026-12-03 00:00:00 UTC"):
        accept_in_doubt_refund(environment)


def test_a_refund_in_doubt_is_given_up_only_with_its_audit_row(environment):
    create_in_doubt_refund(environment, "lost_request")
    environment.clock.advance(hours=46)
    with patch.object(Controls, "audit", side_effect=OSError), pytest.raises(OSError):
        accept_in_doubt_refund(environment)
    assert list_follow_ups(environment) == [("refund_unknown", "a", 2500)]


@pytest.mark.parametrize(("owed_as", "settles"), [("drift", 0), ("credit", 2500), ("gone", 0)])
def test_a_refund_in_doubt_is_given_up_only_by_the_next_refund(environment, owed_as, settles):
    create_billed_customers(environment, "charge")
    environment.restate_usage("a", 7500)
    if owed_as == "credit":
        environment.adjust_from_drift()
    environment.stripe.inject_fault(Fault("lost_request", "refund.create", times=None))
    with pytest.raises(BillonceError, match="not known"):
        issue_refund(environment, "a", 2500)
    environment.stripe.clear_faults()
    environment.clock.advance(hours=46)
    if owed_as == "gone":
        environment.restate_usage("a", 10_000)
    with pytest.raises(Refused, match="more than"):
        issue_refund(environment, "a", 25_000, again=True)
    asked = {"period": PERIOD, "customer_id": "a", "amount_cents": 2500, "again": True}
    shown = environment.run_command("refund_question", **asked)
    assert list_follow_ups(environment) == [("refund_unknown", "a", 2500)]
    made = environment.run_action("refund", **asked, refund_id=shown["refund_id"])
    assert shown["settles_cents"] == made["settles_cents"] == settles
    assert (list_refunded_amounts(environment), list_follow_ups(environment)) == ([2500], [])
    assert environment.adjust_from_drift()["adjustments"] == []
    assert bill_december_usage(environment) == 10_000
