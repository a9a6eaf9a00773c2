"""The commands in real processes, and the commands that they suggest through a real shell."""

import shlex
import subprocess

import pytest

from billonce.model.clock import read_system_clock
from billonce.model.period import Period
from tests.cli.conftest import Shell
from tests.explain.seed_data import HOSTILE_IDS, add_tagged_charge, hold_hostile_ids

MONTH = str(Period.from_datetime(read_system_clock()).previous)


@pytest.fixture
def clock():
    return read_system_clock


@pytest.fixture
def billonce(environment, tmp_path):
    return Shell(tmp_path, environment.env, [environment.stripe.secret_key])


def parse_with_shell(command):
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
    return words.splitlines()[1:]


def test_a_plan_of_a_file_suggests_commands_for_that_file(billonce, tmp_path):
    header = "customer_id,stripe_customer_id,billing_period,amount_cents"
    (tmp_path / "my usage.csv").write_text(f"{header}\nann,cus_ann,{MONTH},4900\n")
    plan = billonce("plan", "--usage", "my usage.csv")
    assert plan.status == 0
    assert "Needs approval: The total of $49.00" in plan.out
    assert f"billonce approve --period {MONTH} --usage 'my usage.csv'" in plan.out


def test_a_plan_shows_changed_bills_and_adoptions_and_exports_them(environment, billonce, tmp_path):
    before = str(Period.parse(MONTH).previous)
    environment.add_approved_usage({"ann": 4900}, before)
    environment.run_billing(before)
    environment.add_usage({"ann": 4900}, MONTH, "eur")
    environment.add_usage({"bob": 700}, MONTH)
    environment.stripe.add_charge("cus_bob", 700, description=f"Billing for {MONTH}")
    shown = billonce("plan", "--adoptions").out
    assert "The payer or currency has changed for 1 customer." in shown
    assert "A run would adopt 1 earlier charge ($7.00)" in shown
    assert "Wrote 2 bills" in billonce("plan", "--csv", "bills.csv").out
    assert "bob,cus_bob,usd,700,0,700,planned" in (tmp_path / "bills.csv").read_text()


def test_a_command_that_status_shows_can_be_pasted(environment, billonce):
    environment.add_approved_usage({"ann": 4900}, MONTH)
    hold_hostile_ids(environment, MONTH)
    environment.run_billing(MONTH)
    shown = billonce("status", "--period", MONTH).out.splitlines()
    expected = f"--customer {shlex.quote(HOSTILE_IDS[2])} --reason"
    (void,) = (line for line in shown if expected in line)

    assert billonce(*parse_with_shell(void)).status == 0

    story = billonce("status", "--customer", HOSTILE_IDS[2]).out
    assert HOSTILE_IDS[2] in story and "held -> void" in story
    assert "2 customers held (conflicting rows)" in billonce("status").out


def test_reconcile_exits_3_until_all_is_explained(environment, billonce, tmp_path):
    environment.add_approved_usage({"ann": 4900}, MONTH)
    environment.run_billing(MONTH)
    add_tagged_charge(environment, "ann", 4900, period=MONTH)

    first = billonce("reconcile")
    assert (first.status, first.out.splitlines()[-1]) == (3, "Unexplained: $49.00")
    (sums,) = (line.split() for line in first.out.splitlines() if line.startswith("usd"))
    assert sums[2:] == ["$49.00", "$49.00", "$0.00", "$0.00", "$0.00", "$98.00"]
    accept = ("accept", "--period", MONTH, "--kind", "duplicate", "--reason", "Credited")
    assert billonce(*accept).status == 0
    second = billonce("reconcile", "--json")
    assert (second.status, second.json["unexplained"]) == (0, {"usd": 0})

    assert billonce("report").status == billonce("report", "all.csv").status == 0
    assert "Accepted: Credited" in (tmp_path / f"billonce-{MONTH}.html").read_text("utf-8")
    assert (tmp_path / "all.csv").read_text("utf-8-sig").startswith("period,customer_id,")
    assert billonce("report", "--csv").status == 0
    assert "cus_ann" in (tmp_path / f"billonce-{MONTH}.csv").read_text("utf-8")
