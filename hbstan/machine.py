"""What this process may use, which in a container or a batch job is less than the machine has."""

import functools
import math
import os
import platform
import re
from pathlib import Path

_ROOT = Path("/")


@functools.cache
def cores() -> int:
    """The least of the process's affinity, `PYTHON_CPU_COUNT` and any quota of time."""
    quotas = [_numbers(group / "cpu.max") for group in _control_groups("")]
    quotas += [_numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us") for group in _control_groups("cpu")]
    limits = [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]
    return min([os.process_cpu_count() or 1, *limits])


def memory() -> int | None:
    """In bytes, the least of what is free and any limit; or None, where the system does not say."""
    files = [group / "memory.max" for group in _control_groups("")]
    files += [group / "memory.limit_in_bytes" for group in _control_groups("memory")]
    free = re.findall(r"MemAvailable: *(\d+) kB", _text(_ROOT / "proc/meminfo"))
    return min([*_numbers(*files), *(int(kilobytes) * 1024 for kilobytes in free)], default=None)


@functools.cache
def instruction_sets() -> frozenset[str]:
    """Those of an x86-64 processor under Linux. Elsewhere, none is known."""
    flags = re.search(r"^flags\s*:(.*)", _text(_ROOT / "proc/cpuinfo"), re.MULTILINE)
    return frozenset(flags[1].split() if flags and platform.machine() == "x86_64" else ())


def _control_groups(controller: str) -> list[Path]:
    """The process's group and those above it, whose limits all apply. Version 2 names no controller."""
    groups = []
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            groups += [_ROOT / "sys/fs/cgroup" / controller / group for group in (own, *own.parents)]
    return groups


def _numbers(*files: Path) -> list[int]:
    """No limit is written as `max` or -1, and gives no number."""
    return [int(word) for file in files for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
