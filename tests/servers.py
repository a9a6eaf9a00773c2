"""Makes cheroot's servers quick to start and stop, since a test has several."""

import socket
import threading

from cheroot import connections
from cheroot.workers import threadpool


class _OnDemandThreadPool(threadpool.ThreadPool):
    """Starts threads on demand, up to `min`, for the same concurrency as cheroot's pool."""

    def start(self):
        pass

    def put(self, connection):
        if connection.last_used is None and len(self._threads) < self.min:
            self._threads.append(self._spawn_worker())
        super().put(connection)


class _InterruptibleConnectionManager(connections.ConnectionManager):
    """Wakes the selector on `stop`. cheroot's own manager polls for the stop request."""

    def __init__(self, server):
        super().__init__(server)
        self._running = threading.Lock()

    def run(self, expiration_interval):
        with self._running:
            super().run(expiration_interval=10)

    def stop(self):
        self._stop_requested = True
        with socket.create_connection(self.server.bind_addr), self._running:
            pass

    def _from_server_socket(self, server_socket):
        return None if self._stop_requested else super()._from_server_socket(server_socket)


def patch_cheroot():
    threadpool.ThreadPool = _OnDemandThreadPool
    connections.ConnectionManager = _InterruptibleConnectionManager
