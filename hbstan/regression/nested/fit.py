"""Fit a linear regression over nested groups to a table, and answer from the fit."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.special import ndtri

from hbstan import budgets, priors
from hbstan.arrays import Array, blocks, distinct, evenly, first_rows
from hbstan.errors import DataError, OptionError, advice, check_between, check_choice
from hbstan.mcmc import checks
from hbstan.mcmc.draws import Run, Variable, means
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.sampling import Settings, label_rng
from hbstan.regression import conflicts
from hbstan.regression.design import Shared, independent_axes
from hbstan.regression.nested.collapsed import Hierarchy, NestedDraws, fit_nested, group_coefficients, residual_share
from hbstan.saving.codec import Record, record_of
from hbstan.tables import frames, labels, measurements
from hbstan.tables.features import Features
from hbstan.tables.labels import label_texts
from hbstan.tables.schema import Schema

DEFAULT_SCALE = priors.HalfStudentT(3, 1)
MOST_PRODUCTS = 2_000_000
_DRAWS_WITHOUT_THE_SIGN = 100  # for each chain


@dataclass(frozen=True, kw_only=True, eq=False)
class NestedFit(Fit):
    columns: dict[str, Any]
    shared: Shared
    origin: float  # the response was standardised by these two
    unit: float
    groups: pd.Index
    hierarchy: Hierarchy
    draws: NestedDraws

    @property
    def terms(self) -> list[str]:
        return ["intercept", *self.shared.names()]

    @cached_property
    def tiers(self) -> list[tuple[Array, pd.Index]]:
        return _tiers(self.groups)

    @cached_property
    def lines(self) -> tuple[NestedDraws, list[Array]]:
        """Draws of every group's coefficients, as (groups, draws, terms) per tier; fewer for many groups."""
        draws = self.draws.taken(
            evenly(len(self.draws.sigma), budgets.GROUP_LINES.count_for(self.hierarchy.products.size))
        )
        parts = zip(*group_coefficients(self.hierarchy, draws, self.settings.seed))
        return draws, [np.concatenate(tier, axis=2).transpose(1, 2, 0).copy() for tier in parts]

    @cached_property
    def _user_effects(self) -> Array:
        """The matrix that turns differences of standardised coefficients into the user's."""
        return self.shared.in_user_units(np.eye(len(self.terms))).T * self.unit

    def _user_coefficients(self, coef: Array) -> Array:
        converted = coef @ self._user_effects.T
        converted[..., 0] += self.origin
        return converted

    def summary(self, groups: Any, by: Any, interval: float) -> pd.DataFrame:
        names = self.columns["group"]
        check_choice("by", names[-1] if by is None else by, names)
        tier, size = len(names) - 1 if by is None else names.index(by), self.hierarchy.varying
        members = self.tiers[tier][1]
        rows = slice(None) if groups is None else labels.positions_of(members, groups)
        coef = self._user_coefficients(self.lines[1][1 + tier][rows])[..., :size]
        index = labels.crossed(members[rows], pd.Index(self.terms[:size], name="term"))
        return means(coef.swapaxes(0, 1), index, interval)

    def _lines_for(self, frame: pd.DataFrame, allow_new: bool) -> tuple[NestedDraws, Array, Array]:
        """The draws, the coefficients of the frame's distinct groups, and each row's position among them."""
        draws, lines = self.lines
        names = self.columns["group"]
        given = list(itertools.takewhile(lambda name: name in frame or name in frame.index.names, names))
        if len(given) < len(names) and not allow_new:
            raise DataError(
                f"There is no column {names[len(given)]!r}."
                + advice("To predict for a new group, pass {}.", "allow_new", "allow_new=True")
            )
        codes, coef = np.zeros(len(frame), dtype=np.intp), lines[0]
        for tier, (_, known) in enumerate(self.tiers):
            above, wanted = codes, pd.Index([f"new {tier}"] * len(coef))
            found = np.full(len(coef), -1)
            if tier < len(given):
                codes, wanted = labels.encode(frame, names[: tier + 1])
                found = labels.find_groups(known, wanted, allow_new)
            parent, coef = coef[above[first_rows(codes, len(wanted))]], lines[1 + tier][found]
            for row, text in zip(np.flatnonzero(found < 0), label_texts(wanted[found < 0])):
                noise = label_rng(self.settings.seed, text).standard_normal(
                    (len(draws.sigma), self.hierarchy.varying, 1)
                )
                effect = (draws.root[:, tier] @ noise)[..., 0]
                coef[row] = parent[row]
                coef[row, :, : effect.shape[1]] += effect - effect.mean(axis=0)
        return draws, coef, codes

    def predict(self, data: Any, allow_new: bool) -> pd.Series:
        frame = frames.as_rows(data)
        _, coef, codes = self._lines_for(frame, allow_new)
        standard = np.einsum("np,np->n", _matrix(self.shared, frame), coef.mean(axis=1)[codes])
        return pd.Series(self.origin + self.unit * standard, frame.index, name="mean")

    def predict_interval(self, data: Any, interval: float, noise: bool, allow_new: bool) -> pd.DataFrame:
        frame = frames.as_rows(data)
        draws, coef, codes = self._lines_for(frame, allow_new)
        design, size = _matrix(self.shared, frame), len(draws.sigma)
        errors = self.settings.rng(2).permutation(ndtri((np.arange(size) + 0.5) / size)) * draws.sigma * noise
        parts = []
        for block in blocks(len(frame), coef[0].size, budgets.LINE_CELLS):
            standard = (coef[codes[block]] @ design[block, :, None])[..., 0] + (errors - errors.mean())
            parts.append(means(self.origin + self.unit * standard.T, frame.index[block], interval))
        return pd.concat(parts)

    def variables(self) -> dict[str, Variable]:
        size = self.hierarchy.varying
        terms = self.terms
        tiers = {"tier": self.columns["group"]}
        coef = self._user_coefficients(self.draws.coef)
        root = self._user_effects[:size, :size] @ self.draws.root
        scale, (first, second) = np.hypot.reduce(np.abs(root), axis=3), np.triu_indices(size, 1)
        directions = root / scale[..., None]
        pairs = {"pair": [f"{terms[i]} with {terms[j]}" for i, j in zip(first, second)]}
        variables = {
            "intercept": Variable(coef[:, 0]),
            "coef": Variable(coef[:, 1:], {"term": terms[1:]}),
            "scale": Variable(scale, tiers | {"varying": terms[:size]}),
            "correlation": Variable((directions[:, :, first] * directions[:, :, second]).sum(axis=3), tiers | pairs),
            "sigma": Variable(self.draws.sigma * self.unit),
        }
        return {name: variable for name, variable in variables.items() if variable.values.size}

    def fitted_to(self) -> str:
        tiers = " in ".join(
            f"{len(members):,} {name} groups"
            for (_, members), name in zip(self.tiers[::-1], self.columns["group"][::-1])
        )
        return f"{self.hierarchy.products[:, 0, 0].sum():,.0f} rows in {tiers}"

    def checks(self) -> dict[str, pd.DataFrame]:
        draws, lines = self.lines
        return {
            "Posterior predictive checks": _check_residuals(
                self.hierarchy.products, lines[-1], draws.sigma, self.settings.seed
            )
        }

    def schema(self) -> Schema:
        return Schema("responses", self.columns, self.shared.features.levels, self.shared.features.numeric, self.groups)

    def stored(self) -> Record:
        data = {
            "columns": self.columns,
            "encoding": record_of(self.shared.features),
            "origin": self.origin,
            "unit": self.unit,
            "groups": self.groups,
            "products": self.hierarchy.products,
        }
        return super().stored() | {"data": data, "posterior": record_of(self.draws)}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        return {name: data[name] for name in ("columns", "origin", "unit", "groups")} | {
            "shared": Shared(Features(**data["encoding"]), has_reference=True),
            "hierarchy": _hierarchy(data["products"], data["groups"], data["columns"]),
            "draws": NestedDraws(**record["posterior"]),
        }


