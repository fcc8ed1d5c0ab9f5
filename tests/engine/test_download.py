"""Fetching CmdStan, from a tiny channel and a proxy on this machine's loopback."""

import asyncio
import hashlib
import io
import json
import os
import ssl
import subprocess
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import psutil
import pytest

import hbstan as hb
from hbstan.engine import build, download, toolchain
from hbstan.engine.condarc import conda_settings

PACKAGE = "cmdstan-2.39.0-0.tar.bz2"


def channel_files():
    """One package, holding CmdStan's makefile and enough noise to arrive in pieces."""
    index = {"name": "cmdstan", "version": "2.39.0", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    contents = {"bin/cmdstan/makefile": b"fetched", "noise": os.urandom(10**6)}
    paths = [{"_path": name, "path_type": "hardlink"} for name in contents]
    contents["info/index.json"] = json.dumps(index).encode()
    contents["info/paths.json"] = json.dumps({"paths": paths, "paths_version": 1}).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2", compresslevel=1) as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    record = index | {"sha256": hashlib.sha256(packed.getvalue()).hexdigest()}
    return {PACKAGE: packed.getvalue(), "repodata.json": json.dumps({"packages": {PACKAGE: record}}).encode()}


class Channel(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        folder, _, name = urlsplit(self.path).path.rpartition("/")
        content = self.server.files.get(name) if folder.endswith("/conda-forge/noarch") else None
        if self.server.stalls_at == "the start":
            self.server.finished.wait()
            return
        self.send_response(404 if content is None else 200)
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        for start in range(0, len(content or b"") * (self.command == "GET"), 50_000):
            if start > 500_000 and self.server.stalls_at == "the middle":
                self.server.finished.wait()
                return
            time.sleep(self.server.pause)
            self.wfile.write(content[start : start + 50_000])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(cache, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Channel) as server:
        server.files, server.requests, server.stalls_at, server.pause = channel_files(), [], None, 0
        server.finished, server.url = threading.Event(), f"http://127.0.0.1:{server.server_port}"
        server.start = threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start
        yield server
        server.finished.set()
        server.shutdown()


def fetched():
    return (toolchain.find_toolchain().cmdstan / "makefile").read_text() == "fetched"


@pytest.mark.parametrize(
    ("condarc", "variables", "channel"),
    [
        ("", {}, "conda-forge"),
        ("channels: [defaults, conda-forge]", {}, "conda-forge"),
        ("channel_alias: https://a.example/conda/", {}, "https://a.example/conda/conda-forge"),
        (
            "channel_alias: https://a.example",
            {"CONDA_CHANNEL_ALIAS": "https://b.example"},
            "https://b.example/conda-forge",
        ),
        ("custom_channels: {conda-forge: 'https://a.example'}", {}, "https://a.example/conda-forge"),
        (
            "channels: ['https://a.example/main', 'https://a.example/conda-forge-remote']",
            {},
            "https://a.example/conda-forge-remote",
        ),
        ("channel_alias: https://a.example/t/${TOKEN}", {"TOKEN": "x"}, "https://a.example/t/x/conda-forge"),
        ("channel_alias: https://a.example", {"HBSTAN_CHANNEL": "file:///mirror"}, "file:///mirror"),
    ],
)
def test_condas_settings_choose_the_channel(condarc, variables, channel, cache, file, monkeypatch):
    file(condarc, ".condarc")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert conda_settings().channel == channel


@pytest.mark.parametrize("condarc", ["channels: [", "just text", "proxy_servers: 3", "remote_read_timeout_secs: soon"])
def test_damaged_settings_are_named(condarc, cache, file):
    file(condarc, ".condarc")
    with pytest.raises(hb.EngineError, match="conda's settings in .*condarc"):
        conda_settings()


def test_a_mirror_is_used_once_even_in_a_notebook(server, cache, file, capsys):
    async def notebook():
        return fetched()

    server.start()
    file(f"channel_alias: {server.url}", ".condarc")
    assert asyncio.run(notebook()) and f"from {server.url}/conda-forge" in capsys.readouterr().err
    server.requests.clear()
    assert fetched() and not server.requests and not (cache / "downloads").exists()


@pytest.mark.parametrize("in_condarc", [True, False])
def test_a_mirror_is_reached_through_a_proxy(in_condarc, server, file, monkeypatch):
    server.start()
    monkeypatch.setenv("HBSTAN_CHANNEL", f"{server.url}/conda-forge")
    if in_condarc:
        file(f"proxy_servers: {{http: '{server.url}'}}", ".condarc")
    else:
        monkeypatch.setenv("HTTP_PROXY", server.url)
    assert fetched() and all(request.startswith("http://") for request in server.requests)  # as only a proxy is asked


@pytest.mark.slow
def test_a_companys_certificate_is_trusted_only_when_named(server, file, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=mirror -days 1"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:false"]
    subprocess.run([*command.split(), *extensions], cwd=tmp_path, capture_output=True, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "own.pem", tmp_path / "key.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.start()
    monkeypatch.setenv("HBSTAN_CHANNEL", f"https://127.0.0.1:{server.server_port}/conda-forge")
    with pytest.raises(hb.EngineError, match="(?s)Could not install.*certificate"):
        fetched()
    file(f"ssl_verify: {tmp_path}/own.pem", ".condarc")
    assert fetched()


@pytest.mark.parametrize("where", ["the start", pytest.param("the middle", marks=pytest.mark.slow)])
def test_a_stall_is_given_up_and_the_next_try_works(where, server, cache, file):
    server.stalls_at = where
    server.start()
    file(f"channel_alias: {server.url}\nremote_read_timeout_secs: 2", ".condarc")
    with pytest.raises(hb.EngineError, match="nothing arrived for 2 seconds.\n.*HTTPS_PROXY.*HBSTAN_CHANNEL"):
        fetched()
    assert not [path for path in cache.iterdir() if path.is_dir()] and not psutil.Process().children()
    server.stalls_at = None
    file(f"channel_alias: {server.url}", ".condarc")
    assert fetched()


@pytest.mark.slow
def test_a_slow_line_is_not_a_stall(server, file):
    server.pause = 0.3  # twice the patience, in all
    server.start()
    file(f"channel_alias: {server.url}\nremote_read_timeout_secs: 3", ".condarc")
    assert fetched()


def test_a_password_is_never_shown(server, cli, monkeypatch):
    server.start()
    monkeypatch.setenv("HBSTAN_CHANNEL", server.url.replace("//", "//me:hidden@") + "/t/hidden/nonesuch")
    status, _, err = cli("setup")
    assert status == 1 and "Could not install" in err and "nonesuch" in err and "hidden" not in err + cli("doctor")[1]


def test_a_full_disk_is_named(cache, monkeypatch):
    monkeypatch.setattr(download, "_failure", lambda *_: "failed to unpack: No space left on device (os error 28)")
    monkeypatch.setenv("HBSTAN_CHANNEL", cache.as_uri())
    with pytest.raises(hb.EngineError, match="disk is full.*HBSTAN_CACHE"):
        fetched()


def test_opting_out_of_the_download(cache, monkeypatch):
    monkeypatch.setenv("HBSTAN_NO_DOWNLOAD", "1")
    with pytest.raises(hb.EngineError, match="HBSTAN_NO_DOWNLOAD.*install_cmdstan"):
        build.executable("grammar")


def test_windows_hears_of_wsl_before_any_download(cache, capsys, monkeypatch):
    def install(package, prefix, *_, **__):
        said.append(capsys.readouterr().err)
        prefix.mkdir()

    said = []
    monkeypatch.setattr(toolchain, "is_windows", lambda: True)
    monkeypatch.setattr(download, "download", install)
    toolchain.find_toolchain()
    assert "WSL" in said[0]
