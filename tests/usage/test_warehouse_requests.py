"""The logins and limits that the makers' clients send to a recording server on loopback."""

import gzip
import json
from urllib.parse import unquote

import pytest
from pydantic import SecretStr

from billonce.model.errors import BadInput, BillonceError
from billonce.services.usage.warehouse.session import open_session
from billonce.services.usage.warehouse.url import WarehouseUrl, build_url_from_secret
from billonce_http import serve_wsgi
lazy from billonce.services.usage.warehouse.bigquery import _load_credentials

FEDERATION = {
    "type": "external_account",
    "url": "bigquery://acme/billing",
    "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p",
    "token_url": "https://127.0.0.1:1/token",
}


@pytest.fixture
def server():
    """Yield the URL and the JSON request bodies of a server that rejects every request."""
    bodies = []

    def handle_request(environ, start_response):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        if body:
            is_compressed = environ.get("HTTP_CONTENT_ENCODING") == "gzip"
            bodies.append(json.loads(gzip.decompress(body) if is_compressed else body))
        start_response("400 Bad Request", [("Content-Type", "application/json")])
        return [b'{"error": {"message": "Rejected"}}']

    with serve_wsgi(handle_request, threads=2) as url:
        yield url, bodies


def load_credentials(**fields):
    return _load_credentials(
        WarehouseUrl.parse(SecretStr(build_url_from_secret(FEDERATION | fields)))
    )


def test_a_snowflake_login_sends_the_access_token_and_sets_utc(server):
    server_url, bodies = server
    address = server_url.replace("http://", "snowflake://me@") + "?account=acme&protocol=http"
    url = build_url_from_secret({"url": address, "token": "a+b&c"})
    with pytest.raises(BillonceError), open_session(SecretStr(url)):
        pass
    login = bodies[0]["data"]
    assert (login["AUTHENTICATOR"], login["TOKEN"]) == ("PROGRAMMATIC_ACCESS_TOKEN", "a+b&c")
    assert login["SESSION_PARAMETERS"]["TIMEZONE"] == "UTC"


@pytest.mark.parametrize(("option", "expected"), [("", 2**40), ("&maximum_bytes_billed=5", 5)])
def test_a_bigquery_job_has_a_timeout_and_a_cost_limit(server, option, expected):
    server_url, bodies = server
    url = SecretStr(f"bigquery://acme/billing?api_endpoint={server_url}{option}")
    with pytest.raises(BadInput), open_session(url) as session:
        session.query_rows("SELECT 1", 20)
    configuration = bodies[0]["configuration"]
    assert configuration["jobTimeoutMs"] == "30000"
    assert configuration["query"]["maximumBytesBilled"] == str(expected)
    assert configuration["query"]["defaultDataset"]["datasetId"] == "billing"


def test_aws_federation_signs_with_the_credentials_in_the_environment(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-key")
    credentials = load_credentials(
        subject_token_type="urn:ietf:params:aws:token-type:aws4_request",
        credential_source={
            "environment_id": "aws1",
            "regional_cred_verification_url": "https://127.0.0.1:1",
        },
    )
    assert "Credential=dummy-id/" in unquote(credentials.retrieve_subject_token(None))


def test_oidc_federation_reads_a_token_file_and_runs_no_program(tmp_path):
    (token_file := tmp_path / "token").write_text("identity")
    token_type = {"subject_token_type": "urn:ietf:params:oauth:token-type:jwt"}
    credentials = load_credentials(**token_type, credential_source={"file": str(token_file)})
    assert credentials.retrieve_subject_token(None) == "identity"
    with pytest.raises(BadInput, match="AWS, a file or a URL"):
        load_credentials(**token_type, credential_source={"executable": {"command": "true"}})


@pytest.mark.parametrize(
    "url", ["snowflake://me@acme?protocol=http", "bigquery://acme?api_endpoint=http://a.example"]
)
def test_http_is_refused_for_a_remote_host(url):
    with pytest.raises(BadInput, match="must use https"):
        WarehouseUrl.parse(SecretStr(url))
