"""Serve a WSGI application from background threads.

With `max_body_bytes`, a larger body or an oversized header is refused without being read.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from wsgiref.types import WSGIApplication

from cheroot import wsgi
from cheroot.errors import MaxSizeExceeded
from cheroot.server import ChunkedRFile, HTTPConnection, HTTPRequest, SizeCheckWrapper

from billonce.model.errors import BadInput

_MAX_HEADER_BYTES = 64 * 1024


class _Request(HTTPRequest):
    def respond(self) -> None:
        limit = self.server.max_request_body_size
        if not (limit and self.chunked_read):
            super().respond()
            return
        # cheroot reads a chunk's size line unbounded, and returns 500 for an oversized chunk.
        self.close_connection = True
        body = ChunkedRFile(SizeCheckWrapper(self.conn.rfile, limit), limit)
        try:
            content = body.read(limit + 1)
        except MaxSizeExceeded, OSError:
            self.simple_response("413 Request Entity Too Large")
        except ValueError:
            self.simple_response("400 Bad Request")
        else:
            self.rfile = BytesIO(content)
            self.server.gateway(self).respond()
            self.ensure_headers_sent()


class _Connection(HTTPConnection):
    RequestHandlerClass = _Request

    def close(self) -> None:
        # Otherwise the garbage collector flushes to a disconnected client and prints a traceback.
        with suppress(OSError):
            self.wfile.close()
        super().close()


@contextmanager
def serve_wsgi(
    application: WSGIApplication,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    threads: int = 128,
    max_body_bytes: int = 0,
) -> Iterator[str]:
    """Yield the server's URL. A slow request holds one of its threads."""
    server = wsgi.Server((host, port), application, numthreads=threads, request_queue_size=512)
    server.ConnectionClass = _Connection
    # Every worker of a run keeps its connection between payments.
    server.keep_alive_conn_limit = 4 * threads
    server.timeout = 120
    if max_body_bytes:
        server.max_request_body_size = max_body_bytes
        server.max_request_header_size = _MAX_HEADER_BYTES
    server.expiration_interval = 0.05
    try:
        server.prepare()
    except OSError as error:
        raise BadInput(f"Cannot listen on {host}:{port}: {error}") from None
    thread = threading.Thread(target=server.serve, daemon=True)
    thread.start()
    try:
        yield f"http://{host}:{server.bind_addr[1]}"
    finally:
        server.stop()
        thread.join()
