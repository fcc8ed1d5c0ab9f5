"""Builds and chains keep within a container's cores and memory."""

import numpy as np
import pytest

import hbstan as hb
from hbstan import machine
from hbstan.engine import build
from hbstan.engine.run import chains_at_once, run

GROUPS = "sys/fs/cgroup"
CHAIN = """
import os, pathlib, sys, time
number, started = int(sys.argv[1].removeprefix("id=")), time.time()
{}
pathlib.Path(f"chain{{number}}.csv").write_text(f"number,started,ended\\n{{number}},{{started}},{{time.time()}}\\n")
"""


def most_at_once(started, ended):
    started, ended = np.ravel(started), np.ravel(ended)
    return max(((started <= moment) & (moment < ended)).sum() for moment in started)


@pytest.fixture
def chains(script, tmp_path, monkeypatch):
    def four(behaviour):
        binary = script(tmp_path / "chain", CHAIN.format(behaviour))
        monkeypatch.setattr("hbstan.engine.run.executable", lambda _: binary)
        return run("any", "", {}, [{}] * 4, 1)

    return four


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        ({}, 64, None),
        ({"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:   2000 kB", f"{GROUPS}/memory.max": "max"}, 64, 2048000),
        ({f"{GROUPS}/cpu.max": "150000 100000", f"{GROUPS}/memory.max": 4000}, 2, 4000),
        (
            {
                "proc/self/cgroup": "0::/jobs/mine",
                f"{GROUPS}/jobs/cpu.max": "300000 100000",
                f"{GROUPS}/jobs/mine/cpu.max": "max 100000",
                f"{GROUPS}/jobs/memory.max": 9000,
                f"{GROUPS}/jobs/mine/memory.max": 7000,
            },
            3,
            7000,
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
                f"{GROUPS}/cpu/cpu.cfs_quota_us": 50000,
                f"{GROUPS}/cpu/cpu.cfs_period_us": 100000,
                f"{GROUPS}/memory/memory.limit_in_bytes": 5000,
            },
            1,
            5000,
        ),
        (
            {
                "proc/self/cgroup": "1:cpu:/",
                f"{GROUPS}/cpu/cpu.cfs_quota_us": -1,
                f"{GROUPS}/cpu/cpu.cfs_period_us": 100000,
            },
            64,
            None,
        ),
    ],
)
def test_both_versions_of_control_groups_are_read(files, cores, memory, system):
    system(files)
    assert (machine.cores(), machine.memory()) == (cores, memory)


@pytest.mark.parametrize(("cores", "gigabytes", "expected"), [(8, 4, 1), (8, 2, 1), (8, 7, 2), (1, 64, 1), (3, 64, 3)])
def test_builds_fit_the_cores_and_the_memory(cores, gigabytes, expected, system):
    system({f"{GROUPS}/cpu.max": f"{cores}00000 100000", f"{GROUPS}/memory.max": gigabytes * 10**9})
    assert build.builds_at_once() == expected


@pytest.mark.parametrize(("gigabytes", "expected"), [(4, 1), (20, 2)])
def test_setup_runs_only_so_many_compilers(gigabytes, expected, system, make_calls, monkeypatch):
    system({f"{GROUPS}/cpu.max": "200000 100000", f"{GROUPS}/memory.max": gigabytes * 10**9})
    monkeypatch.setenv("BEFORE_MAKING", "time.sleep(0.5 * sys.argv[-1].endswith('.gch'))")
    build.build_all()
    assert most_at_once(*zip(*((call["started"], call["ended"]) for call in make_calls()))) == expected
    assert {"ggc-min-expand" in str(call["arguments"]) for call in make_calls()} == {gigabytes == 4}


@pytest.mark.parametrize(("cores", "expected"), [(1, 1), (2, 2), (3, 4), (64, 4)])
def test_chains_fit_the_cores(cores, expected, system):
    system({f"{GROUPS}/cpu.max": f"{cores}00000 100000"})
    assert chains_at_once(4) == expected


def test_chains_wait_their_turn_and_keep_their_order(system, chains):
    system({f"{GROUPS}/cpu.max": "200000 100000"})
    output = chains("time.sleep(0.6 if number == 1 else 0.1)")
    assert most_at_once(output["started"], output["ended"]) == 2 and output["number"].ravel().tolist() == [1, 2, 3, 4]


def test_chains_that_run_out_of_memory_together_go_one_by_one(system, chains):
    killed_once = "if number == 2 and not os.path.exists('killed'): open('killed', 'w'); os.kill(os.getpid(), 9)"
    output = chains(f"{killed_once}\nwhile not os.path.exists('killed'): time.sleep(0.01)\ntime.sleep(0.2)")
    assert most_at_once(output["started"], output["ended"]) == 1 and output["number"].ravel().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("behaviour", ["os.kill(os.getpid(), 9)", "sys.exit('Exception: std::bad_alloc')"])
def test_a_chain_that_runs_out_of_memory_alone_says_so(behaviour, chains):
    with pytest.raises(hb.EngineError, match="ran out of memory"):
        chains(behaviour)


def test_one_chains_failure_stops_the_others(system, chains):
    with pytest.raises(hb.EngineError, match="exit code 1:\nno good"):
        chains("sys.exit('no good') if number == 4 else time.sleep(1000)")
