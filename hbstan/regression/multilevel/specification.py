"""Join a design, an outcome and priors into the sampler's problem, and turn its draws back into the user's units."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.special import logit

from hbstan import priors
from hbstan.arrays import Array, evenly
from hbstan.errors import DataError, OptionError, check_between
from hbstan.priors import described
from hbstan.regression.multilevel.coefficient_prior import DEFAULT_SD, CoefficientPrior
from hbstan.regression.multilevel.design import FormulaDesign
from hbstan.regression.multilevel.families import FAMILIES, Observations, OutcomeFamily
from hbstan.regression.multilevel.moves import LKJ
from hbstan.regression.multilevel.problem import Block, Problem, blocks_of, chained
from hbstan.regression.multilevel.sampler import Round
from hbstan.tables import labels
from hbstan.tables.features import Features

DEFAULT_DF = priors.Gamma(2, 0.1)  # of df - 1
_LEAST_DISPERSION = 1e-8


@dataclass(frozen=True)
class MultilevelOptions:
    family: str
    coef: Any
    scale: Any
    noise: Any
    sign: Any


@dataclass(frozen=True)
class MultilevelDraws:
    """In the user's units, chain after chain."""

    coef: Array  # (draws, terms), with any cut points last
    root: list[Array]  # for each varying term, (draws, columns, columns): a square root of its covariance
    noise: dict[str, Array]
    effects: list[Array]  # for each varying term, (labels, columns, fewer draws)
    effect_draws: Array  # which of the draws those go with


