from tests.books import list_refunded_amounts


def test_refund_shows_what_it_will_do_and_asks(environment, billonce, month):
    environment.add_approved_usage({"a": 4900}, month)
    environment.run_billing(month)
    asked = ("refund", "--period", month, "--customer", "a", "--amount", "900", "--reason", "Late.")
    unanswered = billonce(*asked)
    assert (unanswered.status, billonce.run_with_tty_input("n", *asked).status) == (2, 3)
    assert f"Refund $9.00 to a for {month}?" in unanswered.err
    assert list_refunded_amounts(environment) == []
    assert "Refunded $9.00" in billonce.run_with_tty_input("y", *asked).out
    assert billonce(*asked, "--yes", "--json").json["outcome"] == "exists"
    assert list_refunded_amounts(environment) == [900]


def test_sweep_polls_every_time_and_status_shows_what_it_found(environment, billonce, month):
    environment.add_approved_usage({"a": 4900}, month)
    environment.run_billing(month)
    assert billonce("sweep").status == 0
    dispute = environment.stripe.dispute(environment.read_record("a", month).charge_id)
    environment.stripe.close_dispute(dispute, won=False)
    assert "'a': A dispute was lost, so $49.00 is open again." in billonce("sweep").err

    shown = billonce("status", "--period", month).out
    assert "Open, by age" in shown
    assert f"billonce receive --period {month} --customer a --amount 4900 --date DATE" in shown
    receipt = (
        "--amount",
        "4900",
        "--date",
        str(environment.clock().date()),
        "--reference",
        "WIRE 1",
    )
    received = billonce("receive", "--period", month, "--customer", "a", *receipt)
    assert "Nothing is open." in received.out
