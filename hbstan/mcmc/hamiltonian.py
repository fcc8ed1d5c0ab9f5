"""Draw from tuned walkers until the chains pass their checks.

A chain is several walkers that branch from one point, laid end to end. R-hat therefore still sees a start that was not
forgotten (Margossian et al. 2024).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hbstan.arrays import Array
from hbstan.mcmc.diagnostics import STRICT, diagnose, with_trajectory_checks
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings, first_to_pass
from hbstan.mcmc.walkers import Walkers

_MOST_ROUNDS = 4  # each of which doubles the moves
_MOVES_TO_PART = 4  # after branching


@dataclass(frozen=True)
class Plan:
    names: Sequence[str]
    watch: Callable[[Array], Array]  # from places to (places, names) of what must converge
    walkers: int  # in all, which those that were tuned branch into
    most_kept: int  # draws; if more are made, they are checked and averaged, but not stored


@dataclass
class _Trace:
    """A list entry for each recorded move."""

    kept: list[dict[str, Array]] = field(default_factory=list)
    watched: list[Array] = field(default_factory=list)
    energy: list[Array] = field(default_factory=list)
    total: Array | float = 0
    count: int = 0

    def halve(self) -> None:
        self.kept, self.watched, self.energy = self.kept[::2], self.watched[::2], self.energy[::2]


def sample(walkers: Walkers, plan: Plan, settings: Settings) -> tuple[Array, Run]:
    """The draws, chain after chain. While the checks fail, the chains go on and are thinned."""
    walkers.branch(max(plan.walkers // len(walkers.z), 1))
    return first_to_pass(_rounds(walkers, plan, settings), settings.can_pass())


def _rounds(walkers: Walkers, plan: Plan, settings: Settings) -> Iterator[tuple[Array, Run]]:
    moves, trace, thin = -(-settings.total // len(walkers.z)), _Trace(), 1
    every = -(-settings.total // plan.most_kept)

    def by_chain(values: list[Array]) -> Array:
        return np.stack(values, axis=1).reshape(settings.chains, -1, *values[0].shape[1:])[:, : settings.draws]

    for _ in range(_MOVES_TO_PART):
        walkers.move()
    for _ in range(_MOST_ROUNDS):
        divergences = 0
        while len(trace.energy) < moves:
            for _ in range(thin):
                stats = walkers.move(retry=True)
                divergences += int(stats["diverging"].sum())
            if len(trace.energy) % every == 0:
                trace.kept.append(stats | {"z": walkers.z.copy()})
            if every > 1:
                trace.watched.append(plan.watch(walkers.z))
                trace.total, trace.count = trace.total + walkers.z.sum(axis=0), trace.count + len(walkers.z)
            trace.energy.append(stats["energy"])
        kept = {name: by_chain([each[name] for each in trace.kept]) for name in trace.kept[0]}
        z = kept.pop("z").reshape(-1, walkers.z.shape[1])
        if every > 1:
            z += trace.total / trace.count - z.mean(axis=0)
        watched = by_chain(trace.watched) if every > 1 else plan.watch(z).reshape(settings.chains, settings.draws, -1)
        diagnostics = diagnose("hmc", plan.names, watched, divergences)
        yield z, Run(with_trajectory_checks(diagnostics, by_chain(trace.energy), np.zeros(1), STRICT), kept)
        if divergences:  # the draws so far may have missed a region
            walkers.step, trace = min(walkers.step, 1) / 2, _Trace()
        else:
            walkers.step, thin = min(walkers.step, 1) * 0.85, 2 * thin
            trace.halve()
