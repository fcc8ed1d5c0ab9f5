"""Linear regression with intercepts and slopes that vary over nested groups."""

import itertools
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hbstan import budgets, priors
from hbstan.aliases import Groups, Label, Labels, Seed, Table
from hbstan.analysis import checks
from hbstan.arrays import Array, blocks, distinct, evenly, first_rows
from hbstan.errors import DataError, OptionError, check_between, check_choice
from hbstan.inference.nested import COEF_SCALE, Hierarchy, NestedDraws, fit_nested, group_coefficients
from hbstan.models.base import Model, Plots, fitting, result
from hbstan.posterior.draws import Variable, means
from hbstan.posterior.sampling import label_rng
from hbstan.priors import PositivePrior
from hbstan.reports import plots
from hbstan.tables import frames, labels, measurements
from hbstan.tables.labels import label_texts
from hbstan.tables.linear import LinearDesign

DEFAULT_SCALE = priors.HalfStudentT(3, 1)
MOST_PRODUCTS = 2_000_000


class NestedRegression(Model):
    """A continuous response whose correlated intercepts and slopes vary over nested groups.

    Parameters
    ----------
    scale
        The prior on the sd of each varying coefficient at each tier, with the response and the features
        standardised. `HalfStudentT(3, 1)` by default.
    sign
        `{feature: 1}` or `{feature: -1}`, for one feature whose overall slope has a known sign.
    unit
        What the response is divided by for its priors; by default, its sd.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    columns_
        The columns that `fit` was given, by role.
    groups_
        The innermost groups' labels.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> model = hb.NestedRegression(random_state=1)
    >>> penguins = hb.example("penguins").dropna()
    >>> _ = model.fit(penguins, response="bill_depth_mm", features="bill_length_mm", group="species")
    >>> bool((model.summary().xs("bill_length_mm", level="term")["lower"] > 0).all())
    True
    """

    scale: Any
    sign: Any
    unit: float | None
    columns_: dict[str, Any]
    design_: LinearDesign
    groups_: pd.Index
    hierarchy_: Hierarchy
    draws_: NestedDraws
    _cache: tuple[NestedDraws, list[Array]] | None = None  # the lines, and the draws that they came from

    def __init__(
        self,
        *,
        scale: PositivePrior | None = None,
        sign: dict[Any, int] | None = None,
        unit: float | None = None,
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.scale = scale
        self.sign = sign
        self.unit = unit
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    @fitting
    def fit(
        self,
        data: Table,
        *,
        response: Label,
        group: Labels,
        features: Labels | None = None,
        varying: Labels | None = None,
    ) -> Self:
        """Fit to one row per observation.

        Parameters
        ----------
        data
            One row per observation.
        response
            The column to predict.
        group
            The column of labels, or several for nested groups, outermost first.
        features
            Numeric columns, and categorical ones, whose effects are shared by all groups.
        varying
            The numeric features whose slopes vary; by default, all of them. The intercept always varies.

        Returns
        -------
        self
            This model, fitted.
        """
        settings, frame = self._start(), frames.as_frame(data)
        group, features = frames.names_of(group), frames.names_of(features)
        if len(frame) < 2 or not group or len({response, *group, *features}) < 1 + len(group) + len(features):
            raise DataError("The fit needs at least two rows, a group column, and a different column for each role.")
        table = pd.DataFrame({name: frames.column(frame, name).array for name in features}, frame.index)
        outcome = frames.column(frame, response)
        numeric = measurements.numeric_columns(table, measurements.halves(frames.numbers(outcome)))
        varying = numeric if varying is None else frames.names_of(varying)
        labels.locate(pd.Index(numeric), pd.Index(varying), "numeric feature")
        self.columns_ = {"response": response, "group": group, "features": features, "varying": varying}
        unit = None if self.unit is None else check_between("unit", self.unit)
        numeric = [*varying, *(name for name in numeric if name not in varying)]
        self.design_ = LinearDesign.of(table, numeric, outcome, unit)
        self._reduce(frame, outcome)
        prior = priors.check_scale_prior("scale", self.scale or DEFAULT_SCALE)
        names = [f"scale[{tier}, {term}]" for tier in group for term in self.design_.terms()[: 1 + len(varying)]]
        self.draws_, self.run_ = fit_nested(self.hierarchy_, prior, self._sign(), settings, names)
        return self

    def _reduce(self, frame: pd.DataFrame, outcome: pd.Series) -> None:
        codes, groups = labels.encode(frame, self.columns_["group"])
        columns = len(self.design_.terms()) + 1
        if len(groups) * columns**2 > MOST_PRODUCTS:
            raise self.design_.features.too_large(
                f"{len(groups):,} groups x {columns:,} columns squared is past the limit of {MOST_PRODUCTS:,}."
            )
        values = np.column_stack([self.design_.matrix(frame), self.design_.response.design(outcome.to_frame())])
        order, position = distinct(*(outer for outer, _ in labels.outer_tiers(groups)), np.arange(len(groups)))
        self.groups_, codes = groups[order], position[codes]
        products = np.empty((len(groups), values.shape[1], values.shape[1]))
        for first, second in zip(*np.triu_indices(values.shape[1])):
            products[:, first, second] = products[:, second, first] = np.bincount(
                codes, values[:, first] * values[:, second]
            )
        members = [np.zeros(len(groups), dtype=np.intp), *(outer for outer, _ in self._tiers())]
        parents = [above[np.unique(below, return_index=True)[1]] for above, below in zip(members, members[1:])]
        self.hierarchy_ = Hierarchy(products, parents, 1 + len(self.columns_["varying"]))

    def _tiers(self) -> list[tuple[Array, pd.Index]]:
        return [*labels.outer_tiers(self.groups_), (np.arange(len(self.groups_)), self.groups_)]

    def _sign(self) -> tuple[int, float] | None:
        if not self.sign:
            return None
        if not isinstance(self.sign, dict) or len(self.sign) > 1 or not set(self.sign.values()) <= {1, -1}:
            raise OptionError(f"sign takes {{feature: 1}} or {{feature: -1}} for one feature, not {self.sign!r}.")
        position = labels.locate(pd.Index(self.design_.features.numeric), pd.Index(list(self.sign)), "numeric feature")[
            0
        ]
        return 1 + int(position), float(*self.sign.values())

    def _lines(self) -> tuple[NestedDraws, list[Array]]:
        """Draws of every group's coefficients, as (groups, draws, terms) per tier; fewer for many groups."""
        draws = self.draws_.taken(
            evenly(len(self.draws_.sigma), budgets.GROUP_LINES.count_for(self.hierarchy_.products.size))
        )
        cached = self._cache
        if cached is None or cached[0] is not self.draws_:
            parts = zip(*group_coefficients(self.hierarchy_, draws, self.seed_))
            cached = self._cache = (
                self.draws_,
                [np.concatenate(tier, axis=2).transpose(1, 2, 0).copy() for tier in parts],
            )
        return draws, cached[1]

    @result
    def summary(self, groups: Groups | None = None, *, by: Label | None = None, interval: float = 0.95) -> pd.DataFrame:
        """Each innermost group's own intercept and slopes, or those of the tier `by`.

        `population()` has the overall coefficients, the sds and correlations at each tier, and `sigma`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        by
            The group column of an outer tier, to list that tier.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group and term: `mean`, `sd`, `lower` and `upper`.
        """
        names = self.columns_["group"]
        check_choice("by", names[-1] if by is None else by, names)
        tier, size = len(names) - 1 if by is None else names.index(by), self.hierarchy_.varying
        members = self._tiers()[tier][1]
        rows = slice(None) if groups is None else labels.positions_of(members, groups)
        coef = self.design_.user_coefficients(self._lines()[1][1 + tier][rows])[..., :size]
        index = labels.crossed(members[rows], pd.Index(self.design_.terms()[:size], name="term"))
        return means(coef.swapaxes(0, 1), index, interval)

    def _lines_for(self, frame: pd.DataFrame, allow_new: bool) -> tuple[NestedDraws, Array, Array]:
        """The draws, the coefficients of the frame's distinct groups, and each row's position among them."""
        draws, lines = self._lines()
        names = self.columns_["group"]
        given = list(itertools.takewhile(lambda name: name in frame or name in frame.index.names, names))
        if len(given) < len(names) and not allow_new:
            raise DataError(
                f"There is no column {names[len(given)]!r}. To predict for a new group, pass allow_new=True."
            )
        codes, coef = np.zeros(len(frame), dtype=np.intp), lines[0]
        for tier, (_, known) in enumerate(self._tiers()):
            above, wanted = codes, pd.Index([f"new {tier}"] * len(coef))
            found = np.full(len(coef), -1)
            if tier < len(given):
                codes, wanted = labels.encode(frame, names[: tier + 1])
                found = labels.find_groups(known, wanted, allow_new)
            parent, coef = coef[above[first_rows(codes, len(wanted))]], lines[1 + tier][found]
            for row, text in zip(np.flatnonzero(found < 0), label_texts(wanted[found < 0])):
                noise = label_rng(self.seed_, text).standard_normal((len(draws.sigma), self.hierarchy_.varying, 1))
                effect = (draws.root[:, tier] @ noise)[..., 0]
                coef[row] = parent[row]
                coef[row, :, : effect.shape[1]] += effect - effect.mean(axis=0)
        return draws, coef, codes

    @result
    def predict(self, data: Table, *, allow_new: bool = False) -> pd.Series:
        """The posterior mean response for each row.

        With `allow_new`, an unknown group starts from its nearest known ancestor, and leaving out the inner group
        columns means a new group at those tiers.

        Parameters
        ----------
        data
            Rows with the features and the group columns.
        allow_new
            Predict for unknown groups, in place of an error.

        Returns
        -------
        Series
            Under the rows' own index.
        """
        frame = frames.as_rows(data)
        _, coef, codes = self._lines_for(frame, allow_new)
        standard = np.einsum("np,np->n", self.design_.matrix(frame), coef.mean(axis=1)[codes])
        return pd.Series(self.design_.user_response(standard), frame.index, name="mean")

    @result
    def predict_interval(
        self, data: Table, *, interval: float = 0.95, noise: bool = True, allow_new: bool = False
    ) -> pd.DataFrame:
        """`mean`, `sd`, `lower` and `upper` of a new observation, or with `noise=False` of its group's line.

        Parameters
        ----------
        data
            Rows with the features and the group columns.
        interval
            The probability of each central interval.
        noise
            Include a single observation's scatter about its line.
        allow_new
            As for `predict`.

        Returns
        -------
        DataFrame
            Under the rows' own index.
        """
        frame = frames.as_rows(data)
        draws, coef, codes = self._lines_for(frame, allow_new)
        design, size = self.design_.matrix(frame), len(draws.sigma)
        errors = self._settings().rng(2).permutation(ndtri((np.arange(size) + 0.5) / size)) * draws.sigma * noise
        parts = []
        for block in blocks(len(frame), coef[0].size, budgets.LINE_CELLS):
            standard = (coef[codes[block]] @ design[block, :, None])[..., 0] + (errors - errors.mean())
            parts.append(means(self.design_.user_response(standard.T), frame.index[block], interval))
        return pd.concat(parts)

    def _variables(self) -> dict[str, Variable]:
        size = self.hierarchy_.varying
        terms = self.design_.terms()
        tiers = {"tier": self.columns_["group"]}
        coef = self.design_.user_coefficients(self.draws_.coef)
        root = self.design_.user_effects()[:size, :size] @ self.draws_.root
        scale, (first, second) = np.hypot.reduce(np.abs(root), axis=3), np.triu_indices(size, 1)
        directions = root / scale[..., None]
        pairs = {"pair": [f"{terms[i]} with {terms[j]}" for i, j in zip(first, second)]}
        variables = {
            "intercept": Variable(coef[:, 0]),
            "coef": Variable(coef[:, 1:], {"term": terms[1:]}),
            "scale": Variable(scale, tiers | {"varying": terms[:size]}),
            "correlation": Variable((directions[:, :, first] * directions[:, :, second]).sum(axis=3), tiers | pairs),
            "sigma": Variable(self.draws_.sigma * self.design_.unit),
        }
        return {name: variable for name, variable in variables.items() if variable.values.size}

    def _priors(self) -> dict[str, str]:
        limit = f", with signs {self.sign}" if self.sign else ""
        return {
            "coef": f"Normal(0, {COEF_SCALE:g}), standardised{limit}",
            "scale": repr(self.scale or DEFAULT_SCALE),
            "correlation": "LKJ(1)",
            "sigma": "HalfStudentT(3, 1)",
        }

    def _fitted_to(self) -> str:
        tiers = " in ".join(
            f"{len(members):,} {name} groups"
            for (_, members), name in zip(self._tiers()[::-1], self.columns_["group"][::-1])
        )
        return f"{self.hierarchy_.products[:, 0, 0].sum():,.0f} rows in {tiers}"

    def _findings(self) -> dict[str, pd.DataFrame]:
        return {
            "Population": self.population(),
            **{f"Lines by {tier}": self.summary(by=tier) for tier in self.columns_["group"]},
        }

    def _checks(self) -> dict[str, pd.DataFrame]:
        draws, lines = self._lines()
        return {
            "Posterior predictive checks": checks.check_residuals(
                self.hierarchy_.products, lines[-1], draws.sigma, self.seed_
            )
        }

    def _plots(self) -> Plots:
        term = self.design_.terms()[min(1, self.hierarchy_.varying - 1)]
        return {
            "intervals": lambda ax: plots.intervals(
                self.summary().xs(term, level="term"), f"Coefficient of {term}", ax=ax
            )
        }
