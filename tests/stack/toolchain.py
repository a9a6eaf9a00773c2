"""SAM CLI and the ministack emulator, from the environments that `make test-toolchain` makes."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from billonce_sandbox.postgres import find_free_port

ROOT = Path(__file__).parents[2]
SAM_BIN = ROOT / ".tools/sam/bin"
MINISTACK_BIN = ROOT / ".tools/ministack/bin"
# The released template, copied unchanged from commit 53df212.
RELEASED_TEMPLATE = ROOT / "tests/stack/released_template.yaml"
# Lambda's Python version, with only pip and the runtime client installed.
RUNTIME_PYTHON = ROOT / ".tools/runtime/bin/python"


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        time.sleep(0.25)
    return found


def run_sam(folder, *arguments, **variables):
    # A recent check keeps SAM from asking the internet for a newer release.
    (folder / "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
    search_path = f"{RUNTIME_PYTHON.parent}:{os.environ['PATH']}"
    variables |= {"__SAM_CLI_APP_DIR": str(folder), "PATH": search_path}
    done = subprocess.run(
        [SAM_BIN / "sam", *arguments],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]


def build_in(directory, **variables):
    """Run `sam build` with the environment `variables`, and return its output directory."""
    output_directory = directory / "build"
    options = ("--build-dir", output_directory, "--cache-dir", directory / "cache")
    run_sam(directory, "build", *options, **variables)
    return output_directory


@contextmanager
def start_ministack(folder):
    """Yields the emulator's URL. It enforces IAM, and is never shown a Docker engine."""
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    variables = {
        "AUTH": "true",
        "AWS_ENDPOINT_URL": url,
        "BIND_HOST": "127.0.0.1",
        "DOCKER_HOST": f"unix://{folder}/no-docker",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "MINISTACK_HOST": "127.0.0.1",
        "PATH": f"{MINISTACK_BIN}:{os.environ['PATH']}",
        "SFTP_ENABLED": "0",
        "TMPDIR": str(folder),
    }

    def is_up():
        assert server.poll() is None, (folder / "ministack.log").read_text()
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/_ministack/health", timeout=30).ok

    with (folder / "ministack.log").open("w") as log:
        server = subprocess.Popen(
            [MINISTACK_BIN / "ministack"],
            cwd=folder,
            env=os.environ | variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            wait_for(is_up, "ministack")
            yield url
        finally:
            # Its functions are in its process group.
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
