"""A restore, a second ledger and another Stripe account each halt collection until `resume`."""

import subprocess
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from billonce.billing.billing_run import BillingRun
from billonce.billing.notices import Notifier
from billonce.model import transitions
from billonce.model.errors import BillonceError, Refused
from billonce.model.idempotency import derive_create_key
from billonce.model.period import Period
from billonce.model.result import Cause
from billonce.model.tags import Tags
from billonce_sandbox.postgres import Postgres
from billonce_sandbox.stripe import StripeSimulator
from tests.environment import USAGE_TABLE, BillingTestEnvironment, serve_application

NOVEMBER = Period(2026, 11)


def resume_billing(environment):
    return environment.run_command("resume", reason="Checked.")


def list_halt_kinds(environment):
    return [row.kind for row in environment.execute_sql("SELECT kind FROM billonce.active_halts")]


def plan_without_collecting(environment):
    environment.add_approved_usage({"a": 4900, "b": 4900})
    environment.run_billing(customer_ids=[])


def assert_halted_until_confirmed(environment):
    assert environment.run_billing().cause is Cause.LEDGER_HALTED
    assert environment.stripe.payments() == []
    environment.run_action("void", customer_id="a", paid_elsewhere=True)
    resume_billing(environment)
    assert environment.run_billing().cause is None
    assert environment.get_paid_amounts() == {"b": 4900}


@contextmanager
def restore_afterwards(environment, postgres):
    name = environment.url.rpartition("/")[2]
    postgres.create_backup(name)
    yield
    postgres.restore_backup(name)


@pytest.fixture
def second_environment(environment, postgres, migrated_template):
    """Another ledger on the Stripe account of `environment`."""
    with (
        postgres.lease_template_copy(migrated_template) as name,
        BillingTestEnvironment(postgres.get_url(name), environment.clock) as new,
    ):
        new.execute_sql(USAGE_TABLE)
        new.stripe = environment.stripe
        new.env["STRIPE_API_BASE"] = environment.env["STRIPE_API_BASE"]
        new.env["STRIPE_SECRET_KEY"] = environment.env["STRIPE_SECRET_KEY"]
        yield new


def test_a_template_copy_that_lost_a_void_and_a_pause_charges_nobody(environment, postgres):
    plan_without_collecting(environment)
    with restore_afterwards(environment, postgres):
        environment.run_action("void", customer_id="a", paid_elsewhere=True)
        environment.run_command("pause", reason="Wire transfer.")
    assert [result.cause for result in environment.run_sweep()] == [Cause.LEDGER_HALTED]
    assert_halted_until_confirmed(environment)


def test_a_dump_of_the_schema_restored_into_the_same_database_halts(
    environment, postgres, tmp_path
):
    plan_without_collecting(environment)
    dump = tmp_path / "dump"
    subprocess.run(
        [
            postgres.get_program_path("pg_dump"),
            "-Fc",
            "-n",
            "billonce*",
            "-f",
            dump,
            environment.url,
        ],
        check=True,
    )
    subprocess.run(
        [postgres.get_program_path("pg_restore"), "--clean", "-d", environment.url, dump],
        check=True,
    )
    assert_halted_until_confirmed(environment)


@pytest.mark.unpooled
def test_crash_recovery_halts_nothing_and_point_in_time_recovery_halts(clock):
    with (
        Postgres() as server,
        BillingTestEnvironment(server.create_database("ledger"), clock) as environment,
    ):
        environment.run_command("migrate")
        environment.execute_sql(USAGE_TABLE)
        plan_without_collecting(environment)
        server.crash_and_restart()
        assert list_halt_kinds(environment) == []
        server.create_base_backup()
        environment.execute_sql("SELECT pg_create_restore_point('before_void')")
        environment.run_action("void", customer_id="a", paid_elsewhere=True)
        server.recover_to("before_void")
        assert environment.read_record("a").state == "planned"
        assert_halted_until_confirmed(environment)


def test_one_notice_gives_the_time_of_the_last_activity_before_the_restore(environment, postgres):
    plan_without_collecting(environment)
    with restore_afterwards(environment, postgres):
        environment.clock.advance(days=2)
    environment.run_command("pause", reason="Restored.")
    environment.run_billing()
    notices = []
    with environment.open_app() as app:
        for _ in range(2):
            Notifier(app.ledger, notices.append).send_state_notice(NOVEMBER)
    [notice] = notices
    assert "2026-12-01 02:00" in notice.text and "billonce resume" in notice.text
    assert "ledger_halted" in str(environment.run_command("status"))


def test_an_attempt_cannot_begin_on_a_restored_ledger(environment, postgres):
    plan_without_collecting(environment)
    with restore_afterwards(environment, postgres):
        pass
    with environment.open_app() as app:
        records = app.ledger.records
        prepared = records.save(transitions.mark_prepared(records.get(NOVEMBER, "a"), "pi_1"))
        assert records.save(transitions.mark_confirming(prepared, "pm_1")) is None
        with pytest.raises(Refused, match="was restored"):
            resume_billing(environment)
        assert records.save(transitions.mark_confirming(prepared, "pm_1")) is None
        resume_billing(environment)
        assert records.save(transitions.mark_confirming(prepared, "pm_1"))


def test_a_refund_is_refused_on_a_restored_ledger(environment, postgres):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    with restore_afterwards(environment, postgres):
        pass
    with pytest.raises(Refused, match="was restored"):
        environment.run_action("refund", customer_id="a", amount_cents=100)


