"""An advisory lock that expires when the process that holds it exits or hangs."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import psycopg2
from pydantic import SecretStr

from billonce.db import Connection, connect, translate_database_errors

_HEARTBEAT_SECONDS = 1
# `idle_session_timeout`: Postgres ends the holder's session after this long without a heartbeat.
LAPSE_SECONDS = 60


def compute_lock_key(name: str) -> int:
    """Hash `name` deterministically. `hash()` differs between processes."""
    digest = hashlib.sha256(f"billonce:{name}".encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


class HeldLock:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._send_heartbeats, daemon=True)
        self.lost = False
        self._heartbeat.start()

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        # Closing the connection unlocks asynchronously, which could race with the next run.
        with suppress(psycopg2.Error):
            self._connection.cursor().execute("SELECT pg_advisory_unlock_all()")

    def _send_heartbeats(self) -> None:
        try:
            while not self._released.wait(_HEARTBEAT_SECONDS):
                self._connection.cursor().execute("SELECT 1")
        except psycopg2.Error:
            self.lost = True


@contextmanager
def try_lock(url: SecretStr, name: str) -> Iterator[HeldLock | None]:
    """Hold the lock on a dedicated connection. Yields `None` if another session holds it."""
    with closing(connect(url)) as connection:
        with translate_database_errors(), connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_try_advisory_lock(%s), set_config('idle_session_timeout', %s, false)",
                [compute_lock_key(name), f"{LAPSE_SECONDS}s"],
            )
            acquired = cursor.fetchall()[0][0]
        if not acquired:
            yield None
            return
        lock = HeldLock(connection)
        try:
            yield lock
        finally:
            lock.release()
