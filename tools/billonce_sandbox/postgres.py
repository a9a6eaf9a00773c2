"""A temporary Postgres on loopback."""

import os
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from psycopg2 import sql
from pydantic import SecretStr

from billonce.db import connect
from billonce.db.migrations import OLDEST_POSTGRES
from billonce.model.errors import BillonceError, DatabaseUnavailable
from billonce_sandbox.postgres_binaries import get_server_credentials, resolve_bin_directory

_START_TIMEOUT_SECONDS = 60
# Stops the server and deletes its directory at EOF on stdin, so also if the parent gets SIGKILL.
_CLEANUP_SCRIPT = 'read _; "$1" stop -D "$2/data" -m immediate -s; cd /; rm -rf "$2"'


def find_free_port() -> int:
    """Return an unused loopback port, reserved for a server that binds with `SO_REUSEADDR`.

    A closed connection leaves the port in TIME_WAIT, so the kernel does not assign it to another
    socket before that server starts.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
        return int(address[1])


class Postgres:
    """A temporary server. As root, it runs as `nobody`.

    The constructor selects the binaries and may install them: see `resolve_bin_directory` for
    `minimum_version` and the environment variable.

    Without `durable`, commits are not flushed to disk: they survive a crash of Postgres, but not
    of the machine.
    """

    def __init__(self, *, durable: bool = False, minimum_version: int = OLDEST_POSTGRES) -> None:
        self._durable = durable
        self._bin_directory = resolve_bin_directory(minimum_version)
        self._password = secrets.token_hex(12)
        self.port = find_free_port()

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="billonce-postgres-"))
        self._process_options: dict[str, Any] = {"cwd": self.directory, "start_new_session": True}
        if credentials := get_server_credentials():
            os.chown(self.directory, credentials["user"], credentials["group"])
            self._process_options |= credentials
        self._cleanup_process = subprocess.Popen(
            [
                "sh",
                "-c",
                _CLEANUP_SCRIPT,
                "cleanup",
                self._bin_directory / "pg_ctl",
                self.directory,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **self._process_options,
        )
        try:
            self._initialize_cluster()
            self._start_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup_process.communicate()

    def get_url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self._password}@127.0.0.1:{self.port}/{database}"

    def get_program_path(self, name: str) -> Path:
        """Return the path of the binary `name` of this installation, such as `pg_dump`."""
        return self._bin_directory / name

    def create_database(self, name: str, template: str = "template1") -> str:
        """Create a database, as a copy of `template`, and return its URL."""
        self._execute_sql("CREATE DATABASE {} TEMPLATE {}", name, template)
        return self.get_url(name)

    def drop_database(self, name: str) -> None:
        self._execute_sql("DROP DATABASE IF EXISTS {} WITH (FORCE)", name)

    def crash_and_restart(self) -> None:
        """Stop with no shutdown, as in a crash, and recover."""
        self._run_program("pg_ctl", "stop", "-D", "data", "-m", "immediate")
        self._start_server()

    def create_base_backup(self) -> None:
        """Take the physical backup for `recover_to`, and retain the WAL that follows it."""
        self._execute_sql("ALTER SYSTEM SET wal_keep_size = '1GB'")
        self._execute_sql("SELECT pg_reload_conf()")
        self._run_program(
            "pg_basebackup", "-d", self.get_url(), "-D", "backup", "--checkpoint=fast", "--no-sync"
        )

    def recover_to(self, restore_point: str) -> None:
        """Replace the cluster with the base backup, recovered to a `pg_create_restore_point`."""
        self._run_program("pg_ctl", "stop", "-D", "data", "-m", "fast")
        (self.directory / "data").rename(self.directory / "replaced")
        data_directory = (self.directory / "backup").rename(self.directory / "data")
        (data_directory / "recovery.signal").touch()
        with (data_directory / "postgresql.conf").open("a") as configuration:
            configuration.write(
                "restore_command = 'cp ../replaced/pg_wal/%f %p'\nhot_standby = off\n"
                f"recovery_target_name = '{restore_point}'\nrecovery_target_action = promote\n"
            )
        self._start_server()

    def _initialize_cluster(self) -> None:
        password_file = self.directory / "password"
        password_file.write_text(self._password)
        # The directory has mode 0700, and `initdb` may run as another user.
        password_file.chmod(0o644)
        self._run_program(
            *("initdb", "-D", "data", "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync"),
            *("--auth=md5", "--pwfile=password"),
        )
        with (self.directory / "data" / "postgresql.conf").open("a") as configuration:
            configuration.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\n"
                "unix_socket_directories = ''\nmax_connections = 300\ntimezone = 'UTC'\n"
                f"fsync = {'on' if self._durable else 'off'}\n"
            )

    def _start_server(self) -> None:
        self._run_program("pg_ctl", "start", "-D", "data", "-l", "log", "--no-wait")
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while True:
            try:
                connect(SecretStr(self.get_url())).close()
                return
            except DatabaseUnavailable:
                if time.monotonic() > deadline:
                    log = (self.directory / "log").read_text().strip().splitlines()
                    raise BillonceError(f"Postgres did not start: {' '.join(log[-3:])}") from None
                time.sleep(0.05)

    def _run_program(self, program: str, *arguments: str) -> None:
        result = subprocess.run(
            [self._bin_directory / program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            **self._process_options,
        )
        if result.returncode:
            raise BillonceError(f"{program} failed: {' '.join(result.stderr.split())}")

    def _execute_sql(self, statement: str, *names: str) -> None:
        with closing(connect(SecretStr(self.get_url()))) as connection:
            connection.cursor().execute(sql.SQL(statement).format(*map(sql.Identifier, names)))
