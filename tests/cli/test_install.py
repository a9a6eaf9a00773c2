"""The package, installed outside the checkout, runs the demo."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from billonce_sandbox.postgres_binaries import BUILD_VARIABLE

pytestmark = pytest.mark.toolchain

CHECKOUT = Path(__file__).parents[2]
UV = CHECKOUT / ".tools/uv/bin/uv"


def run_command(*command, cwd, **variables):
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def install_and_run_demo(requirement, directory, **variables):
    """Return the demo's stderr."""
    run_command(UV, "venv", "--seed", "--python", sys.executable, "venv", cwd=directory)
    run_command("venv/bin/python", "-m", "pip", "install", requirement, cwd=directory)
    result = run_command("venv/bin/billonce", "demo", "--json", cwd=directory, **variables)
    demo = json.loads(result.stdout)
    assert demo["ok"] and demo["comparison"]["payments"]
    assert Path(demo["report"]).parent == directory
    return result.stderr


def test_git_url_installs_and_runs_the_demo(tmp_path):
    install_and_run_demo(f"git+{CHECKOUT.as_uri()}", tmp_path)


def test_wheel_installs_and_runs_the_demo_without_a_system_postgres(tmp_path):
    run_command(UV, "build", "--wheel", "--out-dir", tmp_path / "dist", cwd=CHECKOUT)
    [wheel] = tmp_path.glob("dist/*.whl")
    with TemporaryDirectory() as cache_directory:
        # As root, the server runs as `nobody`, which cannot read `tmp_path`.
        Path(cache_directory).chmod(0o755)
        variables = {BUILD_VARIABLE: "conda-forge", "XDG_CACHE_HOME": cache_directory}
        stderr = install_and_run_demo(wheel, tmp_path, **variables)
    assert f"from conda-forge into {cache_directory}/billonce/" in stderr
