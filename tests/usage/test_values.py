import pytest

from billonce.services.usage.dates import parse_period_values
from billonce.services.usage.values import BadValue, read_amount


@pytest.mark.parametrize(
    "text",
    ["1999", "+1999", "01999", "1999.000000", "1999.000", "1999,00", "1,999.00", "1.999,00",
     "1 999", "1'999", "1\u202f999,0", "1.999E3"],
)  # fmt: skip
def test_spellings_of_one_amount(text):
    assert read_amount(text) == 1999


@pytest.mark.parametrize(
    ("text", "amount"),
    [("1,234,567", 1234567), ("0.000", 0), ("0E-9", 0), ("-50", -50), (str(2**63 - 1), 2**63 - 1)],
)
def test_other_amounts(text, amount):
    assert read_amount(text) == amount


@pytest.mark.parametrize(
    ("reason", "texts"),
    [
        ("not a whole", ["19.99", "19,99", "1998.9999999999998", "1999." + "0" * 40 + "1", "1e-9"]),
        ("ambiguous", ["1.000", "1,999", "-25.050"]),
        ("out of range", [str(2**63), "9" * 5000, "1e9999"]),
        ("lost digits", ["1.23E+05"]),
        ("not a plain", ["NaN", "Infinity", "$19", "1_000", "0x10", "1,99,9", "1,999,00", "٤٩"]),
    ],
)
def test_amounts_that_are_never_guessed(reason, texts):
    for text in texts:
        with pytest.raises(BadValue, match=reason):
            read_amount(text)


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        ("2026-11", ["2026-11", "2026/11", "202611", "11/2026", "Nov 2026", "NOVEMBER 2026"]),
        ("2026-11-05", ["2026-11-05", "2026/11/5", "20261105", "5-Nov-2026", "Nov 5, 2026"]),
        ("2026-11-05", ["2026-11-05 00:00:00.000 Z", "2026-11-04 16:00:00.000 -0800"]),
        ("2026-11-05", ["2026-11-05 00:00:00 UTC", "2026-11-05 12:00 AM"]),
        ("2026-10-31T23:30:00.000000Z", ["2026-11-01T00:30:00+01", "2026-10-31 11:30 PM"]),
        (None, ["2026-13", "2026-1", "2026-11-31", "Nov-26", "46331", "1970-01-01", "11/5/26"]),
        (None, ["2026-11-05 25:00", "2026-11-05 10:00 PST", "2999-12-31T23:00-05", "Foo 2026"]),
    ],
)
def test_spellings_of_one_period_value(value, texts):
    assert {text: parse_period_values(text) for text in texts} == dict.fromkeys(
        texts, (value, value)
    )
