import errno
import gc
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from fitted import CASES

import hbstan as hb
from hbstan.engine import build, toolchain
from hbstan.engine.run import chains_at_once, run
from hbstan.mcmc import sampling

pytestmark = pytest.mark.usefixtures("programs")
FIT = (
    "import hbstan as hb; m = hb.HierarchicalBeta(random_state=1, n_draws={})"
    ".fit(hb.example('surgical'), group='hospital', successes='deaths', trials='operations')"
)
COMMAND = "from hbstan.cli.main import main; main('counts example:marbles --group bag --draws 40000000'.split())"


def python(code, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(
        [sys.executable, "-c", code],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        **pipes,
    )


def descendants_once(process, named, count=1):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            children = process.children(recursive=True)
            if sum(named in " ".join(child.cmdline()) for child in children) >= count:
                return children
        except psutil.Error:
            pass
        time.sleep(0.05)
    raise TimeoutError(named)


def test_a_healthy_fit_is_silent_and_light():
    code = (
        FIT.format(4000)
        + "; m.summary(); str(m); import sys"
        + "; assert not {'sklearn', 'matplotlib', 'xarray', 'scipy.stats'} & set(sys.modules)"
    )
    assert python(code).communicate() == ("", "")


def test_interrupting_leaves_nothing(tmp_path):
    process = python(FIT.format(40_000_000), TMPDIR=tmp_path)
    children = descendants_once(process, "method=sample", chains_at_once(4))
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=20)[1]
    assert not any(child.is_running() for child in children) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("code", [FIT.format(40_000_000), COMMAND])
def test_being_told_to_stop_leaves_nothing(code, number, tmp_path):
    process = python(f"import signal; signal.signal({int(number)}, signal.SIG_DFL); {code}", TMPDIR=tmp_path)
    children = descendants_once(process, "method=sample", chains_at_once(4))
    process.send_signal(number)
    assert process.communicate(timeout=20) == ("", "") and process.returncode == -number
    assert not any(child.is_running() for child in children) and not list(tmp_path.iterdir())


SIGNALLED_WHILE_STARTING = """
import os, signal, subprocess
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, signal.SIG_DFL)

class Signalled(subprocess.Popen):
    def __init__(self, command, **options):
        super().__init__(command, **options)
        if "method=sample" in command:
            os.write(1, b'%d ' % self.pid)
            if 'id=1' in command:
                os.kill(os.getpid(), {})

subprocess.Popen = Signalled
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_just_as_a_chain_starts_leaves_nothing(number):
    process = python(SIGNALLED_WHILE_STARTING.format(int(number)) + FIT.format(40_000_000))
    chains = [int(chain) for chain in process.communicate(timeout=60)[0].split()]
    survivors = list(filter(psutil.pid_exists, chains))
    for chain in survivors:
        os.kill(chain, signal.SIGKILL)
    assert chains and not survivors and process.returncode == -number


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_chains_end_even_if_python_cannot_stop_them(number, tmp_path):
    """Python has no say in SIGKILL, nor in SIGTERM while it fits in another thread than the main one."""
    code = f"import threading; threading.Thread(target=exec, args=[{FIT.format(40_000_000)!r}, {{}}]).start()"
    process = python(f"from hbstan import HierarchicalBeta; {code}", TMPDIR=tmp_path)
    children = descendants_once(process, "method=sample", chains_at_once(4))
    process.send_signal(number)
    process.communicate(timeout=20)
    survivors = [each for each in psutil.wait_procs(children, timeout=2)[1] if each.status() != psutil.STATUS_ZOMBIE]
    for child in survivors:
        child.kill()
    assert not survivors


def test_a_full_disk_is_named(monkeypatch, cli):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:  # CmdStan filled it, and said nothing
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
        with pytest.raises(hb.EngineError, match="disk is full.*TMPDIR"):
            CASES["rates"].fit()
    monkeypatch.setattr("hbstan.cli.session.local_file", full)
    assert "disk is full" in cli("counts", "-", "--group", "bag")[2]


def test_failures_give_cmdstans_reason(tmp_path):
    with pytest.raises(hb.EngineError, match="variable name=T"):
        run("dirichlet_multinomial", "method=sample", {}, [{}], 1)
    (tmp_path / "broken.stan").write_text("model { target += nonesuch; }")
    with pytest.raises(hb.EngineError, match="nonesuch"):
        build.executable(tmp_path / "broken.stan")


@pytest.mark.parametrize("path", sorted(hb.paths.bundled("stan").rglob("*.stan*")), ids=lambda path: path.name)
def test_stan_files_are_formatted(path):
    stanc = toolchain.find_toolchain().cmdstan / "bin" / "stanc"
    options = ["--auto-format", "--max-line-length=120", f"--include-paths={hb.paths.bundled('stan')}"]
    formatted = subprocess.check_output([stanc, *options, path], text=True)
    assert path.read_text().splitlines() == [line.rstrip() for line in formatted.strip().splitlines()]


def test_a_poor_first_attempt_is_retried(monkeypatch):
    monkeypatch.setattr(sampling, "ADAPTIVE", sampling.Attempt(100, 0.2))
    diagnostics = CASES["rates"].fit(random_state=1).diagnostics()
    assert diagnostics.ok and diagnostics.attempts == 2 and "attempt 2" in diagnostics.notes[0]


def test_progress_shows_in_a_notebook(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.setattr("hbstan.engine.progress.QUIET_SECONDS", 0)
    CASES["rates"].fit(random_state=1)
    assert "hbstan: sampling" in capsys.readouterr().err


@pytest.mark.slow
def test_many_fits_leak_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    process = psutil.Process()

    def usage(fits):
        for seed in range(fits):
            CASES["rates"].fit(random_state=seed).summary()
        gc.collect()
        return np.array([process.memory_info().rss / 1e7, process.num_fds(), len(process.children())])

    before = usage(10)
    assert (usage(200) - before < 1).all() and not list(tmp_path.iterdir())


def test_threads_match_serial_fits(fitted):
    names = ["rates", "counts", "naive_bayes", "softmax", "regression", "rates"]
    with ThreadPoolExecutor(6) as pool:
        for name, model in zip(names, pool.map(lambda name: CASES[name].fit(random_state=1), names)):
            np.testing.assert_array_equal(CASES[name].predict(model), CASES[name].predict(fitted(name)))
