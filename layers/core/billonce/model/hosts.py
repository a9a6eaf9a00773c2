"""Which hosts may be reached without TLS. No function here resolves a name."""

from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

# A container reaches its host by this name, or by the private address of a bridge.
_DOCKER_HOST = "host.docker.internal"
_PRIVATE_NETWORKS = tuple(map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_local(host: str) -> bool:
    """Whether `host` is loopback, a private IPv4 address or Docker's name for its host."""
    try:
        address = ip_address(host)
    except ValueError:
        return is_loopback(host) or host.lower() == _DOCKER_HOST
    return address.is_loopback or any(address in network for network in _PRIVATE_NETWORKS)


def is_https_or_local(url: str) -> bool:
    """Whether a credential may be sent to `url`."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    # HTTP clients end the host at a backslash, and `urlsplit` does not.
    is_plain_http = parts.scheme == "http" and "\\" not in parts.netloc
    return parts.scheme == "https" or (is_plain_http and is_local(parts.hostname or ""))
