"""Predictions on the response's scale: for rows, averaged over rows, and compared between settings of a feature."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, quantiles
from hbstan.errors import DataError, OptionError
from hbstan.mcmc.draws import means, medians, tails
from hbstan.regression.multilevel.families import NormalFamily
from hbstan.regression.multilevel.fit import MultilevelFit
from hbstan.regression.multilevel.predictions import Predictor
from hbstan.regression.multilevel.response import sizes
from hbstan.tables import frames, labels, measurements

_SUMMARY = ["mean", "sd", "lower", "upper"]
_MOST_CELLS = 200_000_000


def response_blocks(
    fit: MultilevelFit, predictor: Predictor, frame: pd.DataFrame, allow_new: bool, noise: bool = False
) -> Iterator[tuple[slice, Array]]:
    """Successive rows, as (rows, levels or 1, draws): their expected values or, with `noise`, new observations."""
    family, rng = fit.family, fit.settings.rng(2)
    if noise and fit.levels is not None:
        raise OptionError("An ordinal outcome is predicted as the probability of each level. Leave out noise=.")
    size = sizes(frame, fit.family_name, fit.columns if noise or family.size_role == "exposure" else {})[:, None]
    if isinstance(family, NormalFamily):  # every row has the same evenly spread errors
        errors = family.spread_errors(
            rng.permutation((np.arange(predictor.n_draws) + 0.5) / predictor.n_draws), predictor.noise
        )
    for rows, eta in predictor.blocks(frame, allow_new):
        if not noise:
            mean = family.mean(eta, predictor.noise)
            yield rows, mean * size[rows, None] if family.size_role == "exposure" else mean
        elif isinstance(family, NormalFamily):
            yield rows, (eta + size[rows] * (errors - errors.mean()))[:, None]
        else:
            yield rows, family.simulate(size[rows], eta, predictor.noise, rng)[:, None]


def predict(fit: MultilevelFit, frame: pd.DataFrame, allow_new: bool) -> pd.Series | pd.DataFrame:
    # The mean of a linear predictor needs only the parameters' means, which two draws keep.
    predictor = fit.predictor(2 if fit.family.has_units else budgets.PREDICTION_DRAWS.count_for(len(frame)))
    mean = np.empty((len(frame), 1 if fit.levels is None else len(fit.levels)))
    for rows, values in response_blocks(fit, predictor, frame, allow_new):
        mean[rows] = values.mean(axis=2)
    return (
        pd.Series(mean[:, 0], frame.index, name="mean")
        if fit.levels is None
        else pd.DataFrame(mean, frame.index, fit.levels)
    )


def predict_interval(
    fit: MultilevelFit, frame: pd.DataFrame, interval: float, noise: bool | None, allow_new: bool
) -> pd.DataFrame:
    if noise is None:
        noise = not fit.family.is_chance and (fit.columns["se"] is None or fit.columns["se"] in frame)
    predictor, probabilities = fit.predictor(budgets.PREDICTION_DRAWS.count_for(len(frame))), tails(interval)
    table = np.empty((4, len(frame), 1 if fit.levels is None else len(fit.levels)))
    for rows, values in response_blocks(fit, predictor, frame, allow_new, noise):
        mean = values.mean(axis=2)
        centred = (values - mean[..., None]).astype(np.float32)  # which sorts twice as fast
        sd = np.sqrt(np.einsum("nks,nks->nk", centred, centred) / predictor.n_draws)
        table[:, rows] = mean, sd, *(mean + quantiles(centred, probabilities))
    if fit.levels is not None:
        return pd.concat(
            {name: pd.DataFrame(values, frame.index, fit.levels) for name, values in zip(_SUMMARY, table)}, axis=1
        )
    result = pd.DataFrame(table[..., 0].T, frame.index, _SUMMARY)
    if noise and not fit.family.has_units:
        trials = sizes(frame, fit.family_name, fit.columns) if fit.family.is_chance else 1
        result = result.assign(
            mean=predict(fit, frame, allow_new) * trials, lower=result["lower"].round(), upper=result["upper"].round()
        )
    return result


def response_draws(fit: MultilevelFit, frame: pd.DataFrame, noise: bool, allow_new: bool) -> pd.DataFrame:
    predictor, columns = fit.predictor(), frame.index if fit.levels is None else labels.crossed(frame.index, fit.levels)
    fit.check_draws_fit(len(columns) * predictor.n_draws // fit.settings.total)
    if noise and isinstance(fit.family, NormalFamily):  # rows may be added up, so their errors must be independent
        size = sizes(frame, fit.family_name, fit.columns)[:, None]
        drawn = _stacked(response_blocks(fit, predictor, frame, allow_new), predictor)
        drawn = fit.family.simulate(size, drawn, predictor.noise, fit.settings.rng(2))
    else:
        drawn = _stacked(response_blocks(fit, predictor, frame, allow_new, noise), predictor)
    return pd.DataFrame(drawn.T, columns=columns).rename_axis("draw")


def _stacked(parts: Iterator[tuple[slice, Array]], predictor: Predictor) -> Array:
    return np.vstack(
        [np.empty((0, predictor.n_draws)), *(values.reshape(-1, predictor.n_draws) for _, values in parts)]
    )


def _averages(
    fit: MultilevelFit, frame: pd.DataFrame, segments: tuple[Array, pd.Index], weight: Array, allow_new: bool
) -> Array:
    """(draws, segments, levels or 1) of the weighted mean prediction."""
    (codes, index), predictor = segments, fit.predictor()
    totals, width = np.bincount(codes, weight, len(index)), 1 if fit.levels is None else len(fit.levels)
    if not totals.all():
        raise DataError(f"Segment {frames.plain(index[np.argmin(totals)])!r} has no weight. Remove its rows.")
    if len(index) * width * predictor.n_draws > _MOST_CELLS:
        raise DataError(
            f"{len(index):,} segments are too many for the limit of {_MOST_CELLS:,} draws in all. Take them in parts."
        )
    sums = np.zeros((len(index), width * predictor.n_draws))
    for rows, values in response_blocks(fit, predictor, frame, allow_new):
        present, position = np.unique(codes[rows], return_inverse=True)
        adding = sparse.csr_array((weight[rows], (position, np.arange(len(position)))))
        sums[present] += adding @ values.reshape(len(values), -1)
    return (sums / totals[:, None]).reshape(len(index), width, -1).transpose(2, 0, 1)


def _segments(frame: pd.DataFrame, by: Any) -> tuple[Array, pd.Index]:
    if not len(frame):
        raise DataError("The data have no rows.")
    if by is None:
        return np.zeros(len(frame), dtype=np.intp), pd.Index(["all"], name="segment")
    codes, index = labels.encode(frame, frames.names_of(by))
    order = labels.sort_order(index)
    return np.argsort(order)[codes], index[order]


def _with_levels(fit: MultilevelFit, index: pd.Index) -> pd.Index:
    return index if fit.levels is None else labels.crossed(index, fit.levels)


def _weights(frame: pd.DataFrame, name: Any) -> Array:
    return np.ones(len(frame)) if name is None else frames.weights(frames.column(frame, name))


def poststratify(
    fit: MultilevelFit, cells: pd.DataFrame, weight: Any, by: Any, interval: float, allow_new: bool
) -> pd.DataFrame:
    segments = _segments(cells, by)
    drawn = _averages(fit, _per_unit(fit, cells), segments, _weights(cells, weight), allow_new)
    return means(drawn, _with_levels(fit, segments[1]), interval)


def _per_unit(fit: MultilevelFit, frame: pd.DataFrame) -> pd.DataFrame:
    """Averages of counts are rates, per unit of exposure."""
    name = fit.columns["exposure"]
    return frame if name is None or name in fit.design.formula.feature_columns else frame.assign(**{name: 1.0})


def contrast(
    fit: MultilevelFit, frame: pd.DataFrame, feature: Any, values: Any, by: Any, interval: float, allow_new: bool
) -> pd.DataFrame:
    """Set the feature to each value in every row, and compare the average prediction with that at the first."""
    formula, segments = fit.design.formula, _segments(frame, by)
    labels.position_of(
        list(dict.fromkeys([*formula.feature_columns, *formula.groups])), feature, "column of the formula:"
    )
    weight = np.prod(
        [
            _weights(frame, name if name in frame else None)
            for name in map(fit.columns.get, ("weight", "trials", "exposure"))
        ],
        axis=0,
    )
    if values is None and feature not in fit.design.features.levels:
        if feature not in formula.feature_columns:
            raise OptionError(f"Give the labels of {feature!r} to compare in values=, starting with the baseline.")
        own = measurements.numbers(frames.column(frame, feature))
        values = np.unique(own).tolist() if len(np.unique(own)) == 2 else None
    elif values is None:
        values = fit.design.features.levels[feature].tolist()
    values = None if values is None else frames.names_of(values)
    if values is not None and len(values) < 2:
        raise OptionError("values needs a baseline and at least one more value to compare with it.")
    settings = [own, own + 1] if values is None else [[value] * len(frame) for value in values]
    names = ["+1"] if values is None else [f"{value} - {values[0]}" for value in values[1:]]
    baseline, *others = (
        _averages(fit, _per_unit(fit, frame.assign(**{feature: setting})), segments, weight, allow_new)
        for setting in settings
    )
    other, baseline = np.stack(others, axis=2), baseline[:, :, None]
    index = _with_levels(fit, labels.crossed(segments[1], pd.Index(names, name="contrast")))
    table = means(other - baseline, index, interval).rename(columns={"mean": "difference"})
    table.insert(0, "baseline", np.broadcast_to(baseline.mean(axis=0), other.shape[1:]).ravel())
    is_positive = ((baseline > 0) & (other >= 0)).all(axis=0).ravel()
    ratio = medians(other / np.where(baseline > 0, baseline, 1), index, interval).to_numpy()
    table[["ratio", "ratio_lower", "ratio_upper"]] = np.where(is_positive[:, None], ratio, np.nan)
    table["p_higher"] = (other > baseline).mean(axis=0).ravel()
    return table.droplevel("segment") if by is None else table
