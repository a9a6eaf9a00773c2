"""Whatever a file holds, it is staged or refused, and no amount is made up."""

import gzip
import json
import re
from fractions import Fraction

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from billonce.model.errors import BadInput

CSV = (
    b"customer_id,stripe_customer_id,billing_period,amount_cents,currency\n"
    b'a,cus_1,2026-11,1999,usd\n"b",cus_2,11/30/2026 10:00,"4,900.00",eur\n'
)
JSON = (
    b'{"customer_id":"a","stripe_customer_id":"cus_1","billing_period":"2026-11-05T00:00:00Z",'
    b'"amount_cents":1999.0,"currency":"usd"}\n'
) * 2
NOISE = st.binary(max_size=3) | st.sampled_from(
    [b'"', b",", b"\n", b"\r", b"\x00", b"\\ud800", b"\\u0000", b"\\.", b"{", b"[", b"e9", b"."]
)


@settings(max_examples=300)
@given(
    content=st.sampled_from([CSV, JSON, gzip.compress(CSV, mtime=0)]),
    edits=st.lists(st.tuples(st.integers(0, 160), st.integers(0, 4), NOISE), max_size=3),
)
def test_a_damaged_file_is_staged_or_refused(stage, write, content, edits):
    for from_end, length, noise in edits:
        at = max(len(content) - from_end, 0)
        content = content[:at] + noise + content[at + length :]
    try:
        rows = stage(write(content))
    except BadInput as refusal:
        assert str(refusal).isprintable()
        return
    for row in rows:
        assert row.problem.isprintable() if row.problem else None not in row[:5]


@settings(max_examples=60)
@given(st.lists(st.text("0019.,-e ", min_size=1, max_size=9), min_size=10, max_size=30))
def test_a_staged_amount_is_the_only_reading_of_its_text(stage, write, texts):
    start = {"stripe_customer_id": "cus_1", "billing_period": "2026-11"}
    lines = [
        json.dumps({**start, "customer_id": n, "amount_cents": t}) for n, t in enumerate(texts)
    ]
    try:
        rows = stage(write("\n".join(lines)))
    except BadInput as error:
        # Several fractions make the whole column ambiguous, so no amount is staged.
        assume("seems to be in dollars" not in str(error))
        raise
    assert len(rows) == len(texts)
    for row in rows:
        assert (row.amount_cents is None) == bool(row.problem)
        if not row.problem:
            assert parse_in_all_number_formats(texts[int(row.customer_id)].strip()) == {
                row.amount_cents
            }


def parse_in_all_number_formats(text):
    """The text's value in each convention for writing numbers that it obeys."""
    found = set()
    for point, group in [".,", ",.", ". ", ", "]:
        whole = rf"(\d+|[1-9]\d?\d?([{group}]\d\d\d)+)"
        if re.fullmatch(rf"-?{whole}([{point}]\d+)?", text):
            found.add(Fraction(text.replace(group, "").replace(point, ".")))
        elif re.fullmatch(rf"-?\d+([{point}]\d+)?e-?\d+", text):
            found.add(Fraction(text.replace(point, ".")))
    return found
