"""Snowflake's and BigQuery's emulators, from the environments that `make emulators` makes.

Rows go in through the makers' clients too. Nothing here leaves loopback.
"""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import quote

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from billonce_sandbox.postgres import find_free_port

TOOLS = Path(__file__).parents[2] / ".tools"
# Otherwise the clients ask cloud metadata services where they are running.
NO_PROBES = {"SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true", "NO_GCE_CHECK": "true"}


def generate_private_key(passphrase: str | None = None) -> str:
    encryption = (
        serialization.BestAvailableEncryption(passphrase.encode())
        if passphrase
        else serialization.NoEncryption()
    )
    key = rsa.generate_private_key(65537, 2048)
    pem = serialization.Encoding.PEM
    return key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption).decode()


class Snowflake:
    """`address` is the URL without a key. Tables go in the schema `billing`."""

    name = "Snowflake"

    def __init__(self, port: int) -> None:
        self.address = (
            f"snowflake://billonce@127.0.0.1:{port}/analytics/billing?account=acme&protocol=http"
        )
        self.url = f"{self.address}&private_key={quote(generate_private_key())}"
        self._port = port

    def execute_sql(self, statement: str) -> None:
        from snowflake import connector

        with connector.connect(
            host="127.0.0.1",
            port=self._port,
            protocol="http",
            account="acme",
            user="test",
            password="test",
            database="analytics",
            schema="billing",
            session_parameters={"CLIENT_TELEMETRY_ENABLED": False},
            enable_server_session_keep_alive_auto_detection=False,
        ) as connection:
            for ours, theirs in {"DATETIME": "TIMESTAMP_NTZ", "INSTANT": "TIMESTAMP_TZ"}.items():
                statement = statement.replace(ours, theirs)
            connection.cursor().execute(statement.replace("NUMERIC", "NUMBER(18, 3)"))

    def build_series_sql(self, count: int) -> str:
        """A table of the numbers `n` from 1."""
        rows = f"TABLE(GENERATOR(ROWCOUNT => {count}))"
        return f"(SELECT ROW_NUMBER() OVER (ORDER BY 1) AS n FROM {rows})"

    def get_dbt_target(self) -> dict[str, object]:
        return {
            "type": "snowflake",
            "host": "127.0.0.1",
            "port": self._port,
            "protocol": "http",
            "account": "acme",
            "user": "test",
            "password": "test",
            "threads": 1,
            "database": "analytics",
            "schema": "billing",
        }


class BigQuery:
    name = "BigQuery"

    def __init__(self, port: int) -> None:
        self._endpoint = f"http://127.0.0.1:{port}"
        self.address = self.url = f"bigquery://acme-data/billing?api_endpoint={self._endpoint}"
        with closing(self._create_client()) as client:
            client.create_dataset("billing")

    def _create_client(self) -> Any:
        from google.auth.credentials import AnonymousCredentials
        from google.cloud import bigquery

        options = {"api_endpoint": self._endpoint}
        return bigquery.Client("acme-data", AnonymousCredentials(), client_options=options)

    def execute_sql(self, statement: str) -> None:
        statement = statement.replace("INSTANT", "TIMESTAMP").replace("DOUBLE", "FLOAT64")
        with closing(self._create_client()) as client:
            client.query(statement, job_retry=None).result()

    def build_series_sql(self, count: int) -> str:
        return f"UNNEST(GENERATE_ARRAY(1, {count})) AS n"

    def get_dbt_target(self) -> dict[str, object]:
        # Without `database`, the adapter would look for Google's default credentials.
        return {
            "type": "bigquery",
            "method": "oauth-secrets",
            "token": "test",
            "threads": 1,
            "api_endpoint": self._endpoint,
            "database": "acme-data",
            "schema": "billing",
        }


EMULATORS: dict[str, tuple[type[Snowflake | BigQuery], str, list[str]]] = {
    "snowflake": (Snowflake, "fakesnow", ["-s"]),
    "bigquery": (BigQuery, "crucible", ["serve", "--dialect", "bigquery"]),
}


@contextmanager
def start_emulator(name: str) -> Iterator[Snowflake | BigQuery]:
    os.environ.update(NO_PROBES)
    client, program, arguments = EMULATORS[name]
    port = find_free_port()
    command = [str(TOOLS / program / "bin" / program), *arguments]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 120
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{program} did not start: {log.read()}")
                time.sleep(0.1)
            yield client(port)
        finally:
            server.kill()


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False
