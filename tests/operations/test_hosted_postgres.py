"""Each hosted Postgres's rule, on a real server whose owner is no superuser, as on RDS."""

import shutil
import subprocess
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from cryptography import x509
from psycopg2.extensions import make_dsn, parse_dsn
from pydantic import SecretStr

from billonce.db import Database, Schema, connect, connections, trust
from billonce.ledger.schema import SCHEMA
from billonce.model.errors import BadInput, BillonceError, DatabaseUnavailable
from billonce.wiring.environment import load_function_settings
from billonce_sandbox.postgres import Postgres
from tests.operations.conftest import execute_sql
from tests.operations.hosts import Neon, PausedAurora, Supabase, serve_relay
from tests.operations.test_doctor_pooler import PGBOUNCER, start_pgbouncer
from tests.operations.test_roles import bill_as_the_roles
from tests.stack.conftest import aws, moto_url  # noqa: F401


@pytest.fixture(scope="module")
def postgres():
    with Postgres(minimum_version=16) as server:
        yield server


def set_database_address(site, **address):
    site.url = site.settings["database_url"] = make_dsn(site.url, **address)


def test_neon_gets_plain_passwords_once_it_has_refused_hashes(site, postgres):
    with serve_relay(Neon, postgres.port) as port:
        set_database_address(site, port=port)
        site.run_sql(f"ALTER ROLE {site.owner} SET log_statement = 'all'", site.superuser_url)
        for _ in range(2):
            assert site.run_command("migrate")["warnings"] == []
        assert "PASSWORD 'SCRAM" in (log := (postgres.directory / "log").read_text())
        assert "hush-proxy" in log
        site.approve()
        assert bill_as_the_roles(site, "2026-11")["counts"] == {"paid": 10}


def test_supabases_pooler_needs_the_suffix_and_migrate_names_it(site, postgres):
    # An MD5 hash is salted with the user's name, which this relay changes.
    site.run_sql(
        f"SET password_encryption = 'scram-sha-256'; ALTER ROLE {site.owner} PASSWORD 'owner'"
    )
    with serve_relay(Supabase, postgres.port) as port:
        set_database_address(site, port=port, user=site.owner + Supabase.SUFFIX)
        (warning,) = site.run_command("migrate")["warnings"]
        assert warning.endswith(f"is set to {Supabase.SUFFIX}")
        assert "Tenant or user not found" in str(site.run_command("doctor"))

        site.settings["billonce_database_user_suffix"] = Supabase.SUFFIX
        assert site.run_command("migrate")["warnings"] == []
        assert site.run_command("doctor")["ok"]


@pytest.mark.parametrize("user", ["billonce_billing", "billonce_billing.ref"])
def test_a_function_logs_in_with_the_suffix_once(aws, monkeypatch, user):  # noqa: F811
    for part, value in {"HOST": "h", "PORT": "1", "NAME": "d", "USER_SUFFIX": ".ref"}.items():
        monkeypatch.setenv(f"BILLONCE_DATABASE_{part}", value)
    aws.create_secret("BILLONCE_DATABASE_SECRET_ARN", {"username": user, "password": "p"})
    url = load_function_settings().ledger_url.get_secret_value()
    assert parse_dsn(url)["user"] == "billonce_billing.ref"


@pytest.mark.toolchain
@pytest.mark.skipif(PGBOUNCER is None, reason="PgBouncer is not installed")
def test_migrate_works_through_a_pool_of_sessions(site, postgres):
    with start_pgbouncer(site, postgres.port, "session", 0) as url:
        assert site.run_command("migrate", database_url=url)["warnings"] == []
    assert site.run_command("doctor")["ok"]


def test_a_paused_aurora_is_waited_for(site, postgres, monkeypatch):
    monkeypatch.setitem(connections._SOCKET_OPTIONS, "connect_timeout", 2)
    with serve_relay(PausedAurora, postgres.port) as port:
        assert site.run_command("migrate", database_url=make_dsn(site.url, port=port))["applied"]
    monkeypatch.setattr(connections, "CONNECT_RETRY_TIMEOUT_SECONDS", 0)
    with (
        serve_relay(PausedAurora, postgres.port) as port,
        pytest.raises(DatabaseUnavailable, match="timeout expired"),
    ):
        site.run_command("status", database_url=make_dsn(site.url, port=port))


