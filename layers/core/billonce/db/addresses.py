"""Database URL parsing. Error messages never include the URL."""

import re

import psycopg2
from psycopg2.extensions import parse_dsn
from pydantic import SecretStr

from billonce.model.errors import BadInput

URL_SCHEMES = ("postgresql://", "postgres://")


def parse_address(url: SecretStr) -> dict[str, str]:
    """Return libpq keywords parsed from `url`, a URL or a `host=... user=...` string."""
    text = url.get_secret_value()
    try:
        address: dict[str, str] = parse_dsn(text)
    except psycopg2.ProgrammingError, ValueError:
        raise _build_malformed_url_error() from None
    # After an unescaped @ or /, the rest of a password is read as the host, the port or the
    # database's name. The driver's errors quote all three.
    path = text.partition("://")[2].partition("/")[2].partition("?")[0]
    if (
        "@" in address.get("host", "")[1:]
        or not re.fullmatch(r"[0-9,]*", address.get("port", ""))
        or (text.startswith(URL_SCHEMES) and "@" in path)
    ):
        raise _build_malformed_url_error()
    return address


def _build_malformed_url_error() -> BadInput:
    return BadInput(
        "A database URL is malformed: write it as postgresql://user:password@host:5432/name."
        " In a password or a name, write @ as %40, / as %2F and % as %25."
    )
