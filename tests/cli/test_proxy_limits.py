"""`billonce proxy` answers an oversized request that it has not been sent the rest of."""

import socket
from urllib.parse import urlsplit

from benchmarks.testbed import run_proxy_process

START = b"POST /v1/charges HTTP/1.1\r\nHost: proxy\r\n"
CHUNKED = START + b"Transfer-Encoding: chunked\r\n\r\n"
STATUSES = {
    "a large body": (START + b"Content-Length: 300000000\r\n\r\n", 413),
    "a large chunk": (CHUNKED + b"11e1a300\r\n", 413),
    "a chunk's size with no end": (CHUNKED + b"0" * (1024 * 1024 + 256), 413),
    "a chunk with no size": (CHUNKED + b"amount\r\n", 400),
    "a header with no end": (START + b"Cookie: " + b"a" * (64 * 1024 + 256), 413),
    "a path with no end": (b"GET /" + b"a" * (64 * 1024 + 256), 414),
    "small chunks, with no key": (CHUNKED + b"3\r\na=1\r\n0\r\n\r\n", 401),
    "a small body, with no key": (START + b"Content-Length: 3\r\n\r\na=1", 401),
}


def test_an_oversized_request_is_refused_before_it_ends(environment):
    with run_proxy_process(environment.env) as url:
        for name, (request, status) in STATUSES.items():
            with socket.create_connection(("127.0.0.1", urlsplit(url).port), 30) as client:
                client.sendall(request)
                assert client.recv(12) == b"HTTP/1.1 %d" % status, name
