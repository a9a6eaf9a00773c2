"""The benchmark is reproducible, and counts the questions that billonce raises."""

from benchmarks.customer_model import CustomerModel, Month, UsageRow
from benchmarks.false_alarms import FIRST_PERIOD, build_rows, open_simulation


def generate_months(seed):
    return list(CustomerModel(seed, 50).generate_months(FIRST_PERIOD, 6))


def test_the_seed_determines_the_generated_months():
    assert generate_months(1) == generate_months(1) != generate_months(2)


def test_each_question_is_counted_once_and_real_events_are_excluded(postgres):
    stable_rows = [UsageRow(name, f"cus_{name}", 500_000) for name in ("a", "b", "c")]
    first_month = Month(
        FIRST_PERIOD,
        [*stable_rows, UsageRow("jumped", "cus_jumped", 5000)],
        subscribed_payers=[],
        new_sub_account_ids=set(),
        declined_payer_ids=set(),
        recovered_payer_ids=set(),
    )
    second_month = Month(
        FIRST_PERIOD.next,
        [
            *stable_rows,
            UsageRow("jumped", "cus_jumped", 50_000),
            UsageRow("sub_account", "cus_a", 7000),
        ],
        subscribed_payers=[],
        new_sub_account_ids={"sub_account"},
        declined_payer_ids={"cus_b", "cus_c"},
        recovered_payer_ids={"cus_c"},
    )

    with open_simulation(postgres) as simulation:
        simulation.simulate_month(first_month)
        simulation.simulate_month(second_month)
        simulation.verify_payments()

    rows = build_rows(simulation.questions, bill_count=200, month_count=2)
    assert {row.measure: row.result for row in rows if row.result} == {
        "False alarms": 2,
        "False alarms: approval": 1,
        "False alarms: hold jump": 1,
        "Not counted: new sub-account": 1,
        "Not counted: payment that failed every retry": 1,
    }
