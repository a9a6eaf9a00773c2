"""Isolate a demo or rehearsal from the user's environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

# These could point to real services. libpq's PGHOSTADDR even overrides a URL's host.
_IGNORED_PREFIXES = ("DATABASE_URL", "STRIPE_", "MCD_", "KEYBRAKE_", "BILLONCE_", "AWS_", "PG")


@contextmanager
def clean_environment() -> Iterator[None]:
    saved_environment = dict(os.environ)
    for name in saved_environment:
        # Settings are case-insensitive, and an HTTP proxy would route requests off the host.
        if name.upper().startswith(_IGNORED_PREFIXES) or name.upper().endswith("_PROXY"):
            del os.environ[name]
    os.environ["no_proxy"] = "*"
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved_environment)