def fit_nested_regression(
    frame: pd.DataFrame, columns: dict[str, Any], scale: Any, sign: Any, unit: float | None, settings: Settings
) -> NestedFit:
    response, group, features = columns["response"], columns["group"], columns["features"]
    if len(frame) < 2 or not group or len({response, *group, *features}) < 1 + len(group) + len(features):
        raise DataError("The fit needs at least two rows, a group column, and a different column for each role.")
    table = pd.DataFrame({name: frames.column(frame, name).array for name in features}, frame.index)
    outcome = frames.numbers(frames.column(frame, response))
    numeric = measurements.numeric_columns(table, measurements.halves(outcome))
    varying = numeric if columns["varying"] is None else frames.names_of(columns["varying"])
    labels.locate(pd.Index(numeric), pd.Index(varying), "numeric feature")
    columns = columns | {"varying": varying}
    standard = _encoding(pd.DataFrame({response: outcome}), [response])
    origin, unit = standard.centre[0], standard.spread[0] if unit is None else check_between("unit", unit)
    shared = Shared(
        _encoding(table, [*varying, *(name for name in numeric if name not in varying)]), has_reference=True
    )
    x = _matrix(shared, frame)
    groups, products = _reduce(frame, group, shared, np.column_stack([x, (outcome - origin) / unit]))
    hierarchy = _hierarchy(products, groups, columns)
    # Sampling the columns' orthonormal combinations keeps the priors weak however the features are correlated.
    axes = independent_axes(x / np.sqrt(len(x)), np.ones(x.shape[1]), ["intercept", *shared.names()])
    draws, run = _sample(hierarchy, np.linalg.inv(axes), scale, sign, shared, columns, settings)
    return NestedFit(
        run=run,
        settings=settings,
        columns=columns,
        shared=shared,
        origin=origin,
        unit=unit,
        groups=groups,
        hierarchy=hierarchy,
        draws=draws,
    )


