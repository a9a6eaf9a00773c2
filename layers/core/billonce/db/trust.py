"""The TLS options of a connection, where the user has set none.

`sslmode` defaults to `verify-full`, except on loopback or a Unix socket. The trusted authorities
are each `.pem` file in `certificates/`, and the public ones. `amazon-rds.pem` is AWS's own
bundle, unchanged from its package awslabs.postgres-mcp-server. `make rds-certificates` fetches it.
"""

import os
from collections.abc import Mapping
from functools import cache
from itertools import zip_longest
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

import certifi

from billonce.model.hosts import is_loopback

CERTIFICATES = Path(__file__).with_name("certificates")


def get_tls_options(address: Mapping[str, str]) -> dict[str, str]:
    """Return the libpq keywords to add to `address`."""
    mode = address.get("sslmode") or os.environ.get("PGSSLMODE")
    options = {}
    if not mode and not _is_local_address(address):
        mode = options["sslmode"] = "verify-full"
    root_certificate = address.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    # Unlike `Path.expanduser`, these do not raise for a user with no home directory.
    has_default_certificate = os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))  # noqa: PTH110, PTH111
    # Not for `verify-ca`, which checks no name and so would accept any public certificate.
    if mode == "verify-full" and not (root_certificate or has_default_certificate):
        options["sslrootcert"] = _create_ca_bundle(CERTIFICATES).name
    return options


def _is_local_address(address: Mapping[str, str]) -> bool:
    """Whether every server that libpq may try is on loopback or a Unix socket."""
    # A service file may set `host` or `hostaddr`.
    if address.get("service") or os.environ.get("PGSERVICE"):
        return False
    hosts = address.get("host", os.environ.get("PGHOST", "")).split(",")
    ip_addresses = address.get("hostaddr", os.environ.get("PGHOSTADDR", "")).split(",")
    # `hostaddr` takes precedence over `host`. With neither, libpq uses its default socket.
    targets = (ip or host for host, ip in zip_longest(hosts, ip_addresses, fillvalue=""))
    return all(not each or each.startswith(("/", "@")) or is_loopback(each) for each in targets)


@cache
def _create_ca_bundle(certificate_directory: Path) -> IO[bytes]:
    """Concatenate the CA certificates, as libpq takes one file. It lasts until process exit."""
    bundle = NamedTemporaryFile(prefix="billonce-", suffix=".pem")  # noqa: SIM115
    for path in (*sorted(certificate_directory.glob("*.pem")), Path(certifi.where())):
        bundle.write(path.read_bytes() + b"\n")
    bundle.flush()
    return bundle
