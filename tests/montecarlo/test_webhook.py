import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from billonce.services.montecarlo.webhook import (
    MAX_BODY_BYTES,
    MAX_DEPTH,
    BadSignature,
    MalformedBody,
    OversizedBody,
    compute_signature,
    verify_signature,
)

SECRET = SecretStr("k")
# Computed with the recipe in Monte Carlo's docs; it does not come from the service.
BODY = b'{"type":"t","payload":{"incident_id":"a b","x":null,"n":1.0,"ok":true}}'
SIGNATURE = (
    "5ae57be21bc72be5d38b66b3e1d32ec4fe45378db79b1df27d285adb0899beeb"
    "28959bad5cd38263b4f98cde648b0ad33721ec7132770a43ae105ee005d773b5"
)

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=8,
)


def build_nested_json(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


def test_the_known_vector_verifies_however_it_is_spaced():
    assert compute_signature(BODY, "k") == SIGNATURE
    verify_signature(BODY, SIGNATURE, SECRET)
    verify_signature(json.dumps(json.loads(BODY), indent=2).encode(), SIGNATURE, SECRET)


@pytest.mark.parametrize(
    "body",
    [
        BODY.replace(b"a b", b"a c"),
        BODY.replace(b"1.0", b"1"),
        json.dumps(json.loads(BODY), sort_keys=True).encode(),
    ],
)
def test_a_changed_body_is_refused(body):
    with pytest.raises(BadSignature):
        verify_signature(body, SIGNATURE, SECRET)


@pytest.mark.parametrize(
    "signature", [None, "", SIGNATURE[:-1], "é" * 128, compute_signature(BODY, "other")]
)
def test_a_missing_or_wrong_signature_is_refused(signature):
    with pytest.raises(BadSignature):
        verify_signature(BODY, signature, SECRET)


def test_an_empty_secret_verifies_nothing():
    with pytest.raises(BadSignature, match="No webhook secret"):
        verify_signature(BODY, compute_signature(BODY, ""), SecretStr(""))


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b'{"a":"\xff"}', b'{"a":"\\ud800"}', b'{"a":%b}' % (b"9" * 5000)],
    ids=["empty", "cut off", "list", "null", "not UTF-8", "lone surrogate", "endless number"],
)
def test_a_malformed_body_is_refused(body):
    with pytest.raises(MalformedBody):
        verify_signature(body, SIGNATURE, SECRET)


def test_the_limit_of_size():
    verify_signature(BODY.ljust(MAX_BODY_BYTES), SIGNATURE, SECRET)
    with pytest.raises(OversizedBody):
        verify_signature(BODY.ljust(MAX_BODY_BYTES + 1), SIGNATURE, SECRET)


def test_the_limit_of_nesting():
    verify_signature(
        build_nested_json(MAX_DEPTH), compute_signature(build_nested_json(MAX_DEPTH), "k"), SECRET
    )
    for body in (
        build_nested_json(MAX_DEPTH + 1),
        build_nested_json(40_000),
        b'{"a":%b%b}' % (b"[" * 99, b"]" * 99),
    ):
        with pytest.raises(MalformedBody, match="nested"):
            verify_signature(body, SIGNATURE, SECRET)


@given(st.dictionaries(st.text(max_size=8), json_values, max_size=3))
def test_any_signed_object_is_accepted_with_its_own_secret_only(document):
    body = json.dumps(document).encode()
    verify_signature(body, compute_signature(body, "k"), SECRET)
    with pytest.raises(BadSignature):
        verify_signature(body, compute_signature(body, "other"), SECRET)


@given(st.integers(0, len(BODY)), st.integers(0, 4), st.binary(max_size=6))
def test_a_damaged_body_is_refused_cleanly_or_means_the_same(start, length, noise):
    body = BODY[:start] + noise + BODY[start + length :]
    try:
        verify_signature(body, SIGNATURE, SECRET)
    except BadSignature, MalformedBody:
        return
    assert json.loads(body) == json.loads(BODY)


def test_it_imports_nothing_heavy():
    script = "import sys, billonce.services.montecarlo.webhook; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pydantic", "requests", "tenacity", "boto3", "stripe", "psycopg2"} & set(modules)
