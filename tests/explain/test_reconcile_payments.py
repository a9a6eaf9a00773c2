"""Differences between the ledger and Stripe, each planted in the simulator."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from billonce.model.errors import BadInput, BillonceError, Refused
from billonce_sandbox.stripe import Fault
from tests.environment import PERIOD
from tests.explain.seed_data import add_legacy_charge, add_tagged_charge, summarize_differences


def test_every_normal_outcome_is_explained(environment, reconcile):
    for name, method in {"soft": "insufficient_funds", "ach": "bank_debit", "none": None}.items():
        environment.stripe.add_customer(f"cus_{name}", method)
    usual = dict.fromkeys(("paid", "soft", "ach", "none", "held", "gone"), 4900)
    environment.add_approved_usage(usual | {"small": 49, "nothing": 0})
    environment.add_usage({"held": 5900, "gone": 5900})
    environment.run_billing()
    environment.run_command("void", period=PERIOD, customer_id="gone", reason="Left")
    add_tagged_charge(environment, "paid", 4900, period="2026-10")
    add_tagged_charge(environment, "paid", 4900, namespace="another-product")
    add_tagged_charge(environment, "paid", 4900, status="failed")
    environment.stripe.add_charge("cus_paid", 100, description="A T-shirt")

    result = reconcile()

    assert (result["is_clean"], result["differences"]) == (True, [])
    assert result["unexplained"] == {"usd": 0}
    assert result["sums"]["usd"]["kept"] == 4900


@pytest.mark.parametrize("behaviour", ["bank_debit", "bank_debit_fails"])
def test_a_debit_that_ended_since_the_last_sweep_is_explained(environment, reconcile, behaviour):
    environment.stripe.add_customer("cus_ann", behaviour)
    environment.add_approved_usage({"ann": 4900})
    environment.run_billing()
    environment.clock.advance(days=20)
    assert reconcile()["is_clean"]


@pytest.mark.parametrize("plant", [add_tagged_charge, add_legacy_charge])
@pytest.mark.parametrize("refund_the_recorded_one", [False, True])
def test_a_duplicate_is_cleared_by_refunding_either(
    billed, reconcile, plant, refund_the_recorded_one
):
    duplicate = plant(billed, "ann", 4900)
    result = reconcile(adopt=True)
    assert summarize_differences(result) == [("duplicate", "ann", 4900)]
    assert (result["differences"][0]["charge_id"], result["adopted"]) == (duplicate, 0)

    billed.stripe.refund(
        billed.read_record("ann").charge_id if refund_the_recorded_one else duplicate
    )

    result = reconcile()
    assert result["is_clean"]
    assert summarize_differences(result, explained=True) == [("refunded_extra", "ann", 4900)]
    assert result["sums"]["usd"]["kept"] == 23900


def test_a_partly_refunded_duplicate_counts_for_the_rest(billed, reconcile):
    billed.stripe.refund(add_tagged_charge(billed, "ann", 4900), 900)
    assert summarize_differences(reconcile()) == [("duplicate", "ann", 4000)]


def test_an_earlier_script_that_charged_twice(environment, reconcile):
    environment.add_approved_usage({"ann": 4900})
    add_legacy_charge(environment, "ann", 4900)
    add_legacy_charge(environment, "ann", 4900)
    environment.run_billing()
    assert summarize_differences(reconcile()) == [("duplicate", "ann", 4900)]


@pytest.mark.parametrize("plant", [add_tagged_charge, add_legacy_charge])
def test_an_orphan_is_adopted_and_never_charged_again(environment, reconcile, plant):
    method = environment.stripe.add_customer("cus_ann", "insufficient_funds")
    environment.add_approved_usage({"ann": 4900})
    environment.run_billing()
    orphan = plant(environment, "ann", 4900)
    result = reconcile()
    assert summarize_differences(result) == [("orphan", "ann", 4900)]
    assert result["differences"][0]["commands"] == [f"billonce reconcile --period {PERIOD} --adopt"]
    assert environment.read_record("ann").state == "declined"

    result = reconcile(adopt=True, reason="Paid by phone")

    assert (result["is_clean"], result["adopted"]) == (True, 1)
    assert (environment.read_record("ann").state, environment.read_record("ann").charge_id) == (
        "paid",
        orphan,
    )
    audit = environment.execute_sql(
        "SELECT customer_id, detail FROM billonce.audit_log WHERE action = 'adopt'"
    )
    assert audit == [("ann", f"{orphan}: Paid by phone")]
    assert reconcile(adopt=True)["adopted"] == 0
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=3)
    environment.run_billing()
    assert [payment.id for payment in environment.stripe.payments()] == [orphan]


def test_an_adopted_payment_for_no_usage_becomes_drift(billed, reconcile):
    add_tagged_charge(billed, "stranger", 800)
    assert summarize_differences(reconcile()) == [("orphan", "stranger", 800)]
    assert summarize_differences(reconcile(adopt=True)) == [("drift", "stranger", 800)]


@pytest.mark.parametrize("decision", ["paid_elsewhere", "unrelated"])
def test_an_earlier_charge_for_another_amount_waits_for_a_decision(
    environment, reconcile, decision
):
    environment.add_approved_usage({"ann": 4900, "bob": 9000})
    charge = add_legacy_charge(environment, "ann", 4000)
    environment.run_billing()
    assert summarize_differences(reconcile(adopt=True)) == [("orphan", "ann", 4000)]

    about = {"period": PERIOD, "customer_id": "ann", "reason": "Checked"}
    if decision == "unrelated":
        environment.run_command("release", unrelated_charge=charge, **about)
    else:
        environment.run_command("void", paid_elsewhere=True, **about)

    result = reconcile()
    assert result["is_clean"]
    assert summarize_differences(result, explained=True) == [(decision, "ann", 4000)]


def insert_paid_record(environment, customer_id, cents, charge_id, currency="usd"):
    environment.add_usage({customer_id: cents}, currency=currency)
    environment.execute_sql(
        "INSERT INTO billonce.billing_records (period, customer_id, state, stripe_customer_id,"
        " currency, usage_cents, charge_id, created_at, updated_at, updated_by)"
        " VALUES (%s, %s, 'paid', %s, %s, %s, %s, now(), now(), 'test')",
        *(PERIOD, customer_id, f"cus_{customer_id}", currency, cents, charge_id),
    )


def test_missing_payments_and_wrong_amounts(billed, reconcile):
    insert_paid_record(billed, "absent", 1000, "ch_nowhere")
    insert_paid_record(
        billed, "failed", 2000, add_tagged_charge(billed, "failed", 2000, status="failed")
    )
    insert_paid_record(billed, "short", 3000, add_tagged_charge(billed, "short", 2500))
    insert_paid_record(
        billed, "euros", 4000, add_tagged_charge(billed, "euros", 4000), currency="eur"
    )

    result = reconcile()

    assert summarize_differences(result) == [
        ("missing_payment", "absent", 1000),
        ("missing_payment", "failed", 2000),
        ("wrong_amount", "euros", 4000),
        ("wrong_amount", "euros", 4000),
        ("wrong_amount", "short", 500),
    ]
    assert result["unexplained"] == {"eur": 4000, "usd": 7500}


def test_opposite_differences_do_not_cancel(billed, reconcile):
    add_tagged_charge(billed, "ann", 7000)
    billed.stripe.refund(billed.read_record("bob").charge_id)
    result = reconcile()
    assert result["sums"]["usd"]["kept"] == result["sums"]["usd"]["paid"]
    assert result["unexplained"] == {"usd": 14000}
    assert result["summary"] == (
        "2026-11 has $140.00 unexplained, in 2 differences (duplicate: 1, refund: 1)."
    )


def test_refunds_and_disputes_are_accepted_only_at_their_amounts(billed, reconcile):
    refunded = billed.read_record("ann").charge_id
    billed.stripe.refund(refunded, 900)
    billed.stripe.dispute(billed.read_record("bob").charge_id)
    result = reconcile()
    assert summarize_differences(result) == [("dispute", "bob", 7000), ("refund", "ann", 900)]

    dispute = result["differences"][0]["id"]
    assert not billed.run_command("accept", period=PERIOD, difference=dispute, reason="Won")[
        "is_clean"
    ]
    assert billed.run_command("accept", period=PERIOD, kind="refund", reason="Goodwill")["is_clean"]
    assert reconcile()["is_clean"]
    audit = billed.execute_sql(
        "SELECT detail FROM billonce.audit_log WHERE action = 'accept' ORDER BY id"
    )
    assert audit == [("Won",), ("Goodwill",)]

    billed.stripe.refund(refunded, 100)
    assert summarize_differences(reconcile()) == [("refund", "ann", 1000)]


def test_refusals(billed, reconcile):
    with pytest.raises(Refused, match="has not been opened"):
        reconcile("2026-10")
    with pytest.raises(Refused, match="has not been reconciled"):
        billed.run_command("accept", period=PERIOD, kind="refund", reason="Why not")
    reconcile()
    with pytest.raises(Refused, match="no such unexplained difference"):
        billed.run_command("accept", period=PERIOD, difference="abc", reason="Why not")
    with pytest.raises(BadInput, match="either"):
        billed.run_command("accept", period=PERIOD, reason="Why not")


def test_a_failed_listing_keeps_the_last_result(billed, reconcile):
    add_tagged_charge(billed, "ann", 4900)
    reconcile()
    billed.env["STRIPE_SECRET_KEY"] = "sk_test_revoked"
    with pytest.raises(BillonceError):
        reconcile()
    assert billed.run_command("status", period=PERIOD)["reconciliation"]["unexplained"] == {
        "usd": 4900
    }


def test_a_payment_in_flight_is_no_alarm(environment):
    environment.add_approved_usage({"ann": 4900})
    taken, may_answer = Event(), Event()

    def delay_response(request):
        if request.operation == "intent.confirm":
            taken.set()
            may_answer.wait(120)

    environment.stripe.after_request = delay_response
    with ThreadPoolExecutor() as threads:
        running = threads.submit(environment.run_billing)
        try:
            assert taken.wait(120)
            result = environment.run_command("reconcile", period=PERIOD, adopt=True)
        finally:
            may_answer.set()
    assert result["is_clean"]
    assert summarize_differences(result, explained=True) == [("in_flight", "ann", 4900)]
    assert running.result().status == "complete"


def test_payments_made_after_the_list_was_read_are_not_missing(environment, monkeypatch):
    monkeypatch.setattr("billonce.billing.reconcile._MAX_LOOKUPS", 0)
    environment.add_approved_usage(3)
    environment.run_billing(customer_ids=[])

    def bill_everyone(request):
        if request.operation == "charge.list":
            environment.stripe.after_request = None
            environment.run_billing()

    environment.stripe.after_request = bill_everyone
    assert environment.run_command("reconcile", period=PERIOD)["is_clean"]
    assert len(environment.get_paid_amounts()) == 3


def test_a_payment_that_the_list_lacks_is_looked_up(billed, reconcile):
    now = billed.clock()
    billed.clock.advance(days=-60)
    before_the_list_begins = add_tagged_charge(billed, "early", 1000)
    billed.clock.now = now
    insert_paid_record(billed, "early", 1000, before_the_list_begins)
    assert reconcile()["is_clean"]


def test_an_unknown_outcome_with_no_run_alive_is_an_orphan(environment, reconcile):
    environment.add_approved_usage({"ann": 4900})
    environment.stripe.inject_fault(Fault("stored_500_late_effect", "intent.confirm", seconds=3600))
    environment.run_billing()
    environment.clock.advance(hours=2)
    assert summarize_differences(reconcile()) == [("orphan", "ann", 4900)]
    assert reconcile(adopt=True)["is_clean"]
    assert environment.get_paid_amounts() == {"ann": 4900}


def test_many_differences_are_paged(billed, reconcile):
    planted = {add_tagged_charge(billed, f"x{number}", 100) for number in range(230)}
    pages = [reconcile(page=page) for page in (1, 2, 3)]
    assert [page["next_page"] for page in pages] == [2, 3, None]
    assert {each["charge_id"] for page in pages for each in page["differences"]} == planted
    assert pages[2]["unexplained"] == {"usd": 23000}


def test_no_transaction_is_open_while_stripe_is_called(billed, reconcile):
    add_tagged_charge(billed, "stranger", 800)
    idle = (
        "SELECT count(*) FROM pg_stat_activity"
        " WHERE datname = current_database() AND state = 'idle in transaction'"
    )
    seen = []
    billed.stripe.before_request = lambda request: seen.append(billed.execute_sql(idle)[0][0])
    assert reconcile(adopt=True)["adopted"] == 1
    assert set(seen) == {0}
