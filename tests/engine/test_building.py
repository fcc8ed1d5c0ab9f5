"""Which program is used, and what a build does when things go wrong. A stand-in for make keeps these quick."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import hbstan as hb
from hbstan.engine import build, toolchain
from hbstan.engine.programs import Program, for_this_processor, program_names
from hbstan.paths import bundled

AVX2 = "flags\t\t: sse2 avx2 fma bmi1 bmi2"
SETUP = "from hbstan.cli.main import main; raise SystemExit(main(['setup']))"


def test_a_prebuilt_program_needs_no_toolchain_and_writes_nothing(cache, script, monkeypatch):
    prebuilt = [script(for_this_processor(name).prebuilt) for name in program_names()]
    monkeypatch.setenv("CMDSTAN", "/some/other/cmdstan")
    monkeypatch.setenv("HBSTAN_NO_DOWNLOAD", "1")
    assert list(map(build.executable, build.build_all())) == prebuilt and not list(cache.iterdir())


@pytest.mark.parametrize("edited", ["grammar.stan", "functions/rising.stanfunctions"])
def test_an_edited_stan_file_is_built(edited, make_calls, script, tmp_path, monkeypatch):
    shutil.copytree(bundled("stan"), tmp_path / "stan")
    monkeypatch.setattr("hbstan.engine.programs.bundled", lambda folder: tmp_path / folder)
    (tmp_path / "stan/grammar.stan").write_text("functions {\n#include functions/rising.stanfunctions\n}\n")
    prebuilt = script(for_this_processor("grammar").prebuilt)
    assert build.executable("grammar") == prebuilt and not make_calls()
    with open(tmp_path / "stan" / edited, "a") as file:
        file.write("// changed\n")
    assert build.executable("grammar") == for_this_processor("grammar").cached and make_calls()


def test_a_prebuilt_program_that_cannot_start_is_built(make_calls, script):
    program = for_this_processor("grammar")
    script(program.prebuilt).chmod(0o644)
    assert build.executable("grammar") == program.cached


@pytest.mark.parametrize(
    ("flags", "avx2"),
    [(AVX2, True), (f"{AVX2} hypervisor ibrs avx512f", True), ("flags : sse2 avx2", False), ("Features : fp", False)],
)
def test_only_the_instructions_in_use_choose_the_form(flags, avx2, system, cache, script):
    forms = {each: Program(bundled("stan") / "softmax.stan", each) for each in (False, True)}
    prebuilt = {each: script(form.prebuilt) for each, form in forms.items()}
    system({"proc/cpuinfo": flags})
    assert prebuilt[True] != prebuilt[False] and build.executable("softmax") == prebuilt[avx2]
    assert for_this_processor("softmax").cached == forms[avx2].cached and not for_this_processor("grammar").avx2


def test_setup_shares_a_header_and_a_main_only_within_a_form(system, make_calls, cache, cli):
    status, out, _ = cli("setup")
    assert status == 0 and out.count("ready: ") == len(program_names())
    calls = [" ".join(call["arguments"]) for call in make_calls()]
    headers = {"-mavx2" in call: call.split()[-1].removesuffix(".gch") for call in calls if call.endswith(".gch")}
    links = [call for call in calls if call.endswith("/program")]
    assert len(links) == len(program_names()) and sum(call.endswith("/main.o") for call in calls) == 1
    for call in links:
        assert f"-include {headers['-mavx2' in call]}" in call and ("CMDSTAN_MAIN_O" in call) == ("-mavx2" in call)
    assert not list(cache.glob("programs/building*")) and cli("setup")[1] == out and len(make_calls()) == len(calls)


@pytest.mark.parametrize(
    ("said", "message"),
    [
        ("fatal error: error writing to program.s: No space left on device", "disk is full.*HBSTAN_CACHE"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "ran out of memory"),
        ("something else", "failed:\nsomething else"),
    ],
)
def test_a_failed_build_names_its_cause(said, message, make_calls, cache, monkeypatch):
    monkeypatch.setenv("BEFORE_MAKING", f"sys.exit({said!r})")
    with pytest.raises(hb.EngineError, match=message):
        build.build_all()
    assert [path.name for path in (cache / "programs").iterdir() if path.suffix != ".lock"] == []


def test_a_cache_that_cannot_be_written_is_named(cache, file, monkeypatch):
    monkeypatch.setenv("HBSTAN_CACHE", str(file("") / "cache"))
    with pytest.raises(hb.EngineError, match="Set HBSTAN_CACHE to a writable folder"):
        build.executable("grammar")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_stopping_setup_stops_the_compilers(number, make_calls, cache, tmp_path, monkeypatch):
    started = tmp_path / "started"
    monkeypatch.setenv("BEFORE_MAKING", f"subprocess.run(['sh', '-c', 'touch {started}; exec sleep 1000'])")
    handler = "default_int_handler" if number == signal.SIGINT else "SIG_DFL"
    code = f"import signal; signal.signal({int(number)}, signal.{handler}); {SETUP}"
    process = psutil.Popen([sys.executable, "-c", code])
    while not started.exists():
        assert process.poll() is None
        time.sleep(0.02)
    descendants = process.children(recursive=True)
    process.send_signal(number)
    assert process.wait(20) == (130 if number == signal.SIGINT else -number)
    alive = psutil.wait_procs(descendants, timeout=0.5)[1]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive) and not list(cache.glob("programs/building*"))


def test_a_moved_toolchain_is_used_where_it_now_is(cache, script, tmp_path, monkeypatch):
    for name in ("hbstan-ready", "bin/make", "bin/x86_64-conda-linux-gnu-c++"):
        script(toolchain.private_prefix() / name)
    monkeypatch.setenv("HBSTAN_CACHE", str(cache.rename(tmp_path / "moved")))
    monkeypatch.setenv("HBSTAN_NO_DOWNLOAD", "1")
    found, prefix = toolchain.find_toolchain(), toolchain.private_prefix()
    assert found.make == f"{prefix}/bin/make" and found.compiler == f"{prefix}/bin/x86_64-conda-linux-gnu-c++"
    assert {f"TBB_INC={prefix}/include", f"TBB_LIB={prefix}/lib"} <= set(found.make_variables)


def test_on_windows_make_the_compiler_and_tbb_are_found(cache, script, monkeypatch):
    monkeypatch.setattr(toolchain, "is_windows", lambda: True)
    prefix = toolchain.private_prefix()
    script(prefix / "hbstan-ready")
    make, compiler = (
        script(prefix / "Library" / name) for name in ("usr/bin/make.exe", "bin/x86_64-w64-mingw32-g++.exe")
    )
    found = toolchain.find_toolchain()
    assert (found.cmdstan, Path(found.make), Path(found.compiler)) == (prefix / "Library/bin/cmdstan", make, compiler)
    program = for_this_processor("grammar")
    script(program.cached, f"import os; assert {str(prefix / 'Library/bin')!r} in os.environ['PATH'].split(':')")
    assert program.find() == program.cached


@pytest.mark.parametrize(("version", "used"), [("2.36.0", False), ("2.38.1", True)])
def test_the_users_cmdstan_is_used_if_recent(version, used, make_calls):
    (Path(os.environ["CMDSTAN"]) / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    assert (toolchain.installed_toolchain() is not None) == used


def test_doctor_describes_a_healthy_installation(system, make_calls, script, cli):
    script(for_this_processor("softmax").prebuilt)
    build.executable("grammar")
    status, out, _ = cli("doctor")
    facts = {name: fact.strip() for name, _, fact in (line.partition("  ") for line in out.splitlines())}
    assert status == 0 and "Nothing is wrong." in facts and facts["CmdStan"] == os.environ["CMDSTAN"]
    assert (facts["softmax"], facts["grammar"]) == ("prebuilt for AVX2", "built, in the cache")
    assert facts["neural"].startswith("to be built") and len(make_calls()) == 2


def test_doctor_names_each_problem(system, cache, script, file, cli, tmp_path, monkeypatch):
    system({"sys/fs/cgroup/memory.max": 10**9})
    script(for_this_processor("grammar").prebuilt, "raise SystemExit('libtbb.so is missing')")
    for name, value in {"HBSTAN_CACHE": file("") / "cache", "HBSTAN_NO_DOWNLOAD": 1, "CMDSTAN": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    status, out, _ = cli("doctor")
    problems = [line for line in out.splitlines() if line.startswith("Problem: ")]
    assert status == 1 and f"{tmp_path}, as it has no makefile" in out
    for problem, words in zip(problems, ["libtbb.so", "cannot be written", "GB of memory", "forbids"], strict=True):
        assert words in problem
    for name in program_names():
        script(for_this_processor(name).prebuilt)
    assert cli("doctor")[0] == 0  # as nothing is left to build


@pytest.mark.slow
def test_a_real_build_survives_being_killed_shared_and_moved(tmp_path, programs):
    installed, source = toolchain.private_prefix(), tmp_path / "small.stan"
    source.write_text("parameters { real x; } model { x ~ std_normal(); }")
    (tmp_path / "old").mkdir()
    if installed.exists():
        (tmp_path / "old" / installed.name).symlink_to(installed)

    def start(cache):
        code = f"import pathlib, hbstan.engine.build as b; print(b.executable(pathlib.Path({str(source)!r})))"
        environment = os.environ | {"HBSTAN_CACHE": str(tmp_path / cache), "CMDSTAN": "none"}
        return psutil.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, text=True)

    killed = start("old")
    while not list(tmp_path.glob("old/programs/building*/*.s")):
        assert killed.poll() is None
        time.sleep(0.05)
    for process in [killed, *killed.children(recursive=True)]:
        process.kill()
    killed.communicate()
    (built,) = {Path(process.communicate()[0].strip()) for process in [start("old"), start("old")]}
    assert not list(tmp_path.glob("old/programs/building*"))
    when = built.stat().st_mtime
    (tmp_path / "old").rename(tmp_path / "new")
    moved = Path(start("new").communicate()[0].strip())
    assert moved.stat().st_mtime == when
    assert f"libtbb.so.12 => {tmp_path}/new/" in subprocess.check_output(["ldd", moved], text=True)
