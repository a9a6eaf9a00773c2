"""BigQuery, through google-cloud-bigquery."""

import base64
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from google.api_core import exceptions
from google.auth import aws, identity_pool
from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.exceptions import GoogleAuthError
from google.cloud import bigquery
from google.oauth2 import service_account

from billonce.model.errors import BadInput
from billonce.services.usage.warehouse.session import Column, Kind, WarehouseUnavailable
from billonce.services.usage.warehouse.url import SETTING, WarehouseUrl

_PAGE_ROWS = 10_000
_REQUEST_SECONDS = 60
# BigQuery's timeout is longer than the client's. It stops a job whose client has died.
_JOB_TIMEOUT_MARGIN_SECONDS = 10
# One TiB. A query that would scan more fails, and costs nothing.
_DEFAULT_MAXIMUM_BYTES_BILLED = 2**40
_AWS_TOKEN_TYPE = "urn:ietf:params:aws:token-type:aws4_request"
# The client's default retry timeout is ten minutes.
_RETRY = bigquery.DEFAULT_RETRY.with_timeout(30)
_KINDS = {
    "STRING": Kind.TEXT,
    "DATE": Kind.DATE,
    "DATETIME": Kind.LOCAL_TIME,
    "TIMESTAMP": Kind.INSTANT,
}
_FAILURES = (exceptions.GoogleAPIError, GoogleAuthError, OSError)


class BigQuerySession:
    def __init__(self, client: bigquery.Client, dataset: str | None) -> None:
        self._client = client
        self._dataset = dataset

    def quote_identifier(self, column: str) -> str:
        return "`" + column.replace("\\", "\\\\").replace("`", "\\`") + "`"

    def render_table_name(self, location: str) -> str:
        return self.quote_identifier(self._resolve_table_id(location))

    def render_regex_match(self, text: str, pattern: str) -> str:
        return f"REGEXP_CONTAINS({text}, '{pattern}')"

    def list_columns(self, location: str) -> list[Column]:
        table = self._client.get_table(self._resolve_table_id(location), _RETRY, _REQUEST_SECONDS)
        types = (
            (field.name, "ARRAY" if field.mode == "REPEATED" else field.field_type)
            for field in table.schema
        )
        return [Column(name, _KINDS.get(kind, Kind.OTHER), kind) for name, kind in types]

    def query_rows(self, select: str, timeout_seconds: int) -> Iterator[Sequence[object]]:
        timeout_ms = (timeout_seconds + _JOB_TIMEOUT_MARGIN_SECONDS) * 1000
        config = bigquery.QueryJobConfig(job_timeout_ms=timeout_ms)
        job = self._client.query(
            select, config, retry=_RETRY, timeout=_REQUEST_SECONDS, job_retry=None
        )
        try:
            found = job.result(_PAGE_ROWS, retry=_RETRY, timeout=timeout_seconds, job_retry=None)
        except TimeoutError:
            with suppress(*_FAILURES):
                job.cancel(retry=_RETRY, timeout=_REQUEST_SECONDS)
            raise WarehouseUnavailable(
                f"BigQuery did not answer in {timeout_seconds} seconds."
            ) from None
        # Not `Row.values`, which makes a deep copy.
        return map(tuple, found)

    def _resolve_table_id(self, location: str) -> str:
        names = location.replace("`", "").rsplit(".", 2)
        if len(names) == 1 and not self._dataset:
            raise BadInput(f"Name the table as dataset.{names[0]}, or add a dataset to {SETTING}.")
        return ".".join([self._client.project, self._dataset or ""][: 3 - len(names)] + names)


@contextmanager
def connect(url: WarehouseUrl) -> Iterator[BigQuerySession]:
    credentials = _load_credentials(url)
    project = url.host or getattr(credentials, "project_id", None)
    if not project:
        raise BadInput(f"{SETTING} must name a project: bigquery://project/dataset.")
    dataset = url.path[0] if url.path else None
    try:
        client = bigquery.Client(
            project,
            credentials,
            location=url.options.get("location"),
            default_query_job_config=_build_job_config(url, project, dataset),
            client_options={"api_endpoint": url.options.get("api_endpoint")},
        )
        with closing(client):
            yield BigQuerySession(client, dataset)
    except (exceptions.BadRequest, exceptions.Forbidden, exceptions.NotFound) as error:
        cause = error.errors[0].get("message") if error.errors else error.message
        raise BadInput(f"BigQuery answered: {url.format_redacted_error(cause)}.") from None
    except _FAILURES as error:
        raise WarehouseUnavailable(
            f"Cannot read from BigQuery: {url.format_redacted_error(error)}."
        ) from None


def _build_job_config(
    url: WarehouseUrl, project: str, dataset: str | None
) -> bigquery.QueryJobConfig:
    config = bigquery.QueryJobConfig(maximum_bytes_billed=_DEFAULT_MAXIMUM_BYTES_BILLED)
    if dataset:
        config.default_dataset = bigquery.DatasetReference(project, dataset)
    if limit := url.options.get("maximum_bytes_billed"):
        if not (limit.isascii() and limit.isdigit()):
            raise BadInput(f"In {SETTING}, maximum_bytes_billed must be a whole number.")
        config.maximum_bytes_billed = int(limit)
    return config


def _load_credentials(url: WarehouseUrl) -> Credentials:
    """Never Google's default credentials, whose search ends at a cloud's metadata service."""
    encoded = url.options.get("credentials_base64")
    file = url.options.get("credentials_path")
    if not (encoded or file) and "api_endpoint" in url.options:
        return AnonymousCredentials()
    file = file or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", "")
    if not (encoded or file):
        raise BadInput(f"{SETTING} has no key. Add credentials_path, or put the key in the secret.")
    try:
        key = json.loads(base64.b64decode(encoded) if encoded else Path(file).read_bytes())
        return _parse_credentials(key)
    except OSError as error:
        raise BadInput(f"Cannot read the BigQuery credential file: {error.strerror}.") from None
    except ValueError, TypeError, AttributeError, GoogleAuthError:
        raise BadInput(
            "The BigQuery credential must be a service account's JSON key file, or a workload"
            " identity federation configuration whose source is AWS, a file or a URL."
        ) from None


def _parse_credentials(info: dict[str, Any]) -> Credentials:
    """Google's general loader is not used, since it also accepts a source that runs a program."""
    credentials: Credentials
    if info.get("type") != "external_account":
        credentials = service_account.Credentials.from_service_account_info(info)
    elif info.get("subject_token_type") == _AWS_TOKEN_TYPE:
        credentials = aws.Credentials.from_info(info)
    else:
        credentials = identity_pool.Credentials.from_info(info)
    return credentials
