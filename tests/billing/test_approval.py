"""Totals that look wrong in ways that a plain sum would hide."""


def approve_as_shown(environment):
    to_approve = environment.run_command("plan", period="2026-11")["to_approve"]
    environment.run_command("approve", period="2026-11", expected_totals=to_approve)


def test_a_new_customer_does_not_slip_through_when_everyone_else_jumps(environment):
    environment.add_approved_usage({"a": 500_000, "b": 500_000}, "2026-10")
    environment.run_billing("2026-10")
    environment.add_usage({"a": 50_000_000, "b": 50_000_000, "new": 790_000})
    assert environment.run_billing().status == "needs_approval"
    assert environment.get_paid_amounts() == {}

    approve_as_shown(environment)
    environment.run_billing()
    assert environment.get_paid_amounts() == {"new": 790_000}


def test_paid_amounts_do_not_hide_a_source_that_has_shrunk(environment):
    method = environment.stripe.add_customer("cus_a", "insufficient_funds")
    environment.add_approved_usage(dict.fromkeys("abc", 490_000))
    environment.run_billing()
    environment.execute_sql("UPDATE usage_events_daily SET amount_cents = 49000")
    environment.stripe.set_behaviour(method, "ok")
    environment.clock.advance(days=2)
    assert environment.run_sweep()[0].status == "needs_approval"
    assert environment.run_command("plan", period="2026-11")["objections"]
    assert environment.list_payment_amounts("cus_a") == []

    approve_as_shown(environment)
    environment.run_sweep()
    assert environment.list_payment_amounts("cus_a") == [49_000]


def test_a_first_month_of_nothing_but_carries_needs_approval(environment):
    environment.add_usage(dict.fromkeys("abc", 49))
    assert environment.run_billing().status == "needs_approval"
    approve_as_shown(environment)
    assert environment.run_billing().status == "complete"


def test_carries_of_totals_that_were_not_accepted_stay_in_their_month(environment):
    owed = environment.add_approved_usage(dict.fromkeys("abc", 4900), "2026-10")
    environment.run_billing("2026-10", customer_ids=["a"])
    environment.execute_sql("UPDATE usage_events_daily SET amount_cents = 49")
    assert environment.run_billing("2026-10").status == "needs_approval"
    environment.add_approved_usage(owed)
    environment.run_billing()
    environment.execute_sql("UPDATE usage_events_daily SET amount_cents = 4900")
    environment.run_billing("2026-10")
    assert environment.get_paid_amounts("2026-10") == environment.get_paid_amounts() == owed


def test_a_month_of_nothing_but_holds_still_meets_the_breakers(environment):
    environment.env["BILLONCE_CIRCUIT_BREAKERS"] = "fan_out"
    environment.montecarlo.add_breaker("fan_out")
    environment.add_usage({"a": None})
    assert environment.run_billing().cause == "holds"
    environment.restate_usage("a", 4900)
    environment.approve_budget(4900)
    environment.montecarlo.add_breaker("fan_out", breaches=1)
    assert environment.run_billing().cause == "breaker_failed"
