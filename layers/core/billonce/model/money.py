"""Currencies as Stripe counts them. An amount is always an integer in Stripe's smallest unit."""

from dataclasses import dataclass

from billonce.model.errors import BadInput

DEFAULT_CURRENCY = "usd"
# Eight digits: the limit that Stripe's API reference gives for dollars, and that of most methods
# other than cards. `Currency.maximum_cents` has each currency's own.
MAXIMUM_CENTS = 99_999_999
_CARD_MAXIMUM_CENTS = 999_999_999_999


@dataclass(frozen=True)
class Currency:
    code: str
    # Stripe's own exponent, which is not always the one in ISO 4217.
    decimals: int
    # A smaller amount is carried to the next month, as is one that Stripe finds too small.
    minimum_cents: int
    # Stripe takes only multiples of this.
    step_cents: int = 1
    symbol: str = ""
    # The most that any payment method takes. Stripe refuses what the customer's own cannot.
    maximum_cents: int = _CARD_MAXIMUM_CENTS
    # Roughly USD 0.50. It scales the jump rule's floor, and never converts an amount.
    half_dollar_cents: int = 50


# Every currency that Stripe takes, by `half_dollar_cents`. Only the order of magnitude matters.
_CODES_BY_HALF_DOLLAR = {
    30: "gbp",
    50: "aud azn bam bbd bgn bmd bnd bsd bzd cad chf eur fkp gip jpy kyd nzd pab sgd shp"
        " usd xpf",
    60: "vuv", 90: "djf",
    100: "ang awg fjd top xcg",
    150: "byn gel kwd wst xcd",
    190: "bhd omr",
    200: "aed ils myr pen pgk pln qar ron sar",
    220: "kmf", 250: "brl dkk", 290: "xaf xof", 300: "nok sek", 350: "jod",
    400: "bob cny gtq hkd mop sbd svc ttd",
    450: "clp", 500: "mad tjs",
    700: "bwp ghs krw mvr rwf scr",
    1_000: "lsl mdl mxn nad sle szl thb zar zmw",
    1_500: "bif czk hnl tnd twd",
    2_200: "egp mga mur nio srd try uah uyu",
    3_000: "afn dop gmd mkd mzn php",
    3_600: "pyg", 4_300: "gnf",
    4_500: "all btn cve inr kgs rsd rub",
    6_000: "bdt dzd etb htg isk jmd kes npr",
    12_500: "gyd lkr lrd pkr vnd yer",
    17_500: "huf",
    25_000: "amd crc kzt sos",
    70_000: "aoa ars mwk ngn",
    120_000: "cdf mmk tzs",
    180_000: "cop khr mnt ugx",
    800_000: "idr lak std uzs",
    4_500_000: "lbp",
}  # fmt: skip
# Those that Stripe publishes. In any other currency its `amount_too_small` decides.
_CODES_BY_MINIMUM = {
    30: "gbp",
    50: "ars aud brl cad chf cop eur idr ils inr jpy krw nzd php rub sgd usd zar",
    200: "aed myr pln ron",
    250: "dkk",
    300: "nok sek",
    400: "hkd",
    1_000: "mxn thb",
    1_500: "czk",
    17_500: "huf",
}
_CODES_BY_DECIMALS = {
    0: "bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf",
    3: "bhd jod kwd omr tnd",
}
# Stripe may refuse a last digit other than zero where there are three decimals, so none is sent.
_CODES_BY_STEP = {10: _CODES_BY_DECIMALS[3], 100: "isk ugx"}
_SYMBOLS = {"usd": "$", "eur": "€", "gbp": "£", "inr": "₹", "jpy": "¥"}


def _build_currency(code: str, half_dollar_cents: int) -> Currency:
    def find_value(table: dict[int, str], default: int) -> int:
        return next((value for value, codes in table.items() if code in codes.split()), default)

    step_cents = find_value(_CODES_BY_STEP, 1)
    return Currency(
        code,
        decimals=find_value(_CODES_BY_DECIMALS, 2),
        minimum_cents=find_value(_CODES_BY_MINIMUM, step_cents),
        step_cents=step_cents,
        symbol=_SYMBOLS.get(code, ""),
        maximum_cents=MAXIMUM_CENTS if code == "usd" else _CARD_MAXIMUM_CENTS,
        half_dollar_cents=half_dollar_cents,
    )


CURRENCIES = {
    code: _build_currency(code, half_dollar_cents)
    for half_dollar_cents, codes in _CODES_BY_HALF_DOLLAR.items()
    for code in codes.split()
}


def get_currency(code: str) -> Currency:
    try:
        return CURRENCIES[code.lower()]
    except KeyError:
        raise BadInput(
            f"{code[:20]!r} is not a known currency."
            " Use the three-letter code of one that Stripe takes, such as usd or eur."
        ) from None


def is_chargeable(amount_cents: int, code: str) -> bool:
    """An amount under the minimum counts too, since it is carried."""
    currency = CURRENCIES[code]
    return 0 <= amount_cents <= currency.maximum_cents and amount_cents % currency.step_cents == 0


def format_money(amount_cents: int, code: str) -> str:
    """`$1,234.50`, `¥80` or `KWD 1.250`."""
    currency = CURRENCIES.get(code)
    if currency is None:
        return f"{amount_cents:,} (smallest unit of {code})"
    whole, fraction = divmod(abs(amount_cents), 10**currency.decimals)
    digits = f"{whole:,}.{fraction:0{currency.decimals}d}" if currency.decimals else f"{whole:,}"
    sign = "-" if amount_cents < 0 else ""
    return f"{sign}{currency.symbol or code.upper() + ' '}{digits}"
