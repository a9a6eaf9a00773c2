"""Beside the ledger, SQL copies plain rows itself. It must give what the row rules would."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from billonce.model.errors import BadInput
from billonce.services.usage.values import NO_ID_MARKERS, NULL_MARKERS

ODD = st.sampled_from([None, *NULL_MARKERS, *NO_ID_MARKERS, "#N/A", "#REF!", "1.2E+11", "é"])
PLAIN = {
    "customer_id": ["ann", "007"],
    "stripe_customer_id": ["cus_A1"],
    "billing_period": ["2026-11", "2026-11-30", "202611", "2026-10-31T00:00:00Z"],
    "amount_cents": ["1999", "0", "5.00"],
    "currency": ["usd", "JPY"],
    "terms": ["Net 30"],
    "sku": ["API calls"],
    "line_description": ["Seats"],
    "quantity": ["1.500", "-3"],
}


@st.composite
def rows(draw):
    """A plain row in which one value is replaced, or has a character added."""
    row = {name: draw(st.sampled_from(values)) for name, values in PLAIN.items()}
    name = draw(st.sampled_from(list(PLAIN)))
    at, added = draw(st.integers(0, len(row[name]))), draw(st.sampled_from(' \t0.,-+#"_E\u00a0'))
    return row | {name: draw(ODD | st.just(row[name][:at] + added + row[name][at:]))}


@settings(max_examples=40)
@given(st.lists(rows(), min_size=25, max_size=25))
def test_both_ways_stage_the_same_rows(execute, stage, ledger_url, rows):
    kinds = ", ".join(f"{name} text" for name in PLAIN)
    execute(
        "DROP TABLE IF EXISTS usage;"
        f" CREATE TABLE usage AS SELECT * FROM json_to_recordset(%s) AS t({kinds})",
        [json.dumps(rows)],
    )

    def stage_and_normalize(**where):
        try:
            found = stage("usage", line_columns=["sku"], terms_column="terms", **where)
        except BadInput as refusal:
            found = [refusal]
        return sorted(repr(each).replace(" in the usage database", "") for each in found)

    assert stage_and_normalize() == stage_and_normalize(database_url=ledger_url)
