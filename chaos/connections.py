"""Real Postgres sessions, lent to the product so that a fault can strike at each statement."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Self

import psycopg2
from psycopg2.extras import NamedTupleCursor
from pydantic import SecretStr

from billonce.db import Connection, connect
from chaos.processes import Killed, Process, get_current_process

# Both schemas are in one database. This marks the URL by which the vault reaches it.
VAULT_MARK = "?application_name=vault"
# If two processes ever wait for each other, the history fails and does not hang. The rest saves
# time: with a few rows, planning a query costs far more than running it.
_SESSION_SETTINGS = """
    SET lock_timeout = '20s'; SET synchronous_commit = off; SET max_parallel_workers_per_gather = 0;
    SET join_collapse_limit = 1; SET from_collapse_limit = 1
"""
_FORGET = "SELECT pg_advisory_unlock_all(); RESET idle_session_timeout; DISCARD TEMP"
_OBJECT = re.compile(r"billonce(?:_vault)?\.(\w+)|(pg_\w*advisory\w*)")


@lru_cache(maxsize=512)
def _describe_statement(statement: str) -> str:
    named = _OBJECT.search(statement)
    return f"{statement.split()[0]} {named[1] or named[2] if named else ''}".strip()


class _Cursor(NamedTupleCursor):
    lease: Lease

    def execute(self, query: Any, vars: Any = None) -> None:
        step = _describe_statement(query) if isinstance(query, str) else "SELECT composed"
        self.lease.execute_step(step, lambda: self._execute(step, query, vars))

    def _execute(self, step: str, query: Any, vars: Any) -> None:
        super().execute(query, vars)
        if "advisory" in step:
            self.lease.holds_lock = "try" in step and self.fetchall()[0][0]
            self.scroll(0, "absolute")


class Lease:
    """What the product takes for a new connection. Closing it does what a disconnect would."""

    def __init__(self, pool: Pool, schema: str) -> None:
        self.owner = get_current_process()
        self.schema = schema
        self.autocommit = True
        self.closed = False
        self.holds_lock = False
        # Its transaction has locks for which another process might wait.
        self.blocks_others = False
        # The next statement takes effect, but its reply is lost.
        self.doomed = False
        # Something that would outlast a transaction: a lock, a setting or a temporary table.
        self._has_state = False
        self._pool = pool
        self._session: Connection | None = None

    def cursor(self, *arguments: Any, **options: Any) -> Any:
        self._require_open()
        if self._session is None:
            self._session = self._pool.acquire_session()
        if self._session.autocommit != self.autocommit:
            self._session.autocommit = self.autocommit
        if arguments or options:
            return self._session.cursor(*arguments, **options)
        cursor = self._session.cursor(cursor_factory=_Cursor)
        cursor.lease = self
        return cursor

    def execute_step(self, step: str, action: Callable[[], object]) -> None:
        self._require_open()
        self._pool.at_boundary(f"{self.schema}: {step}", self)
        self._require_open()
        self._has_state |= "advisory" in step or (self.autocommit and step.startswith("CREATE"))
        if not self.autocommit and step.startswith(("LOCK", "INSERT", "UPDATE", "DELETE", "WITH")):
            self.blocks_others = True
        action()
        if self.doomed:
            self.close()
            self._require_open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            self.execute_step("COMMIT", self._session.commit if self._session else lambda: None)
        elif self._session:
            self._session.rollback()
        self.blocks_others = False

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._pool.leases.remove(self)
        if session := self._session:
            session.rollback()
            session.autocommit = True
            if self._has_state:
                session.cursor().execute(_FORGET)
            self._pool.release_session(session)
        self._session = None

    def _require_open(self) -> None:
        if self.owner and self.owner.dead:
            raise Killed
        if self.closed:
            raise psycopg2.OperationalError("server closed the connection unexpectedly")


class Pool:
    """A new session costs as much as twenty statements, so sessions are used again."""

    def __init__(self, url: str) -> None:
        self.leases: list[Lease] = []
        self.at_boundary: Callable[[str, Lease], object] = lambda step, lease: None
        self._url = SecretStr(url)
        self._idle: list[Connection] = []

    def connect(self, url: SecretStr) -> Lease:
        lease = Lease(self, "vault" if url.get_secret_value().endswith(VAULT_MARK) else "ledger")
        self.leases.append(lease)
        return lease

    def list_leases(self, process: Process) -> list[Lease]:
        return [lease for lease in self.leases if lease.owner is process]

    def acquire_session(self) -> Connection:
        if self._idle:
            return self._idle.pop()
        session = connect(self._url)
        session.cursor().execute(_SESSION_SETTINGS)
        return session

    def release_session(self, session: Connection) -> None:
        self._idle.append(session)

    def close(self) -> None:
        for session in self._idle:
            session.close()
