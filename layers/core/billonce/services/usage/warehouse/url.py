"""`snowflake://` and `bigquery://` URLs, spelled as for SQLAlchemy. No message quotes one."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from pydantic import SecretStr

from billonce.model.errors import BadInput
from billonce.model.hosts import is_https_or_local, is_local
from billonce.services.usage.values import make_printable

SETTING = "BILLONCE_USAGE_DATABASE_URL"
PRODUCTS = {"snowflake": "Snowflake", "bigquery": "BigQuery"}
_FORMS = {
    "snowflake": "snowflake://user@account/database/schema?warehouse=name",
    "bigquery": "bigquery://project/dataset",
}
_SECRET_OPTIONS = ("private_key", "private_key_file_pwd", "token", "credentials_base64")
_OPTIONS = {
    "snowflake": (
        *("warehouse", "role", "private_key", "private_key_file", "private_key_file_pwd"),
        *("token", "account", "protocol"),
    ),
    "bigquery": (
        *("credentials_path", "credentials_base64", "location", "maximum_bytes_billed"),
        "api_endpoint",
    ),
}
_MAX_PATH_SEGMENTS = {"snowflake": 2, "bigquery": 1}


def get_warehouse_scheme(database_url: SecretStr | None) -> str | None:
    """`snowflake` or `bigquery`, if it is either."""
    text = database_url.get_secret_value() if database_url else ""
    scheme = text.strip().partition("://")[0].lower()
    return scheme if scheme in PRODUCTS else None


def build_url_from_secret(fields: Mapping[str, Any]) -> str | None:
    """Convert a Google credential file, or `url` with `private_key` or `token`. Else `None`."""
    url = str(fields.get("url", ""))
    if fields.get("type") in ("service_account", "external_account"):
        url = url or f"bigquery://{fields.get('project_id', '')}"
        options = {"credentials_base64": base64.b64encode(json.dumps(fields).encode()).decode()}
    elif get_warehouse_scheme(SecretStr(url)):
        options = {
            "private_key": fields.get("private_key", ""),
            "private_key_file_pwd": fields.get("passphrase", ""),
            "token": fields.get("token", ""),
        }
    else:
        return None
    query = "&".join(f"{name}={quote(str(value))}" for name, value in options.items() if value)
    return f"{url}{'&' if '?' in url else '?'}{query}"


@dataclass(frozen=True, repr=False)
class WarehouseUrl:
    scheme: str
    user: str | None
    password: str | None
    host: str
    port: int | None
    path: list[str]
    options: dict[str, str]

    @classmethod
    def parse(cls, database_url: SecretStr) -> WarehouseUrl:
        scheme = get_warehouse_scheme(database_url)
        assert scheme is not None
        malformed = BadInput(
            f"{SETTING} must be like {_FORMS[scheme]}, with any @, /, ? or # in a value"
            " percent-encoded."
        )
        try:
            url = urlsplit(database_url.get_secret_value().strip())
            port = url.port
        except ValueError:
            raise malformed from None
        path = [unquote(name) for name in url.path.split("/") if name]
        is_misparsed = url.fragment or "@" in url.path or len(path) > _MAX_PATH_SEGMENTS[scheme]
        if is_misparsed or not re.fullmatch(r"[\w.-]*", url.hostname or ""):
            raise malformed
        # Not `parse_qsl`, which would read the + of a base64 key as a space.
        pairs = (pair.partition("=") for pair in url.query.split("&") if pair)
        options = {name: unquote(value) for name, _, value in pairs}
        if options.keys() - set(_OPTIONS[scheme]):
            raise BadInput(f"{SETTING} may have only these options: {', '.join(_OPTIONS[scheme])}.")
        endpoint = options.get("api_endpoint")
        if (endpoint and not is_https_or_local(endpoint)) or (
            options.get("protocol", "https") != "https" and not is_local(url.hostname or "")
        ):
            raise BadInput(
                f"In {SETTING}, protocol and api_endpoint must use https, unless the host is local."
            )
        user, password = (part and unquote(part) for part in (url.username, url.password))
        return cls(scheme, user, password, url.hostname or "", port, path, options)

    @property
    def product(self) -> str:
        return PRODUCTS[self.scheme]

    def format_redacted_error(self, error: object) -> str:
        """A client's message on one line, without any secret that it may repeat."""
        text = str(error)
        for secret in filter(None, [self.password, *map(self.options.get, _SECRET_OPTIONS)]):
            text = text.replace(secret, "***")
        return make_printable(" ".join(text.split()).rstrip("."), 400)
