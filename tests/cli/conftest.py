import json
import os
import pty
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from billonce.model.clock import read_system_clock
from billonce.model.period import Period
from tests.forked import ForkedProcess

COMMAND = [sys.executable, "-m", "billonce_cli"]


@dataclass
class ProcessResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@contextmanager
def _open_pty():
    keyboard, terminal = pty.openpty()
    try:
        yield keyboard, terminal
    finally:
        os.close(keyboard)
        os.close(terminal)


class Shell:
    """Runs the command in real processes, and searches all that they print for secrets."""

    def __init__(self, directory, env, secrets=()):
        self.directory = directory
        self.env = env
        self.secrets = [*secrets, "vault_key_", "Traceback"]

    def __call__(self, *arguments, **env):
        if any(name.startswith("PYTHON") for name in env):
            # Only an interpreter that is starting reads these.
            with self.start(*arguments, **env) as process:
                return self.finish(process)
        return self.fork("run_cli", *map(str, arguments), **env)

    def fork(self, program, *arguments, **env):
        return self.finish(
            ForkedProcess(program, *arguments, env=self.env | env, directory=self.directory)
        )

    def run_with_tty_input(self, answer, *arguments):
        """Run with a terminal for its input, and type `answer` there."""
        with _open_pty() as (keyboard, terminal):
            os.write(keyboard, f"{answer}\n".encode())
            options = {"env": self.env, "directory": self.directory, "stdin": os.ttyname(terminal)}
            return self.finish(ForkedProcess("run_cli", *arguments, **options))

    @contextmanager
    def start_with_tty(self, *arguments):
        with _open_pty() as (keyboard, terminal), self.start(*arguments, stdin=terminal) as process:
            yield process, keyboard

    @contextmanager
    def start(self, *arguments, stdin=subprocess.DEVNULL, **env):
        with subprocess.Popen(
            [*COMMAND, *arguments],
            env=os.environ | self.env | env,
            cwd=self.directory,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def finish(self, process):
        out, err = process.communicate(timeout=300)
        return self._build_checked_result(process.returncode, out, err)

    def _build_checked_result(self, status, out, err):
        for secret in self.secrets:
            assert secret not in out + err
        return ProcessResult(status, out, err)


@pytest.fixture
def clock():
    """The command reads the real clock, so the environment must too."""
    return read_system_clock


@pytest.fixture
def month():
    return str(Period.from_datetime(read_system_clock()).previous)


@pytest.fixture
def bare(tmp_path):
    """The command with no settings at all."""
    return Shell(tmp_path, {})


@pytest.fixture
def billonce(environment, tmp_path):
    password = environment.url.split(":")[2].partition("@")[0]
    return Shell(
        tmp_path,
        environment.env,
        [environment.stripe.secret_key, environment.montecarlo.token, password],
    )
