"""A reconciliation that is cut into many invocations gives what a whole one gives."""

import json
from dataclasses import replace

import pytest

from billonce.billing.completion import MAX_ATTEMPTS
from billonce.billing.context import Trigger
from billonce.billing.invocation import Invocation, Task
from billonce.billing.reconcile import COMPARING_SECONDS, _compare_and_save, reconcile
from billonce.model.errors import BillonceError, NeedsMoreTime
from billonce.model.period import Period
from billonce.services.stripe import gateway
from billonce_sandbox.stripe import Fault
from tests.explain.seed_data import add_legacy_charge, add_tagged_charge
from tests.invoicing import add_bill, approve_and_run, use_lines_and_terms
from tests.stack.test_chains import Queue

PERIOD = Period(2026, 11)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(gateway, "_PAGE_SIZE", 2)


@pytest.fixture
def untidy(environment):
    """A month with work for every step, and a list that is long enough to be cut."""
    use_lines_and_terms(environment)
    for name, terms in {"a": "charge", "b": "charge", "c": "invoice", "d": "net30"}.items():
        add_bill(environment, name, 4900, terms)
    add_bill(environment, "lost", 2500, "charge")
    add_bill(environment, "lost_invoice", 2600, "net30")
    approve_and_run(environment)
    environment.stripe.refund(environment.read_record("a").charge_id, 900)
    add_legacy_charge(environment, "b", 4900)
    for name in ("stray", 'odd,"(id)\\'):
        add_tagged_charge(environment, name, 700)
    environment.execute_sql(
        "SET session_replication_role = replica;"
        " UPDATE billonce.billing_records SET charge_id = 'ch_gone' WHERE customer_id = 'lost';"
        " UPDATE billonce.billing_records SET invoice_id = 'in_gone'"
        " WHERE customer_id = 'lost_invoice'"
    )
    for _ in range(30):
        environment.clock.advance(hours=2)
        environment.stripe.add_charge("cus_shop", 100)
    return environment


def reconcile_with_deadline(environment, seconds=0, **options):
    """One invocation, in which each request takes a second. `None` if it needs another."""
    began = environment.clock()
    environment.stripe.before_request = lambda _: environment.clock.advance(seconds=1)
    with environment.open_app() as app:
        billing = replace(
            app.billing,
            seconds_left=lambda: seconds - (environment.clock() - began).total_seconds(),
        )
        try:
            return replace(reconcile(billing, PERIOD, **options), checked_at=None)
        except NeedsMoreTime:
            return None


def reconcile_in_parts(environment, seconds, **options):
    for parts in range(1, 60):
        if found := reconcile_with_deadline(environment, seconds, **options):
            return found, parts
    pytest.fail("It never finishes.")


def reconcile_in_one_call(environment):
    return reconcile_with_deadline(environment, float("inf"), owner="another person")


def list_saved_rows(environment):
    return environment.execute_sql(
        "SELECT owner FROM billonce.unfinished_comparisons"
        " UNION ALL SELECT owner FROM billonce.unfinished_comparison_rows"
    )


@pytest.mark.parametrize(("seconds", "fewest_parts"), [(0, 20), (12, 2)])
def test_many_parts_find_what_one_whole_finds(untidy, seconds, fewest_parts):
    expected = reconcile_in_one_call(untidy)
    kinds = {each.kind for each in expected.differences}
    assert kinds >= {"refund", "duplicate", "orphan", "missing_payment", "missing_invoice"}
    found, parts = reconcile_in_parts(untidy, seconds)
    assert found == expected
    assert parts >= fewest_parts
    assert list_saved_rows(untidy) == []


def test_each_orphan_is_adopted_once_and_counted(billed):
    for name in ("x", "y", "z"):
        add_tagged_charge(billed, name, 700)
    found, _ = reconcile_in_parts(billed, 0, adopt=True)
    assert found.adopted == 3
    assert len(billed.execute_sql("SELECT 1 FROM billonce.audit_log WHERE action = 'adopt'")) == 3
    assert replace(found, adopted=0) == reconcile_in_one_call(billed)


def test_a_part_that_fails_loses_only_its_own_pages(untidy):
    untidy.env["BILLONCE_WORKERS"] = "1"
    untidy.stripe.requests.clear()
    expected = reconcile_in_one_call(untidy)
    pages = len(untidy.list_requests("charge.list"))
    assert reconcile_with_deadline(untidy, 5) is None
    untidy.stripe.after_request = lambda _: untidy.stripe.inject_fault(
        Fault("unavailable", "charge.list")
    )
    with pytest.raises(BillonceError):
        reconcile_with_deadline(untidy, 5)
    untidy.stripe.after_request = None
    untidy.stripe.clear_faults()
    before = len(untidy.list_requests("charge.list"))
    assert reconcile_with_deadline(untidy, 3600) == expected
    assert len(untidy.list_requests("charge.list")) - before == pages - 5