def test_pause_waits_for_the_one_connection_that_it_needs(site):
    site.run_command("migrate")
    site.run_sql(f"ALTER ROLE {site.owner} CONNECTION LIMIT 1", site.superuser_url)
    with Database(SecretStr(site.url), urgent=True) as taken:
        with pytest.raises(DatabaseUnavailable, match="too many connections"):
            site.run_command("status")
        threading.Timer(0.5, taken.close).start()
        assert site.run_command("pause", {"reason": "Now."})["changed"]


def test_pause_works_between_a_deploy_and_its_migrate(site, tmp_path):
    with pytest.raises(BillonceError, match="not migrated"):
        site.run_command("pause", {"reason": "Now."})
    for path in sorted(SCHEMA.migrations.glob("*.sql"))[:5]:
        shutil.copy(path, tmp_path)
    with Database(SecretStr(site.url)) as database:
        Schema(SCHEMA.name, tmp_path).migrate(database)
    assert site.run_command("pause", {"reason": "Now."})["changed"]


def test_the_proxys_role_has_a_connection_limit(site):
    site.run_command("migrate", billonce_proxy_connections=2)
    with ExitStack() as held, pytest.raises(DatabaseUnavailable, match="too many connections"):
        for _ in range(3):
            held.enter_context(closing(connect(SecretStr(site.get_role_url("proxy")))))


@pytest.mark.parametrize(
    "login",
    ["u:a@hush@", "u:hush/x@", "u:1/hush@", "u:a@hush/x@", "u:hush%zz@", "u:hush", "u:hush\0@"],
)
def test_a_malformed_url_is_refused_before_any_of_it_is_looked_up(login, monkeypatch):
    monkeypatch.setattr("psycopg2.connect", lambda *_, **__: pytest.fail("It was looked up."))
    with pytest.raises(BadInput, match="malformed") as refusal:
        connect(SecretStr(f"postgresql://{login}127.0.0.1:1/name"))
    assert "hush" not in str(refusal.value)


def test_the_trusted_authorities_include_rds_and_the_public_ones(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    bundle = Path(trust.get_tls_options({"sslmode": "verify-full"})["sslrootcert"]).read_bytes()
    subjects = str([each.subject for each in x509.load_pem_x509_certificates(bundle)])
    assert "Amazon RDS us-east-1 Root CA RSA2048 G1" in subjects
    assert "ISRG Root X1" in subjects
    assert trust.get_tls_options({"sslmode": "verify-ca"}) == {}
    assert trust.get_tls_options({"sslmode": "verify-full", "sslrootcert": "mine.pem"}) == {}


def test_verify_full_checks_the_authority_and_the_name(monkeypatch, tmp_path):
    with Postgres() as server:
        monkeypatch.setenv("HOME", str(tmp_path))
        data = server.directory / "data"
        subprocess.run(
            [
                *(
                    "openssl",
                    "req",
                    "-x509",
                    "-newkey",
                    "rsa:2048",
                    "-nodes",
                    "-subj",
                    "/CN=db.test",
                ),
                *("-keyout", data / "server.key", "-out", data / "server.crt"),
            ],
            check=True,
            capture_output=True,
        )
        shutil.chown(data / "server.key", data.stat().st_uid)
        execute_sql(server.get_url(), "ALTER SYSTEM SET ssl = on")
        server.crash_and_restart()

        def query_ssl_status(name):
            url = make_dsn(server.get_url(), host=name, hostaddr="127.0.0.1", sslmode="verify-full")
            return execute_sql(url, "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")

        with pytest.raises(DatabaseUnavailable, match="certificate verify failed"):
            query_ssl_status("db.test")
        shutil.copy(data / "server.crt", tmp_path / "own.pem")
        monkeypatch.setattr(trust, "CERTIFICATES", tmp_path)
        assert query_ssl_status("db.test") == [(True,)]
        with pytest.raises(DatabaseUnavailable, match="does not match host name"):
            query_ssl_status("other.test")
