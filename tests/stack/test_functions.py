"""The admin, vault and proxy handlers, and the secrets that they start from."""

import json
import runpy
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from psycopg2.extensions import parse_dsn

from billonce.db.trust import get_tls_options
from billonce.model.errors import BadInput, BillonceError, VaultUnavailable
from billonce.model.period import Period
from billonce.services.aws import secrets
from billonce.services.aws.vault import FunctionVault
from billonce.settings import load_settings
from billonce.wiring.environment import load_function_settings
from billonce.wiring.vault_functions import WarmProxy, handle_vault_event
from billonce_http import serve_wsgi
from tests.stack.conftest import EVENTS, load_sample_event, make_lambda_context

# These handlers run on the real clock.
ENDED = Period(2024, 5)
AWKWARD = "p@ss:/?#%25 '\\"


def handler(path):
    answer = runpy.run_path(str(EVENTS.parent / path))["handler"]
    return lambda event: answer(event, make_lambda_context())


def mint_key(period=ENDED):
    return FunctionVault("vault").mint(
        period, namespace="n", label="l", lifetime=timedelta(hours=1)
    )


@pytest.fixture
def database(environment, aws, monkeypatch):
    url = urlsplit(environment.url)
    address = {"HOST": url.hostname, "PORT": url.port, "NAME": url.path[1:], "SSL_MODE": "disable"}
    for part, value in address.items():
        monkeypatch.setenv(f"BILLONCE_DATABASE_{part}", str(value))
    aws.create_secret(
        "BILLONCE_DATABASE_SECRET_ARN", {"username": url.username, "password": url.password}
    )


@pytest.fixture
def functions(environment, database, monkeypatch):
    """Lambda's Invoke API over a vault function whose settings hold no Stripe key, and a proxy."""
    proxy = WarmProxy()
    settings = load_settings(database_url=environment.url, billonce_proxy_function="proxy")
    functions = {
        "vault": lambda event: handle_vault_event(event, settings),
        "proxy": proxy.handle_event,
    }

    def handle_invoke(environ, start_response):
        event = json.loads(environ["wsgi.input"].read())
        try:
            reply, headers = functions[environ["PATH_INFO"].split("/")[3]](event), []
        except BillonceError as error:
            reply, headers = {"errorMessage": str(error)}, [("X-Amz-Function-Error", "Unhandled")]
        start_response("200 OK", headers)
        return [json.dumps(reply).encode()]

    with serve_wsgi(handle_invoke, threads=4) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", url)
        monkeypatch.setenv("STRIPE_API_BASE", environment.env["STRIPE_API_BASE"])
        yield functions
    proxy.close()


def test_the_admin_function_runs_a_command_in_its_callers_name(environment, database):
    admin = handler("billing_fn/admin.py")
    assert "result" in admin(load_sample_event("admin-status"))
    admin({"command": "pause", "arguments": {"reason": "audit"}, "actor": "arn:ana"})
    assert environment.execute_sql("SELECT action, actor FROM billonce.audit_log") == [
        ("pause", "arn:ana")
    ]
    for event in ({"command": "pause"}, {"command": "drop", "actor": "a"}, None):
        assert admin(event)["error"]["exit_status"] == 2


def test_a_key_from_the_vault_function_works_at_the_proxy_until_it_is_revoked(
    environment, aws, functions
):
    aws.create_secret("BILLONCE_STRIPE_SECRET_ARN", environment.stripe.secret_key + "\n")
    environment.approve_budget(1000, str(ENDED))
    key = mint_key()
    assert (key.live, key.budgets["usd"].limit_cents) == (False, 1100)
    request = {
        "requestContext": {"http": {"method": "GET"}},
        "rawPath": "/v1/customers/cus_1",
        "headers": {"authorization": f"Bearer {key.secret.get_secret_value()}"},
    }
    assert functions["proxy"](request)["statusCode"] == 200
    FunctionVault("vault").revoke(key.id)
    assert functions["proxy"](request)["statusCode"] == 401


