"""What is wrong with a warehouse's URL is said before anything is sent, and quotes no secret."""

import base64
import json
import os
import subprocess
import sys
from urllib.parse import quote

import pytest
from pydantic import SecretStr

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage import open_usage
from billonce.services.usage.warehouse.url import WarehouseUrl, build_url_from_secret
from tests.usage.emulators import generate_private_key

# Nothing listens there.
SNOWFLAKE = "snowflake://me@127.0.0.1:1/db?account=acme&protocol=http"
BIGQUERY = "bigquery://acme/billing?api_endpoint=http://127.0.0.1:1"
# It never connects, and it exits before importing the connector if detection is still enabled.
ASSERT_DETECTION_IS_DISABLED = """
import os, sys
from pydantic import SecretStr
from billonce.services.usage.warehouse.session import open_session

def assert_disabled(stage):
    if os.environ.get("SNOWFLAKE_DISABLE_PLATFORM_DETECTION") != "true":
        sys.exit(f"Platform detection is enabled at {stage}.")
    print(stage)

class ImportObserver:
    def find_spec(self, name, path, target):
        if name == "snowflake.connector":
            assert_disabled("import")

def fake_connect(**arguments):
    assert_disabled("connect")
    sys.exit()

sys.meta_path.insert(0, ImportObserver())
from billonce.services.usage.warehouse import snowflake
snowflake.connector.connect = fake_connect
with open_session(SecretStr(sys.argv[1])):
    pass
"""


def check_source(url, location="usage"):
    return open_usage(location, database_url=SecretStr(url)).check_readable(None, Period(2026, 11))


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("snowflake://me:hush/1@127.0.0.1/db", "percent-encoded"),
        ("snowflake://me:1#hush@127.0.0.1/db", "percent-encoded"),
        (f"{SNOWFLAKE}&hush=1", "only these options: warehouse, role"),
        (SNOWFLAKE.replace("me@", ""), "a user and an account"),
        (SNOWFLAKE, "has no key"),
        (f"{SNOWFLAKE}&private_key=hush", "PKCS #8"),
        (f"{SNOWFLAKE}&private_key_file=/absent", "No such file"),
        (f"{BIGQUERY}&credentials_base64=hush", "JSON key file"),
        (f"{BIGQUERY}&credentials_base64=e30=", "JSON key file"),
        (f"{BIGQUERY}&credentials_path=/absent", "No such file"),
        (f"{BIGQUERY}&maximum_bytes_billed=1GB", "whole number"),
        (BIGQUERY.replace("/billing", ""), "as dataset.usage"),
        (BIGQUERY.replace("acme", ""), "must name a project"),
    ],
)
def test_a_url_that_cannot_work(url, message):
    with pytest.raises(BadInput, match=message) as refusal:
        check_source(url)
    assert "hush" not in str(refusal.value)


def test_a_key_as_people_paste_it(tmp_path):
    from billonce.services.usage.warehouse.snowflake import _build_connect_arguments

    def build_connect_arguments(option):
        url = f"snowflake://me@Acme-Prod.snowflakecomputing.com/db/s?warehouse=w&{option}"
        return _build_connect_arguments(WarehouseUrl.parse(SecretStr(url)))

    pem = generate_private_key()
    (file := tmp_path / "key.p8").write_bytes(b"\xef\xbb\xbf" + pem.replace("\n", "\r\n").encode())
    found = build_connect_arguments(f"private_key_file={file}")
    named = [found[name] for name in ("account", "user", "database", "schema", "warehouse")]
    assert named == ["acme-prod", "me", "db", "s", "w"]
    for text in (pem.replace("\n", " "), pem.replace("\n", "\\n"), "".join(pem.split("\n")[1:-2])):
        key = build_connect_arguments(f"private_key={quote(text, safe='+')}")["private_key"]
        assert key.private_numbers() == found["private_key"].private_numbers()


@pytest.mark.parametrize("inherited_value", [None, "false"])
def test_snowflake_platform_detection_is_disabled_at_import_and_at_connect(inherited_value):
    variables = os.environ | {"SNOWFLAKE_DISABLE_PLATFORM_DETECTION": inherited_value}
    url = SNOWFLAKE.replace("me@", "me:password@")
    output = subprocess.check_output(
        [sys.executable, "-c", ASSERT_DETECTION_IS_DISABLED, url],
        env={name: value for name, value in variables.items() if value is not None},
        text=True,
    )
    assert output.split() == ["import", "connect"]


def test_a_service_accounts_key_file_is_a_whole_secret():
    key = {"type": "service_account", "project_id": "acme-data", "private_key": "a+b/c?>>>"}
    url = WarehouseUrl.parse(SecretStr(build_url_from_secret(key)))
    assert (url.scheme, url.host) == ("bigquery", "acme-data")
    assert json.loads(base64.b64decode(url.options["credentials_base64"])) == key


def test_a_clients_message_loses_the_secrets():
    url = WarehouseUrl.parse(SecretStr("snowflake://me:hu%40sh@acme?private_key_file_pwd=quiet"))
    assert url.format_redacted_error("Bad hu@sh\nand quiet.") == "Bad *** and ***"


@pytest.mark.parametrize(
    ("url", "location", "name"),
    [
        (SNOWFLAKE, 'db.s."My usage"', 'table db.s."My usage" in Snowflake'),
        (BIGQUERY, "`acme-1.billing.usage`", "table `acme-1.billing.usage` in BigQuery"),
        (BIGQUERY, "usage.parquet", "usage.parquet"),
        (BIGQUERY, "./exports", "./exports"),
        (SNOWFLAKE, "usage where true", "usage where true"),
    ],
)
def test_a_location_is_a_table_or_a_file(url, location, name):
    source = open_usage(location, database_url=SecretStr(url))
    assert (source.name, source.is_metered) == (name, name.startswith("table "))


@pytest.mark.parametrize(
    ("url", "extra", "package"),
    [(SNOWFLAKE, "snowflake", "snowflake"), (BIGQUERY, "bigquery", "google.api_core")],
)
def test_a_missing_extra_gives_its_command(monkeypatch, url, extra, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"billonce.services.usage.warehouse.{extra}", raising=False)
    with pytest.raises(BadInput) as refusal:
        check_source(url)
    assert f"pip install '.[{extra}]'" in str(refusal.value)
    assert f"BILLONCE_WAREHOUSE={extra} sam build" in str(refusal.value)


def test_no_large_library_is_imported_before_it_is_needed():
    script = (
        "import sys, billonce.wiring.triggers;"
        "sys.exit(bool({'arro3', 'snowflake', 'google.cloud'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
