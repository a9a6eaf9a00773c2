import json
from urllib.parse import urlencode

import urllib3
from hypothesis import given, settings
from hypothesis import strategies as st

from billonce.vault.messages import Request
from billonce_sandbox.stripe import Fault

FORM = "application/x-www-form-urlencoded"
CHARGE = "amount=100&currency=usd&customer=cus_ok"


def build_headers(caller, **more):
    return {"Authorization": f"Bearer {caller.secret}", "Content-Type": FORM, **more}


def test_what_is_not_listed_is_refused_and_never_reaches_stripe(rig, caller):
    intent = f"/v1/payment_intents/{caller.create(100).id}"
    tags = urlencode(
        {f"metadata[{name}]": value for name, value in caller.build_metadata().items()}
    )
    refused = [
        ("POST", "/v1/refunds", "charge=ch_1", {}),
        ("DELETE", "/v1/customers/cus_ok", "", {}),
        ("GET", "/v1/customers", "", {}),
        ("GET", "/v1/customers/search", "", {}),
        ("GET", "/v1/charges/search", "", {}),
        ("GET", "/v1/charges?expand[]=data.customer", "", {}),
        ("GET", "/v1/charges", "limit=1", {}),
        ("POST", intent, "amount=999999", {}),
        ("POST", f"{intent}/capture", "", {}),
        ("POST", f"{intent}/confirm", "amount_to_confirm=999999", {}),
        ("POST", f"{intent}%2Fconfirm", "", {}),
        ("POST", "/v1/payment_intents", f"{CHARGE}&{tags}&confirm=true", {}),
        ("POST", "/v1/%63harges", CHARGE, {}),
        ("POST", "/v1/charges/", CHARGE, {}),
        ("POST", "/v1/charges?amount=999999", CHARGE, {}),
        ("POST", "/v1/charges", f"{CHARGE}&%61mount=999999", {}),
        ("POST", "/v1/charges", f"{CHARGE}&capture=false", {}),
        ("POST", "/v1/charges", f"{CHARGE}&transfer_data[destination]=acct_1", {}),
        ("POST", "/v1/charges", f"{CHARGE}&description=%ff", {}),
        ("POST", "/v1/charges", CHARGE.replace("100", "-100"), {}),
        ("POST", "/v1/charges", CHARGE, {"Content-Type": "application/json"}),
        ("POST", "/v1/charges", CHARGE, {"Stripe-Account": "acct_1"}),
        ("POST", "/v1/charges", CHARGE, {"Stripe-Context": "acct_1"}),
        ("POST", "/v1/charges", CHARGE, {"Idempotency-Key": "k" * 256}),
    ]
    with urllib3.PoolManager(retries=False) as http:
        for method, target, body, more in refused:
            reply = http.urlopen(
                method, rig.url + target, body=body, headers=build_headers(caller, **more)
            )
            assert (reply.status, reply.json()["error"]["code"]) == (403, "vault_forbidden"), target
    oversized = f"{CHARGE}&description={'x' * 200_000}".encode()
    reply = rig.proxy.handle(Request("POST", "/v1/charges", "", build_headers(caller), oversized))
    assert reply.status == 413
    assert len(rig.stripe.requests) == 1


def test_no_request_moves_money_unreserved_or_raises(rig, caller):
    rig.set_limit(5000)
    intents = [f"/v1/payment_intents/{caller.create(300).id}" for _ in range(6)]
    good = st.one_of(
        st.tuples(st.just("/v1/charges"), st.just(CHARGE)),
        st.tuples(
            st.sampled_from(
                [f"{path}/{verb}" for path in intents for verb in ("confirm", "cancel")]
            ),
            st.sampled_from(["", f"payment_method={rig.methods['cus_ok']}"]),
        ),
    )
    noise = st.one_of(
        st.sampled_from(
            ["&amount=9999", "&confirm=true", ";amount=9999", "%00", "%2F", "/../", "9", "&", "=",
             "[]", "\n", "&metadata[a]=b", "&metadata[billonce_period]=%00", "%", "+", "?", "#"]
        ),
        st.text(st.characters(exclude_categories=()), max_size=6),
    )  # fmt: skip
    edit = st.tuples(st.sampled_from(range(5)), st.integers(0, 60), noise)
    faults = st.sampled_from([None, None, "lost_reply", "rate_limited", "stored_500_after_effect"])
    unreserved = []

    def record_unreserved_request(request):
        if rig.get_collected_cents() > rig.get_reserved_cents():
            unreserved.append(request)

    # This runs before the proxy hears the reply, so booking cannot cover for a missed reservation.
    rig.stripe.after_request = record_unreserved_request

    @settings(max_examples=400)
    @given(good, st.lists(edit, max_size=2), st.sampled_from(["", "a", "b"]), faults)
    def send_fuzzed_request(base, edits, key, fault):
        parts = ["POST", base[0], "", base[1], key]
        for part, at, text in edits:
            parts[part] = parts[part][:at] + text + parts[part][at:]
        method, path, query, body, key = parts
        rig.stripe.clear_faults()
        if fault:
            rig.stripe.inject_fault(Fault(fault, None))
        headers = build_headers(caller, **{"Idempotency-Key": key})
        reply = rig.proxy.handle(
            Request(method, path, query, headers, body.encode(errors="surrogatepass"))
        )
        assert reply.status != 503
        assert reply.status == 200 or json.loads(reply.body)["error"]["message"]
        assert not unreserved
        assert rig.get_collected_cents() <= rig.get_reserved_cents() <= 5000

    send_fuzzed_request()
    assert rig.get_collected_cents() > 1000