def _sample(
    hierarchy: Hierarchy,
    turn: Array,
    scale: Any,
    sign: Any,
    shared: Shared,
    columns: dict[str, Any],
    settings: Settings,
) -> tuple[NestedDraws, Run]:
    with_response, size, limit = linalg.block_diag(turn, 1), hierarchy.varying, _sign(sign, shared)
    turned = replace(hierarchy, products=with_response.T @ hierarchy.products @ with_response)
    _check_noise(turned, columns)
    names = [f"scale[{tier}, {term}]" for tier in columns["group"] for term in ["intercept", *columns["varying"]]]
    draws, run = fit_nested(turned, priors.check_scale_prior("scale", scale), limit @ turn, settings, names)
    if limit.any():
        # The scales may have grown to excuse the sign, so they are learnt again without it.
        free = (
            fit_nested(turned, scale, 0 * limit, replace(settings, draws=_DRAWS_WITHOUT_THE_SIGN), names)[0].coef
            @ turn.T
            @ limit
        )
        problems = conflicts.of_sign(str(*sign), free.mean() / free.std())
        run = replace(run, diagnostics=replace(run.diagnostics, problems=problems + run.diagnostics.problems))
    return NestedDraws(draws.sigma, turn[:size, :size] @ draws.root, draws.coef @ turn.T), run


