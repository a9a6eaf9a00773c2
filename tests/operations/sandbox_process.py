"""`billonce sandbox` as a real process."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Linux has all of 127/8 on loopback, so this stands in for Docker's bridge.
BRIDGE = "127.0.0.2"


class Sandbox:
    def __init__(self, process, directory):
        self.process = process
        self.env_file = directory / ".aws-sam/sandbox/env.json"
        self.greeting = self.read_until("Ready.")

    @property
    def env_vars(self):
        return json.loads(self.env_file.read_text())

    def read_until(self, start):
        lines = []
        for line in self.process.stdout:
            lines.append(line.strip())
            if lines[-1].startswith(start):
                return lines
        raise AssertionError(f"The sandbox ended before {start!r}: {lines}")

    def send_newline(self):
        print(file=self.process.stdin, flush=True)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        last_words = self.process.stdout.read()
        assert self.process.wait() == 0, last_words
        return last_words


@contextmanager
def start_sandbox(directory, *options, **variables):
    with subprocess.Popen(
        [sys.executable, "-m", "billonce_cli", "sandbox", *options],
        cwd=directory,
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield Sandbox(process, directory)
        finally:
            process.kill()
