import os
import re
import socket
import subprocess
import sys

import pytest
import requests
from psycopg2.extensions import parse_dsn

from billonce.model.errors import BadInput
from billonce_sandbox.local_stack import open_local_stack
from tests.operations.conftest import execute_sql
from tests.operations.sandbox_process import BRIDGE, ROOT, start_sandbox

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")


def get_database_port(env_vars):
    return int(parse_dsn(env_vars["AdminFunction"]["DATABASE_URL"])["port"])


@on_linux
def test_by_default_it_is_for_docker_desktop_and_stays_on_loopback(tmp_path):
    elsewhere = "postgresql://127.0.0.1:1/real"
    with start_sandbox(tmp_path, BILLONCE_VAULT_DATABASE_URL=elsewhere) as sandbox:
        env_vars, greeting = sandbox.env_vars, "\n".join(sandbox.greeting)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((BRIDGE, get_database_port(env_vars)))
        assert "took 0 payments" in sandbox.stop()

    assert env_vars["Parameters"]["BILLONCE_PROXY_URL"].startswith("http://host.docker.internal:")
    assert 'billonce sandbox --bridge "$(docker network inspect' in greeting
    events = {f"events/{path.name}" for path in (ROOT / "events").iterdir()}
    assert set(re.findall(r"--event (\S+)", greeting)) == events
    assert not sandbox.env_file.exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", get_database_port(env_vars)))


@on_linux
def test_with_a_bridge_each_function_reaches_the_sandbox_there_as_its_own_role():
    with open_local_stack(bridge=BRIDGE, on_message=print, on_notice=print) as stack:
        shared = stack.env_vars.pop("Parameters")
        users = {}
        for function, variables in stack.env_vars.items():
            assert parse_dsn(variables["DATABASE_URL"])["host"] == BRIDGE
            [(users[function],)] = execute_sql(variables["DATABASE_URL"], "SELECT current_user")
        refused = requests.get(f"{shared['BILLONCE_PROXY_URL']}/v1/charges", timeout=60)

    assert users == {
        "AdminFunction": "postgres",
        "BillingFunction": "billonce_billing",
        "VaultFunction": "billonce_minting",
        "ProxyFunction": "billonce_proxy",
    }
    assert refused.json()["error"]["code"] == "vault_key_invalid"


def test_the_commands_bill_the_sandbox_whatever_the_shell_had_set(tmp_path):
    shell = os.environ | {"BILLONCE_VAULT_DATABASE_URL": "postgresql://127.0.0.1:1/real"}
    shell["PATH"] = os.defpath
    with start_sandbox(tmp_path) as sandbox:
        [printed] = [line for line in sandbox.greeting if line.startswith(". ")]
        script = f"{printed} && billonce run --period 2026-11"
        subprocess.run(["sh", "-c", script], cwd=tmp_path, env=shell, check=True)
        assert "took 18 payments" in sandbox.stop()


@pytest.mark.parametrize("bridge", ["", "docker0", "172.17.0"])
def test_a_bridge_that_is_no_address_is_refused(bridge):
    with pytest.raises(BadInput, match="is not a private IPv4 address"):
        open_local_stack(bridge=bridge, on_message=print, on_notice=print).__enter__()


def test_the_manuals_commands_stage_a_refund_and_a_dispute(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/sandbox.md").read_text(), re.DOTALL)
    [card], [after] = ([each for each in blocks if word in each] for word in ("card=", "newest"))
    card = card.replace("pm_card_chargeCustomerFail", "pm_card_createDispute")
    with start_sandbox(tmp_path) as sandbox:
        [printed] = [line for line in sandbox.greeting if line.startswith(". ")]
        script = "\n".join(
            [printed, card, after, 'stripe_post "disputes/$(newest disputes)/close" ""']
        )
        shown = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True)
    assert re.search(r'"object": ?"refund",\s*"amount": ?100,', shown)
    assert "under_review" in shown and "This dispute is already closed" in shown
