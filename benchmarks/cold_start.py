"""Time from interpreter start to a webhook response, on the layer that `sam build` builds."""

import json
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from benchmarks.processes import measure_seconds
from benchmarks.table import Row, format_milliseconds
from benchmarks.testbed import Bench, require_true
from billonce_http import serve_wsgi
from billonce_sandbox.local_stack_aws import LocalAws

_ROOT = Path(__file__).parent.parent
# Lambda's Python, with none of our libraries.
_RUNTIME = _ROOT / ".tools/runtime/bin"
_REPEATS = 21
_SECRET = "sandbox-webhook-secret"
_WEBHOOK_SCRIPT = f"""
import json, types, billing
event = json.load(open({str(_ROOT / "events/webhook.json")!r}))
assert billing.handler(event, types.SimpleNamespace(aws_request_id="1"))["statusCode"] == 202
"""
_WEBHOOK_IMPORTS = """
import boto3, aws_lambda_powertools.utilities.parameters
from aws_lambda_powertools import Logger, Metrics
"""
_ALL_IMPORTS = (
    f"{_WEBHOOK_IMPORTS}import aiosql, psycopg2, pydantic_settings, requests, stripe, tenacity"
)


def measure_cold_start(bench: Bench) -> Iterator[Row]:
    queued: list[str] = []
    times = defaultdict(list)
    with (
        TemporaryDirectory() as build_directory,
        serve_wsgi(_create_aws_stub(queued), threads=2) as aws,
    ):
        start = partial(_run_script, _build_environment(_build_layer(build_directory), aws))
        for _ in range(bench.scale_size(_REPEATS)):
            for script in (_WEBHOOK_SCRIPT, _WEBHOOK_IMPORTS, _ALL_IMPORTS):
                times[script].append(measure_seconds(partial(start, script)))
    require_true(len(queued) == len(times[_WEBHOOK_SCRIPT]), "each webhook queued a message")
    response_seconds = median(times[_WEBHOOK_SCRIPT])
    for libraries, script, target in (
        ("the function's libraries", _ALL_IMPORTS, 1.5),
        ("only boto3 and Powertools", _WEBHOOK_IMPORTS, None),
    ):
        import_seconds = median(times[script])
        figures = (
            format_milliseconds(response_seconds),
            f"{format_milliseconds(import_seconds)} to import {libraries}",
        )
        yield Row(
            "Cold start to a webhook's answer",
            *figures,
            response_seconds / import_seconds,
            at_most=target,
        )


def _build_layer(build_directory: str) -> Path:
    """Run the same make target as `sam build`, and return the layer's `python` directory."""
    command: list[str | Path] = [
        "make",
        "-s",
        "-C",
        _ROOT / "layers/core",
        "build-CoreLayer",
        f"ARTIFACTS_DIR={build_directory}",
    ]
    path = f"{_RUNTIME}:{os.environ['PATH']}"
    subprocess.run(command, env=os.environ | {"PATH": path}, check=True)
    return Path(build_directory, "python")


def _build_environment(layer: Path, aws: str) -> dict[str, str]:
    return {
        "PYTHONPATH": str(layer),
        "PYTHONDONTWRITEBYTECODE": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": aws,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "BILLONCE_WEBHOOK_SECRET_ARN": "webhook",
        "BILLONCE_QUEUE_URL": f"{aws}/queue",
    }


def _run_script(environment: dict[str, str], script: str) -> None:
    # Lambda does not wait for the interpreter to be torn down.
    command: list[str | Path] = [_RUNTIME / "python", "-c", f"{script}\nimport os; os._exit(0)"]
    subprocess.run(
        command, env=environment, cwd=_ROOT / "billing_fn", stdout=subprocess.DEVNULL, check=True
    )


def _create_aws_stub(queued: list[str]) -> WSGIApplication:
    """Return an AWS stub with no latency, so that only the function's time is measured."""
    local_aws = LocalAws({}, queued.append)

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ.get("HTTP_X_AMZ_TARGET") != "secretsmanager.GetSecretValue":
            return local_aws(environ, start_response)
        body = json.dumps({"SecretString": _SECRET}).encode()
        start_response("200 OK", [("Content-Length", str(len(body)))])
        return [body]

    return handle_request
