"""The sandbox's printed commands, with awslambdaric in place of SAM's container.

The code is the output of `sam build`, and SAM itself applies the sandbox's file to the template.
"""

import json
import os
import queue
import shlex
import subprocess
import threading
import time
from pathlib import Path

import pytest

from billonce_http import serve_wsgi
from billonce_sandbox.local_stack import SAMPLE_USAGE
from tests.operations.sandbox_process import BRIDGE, ROOT, start_sandbox
from tests.stack.toolchain import RUNTIME_PYTHON, SAM_BIN, build_in

pytestmark = pytest.mark.toolchain

PAID = [cents for cents, card in SAMPLE_USAGE.values() if card == "ok" and cents >= 50]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return build_in(tmp_path_factory.mktemp("sam")) / "template.yaml"


def invoke_function(function, event):
    """One event through Lambda's Runtime API, in a new process."""
    events, outcomes, ended = [event], queue.Queue(), threading.Event()

    def serve_runtime_api(environ, start_response):
        if environ["REQUEST_METHOD"] == "POST":
            body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
            outcomes.put((environ["PATH_INFO"].rpartition("/")[2], json.loads(body)))
        elif events:
            headers = {
                "Lambda-Runtime-Aws-Request-Id": "local",
                "Lambda-Runtime-Deadline-Ms": str(int(time.time() + 900) * 1000),
                "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:0:function:local",
                "Content-Type": "application/json",
            }
            start_response("200 OK", list(headers.items()))
            return [events.pop()]
        else:
            ended.wait()
        start_response("202 Accepted", [])
        return [b""]

    with serve_wsgi(serve_runtime_api, threads=2) as url:
        environment = function["variables"] | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"],
            "AWS_LAMBDA_RUNTIME_API": url.removeprefix("http://"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONPATH": os.pathsep.join(function["layers"]),
        }
        command = [RUNTIME_PYTHON, "-m", "awslambdaric", function["handler"]]
        with subprocess.Popen(command, cwd=function["code"], env=environment) as process:
            try:
                kind, reply = outcomes.get(timeout=240)
            finally:
                process.kill()
                ended.set()
    assert kind == "response", reply
    return reply


class Terminal:
    """Carries out the `sam local invoke` lines that the sandbox prints."""

    def __init__(self, template, sandbox, directory):
        (directory / "events").symlink_to(ROOT / "events")
        self._folder = directory
        self.printed = {
            Path(words[5]).stem: words
            for words in (shlex.split(line) for line in sandbox.greeting if "sam local" in line)
        }
        (env_file,) = {words[7] for words in self.printed.values()}
        # What a user may have in the shell must not lead a function out of the sandbox.
        shell = os.environ | {"BILLONCE_USAGE_DATABASE_URL": "postgresql://127.0.0.1:1/real"}
        script = Path(__file__).with_name("sam_functions.py")
        command = [SAM_BIN / "python", script, template, directory / env_file]
        self._functions = json.loads(subprocess.check_output(command, env=shell))

    def enter(self, words):
        return invoke_function(self._functions[words[3]], (self._folder / words[5]).read_bytes())


def test_every_file_in_events_works(template, tmp_path):
    with start_sandbox(tmp_path, "--bridge", BRIDGE) as sandbox:
        terminal = Terminal(template, sandbox, tmp_path)
        replies = {name: terminal.enter(words) for name, words in terminal.printed.items()}
        last_words = sandbox.stop()

    assert replies.keys() == {path.stem for path in (ROOT / "events").iterdir()}
    counts = {"paid": len(PAID), "declined": 1, "carried": 1}
    for name in ("schedule", "manual"):
        assert (replies[name]["status"], replies[name]["counts"]) == ("complete", counts)
    assert replies["webhook"]["statusCode"] == 202
    assert replies["sweep"]["runs"] == []
    assert replies["continuation"] == {"batchItemFailures": []}
    assert replies["admin-status"]["result"]["periods"][0]["period"] == "2026-11"
    assert last_words.count("Notice: [billonce] 2026-11") == 1
    assert "2026-11 is complete" in last_words
    assert f"took {len(PAID)} payments, for ${sum(PAID) / 100:,.2f}" in last_words


def test_the_webhook_resumes_a_month_that_an_incident_halted(template, tmp_path):
    with start_sandbox(tmp_path, "--bridge", BRIDGE, "--incident") as sandbox:
        terminal = Terminal(template, sandbox, tmp_path)
        assert terminal.enter(terminal.printed["schedule"])["cause"] == "incident"
        sandbox.send_newline()
        sandbox.read_until("The incident is resolved")

        terminal.enter(terminal.printed["webhook"])
        delivery = sandbox.read_until("sam local invoke")[-1]

        assert terminal.enter(shlex.split(delivery)) == {"batchItemFailures": []}
        assert f"took {len(PAID)} payments" in sandbox.stop()
