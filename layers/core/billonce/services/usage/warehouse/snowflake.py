"""Snowflake, through snowflake-connector-python."""

import base64
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

# Otherwise each login probes the metadata services of AWS, Azure and Google Cloud. The connector
# has no Python parameter for this, and accepts only the value "true".
os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_der_private_key
from snowflake import connector
from snowflake.connector import errors
from snowflake.connector.constants import FIELD_ID_TO_NAME

from billonce.model.errors import BadInput
from billonce.services.usage.warehouse.session import (
    QUERY_SECONDS,
    Column,
    Kind,
    WarehouseUnavailable,
)
from billonce.services.usage.warehouse.url import SETTING, WarehouseUrl

_LOGIN_SECONDS = 30
_CONNECTION_OPTIONS = ("warehouse", "role", "account", "protocol")
_SESSION = {
    "QUERY_TAG": "billonce",
    # Months are in UTC. Snowflake's default is America/Los_Angeles.
    "TIMEZONE": "UTC",
    "CLIENT_TELEMETRY_ENABLED": False,
    # In megabytes. The client holds one chunk for each thread that prefetches, and one more.
    "CLIENT_RESULT_CHUNK_SIZE": 48,
    # For a process that dies before it can cancel its query.
    "STATEMENT_TIMEOUT_IN_SECONDS": QUERY_SECONDS,
}
_KINDS = {
    "TEXT": Kind.TEXT,
    "DATE": Kind.DATE,
    "TIMESTAMP_NTZ": Kind.LOCAL_TIME,
    "TIMESTAMP_LTZ": Kind.INSTANT,
    "TIMESTAMP_TZ": Kind.INSTANT,
}


class SnowflakeSession:
    def __init__(self, connection: connector.SnowflakeConnection) -> None:
        self._connection = connection

    def quote_identifier(self, column: str) -> str:
        return '"' + column.replace('"', '""') + '"'

    def render_table_name(self, location: str) -> str:
        return location

    def render_regex_match(self, text: str, pattern: str) -> str:
        return f"REGEXP_LIKE({text}, '{pattern}')"

    def list_columns(self, location: str) -> list[Column]:
        with closing(self._connection.cursor()) as cursor:
            described = cursor.describe(f"SELECT * FROM {self.render_table_name(location)}") or []
        types = ((each.name, FIELD_ID_TO_NAME[each.type_code]) for each in described)
        return [Column(name, _KINDS.get(kind, Kind.OTHER), kind) for name, kind in types]

    def query_rows(self, select: str, timeout_seconds: int) -> Iterator[Sequence[object]]:
        with closing(self._connection.cursor()) as cursor:
            cursor.execute(select, timeout=timeout_seconds)
            # `fetchall` would download every chunk at once.
            yield from iter(cursor.fetchone, None)


@contextmanager
def connect(url: WarehouseUrl) -> Iterator[SnowflakeSession]:
    try:
        with closing(connector.connect(**_build_connect_arguments(url))) as connection:
            yield SnowflakeSession(connection)
    except errors.ProgrammingError as error:
        raise BadInput(f"Snowflake answered: {url.format_redacted_error(error)}.") from None
    except (errors.Error, OSError) as error:
        raise WarehouseUnavailable(
            f"Cannot read from Snowflake: {url.format_redacted_error(error)}."
        ) from None


def _build_connect_arguments(url: WarehouseUrl) -> dict[str, Any]:
    if not (url.user and url.host):
        raise BadInput(f"{SETTING} must name a user and an account: snowflake://user@account.")
    # With the option `account`, the URL's host is a host, as for PrivateLink.
    address = (
        {"host": url.host, "port": url.port or 443}
        if "account" in url.options
        else {"account": url.host.removesuffix(".snowflakecomputing.com")}
    )
    return {
        **address,
        **dict(zip(("database", "schema"), url.path, strict=False)),
        **{name: value for name, value in url.options.items() if name in _CONNECTION_OPTIONS},
        **_build_auth_arguments(url),
        "user": url.user,
        "login_timeout": _LOGIN_SECONDS,
        "query_timeout": QUERY_SECONDS,
        "request_timeout": QUERY_SECONDS,
        "client_prefetch_threads": 1,
        "session_parameters": dict(_SESSION),
        # Always log out on close, so that no query outlives the connection.
        "enable_server_session_keep_alive_auto_detection": False,
    }


def _build_auth_arguments(url: WarehouseUrl) -> dict[str, object]:
    text = url.options.get("private_key")
    if file := url.options.get("private_key_file"):
        try:
            text = Path(file).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise BadInput(f"Cannot read private_key_file: {error.strerror}.") from None
    if text is not None:
        return {"private_key": _load_private_key(text, url.options.get("private_key_file_pwd"))}
    if token := url.options.get("token"):
        return {"authenticator": "PROGRAMMATIC_ACCESS_TOKEN", "token": token}
    if url.password:
        return {"password": url.password}
    raise BadInput(
        f"{SETTING} has no key. Add private_key_file or token, or put one in the secret."
    )


def _load_private_key(text: str, passphrase: str | None) -> object:
    r"""PEM, or only its base64. A console may have joined its lines, or kept them as \\n."""
    body = text.split("-----")[2] if text.count("-----") == 4 else text
    try:
        der = base64.b64decode(body.replace("\\n", ""))
        return load_der_private_key(der, passphrase.encode() if passphrase else None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        raise BadInput(
            "The Snowflake private key cannot be read. It must be PKCS #8 in PEM, with its"
            " passphrase if it is encrypted, and with none if it is not."
        ) from None
