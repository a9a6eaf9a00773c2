"""An ACH debit, which takes days."""

import stripe

from billonce_cli.rehearse.account import Json, StripeRefused
from billonce_cli.rehearse.bill import Bill, assert_that
from billonce_cli.rehearse.scenario import CheckSkippedError, Scenario

scenario = Scenario("bank-debit")

# Stripe's other test accounts settle at once, so a check of a pending debit would race them.
_STAYS_PROCESSING = "pm_usBankAccount_processing"
# Verification parameters for a test account, by microdeposit type.
_MICRODEPOSITS: dict[str, stripe.params.SetupIntentVerifyMicrodepositsParams] = {
    "descriptor_code": {"descriptor_code": "SM11AA"},
    "amounts": {"amounts": [32, 45]},
}


@scenario.add_assumption(
    "pending", "A saved US bank account is debited, and the payment is pending."
)
def check_debit_pending(bill: Bill) -> None:
    bill.account.set_default_payment_method(
        bill.customer, _set_up_bank_account(bill)["payment_method"]
    )
    bill.run(expect="processing")
    bill.require_intent("processing")
    bill.require_payments(1)


@scenario.add_assumption("no-second-debit", "A pending debit is read again, and not sent again.")
def check_no_second_debit(bill: Bill) -> None:
    calls = bill.run(expect="processing")
    assert_that(not any(call.is_confirm for call in calls), "It was confirmed again.")
    bill.require_payments(1)


@scenario.add_assumption("mandate", "A method's mandate can be found from its SetupIntent.")
def check_mandate_lookup(bill: Bill) -> None:
    parameters: stripe.params.SetupIntentListParams = {
        "customer": bill.customer,
        "payment_method": bill.get_last_confirm().form["payment_method"],
    }
    try:
        setup_intents = bill.account.call("GET", "/v1/setup_intents", parameters, as_billing=True)
    except StripeRefused as error:
        if error.status != 403:
            raise
        raise CheckSkippedError(
            "The key cannot read SetupIntents. Only a method whose mandate must be named,"
            " such as a Canadian debit, needs that."
        ) from None
    assert_that(
        any(intent["mandate"] for intent in setup_intents["data"]),
        "No SetupIntent names a mandate.",
    )


def _set_up_bank_account(bill: Bill) -> Json:
    """Attaching is not enough: a SetupIntent also records the mandate."""
    parameters: stripe.params.SetupIntentCreateParams = {
        "customer": bill.customer,
        "payment_method": _STAYS_PROCESSING,
        "allowed_payment_method_types": ["us_bank_account"],
        "confirm": True,
        "mandate_data": {"customer_acceptance": {"type": "offline"}},
    }
    setup = bill.account.call("POST", "/v1/setup_intents", parameters)
    if verification := (setup.get("next_action") or {}).get("verify_with_microdeposits"):
        verification_parameters = _MICRODEPOSITS[verification.get("microdeposit_type") or "amounts"]
        path = f"/v1/setup_intents/{setup['id']}/verify_microdeposits"
        setup = bill.account.call("POST", path, verification_parameters)
    assert_that(setup["status"] == "succeeded", f"The account's SetupIntent is {setup['status']}.")
    return setup
