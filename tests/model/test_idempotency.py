"""Each key here was computed by the released code. Stripe may hold it, so it can never change."""

import pytest

from billonce.model.idempotency import DEFAULT_NAMESPACE, derive_confirm_key, derive_create_key
from billonce.model.period import Period
from tests.model.examples import build_record

MARCH = Period(2026, 3)


@pytest.mark.parametrize(
    ("customer_id", "namespace", "creates", "key"),
    [
        ("acme", DEFAULT_NAMESPACE, 0, "2d9048ab8ee1d512eaf20e31e880f412"),
        ("Zoë: 7", "staging", 0, "62b578a11321bae5823c361b5a03e5d5"),
        ("acme", DEFAULT_NAMESPACE, 1, "e7d00516cd6b6030633d20b2da34d52e"),
        ("Zoë: 7", "staging", 12, "c81a73b1000995b723263b6e0d1824f8"),
    ],
)
def test_the_key_of_the_first_create_and_of_a_later_one(customer_id, namespace, creates, key):
    bill = build_record(period=MARCH, customer_id=customer_id, creates=creates)
    assert derive_create_key(bill, namespace) == key


@pytest.mark.parametrize(
    ("customer_id", "namespace", "intent_id", "confirms", "key"),
    [
        ("acme", DEFAULT_NAMESPACE, "pi_1", 1, "a6083e13cfc27120b3aae1d0d05bd8f7"),
        ("acme", DEFAULT_NAMESPACE, "pi_1", 2, "0aec811fabf99aaf8241d8344088d745"),
        ("Zoë: 7", "staging", "pi_2", 1, "07af20fef105bce71d1f388b677844ea"),
    ],
)
@pytest.mark.parametrize("creates", [0, 12])
def test_the_key_of_a_confirm(customer_id, namespace, intent_id, confirms, key, creates):
    counters = {"creates": creates, "confirms": confirms}
    bill = build_record(period=MARCH, customer_id=customer_id, intent_id=intent_id, **counters)
    assert derive_confirm_key(bill, namespace) == key
