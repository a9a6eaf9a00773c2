"""A hosted Postgres's own rule, as a relay on loopback in front of a real server."""

import socket
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

_REFUSE_HASH = (
    "DO $$ BEGIN RAISE internal_error USING MESSAGE = 'Received HTTP code 400 from control plane:"
    ' {"error":"Neon only supports being given plaintext passwords"}\'; END $$'
)


class PostgresRelay(socketserver.StreamRequestHandler):
    """Passes everything on, but for TLS."""

    def handle(self):
        with suppress(OSError, struct.error):
            # A request for encryption has four bytes.
            while len(startup := self._read_body()) == 4:
                self.wfile.write(b"N")
            if startup := self.accept_startup(startup):
                self._forward_requests(startup)

    def accept_startup(self, startup):
        return startup

    def rewrite(self, query):
        return query

    def _read_body(self):
        return self.rfile.read(struct.unpack("!I", self.rfile.read(4))[0] - 4)

    def _forward_requests(self, startup):
        with socket.create_connection(("127.0.0.1", self.server.behind)) as server:
            threading.Thread(target=self._forward_responses, args=[server], daemon=True).start()
            server.sendall(_prepend_length(startup))
            while kind := self.rfile.read(1):
                body = self._read_body()
                server.sendall(kind + _prepend_length(self.rewrite(body) if kind == b"Q" else body))

    def _forward_responses(self, server):
        with suppress(OSError):
            while data := server.recv(65536):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_WR)


class Neon(PostgresRelay):
    """Refuses a hashed password, and only when its transaction commits."""

    saw_hash = False

    def rewrite(self, query):
        self.saw_hash |= b"PASSWORD 'SCRAM-SHA-256$" in query
        if self.saw_hash and query == b"COMMIT\0":
            self.saw_hash = False
            return f"ROLLBACK; {_REFUSE_HASH}\0".encode()
        return query


class Supabase(PostgresRelay):
    """Knows a user only as ROLE.PROJECT-REF."""

    SUFFIX = ".abcdefghijklmnopqrst"

    def accept_startup(self, startup):
        ending = self.SUFFIX.encode() + b"\0"
        if ending in startup:
            return startup.replace(ending, b"\0")
        self.wfile.write(b"E" + _prepend_length(b"SFATAL\0CXX000\0MTenant or user not found\0\0"))
        return None


class PausedAurora(PostgresRelay):
    """Answers nobody for the first three seconds."""

    def accept_startup(self, startup):
        time.sleep(max(0, self.server.started + 3 - time.monotonic()))
        return startup


def _prepend_length(body):
    return struct.pack("!I", len(body) + 4) + body


@contextmanager
def serve_relay(host, port):
    """Yields the port on which `host` stands in front of the server on `port`."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), host) as server:
        server.daemon_threads, server.behind, server.started = True, port, time.monotonic()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
