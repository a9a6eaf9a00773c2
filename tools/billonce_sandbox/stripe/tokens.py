"""The test payment methods of docs.stripe.com/testing. Each use makes a new method."""

from typing import NamedTuple


class Token(NamedTuple):
    behaviour: str
    variety: str | None = None
    # False for a card that simulates an issuer decline: attaching it is also declined.
    can_be_saved: bool = True


_ISSUER_DECLINES = {
    "visa_chargeDeclined": "generic_decline",
    "visa_chargeDeclinedInsufficientFunds": "insufficient_funds",
    "visa_chargeDeclinedLostCard": "lost_card",
    "visa_chargeDeclinedStolenCard": "stolen_card",
    "visa_chargeDeclinedVelocityLimitExceeded": "card_velocity_exceeded",
    "chargeDeclinedExpiredCard": "expired_card",
    "chargeDeclinedIncorrectCvc": "incorrect_cvc",
    "chargeDeclinedProcessingError": "processing_error",
}
_RETURNED_DEBITS = {
    "accountClosed": "account_closed",
    "debitNotAuthorized": "debit_not_authorized",
    "insufficientFunds": "insufficient_funds",
    "noAccount": "no_account",
}
TOKENS = {
    "pm_card_visa": Token("ok"),
    "pm_card_amex": Token("ok", "amex"),
    "pm_card_authenticationRequired": Token("authentication_required"),
    "pm_card_chargeCustomerFail": Token("generic_decline"),
    "pm_card_chargeDeclinedFraudulent": Token("fraudulent"),
    "pm_card_radarBlock": Token("fraudulent"),
    "pm_card_createDispute": Token("ok:dispute"),
    "pm_card_createDisputeProductNotReceived": Token("ok:dispute"),
    "pm_card_createDisputeInquiry": Token("ok:inquiry"),
    "pm_card_pendingRefund": Token("ok:refund_pending"),
    "pm_card_refundFail": Token("ok:refund_fails"),
    "pm_usBankAccount_dispute": Token("bank_debit:returned"),
    "pm_usBankAccount_success": Token("bank_debit"),
    "pm_usBankAccount_processing": Token("bank_debit:never"),
    **{f"pm_card_{name}": Token(code, None, False) for name, code in _ISSUER_DECLINES.items()},
    **{
        f"pm_usBankAccount_{name}": Token(f"bank_debit_fails:{code}")
        for name, code in _RETURNED_DEBITS.items()
    },
}
