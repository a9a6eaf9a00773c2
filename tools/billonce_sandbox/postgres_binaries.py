"""Finds an installed Postgres, or installs conda-forge's build into the cache directory."""

import fcntl
import os
import platform
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
lazy import asyncio

lazy import rattler
lazy import requests
lazy from rattler.exceptions import GatewayError, InstallerError, SolverError
lazy from rattler.networking import RetryMiddleware

from billonce.db.migrations import OLDEST_POSTGRES
from billonce.model.errors import BadInput, BillonceError

BUILD_VARIABLE = "BILLONCE_POSTGRES"
CONDA_FORGE_VERSION = 18

_CHANNEL_URL = "https://conda.anaconda.org/conda-forge"
_PROBE_TIMEOUT_SECONDS = 5
_DOWNLOAD_TIMEOUT_SECONDS = 600
_SYSTEM_CACHE_DIRECTORY = Path("/var/cache")
_COMPLETION_MARKER = ".install-complete"
_FILESYSTEM_ROOT = Path("/")
_BIN_DIRECTORY_PATTERNS = (
    "usr/lib/postgresql/*/bin",  # Debian, Ubuntu
    "usr/pgsql-*/bin",  # RHEL
    "opt/homebrew/opt/postgresql*/bin",  # Homebrew on Apple silicon
    "usr/local/opt/postgresql*/bin",  # Homebrew on Intel
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
# By `ID` or `ID_LIKE` in os-release.
_LINUX_INSTALL_COMMANDS = {
    "debian": "apt-get install postgresql",
    "fedora": "dnf install postgresql-server",
    "amzn": "dnf install postgresql17-server",
    "alpine": "apk add postgresql",
    "arch": "pacman -S postgresql",
    "suse": "zypper install postgresql-server",
}


def resolve_bin_directory(minimum_version: int = OLDEST_POSTGRES) -> Path:
    """Return the directory of `postgres`, `initdb` and `pg_ctl`, installing them if necessary.

    `BILLONCE_POSTGRES` selects a build: `conda-forge`, or a bin directory. If it is unset, the
    result is the newest installation whose major version is at least `minimum_version`, or else
    conda-forge's build.
    """
    build = os.environ.get(BUILD_VARIABLE)
    if not build:
        return _find_newest_installation(minimum_version) or _ensure_conda_forge_build()
    if build == "conda-forge":
        return _ensure_conda_forge_build()
    bin_directory = Path(build).resolve()
    if _read_version(bin_directory) < (OLDEST_POSTGRES,):
        raise BadInput(
            f"{BUILD_VARIABLE}={build} must be `conda-forge`, or a directory with postgres, initdb"
            f" and pg_ctl of version {OLDEST_POSTGRES} or later"
            + (" that the user `nobody` can execute." if get_server_credentials() else ".")
        )
    return bin_directory


def get_server_credentials() -> dict[str, Any]:
    """Return `subprocess` arguments that drop root to `nobody`, since Postgres refuses root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _read_version(bin_directory: Path) -> tuple[int, ...]:
    """Return `()` if a binary is missing, or if the server's user cannot execute `postgres`."""
    with suppress(OSError, subprocess.CalledProcessError):
        if all((bin_directory / name).is_file() for name in ("postgres", "initdb", "pg_ctl")):
            output = subprocess.check_output(
                [bin_directory / "postgres", "--version"],
                stderr=subprocess.DEVNULL,
                text=True,
                cwd="/",
                **get_server_credentials(),
            )
            if match := re.search(r"\(PostgreSQL\) (\d+(?:\.\d+)*)", output):
                return tuple(map(int, match[1].split(".")))
    return ()


def _find_newest_installation(minimum_version: int) -> Path | None:
    """Of equal versions, the first in the search order is returned."""
    candidates = [Path(entry) for entry in os.get_exec_path() if entry]
    for pattern in _BIN_DIRECTORY_PATTERNS:
        candidates += _FILESYSTEM_ROOT.glob(pattern)
    if conda_prefix := os.environ.get("CONDA_PREFIX"):
        candidates.append(Path(conda_prefix, "bin"))
    # A directory on PATH may hold symlinks to only some of the binaries.
    directories = dict.fromkeys((path / "postgres").resolve().parent for path in candidates)
    versions = {directory: _read_version(directory) for directory in directories}
    supported = [path for path, version in versions.items() if version >= (minimum_version,)]
    return max(supported, key=versions.__getitem__, default=None)


def _get_cache_directory() -> Path:
    """Return the user's cache directory, or the system's if `nobody` cannot traverse root's.

    The binaries embed the absolute path of their time zone data, so a copy would not work.
    """
    directory = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not directory.is_absolute():
        directory = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    if credentials := get_server_credentials():
        ancestor = next(path for path in (directory, *directory.parents) if path.exists())
        if subprocess.call(["/bin/sh", "-c", 'test -x "$0"', ancestor], cwd="/", **credentials):
            directory = _SYSTEM_CACHE_DIRECTORY
    return directory / "billonce"


def _is_installed(prefix: Path) -> bool:
    return (prefix / _COMPLETION_MARKER).exists() and bool(_read_version(prefix / "bin"))


def _ensure_conda_forge_build() -> Path:
    prefix = _get_cache_directory() / f"postgres-{CONDA_FORGE_VERSION}"
    if _is_installed(prefix):
        return prefix / "bin"
    try:
        with _set_umask(0o022), _lock_prefix(prefix):
            # Another process may have completed the installation while this one was blocked.
            if not _is_installed(prefix):
                _install_into(prefix)
    except (
        OSError,
        GatewayError,
        SolverError,
        InstallerError,
    ) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        selected = f"Unset {BUILD_VARIABLE} and install" if os.getenv(BUILD_VARIABLE) else "Install"
        raise BillonceError(
            f"Could not install Postgres from conda-forge: {reason}. "
            f"{selected} Postgres with `{_get_install_command()}`."
        ) from error
    return prefix / "bin"


@contextmanager
def _set_umask(mask: int) -> Iterator[None]:
    previous_mask = os.umask(mask)
    try:
        yield
    finally:
        os.umask(previous_mask)


@contextmanager
def _lock_prefix(prefix: Path) -> Iterator[None]:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _install_into(prefix: Path) -> None:
    """Install in place, since the prefix cannot be renamed, and write the marker last."""
    _check_channel_reachable()
    print(
        f"Installing Postgres {CONDA_FORGE_VERSION} from conda-forge into {prefix} (160 MB).",
        file=sys.stderr,
        flush=True,
    )
    if prefix.exists():
        (prefix / _COMPLETION_MARKER).unlink(missing_ok=True)
        shutil.rmtree(prefix)
    download_directory = prefix / "downloads"
    asyncio.run(_install_packages(prefix, download_directory))
    shutil.rmtree(download_directory)
    if not _read_version(prefix / "bin"):
        raise OSError(f"{prefix}/bin/postgres cannot be executed")
    (prefix / _COMPLETION_MARKER).touch()


def _check_channel_reachable() -> None:
    """Fail fast when offline: rattler retries, and has one timeout for a whole download."""
    try:
        requests.head(f"{_CHANNEL_URL}/noarch/repodata.json", timeout=_PROBE_TIMEOUT_SECONDS)
    except requests.RequestException as error:
        raise ConnectionError(f"{_CHANNEL_URL} is unreachable ({type(error).__name__})") from error


async def _install_packages(prefix: Path, download_directory: Path) -> None:
    client = rattler.Client([RetryMiddleware()], timeout=_DOWNLOAD_TIMEOUT_SECONDS)
    records = await rattler.solve(
        [_CHANNEL_URL],
        [f"postgresql {CONDA_FORGE_VERSION}.*"],
        gateway=rattler.Gateway(download_directory / "repodata", client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
        channel_relations="disabled",
    )
    await rattler.install(
        records, prefix, download_directory / "packages", client=client, show_progress=False
    )


def _get_install_command() -> str:
    """Return the command that installs Postgres 14 or later with this platform's packager."""
    if platform.system() == "Darwin":
        return f"brew install postgresql@{CONDA_FORGE_VERSION}"
    sudo = "" if os.geteuid() == 0 else "sudo "
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        # The default module stream of these releases is older than 14.
        if release.get("PLATFORM_ID") in ("platform:el8", "platform:el9"):
            return f"{sudo}dnf module install postgresql:16/server"
        for distribution in (release["ID"], *release.get("ID_LIKE", "").split()):
            if distribution in _LINUX_INSTALL_COMMANDS:
                return sudo + _LINUX_INSTALL_COMMANDS[distribution]
    return "conda install --override-channels --channel conda-forge postgresql"
