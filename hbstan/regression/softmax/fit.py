"""Fit a softmax regression to a table, and answer from the fit."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from hbstan import budgets, priors
from hbstan.arrays import Array, blocks, spans
from hbstan.classification.encoded import EncodedRows
from hbstan.classification.held_out import HeldOut
from hbstan.classification.logits import LogitFit
from hbstan.engine.plain import PlainProgram, no_twin, plain_program
from hbstan.errors import OptionError, check_between, check_choice
from hbstan.mcmc.draws import Variable, means
from hbstan.mcmc.sampling import Settings
from hbstan.priors import Prior, check_scale_prior
from hbstan.regression.design import Design, Varying
from hbstan.regression.new_groups import KeyedNoise, label_keys
from hbstan.regression.softmax.posterior import fit_softmax, working_type
from hbstan.regression.softmax.problem import INTERCEPT_SCALE
from hbstan.regression.softmax.routes import METHODS
from hbstan.regression.softmax.terms import SoftmaxDraws, Terms
from hbstan.saving.codec import Record
from hbstan.tables import frames, labels
from hbstan.tables.features import Features

DEFAULT_SCALE = priors.HalfNormal(2.5)
# Many features under one prior would expect huge logits. Past this root of their summed variances, it narrows to match.
_USUAL_SPREAD = 2
# A categorical column with more levels than this is a varying term, and has a scale of its own.
MOST_DENSE_LEVELS = 10
_THIN_SLIVER, _WIDE_SLIVER = 5e-5, 0.01  # variances
_MOST_STRETCHED_FEATURES = 50


@dataclass(frozen=True, kw_only=True, eq=False)
class SoftmaxFit(LogitFit):
    design: Design
    draws: SoftmaxDraws
    narrowing: float  # what the shared scale's prior was divided by

    @classmethod
    def of(
        cls, terms: Terms, frame: Any, counts: Array, scale: Any, method: str, settings: Settings, **fields: Any
    ) -> Self:
        """The terms are overwritten. Without a `scale`, its prior is the default, narrowed to suit them."""
        check_choice("method", method, METHODS)
        if scale is None:
            scale, narrowing = DEFAULT_SCALE, max(terms.spread(counts.sum(axis=1)) / _USUAL_SPREAD, 1)
        else:
            check = check_scale_prior if isinstance(scale, Prior) else check_between
            scale, narrowing = check("scale", scale), 1
        terms.divide_shared(narrowing)
        found = fit_softmax(terms, counts, fields["classes"].tolist(), scale, method, settings)
        draws = found.draws.narrowed(narrowing)
        fit = cls(run=found.run, settings=settings, draws=draws, narrowing=narrowing, **fields)
        if isinstance(found.checked, SoftmaxDraws):
            return replace(fit, held_out=fit.left_out(frame, counts, found.checked.narrowed(narrowing)))
        rows, chance = found.checked
        return replace(fit, held_out=HeldOut.of(chance, counts[rows], fit.class_index, "held-out rows"))

    def label_features(self) -> tuple[dict[Any, pd.Index], float]:
        """A column with a population of effects may well hold only new groups."""
        groups = {term.group for term in self.design.varying}
        return {name: levels for name, levels in self.encoding.levels.items() if name not in groups}, self.weight

    def _new_levels(self, scale: Array, stream: int) -> Callable[[Array], Array]:
        """From keys to (keys, classes, draws) of unseen levels' effects, which sum to zero over the classes."""
        noise = functools.cache(lambda: KeyedNoise(len(self.classes), len(scale), self.settings.rng(3, stream)))
        half = scale[: len(scale) // 2]
        scale = np.concatenate([half, half, scale[2 * len(half) :]])  # mirrored as the noise is

        def effects(keys: Array) -> Array:
            standard = noise().of(keys)
            return (standard - standard.mean(axis=1, keepdims=True)) * scale

        return effects

    def logits(self, frame: pd.DataFrame, draws: SoftmaxDraws, dtype: Any, joint: bool = False) -> Iterator[Array]:
        shared, coef = self.design.shared, np.ascontiguousarray(draws.coef.transpose(1, 2, 0), dtype)
        effects = np.split(draws.effects.transpose(1, 2, 0), np.cumsum(self.design.sizes, dtype=int))[:-1]
        columns = [*shared.spans, *(term.group for term in self.design.varying)]
        scales = draws.scale.T[[0] * len(shared.spans) + list(range(1, 1 + len(effects)))]
        new_levels = [self._new_levels(scale, stream) for stream, scale in enumerate(scales)]
        for piece in shared.pieces(frame):
            matrix = shared.matrix(piece, dtype)
            level, value = self.design.indexed(piece, matrix)
            unseen = [*(matrix[:, span].sum(axis=1) == 0 for span in shared.spans.values()), *(level < 0)]
            multipliers = [*np.ones((len(shared.spans), len(piece))), *value]
            with_unseen = [position for position, is_new in enumerate(unseen) if is_new.any()]
            matrix = np.column_stack([np.ones(len(matrix), dtype), matrix])
            for rows in blocks(len(piece), coef[0].size, max(budgets.SOFTMAX_LOGIT_CELLS, coef.size // 2)):
                logits = (matrix[rows] @ coef.reshape(len(coef), -1)).reshape(-1, *coef.shape[1:])
                for term, effect in enumerate(effects):
                    logits += effect[level[term, rows]] * (value[term, rows] * (level[term, rows] >= 0))[:, None, None]
                for position in with_unseen:
                    is_new = unseen[position][rows]
                    keys = label_keys(piece[columns[position]].iloc[rows][is_new]) if joint else np.zeros(1, np.uint64)
                    logits[is_new] += new_levels[position](keys) * multipliers[position][rows][is_new, None, None]
                yield logits

    def plug_in(self) -> SoftmaxDraws:
        return self.draws.thinned(1)

    @cached_property
    def _level_rows(self) -> dict[Any, slice]:
        """For each categorical column, its levels' rows among the intercept and the terms."""
        shared = self.design.shared
        rows = {name: slice(1 + span.start, 1 + span.stop) for name, span in shared.spans.items()}
        return rows | {term.group: own for term, own in self._varying_rows if term.column is None}

    @property
    def _varying_rows(self) -> Iterator[tuple[Varying, slice]]:
        return zip(self.design.varying, spans([1 + self.design.shared.width, *self.design.sizes])[1:])

    def user_coefficients(self, draws: SoftmaxDraws) -> Array:
        """(draws, 1 + terms, classes), per unit of each feature as it was given, and at its zero."""
        coef = self.design.shared.in_user_units(draws.coef.swapaxes(1, 2)).swapaxes(1, 2)
        coef = np.concatenate([coef, draws.effects / self.design.varying_units[:, None]], axis=1, dtype=coef.dtype)
        for term, own in self._varying_rows:
            coef[:, self._level_rows[term.group]] -= term.origin * coef[:, own]
        for name in self.design.shared.spans:  # only differences between a column's levels are identified
            self._move_to_intercept(coef, name, slice(None))
        return coef

    def _move_to_intercept(self, coef: Array, column: Any, levels: slice) -> None:
        """Take the mean of these levels' coefficients from all the column's."""
        average = coef[:, self._level_rows[column]][:, levels].mean(axis=1)
        coef[:, self._level_rows[column]] -= average[:, None]
        coef[:, 0] += average

    def mean_coefficients(self) -> Array:
        """(classes, 1 + terms) or, as scikit-learn has it, one row for the second of two classes."""
        mean = self.user_coefficients(self.plug_in())[0].T.astype(float)
        return mean[1:] - mean[:1] if len(mean) == 2 else mean

    def summary(self, baseline: Any, reference: Any, interval: float) -> pd.DataFrame:
        coef, classes = self.user_coefficients(self.draws), self.class_index
        if reference != "average":
            baseline = classes[0] if baseline is None and len(classes) == 2 else baseline
            if not isinstance(reference, dict | None):
                raise OptionError(f'reference takes {{column: level}} or "average", not {reference!r}.')
            first = {
                name: self.encoding.level_names(name)[0] for name in self.design.shared.spans if baseline is not None
            }
            for name, level in (first | (reference or {})).items():
                labels.position_of(list(self._level_rows), name, "categorical column")
                position = labels.position_of(self.encoding.level_names(name), level, f"level of {name!r}:")
                self._move_to_intercept(coef, name, slice(position, position + 1))
        if baseline is not None:
            chosen = labels.position_of(classes, baseline, "class")
            coef, classes = np.delete(coef - coef[..., [chosen]], chosen, axis=2), classes.delete(chosen)
        table = means(
            coef,
            pd.MultiIndex.from_product([["intercept", *self.design.names()], classes], names=["term", "class"]),
            interval,
        )
        if baseline is not None:
            logs = np.column_stack([np.median(coef, axis=0).ravel(), table[["lower", "upper"]]])
            table[["odds_ratio", "odds_lower", "odds_upper"]] = np.exp(logs.clip(max=700))
        return table

    def variables(self) -> dict[str, Variable]:
        coef, classes = self.user_coefficients(self.draws), {"class": self.class_index}
        terms = {"term": self.design.names()}
        return {
            "coef": Variable(coef[:, 1:], terms | classes),
            **self.population(),
            "intercept": Variable(coef[:, 0], classes),
        }

    def population(self) -> dict[str, Variable]:
        # With two classes, that of the log odds: a difference of two coefficients.
        scale, names = self.draws.scale * (2**0.5 if len(self.classes) == 2 else 1), _scale_names(self.design)
        return {"scale": Variable(scale, {"block": names}) if self.design.varying else Variable(scale[:, 0])}

    def textbook(self, purpose: str, refuse: Callable[[str], NoReturn]) -> tuple[Array, Array, Array, Array]:
        """The dense design with its shared terms centred; that centre; the counts; and each term's scale's position."""
        frame, target, weight, _ = self.training_rows(purpose)
        design, counts = self.design, target * weight[:, None]
        shared = design.shared.matrix(frame)
        if _stretch(shared[:, : len(self.encoding.numeric)], counts) is not None:
            refuse("features that are almost combinations of others")
        varying = [
            (level[:, None] == np.arange(size)) * value[:, None]
            for level, value, size in zip(*design.indexed(frame, shared), design.sizes)
        ]
        centre = np.average(shared, axis=0, weights=counts.sum(axis=1))
        scale_of = np.repeat(np.arange(1 + len(varying)), [shared.shape[1], *design.sizes])
        return np.hstack([shared - centre, *varying]), centre, counts, scale_of

    @property
    def narrowings(self) -> Array:
        return np.append(self.narrowing, np.ones(len(self.design.varying)))

    def plain_program(self, scale: Any) -> PlainProgram:
        design, (x, _, counts, scale_of) = self.design, self.textbook("The plain program", no_twin)
        if not isinstance(scale, priors.HalfNormal):
            no_twin("a scale whose prior is not HalfNormal")
        unit = np.append(design.shared.units, design.varying_units)
        sizes = {"N": len(x), "T": x.shape[1], "C": counts.shape[1], "S": len(self.narrowings)}
        terms = {"x": x, "unit": np.where(np.isinf(unit), 1, unit), "scale_of": scale_of + 1}
        return plain_program(
            "softmax_regression",
            **sizes,
            **terms,
            counts=counts,
            scale_sd=scale.scale / self.narrowings,
            intercept_sd=INTERCEPT_SCALE,
        )

    def stored(self) -> Record:
        record = super().stored()
        record["data"]["varying"] = [(term.group, term.column) for term in self.design.varying]
        record["data"]["narrowing"] = self.narrowing
        return record

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        known = super()._fields_from(record)
        return known | {
            "design": Design.of(known["encoding"], record["data"]["varying"]),
            "narrowing": record["data"]["narrowing"],
            "draws": SoftmaxDraws(**record["posterior"]),
        }


def fit_softmax_regression(
    rows: EncodedRows, varying: dict[Any, Any], scale: Any, method: str, settings: Settings
) -> SoftmaxFit:
    design = _design(rows.encoding, varying)
    matrix = design.shared.matrix(rows.frame, working_type(*rows.frame.shape))
    (level, value), sizes = design.indexed(rows.frame, matrix), design.sizes
    columns, starts = level.T + (np.cumsum(sizes) - sizes).astype(int), np.arange(len(matrix) + 1) * len(sizes)
    indexed = sparse.csr_array((value.T.ravel(), columns.ravel(), starts), (len(matrix), sum(sizes)))
    numbers = matrix[:, : len(rows.encoding.numeric)]
    if (stretch := _stretch(numbers, rows.counts)) is not None:
        numbers[:] = numbers @ stretch
    terms = Terms(matrix, indexed, sizes, ["intercept", *design.names()], _scale_names(design), stretch)
    return SoftmaxFit.of(terms, rows.frame, rows.counts, scale, method, settings, design=design, **rows.fit_fields())


def _stretch(numbers: Array, counts: Array) -> Array | None:
    """A map that gives a variance of 1 to the combinations of standardised features that almost vanish.

    Year and its square differ by a sliver, whose coefficient one prior for all would crush. Shrinking wider slivers
    helps prediction, so they are stretched only if the classes plainly differ along them.
    """
    if not 2 <= numbers.shape[1] <= min(_MOST_STRETCHED_FEATURES, counts.sum() / 10):
        return None
    variances, axes = np.linalg.eigh((numbers.T * (counts.sum(axis=1) / counts.sum())) @ numbers)
    is_exact = variances < np.finfo(numbers.dtype).eps ** 2 * 1e4 + 1e-14  # a constant or a copy
    factors = variances.clip(1e-14) ** -0.5
    chi_square = ((counts.T @ numbers @ axes * factors) ** 2).T @ (1 / counts.sum(axis=0))
    classes_differ = special.chdtrc(counts.shape[1] - 1, chi_square) < 1e-4
    is_sliver = ~is_exact & (variances < np.where(classes_differ, _WIDE_SLIVER, _THIN_SLIVER))
    return axes * np.where(is_sliver, factors, 1) @ axes.T if is_sliver.any() else None


def _design(encoding: Features, varying: dict[Any, Any]) -> Design:
    terms = [(name, None) for name in encoding.levels if Varying(encoding, name).size > MOST_DENSE_LEVELS]
    for group, features in varying.items():
        wanted = encoding.numeric if features is True else frames.names_of(features)
        labels.locate(pd.Index(encoding.numeric), pd.Index(wanted), "numeric feature")
        terms += [(group, feature) for feature in wanted]
    return Design.of(encoding, terms)


def _scale_names(design: Design) -> list[str]:
    return ["shared", *(term.name for term in design.varying)]
