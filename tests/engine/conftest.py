import json
import sys

import pytest

from hbstan import machine
from hbstan.engine import build, programs

FAKE_MAKE = """
import json, os, pathlib, subprocess, sys, time
started = time.time()
exec(os.environ.get("BEFORE_MAKING", ""))
target = pathlib.Path(sys.argv[-1])
target.write_text("#!/bin/sh\\n")
target.chmod(0o755)
with open("calls", "a") as calls:
    print(json.dumps({"arguments": sys.argv[1:], "started": started, "ended": time.time()}), file=calls)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty one, with an empty home, and none of this machine's settings or prebuilt programs."""
    for name in ("CMDSTAN", "MAKE", "HBSTAN_NO_DOWNLOAD", "HBSTAN_CHANNEL", "CONDA_CHANNEL_ALIAS", "CONDA_SSL_VERIFY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HBSTAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("hbstan.engine.condarc._FOLDERS", ["~"])
    monkeypatch.delenv("CONDARC", raising=False)
    monkeypatch.setattr(programs, "prebuilt_folder", lambda: tmp_path / "wheel")
    monkeypatch.setattr(build, "_found", {})
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def script():
    def write(path, text=""):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!{sys.executable} -S\n{text}" if text else "#!/bin/sh\n")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def make_calls(cache, script, tmp_path, monkeypatch):
    """Of a CmdStan whose make writes programs that only start, after running the Python in BEFORE_MAKING."""
    cmdstan = tmp_path / "cmdstan"
    monkeypatch.setenv("MAKE", str(script(cmdstan / "make", FAKE_MAKE)))
    monkeypatch.setenv("CMDSTAN", str(cmdstan))
    (cmdstan / "makefile").write_text("CMDSTAN_VERSION := 2.39.0\n")
    (cmdstan / "calls").touch()
    return lambda: list(map(json.loads, (cmdstan / "calls").read_text().splitlines()))


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Describe an x86-64 machine of 64 cores by its files in /proc and /sys."""

    def forget():
        machine.cores.cache_clear()
        machine.instruction_sets.cache_clear()

    def describe(files):
        for name, text in files.items():
            (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "root" / name).write_text(f"{text}\n")
        forget()

    monkeypatch.setattr(machine, "_ROOT", tmp_path / "root")
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    describe({"proc/self/cgroup": "0::/", "proc/cpuinfo": "flags\t\t: sse2 avx2 fma bmi1 bmi2"})
    yield describe
    forget()
