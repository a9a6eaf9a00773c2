"""The manifest: control totals for the usage, computed independently of it."""

import codecs
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, BeforeValidator, Field, ValidationError

from billonce.model.errors import BadInput
from billonce.model.formatting import format_amounts, format_count
from billonce.model.money import DEFAULT_CURRENCY
from billonce.services.usage.columns import Columns
from billonce.services.usage.datums import MAXIMUM_DATUM_BYTES, PLAIN_COLUMNS, read_datum
from billonce.settings import PeriodText

NonNegativeInt = Annotated[int, Field(ge=0, strict=True)]


def _normalize_totals(total: Any) -> Any:
    if not isinstance(total, dict):
        return {DEFAULT_CURRENCY: total}
    return {currency.lower(): cents for currency, cents in total.items()}


class Manifest(BaseModel):
    billing_period: PeriodText
    expected_total_cents: Annotated[dict[str, NonNegativeInt], BeforeValidator(_normalize_totals)]
    customer_count: NonNegativeInt
    exported_at: AwareDatetime | None = None

    def validate_usage(self, files: Iterable[Path], columns: Columns = PLAIN_COLUMNS) -> None:
        """Compare `files` with the control totals. Duplicates count once, as in billing."""
        bills = set()
        problem = None
        for file in files:
            if row := read_datum(file, self.billing_period, columns):
                bills.add((row.customer_id or file, row.line, row.currency, row.amount_cents or 0))
                problem = problem or row.problem
        totals: Counter[str] = Counter()
        for _, _, currency, amount_cents in bills:
            totals[currency or DEFAULT_CURRENCY] += amount_cents
        count = len({customer for customer, *_ in bills})
        if count != self.customer_count or totals != Counter(self.expected_total_cents):
            raise BadInput(
                f"For {self.billing_period} the manifest expects"
                f" {_format_summary(self.customer_count, self.expected_total_cents)},"
                " but the usage has"
                f" {_format_summary(count, totals)}. {problem or 'Fix one or the other.'}"
            )


def read_manifest(path: Path) -> Manifest:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAXIMUM_DATUM_BYTES)
        return Manifest.model_validate_json(content.removeprefix(codecs.BOM_UTF8))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        location = ", ".join([str(path), *map(str, first_error["loc"][:1])])
        raise BadInput(f"{location}: {first_error['msg'].removeprefix('Value error, ')}.") from None


def _format_summary(count: int, totals: dict[str, int]) -> str:
    total = format_amounts(dict(sorted(totals.items()))) or "no amount"
    return f"{format_count(count, 'customer')} and {total}"