def test_the_vault_learns_the_mode_from_the_proxy_and_follows_a_rotation(aws, functions):
    arn = aws.create_secret("BILLONCE_STRIPE_SECRET_ARN", "rk_test_neverSent")
    assert not mint_key().live
    aws.secrets.put_secret_value(SecretId=arn, SecretString="rk_live_neverSent")
    secrets._get_secrets_provider().clear_cache()
    assert mint_key().live


def test_no_key_is_minted_while_the_mode_is_unknown(environment, functions, monkeypatch):
    monkeypatch.setenv("BILLONCE_STRIPE_SECRET_ARN", "missing")
    with pytest.raises(VaultUnavailable, match="Cannot read the secret missing"):
        mint_key()
    assert environment.execute_sql("SELECT 1 FROM billonce_vault.keys") == []


def test_the_vaults_refusal_reaches_its_caller(aws, functions):
    aws.create_secret("BILLONCE_STRIPE_SECRET_ARN", "rk_test_neverSent")
    with pytest.raises(BadInput, match="has not ended"):
        mint_key(Period(2999, 1))


def test_a_vault_function_that_cannot_be_reached_is_unavailable(aws):
    with pytest.raises(VaultUnavailable, match="Cannot invoke vault"):
        mint_key()


def test_the_vault_function_prunes_by_its_own_setting_and_approves_nothing(environment, database):
    vault = handler("vault_fn/mint.py")
    for label in ("old", "new"):
        asked = {"period": str(ENDED), "namespace": "n", "label": label, "lifetime_seconds": 60}
        vault({"action": "mint"} | asked)
    environment.execute_sql(
        "UPDATE billonce_vault.keys SET minted_at = minted_at - interval '401 days',"
        " expires_at = expires_at - interval '401 days' WHERE label = 'old'"
    )
    assert "error" in vault({"action": "prune", "days": 0})
    assert "error" in vault({"action": "approve", "period": str(ENDED)})
    assert vault({"action": "prune"}) == {"result": {"keys": 1, "calls": 0}}
    assert environment.execute_sql("SELECT label FROM billonce_vault.keys") == [("new",)]


def test_secrets_take_the_place_of_variables(aws, database):
    login = {"username": "a@b", "password": AWKWARD}
    aws.create_secret("BILLONCE_DATABASE_SECRET_ARN", "postgres://owner:a%40b@elsewhere/other")
    aws.create_secret(
        "BILLONCE_USAGE_DATABASE_SECRET_ARN", login | {"host": "h", "port": 1, "dbname": "d"}
    )
    aws.create_secret("BILLONCE_MONTE_CARLO_SECRET_ARN", {"mcd_id": "id", "mcd_token": "token"})
    aws.create_secret("BILLONCE_ROLE_SECRET_ARNS", login)
    settings = load_function_settings()
    ledger = parse_dsn(settings.ledger_url.get_secret_value())
    assert (ledger["user"], ledger["password"], ledger["host"]) == ("owner", "a@b", "127.0.0.1")
    usage = parse_dsn(settings.billonce_usage_database_url.get_secret_value())
    assert (usage["user"], usage["password"], usage["host"]) == ("a@b", AWKWARD, "h")
    assert get_tls_options(usage)["sslmode"] == "verify-full"
    assert settings.mcd_default_api_token.get_secret_value() == "token"
    assert settings.billonce_role_passwords["a@b"].get_secret_value() == AWKWARD


@pytest.mark.parametrize(
    ("kind", "value", "remedy"),
    [
        ("DATABASE", "hush", "username, password"),
        ("DATABASE", "postgresql://[hush", "a URL like"),
        ("USAGE_DATABASE", {"username": "a", "password": "hush"}, "host, port, dbname"),
        ("MONTE_CARLO", {"token": "hush"}, "mcd_id, mcd_token"),
        ("STRIPE", {"key": "hush"}, "plain text"),
    ],
)
def test_a_malformed_secret_is_explained_and_never_quoted(aws, database, kind, value, remedy):
    arn = aws.create_secret(f"BILLONCE_{kind}_SECRET_ARN", value)
    with pytest.raises(BadInput, match=remedy) as raised:
        load_function_settings()
    assert arn in str(raised.value)
    assert "hush" not in str(raised.value)