def _check_noise(hierarchy: Hierarchy, columns: dict[str, Any]) -> None:
    if hierarchy.products[:, 0, 0].max() == 1:
        crossed = " + ".join(f"(1 | {name})" for name in columns["group"])
        formula = f"{columns['response']} ~ {' + '.join([*map(str, columns['features']), crossed])}"
        remedy = (
            f"If the groups cross, give MultilevelRegression the formula {formula!r}."
            if len(columns["group"]) > 1
            else "Use a coarser group."
        )
        raise DataError(f"Each innermost group has one row, so its effect cannot be told from the noise. {remedy}")
    share, spare_rows = residual_share(hierarchy)
    if share < 1e-12 and spare_rows > 0:
        raise DataError(conflicts.EXACT_FIT)


def _encoding(table: pd.DataFrame, numeric: list[Any]) -> Features:
    encoding = Features.of(table, numeric)
    for name in np.array(numeric, dtype=object)[np.isinf(encoding.spread)]:
        raise DataError(f"Column {name!r} is constant, so it cannot be part of a regression.")
    return encoding


def _matrix(shared: Shared, frame: pd.DataFrame) -> Array:
    return np.column_stack([np.ones(len(frame)), shared.matrix_of_seen(frame)])


def _reduce(frame: pd.DataFrame, group: list[Any], shared: Shared, values: Array) -> tuple[pd.Index, Array]:
    """The innermost groups, with siblings adjacent, and each one's cross-products."""
    (codes, groups), width = labels.encode(frame, group), shared.width + 2
    if len(groups) * width**2 > MOST_PRODUCTS:
        raise shared.features.too_large(
            f"{len(groups):,} groups x {width:,} columns squared is past the limit of {MOST_PRODUCTS:,}."
        )
    order, position = distinct(*(members for members, _ in _tiers(groups)))
    products, codes = np.empty((len(groups), width, width)), position[codes]
    for first, second in zip(*np.triu_indices(width)):
        products[:, first, second] = products[:, second, first] = np.bincount(
            codes, values[:, first] * values[:, second]
        )
    return groups[order], products


def _tiers(groups: pd.Index) -> list[tuple[Array, pd.Index]]:
    return [*labels.outer_tiers(groups), (np.arange(len(groups)), groups)]


def _hierarchy(products: Array, groups: pd.Index, columns: dict[str, Any]) -> Hierarchy:
    members = [np.zeros(len(groups), dtype=np.intp), *(codes for codes, _ in _tiers(groups))]
    parents = [above[np.unique(below, return_index=True)[1]] for above, below in zip(members, members[1:])]
    return Hierarchy(products, parents, 1 + len(columns["varying"]))


def _sign(sign: Any, shared: Shared) -> Array:
    """The combination of the coefficients that must be positive, or zeros."""
    if sign and (not isinstance(sign, dict) or len(sign) > 1 or not set(sign.values()) <= {1, -1}):
        raise OptionError(f"sign takes {{feature: 1}} or {{feature: -1}} for one feature, not {sign!r}.")
    limit = np.zeros(1 + shared.width)
    for name, direction in (sign or {}).items():
        limit[1 + labels.position_of(shared.features.numeric, name, "numeric feature")] = direction
    return limit


def _check_residuals(products: Array, coef: Array, sigma: Array, seed: int) -> pd.DataFrame:
    """Whether one noise level suits all groups, from their [x y]' [x y] and (groups, draws, terms) of coefficients."""
    rows, draws = evenly(len(products), budgets.CHECKED_GROUPS), evenly(len(sigma), budgets.REPLICATES)
    line = np.concatenate([coef[rows][:, draws], np.full((len(rows), len(draws), 1), -1)], axis=2)
    size = products[rows, :1, 0]
    squares = ((line @ products[rows]) * line).sum(axis=2).clip(0) / sigma[draws] ** 2

    def statistics(squares: Array) -> dict[str, Array]:
        noise = np.sqrt(squares / size)
        return {"noise of the noisiest group": noise.max(axis=0), "sd of groups' noise": noise.std(axis=0)}

    return checks.predictive_table(
        statistics(squares), statistics(np.random.default_rng(seed).chisquare(size, squares.shape))
    )
