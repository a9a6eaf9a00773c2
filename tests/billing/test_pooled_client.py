"""Only the gateway may decide to send a request again, or elsewhere."""

from contextlib import closing

import pytest
import stripe

from billonce.services.stripe.pooled_client import PooledClient
from billonce_http import serve_wsgi


@pytest.fixture
def server():
    paths = []

    def handle_request(environ, start_response):
        paths.append(environ["PATH_INFO"])
        if environ["PATH_INFO"] == "/dropped":
            raise ConnectionResetError
        start_response("307 Temporary Redirect", [("Location", "/other"), ("Content-Length", "0")])
        return [b""]

    with serve_wsgi(handle_request, threads=2) as url, closing(PooledClient()) as client:
        yield client, url, paths


def test_a_redirect_is_not_followed(server):
    client, url, paths = server
    _, status, headers = client.request("post", f"{url}/moved", {}, "amount=1")
    assert (status, headers["location"], paths) == (307, "/other", ["/moved"])


def test_a_request_with_no_reply_is_sent_once(server):
    client, url, paths = server
    with pytest.raises(stripe.APIConnectionError):
        client.request("get", f"{url}/dropped", {})
    assert paths == ["/dropped"]


def test_a_url_with_no_scheme_is_not_taken_for_plain_http(server):
    client, url, paths = server
    with pytest.raises(stripe.APIConnectionError, match="must begin with"):
        client.request("get", url.removeprefix("http://"), {})
    assert paths == []


def test_an_error_does_not_quote_the_key(server):
    client, url, _ = server
    with pytest.raises(stripe.APIConnectionError) as raised:
        client.request("get", url, {"Authorization": "Bearer vault_key_abc\n"})
    assert "vault_key_abc" not in str(raised.value)
