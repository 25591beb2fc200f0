"""Fetching through a company's mirror and proxy, and without a network. Both are servers of the test's own."""

import asyncio
import io
import json
import os
import shutil
import socket
import ssl
import subprocess
import tarfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import rattler
from rattler.index import index_fs

from support import tracetool
from systems import IS_WINDOWS
from tracetool import TracetoolError, toolchain
from tracetool.condarc import read_settings

HERE = str(rattler.Subdir.current())


def make_package(channel, platform, name, depends=()):
    index = {"name": name, "version": "1.0", "build": "0", "build_number": 0, "subdir": platform, "timestamp": 1 << 40}
    files = {
        "info/index.json": json.dumps(index | {"depends": list(depends)}),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": [{"_path": name, "path_type": "hardlink"}]}),
        name: f"{name} for {platform}",
    }
    (channel / platform).mkdir(parents=True, exist_ok=True)
    with tarfile.open(channel / platform / f"{name}-1.0-0.tar.bz2", "w:bz2") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """A folder with a conda-forge in it, whose `tool` needs `library`."""
    root = tmp_path_factory.mktemp("mirror")
    for platform in {HERE, "win-64", "linux-aarch64"}:
        make_package(root / "conda-forge", platform, "library")
        make_package(root / "conda-forge", platform, "tool", ["library"])
    asyncio.run(index_fs(root / "conda-forge", write_shards=False))
    return root


@contextmanager
def serving(folder, tls=None):
    """Gives an address, and the requests so far. It also answers as a proxy would, from the same folder."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            requests.append(path)
            return super().translate_path(urlsplit(path).path)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


@pytest.fixture
def nobody():
    """An address at which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def condarc(tmp_path, monkeypatch):
    for name in [each for each in os.environ if each.upper().startswith(("CONDA", "MAMBA")) or "PROXY" in each.upper()]:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("TRACETOOL_CACHE", str(tmp_path / "the cache é"))
    return tmp_path / ".condarc"


def installs():
    return (toolchain.install("tool=1.0") / "library").read_text() == f"library for {HERE}"


@pytest.mark.parametrize(
    "settings",
    [
        "channel_alias: MIRROR",
        "custom_channels: {conda-forge: MIRROR/}",
        "channels: [defaults, MIRROR/conda-forge]",
        "mirrored_channels: {conda-forge: [MIRROR/gone, MIRROR/conda-forge]}",
    ],
)
def test_a_mirror(mirror, condarc, settings):
    with serving(mirror) as (address, _):
        condarc.write_text(settings.replace("MIRROR", address))
        assert toolchain.released_versions(["tool"]) == ["1.0"]
        assert installs()


@pytest.mark.parametrize("named_by", ["condarc", "variable"])
def test_a_proxy(mirror, condarc, nobody, monkeypatch, named_by):
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", nobody)
    with serving(mirror) as (proxy, requests):
        if named_by == "condarc":
            condarc.write_text(f"proxy_servers: {{http: {proxy}}}")
        else:
            monkeypatch.setenv("HTTP_PROXY", proxy)
        assert installs()
    assert f"{nobody}/conda-forge/{HERE}/tool-1.0-0.tar.bz2" in requests


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_company_s_certificate(mirror, condarc, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mirror -days 1"
    request += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    before = dict(os.environ)
    with serving(mirror, tls) as (address, _):
        condarc.write_text(f"channel_alias: {address}")
        with pytest.raises(TracetoolError, match="cannot fetch"):
            installs()
        condarc.write_text(f"channel_alias: {address}\nssl_verify: {certificate}")
        if IS_WINDOWS:
            with pytest.raises(TracetoolError, match="add them to Windows's certificate store"):
                installs()
        else:
            assert installs()
    assert os.environ == before


def test_the_offline_error_s_own_advice_works(mirror, condarc, nobody, tmp_path):
    condarc.write_text(f"channel_alias: {nobody.replace('//', '//me:secret@')}/t/secret")
    with pytest.raises(TracetoolError, match="is the network up") as caught:
        installs()
    message = str(caught.value)
    assert "secret" not in message

    command = message.partition("`tracetool ")[2].partition("`")[0].split()
    connected = {"CONDA_CHANNEL_ALIAS": mirror.as_uri(), "TRACETOOL_CACHE": str(tmp_path / "other machine")}
    assert tracetool(*command, env=connected, cwd=tmp_path).returncode == 0
    shutil.move(tmp_path / "offline", message.partition("`offline` into ")[2])
    assert installs()


def test_downloads_for_another_platform(mirror, condarc, tmp_path):
    condarc.write_text(f"channel_alias: {mirror.as_uri()}")
    done = tracetool("drivers", "download", "--json", "--platform", "linux-aarch64", "-o", tmp_path / "files", "tool")
    expected = {str(tmp_path / f"files/linux-aarch64/{name}-1.0-0.tar.bz2") for name in ("tool", "library")}
    assert set(json.loads(done.stdout)["files"]) == expected and all(map(os.path.isfile, expected))


def test_later_files_and_variables_override(condarc, tmp_path, monkeypatch):
    (tmp_path / ".conda").mkdir()
    (tmp_path / ".conda/condarc").write_text("proxy_servers: {http: first, https: first}\nssl_verify: false")
    condarc.write_text("proxy_servers: {https: second}\noffline: true")
    settings = read_settings("conda-forge")
    assert (settings.proxies, settings.ssl_verify) == ({"http": "first", "https": "second"}, False)
    with pytest.raises(TracetoolError, match="say `offline`"):
        installs()
    monkeypatch.setenv("CONDA_SSL_VERIFY", "true")
    assert read_settings("conda-forge").ssl_verify is True


@pytest.mark.parametrize("text", ["proxy_servers: {http: [secret", "- secret", "proxy_servers: secret"])
def test_damaged_settings_are_named(condarc, text):
    condarc.write_text(text)
    with pytest.raises(TracetoolError, match=r"\.condarc") as caught:
        installs()
    assert "secret" not in str(caught.value)
