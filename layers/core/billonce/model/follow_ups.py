"""Items that need an operator after a bill was paid or sent, with messages and commands.

The rules that find them are in `ledger/queries/follow_ups.sql`.
"""

from dataclasses import dataclass

from billonce.model.advice import Command
from billonce.model.money import format_money
from billonce.model.period import Period
from billonce.model.suggested_commands import REASON, build_command, suggest_receivable_commands

# By kind: the message template, and the commands that resolve it.
KINDS = {
    "dispute": ("A payment of {} is disputed. Answer the dispute in Stripe.", ("status",)),
    "dispute_lost": ("A dispute was lost, so {} is open again.", ("receive", "void")),
    "returned": ("A bank debit was returned, so {} is open again.", ("receive", "void")),
    "refund_failed": (
        "A refund of {} failed. Any credit that it repaid waits for a bill again, and any fall in"
        " usage is drift again. Repay only the rest another way.",
        ("status", "accept"),
    ),
    "refund_unknown": (
        "A refund of {} was sent, and its outcome is unknown.",
        ("refund", "accept"),
    ),
    "refunded_in_stripe": (
        "{} was refunded in Stripe. Check that no credit repays it too.",
        ("status", "accept"),
    ),
    "credit_in_doubt": (
        "A credit of {} waits, and the payment was also refunded in Stripe. If the refund repaid"
        " the credit, take the credit back. If both are due, accept this.",
        ("adjust", "accept"),
    ),
    "credit_note_dropped": (
        "An invoice with a credit note of {} was voided, and no other has that note. If it is"
        " still due, give it again.",
        ("status", "accept"),
    ),
    "receipt_unsent": (
        "{} was received, and its invoice still asks for it. Repeat that `billonce receive`.",
        ("status",),
    ),
    "receipt_undone": (
        "A receipt was undone, but its invoice shows {} more as paid outside Stripe than was"
        " received. If that came, record it. If not, add it to the next bill, and accept this.",
        ("receive", "adjust", "accept"),
    ),
    "overpaid": (
        "The customer has paid {} too much. Refund it in Stripe, or repay it and undo the receipt.",
        ("status",),
    ),
    "overdue": ("A bill of {} is overdue.", ("status", "receive", "void")),
    "invoice_ended": (
        "An invoice for {} was voided or marked uncollectible in Stripe.",
        ("receive", "void"),
    ),
    "credit_left": (
        "A credit of {} waits for a bill, and the customer has no more usage.",
        ("refund", "accept"),
    ),
}


@dataclass(frozen=True)
class FollowUp:
    id: str
    kind: str
    period: Period
    customer_id: str
    currency: str
    amount_cents: int
    # Stripe's id of the dispute, refund or invoice.
    reference: str | None
    was_notified: bool

    @property
    def what(self) -> str:
        return KINDS[self.kind][0].format(format_money(self.amount_cents, self.currency))

    @property
    def commands(self) -> list[Command]:
        customer_option, amount = (
            ("--customer", self.customer_id),
            ("--amount", str(self.amount_cents)),
        )
        receive, void = suggest_receivable_commands(
            self.period, self.customer_id, self.amount_cents
        )
        commands = {
            "status": build_command("status", self.period, *customer_option),
            "receive": receive,
            "void": void,
            "refund": build_command("refund", self.period, *customer_option, *amount, *REASON),
            "adjust": build_command("adjust", self.period, *customer_option, *amount, *REASON),
            "accept": build_command("accept", self.period, "--difference", self.id, *REASON),
        }
        return [commands[name] for name in KINDS[self.kind][1]]
