"""Which parts of the product a history uses. Each draws a few, so that they meet often."""

from dataclasses import dataclass, replace
from random import Random

from chaos.snapshots import Snapshot, list_campaign_snapshots

TAX_PERCENT = 19
_TERMS = (
    ("charge",),
    ("charge",),
    ("invoice",),
    ("invoice", "net30"),
    ("charge", "charge", "invoice", "invoice", "net30", "net30", "external"),
)


@dataclass(frozen=True)
class Features:
    months: int = 1
    # October is billed together with November.
    begins_in_october: bool = False
    terms: tuple[str, ...] = ("charge",)
    currencies: tuple[str, ...] = ("usd",)
    lines: bool = False
    fallback: bool = False
    tax: bool = False
    # A further customer id has the first customer's Stripe customer.
    shared_payer: bool = False
    # Refunds, disputes, wires and payments on an invoice's page.
    after_payment: bool = False
    # The state to upgrade from, in which a released version has billed the first month.
    snapshot: Snapshot | None = None
    # Objects to a page of Stripe's lists.
    page_size: int = 100

    @classmethod
    def choose_random(cls, random: Random) -> Features:
        months = random.choices([1, 2, 4, 5], [64, 26, 8, 2])[0]
        features = cls(
            months=months,
            begins_in_october=months > 1 and random.random() < 0.4,
            terms=random.choice(_TERMS),
            currencies=("usd", "eur", "jpy") if random.random() < 0.25 else ("usd",),
            lines=random.random() < 0.3,
            fallback=random.random() < 0.3,
            tax=random.random() < 0.35,
            shared_payer=random.random() < 0.08,
            after_payment=random.random() < 0.55,
        )
        is_upgrade = months > 1 and random.random() < 0.1
        features = replace(features, page_size=2 if random.random() < 0.2 else 100)
        if is_upgrade:
            return features.apply_snapshot(random.choice(list_campaign_snapshots()))
        return features

    def apply_snapshot(self, snapshot: Snapshot) -> Features:
        """Return a copy with the features that `snapshot` was generated with."""
        stored = snapshot.read_document()["features"]
        return replace(
            self,
            snapshot=snapshot,
            begins_in_october=stored["begins_in_october"],
            terms=tuple(stored["terms"]),
            currencies=tuple(stored["currencies"]),
            lines=stored["lines"],
            fallback=stored["fallback"],
            tax=stored["tax"],
            shared_payer=stored["shared_payer"],
        )

    def build_settings(self) -> dict[str, object]:
        return {
            "billonce_line_columns": ["product"] if self.lines else [],
            "billonce_terms_column": None if self.terms == ("charge",) else "terms",
            "billonce_fallback": "net7" if self.fallback else None,
            "billonce_automatic_tax": self.tax,
        }

    def list_labels(self) -> list[str]:
        used = {
            "four or more months": self.months >= 4,
            "invoices": "invoice" in self.terms,
            "net terms": "net30" in self.terms,
            "external bills": "external" in self.terms,
            "several currencies": len(self.currencies) > 1,
            "lines": self.lines,
            "a fallback": self.fallback,
            "tax": self.tax,
            "a shared payer": self.shared_payer,
            "lists of several pages": self.page_size < 100,
            "an upgrade": self.snapshot is not None,
        }
        return [words for words, is_used in used.items() if is_used]
