"""The pooler check, against real PgBouncer."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from psycopg2.extensions import make_dsn
from pydantic import SecretStr

from billonce.db import connect
from billonce_sandbox.postgres import find_free_port

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(PGBOUNCER is None, reason="PgBouncer is not installed"),
]


@contextmanager
def start_pgbouncer(site, server_port, mode, round_robin):
    port = find_free_port()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # It refuses to run as root, and `nobody` must read its files.
        directory.chmod(0o755)
        (directory / "users").write_text(f'"{site.owner}" "owner"\n')
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server_port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = {directory}/users\nlog_connections = 0\n"
            f"log_disconnections = 0\npool_mode = {mode}\nserver_round_robin = {round_robin}\n"
        )
        user = ["-u", "nobody"] if os.geteuid() == 0 else []
        command = [PGBOUNCER, *user, directory / "pgbouncer.ini"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("process up" in line for line in process.stderr)
                yield make_dsn(site.url, port=port)
            finally:
                process.kill()


def fill_the_pool(url):
    with ExitStack() as connections:
        for _ in range(4):
            connection = connections.enter_context(closing(connect(SecretStr(url))))
            connection.autocommit = False
            connection.cursor().execute("SELECT 1")
            connections.callback(connection.rollback)


@pytest.mark.parametrize("round_robin", [0, 1])
@pytest.mark.parametrize(
    ("mode", "sound"), [("session", True), ("transaction", False), ("statement", False)]
)
def test_only_a_pool_of_sessions_passes(site, postgres, mode, sound, round_robin):
    site.run_command("migrate")
    with start_pgbouncer(site, postgres.port, mode, round_robin) as url:
        if mode != "statement":
            fill_the_pool(url)
        result = site.run_command("doctor", database_url=url, billonce_role_passwords={})

    checks = {check["name"]: check for check in result["checks"]}
    assert checks["database"]["ok"]
    assert checks["pooler"]["ok"] == result["ok"] == sound
    assert mode != "transaction" or "share sessions" in checks["pooler"]["detail"]
    assert mode != "statement" or "closed the connection" in checks["pooler"]["detail"]
    assert sound or "pool_mode = session" in checks["pooler"]["remedy"]