def test_unrecorded_payments_in_two_periods_are_adopted_and_need_one_resume(environment, postgres):
    environment.add_approved_usage({"a": 4900, "b": 4900}, "2026-10")
    plan_without_collecting(environment)
    with restore_afterwards(environment, postgres):
        environment.run_billing("2026-10", customer_ids=["a"])
        environment.run_billing(customer_ids=["a"])
    # As after a storage snapshot, which keeps the fingerprint.
    environment.execute_sql("UPDATE billonce.identity SET fingerprint = billonce.get_fingerprint()")
    assert environment.run_billing().cause is Cause.LEDGER_HALTED
    assert (environment.read_record("a").state, environment.get_paid_amounts()) == (
        "paid",
        {"a": 4900},
    )
    resume_billing(environment)
    assert (environment.run_billing("2026-10").cause, environment.run_billing().cause) == (
        None,
        None,
    )
    assert (
        environment.get_paid_amounts("2026-10")
        == environment.get_paid_amounts()
        == {"a": 4900, "b": 4900}
    )


def test_a_second_ledger_adopts_nothing_and_bills_in_a_new_namespace(
    environment, second_environment
):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    second_environment.add_approved_usage({"a": 7000})
    result = second_environment.run_billing()
    assert result.cause is Cause.LEDGER_HALTED and "BILLONCE_NAMESPACE" in result.reason
    with pytest.raises(BillonceError, match="BILLONCE_NAMESPACE"):
        second_environment.run_action("reconcile", adopt=True)
    assert second_environment.read_record("a").state == "planned"
    second_environment.env["BILLONCE_NAMESPACE"] = "second-product"
    resume_billing(second_environment)
    # The vault counted the first ledger's payment when it was listed.
    second_environment.approve_budget(4900 + 7000)
    assert (second_environment.run_billing().cause, environment.run_billing().cause) == (None, None)
    assert environment.list_payment_amounts("cus_a") == [4900, 7000]


def test_a_rebuilt_ledger_adopts_after_resume_and_halts_if_the_old_one_runs(
    environment, second_environment
):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    second_environment.add_approved_usage({"a": 4900})
    assert second_environment.run_billing().cause is Cause.LEDGER_HALTED
    resume_billing(second_environment)
    assert second_environment.run_billing().totals.counts == {"paid": 1}
    assert environment.get_paid_amounts() == {"a": 4900}
    environment.clock.advance(days=31)
    for each in (environment, second_environment):
        each.add_approved_usage({"a": 4900}, "2026-12")
    environment.run_billing("2026-12")
    assert second_environment.run_billing("2026-12").cause is Cause.LEDGER_HALTED


def test_a_rebuilt_ledger_holds_a_second_id_on_a_payer_that_has_paid(
    environment, second_environment
):
    environment.add_approved_usage({"a": 4900})
    environment.run_billing()
    second_environment.add_approved_usage({"a": 4900})
    second_environment.execute_sql(
        "INSERT INTO usage_events_daily VALUES ('acct-77', 'cus_a', %s, 4900)", str(NOVEMBER)
    )
    second_environment.approve_budget(9800)
    assert second_environment.run_billing().cause is Cause.LEDGER_HALTED
    resume_billing(second_environment)
    second_environment.run_billing()
    assert environment.list_payment_amounts("cus_a") == [4900]
    assert second_environment.read_record("acct-77").reason == "rekeyed"


def test_another_account_halts_a_new_period(environment):
    environment.add_approved_usage({"a": 4900}, "2026-10")
    environment.run_billing("2026-10")
    environment.add_approved_usage({"a": 4900})
    other = StripeSimulator(environment.clock)
    other.accept_any_customer = True
    with serve_application(other) as url:
        environment.env |= {"STRIPE_API_BASE": url, "STRIPE_SECRET_KEY": other.secret_key}
        assert environment.run_billing().cause is Cause.LEDGER_HALTED
        assert (list_halt_kinds(environment), other.payments()) == (["other_account"], [])
        resume_billing(environment)
        environment.run_billing(customer_ids=[])
        assert list_halt_kinds(environment) == []


def test_an_idempotency_key_used_without_the_ledger_tag_gives_one_payment(environment):
    plan_without_collecting(environment)
    with environment.open_app() as app, app.billing.open_gateway(NOVEMBER, "test") as gateway:
        record, namespace = app.ledger.records.get(NOVEMBER, "a"), app.rules.namespace
        tags = Tags("a", str(NOVEMBER), namespace)
        intent = gateway.create_intent(record, tags, derive_create_key(record, namespace))
        # Otherwise the catch-up would adopt the intent, and no create would be sent.
        gateway.cancel_intent(intent.id)
    assert environment.run_billing().cause is None
    assert environment.get_paid_amounts() == {"a": 4900, "b": 4900}


@pytest.mark.parametrize("terms", ["charge", "invoice"])
def test_a_ledger_that_bills_after_the_others_catch_up_halts_it(
    environment, second_environment, terms
):
    for each in (environment, second_environment):
        each.env["BILLONCE_COLLECTION"] = terms
        each.add_approved_usage({"a": 4900})
    collect = BillingRun._collect_bills

    def collect_after_first_ledger(steps, totals):
        with patch.object(BillingRun, "_collect_bills", collect):
            environment.run_billing()
        collect(steps, totals)

    with patch.object(BillingRun, "_collect_bills", collect_after_first_ledger):
        assert second_environment.run_billing().cause is Cause.LEDGER_HALTED
    assert environment.list_payment_amounts("cus_a") == [4900]
