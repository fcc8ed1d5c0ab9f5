"""Several networks that each wander about one region of the posterior, by Langevin dynamics on batches of rows.

With many rows the posterior has separate modes that no chain crosses, so the members are not expected to agree: their
differences carry the hidden layer's uncertainty. The ensemble is judged by how it predicts held-out rows.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, single_threaded_blas
from hbstan.engine.progress import progress
from hbstan.mcmc.diagnostics import FOR_PREDICTIONS, MORE_DRAWS, Diagnostics, mixing
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings
from hbstan.networks.density import Density, Rows
from hbstan.networks.network import Task

MEMBERS = 8
_BATCH_ROWS = 400
_TRIAL_DRAWS = 64  # for the held-out rows
_FEWEST_TO_HOLD_OUT = 100  # distinct rows
# Steps are in conditional sds. Longer ones are unstable along the stiffest directions, which biases the scales.
_FIRST_STEP, _LAST_STEP = 0.1, 0.06
_MOMENTUM = 0.98
_MEMORY = 300  # steps, over which gradients measure each weight's curvature
# Shares of the run. It starts cold, which finds weak signals sooner, and takes in the held-out rows once scored.
_WARM, _SETTLED, _SCORED, _RESETTLED = 0.25, 0.5, 0.65, 0.75
_MOST_EXCESS = 0.1  # of the held-out log loss over what it should be


class _Members:
    def __init__(self, density: Density, z: Array, rng: np.random.Generator) -> None:
        self.density, self.z, self.rng = density, z, rng
        self.speed, self.curvature, self.count = np.zeros_like(z), np.ones_like(z), 0

    def wander(self, rows: Array, until: float, keep_from: float, steps: int, draws: int) -> tuple[Array, Array | None]:
        """Go on until this share of all the steps.

        Returns (members, draws, size) of about so many draws in all and, if one batch holds the rows, their losses.
        """
        parts = np.array_split(rows, max(round(len(rows) / _BATCH_ROWS), 1))
        # Always in one order, so that the batches' errors cancel within each pass.
        batches: Iterator[Rows] = itertools.cycle(self.density.rows(part, len(parts)) for part in parts)
        last_step = min(_LAST_STEP, 0.15 / len(parts) ** 0.5)  # or those errors would heat the members
        kept, keep_at = [], Counter(np.linspace(keep_from * steps, until * steps, -(-draws // MEMBERS)).astype(int))
        while self.count < int(until * steps):
            self.count += 1
            share, (loss, gradient) = self.count / steps, self.density(self.z, next(batches))
            kept += [(self.z, loss)] * keep_at[self.count]
            step = _FIRST_STEP * min(self.count / 100, 1) * (last_step / _FIRST_STEP) ** min(share / _SETTLED, 1)
            self._step(gradient, len(parts), step, min(share / _WARM, 1))
        z, losses = (np.stack(each, axis=1) for each in zip(*kept))
        return z, losses if len(parts) == 1 else None

    def _step(self, gradient: Array, batches: int, step: float, temperature: float) -> None:
        # A batch's squared gradient averages the curvature times the number of batches.
        self.curvature += (np.square(gradient) / batches + 1 - self.curvature) / min(self.count, _MEMORY)
        length = step / np.sqrt(self.curvature)
        self.speed *= _MOMENTUM
        self.speed -= length * gradient
        # Uniform noise is quicker to draw than normal, and many kicks sum to the same.
        kick = (12 * (1 - _MOMENTUM**2) * temperature) ** 0.5
        self.speed += kick * (self.rng.random(self.z.shape, self.z.dtype) - 0.5)
        self.z = self.z + length * self.speed


def ensemble(
    density: Density, start: Array | None, settings: Settings
) -> tuple[Array, Run, tuple[Array, Array] | None]:
    """Draws and their checks; and any rows that were held out, with their probabilities."""
    task, rng = density.task, settings.rng(21)
    order = rng.permutation(len(task.x))
    spared = min(len(order) // 10, budgets.LOGIT_HELD_OUT_ROWS) * (len(order) >= _FEWEST_TO_HOLD_OUT)
    steps = budgets.ENSEMBLE_STEPS.count_for(density.row_cost * min(len(order), _BATCH_ROWS) + 30 * density.size)
    steps = max(
        steps * min(settings.total, 4 * budgets.USUAL_DRAWS) // budgets.USUAL_DRAWS, 3 * len(order) // _BATCH_ROWS, 1000
    )
    members = _Members(density, density.starts(MEMBERS, start, rng), rng)
    size = min(-(-budgets.ENSEMBLE_DRAWS.count_for(density.size) // settings.chains), settings.draws) * settings.chains
    with single_threaded_blas, progress("sampling", lambda: members.count / steps):
        trial = members.wander(order[spared:], _SCORED, _SETTLED, steps, _TRIAL_DRAWS)[0].reshape(-1, density.size)
        by_member, losses = members.wander(order, 1, _RESETTLED, steps, size)
    z, held = by_member.reshape(-1, density.size), order[: spared or None]
    check = task.taken(held)
    if spared:
        chance = check.probabilities(density.drawn(trial)[0]).mean(axis=2)
    else:
        chance = check.left_out(density.drawn(z)[0].thinned(budgets.INTERVAL_DRAWS))
    problems = problems_with(check, chance, task.counts.sum(axis=0) / task.total.sum())
    if size < FOR_PREDICTIONS.ess:
        problems.append(f"{size} draws cannot make the {FOR_PREDICTIONS.ess:g} effective draws needed. {MORE_DRAWS}")
    names, watched = density.watched(z)
    table = mixing(names, watched.reshape(MEMBERS, -1, len(names)))
    note = (
        f"The draws are approximate: they are from {MEMBERS} networks that each explore part of the posterior, and "
        "need not agree. "
        f"Their probabilities were checked on {'held-out rows' if spared else 'each row left out in turn'}."
    )
    stats = {} if losses is None else {"lp": -losses.ravel()[:size].reshape(settings.chains, -1)}
    run = Run(Diagnostics("ensemble", table, problems=problems, notes=[note]), stats)
    return z[:size], run, (held, chance) if spared else None


def problems_with(held: Task, chance: Array, base_rate: Array) -> list[str]:
    """Whether the log loss is plainly worse than the base rate's, or than the probabilities themselves expect."""
    losses = held.losses(chance)
    standards = {
        "predicts held-out rows worse than the base rate does": held.losses(np.tile(base_rate, (len(chance), 1))),
        "is overconfident about held-out rows": held.losses(chance, chance * held.total[:, None]),
    }
    problems = []
    for fault, standard in standards.items():
        excess = losses - standard
        if not excess.sum() <= max(3 * excess.std() * len(excess) ** 0.5, _MOST_EXCESS * standard.sum()):
            problems.append(f"The ensemble {fault}. Check that any weights count rows, or use SoftmaxRegression.")
    return problems