@dataclass(frozen=True)
class Specification:
    """Every row must have some weight."""

    design: FormulaDesign
    frame: pd.DataFrame
    seen: Observations
    levels: pd.Index | None
    has_se: bool
    options: MultilevelOptions

    @property
    def family(self) -> OutcomeFamily:
        return FAMILIES[self.options.family]

    @cached_property
    def names(self) -> list[str]:
        return coefficient_names(self.design, self.levels)

    @cached_property
    def encoded(self) -> pd.DataFrame:
        return self.design.encoded(self.frame)

    @cached_property
    def x(self) -> Array:
        return shared_matrix(self.design, self.encoded, self.levels)

    @cached_property
    def row_weight(self) -> Array:
        """So that rows of trials have the same priors as the single trials would."""
        return self.seen.weight * (self.seen.size if self.family.is_chance else 1)

    @cached_property
    def unit(self) -> float:
        if not self.family.has_units:
            return 1.0
        name, y = self.design.formula.response.name, self.seen.y
        if self.has_se:
            return float(np.hypot(y.std(), np.median(self.seen.size)))
        sd = float(Features.of(pd.DataFrame({name: y}), [name], self.seen.weight).spread[0])
        if np.isinf(sd):
            raise DataError(f"Column {name!r} is constant, so there is nothing to model.")
        # Outliers, for which the Student family is chosen, would swell the sd.
        deviation = float(1.5 * np.median(np.abs(y - np.median(y))))
        return deviation if self.options.family == "student" and deviation else sd

    @cached_property
    def coefficient_prior(self) -> CoefficientPrior:
        typical, bounded = self.family.typical_predictor(self.seen), not self.family.has_units
        return CoefficientPrior.of(self.x, self.row_weight, self.names, self.options.coef, self.unit, typical, bounded)

    @cached_property
    def scale_priors(self) -> list[Any]:
        given, groups = self.options.scale, [term.name for term in self.design.varying]
        for name in given if isinstance(given, dict) else ():
            labels.position_of(self.design.group_names, name, "group in scale=")
        return [self._positive("scale", given.get(name) if isinstance(given, dict) else given) for name in groups]

    @cached_property
    def noise_priors(self) -> list[Any]:
        """On sigma or 1 / sqrt(shape), and on df - 1. A number stands for one that is not learnt."""
        if self.has_se or not self.family.noise_names:
            if self.options.noise is not None:
                raise OptionError(
                    "noise= applies to a normal outcome without se=, a Student one or a negative binomial one."
                )
            return [1.0, 1.0]
        return [self._positive("noise", self.options.noise), DEFAULT_DF if "df" in self.family.noise_names else 1.0]

    def _positive(self, name: str, given: Any) -> Any:
        if given is None:
            return priors.HalfStudentT(3, self.unit)
        return priors.check_scale_prior(name, given) if isinstance(given, priors.Prior) else check_between(name, given)

    @cached_property
    def signs(self) -> dict[int, float]:
        sign = self.options.sign or {}
        if not isinstance(sign, dict) or not set(sign.values()) <= {1, -1}:
            raise OptionError(f"sign takes {{term: 1}} or {{term: -1}}, not {sign!r}.")
        return {labels.position_of(self.names[: self.x.shape[1]], name, "term"): value for name, value in sign.items()}

    @property
    def first_noise(self) -> Array:
        prior = self.noise_priors[0]
        return np.log([0.7 if isinstance(prior, priors.Prior) else prior / self.unit, 4])

    @cached_property
    def problem_rows(self) -> Array:
        """The row behind each of the problem's. An ordinal outcome is above one cut point, and then under another."""
        if self.levels is None:
            return np.arange(len(self.x))
        return np.append(np.flatnonzero(self.seen.y > 0), np.flatnonzero(self.seen.y < len(self.levels) - 1))

    @cached_property
    def problem(self) -> Problem:
        prior, rows, x = self.coefficient_prior, self.problem_rows, self.x
        y, n, base = self.family.likelihood_rows(self.seen)
        if self.levels is not None:
            x, y, n = _as_binary_rows(x, self.seen, rows, len(self.levels))
            base = np.zeros(len(rows))
        base, x = base + x @ prior.mean / self.unit, x @ prior.root / self.unit
        if self.family.has_units:
            y, base = y / self.unit - base, 0 * base
        blocks = [replace(block, codes=block.codes[rows], z=block.z[rows]) for block in self.blocks()]
        likelihood = self.family.likelihood(y, n, self.first_noise)
        first, gap, count = self._constraints()
        first_coef = linalg.solve_triangular(prior.root, first - prior.mean)
        return Problem(
            likelihood,
            base,
            x,
            chained(blocks),
            gap @ prior.root,
            gap @ prior.mean + ~gap.any(axis=1),
            count,
            first_coef,
            self.noise_priors,
            self.unit,
        )

    def blocks(self) -> Iterator[Block]:
        for position, (term, prior) in enumerate(zip(self.design.varying, self.scale_priors)):
            codes, found = labels.encode(self.frame, term.group)
            codes = labels.find(term.labels, found)[codes]
            is_noisy = self.family.is_chance or (
                self.family.has_units and isinstance(self.noise_priors[0], priors.Prior)
            )
            if (
                is_noisy
                and isinstance(prior, priors.Prior)
                and len(term.labels) == len(codes)
                and self.row_weight.max() <= 1
            ):
                raise DataError(
                    f"Group {term.name!r} has one row for each label, so its effects cannot be told "
                    "from the noise. Leave it out."
                )
            yield from blocks_of(position, term, term.columns.matrix(self.encoded), codes, self.row_weight, prior)

    def _constraints(self) -> tuple[Array, Array, Array]:
        """Coefficients that satisfy them, and the gaps with their counts. Stan needs one gap, so the last is idle."""
        shared, each = self.x.shape[1], np.eye(len(self.names))
        first, sd = np.zeros(len(each)), np.linalg.norm(self.coefficient_prior.root, axis=1)
        gaps = [each[position] * sign * 100 / sd[position] for position, sign in self.signs.items()]
        counts = [0.0] * len(gaps)
        for position, sign in self.signs.items():
            first[position] = sign * min(sd[position], self.unit / self.x[:, position].std().clip(1e-300)) / 100
        average = np.average(self.x @ first[:shared], weights=self.row_weight)
        if self.levels is not None:
            by_level = np.bincount(self.seen.y.astype(int), self.seen.weight, len(self.levels))
            first[shared:] = average + logit(np.cumsum(by_level + 0.5)[:-1] / (by_level + 0.5).sum())
            gaps, counts = [*gaps, *np.diff(each[shared:], axis=0)], [*counts, *by_level[1:-1]]
        else:  # the other terms, as nearly as they can, give every row the typical predictor
            free = [position for position in range(shared) if position not in self.signs]
            some, size = self.x[evenly(len(self.x), 20 * shared)], np.abs(self.x).max(axis=0)[free]
            target = self.family.typical_predictor(self.seen) - some @ first
            first[free] = np.linalg.lstsq(some[:, free] / size, target, rcond=1e-6)[0] / size
        return first, np.array([*gaps, 0 * first]), np.array([*counts, 0])

    def priors_in_words(self) -> dict[str, str]:
        given = self.options.coef
        sd = self.unit * (DEFAULT_SD if given is None or isinstance(given, dict) else given)
        words = {"coef": f"Normal(0, {sd:.3g}) for each standardised, uncorrelated direction of the features"}
        words |= {f"coef[{name}]": repr(prior) for name, prior in (given.items() if isinstance(given, dict) else ())}
        words |= {f"sign[{self.names[position]}]": f"{sign:+}" for position, sign in self.signs.items()}
        words |= {f"sd[{term.name}]": described(prior) for term, prior in zip(self.design.varying, self.scale_priors)}
        if any(term.correlated and term.columns.width > 1 for term in self.design.varying):
            words["correlation"] = f"LKJ({LKJ:g})"
        sampled = {"sigma": "sigma", "df": "df - 1", "shape": "1 / sqrt(shape)"}
        noise = zip(() if self.has_se else self.family.noise_names, self.noise_priors)
        return words | {sampled[name]: described(prior) for name, prior in noise}

    def reported_noise(self, sampled: Array) -> dict[str, Array]:
        """From rows of the likelihood's `noise`."""
        first, second = np.exp(sampled).T
        values = {"sigma": first * self.unit, "df": 1 + second, "shape": 1 / (first**2 + _LEAST_DISPERSION)}
        return {name: values[name] for name in self.family.noise_names if not self.has_se}

    def sampled_noise(self, reported: dict[str, Array], draws: int) -> Array:
        """The inverse of `reported_noise`."""
        sampled = np.tile(self.first_noise, (draws, 1))
        if "sigma" in reported:
            sampled[:, 0] = np.log(reported["sigma"] / self.unit)
        if "shape" in reported:
            sampled[:, 0] = np.log((1 / reported["shape"] - _LEAST_DISPERSION).clip(1e-300)) / 2
        if "df" in reported:
            sampled[:, 1] = np.log(reported["df"] - 1)
        return sampled

    def in_user_units(self, drawn: Round) -> MultilevelDraws:
        prior, problem, (chains, length) = self.coefficient_prior, self.problem, drawn.coef.shape[:2]
        every_root, every_effect = np.concatenate(drawn.root), np.concatenate(drawn.effects).T
        roots = [np.zeros((chains * length, term.columns.width, term.columns.width)) for term in self.design.varying]
        effects = [
            np.zeros((len(term.labels), term.columns.width, every_effect.shape[1])) for term in self.design.varying
        ]
        for block, own in zip(problem.blocks, problem.block_columns):
            to_user, columns = block.to_user * self.unit, np.array(block.columns)
            roots[block.term][:, columns[:, None], columns] = to_user @ every_root[:, own, own]
            by_column = every_effect[problem.effects_of(own)].reshape(len(columns), block.levels, -1)
            effects[block.term][:, columns] = to_user @ by_column.swapaxes(0, 1)
        noise = self.reported_noise(np.concatenate(drawn.noise))
        kept = np.arange(chains * length).reshape(chains, length)[:, drawn.every - 1 :: drawn.every].ravel()
        return MultilevelDraws(prior.mean + np.concatenate(drawn.coef) @ prior.root.T, roots, noise, effects, kept)


def coefficient_names(design: FormulaDesign, levels: pd.Index | None) -> list[str]:
    """Cut points stand in for an ordinal outcome's intercept."""
    if levels is None:
        return design.shared.names
    if design.formula.shared[0]:
        raise OptionError(
            "An ordinal outcome's cut points are its intercepts, so the formula must not remove the intercept."
        )
    return [*design.shared.names[1:], *(f"cut[{lower}|{upper}]" for lower, upper in itertools.pairwise(levels))]


def shared_matrix(design: FormulaDesign, encoded: pd.DataFrame, levels: pd.Index | None) -> Array:
    return design.shared.matrix(encoded)[:, int(levels is not None) :]


def _as_binary_rows(x: Array, seen: Observations, rows: Array, levels: int) -> tuple[Array, Array, Array]:
    """P(y = k) is P(above the cut below) x P(under the cut above) x a function of the gap between those cuts."""
    is_above = np.arange(len(rows)) < np.count_nonzero(seen.y)
    cut = (seen.y[rows] - is_above).astype(int)
    return np.hstack([x[rows], -np.eye(levels - 1)[cut]]), is_above * seen.weight[rows], seen.weight[rows]
