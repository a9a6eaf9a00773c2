"""Discovery and installation, with stub binaries and a conda channel on loopback."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import tarfile
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import pytest

from billonce.model.errors import BadInput, BillonceError
from billonce_sandbox import postgres_binaries
from billonce_sandbox.postgres import find_free_port
from billonce_sandbox.postgres_binaries import BUILD_VARIABLE, resolve_bin_directory

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root drops to `nobody`")
BINARY_NAMES = ("postgres", "initdb", "pg_ctl")
PACKAGE_FILENAME = "postgresql-18.1-0.tar.bz2"


def create_stub_binaries(bin_directory, version):
    bin_directory.mkdir(parents=True)
    for name in BINARY_NAMES:
        (bin_directory / name).write_text(f"#!/bin/sh\necho '{name} (PostgreSQL) {version}'\n")
        (bin_directory / name).chmod(0o755)
    return bin_directory


@pytest.fixture
def root(monkeypatch):
    """An empty filesystem root with no network. Unlike `tmp_path`, `nobody` can read it."""
    with TemporaryDirectory() as name, postgres_binaries._set_umask(0o022):
        root = Path(name).resolve()
        root.chmod(0o755)
        monkeypatch.delenv(BUILD_VARIABLE, raising=False)
        monkeypatch.setenv("PATH", str(root / "bin"))
        monkeypatch.setenv("CONDA_PREFIX", str(root / "conda"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(postgres_binaries, "_FILESYSTEM_ROOT", root)
        monkeypatch.setattr(postgres_binaries, "_SYSTEM_CACHE_DIRECTORY", root / "var/cache")
        monkeypatch.setattr(
            postgres_binaries, "_CHANNEL_URL", f"http://127.0.0.1:{find_free_port()}/c"
        )
        yield root


class ChannelHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.endswith(PACKAGE_FILENAME):
            self.server.download_count += 1
            self.server.download_started.set()
            self.server.download_allowed.wait()
        super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def channel(root, tmp_path, monkeypatch):
    """Serves one package, `postgresql` 18.1."""
    record = {"name": "postgresql", "version": "18.1", "build": "0", "build_number": 0}
    record |= {"depends": [], "subdir": "noarch", "noarch": "generic"}
    source = create_stub_binaries(tmp_path / "source/bin", "18.1").parent
    (source / "info").mkdir()
    (source / "info/index.json").write_text(json.dumps(record))
    (source / "info/files").write_text("".join(f"bin/{name}\n" for name in BINARY_NAMES))
    package = tmp_path / "channel/noarch" / PACKAGE_FILENAME
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for name in ("info", "bin"):
            archive.add(source / name, name)
    record["sha256"] = hashlib.sha256(package.read_bytes()).hexdigest()
    package.with_name("repodata.json").write_text(json.dumps({"packages": {package.name: record}}))

    handler = partial(ChannelHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/channel"
        server.package, server.download_count = package, 0
        server.download_started, server.download_allowed = Event(), Event()
        server.download_allowed.set()
        monkeypatch.setattr(postgres_binaries, "_CHANNEL_URL", server.url)
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.download_allowed.set()
        server.shutdown()


def start_installer(channel):
    script = (
        "from billonce_sandbox import postgres_binaries\n"
        f"postgres_binaries._CHANNEL_URL = {channel.url!r}\n"
        "print('ready', flush=True)\n"
        "print(postgres_binaries.resolve_bin_directory())"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", script],
        env=os.environ | {BUILD_VARIABLE: "conda-forge"},
        stdout=subprocess.PIPE,
        text=True,
    )
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize(
    "location",
    [
        "bin",
        "usr/lib/postgresql/16/bin",
        "usr/pgsql-16/bin",
        "opt/homebrew/opt/postgresql@16/bin",
        "usr/local/opt/postgresql@16/bin",
        "home/linuxbrew/.linuxbrew/opt/postgresql@16/bin",
        "Applications/Postgres.app/Contents/Versions/16/bin",
        "conda/bin",
    ],
)
def test_installation_is_found(root, location):
    expected = create_stub_binaries(root / location, "16.4 (Vendor 16.4-1)")
    assert resolve_bin_directory() == expected


def test_symlink_on_path_is_resolved(root):
    expected = create_stub_binaries(root / "custom/bin", "19beta1")
    (root / "bin").mkdir()
    (root / "bin/postgres").symlink_to(expected / "postgres")
    assert resolve_bin_directory() == expected


def test_newest_working_installation_is_selected(root):
    create_stub_binaries(root / "bin", "17.9")
    create_stub_binaries(root / "usr/lib/postgresql/9.6/bin", "9.6.24")
    expected = create_stub_binaries(root / "usr/lib/postgresql/17/bin", "17.10")
    (create_stub_binaries(root / "usr/pgsql-18/bin", "18.1") / "initdb").unlink()
    (create_stub_binaries(root / "conda/bin", "18.1") / "postgres").write_text("#!/bin/sh\nexit 1")
    assert resolve_bin_directory() == expected


def test_variable_selects_a_directory(root, monkeypatch):
    create_stub_binaries(root / "bin", "18.1")
    expected = create_stub_binaries(root / "custom/bin", "14.0")
    monkeypatch.setenv(BUILD_VARIABLE, str(expected))
    assert resolve_bin_directory() == expected


@pytest.mark.parametrize("location", ["missing", "bin"])
def test_variable_rejects_a_missing_or_unsupported_build(root, monkeypatch, location):
    create_stub_binaries(root / "bin", "13.20")
    monkeypatch.setenv(BUILD_VARIABLE, str(root / location))
    with pytest.raises(BadInput, match=r"BILLONCE_POSTGRES=.* version 14 or later"):
        resolve_bin_directory()


def test_build_is_installed_once_and_reported_on_stderr(root, channel, capsys):
    create_stub_binaries(root / "bin", "13.20")
    prefix = root / "cache/billonce/postgres-18"
    assert resolve_bin_directory() == prefix / "bin"
    message = f"Installing Postgres 18 from conda-forge into {prefix} (160 MB).\n"
    assert capsys.readouterr() == ("", message)
    assert resolve_bin_directory() == prefix / "bin"
    assert capsys.readouterr() == ("", "")
    assert channel.download_count == 1


def test_installation_precedes_the_cache_unless_it_is_excluded(root, channel, monkeypatch):
    installed = create_stub_binaries(root / "bin", "15.1")
    cached = root / "cache/billonce/postgres-18/bin"
    assert resolve_bin_directory(minimum_version=16) == cached
    assert resolve_bin_directory() == installed
    monkeypatch.setenv(BUILD_VARIABLE, "conda-forge")
    assert resolve_bin_directory() == cached


def test_concurrent_processes_download_once(root, channel):
    channel.download_allowed.clear()
    processes = [start_installer(channel) for _ in range(3)]
    channel.download_allowed.set()
    outputs = {process.communicate()[0] for process in processes}
    assert outputs == {f"{root}/cache/billonce/postgres-18/bin\n"}
    assert channel.download_count == 1


def test_interrupted_installation_is_repeated(root, channel):
    channel.download_allowed.clear()
    with start_installer(channel) as process:
        download_started = channel.download_started.wait(60)
        process.kill()
    assert download_started
    # As if the process had linked the binaries, but not the rest of the package.
    bin_directory = create_stub_binaries(root / "cache/billonce/postgres-18/bin", "18.0")
    channel.download_allowed.set()
    assert resolve_bin_directory() == bin_directory
    assert "18.1" in (bin_directory / "postgres").read_text()


def test_deleted_binary_is_reinstalled(channel):
    initdb = resolve_bin_directory() / "initdb"
    initdb.unlink()
    resolve_bin_directory()
    assert initdb.exists()


@requires_root
def test_root_uses_the_system_cache_if_nobody_cannot_read_its_own(root, channel):
    (root / "cache").mkdir(mode=0o700)
    create_stub_binaries(root / "conda/bin", "18.1").parent.chmod(0o700)
    with postgres_binaries._set_umask(0o077):
        assert resolve_bin_directory() == root / "var/cache/billonce/postgres-18/bin"
    assert (root / "cache").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("filename", [PACKAGE_FILENAME, "repodata.json"])
def test_failed_download_gives_the_install_command(channel, filename):
    channel.package.with_name(filename).unlink()
    with pytest.raises(BillonceError, match=r"Could not install .* Install Postgres with `"):
        resolve_bin_directory()


@pytest.mark.parametrize(
    ("system", "release", "expected"),
    [
        ("Darwin", {}, "brew install postgresql@18"),
        ("Linux", {"ID": "ubuntu", "ID_LIKE": "debian"}, "apt-get install postgresql"),
        ("Linux", {"ID": "amzn", "ID_LIKE": "fedora"}, "dnf install postgresql17-server"),
        ("Linux", {"ID": "rocky", "PLATFORM_ID": "platform:el9"}, "postgresql:16/server"),
        ("Linux", {"ID": "unknown"}, "conda-forge postgresql"),
    ],
)
def test_offline_error_gives_the_platform_command(root, monkeypatch, system, release, expected):
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: release)
    with pytest.raises(BillonceError, match=rf"unreachable .* with `[^`]*{expected}`\.$"):
        resolve_bin_directory()


def test_unresponsive_channel_times_out(root, monkeypatch):
    monkeypatch.setattr(postgres_binaries, "_PROBE_TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/channel"
        monkeypatch.setattr(postgres_binaries, "_CHANNEL_URL", url)
        start_time = time.monotonic()
        with pytest.raises(BillonceError, match="ReadTimeout"):
            resolve_bin_directory()
    assert time.monotonic() - start_time < 30


@pytest.mark.parametrize("command", ["demo", "sandbox", "rehearse"])
def test_command_reads_the_variable(root, command):
    result = subprocess.run(
        [Path(sys.executable).with_name("billonce"), command],
        env=os.environ | {BUILD_VARIABLE: str(root / "missing"), "STRIPE_SECRET_KEY": "sk_test_x"},
        cwd=root,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 2
    assert f"{BUILD_VARIABLE}=" in result.stderr
