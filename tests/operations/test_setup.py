"""`billonce setup`, with its answers piped in and its secrets in moto."""

import io
import json
import re
import subprocess
import threading
import tomllib
import uuid
from functools import cache

import boto3
import pytest
import yaml

from billonce_cli.app import run_command_line
from tests.operations.test_stack_client import create_stack, moto_url  # noqa: F401
from tests.stack.toolchain import ROOT

RDS = "postgresql://owner:hush%40x@db.abc.us-east-1.rds.amazonaws.com/warehouse"
EMAIL = "operator@example.com"
ANSWERS = [RDS, "subnet-1, subnet-2 sg-3", "", "rk_test_hush", "id:hush", "a:b.c", "2026-11", EMAIL]


@cache
def load_template(name):
    return yaml.load((ROOT / name).read_text(), yaml.BaseLoader)


class Setup:
    def __init__(self, monkeypatch, capsys, directory):
        self._monkeypatch, self._capsys = monkeypatch, capsys
        self.stack = f"s{uuid.uuid4().hex}"
        self.path = directory / f"samconfig.{self.stack}.toml"

    def __call__(self, *answers):
        self._monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{a}\n" for a in answers)))
        status = run_command_line(["setup", "--stack", self.stack, "--json"], threading.Event())
        out, err = self._capsys.readouterr()
        assert "hush" not in out + err
        self.questions = re.findall(r"^\d+\. \w+", err, re.MULTILINE)
        result = json.loads(out)
        if status:
            assert (status, self.path.exists()) == (2, False)
            return result["error"]
        declared = load_template("template.yaml")["Parameters"]
        parameters = result["parameters"]
        assert {name for name in declared if "Default" not in declared[name]} <= parameters.keys()
        for name, value in parameters.items():
            assert re.fullmatch(declared[name].get("AllowedPattern", ".*"), value), name
            assert value in declared[name].get("AllowedValues", [value]), name
        return parameters


@pytest.fixture
def setup(moto_url, monkeypatch, capsys, tmp_path):  # noqa: F811
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "template.yaml").touch()
    return Setup(monkeypatch, capsys, tmp_path)


def get_secret_string(arn):
    return boto3.client("secretsmanager").get_secret_value(SecretId=arn)["SecretString"]


def test_eight_answers_become_secrets_and_a_file_that_git_ignores(setup):
    parameters = setup(*ANSWERS)

    assert len(setup.questions) == 8
    assert (
        json.loads(get_secret_string(parameters["DatabaseOwnerSecretArn"]))["password"] == "hush@x"
    )
    assert get_secret_string(parameters["StripeSecretArn"]) == "rk_test_hush"
    assert json.loads(get_secret_string(parameters["MonteCarloSecretArn"]))["mcd_token"] == "hush"
    saved = tomllib.loads(setup.path.read_text())["default"]["deploy"]["parameters"]
    assert {
        *('SubnetIds="subnet-1,subnet-2"', 'SecurityGroupIds="sg-3"', 'ProxyAccess="private"'),
        *('DatabaseSslMode="verify-full"', 'MemorySize="512"'),
    } <= set(saved["parameter_overrides"])
    assert "hush" not in setup.path.read_text()
    ignored = subprocess.run(["git", "check-ignore", "-q", setup.path.name], cwd=ROOT)
    assert ignored.returncode == 0


def test_the_database_stacks_outputs_feed_the_main_stack(setup):
    outputs = dict.fromkeys(load_template("database.yaml")["Outputs"], "given")
    outputs |= {"DatabaseSslMode": "verify-full", "DatabaseOwnerSecretArn": "arn:given"}

    parameters = setup(create_stack(**outputs), "a.b", RDS, *ANSWERS[3:])

    assert len(setup.questions) == 8
    assert outputs.items() <= parameters.items()
    assert get_secret_string(parameters["UsageDatabaseSecretArn"]) == RDS


def test_a_warehouse_is_given_by_its_secret(setup):
    outputs = dict.fromkeys(load_template("database.yaml")["Outputs"], "given")
    outputs |= {"DatabaseSslMode": "verify-full", "DatabaseOwnerSecretArn": "arn:given"}
    stack = create_stack(**outputs)
    arn = "arn:aws:secretsmanager:us-east-1:123456789012:secret:warehouse"
    assert "give its ARN" in setup(stack, "a.b", "snowflake://user@account/db", *ANSWERS[3:])
    assert setup(stack, "a.b", arn, *ANSWERS[3:])["UsageDatabaseSecretArn"] == arn


@pytest.mark.parametrize(
    ("query", "expected"), [("", "verify-full"), ("?sslmode=require", "require")]
)
def test_the_server_is_verified_unless_the_url_sets_sslmode(setup, query, expected):
    parameters = setup(f"postgresql://owner:hush@db.example/name{query}", *ANSWERS[1:])
    assert parameters["DatabaseSslMode"] == expected


def test_supabase_with_usage_in_s3_and_no_gate(setup):
    url = "postgresql://postgres.abcd:hush@aws-0-us-east-1.pooler.supabase.com:5432/postgres"
    parameters = setup(
        url, "", "s3://exports/usage/{period}.csv", "rk_test_hush", "none", "", EMAIL
    )
    assert [parameters[name] for name in ("DatabaseUserSuffix", "UsageS3Prefix", "Gate")] == [
        *(".abcd", "exports/usage/", "none")
    ]


@pytest.mark.parametrize(
    ("position", "answer", "cause"),
    [
        (0, "postgresql://owner:a@hush@db.example/name", "write @ as %40"),
        (0, "postgresql://u.ref:hush@aws-0.pooler.supabase.com:6543/postgres", "session pooler"),
        (0, "postgresql://u:hush@ep-a-pooler.us-east-2.aws.neon.tech/db", "without -pooler"),
        (0, "typo", "There is no stack typo"),
        (1, "subnet-1", "one sg-"),
        (2, "./usage.csv", "only from S3"),
        (3, "pk_test_hush", "starts with rk_"),
        (4, "", "or type none"),
        (6, "November", "YYYY-MM"),
        (7, "", "one email address"),
    ],
)
def test_a_wrong_answer_is_explained_and_nothing_is_stored(setup, position, answer, cause):
    assert cause in setup(*ANSWERS[:position], answer, *ANSWERS[position + 1 :])
    assert setup.stack not in str(boto3.client("secretsmanager").list_secrets())


def test_a_second_setup_overwrites_no_secret(setup):
    first = setup(*ANSWERS)
    setup.path.unlink()
    assert "has another value" in setup(*ANSWERS[:3], "rk_live_hush", *ANSWERS[4:])
    assert "ended before question 3" in setup(*ANSWERS[:2])
    assert setup(*ANSWERS) == first
