"""Runs the benchmarks with reduced setup, for smoke tests that measure nothing."""

import gc
import multiprocessing
from contextlib import contextmanager

from benchmarks import __main__ as benchmarks
from benchmarks import product, testbed
from billonce.vault.transports import create_wsgi_application
from billonce_http import serve_wsgi
from billonce_sandbox.postgres import Postgres
from tests.servers import patch_cheroot


class _PremigratedPostgres(Postgres):
    def __enter__(self):
        super().__enter__()
        product.run_command({"DATABASE_URL": self.get_url("template1")}, "migrate")
        return self


@contextmanager
def _serve_proxy_in_process(env):
    """The benchmark `proxy` still starts the command."""
    with (
        product.open_app(env) as app,
        serve_wsgi(create_wsgi_application(app.vault_parts.proxy)) as url,
    ):
        yield url


if __name__ == "__main__":
    patch_cheroot()
    gc.set_threshold(100_000)
    benchmarks.Postgres = _PremigratedPostgres
    testbed.run_proxy_process = _serve_proxy_in_process
    multiprocessing.set_forkserver_preload(["benchmarks.__main__"])
    benchmarks.main()
