"""Stripe's rules on amounts and declines. They are kept apart from billonce's on purpose."""

from billonce_sandbox.stripe.wire import Json, build_400_error

MAX_NON_CARD_AMOUNT = 99_999_999  # for most methods other than cards
CONFIRM_LIMIT = 10
VISA_RETRIES = 15  # in 30 days; Stripe may block more, and the simulator does
# This decline has no decline code, and never a charge.
MANDATE_CANCELED = "india_recurring_payment_mandate_canceled"

_CURRENCIES_BY_MINIMUM = {
    30: "gbp",
    50: "usd eur cad aud nzd chf sgd brl inr jpy",
    200: "aed myr pln ron",
    250: "dkk",
    300: "nok sek",
    400: "hkd",
    1000: "mxn thb",
    1500: "czk",
    17500: "huf",
}
# Stripe converts these to the settlement currency first. The simulator has no exchange rates.
_CURRENCIES_BY_MINIMUM[1] = """
    afn all amd ang aoa ars awg azn bam bbd bdt bgn bhd bif bmd bnd bob bsd bwp byn bzd cdf clp
    cny cop crc cve djf dop dzd egp etb fjd fkp gel gip gmd gnf gtq gyd hnl htg idr ils isk jmd
    jod kes kgs khr kmf krw kwd kyd kzt lak lbp lkr lrd lsl mad mdl mga mkd mmk mnt mop mur mvr
    mwk mzn nad ngn nio npr omr pab pen pgk php pkr pyg qar rsd rub rwf sar sbd scr shp sle sos
    srd std szl tjs tnd top try ttd twd tzs uah ugx uyu uzs vnd vuv wst xaf xcd xcg xof xpf yer
    zar zmw
"""
MINIMUMS = {
    currency: minimum
    for minimum, currencies in _CURRENCIES_BY_MINIMUM.items()
    for currency in currencies.split()
}
# The digits that an amount may have, by brand of card, and by currency for other methods.
_CARD_DIGITS = {"visa": 12, "amex": 9}
LARGEST_INTENT: int = 10 ** max(_CARD_DIGITS.values()) - 1
_OTHER_DIGITS = {"idr": 12, "cop": 10, "inr": 9}
_WHOLE_UNITS_ONLY = ("isk", "ugx")

# Any other decline has the code card_declined.
_TOP_LEVEL_ERROR_CODES = {
    "authentication_required",
    "expired_card",
    "incorrect_cvc",
    "incorrect_number",
    "processing_error",
}
# Advice may be absent, so a client must also know the hard declines by their codes.
_ADVICE = {
    "insufficient_funds": "try_again_later",
    "processing_error": "try_again_later",
    "try_again_later": "try_again_later",
    "expired_card": "confirm_card_data",
    "incorrect_cvc": "confirm_card_data",
    "incorrect_number": "confirm_card_data",
    "lost_card": "do_not_try_again",
    "pickup_card": "do_not_try_again",
    "stolen_card": "do_not_try_again",
    "revocation_of_all_authorizations": "do_not_try_again",
    "revocation_of_authorization": "do_not_try_again",
    "transaction_not_allowed": "do_not_try_again",
}


def check_amount(amount: int, currency: str, minimums: dict[str, int]) -> None:
    """Check the limits on `amount` that apply to every payment method."""
    if currency not in minimums:
        raise build_400_error(f"Invalid currency: {currency}.", param="currency")
    if amount < minimums[currency]:
        message = f"The amount must be at least {minimums[currency]} in {currency}."
        raise build_400_error(message, "amount_too_small", "amount")
    if amount > LARGEST_INTENT:
        raise build_400_error(
            f"The amount must be at most {LARGEST_INTENT}.", "amount_too_large", "amount"
        )
    if currency in _WHOLE_UNITS_ONLY and amount % 100:
        raise build_400_error(f"An amount in {currency} must be a multiple of 100.", param="amount")


def check_maximum(amount: int, currency: str, card_brand: str | None) -> None:
    digits = _CARD_DIGITS[card_brand] if card_brand else _OTHER_DIGITS.get(currency)
    if amount > (max_amount := 10**digits - 1 if digits else MAX_NON_CARD_AMOUNT):
        raise build_400_error(f"The amount must be at most {max_amount}.", "amount_too_large")


def build_decline_error(behaviour: str) -> Json:
    """Return the decline error for a payment method with `behaviour`."""
    error = {"type": "card_error", "message": "The payment was declined."}
    name, _, code = behaviour.partition(":")
    if behaviour == "bank_debit_fails":
        return {**error, "code": "insufficient_funds", "decline_code": "insufficient_funds"}
    if name in ("bank_debit_fails", MANDATE_CANCELED):
        return {**error, "code": code or name}
    if name == "pending_card_fails":
        return build_decline_error(code or "transaction_not_approved")
    if name in _ADVICE:
        error["advice_code"] = _ADVICE[name]
    return {
        **error,
        "code": name if name in _TOP_LEVEL_ERROR_CODES else "card_declined",
        "decline_code": name,
    }
