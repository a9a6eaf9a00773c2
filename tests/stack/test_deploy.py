"""`sam build` and `sam deploy`, and then a month billed by the deployed stack."""

import json
import subprocess

import pytest
import requests

from billonce.model.clock import read_system_clock
from billonce.model.period import Period
from billonce.services.montecarlo.webhook import compute_signature
from tests.environment import USAGE_TABLE, BillingTestEnvironment
from tests.stack.deployment import STACK, Deployment
from tests.stack.toolchain import ROOT, RUNTIME_PYTHON, run_sam, start_ministack, wait_for

pytestmark = pytest.mark.toolchain

MONTH = Period.from_datetime(read_system_clock()).previous
# Forty payments at two a second cannot fit the two thirds of this that a run may use.
TIMEOUT_SECONDS = 24


@pytest.fixture(scope="module")
def stack(directory, build, postgres):
    with (
        BillingTestEnvironment(
            postgres.create_database("deployed"), read_system_clock
        ) as environment,
        start_ministack(directory) as url,
    ):
        environment.execute_sql(USAGE_TABLE)
        stack = Deployment(url, environment)
        stack.deploy(
            directory,
            build / "template.yaml",
            FirstPeriod=MONTH,
            Rate=2,
            Workers=2,
            BillingTimeoutSeconds=TIMEOUT_SECONDS,
            OverdueDays=365,
            UsageS3Prefix="exports/usage/",
        )
        stack.run_cli("migrate")
        yield stack


def test_the_template_passes_lint(directory):
    for template in ("template.yaml", "database.yaml"):
        run_sam(directory, "validate", "--lint", "--template-file", template)


def test_a_new_stack_has_a_private_proxy_and_separate_permissions(stack):
    assert "ProxyUrl" not in stack.outputs
    assert {"LookPolicyArn", "OperatePolicyArn", "ApprovePolicyArn"} <= stack.outputs.keys()


def test_the_built_functions_need_nothing_but_the_layer_and_compile_nothing(build):
    for code_uri, modules in {
        "billing_fn": "billing, admin, billonce.wiring.triggers, billonce.services.usage.s3",
        "vault_fn": "mint, proxy",
    }.items():
        paths = [str(ROOT / code_uri), str(build / "CoreLayer/python")]
        script = f"import sys; sys.path[:0] = {paths}; import {modules}"
        done = subprocess.run(
            [RUNTIME_PYTHON, "-ISBv", "-c", script], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-2000:]
        loaded = [line for line in done.stderr.splitlines() if "code object from" in line]
        from_layer = [line for line in loaded if "CoreLayer" in line]
        assert from_layer
        assert [line for line in from_layer if not line.endswith(".pyc'")] == []


def test_an_incident_halts_the_schedule_and_a_webhook_resumes_it_across_invocations(stack):
    environment, billing = stack.environment, stack.outputs["BillingFunctionName"]
    owed = environment.add_usage({f"c{n:02d}": 1000 + n for n in range(40)}, str(MONTH))
    stack.run_cli("approve", "--period", str(MONTH), "--yes")
    stack.run_cli("doctor")
    alert = environment.montecarlo.open_alert()

    scheduled_time = f"{MONTH.next}-01T02:00:00Z"
    for _ in range(2):
        halted = stack.trigger_schedule("BillingFunctionMonthly", at=scheduled_time)
        assert (halted["period"], halted["cause"]) == (str(MONTH), "incident")

    environment.montecarlo.resolve_alert(alert)
    body = json.dumps({"type": "anything", "payload": {"incident_id": alert}}).encode()
    secret = stack.create_client("secretsmanager").get_secret_value(
        SecretId=stack.outputs["WebhookSecretArn"]
    )

    def post_webhook(key):
        headers = {
            "x-mcd-signature": compute_signature(body, key),
            "content-type": "application/json",
        }
        return requests.post(stack.webhook_url, body, headers=headers, timeout=60).status_code

    assert post_webhook("another secret") == 403
    assert environment.get_paid_amounts(str(MONTH)) == {}
    assert post_webhook(secret["SecretString"]) == 202
    wait_for(
        lambda: environment.execute_sql("SELECT 1 FROM billonce.completion_checks WHERE is_clean"),
        "the end",
    )

    assert environment.get_paid_amounts(str(MONTH)) == owed
    runs = environment.execute_sql(
        "SELECT trigger, result->>'cause' FROM billonce.runs ORDER BY id"
    )
    assert runs[:3] == [("schedule", "incident")] * 2 + [("webhook", "out_of_time")]
    assert runs[3:] == [("continuation", "out_of_time")] * (len(runs) - 4) + [
        ("continuation", None)
    ]

    calls = len(environment.stripe.requests)
    assert stack.trigger_schedule("BillingFunctionSweep") == {"runs": [], "overdue": []}
    assert len(environment.stripe.requests) == calls
    again = stack.invoke(billing, {"period": str(MONTH), "live": False})
    assert again["status"] == "complete"
    assert environment.get_paid_amounts(str(MONTH)) == owed
    assert stack.list_notice_subjects() == [
        f"[{STACK}] {MONTH} has halted",
        f"[{STACK}] {MONTH} is complete",
    ]
    assert stack.trigger_schedule("VaultFunctionPrune") == {"result": {"keys": 0, "calls": 0}}

    logs = stack.read_logs()
    assert "Run ended" in logs
    secrets = stack.create_client("secretsmanager")
    for each in secrets.list_secrets()["SecretList"]:
        value = secrets.get_secret_value(SecretId=each["ARN"])["SecretString"]
        fields = json.loads(value) if value.startswith("{") else {"password": value}
        assert (fields.get("password") or fields["mcd_token"]) not in logs
    assert "vault_key_" not in logs


def test_the_billing_role_reaches_neither_the_stripe_key_nor_what_writes_a_budget(stack):
    attempt = stack.create_role_probe(stack.get_function_config("BillingFunction")["Role"])

    def read(secret):
        return attempt("secretsmanager", "get_secret_value", SecretId=secret)

    def try_invoke(function):
        return attempt(
            "lambda", "invoke", FunctionName=stack.get_physical_id(function), Payload="{}"
        )

    assert read(stack.get_physical_id("BillingLogin")) == "allowed"
    assert try_invoke("VaultFunction") == "allowed"
    stack.create_client("s3").create_bucket(Bucket="exports")
    for key, outcome in {"usage/2026-11.csv": "allowed", "payroll.csv": "AccessDenied"}.items():
        stack.create_client("s3").put_object(Bucket="exports", Key=key, Body=b"")
        assert attempt("s3", "get_object", Bucket="exports", Key=key) == outcome
    assert attempt("s3", "list_objects_v2", Bucket="exports", Prefix="usage/") == "allowed"
    assert attempt("s3", "list_objects_v2", Bucket="exports") == "AccessDenied"
    refusals = {
        read(stack.parameters["StripeSecretArn"]),
        read(stack.parameters["DatabaseOwnerSecretArn"]),
        read(stack.get_physical_id("MintingLogin")),
        read(stack.get_physical_id("ProxyLogin")),
        try_invoke("AdminFunction"),
    }
    assert refusals == {"AccessDeniedException"}
