import re
from pathlib import Path

import pytest
import typer

from billonce.billing import notices
from billonce.model.record import Hold
from billonce.model.result import Cause, get_run_status
from billonce_cli.app import app

ROOT = Path(__file__).parents[2]
RUNBOOK = (ROOT / "docs/runbook.md").read_text()
TEMPLATE = (ROOT / "template.yaml").read_text()


def get_runbook_section(title):
    return RUNBOOK.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def test_each_cause_has_an_entry_with_its_status():
    entries = re.findall(
        r"^\| `(\w+)` \| (\w+) \| .+ \| .+ \|$", get_runbook_section("Causes"), re.M
    )
    assert dict(entries) == {cause.value: get_run_status(cause).value for cause in Cause}


def test_each_hold_has_an_entry():
    assert set(re.findall(r"^\| `(\w+)` \|", get_runbook_section("Messages"), re.M)) == set(Hold)


def test_each_alarm_has_an_entry():
    alarms = re.findall(r"^  (\w+):\s+\{?Type: AWS::CloudWatch::Alarm\b", TEMPLATE, re.M)
    assert len(alarms) == TEMPLATE.count("AWS::CloudWatch::Alarm") > 0
    assert set(re.findall(r"^### (\w+)$", get_runbook_section("Alarms"), re.M)) == set(alarms)


def test_each_message_has_an_entry():
    source = Path(notices.__file__).read_text()
    sent = set(
        re.findall(r'"(\w+)",\s+f?"(?:\{period\} )?((?:is|has|needs|was|does) [a-z ]+)"', source)
    )
    assert set(notices._HEADLINES.values()) < sent
    entries = re.findall(r'^### "(.+)" \(`(\w+)`\)$', get_runbook_section("Messages"), re.M)
    assert {(kind, headline) for headline, kind in entries} == sent


@pytest.mark.parametrize("page", ["runbook.md", "deploy.md"])
def test_each_command_that_is_shown_exists_with_its_options(page):
    text = (ROOT / "docs" / page).read_text()
    shown = re.findall(
        r'(?:`|^ *)billonce ([a-z]+)((?: --[^`"\n]*)?| [A-Z][^`\n]*)(?=[`"]|$)', text, re.M
    )
    commands = typer.main.get_command(app).commands
    assert shown
    for name, rest in shown:
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known, f"billonce {name}{rest}"
