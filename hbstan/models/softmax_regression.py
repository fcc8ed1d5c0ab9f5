"""Multinomial logistic regression with a full posterior."""

import itertools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan import budgets, priors
from hbstan.aliases import Label, Labels, PerRow, Seed, Table
from hbstan.arrays import Array, blocks
from hbstan.errors import OptionError, check_choice
from hbstan.inference import plain
from hbstan.inference.softmax import SoftmaxDraws, fit_softmax, working_type
from hbstan.inference.softmax_problem import INTERCEPT_SCALE
from hbstan.models.base import Plots, described, fitting, result
from hbstan.models.logit_classifier import LogitClassifier, row_blocks, scale_option
from hbstan.posterior.draws import Variable, means
from hbstan.priors import PositivePrior
from hbstan.reports import plots
from hbstan.tables import frames, labels

DEFAULT_SCALE = priors.HalfNormal(2.5)
# A categorical column with more levels than this is indexed, and has a scale of its own.
MOST_DENSE_LEVELS = 10


class SoftmaxRegression(LogitClassifier):
    """Softmax regression on numbers and categories. Two classes are logistic regression.

    Coefficients sum to zero over the classes. An unseen level has an effect drawn from the prior; a missing
    category is a level; a missing number is an error.

    Parameters
    ----------
    scale
        The prior sd of each standardised feature's coefficients: a number, or a prior, `HalfNormal(2.5)` by
        default. A categorical column of more than 10 levels learns its own.
    varying
        `{group column: numeric features}` whose slopes vary by group around the shared slopes; True for all.
    categorical
        Numeric columns that hold labels, such as district numbers.
    method
        `"nuts"`, `"laplace"`, `"map"`, or `"auto"`: NUTS where it takes a few minutes at most, and Laplace beyond.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    classes_
        The classes, in the order of `predict_proba`'s columns.
    class_prior_
        Their proportions in training.
    features_, n_features_in_
        The features' names, and their number.
    held_out_
        The `scores`, `reliability` and `confusion` of held-out predictions.
    coef_, intercept_
        Posterior means, shaped as scikit-learn's are.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> diets = hb.example("alligators")
    >>> model = hb.SoftmaxRegression(random_state=1)
    >>> _ = model.fit(diets[["lake", "size"]], diets["food"], sample_weight=diets["count"])
    >>> model.predict({"lake": "George", "size": "large"}).tolist()
    ['fish']
    """

    scale: Any
    varying: Any
    method: str
    draws_: SoftmaxDraws
    blocks_: list[tuple[Any, Any]]  # a categorical column, and the feature whose slope varies or None

    def __init__(
        self,
        *,
        scale: PositivePrior | float | None = None,
        varying: dict[Any, Any] | None = None,
        categorical: Labels | None = None,
        method: str = "auto",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.scale = scale
        self.varying = varying
        self.categorical = categorical
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    @fitting
    def fit(self, X: Table, y: PerRow, sample_weight: PerRow | None = None) -> Self:
        """Fit to a table or an array. Duplicate rows are merged.

        Parameters
        ----------
        X
            Rows x features.
        y
            Labels, the name of a column of `X`, or a table with a column per class of counts or of soft labels.
        sample_weight
            How many rows each stands for, or the name of that column of `X`.

        Returns
        -------
        self
            This model, fitted.
        """
        check_choice("method", self.method, ("auto", "nuts", "laplace", "map"))
        settings, scale = self._start(), scale_option(self.scale, DEFAULT_SCALE)
        if not isinstance(self.varying, dict | None):
            raise OptionError(f"varying takes {{group column: features}}, not {self.varying!r}.")
        frame, counts, _ = self._read(X, y, sample_weight, list(self.varying or {}))
        self.blocks_ = self._choose_blocks()
        design = self.encoding_.design(frame, self._dense_columns(), working_type(*frame.shape))
        sizes = self._block_sizes()
        level, value = self._indexed(frame, design)
        indexed = level + (np.cumsum(sizes) - sizes).astype(int)[:, None], value, sizes
        names = ["intercept", *self._terms()], self._scale_names(), self.classes_.tolist()
        self.draws_, checked, self.run_ = fit_softmax(design, counts, indexed, scale, self.method, settings, names)
        self.predictive_ = self.draws_.thinned(budgets.PREDICTIVE_DRAWS)
        self.held_out_ = self._left_out(frame, counts, checked.thinned(budgets.PREDICTIVE_DRAWS))
        return self

    def _choose_blocks(self) -> list[tuple[Any, Any]]:
        encoding = self.encoding_
        chosen = [(name, None) for name in encoding.levels if len(encoding.level_names(name)) > MOST_DENSE_LEVELS]
        for group, features in (self.varying or {}).items():
            wanted = encoding.numeric if features is True else frames.names_of(features)
            labels.locate(pd.Index(encoding.numeric), pd.Index(wanted), "numeric feature")
            chosen += [(group, feature) for feature in wanted]
        return chosen

    def _label_features(self) -> tuple[dict[Any, pd.Index], float]:
        """A column with a population of effects may well hold only new groups."""
        groups = {name for name, _ in self.blocks_}
        return {name: levels for name, levels in self.encoding_.levels.items() if name not in groups}, self.weight_

    def _dense_columns(self) -> list[Any]:
        return [name for name in self.encoding_.levels if (name, None) not in self.blocks_]

    def _dense_spans(self) -> list[slice]:
        """Where each dense categorical column's indicators lie in the design."""
        sizes = [len(self.encoding_.level_names(name)) for name in self._dense_columns()]
        return [slice(*ends) for ends in itertools.pairwise(np.cumsum([len(self.encoding_.numeric), *sizes]))]

    def _block_sizes(self) -> list[int]:
        return [len(self.encoding_.level_names(name)) for name, _ in self.blocks_]

    def _indexed(self, frame: pd.DataFrame, design: Array) -> tuple[Array, Array]:
        """(blocks, rows) of levels, -1 where unseen, and of the values that their effects multiply."""
        level = np.zeros((len(self.blocks_), len(frame)), dtype=int)
        value = np.ones((len(self.blocks_), len(frame)))
        for block, (name, feature) in enumerate(self.blocks_):
            level[block] = self.encoding_.codes(frame, name)
            if feature is not None:
                value[block] = design[:, self.encoding_.numeric.index(feature)]
        return level, value

    def _terms(self) -> list[str]:
        indexed = [
            f"{name}={level}" if feature is None else f"{feature} | {name}={level}"
            for name, feature in self.blocks_
            for level in self.encoding_.level_names(name)
        ]
        return [*self.encoding_.terms(self._dense_columns()), *indexed]

    def _scale_names(self) -> list[str]:
        return ["shared", *(str(name) if feature is None else f"{feature} | {name}" for name, feature in self.blocks_)]

    def _new_level(self, draws: SoftmaxDraws, scale: int, stream: int) -> Array:
        """(classes, draws): an unseen level's effect. Mirrored draws centre it on zero."""
        size = len(draws.scale)
        half = self._settings().rng(3, stream).standard_normal((len(self.classes_), size // 2))
        half = (half - half.mean(axis=0)) * draws.scale[: size // 2, scale]
        return np.hstack([half, -half, np.zeros((len(half), size % 2))])

    def _logits(self, frame: pd.DataFrame, draws: SoftmaxDraws, dtype: Any) -> Iterator[Array]:
        coef = np.ascontiguousarray(draws.coef.transpose(1, 2, 0), dtype)
        dense, stops = self._dense_columns(), np.cumsum(self._block_sizes(), dtype=int)
        effects = np.split(draws.effects.transpose(1, 2, 0), stops)[:-1]
        new_levels = [self._new_level(draws, 1 + block, len(dense) + block) for block in range(len(effects))]
        for piece in row_blocks(frame, len(coef)):
            design = self.encoding_.design(piece, dense, dtype)
            level, value = self._indexed(piece, design)
            unseen = {column: design[:, span].sum(axis=1) == 0 for column, span in enumerate(self._dense_spans())}
            unseen_effects = [
                (rows, self._new_level(draws, 0, column)) for column, rows in unseen.items() if rows.any()
            ]
            design = np.column_stack([np.ones(len(design), dtype), design])
            for rows in blocks(len(piece), coef[0].size, max(budgets.SOFTMAX_LOGIT_CELLS, coef.size // 2)):
                logits = (design[rows] @ coef.reshape(len(coef), -1)).reshape(-1, *coef.shape[1:])
                for block, effect in enumerate(effects):
                    own = effect[level[block, rows]]
                    own[level[block, rows] < 0] = new_levels[block]
                    logits += own * value[block, rows, None, None]
                for is_new, effect in unseen_effects:
                    logits[is_new[rows]] += effect
                yield logits

    def _plug_in(self) -> SoftmaxDraws:
        return self.draws_.thinned(1)

    def _user_scale(self) -> Array:
        """(draws, 1 + terms, classes), per unit of each feature as it was given."""
        encoding, draws = self.encoding_, self.draws_
        coef = np.concatenate([draws.coef, draws.effects], axis=1)
        numeric = slice(1, 1 + len(encoding.numeric))
        coef[:, numeric] /= encoding.spread[:, None]
        coef[:, 0] -= encoding.centre @ coef[:, numeric]
        for span in self._dense_spans():  # only differences between a column's levels are identified
            average = coef[:, 1:][:, span].mean(axis=1)
            coef[:, 1:][:, span] -= average[:, None]
            coef[:, 0] += average
        coef[:, draws.coef.shape[1] :] /= self._indexed_units()[:, None]
        return coef

    def _indexed_units(self) -> Array:
        """What the value that each indexed effect multiplies was divided by."""
        encoding = self.encoding_
        spreads = [
            1 if feature is None else encoding.spread[encoding.numeric.index(feature)] for _, feature in self.blocks_
        ]
        return np.repeat(spreads, self._block_sizes())

    @property
    def coef_(self) -> Array:
        """Posterior means, as classes x terms. Two classes give one row: the second's log odds."""
        return self._as_sklearn(self._user_scale()[:, 1:].mean(axis=0, dtype=float).T)

    @property
    def intercept_(self) -> Array:
        """Posterior means, shaped like `coef_`."""
        return self._as_sklearn(self._user_scale()[:, 0].mean(axis=0, dtype=float))

    def _as_sklearn(self, values: Array) -> Array:
        return values[1:] - values[:1] if len(values) == 2 else values

    @result
    def summary(self, *, baseline: Label | None = None, interval: float = 0.95) -> pd.DataFrame:
        """Each term's coefficient for each class: `mean`, `sd`, `lower` and `upper`.

        With a `baseline` class they are log odds against it, and `odds_ratio` (a median) and its interval are added.

        Parameters
        ----------
        baseline
            The class to compare the others with.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per term and class.
        """
        coef, classes = self._user_scale(), self._classes()
        if baseline is not None:
            chosen = labels.position_of(classes, baseline, "class")
            coef, classes = np.delete(coef - coef[..., [chosen]], chosen, axis=2), classes.delete(chosen)
        table = means(
            coef,
            pd.MultiIndex.from_product([["intercept", *self._terms()], classes], names=["term", "class"]),
            interval,
        )
        if baseline is not None:
            logs = np.column_stack([np.median(coef, axis=0).ravel(), table[["lower", "upper"]]])
            table[["odds_ratio", "odds_lower", "odds_upper"]] = np.exp(logs.clip(max=700))
        return table

    def _plain_program(self) -> plain.PlainProgram:
        frame, target, weight, _ = self._training_rows("The plain program")
        encoding, sizes = self.encoding_, self._block_sizes()
        dense = encoding.design(frame, self._dense_columns())
        levels, values = self._indexed(frame, dense)
        indexed = [
            (level[:, None] == np.arange(size)) * value[:, None] for level, value, size in zip(levels, values, sizes)
        ]
        indicators = np.ones(dense.shape[1] - len(encoding.numeric))
        return plain.softmax_regression(
            np.hstack([dense, *indexed]),
            target * weight[:, None],
            np.concatenate([encoding.spread, indicators, self._indexed_units()]),
            np.repeat(np.arange(1 + len(sizes)), [dense.shape[1], *sizes]),
            scale_option(self.scale, DEFAULT_SCALE),
            INTERCEPT_SCALE,
        )

    def _variables(self) -> dict[str, Variable]:
        coef, classes = self._user_scale(), {"class": self._classes()}
        terms = {"term": self._terms()}
        return {
            "coef": Variable(coef[:, 1:], terms | classes),
            **self._population(),
            "intercept": Variable(coef[:, 0], classes),
        }

    def _population(self) -> dict[str, Variable]:
        scale = self.draws_.scale
        return {"scale": Variable(scale, {"block": self._scale_names()}) if self.blocks_ else Variable(scale[:, 0])}

    def _priors(self) -> dict[str, str]:
        return {
            "coef": "Normal(0, scale), standardised",
            "scale": described(DEFAULT_SCALE if self.scale is None else self.scale),
            "intercept": f"Normal(0, {INTERCEPT_SCALE:g})",
        }

    def _findings(self) -> dict[str, pd.DataFrame]:
        return {"Coefficients, centred over the classes": self.summary(), "Prior scales": self.population()}

    def _plots(self) -> Plots:
        return {
            "coefficients": lambda ax: plots.coefficients(self.summary().iloc[len(self.classes_) :], ax=ax),
            **self._held_out_plots(),
        }
