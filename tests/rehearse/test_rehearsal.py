import json
import re
from datetime import timedelta
from io import BytesIO
from pathlib import Path
from urllib.parse import parse_qsl

from billonce.model.clock import read_system_clock
from billonce_cli.rehearse.scenarios import SCENARIOS
from billonce_sandbox.stripe.endpoints import match_route
from tests.rehearse.conftest import LEAST, filter_assumptions

MANUAL = (Path(__file__).parents[2] / "docs/stripe.md").read_text()
SETUP = dict.fromkeys(("customers", "payment_methods", "setup_intents", "payment_intents"), "write")
SETUP |= {"charges": "read"}
FOR_INVOICES = {"invoices": "write", "tax_settings": "read"}


def parse_documented_parameters():
    rows = re.findall(r"^\| `(GET|POST|DELETE) (/v1/\S+)` \|.*?\|(.*?)\|", MANUAL, re.MULTILINE)
    return {
        match_route(method, path)[0]: re.findall(r"`(\w+)", cell) for method, path, cell in rows
    }


def test_every_assumption_holds_with_restricted_keys_and_the_manual_names_each_call(sandbox):
    sent = set()

    def record_parameters(stripe, environ, start_response):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        operation, _ = match_route(environ["REQUEST_METHOD"], environ["PATH_INFO"])
        form = parse_qsl(f"{environ['QUERY_STRING']}&{body.decode()}")
        sent.update((operation, name.partition("[")[0]) for name, _ in form)
        return stripe(environ | {"wsgi.input": BytesIO(body)}, start_response)

    sandbox.wrap = record_parameters
    sandbox.stripe.account_rate_limit = 25
    sandbox.stripe.set_tax({"DE": 19})
    done = sandbox.run_rehearsal(
        STRIPE_SECRET_KEY=sandbox.stripe.add_restricted_key(
            LEAST | FOR_INVOICES | {"setup_intents": "read"}
        ),
        STRIPE_SETUP_KEY=sandbox.stripe.add_restricted_key(
            SETUP | FOR_INVOICES | {"coupons": "write"}
        ),
    )
    assert filter_assumptions(done.json, "failed") == {}
    assert (done.status, done.json["ok"], done.json["warnings"]) == (0, True, [])
    assert len(filter_assumptions(done.json, "held")) == sum(
        len(each.assumptions) for each in SCENARIOS
    )
    # The card, the card after a decline, the replay, the restore, and five invoices.
    payers = [payment.customer for payment in sandbox.stripe.payments()]
    assert len(payers) == len(set(payers)) == 9
    assert all(request.status != 429 for request in sandbox.stripe.requests)
    sandbox.assert_cleaned_up()

    documented = parse_documented_parameters()
    assert {request.operation for request in sandbox.stripe.requests} <= set(documented)
    assert {(call, name) for call, name in sent if name not in documented[call]} == set()


def test_the_manual_names_each_assumption():
    for scenario in SCENARIOS:
        row = re.search(rf"^\| `{scenario.name}` \|.*", MANUAL, re.MULTILINE)[0]
        assert all(f"`{assumption.name}`" in row for assumption in scenario.assumptions)


def test_a_person_gets_one_line_for_each_assumption(sandbox):
    done = sandbox.shell(*sandbox.build_arguments("restore"))
    *lines, _, summary = done.out.splitlines()
    assert (done.status, done.err) == (0, "")
    assert len(lines) == sum(len(each.assumptions) for each in SCENARIOS)
    assert [line.split(":")[0] for line in lines if "--skip" not in line] == [
        "held    restore/catch-up"
    ]
    assert summary == f"Assumptions: 1 held, {len(lines) - 1} skipped. No customer is left behind."


def test_the_users_own_settings_are_ignored(sandbox, environment):
    nowhere = environment.env["STRIPE_API_BASE"]
    done = sandbox.run_rehearsal(
        "card",
        DATABASE_URL=environment.url,
        BILLONCE_VAULT_DATABASE_URL=environment.url,
        BILLONCE_PROXY_URL=nowhere,
        BILLONCE_USAGE="no_such_table",
        BILLONCE_VAULT_FUNCTION="vault",
        BILLONCE_RATE="not a number",
        billonce_first_period="2999-01",
        KEYBRAKE_API_KEY="kb_secret",
        KEYBRAKE_MINT_URL=nowhere,
        http_proxy=nowhere,
        PGSSLMODE="require",
    )
    assert (done.status, len(sandbox.stripe.payments())) == (0, 1)
    assert environment.stripe.requests == []
    assert environment.execute_sql("SELECT count(*) FROM billonce.audit_log") == [(0,)]


def test_a_busy_account_is_rehearsed_twice_and_its_older_payments_are_never_paged(sandbox):
    sandbox.stripe.clock = lambda: read_system_clock() - timedelta(hours=1)
    sandbox.stripe.add_customer("cus_theirs")
    for _ in range(250):
        sandbox.stripe.add_charge("cus_theirs", 500)
    sandbox.stripe.clock = read_system_clock
    queries = []

    def record_query(stripe, environ, start_response):
        queries.append(environ["QUERY_STRING"])
        return stripe(environ, start_response)

    sandbox.wrap = record_query
    assert [sandbox.run_rehearsal("card").status for _ in range(2)] == [0, 0]
    assert not [query for query in queries if "starting_after" in query]
    assert len(sandbox.stripe.payments()) == 252
    assert not [request for request in sandbox.stripe.requests if request.customer == "cus_theirs"]


def test_a_bank_account_that_asks_for_microdeposits_is_verified(sandbox):
    verified, answers = {}, []

    def require_microdeposits(stripe, environ, start_response):
        if environ["PATH_INFO"].endswith("/verify_microdeposits"):
            answers.append(environ["wsgi.input"].read())
            setup = verified
        elif (environ["REQUEST_METHOD"], environ["PATH_INFO"]) == ("POST", "/v1/setup_intents"):
            verified.update(json.loads(b"".join(stripe(environ, lambda *_: None))))
            action = {"verify_with_microdeposits": {"microdeposit_type": "descriptor_code"}}
            setup = verified | {"status": "requires_action", "next_action": action}
        else:
            return stripe(environ, start_response)
        start_response("200 OK", [])
        return [json.dumps(setup).encode()]

    sandbox.wrap = require_microdeposits
    assert sandbox.run_rehearsal("bank-debit").status == 0
    assert answers == [b"descriptor_code=SM11AA"]
    assert "POST /v1/setup_intents/{id}/verify_microdeposits" in MANUAL
