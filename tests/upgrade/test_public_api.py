"""The examples and names that `docs/python.md` and `docs/sandbox.md` show."""

import json
import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from billonce.admin import commands, status
from billonce.billing.context import RunOptions
from billonce.billing.run import run
from billonce.model.period import Period
from billonce.model.results.status import MonthStatus
from billonce_sandbox.stripe import StripeSimulator
from tests.environment import PERIOD

DOCS = Path(__file__).parents[2] / "docs"


def run_example(page, variables):
    [source] = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    process_env = os.environ | variables | {"PATH": path}
    return subprocess.check_output([sys.executable, "-c", source], env=process_env, text=True)


def import_modules(pattern):
    """`pattern` is relative to `billonce`. A final `.*` means every module of that package."""
    module = import_module(f"billonce.{pattern.removesuffix('.*')}")
    if not pattern.endswith(".*"):
        return [module]
    children = pkgutil.iter_modules(module.__path__, f"{module.__name__}.")
    return [import_module(child.name) for child in children]


def test_each_name_in_the_python_page_is_in_a_module_of_its_row():
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", (DOCS / "python.md").read_text(), re.MULTILINE)
    assert rows
    for patterns, names in rows:
        modules = [
            module
            for pattern in re.findall(r"`(.*?)`", patterns)
            for module in import_modules(pattern)
        ]
        for name in re.findall(r"`(.*?)`", names):
            assert any(hasattr(module, name) for module in modules), name


def test_each_method_in_the_sandbox_page_is_on_the_simulator():
    page = (DOCS / "sandbox.md").read_text()
    sentences = re.findall(r"see also (.*)|From Python, (.*\n.*)", page)
    names = re.findall(r"\b[a-z]+_[a-z]+\b", " ".join(map("".join, sentences)))
    methods = set(names) - {"invoice_id"}
    assert {"fail_refund", "pay_hosted"} <= methods
    assert [name for name in methods if not hasattr(StripeSimulator, name)] == []


def test_the_python_example_prints_the_plan(environment):
    environment.add_usage({"a": 4900, "b": 5100})
    output = run_example("python.md", environment.env)
    assert "{'planned': 2}" in output and "billonce approve" in output


def test_the_call_that_the_page_gives_for_run_bills_the_month(environment):
    [source] = re.findall(r"Bill a month: `(.*?)`", (DOCS / "python.md").read_text())
    amounts = environment.add_approved_usage({"a": 4900})
    with environment.open_app() as app:
        eval(source, {"app": app, "run": run, "Period": Period, "RunOptions": RunOptions})
    assert environment.get_paid_amounts() == amounts


def test_the_sandbox_example_stages_a_decline_a_dispute_and_a_refund():
    output = run_example("sandbox.md", {})
    assert "17 paid" in output
    assert "is disputed" in output and "$5.00 of a payment" in output


def test_an_outside_caller_gets_a_typed_result_that_reads_like_its_json(environment):
    environment.stripe.add_customer("cus_b", None)
    environment.add_approved_usage({"a": 4900, "b": 100})
    environment.run_billing()
    with environment.open_app() as app:
        direct = status.status(app, period=Period.parse(PERIOD))
        result = commands.call(app, "status", {"period": PERIOD})
        plain = commands.execute(app, "status", {"period": PERIOD})
    assert isinstance(direct, MonthStatus) and direct.counts == {"paid": 1, "failed": 1}
    assert json.loads(json.dumps(plain)) == plain == result == direct.as_dict()
    assert result["waiting_records"][0]["customer_id"] == "b"
    assert result | {"page": 7} == plain | {"page": 7}
    assert {"page": 7, "mine": 1} | result == plain | {"mine": 1}
