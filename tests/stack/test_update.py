"""A stack created from the released template, updated to the current one, then made private.

The tests share one stack and run in order. The released template is deployed with placeholder
code; `tests/upgrade` covers the data that released code stored.
"""

import json
import shutil

import pytest

from billonce.model.clock import read_system_clock
from billonce.model.period import Period
from tests.environment import USAGE_TABLE, BillingTestEnvironment
from tests.stack.deployment import Deployment
from tests.stack.toolchain import RELEASED_TEMPLATE, start_ministack

# The first test builds once and deploys twice.
pytestmark = [pytest.mark.toolchain, pytest.mark.timeout(1800)]

SECOND = Period.from_datetime(read_system_clock()).previous
FIRST = SECOND.previous
OWED = {f"c{n:02d}": 1000 + n for n in range(30)}
SECRETS = ("BillingLogin", "MintingLogin", "ProxyLogin", "WebhookSecret")
LOG_GROUPS = ("BillingLogs", "AdminLogs", "VaultLogs", "ProxyLogs")
STATEFUL_RESOURCES = (*SECRETS, "WorkQueue", "Notices", *LOG_GROUPS)


def create_released_project(directory):
    """Copy the released template to `directory`, with placeholder code. Return the copy's path."""
    for code_uri in ("layers/core", "billing_fn", "vault_fn"):
        (directory / code_uri).mkdir(parents=True)
        (directory / code_uri / "placeholder.py").touch()
    return shutil.copy(RELEASED_TEMPLATE, directory / "template.yaml")


@pytest.fixture(scope="module")
def stack(directory, postgres):
    template = create_released_project(directory / "released")
    with (
        BillingTestEnvironment(
            postgres.create_database("updated"), read_system_clock
        ) as environment,
        start_ministack(directory) as url,
    ):
        environment.execute_sql(USAGE_TABLE)
        stack = Deployment(url, environment)
        stack.deploy(directory, template, FirstPeriod=FIRST, Rate=10, Workers=2, OverdueDays=365)
        yield stack


def trigger_monthly_schedule(stack, month):
    return stack.trigger_schedule("BillingFunctionMonthly", at=f"{month.next}-01T02:00:00Z")


def get_runtimes(stack):
    functions = [name for name in stack.get_physical_ids() if name.endswith("Function")]
    return {stack.get_function_config(name)["Runtime"] for name in functions}


def get_secret_values(stack):
    client = stack.create_client("secretsmanager")
    return {
        name: client.get_secret_value(SecretId=stack.get_physical_id(name))["SecretString"]
        for name in SECRETS
    }


def test_an_update_changes_the_runtime_keeps_the_resources_and_bills_a_month(
    stack, directory, build
):
    assert get_runtimes(stack) == {"python3.13"}
    outputs, resources, secret_values = (
        stack.outputs,
        stack.get_physical_ids(),
        get_secret_values(stack),
    )

    stack.update(directory, build / "template.yaml")

    assert get_runtimes(stack) == {"python3.15"}
    # ProxyAccess and SeparatePermissions were never passed, and keep their released defaults.
    assert stack.outputs == outputs
    assert "ProxyUrl" in outputs
    assert "LookFunctionName" not in outputs
    assert resources.keys() - stack.get_physical_ids().keys() <= {
        name for name in resources if name.startswith(("CoreLayer", "WebhookApiDeployment"))
    }
    assert all(stack.get_physical_id(name) == resources[name] for name in STATEFUL_RESOURCES)
    assert get_secret_values(stack) == secret_values
    assert stack.get_function_config("BillingFunction")["MemorySize"] == 1769

    assert stack.run_cli("migrate")["applied"]
    stack.environment.add_usage(OWED, str(FIRST))
    stack.run_cli("approve", "--period", str(FIRST), "--yes")
    stack.run_cli("doctor")
    for _ in range(2):
        assert trigger_monthly_schedule(stack, FIRST)["counts"] == {"paid": len(OWED)}
        assert stack.environment.get_paid_amounts(str(FIRST)) == OWED


def test_made_private_it_bills_the_next_month_with_no_url(stack, directory, build):
    recommended = {"ProxyAccess": "private", "SeparatePermissions": "true", "MemorySize": 512}
    stack.update(directory, build / "template.yaml", Rate=20, Workers=16, **recommended)
    stack.run_cli("migrate")
    stack.run_cli("doctor")

    assert "ProxyUrl" not in stack.outputs
    urls = stack.create_client("lambda").list_function_url_configs(
        FunctionName=stack.get_physical_id("ProxyFunction")
    )
    assert urls["FunctionUrlConfigs"] == []
    functions = [name for name in stack.get_physical_ids() if name.endswith("Function")]
    assert [stack.get_function_config(name)["MemorySize"] for name in functions] == [512] * 6
    stack.environment.add_usage(OWED, str(SECOND))
    assert trigger_monthly_schedule(stack, SECOND)["status"] == "complete"
    assert (
        stack.environment.get_paid_amounts(str(SECOND))
        == stack.environment.get_paid_amounts(str(FIRST))
        == OWED
    )
    assert "vault_key_" not in stack.read_logs()


@pytest.mark.parametrize(
    ("policy", "allowed"),
    [
        ("Look", {"Look"}),
        ("Operate", {"Operate", "Billing"}),
        ("Approve", {"Admin", "Billing"}),
    ],
)
def test_a_persons_policy_reaches_only_its_own_functions(stack, policy, allowed):
    iam = stack.create_client("iam")
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": "lambda.amazonaws.com"},
        "Action": "sts:AssumeRole",
    }
    document = json.dumps({"Version": "2012-10-17", "Statement": [trust]})
    role = iam.create_role(RoleName=policy, AssumeRolePolicyDocument=document)["Role"]["Arn"]
    iam.attach_role_policy(RoleName=policy, PolicyArn=stack.outputs[f"{policy}PolicyArn"])
    attempt = stack.create_role_probe(role)

    outcomes = {
        name: attempt("lambda", "invoke", FunctionName=stack.get_physical_id(f"{name}Function"))
        for name in ("Look", "Operate", "Admin", "Billing", "Vault", "Proxy")
    }
    assert outcomes == dict.fromkeys(outcomes, "AccessDeniedException") | dict.fromkeys(
        allowed, "allowed"
    )


def test_the_look_function_shows_the_month_and_changes_nothing(stack):
    def invoke_look_function(command, **arguments):
        event = {"command": command, "arguments": arguments, "actor": "test"}
        return stack.invoke(stack.outputs["LookFunctionName"], event)

    assert "result" in invoke_look_function("status", period=str(SECOND))
    assert (
        "needs the permission to operate"
        in invoke_look_function("pause", reason="No.")["error"]["message"]
    )
