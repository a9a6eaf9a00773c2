import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from billonce.model.errors import BadInput
from billonce.model.money import CURRENCIES, format_money, get_currency, is_chargeable


@pytest.mark.parametrize(
    ("cents", "code", "shown"),
    [
        (123_450, "usd", "$1,234.50"),
        (5, "usd", "$0.05"),
        (-5, "eur", "-€0.05"),
        (50_000, "jpy", "¥50,000"),
        (1250, "kwd", "KWD 1.250"),
        (50_000, "isk", "ISK 500.00"),
        (2100, "xyz", "2,100 (smallest unit of xyz)"),
    ],
)
def test_an_amount_is_shown_in_its_currencys_units(cents, code, shown):
    assert format_money(cents, code) == shown


@given(st.integers(-(10**20), 10**20), st.sampled_from(sorted(CURRENCIES)))
def test_no_digit_is_lost_in_showing_an_amount(cents, code):
    assert int(re.sub(r"[^-\d]", "", format_money(cents, code))) == cents


@pytest.mark.parametrize(
    ("code", "chargeable", "not_chargeable"),
    [
        ("usd", 0, -1),
        ("usd", 99_999_999, 100_000_000),
        ("idr", 999_999_999_999, 1_000_000_000_000),
        ("kwd", 1250, 1251),
        ("isk", 500, 550),
        ("ugx", 500, 550),
    ],
)
def test_the_limits_of_what_can_be_charged(code, chargeable, not_chargeable):
    assert is_chargeable(chargeable, code)
    assert not is_chargeable(not_chargeable, code)


def test_every_currencys_minimum_is_an_amount_that_can_be_charged():
    assert [get_currency(code).minimum_cents for code in ("USD", "gbp", "kwd")] == [50, 30, 10]
    for code, currency in CURRENCIES.items():
        assert currency.minimum_cents > 0
        assert is_chargeable(currency.minimum_cents, code)


@pytest.mark.parametrize("code", ["", "xyz", "dollars"])
def test_an_unknown_currency_is_bad_input(code):
    with pytest.raises(BadInput, match="not a known currency"):
        get_currency(code)
