"""Reuses a closed connection's session for a later connection, like a connection pooler.

A test opens about forty connections, and opening a session costs more than its queries. A session
with no cached plans is also slow, so a connection acquires a session only on first use, and
acquires the oldest idle one.
"""

import select
import threading
from contextlib import suppress

import psycopg2

_connect = psycopg2.connect
# `DISCARD ALL`, except that the plans of functions and triggers are kept.
_RESET = """
    CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; DEALLOCATE ALL; UNLISTEN *;
    SELECT pg_advisory_unlock_all(); DISCARD TEMP; DISCARD SEQUENCES
"""


class Pooler:
    """For this process's connections to URLs that start with `prefix`, while `is_on`."""

    def __init__(self, prefix):
        self.is_on = True
        self._prefix = prefix
        self._pools = {}
        self._closed_connection = _connect(f"{prefix}postgres")
        self._closed_connection.close()

    def connect(self, url=None, **options):
        if not (self.is_on and url and url.startswith(self._prefix)):
            return _connect(url, **options)
        key = (url, repr(options))
        if key not in self._pools:
            self._pools.setdefault(key, _Pool(url, options))
        return _Lease(self._pools[key], self._closed_connection)

    def list_idle_pids(self, url):
        return [pid for key in self._list_pool_keys(url) for pid in self._pools[key].idle]

    def close_unused_leases(self, url):
        """Close leases that have no session yet, which the server cannot see or terminate."""
        for key in self._list_pool_keys(url):
            self._pools[key].cuts += 1

    def close_idle_sessions(self, url):
        self.close_unused_leases(url)
        for key in self._list_pool_keys(url):
            self._pools.pop(key).close_sessions()

    def _list_pool_keys(self, url):
        return [key for key in list(self._pools) if key[0] == url]


def _is_terminated(idle_session):
    """The server sends an idle session nothing except a termination message."""
    waiting = select.poll()
    waiting.register(idle_session, select.POLLIN)
    return bool(waiting.poll(0))


class _Pool:
    """Opens its first session eagerly, so that an invalid URL fails in `connect`."""

    def __init__(self, url, options):
        self._url, self._options = url, options
        self._idle_lock = threading.Lock()
        self.cuts, self._has_ended = 0, False
        first = _connect(url, **options)
        # Keyed by backend process id.
        self.idle = {first.info.backend_pid: first}

    def acquire_session(self):
        with self._idle_lock:
            while self.idle:
                session = self.idle.pop(min(self.idle))
                if not _is_terminated(session):
                    return session
                session.close()
        return _connect(self._url, **self._options)

    def release_session(self, session):
        with suppress(psycopg2.Error):
            if session.autocommit and not session.info.transaction_status and not self._has_ended:
                session.cursor().execute(_RESET)
                with self._idle_lock:
                    self.idle[session.info.backend_pid] = session
                return
        session.close()

    def close_sessions(self):
        with self._idle_lock:
            self._has_ended = True
            while self.idle:
                self.idle.popitem()[1].close()


class _Lease:
    """After `close` it delegates to a closed connection, so that any later use still fails."""

    def __init__(self, pool, closed_connection):
        vars(self).update(_pool=pool, _cuts=pool.cuts, _closed=closed_connection)
        vars(self).update(_session=None, _settings={})

    @property
    def closed(self):
        return self._session.closed if self._session else 0

    def close(self):
        session, vars(self)["_session"] = self._session, self._closed
        if session and not session.closed:
            self._pool.release_session(session)

    def _ensure_session(self):
        if not self._session:
            is_cut = self._pool.cuts != self._cuts
            vars(self)["_session"] = self._closed if is_cut else self._pool.acquire_session()
            for name, value in ({"autocommit": False} | self._settings).items():
                setattr(self._session, name, value)
        return self._session

    def __getattr__(self, name):
        return getattr(self._ensure_session(), name)

    def __setattr__(self, name, value):
        if self._session:
            setattr(self._session, name, value)
        else:
            self._settings[name] = value

    def __enter__(self):
        self._ensure_session().__enter__()
        return self

    def __exit__(self, *raised):
        return self._session.__exit__(*raised)
