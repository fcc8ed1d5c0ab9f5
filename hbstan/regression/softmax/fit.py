"""Fit a softmax regression to a table, and answer from the fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets, priors
from hbstan.arrays import Array, blocks
from hbstan.classification.encoded import EncodedRows
from hbstan.classification.logits import LogitFit
from hbstan.engine.plain import PlainProgram, no_twin, plain_program
from hbstan.errors import check_between, check_choice
from hbstan.mcmc.draws import Variable, means
from hbstan.mcmc.sampling import Settings
from hbstan.priors import Prior, check_scale_prior
from hbstan.regression.design import Design, Varying
from hbstan.regression.softmax.posterior import SoftmaxDraws, fit_softmax, working_type
from hbstan.regression.softmax.problem import INTERCEPT_SCALE
from hbstan.saving.codec import Record
from hbstan.tables import frames, labels
from hbstan.tables.features import Features

DEFAULT_SCALE = priors.HalfNormal(2.5)
# A categorical column with more levels than this is a varying term, and has a scale of its own.
MOST_DENSE_LEVELS = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class SoftmaxFit(LogitFit):
    design: Design
    draws: SoftmaxDraws

    def label_features(self) -> tuple[dict[Any, pd.Index], float]:
        """A column with a population of effects may well hold only new groups."""
        groups = {term.group for term in self.design.varying}
        return {name: levels for name, levels in self.encoding.levels.items() if name not in groups}, self.weight

    def _new_level(self, draws: SoftmaxDraws, scale: int, stream: int) -> Array:
        """(classes, draws): an unseen level's effect. Mirrored draws centre it on zero."""
        size = len(draws.scale)
        half = self.settings.rng(3, stream).standard_normal((len(self.classes), size // 2))
        half = (half - half.mean(axis=0)) * draws.scale[: size // 2, scale]
        return np.hstack([half, -half, np.zeros((len(half), size % 2))])

    def logits(self, frame: pd.DataFrame, draws: SoftmaxDraws, dtype: Any) -> Iterator[Array]:
        shared, coef = self.design.shared, np.ascontiguousarray(draws.coef.transpose(1, 2, 0), dtype)
        effects = np.split(draws.effects.transpose(1, 2, 0), np.cumsum(self.design.sizes, dtype=int))[:-1]
        new_levels = [self._new_level(draws, 1 + term, len(shared.spans) + term) for term in range(len(effects))]
        for piece in shared.pieces(frame):
            matrix = shared.matrix(piece, dtype)
            level, value = self.design.indexed(piece, matrix)
            unseen = [matrix[:, span].sum(axis=1) == 0 for span in shared.spans.values()]
            unseen_effects = [
                (rows, self._new_level(draws, 0, column)) for column, rows in enumerate(unseen) if rows.any()
            ]
            matrix = np.column_stack([np.ones(len(matrix), dtype), matrix])
            for rows in blocks(len(piece), coef[0].size, max(budgets.SOFTMAX_LOGIT_CELLS, coef.size // 2)):
                logits = (matrix[rows] @ coef.reshape(len(coef), -1)).reshape(-1, *coef.shape[1:])
                for term, effect in enumerate(effects):
                    own = effect[level[term, rows]]
                    own[level[term, rows] < 0] = new_levels[term]
                    logits += own * value[term, rows, None, None]
                for is_new, effect in unseen_effects:
                    logits[is_new[rows]] += effect
                yield logits

    def plug_in(self) -> SoftmaxDraws:
        return self.draws.thinned(1)

    def user_coefficients(self) -> Array:
        """(draws, 1 + terms, classes), per unit of each feature as it was given."""
        coef = self.design.shared.in_user_units(self.draws.coef.swapaxes(1, 2)).swapaxes(1, 2)
        for span in self.design.shared.spans.values():  # only differences between a column's levels are identified
            average = coef[:, 1:][:, span].mean(axis=1)
            coef[:, 1:][:, span] -= average[:, None]
            coef[:, 0] += average
        return np.concatenate([coef, self.draws.effects / self.design.varying_units[:, None]], axis=1, dtype=coef.dtype)

    def mean_coefficients(self) -> Array:
        """(classes, 1 + terms) or, as scikit-learn has it, one row for the second of two classes."""
        mean = self.user_coefficients().mean(axis=0, dtype=float).T
        return mean[1:] - mean[:1] if len(mean) == 2 else mean

    def summary(self, baseline: Any, interval: float) -> pd.DataFrame:
        coef, classes = self.user_coefficients(), self.class_index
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
        coef, classes = self.user_coefficients(), {"class": self.class_index}
        terms = {"term": self.design.names()}
        return {
            "coef": Variable(coef[:, 1:], terms | classes),
            **self.population(),
            "intercept": Variable(coef[:, 0], classes),
        }

    def population(self) -> dict[str, Variable]:
        scale, names = self.draws.scale, _scale_names(self.design)
        return {"scale": Variable(scale, {"block": names}) if self.design.varying else Variable(scale[:, 0])}

    def plain_program(self, scale: Any) -> PlainProgram:
        frame, target, weight, _ = self.training_rows("The plain program")
        if not isinstance(scale, priors.HalfNormal):
            no_twin("a scale whose prior is not HalfNormal")
        design, counts = self.design, target * weight[:, None]
        shared = design.shared.matrix(frame)
        varying = [
            (level[:, None] == np.arange(size)) * value[:, None]
            for level, value, size in zip(*design.indexed(frame, shared), design.sizes)
        ]
        x = np.hstack([shared - np.average(shared, axis=0, weights=counts.sum(axis=1)), *varying])
        unit = np.append(design.shared.units, design.varying_units)
        scale_of = np.repeat(np.arange(1 + len(varying)), [shared.shape[1], *design.sizes]) + 1
        sizes = {"N": len(x), "T": x.shape[1], "C": counts.shape[1], "S": 1 + len(varying)}
        terms = {"x": x, "unit": np.where(np.isinf(unit), 1, unit), "scale_of": scale_of}
        return plain_program(
            "softmax_regression", **sizes, **terms, counts=counts, scale_sd=scale.scale, intercept_sd=INTERCEPT_SCALE
        )

    def stored(self) -> Record:
        record = super().stored()
        record["data"]["varying"] = [(term.group, term.column) for term in self.design.varying]
        return record

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        known = super()._fields_from(record)
        return known | {
            "design": Design.of(known["encoding"], record["data"]["varying"]),
            "draws": SoftmaxDraws(**record["posterior"]),
        }


def fit_softmax_regression(
    rows: EncodedRows, varying: dict[Any, Any], scale: Any, method: str, settings: Settings
) -> SoftmaxFit:
    check_choice("method", method, ("auto", "nuts", "laplace", "map"))
    scale = check_scale_prior("scale", scale) if isinstance(scale, Prior) else check_between("scale", scale)
    design = _design(rows.encoding, varying)
    matrix = design.shared.matrix(rows.frame, working_type(*rows.frame.shape))
    (level, value), sizes = design.indexed(rows.frame, matrix), design.sizes
    indexed = level + (np.cumsum(sizes) - sizes).astype(int)[:, None], value, sizes
    names = ["intercept", *design.names()], _scale_names(design), rows.classes.tolist()
    draws, checked, run = fit_softmax(matrix, rows.counts, indexed, scale, method, settings, names)
    fit = SoftmaxFit(run=run, settings=settings, design=design, draws=draws, **rows.fit_fields())
    return replace(fit, held_out=fit.left_out(rows.frame, rows.counts, checked.thinned(budgets.PREDICTIVE_DRAWS)))


def _design(encoding: Features, varying: dict[Any, Any]) -> Design:
    terms = [(name, None) for name in encoding.levels if Varying(encoding, name).size > MOST_DENSE_LEVELS]
    for group, features in varying.items():
        wanted = encoding.numeric if features is True else frames.names_of(features)
        labels.locate(pd.Index(encoding.numeric), pd.Index(wanted), "numeric feature")
        terms += [(group, feature) for feature in wanted]
    return Design.of(encoding, terms)


def _scale_names(design: Design) -> list[str]:
    return ["shared", *(term.name for term in design.varying)]
