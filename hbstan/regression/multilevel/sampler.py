"""Run `multilevel.stan` in rounds. Each carries on from the last, with moves fitted to that round's draws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hbstan import budgets, priors
from hbstan.arrays import Array, evenly
from hbstan.engine.run import GENERATE_ONCE, run
from hbstan.mcmc.sampling import Settings
from hbstan.regression.likelihoods import StudentT
from hbstan.regression.multilevel.approximation import Approximation, State, check_noise, first_guess
from hbstan.regression.multilevel.moves import model_data, move_data
from hbstan.regression.multilevel.problem import Problem
from hbstan.saving.codec import record_of

_PILOT_WARMUP, _PILOT_DRAWS, _WARMUP = 60, 60, 40


@dataclass(frozen=True)
class Round:
    """Draws as (chains, draws, ...). The effects are kept at every `every`th."""

    coef: Array
    root: Array
    noise: Array
    effects: Array
    log_likelihood: Array
    every: int

    def state(self, chain: int, draw: int) -> State:
        """At one of the draws of the effects."""
        kept = chain, (draw % self.effects.shape[1] + 1) * self.every - 1
        return State(self.coef[kept], self.effects[chain, draw], self.root[kept], self.noise[kept])


@dataclass(frozen=True)
class Linearised:
    """The rows' likelihood as a Gaussian, on average over the posterior: `score` is its slope at `typical`."""

    approximation: Approximation
    typical: State
    score: Array


class Sampler:
    """Making one runs a short pilot."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings, self.rng, self.data = problem, settings, settings.rng(), model_data(problem)
        guess, approximation = first_guess(problem)
        starts = [_dispersed(problem, guess, approximation, self.rng) for _ in range(settings.chains)]
        self._advance(move_data(approximation, guess), starts, _PILOT_WARMUP, _PILOT_DRAWS, 1, _PILOT_DRAWS // 10)

    def another_round(self, thin: int) -> Round:
        settings, effects = self.settings, self.problem.starts[-1]
        wanted = budgets.EFFECT_DRAWS.count_for(effects) * max(settings.total / budgets.USUAL_DRAWS, 1)
        every = min(max(int(settings.total / wanted), 1), settings.draws)
        starts = [self.last.state(chain, -1) for chain in range(settings.chains)]
        moves = move_data(self.linearised.approximation, self.linearised.typical)
        self._advance(moves, starts, _WARMUP * thin, settings.draws, thin, every)
        return self.last

    def _advance(
        self, moves: dict[str, Any], starts: list[State], warmup: int, kept: int, thin: int, every: int
    ) -> None:
        inits = [{f"first_{name}": value.ravel() for name, value in record_of(start).items()} for start in starts]
        data = self.data | moves | {"warmup": warmup, "kept": kept, "thin": thin, "effects_every": every}
        output = run("multilevel", GENERATE_ONCE, data, inits, int(self.rng.integers(2**31)))

        def drawn(name: str, count: int = kept) -> Array:
            return output[name].reshape(len(starts), count, -1) if name in output else np.zeros((len(starts), count, 0))

        root, column = np.zeros((len(starts), kept, data["C"], data["C"])), np.arange(data["C"])
        root[:, :, (column <= column[:, None]) & (column >= np.array(data["first"])[:, None] - 1)] = drawn("root_draws")
        effects = drawn("effect_draws", kept // every)
        self.last: Round = Round(
            drawn("coef_draws"), root, drawn("noise_draws"), effects, drawn("log_likelihood")[..., 0], every
        )
        if isinstance(self.problem.likelihood, StudentT) and isinstance(self.problem.noise_priors[0], priors.Prior):
            check_noise(self.problem.likelihood, np.exp(self.last.noise[..., 0].min()))
        self.linearised: Linearised = _linearised(self.problem, self.last)


def _dispersed(problem: Problem, guess: State, approximation: Approximation, rng: np.random.Generator) -> State:
    """Scales up to twice as large or small, and effects as uncertain as they are given all else."""
    is_learnt = np.array([isinstance(block.prior, priors.Prior) for block, _ in problem.columns], dtype=bool)
    root = guess.root * 2 ** (rng.uniform(-1, 1, len(guess.root)) * is_learnt)
    precision = approximation.weights @ problem.z**2 + problem.effect_precision(root).diagonal()
    return replace(guess, root=root, effects=guess.effects + rng.standard_normal(len(precision)) / np.sqrt(precision))


def _linearised(problem: Problem, last: Round) -> Linearised:
    chains, draws = last.effects.shape[:2]
    chosen = evenly(chains * draws, budgets.LINEARISING_DRAWS.count_for(len(problem.x)))
    states = [last.state(*divmod(int(each), draws)) for each in chosen]
    weights, score = np.zeros((2, len(problem.x)))
    for state in states:
        likelihood, predictor = (
            replace(problem.likelihood, noise=state.noise),
            problem.predictor(state.coef, state.effects),
        )
        weights += likelihood.weights(predictor) / len(states)
        score -= likelihood.loss(predictor)[1] / len(states)
    coef, effects, noise = (
        np.mean([getattr(state, name) for state in states], axis=0) for name in ("coef", "effects", "noise")
    )
    typical = State(coef, effects, _typical_root(np.concatenate(last.root)), noise)
    return Linearised(Approximation(problem, weights, typical.root, coef), typical, score)


def _typical_root(root: Array) -> Array:
    """With the median sds, and the mean correlations."""
    sd = np.linalg.norm(root, axis=2)
    directions = root / sd[..., None]
    return np.median(sd, axis=0)[:, None] * np.linalg.cholesky((directions @ directions.swapaxes(1, 2)).mean(axis=0))
