"""Run a sampler, and run it again more carefully if the diagnostics fail."""

import itertools
import math
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hbstan.arrays import Array
from hbstan.engine.progress import progress
from hbstan.engine.run import Data, run
from hbstan.errors import check_whole, option
from hbstan.mcmc.diagnostics import STRICT, Limits, diagnose, with_trajectory_checks
from hbstan.mcmc.draws import Run

Output = dict[str, Array]
Monitor = Callable[[Output], tuple[Sequence[str], Array]]
_MOST_THINNING = 32
_THINNING_TO_JUDGE = 4  # from which chains that show no hope of passing are stopped
_STATS = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "energy__": "energy",
}


@dataclass(frozen=True)
class Settings:
    chains: int
    draws: int  # per chain
    seed: int

    @staticmethod
    def of(n_chains: Any, n_draws: Any, random_state: Any) -> Settings:
        chains = check_whole("n_chains", n_chains)
        draws = -(-check_whole(option("n_draws", "n_draws"), n_draws) // chains)
        return Settings(chains, draws, seed_of(random_state))

    @property
    def total(self) -> int:
        return self.chains * self.draws

    def rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def walkers(self, most: int) -> int:
        """For each chain: a power of two that divides its draws."""
        return math.gcd(self.draws, 2 ** int(math.log2(most)))

    def can_pass(self, limits: Limits = STRICT) -> bool:
        """Whether there are enough draws for a second attempt to be worth its time."""
        return self.total >= 1.5 * limits.ess


def seed_of(random_state: Any) -> int:
    if random_state is None:
        return secrets.randbelow(2**31)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(4)) // 2
    return check_whole(option("random_state", "random_state"), random_state, 0)


@dataclass(frozen=True)
class Attempt:
    warmup: int
    acceptance: float
    metric: str = "diag_e"
    thin: int = 1
    depth: int = 10

    def arguments(self, draws: int) -> str:
        return (
            f"method=sample num_warmup={self.warmup} num_samples={draws * self.thin} "
            f"adapt delta={self.acceptance} init_buffer={min(self.warmup // 6, 75)} "
            f"algorithm=hmc engine=nuts max_depth={self.depth} metric={self.metric}"
        )


# For a posterior that is already close to standard normal, only the step size is tuned.
WHITENED = Attempt(100, 0.8, "unit_e")
ADAPTIVE = Attempt(250, 0.9)
CAREFUL = (Attempt(600, 0.97, thin=2), Attempt(1000, 0.997, thin=4, depth=12))


def first_to_pass[Result](attempts: Iterable[tuple[Result, Run]], can_pass: bool = True) -> tuple[Result, Run]:
    """The first attempt that passes its checks, or else the last. Give a generator, so that no more are made."""
    made = 0
    for result, tried in attempts:
        chosen = result, tried.after(made)
        if tried.diagnostics.ok or not can_pass:
            break
        made += tried.diagnostics.attempts
    return chosen


def sample(
    program: str | Path,
    data: Data,
    init: Callable[[np.random.Generator], Data],
    monitor: Monitor,
    settings: Settings,
    attempts: Sequence[Attempt],
    limits: Limits = STRICT,
) -> tuple[Output, Run]:
    """Each Stan variable's draws, chain after chain, from the first attempt that passes, or else the last.

    `monitor` turns those draws into names and a (draws, quantities) array of what must converge.
    """

    def tried(number: int, attempt: Attempt) -> tuple[Output, Run]:
        rng = settings.rng(number)
        inits = [init(rng) for _ in range(settings.chains)]
        raw = run(program, attempt.arguments(settings.draws), data, inits, int(rng.integers(2**31)))
        kept = {name: values[:, :: attempt.thin] for name, values in raw.items()}
        output = {name: values.reshape(settings.total, *values.shape[2:]) for name, values in kept.items()}
        names, watched = monitor(output)
        watched = watched.reshape(settings.chains, settings.draws, -1)
        diagnostics = diagnose("nuts", names, watched, int(raw["divergent__"].sum()), limits)
        diagnostics = with_trajectory_checks(diagnostics, raw["energy__"], raw["treedepth__"] >= attempt.depth, limits)
        if number:
            note = (
                f"The first attempt missed its checks; these draws are from attempt {number + 1}, with smaller steps."
            )
            diagnostics = replace(diagnostics, notes=[note])
        stats = {name: kept[column].copy() for column, name in _STATS.items()}
        stats["diverging"] = raw["divergent__"].reshape(settings.chains, settings.draws, -1).max(axis=2) > 0
        return output, Run(diagnostics, stats)

    return first_to_pass(itertools.starmap(tried, enumerate(attempts)), settings.can_pass(limits))


def near_origin(size: int) -> Callable[[np.random.Generator], Data]:
    """Starting points for a whitened vector `z`, as dispersed as its posterior."""
    return lambda rng: {"z": rng.uniform(-1.5, 1.5, size)}


def sweep_until_mixed(
    sweep: Callable[[int], None],
    record: Callable[[], dict[str, Array]],
    watch: Callable[[list[dict[str, Array]]], Array],
    names: Sequence[str],
    settings: Settings,
    warmup: int,
    walkers: int = 1,
) -> tuple[list[dict[str, Array]], Run]:
    """Run Gibbs chains side by side. While the diagnostics fail, they go on for as long again and are thinned.

    `sweep` takes a count that is negative during warm-up. `record` copies the walkers' state, with an "lp" entry.
    `watch` turns the records into (draws, len(names)) of what must converge, ordered as by `end_to_end`.
    """

    def stretches() -> Iterator[tuple[list[dict[str, Array]], Run]]:
        records: list[dict[str, Array]] = []
        first, thin = -warmup, 1
        while thin <= _MOST_THINNING:
            count, last = first, thin * settings.draws // walkers
            with progress("sampling", lambda: (count - first) / (last - first)):  # noqa: B023
                for count in range(first, last):
                    sweep(count)
                    if count >= 0 and (count + 1) % thin == 0:
                        records.append(record())
            diagnostics = diagnose("gibbs", names, watch(records).reshape(settings.chains, settings.draws, -1))
            yield records, Run(diagnostics, {"lp": end_to_end(records, "lp").reshape(settings.chains, -1)})
            hoped_for = diagnostics.table["ess_bulk"].min() * _MOST_THINNING / thin
            if thin >= _THINNING_TO_JUDGE and hoped_for < STRICT.ess:
                return
            records, first, thin = records[1::2], last, 2 * thin

    return first_to_pass(stretches(), settings.can_pass())


def end_to_end(records: list[dict[str, Array]], name: str) -> Array:
    """One entry's draws, walker after walker. Several walkers in a row make a chain."""
    drawn = np.stack([each[name] for each in records], axis=1)
    return drawn.reshape(-1, *drawn.shape[2:])


def label_rng(seed: int, text: str) -> np.random.Generator:
    encoded = text.encode(errors="replace")
    return np.random.default_rng([seed, zlib.crc32(encoded), zlib.adler32(encoded)])
