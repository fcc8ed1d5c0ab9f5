"""Hamiltonian Monte Carlo for densities whose gradients are matrix products, with many walkers in step.

One product then serves every walker, which is several times quicker than Stan's chains in turn. Each step turns
exactly as a standard normal would, and is kicked only by the difference from it (Shahbaba et al. 2014), so a nearly
Gaussian posterior needs one or two gradients a move. A Metropolis test makes the draws exact.

A move that diverges can be tried again with finer steps (delayed rejection; Modi et al. 2024). So one sharp corner of
the posterior is explored without slowing every other move.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hbstan.arrays import Array, shares, side_by_side

# Of (walkers, size): the negative log density and its gradient, in the precision that it is given.
Density = Callable[[Array], tuple[Array, Array]]
_QUARTER_TURN = np.pi / 2  # after which a standard normal has forgotten where it was
_DIVERGENT = 1000  # error in the energy, as in Stan
_MOST_STEPS = 256
_FINER = 4  # times as many steps, for a move that diverged
_DRAWS_TO_TRUST = 100


class _Phase(NamedTuple):
    """A row for each walker."""

    z: Array
    speed: Array
    loss: Array
    gradient: Array

    @property
    def energy(self) -> Array:
        return self.loss + np.square(self.speed).sum(axis=1, dtype=float) / 2

    def taken(self, rows: Array) -> _Phase:
        return _Phase(*(each[rows] for each in self))


class Walkers:
    def __init__(
        self, density: Density, starts: Array, rng: np.random.Generator, step: float, in_teams: bool = True
    ) -> None:
        """Unless `in_teams`, the density is always given every walker, so it may differ between them."""
        self.density, self.rng, self.z, self.in_teams = density, rng, starts.copy(), in_teams
        self.loss, self.gradient = density(starts)
        self.centre, self.width = np.zeros_like(starts[0]), np.ones_like(starts[0])
        self.step, self.length = step, _QUARTER_TURN

    def branch(self, copies: int) -> None:
        self.z, self.loss, self.gradient = (each.repeat(copies, axis=0) for each in (self.z, self.loss, self.gradient))

    def move(self, retry: bool = False) -> dict[str, Array]:
        """One transition of every walker, and its statistics. To `retry` divergent ones, walkers must be in teams."""
        length = self.length * self.rng.uniform(0.9, 1.3)
        # Some moves take smaller steps, to free a walker from a corner that is sharper than most.
        step = self.step * (0.5 if self.step < 1 and self.rng.random() < 0.15 else 1)
        steps = int(min(length / step + self.rng.uniform(0.5, 1), _MOST_STEPS)) or 1
        step, teams = min(length / steps, step * 1.2), shares(*self.z.shape) if self.in_teams else [slice(None)]
        rngs = self.rng.spawn(len(teams))
        moved = side_by_side(lambda team: self._move(teams[team], rngs[team], step, steps, retry), range(len(teams)))
        energy, error, is_diverging = np.hstack(moved)
        return {
            "lp": -self.loss,
            "energy": energy,
            "acceptance_rate": np.exp(-error.clip(0)),
            "diverging": is_diverging > 0,
            "step_size": np.full(len(error), step),
            "n_steps": np.full(len(error), steps),
        }

    @np.errstate(all="ignore")
    def _move(self, team: slice, rng: np.random.Generator, step: float, steps: int, retry: bool) -> Array:
        """Returns each walker's energy, the error in that of its proposal, and whether its finest path diverged."""
        z = self.z[team]
        angle = (step * rng.uniform(0.8, 1.1, (len(z), 1))).astype(z.dtype)
        start = _Phase(z, rng.standard_normal(z.shape, z.dtype), self.loss[team], self.gradient[team])
        energy, (end, error) = start.energy, self._path(start, angle, steps)
        is_diverging = error > _DIVERGENT
        if retry and len(again := np.flatnonzero(is_diverging)):
            finer, finer_error = self._path(start.taken(again), angle[again] / _FINER, steps * _FINER)
            is_diverging[again] = finer_error > _DIVERGENT
            # The move is reversible only if the way back would have been tried again too.
            back_error = self._path(finer._replace(speed=-finer.speed), angle[again], steps)[1]
            error[again] = np.where(back_error > _DIVERGENT, finer_error, np.inf)
            for proposed, replacement in zip(end, finer):
                proposed[again] = replacement
        accepted = error < rng.standard_exponential(len(z))
        for held, proposed in ((self.z, end.z), (self.loss, end.loss), (self.gradient, end.gradient)):
            held[team][accepted] = proposed[accepted]
        return np.stack([energy + np.where(accepted, error, 0), error, is_diverging])

    def _path(self, start: _Phase, angle: Array, steps: int) -> tuple[_Phase, Array]:
        """Where it ends, and the error in the energy."""
        cos, sin = np.cos(angle), np.sin(angle)
        place, speed, gradient = (start.z - self.centre) / self.width, start.speed.copy(), start.gradient
        for count in range(steps):
            speed -= (angle if count else angle / 2) * (gradient * self.width - place)
            place, speed = cos * place + sin * speed, cos * speed - sin * place
            z = self.centre + self.width * place
            loss, gradient = self.density(z)
        speed -= angle / 2 * (gradient * self.width - place)
        end = _Phase(z, speed, loss, gradient)
        return end, np.nan_to_num(end.energy - start.energy, nan=np.inf, posinf=np.inf, neginf=np.inf)

    def explore(self, moves: int, acceptance: float = 0.8) -> tuple[Array, Array]:
        """Tune the step. Returns the places and gradients of the later moves, end to end."""
        places, gradients = [], []
        for count in range(moves):
            shortfall = acceptance - self.move()["acceptance_rate"].mean()
            self.step = min(self.step * np.exp(-2 * shortfall / (count + 2) ** 0.6), 2.0)
            if count >= moves // 3:
                places.append(self.z.copy())
                gradients.append(self.gradient.copy())
        return np.vstack(places), np.vstack(gradients)

    def adapt(self, z: Array, gradients: Array, which: slice, longest: float) -> None:
        """From explored places, set these coordinates' widths between their marginal and their conditional sds.

        Moves lengthen to cross the marginal ones, up to the `longest` multiple of a quarter turn.
        """
        z, gradients = z[:, which], gradients[:, which]
        trust, sd = len(z) / (len(z) + _DRAWS_TO_TRUST), z.std(axis=0)
        if not (sd.size and sd.all()):
            return
        width, centre = self.width[which], self.centre[which]
        width *= ((sd / gradients.std(axis=0)) ** 0.5 / width) ** trust
        centre += trust * (z.mean(axis=0) - width**2 * gradients.mean(axis=0) - centre)
        self.length = _QUARTER_TURN * np.clip(np.quantile(sd / width, 0.9), 1, longest)
