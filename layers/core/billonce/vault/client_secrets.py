"""Redacts client secrets. With the publishable key, one confirms an intent without the proxy."""

import re

_FIELD = re.compile(rb'("client_secret"\s*:\s*)"(?:[^"\\]|\\.)*"')
_UNDERSCORE = rb"(?:_|%(?:25){0,4}5[Ff]|\\u005[Ff])"
# Matches `pi_..._secret_...` anywhere in a body. It must start a word, or follow an escape
# such as `%3D`: a user's id like `api_top_secret_1` must come back in a payment's tags unchanged.
_SECRET = re.compile(
    rb"(?:(?<![A-Za-z])|(?<=[0-9][A-Fa-f])|(?<=\\[nrt]))(?:pi|seti|src)"
    + _UNDERSCORE
    + rb"\w{1,255}?"
    + _UNDERSCORE
    + rb"secret"
    + _UNDERSCORE
    + rb"\w+"
)
# Prefilter: every secret contains this literal, which is far faster to search for than `_SECRET`.
_SECRET_MARKER = re.compile(rb"secret" + _UNDERSCORE)


def redact_client_secrets(body: bytes) -> bytes:
    """The field becomes null. Inside other text, the secret becomes the word `removed`."""
    body = _FIELD.sub(rb"\1null", body)
    return _SECRET.sub(b"removed", body) if _SECRET_MARKER.search(body) else body
