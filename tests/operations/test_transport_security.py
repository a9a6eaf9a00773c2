"""No credential is sent to a remote host without verified TLS, unless the user sets `sslmode`."""

import pytest
from psycopg2.extensions import make_dsn
from pydantic import SecretStr

from billonce.db import connect, trust
from billonce.db.addresses import parse_address
from billonce.model.errors import BadInput, DatabaseUnavailable
from billonce.settings import load_settings


@pytest.fixture(autouse=True)
def clear_libpq_variables(monkeypatch):
    for name in ("PGHOST", "PGHOSTADDR", "PGSERVICE", "PGSSLMODE"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("url", "variables", "expected"),
    [
        ("postgresql://db.example/name", {}, "verify-full"),
        ("postgresql://10.0.0.5/name", {}, "verify-full"),
        ("postgresql://localhost,db.example/name", {}, "verify-full"),
        ("postgresql://localhost/name?host=db.example", {}, "verify-full"),
        ("host=localhost hostaddr=10.0.0.5", {}, "verify-full"),
        ("service=billing", {}, "verify-full"),
        ("postgresql:///name", {"PGHOST": "db.example"}, "verify-full"),
        ("postgresql://db.example/name?sslmode=require", {}, None),
        ("postgresql://db.example/name", {"PGSSLMODE": "disable"}, None),
        ("postgresql://localhost,127.0.0.1,[::1]/name", {}, None),
        ("host=/run/postgresql", {}, None),
        ("postgresql:///name", {}, None),
    ],
)
def test_sslmode_defaults_to_verify_full_for_a_remote_host(monkeypatch, url, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert trust.get_tls_options(parse_address(SecretStr(url))).get("sslmode") == expected


def test_a_remote_server_without_tls_is_refused_unless_sslmode_is_set(postgres, monkeypatch):
    monkeypatch.setattr(trust, "is_loopback", lambda host: False)
    with pytest.raises(DatabaseUnavailable, match=r"not support SSL.*so it is verify-full"):
        connect(SecretStr(make_dsn(postgres.get_url())))
    connect(SecretStr(make_dsn(postgres.get_url(), sslmode="disable"))).close()


@pytest.mark.parametrize(
    "name", ["stripe_api_base", "mcd_api_endpoint", "keybrake_mint_url", "billonce_proxy_url"]
)
def test_a_url_setting_accepts_http_only_for_a_local_address(name):
    for host in ("127.0.0.1:1", "[::1]", "localhost", "172.17.0.1", "host.docker.internal"):
        assert getattr(load_settings(**{name: f"http://{host}"}), name) == f"http://{host}"
    for host in ("example.com", "localhost.example", "192.0.2.1", "a.example\\@localhost", "["):
        with pytest.raises(BadInput, match=f"{name.upper()} is not valid: use https://"):
            load_settings(**{name: f"http://{host}"})
