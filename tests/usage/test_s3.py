import gzip
import subprocess
import sys

import boto3
import pytest
from moto import mock_aws

from billonce.model.errors import BadInput
from billonce.model.period import Period
from billonce.services.usage import Staged, open_usage
from billonce.services.usage.s3 import list_s3_parts

NOVEMBER = Period(2026, 11)


def build_csv_part(customer):
    header = "customer_id,stripe_customer_id,billing_period,amount_cents"
    return f"{header}\n{customer},cus_1,2026-11,100\n".encode()


@pytest.fixture
def bucket(monkeypatch):
    with mock_aws():
        # moto answers in this process, but only for AWS's own endpoints.
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        yield boto3.resource("s3").create_bucket(Bucket="exports")


def test_a_prefix_is_a_folder_of_parts(bucket, stage):
    for key, body in {
        "usage/2026-11/": b"",
        "usage/2026-11/0000_part_00": build_csv_part("a"),
        "usage/2026-11/data_0_1_0.csv.gz": gzip.compress(build_csv_part("b")),
        "usage/2026-11/manifest": b'{"entries": []}',
        "usage/2026-11/_SUCCESS": b"",
        "usage/2026-11-old/0000_part_00": build_csv_part("stale"),
    }.items():
        bucket.put_object(Key=key, Body=body)
    for location in ("s3://exports/usage/{period}", "s3://exports/usage/{period}/"):
        assert [(row.customer_id, row.origin) for row in stage(location)] == [
            ("a", "s3://exports/usage/2026-11/0000_part_00 line 2"),
            ("b", "s3://exports/usage/2026-11/data_0_1_0.csv.gz line 2"),
        ]


def test_one_object_and_a_month_with_no_export(bucket, database):
    written = bucket.put_object(Key="2026-11.csv", Body=build_csv_part("a"))
    bucket.put_object(Key="2026-11.csv.bak", Body=build_csv_part("stale"))
    source = open_usage("s3://exports/{period}.csv")
    with database.transaction() as connection:
        assert source.stage_rows(connection, NOVEMBER) == Staged(1)
        assert source.list_write_times(NOVEMBER) == {written.last_modified}
        assert source.stage_rows(connection, NOVEMBER.next) == Staged(0)
        assert source.check_readable(connection, NOVEMBER).endswith("can be read: 1 file")


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("s3://absent/{period}/", "NoSuchBucket"),
        ("s3://exports/absent.csv", "There is no usage file"),
        ("s3://exports/cut.gz", "cut.gz is a truncated"),
    ],
)
def test_what_cannot_be_read_is_refused(bucket, stage, location, message):
    bucket.put_object(Key="cut.gz", Body=gzip.compress(build_csv_part("a"))[:-9])
    with pytest.raises(BadInput, match=message):
        stage(location)


def test_an_object_replaced_after_the_listing_is_refused(bucket):
    bucket.put_object(Key="usage.csv", Body=build_csv_part("a"))
    [listed] = list_s3_parts("s3://exports/usage.csv")
    bucket.put_object(Key="usage.csv", Body=build_csv_part("b"))
    with pytest.raises(BadInput, match="changed while it was read"), listed.open():
        pass


def test_boto3_is_imported_only_for_s3():
    script = (
        "import sys; from billonce.services.usage import open_usage;"
        "open_usage('usage'); open_usage('usage.csv'); sys.exit('boto3' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_lines_are_told_apart_across_parts(bucket, stage):
    header = "customer_id,stripe_customer_id,billing_period,amount_cents,sku,terms"
    for sku in "ab":
        bucket.put_object(Key=f"usage/{sku}", Body=f"{header}\nann,cus_1,2026-11,1,{sku},Net 7\n")
    rows = stage("s3://exports/usage/", line_columns=["sku"], terms_column="terms")
    assert sorted((row.description, row.terms) for row in rows) == [("a", "net7"), ("b", "net7")]
