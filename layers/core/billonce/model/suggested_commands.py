"""Suggested commands for an operator to paste into a shell. Uppercase words are placeholders."""

from billonce.model.advice import Command
from billonce.model.period import Period
from billonce.model.record import IDENTITY_HOLDS, Hold

REASON = ("--reason", "TEXT")
# These can be released, but more often the usage table is wrong.
_FIX_OR_RELEASE = {
    Hold.USAGE_MISSING: (
        "If its row now has another id, rename it. Otherwise put its row back, release it to bill"
        " the same amount, or void it."
    ),
    Hold.BILL_CHANGED: "Fix the usage table, or release it to bill what the table has now.",
    Hold.AMOUNT_LAPSED: "Release it to bill what the usage table has now, or state an amount.",
    Hold.DUPLICATE_ID: "Rename one id to the other. Release it only if it is a separate account.",
    Hold.USAGE_MOVED: (
        "Rename it if both ids are one customer. Otherwise fix the usage table, or release it with"
        " the amount that is still owed."
    ),
    Hold.CURRENCY_CHANGED: "Fix the usage table, or release it if the new currency is right.",
    Hold.PAYER_TAKEN: "Fix the usage table, or release it if that Stripe customer should pay.",
    Hold.WAS_EXTERNAL: "Fix its terms, or release it if nobody else has asked the customer to pay.",
}
_HOLD_ADVICE = _FIX_OR_RELEASE | {
    Hold.EARLIER_CHARGE: "Decide whether the charge at Stripe pays for this month.",
    Hold.REKEYED: "Rename it if both ids are one customer. Release it if it is a separate account.",
    Hold.PAYER_LIMIT: (
        "Rename it if both ids are one customer. Otherwise correct the usage table, or credit or"
        " refund the bill whose usage fell."
    ),
    Hold.JUMP: "Release if the usage is real.",
    Hold.DROP: "Check that the usage is complete, and release it if so.",
    Hold.CANNOT_TAX: "Complete the customer's address in Stripe, then run again.",
}
# The first two are from `Invoice.find_mismatch`, and the others are Stripe's.
_TAX_FAILURES = ("wrong_total", "tax_failed", "stripe_tax_inactive", "taxes_calculation_failed")


def build_command(name: str, period: Period | None = None, *words: str) -> Command:
    return Command(name, *(["--period", str(period)] if period else []), *words)


def suggest_hold_commands(
    period: Period,
    customer_id: str,
    hold: str,
    *,
    has_terms: bool,
    charge_id: str | None,
    other_id: str | None = None,
) -> list[Command]:
    """`has_terms`: the bill has an unambiguous Stripe customer and a known currency."""
    customer_option = ("--customer", customer_id)
    write_off = build_command("void", period, *customer_option, *REASON)
    paid_elsewhere = build_command("void", period, *customer_option, "--paid-elsewhere", *REASON)
    if hold == Hold.EARLIER_CHARGE:
        unrelated = ("--unrelated-charge", charge_id or "CH_ID")
        return [
            paid_elsewhere,
            build_command("release", period, *customer_option, *unrelated, *REASON),
        ]
    renames = [_build_rename(other_id or "OLD_ID", customer_id)] if hold in IDENTITY_HOLDS else []
    if hold == Hold.REKEYED:
        return [*renames, build_command("release", period, *customer_option, *REASON)]
    if hold == Hold.PAYER_LIMIT:
        return [
            *(renames if other_id else [suggest_drift_command(period)]),
            build_command("run", period),
            write_off,
        ]
    if not has_terms or hold in (Hold.UNKNOWN_TERMS, Hold.CANNOT_TAX):
        return [build_command("run", period), write_off]
    release_with_amount = build_command(
        "release", period, *customer_option, "--amount", "CENTS", *REASON
    )
    release_unchanged = build_command("release", period, *customer_option, *REASON)
    if hold in (Hold.JUMP, Hold.DROP):
        return [release_unchanged, release_with_amount, write_off]
    if hold in _FIX_OR_RELEASE:
        return [
            build_command("run", period),
            *renames,
            release_unchanged,
            release_with_amount,
            write_off,
        ]
    return [build_command("run", period), release_with_amount, write_off]


def _build_rename(old_id: str, new_id: str) -> Command:
    if old_id.startswith("-") or new_id.startswith("-"):
        return Command("rename", *REASON, "--", old_id, new_id)
    return Command("rename", old_id, new_id, *REASON)


def suggest_bulk_hold_commands(period: Period, hold: str) -> list[Command]:
    if hold in (Hold.JUMP, Hold.DROP):
        return [build_command("release", period, "--hold", hold, *REASON)]
    return [] if hold == Hold.EARLIER_CHARGE else [build_command("run", period)]


def get_hold_advice(hold: str) -> str:
    return _HOLD_ADVICE.get(Hold(hold), "Fix the usage table, then run again.")


def get_failure_advice(reason: str, *, has_invoice: bool) -> str:
    if has_invoice:
        return "Send the customer the invoice's link, retry with another method, or write it off."
    if reason in _TAX_FAILURES:
        return "Fix what the doctor says of Stripe Tax and retry, or write it off."
    return {
        "no_email": "Give the customer an email address in Stripe and retry, or write it off.",
        "invoice_voided": "Retry to issue another invoice, or write it off.",
    }.get(reason, "Retry when the customer has a payment method that works, or write it off.")


def suggest_failure_commands(
    period: Period, customer_id: str, *, has_invoice: bool = False
) -> list[Command]:
    customer_option = ("--customer", customer_id)
    link = [build_command("status", period, *customer_option)] if has_invoice else []
    return [
        *link,
        build_command("retry", period, *customer_option),
        build_command("void", period, *customer_option, *REASON),
    ]


def suggest_receivable_commands(period: Period, customer_id: str, cents: int) -> list[Command]:
    """Return the commands for an open receivable of `cents` that will not be charged."""
    customer_option = ("--customer", customer_id)
    receipt = ("--amount", str(cents), "--date", "DATE", "--reference", "TEXT")
    return [
        build_command("receive", period, *customer_option, *receipt),
        build_command("void", period, *customer_option, *REASON),
    ]


def suggest_drift_command(period: Period) -> Command:
    return build_command("adjust", period, "--from-drift", *REASON)
