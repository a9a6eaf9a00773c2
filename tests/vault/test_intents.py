from billonce.model.tags import Tags
from billonce_sandbox.stripe import Fault

OVER_BUDGET = (402, "spend_cap_exceeded")
FORBIDDEN = (403, "vault_forbidden")


def test_the_budget_is_spent_to_the_cent_and_a_new_key_does_not_refill_it(rig, caller):
    caller.pay(9900)
    assert rig.expect_error(rig.create_caller().pay, 101) == OVER_BUDGET
    caller.pay(100)
    assert rig.expect_error(rig.create_caller(namespace="other").pay, 50) == OVER_BUDGET
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 10_000


def test_a_currency_with_no_budget_confirms_nothing(rig, caller):
    assert rig.expect_error(caller.pay, 100, currency="eur") == OVER_BUDGET
    assert rig.stripe.list_charges() == []


def test_a_lost_reply_stays_reserved_and_its_replay_counts_once(rig, caller):
    intent = caller.create(10_000)
    rig.stripe.inject_fault(Fault("lost_reply"))
    assert rig.expect_error(caller.confirm, intent, idempotency_key="k") == (
        502,
        "stripe_unreachable",
    )
    assert rig.get_reserved_cents() == 10_000
    replay = caller.confirm(intent, idempotency_key="k")
    assert replay.last_response.headers["Idempotent-Replayed"] == "true"
    assert rig.expect_error(caller.confirm, intent) == (400, "payment_intent_unexpected_state")
    caller.v1.charges.list()
    assert rig.get_collected_cents() == rig.get_reserved_cents() == 10_000


def test_only_a_cancel_frees_a_reservation(rig, caller):
    intent = caller.create(6000, customer="cus_insufficient_funds")
    for _ in range(2):
        assert rig.expect_error(caller.confirm, intent) == (402, "card_declined")
    caller.v1.charges.list()
    caller.v1.payment_intents.list()
    assert rig.get_reserved_cents() == 6000
    caller.v1.payment_intents.cancel(intent.id, {"cancellation_reason": "abandoned"})
    caller.v1.payment_intents.retrieve(intent.id)
    assert rig.expect_error(caller.confirm, intent) == (400, "payment_intent_unexpected_state")
    assert rig.get_reserved_cents() == 0


def test_replays_do_not_undo_a_later_state(rig, caller):
    paid = caller.create(1000, idempotency_key="create")
    caller.confirm(paid)
    assert caller.create(1000, idempotency_key="create").status != "succeeded"

    rig.stripe.debit_days = 0.1
    debit = caller.create(2000, customer="cus_bank_debit_fails")
    caller.confirm(debit, idempotency_key="confirm")
    rig.clock.advance(hours=3)
    caller.v1.payment_intents.cancel(debit.id)
    assert caller.confirm(debit, idempotency_key="confirm").status == "processing"
    assert rig.get_reserved_cents() == 1000


def test_an_intent_seen_to_have_grown_is_reserved_at_its_new_amount(rig, caller):
    intent = caller.create(10_001)
    rig.execute_sql("UPDATE billonce_vault.payments SET amount_cents = 100")
    caller.v1.payment_intents.retrieve(intent.id)
    assert rig.expect_error(caller.confirm, intent) == OVER_BUDGET


def test_a_key_touches_only_its_own_period_and_namespace(rig, caller):
    rig.set_limit(10_000, "2026-10")
    for other_caller in (rig.create_caller("2026-10"), rig.create_caller(namespace="other")):
        theirs = other_caller.create(100)
        assert (
            rig.expect_error(caller.create, 100, metadata=other_caller.build_metadata())
            == FORBIDDEN
        )
        for _ in ("known to the books", "learned from Stripe"):
            assert rig.expect_error(caller.confirm, theirs) == FORBIDDEN
            assert rig.expect_error(caller.v1.payment_intents.cancel, theirs.id) == FORBIDDEN
            rig.execute_sql("DELETE FROM billonce_vault.payments")
    assert rig.expect_error(caller.create, 100, metadata={}) == FORBIDDEN
    assert [intent.status for intent in rig.stripe.list_intents()] == [
        "requires_payment_method"
    ] * 2


def test_lists_book_tagged_payments_past_the_limit_and_before_a_budget(rig, caller):
    def add_tagged_charge(amount, period="2026-11", namespace="billing", status="succeeded"):
        tags = Tags("acme", period, namespace).as_metadata()
        rig.stripe.add_charge("cus_ok", amount, metadata=tags, status=status)

    declined = caller.create(500, customer="cus_insufficient_funds")
    assert rig.expect_error(caller.confirm, declined) == (402, "card_declined")
    add_tagged_charge(9000)
    add_tagged_charge(2000, status="pending")
    add_tagged_charge(700, period="2026-09")
    add_tagged_charge(51, status="failed")
    add_tagged_charge(52, namespace="other")
    add_tagged_charge(53, period="never")
    rig.stripe.add_charge("cus_ok", 54)
    for _ in range(2):
        page = caller.v1.charges.list({"limit": 3, "created": {"gte": 0}})
        assert len(list(page.auto_paging_iter())) == 8
    rig.set_limit(1000, "2026-09")
    assert (rig.get_reserved_cents(), rig.get_reserved_cents("2026-09")) == (11_500, 700)
    # Its reservation was made when there was room, and there is none now.
    assert rig.expect_error(caller.confirm, declined) == OVER_BUDGET


def test_a_restore_does_not_refill_the_budget(rig, caller):
    rig.back_up()
    caller.pay(4000)
    caller.pay(3000, customer="cus_bank_debit")
    fits, too_large = caller.create(3000), caller.create(3001)
    rig.restore()
    assert rig.get_reserved_cents() == 0

    caller.v1.charges.list()
    assert rig.expect_error(caller.confirm, too_large) == OVER_BUDGET
    assert caller.confirm(fits).status == "succeeded"
    caller.v1.payment_intents.list()
    assert (
        rig.get_reserved_cents()
        == sum(charge.amount for charge in rig.stripe.list_charges())
        == 10_000
    )


def test_an_intent_that_cannot_be_learned_is_not_confirmed(rig, caller):
    rig.back_up()
    intent = caller.create(100)
    rig.restore()
    rig.stripe.inject_fault(Fault("rate_limited", "intent.retrieve"))
    assert rig.expect_error(caller.confirm, intent) == (429, "rate_limit")
    assert rig.stripe.list_charges() == []


def test_a_database_lost_during_a_confirm_does_not_hide_the_success(rig, caller):
    first, second = caller.create(100), caller.create(200)
    rig.stripe.after_request = lambda _: rig.drop_database()
    assert caller.confirm(first).status == "succeeded"
    assert rig.expect_error(caller.confirm, second) == (503, "vault_unavailable")
    assert rig.get_collected_cents() == 100


def test_a_page_that_could_not_be_booked_must_be_asked_for_again(rig, caller):
    caller.pay(100)
    rig.stripe.after_request = lambda _: rig.drop_database()
    assert rig.expect_error(caller.v1.charges.list) == (502, "vault_booking_failed")
