"""Real processes that start quickly, from a fork server that has preloaded the libraries."""

import os
import sys
import threading
from multiprocessing import get_context
from multiprocessing.connection import wait
from tempfile import NamedTemporaryFile

_TIMEOUT_SECONDS = 300
_CONTEXT = get_context("forkserver")
# An exit status can be read only once, and `Process.start` polls all other child processes.
_EXIT_STATUS_LOCK = threading.Lock()


class ForkedProcess:
    """Calls a function of `tests.programs`, and is used like a `subprocess.Popen`."""

    def __init__(self, program, *arguments, env, directory=".", stdin=os.devnull):
        self.stdout, self.stderr = NamedTemporaryFile("r"), NamedTemporaryFile("r")  # noqa: SIM115
        child_options = (os.environ | env, directory, stdin, self.stdout.name, self.stderr.name)
        self._process = _CONTEXT.Process(
            target=_run_child_program, args=(program, arguments, *child_options)
        )
        with _EXIT_STATUS_LOCK:
            _CONTEXT.set_forkserver_preload(["tests.programs", __name__])
            self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()

    def poll(self):
        with _EXIT_STATUS_LOCK:
            return self._process.exitcode

    @property
    def returncode(self):
        return self.poll()

    def kill(self):
        self._process.kill()

    def wait(self, timeout=_TIMEOUT_SECONDS):
        if not wait([self._process.sentinel], timeout):
            self.kill()
            raise TimeoutError(self.stderr.read())
        return self.poll()

    def communicate(self, timeout=_TIMEOUT_SECONDS):
        self.wait(timeout)
        with self.stdout, self.stderr:
            return self.stdout.read(), self.stderr.read()


def _run_child_program(program, arguments, env, working_directory, stdin, stdout_path, stderr_path):
    from tests import programs

    os.dup2(os.open(stdin, os.O_RDONLY | os.O_NOCTTY), 0)
    sys.stdin = open(0)  # noqa: SIM115
    os.dup2(os.open(stdout_path, os.O_WRONLY), 1)
    os.dup2(os.open(stderr_path, os.O_WRONLY), 2)
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(env)
    sys.exit(getattr(programs, program)(*arguments))