def test_a_payment_made_between_two_parts_is_not_missing(billed):
    assert reconcile_with_deadline(billed) is None
    billed.add_usage({"dee": 100})
    assert billed.run_billing().totals.counts == {"paid": 4}
    assert reconcile_in_parts(billed, 0)[0].is_clean


def test_the_last_step_gets_an_invocation_of_its_own_if_time_is_short(billed):
    billed.stripe.after_request = lambda _: billed.clock.advance(seconds=COMPARING_SECONDS / 3)
    assert reconcile_with_deadline(billed, 2 * COMPARING_SECONDS) is None
    requests = len(billed.stripe.requests)
    assert reconcile_with_deadline(billed).is_clean
    assert len(billed.stripe.requests) == requests


@pytest.mark.parametrize("change", ["an hour", "the owner", "the descriptions"])
def test_what_was_read_is_not_used_after_a_change(billed, change):
    assert reconcile_with_deadline(billed) is None
    add_legacy_charge(billed, "ann", 4900)
    if change == "an hour":
        billed.clock.advance(minutes=61)
    elif change == "the descriptions":
        billed.env["BILLONCE_EARLIER_DESCRIPTIONS"] = ["Billing for {period}", "Fees {period}"]
    found = reconcile_with_deadline(
        billed, 3600, **{"owner": "someone"} if change == "the owner" else {}
    )
    assert [each.kind for each in found.differences] == ["duplicate"]
    assert bool(list_saved_rows(billed)) == (change == "the owner")


def test_a_cursor_that_stripe_has_lost_is_given_up(billed):
    assert reconcile_with_deadline(billed) is None
    billed.execute_sql(
        "UPDATE billonce.unfinished_comparisons SET position = position || %s",
        json.dumps({"unread": [[0, None, "ch_gone"]]}),
    )
    with pytest.raises(BillonceError, match="ch_gone"):
        reconcile_with_deadline(billed)
    assert reconcile_with_deadline(billed, 3600).is_clean


def test_the_check_at_a_months_end_hands_itself_on_and_reports_once(billed):
    for _ in range(2 * MAX_ATTEMPTS):
        billed.stripe.add_charge("cus_shop", 100)
    add_legacy_charge(billed, "ann", 4900)
    queue, notices, invocations = Queue([(Task(PERIOD, Trigger.SWEEP), 0)]), [], 0
    queue.notify = notices.append
    while queue:
        with billed.open_app() as app:
            Invocation(app.billing, queue, 0).resume_period(queue.pop()[0])
        invocations += 1
    assert invocations > MAX_ATTEMPTS
    assert [notice.kind for notice in notices] == ["complete", "difference"]


def test_a_reading_that_another_has_overtaken_does_not_erase_its_finding(billed):
    assert reconcile_with_deadline(billed) is None
    billed.clock.advance(minutes=5)
    add_legacy_charge(billed, "ann", 4900)
    assert not reconcile_in_one_call(billed).is_clean
    assert [each.kind for each in reconcile_with_deadline(billed, 3600).differences] == [
        "duplicate"
    ]


def test_a_result_is_as_old_as_its_first_page(billed):
    began = billed.clock()
    assert reconcile_with_deadline(billed) is None
    billed.clock.advance(minutes=30)
    assert reconcile_with_deadline(billed, 3600).is_clean
    assert billed.execute_sql("SELECT checked_at FROM billonce.reconciliations") == [(began,)]


def test_a_caller_with_no_deadline_reads_afresh(billed):
    assert reconcile_with_deadline(billed) is None
    add_legacy_charge(billed, "ann", 4900)
    assert not reconcile_with_deadline(billed, float("inf")).is_clean


def test_an_orphan_that_is_refunded_between_two_parts_is_not_adopted(billed):
    charge_id = add_tagged_charge(billed, "x", 700)
    assert reconcile_with_deadline(billed, adopt=True) is None
    billed.stripe.refund(charge_id)
    assert reconcile_with_deadline(billed, 3600, adopt=True).adopted == 0
    assert billed.read_record("x") is None


def test_an_older_reconciliation_that_ends_last_keeps_the_newer_ones_finding(
    environment, monkeypatch
):
    def compare_after_another(*arguments):
        monkeypatch.setattr("billonce.billing.reconcile._compare_and_save", _compare_and_save)
        environment.clock.advance(minutes=2)
        add_legacy_charge(environment, "a", 4900)
        environment.run_command("reconcile", period=str(PERIOD))
        _compare_and_save(*arguments)

    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    monkeypatch.setattr("billonce.billing.reconcile._compare_and_save", compare_after_another)
    found = environment.run_command("reconcile", period=str(PERIOD))["differences"]
    assert [each["kind"] for each in found] == ["duplicate"]


def test_a_reconciliation_by_a_clock_that_was_ahead_hides_no_later_one(environment):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    environment.clock.advance(days=1)
    assert environment.run_command("reconcile", period=str(PERIOD))["is_clean"]
    environment.clock.advance(hours=-23)
    add_legacy_charge(environment, "a", 4900)
    assert not environment.run_command("reconcile", period=str(PERIOD))["is_clean"]
