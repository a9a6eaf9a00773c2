"""An export in S3: one object, or all the objects under a prefix."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, RawIOBase
from typing import TYPE_CHECKING, Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from botocore.response import StreamingBody
from urllib3.exceptions import HTTPError

from billonce.model.errors import BadInput, BillonceError
from billonce.services.usage.parts import Part, filter_data_parts
from billonce.services.usage.read_only import format_error_cause
from billonce.services.usage.values import make_printable

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import ObjectTypeDef

_CONFIG = Config(connect_timeout=10, read_timeout=30, retries={"mode": "standard"})
_REMEDIES = {
    "AccessDenied": "Allow s3:ListBucket and s3:GetObject, and kms:Decrypt if it is encrypted.",
    "NoSuchBucket": "Check the bucket's name.",
    "NoSuchKey": "The export changed while it was read. Try again.",
    "PreconditionFailed": "The export changed while it was read. Try again.",
    "InvalidObjectState": "Restore it from the archive.",
}


def list_s3_parts(location: str) -> list[Part]:
    bucket, _, key = location.removeprefix("s3://").partition("/")
    with _translate_s3_errors(location):
        client = boto3.client("s3", config=_CONFIG)
        if key and not key.endswith("/"):
            # A key sorts before every other that starts with it.
            first = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents")
            if first and first[0]["Key"] == key:
                return [_build_part(client, bucket, first[0])]
            # Without the slash, 2026-11 would take in 2026-11-old as well.
            key += "/"
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key)
        entries = (entry for page in pages for entry in page.get("Contents", []))
        return filter_data_parts(
            location,
            (
                _build_part(client, bucket, entry)
                for entry in entries
                if not entry["Key"].endswith("/")
            ),
        )


def _build_part(client: S3Client, bucket: str, entry: ObjectTypeDef) -> Part:
    name = make_printable(f"s3://{bucket}/{entry['Key']}", limit=4096)
    opener = partial(_open_object, client, bucket, entry, name)
    return Part(name, entry["LastModified"], entry["ETag"], opener)


@contextmanager
def _open_object(
    client: S3Client, bucket: str, entry: ObjectTypeDef, name: str
) -> Iterator[BufferedReader]:
    with _translate_s3_errors(name):
        body = client.get_object(Bucket=bucket, Key=entry["Key"], IfMatch=entry["ETag"])["Body"]
        try:
            yield BufferedReader(_Body(body), 2**16)
        finally:
            body.close()


class _Body(RawIOBase):
    """Reads through `StreamingBody.read`, which fails if the download ends early."""

    def __init__(self, body: StreamingBody) -> None:
        self._body = body

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._body.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _translate_s3_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        if code in _REMEDIES:
            raise BadInput(f"Cannot read {name}: {code}. {_REMEDIES[code]}") from None
        raise BillonceError(f"Cannot read {name}: {format_error_cause(error)}.") from None
    except ParamValidationError:
        raise BadInput(f"{name} is not a valid S3 location.") from None
    except (BotoCoreError, HTTPError) as error:
        raise BillonceError(f"Cannot read {name}: {format_error_cause(error)}.") from None
