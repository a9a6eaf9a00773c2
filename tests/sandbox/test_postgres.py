import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from pydantic import SecretStr

from billonce.db import connect
from billonce_sandbox.postgres import Postgres


def query_value(url, statement):
    with closing(connect(SecretStr(url))) as connection, connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()[0]


def test_server_listens_on_loopback_recovers_from_a_crash_and_deletes_its_directory():
    with Postgres() as server:
        assert query_value(server.get_url(), "SHOW listen_addresses") == "127.0.0.1"
        query_value(server.get_url(), "CREATE TABLE numbers AS SELECT 7 AS n; SELECT 1")
        server.crash_and_restart()
        assert query_value(server.get_url(), "SELECT n FROM numbers") == 7
    assert not server.directory.exists()


def test_server_can_read_its_time_zone_data(postgres):
    statement = "SELECT (timestamptz '2026-07-01 12:00Z' AT TIME ZONE 'Asia/Tokyo')::text"
    assert query_value(postgres.get_url(), statement) == "2026-07-01 21:00:00"


def test_directory_is_deleted_after_the_parent_process_is_killed():
    script = (
        "from billonce_sandbox.postgres import Postgres\n"
        "with Postgres() as server: print(server.directory, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as parent:
        directory = Path(parent.stdout.readline().strip())
        assert (directory / "data" / "postmaster.pid").exists()
        parent.kill()
    deadline = time.monotonic() + 60
    while directory.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not directory.exists()
