"""Parsers for ids, amounts and quantities, shared by every usage source."""

import re
from decimal import Decimal

MAXIMUM_ID_LENGTH = 255
MAXIMUM_DESCRIPTION_LENGTH = 255
# On each side of the point.
MAXIMUM_QUANTITY_DIGITS = 38
# How warehouses write NULL in text.
NULL_MARKERS = ("", "\\N", "\\\\N", "NULL", "null")
# What data frames and failed look-ups leave for an id. As a currency, these must not mean dollars.
NO_ID_MARKERS = (
    "nan", "NaN", "NAN", "NaT", "NA", "<NA>", "N/A", "n/a", "None", "Null", "(null)", "(blank)",
    "undefined",
)  # fmt: skip
# At or above this value, a 32-bit float cannot represent every integer.
REAL_EXACT_BELOW = 2**24

_BIGINT_LIMIT = 2**63
_STRIPE_CUSTOMER = re.compile(r"cus_[A-Za-z0-9_]+")
# In any language: #REF!, #DIV/0!, #NAME?, #BEZUG!, #N/A, #NV, and the #### of a narrow column.
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d][\w/.]*[!?]|#N/\w|#NV|#GETTING_DATA|#{3,}")
_ROUNDED_ID = re.compile(r"[0-9](?:[.,][0-9]+)?[Ee]\+[0-9]+")
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_DECIMAL = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]+)?(?:[Ee][+-]?[0-9]{1,4})?")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<mark>[,.' \u00a0\u202f\u2019])[0-9]{3}(?:(?P=mark)[0-9]{3})*"
    r"(?:(?!(?P=mark))[.,][0-9]+)?"
)


class BadValue(Exception):
    """The message ends a sentence whose subject is the value."""


def trim_to_none(text: str | None) -> str | None:
    text = text.strip() if text else ""
    return None if text in NULL_MARKERS else text


def make_printable(text: str, limit: int = MAXIMUM_ID_LENGTH) -> str:
    """Escape the unprintable characters of `text`, and truncate it to `limit` characters."""
    head = text[: limit + 1]
    if not head.isprintable():
        head = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in head)
    return head if len(head) <= limit else head[: limit - 3] + "..."


def quote_value(text: str) -> str:
    return f"'{make_printable(text, 40)}'"


def read_label(text: str) -> str:
    if len(text) > MAXIMUM_ID_LENGTH:
        raise BadValue(f"is longer than {MAXIMUM_ID_LENGTH} characters")
    if not text.isprintable():
        raise BadValue("has control or invisible characters")
    return text


def is_missing_id_marker(text: str) -> bool:
    return text in NO_ID_MARKERS or (text[:1] == "#" and bool(_SPREADSHEET_ERROR.fullmatch(text)))


def read_customer_id(text: str) -> str:
    if is_missing_id_marker(text):
        raise BadValue("means that the value is missing")
    if "+" in text and _ROUNDED_ID.fullmatch(text):
        raise BadValue("is an id that was rounded as a number; export it as text")
    return read_label(text)


def read_stripe_customer_id(text: str) -> str:
    if not _STRIPE_CUSTOMER.fullmatch(read_label(text)):
        raise BadValue("is not a Stripe customer id (cus_...)")
    return text


def read_normalized_text(text: str) -> str:
    """Any run of white space is one space, so values that look the same are the same."""
    return read_label(" ".join(text.split()))


def read_description(text: str) -> str:
    """A description affects no amount, so it is normalized and truncated, never rejected."""
    if not text.isprintable():
        text = "".join(char for char in text if char.isprintable() or char.isspace())
    return make_printable(" ".join(text.split()), MAXIMUM_DESCRIPTION_LENGTH)


def read_quantity(text: str) -> str:
    """In plain digits. A lone point is the decimal mark, as in a warehouse's 1.500."""
    if "," in text and _AMBIGUOUS.fullmatch(text):
        raise BadValue("is ambiguous (thousands or decimals?); write it without a comma")
    if not _DECIMAL.fullmatch(text) and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped["mark"], "")
    if not _DECIMAL.fullmatch(text):
        raise BadValue("is not a plain number")
    number = Decimal(text.replace(",", "."))
    exponent = int(number.as_tuple().exponent)
    if max(number.adjusted() + 1, -exponent) > MAXIMUM_QUANTITY_DIGITS:
        raise BadValue("has too many digits")
    if number and exponent > 0 and "e+" in text.lower():
        raise BadValue("may have lost digits; write it in full")
    return f"{number:f}"


def read_amount(text: str) -> int:
    if len(text) <= 18 and text.isascii() and text.isdigit():
        return int(text)
    if _AMBIGUOUS.fullmatch(text):
        raise BadValue("is ambiguous (thousands or decimals?); write digits only")
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    if not _DECIMAL.fullmatch(text):
        raise BadValue("is not a plain number of cents")
    number = Decimal(text.replace(",", "."))
    if not -_BIGINT_LIMIT <= number < _BIGINT_LIMIT:
        raise BadValue("is out of range")
    if number != number.to_integral_value():
        raise BadValue("is not a whole number of cents")
    # A spreadsheet shows 123456 as 1.23E+05, and saves what it shows.
    if number and int(number.as_tuple().exponent) > 0:
        raise BadValue("may have lost digits; write it in full")
    return int(number)
