"""Forwards a port on a second address, such as Docker's bridge, to loopback."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from billonce.model.errors import BadInput


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    # A run's workers all connect at once.
    request_queue_size = 512


@contextmanager
def forward_port(address: str, port: int) -> Iterator[None]:
    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
                response_thread = threading.Thread(
                    target=_copy_stream, args=(upstream, self.request), daemon=True
                )
                response_thread.start()
                _copy_stream(self.request, upstream)
                response_thread.join()

    try:
        server = _Server((address, port), Handler)
    except OSError as error:
        raise BadInput(f"Cannot listen on {address}:{port}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _copy_stream(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
