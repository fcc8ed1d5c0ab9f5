"""The findings of rates, events and means: what is typical, how much groups differ, and which stand out."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from hbstan.pooling.groups.fit import GroupsFit
from hbstan.reports.findings import Findings
from hbstan.reports.findings.effects import Outcome, comparisons_of, effect_sentences
from hbstan.reports.findings.words import capitalised, ends, joined, listed, members
from hbstan.reports.plots import MOST_NAMED_ROWS
from hbstan.reports.standing import ABOVE, BELOW, Standing


def groups_findings(fit: GroupsFit, standing: Standing) -> Findings:
    tiers, is_named = fit.groups.columns.group, len(standing.groups) <= MOST_NAMED_ROWS
    title = capitalised(f"{fit.groups.columns.outcome_name()} by {joined(list(map(str, tiers)))}")
    if not fit.uses_outcomes or not standing.groups["raw"].count():
        sentences = ["No outcomes were used, so these results show the prior alone."]
        return Findings(title, sentences, "intervals", ("shrinkage", "ranks", "funnel"))
    figure = "intervals" if is_named else "funnel"
    if standing.leading_tier != tiers[-1]:
        figure = f"intervals by {standing.leading_tier}"
    # Named intervals show both the shrinkage and the order. Unnamed ones say less than the funnel does.
    unreported = ("shrinkage", "ranks", *["intervals"] * (not is_named))
    sentences = _pooled(fit, standing) if standing.is_pooled else _under_a_fixed_prior(standing)
    return Findings(title, sentences, figure, unreported)


def _pooled(fit: GroupsFit, standing: Standing) -> list[str]:
    tiers = fit.groups.columns.group
    return [
        _typical(fit, standing),
        *_variation(fit, standing),
        *_outliers(fit, standing),
        *(sentence for by in tiers[:-1] or tiers for sentence in _apart_from_typical(fit, standing, by)),
        *_only_seeming(fit, standing),
        *_covariates(fit, standing),
    ]


def _each(fit: GroupsFit) -> str:
    """What one group is called."""
    tiers = list(map(str, fit.groups.columns.group))
    return tiers[0] if len(tiers) == 1 else f"combination of {joined(tiers)}"


def _named(standing: Standing, labels: Iterable[Any]) -> str:
    return members(labels, standing.groups.index.name)


def _estimate(standing: Standing, row: pd.Series, after: str = "") -> str:
    return standing.measure.unit.estimate(row[["estimate", "low", "high"]], after)


def _under_a_fixed_prior(standing: Standing) -> list[str]:
    groups, measure = standing.groups.sort_values("estimate"), standing.measure
    extremes = {"highest": groups.iloc[-1], "lowest": groups.iloc[0]} if len(groups) > 1 else {"only": groups.iloc[0]}
    sentences = [
        f"The {side} {measure.name} is {_estimate(standing, row, measure.after)}, for {_named(standing, [row.name])}."
        for side, row in extremes.items()
    ]
    return [*sentences, "Nothing is said of which groups are unusual, as the prior was not learnt from them."]


def _typical(fit: GroupsFit, standing: Standing) -> str:
    measure, covariates = standing.measure, fit.groups.columns.covariates
    value = measure.unit.estimate(ends(standing.typical, "median"), measure.after)
    return f"The typical {measure.name} is {value}{f', at the average {listed(covariates)}' if covariates else ''}."


def _variation(fit: GroupsFit, standing: Standing) -> list[str]:
    if np.isinf(fit.draws.log_concentration).all():
        return [f"The model was told that every {_each(fit)} has the same true {standing.measure.noun}."]
    measure, groups = standing.measure, standing.groups
    span = measure.unit.span(ends(standing.population.loc["range of groups"], "median"))
    chance = groups.loc[groups["raw"].notna(), "pooling"].median()
    share = "under 1%" if chance < 0.01 else "over 95%" if chance > 0.95 else f"about {chance:.0%}"
    source = f"what its {fit.groups.columns.group[-2]} predicts" if fit.groups.tiers else "typical"
    return [
        f"From one {_each(fit)} to another, the true {measure.noun} may range from about {span}. For one of "
        f"middling size, chance explains {share} of how far its raw value is from {source}."
    ]


def _outliers(fit: GroupsFit, standing: Standing) -> list[str]:
    if (tests := standing.tests) is None:
        return []
    tests, sentences = tests.sort_values("p_value", kind="stable"), []
    for direction in ("high", "low"):
        if len(found := tests.index[tests["direction"] == direction]):
            verb = "stands" if len(found) == 1 else "stand"
            sentence = f"{_named(standing, found)} {verb} out as {direction}, beyond the usual variation"
            if len(found) == 1:
                row = standing.groups.iloc[standing.groups.index.get_loc(found[0])]
                sentence += (
                    f". Its raw value is {_data(fit, standing, row)}, and its estimate {_estimate(standing, row)}"
                )
            sentences.append(f"{sentence}.")
    # Reweighting understates how unusual a group is, so a doubtful one that looks ordinary may not be.
    doubtful = tests.index[~tests["reliable"] & ~tests["outlier"] & (tests["p_value"] < 0.2)]
    if len(doubtful):
        sentences.append(f"This summary could not test {_named(standing, doubtful)} for standing out; outliers() does.")
    return sentences or [f"No {_each(fit)} stands out beyond the usual variation."]


def _apart_from_typical(fit: GroupsFit, standing: Standing, by: Any) -> list[str]:
    table, noun = standing.tiers[by].sort_values("estimate"), standing.measure.noun
    sides = {"above": table.index[table["standing"] == ABOVE][::-1], "below": table.index[table["standing"] == BELOW]}
    if fit.groups.tiers and not any(map(len, sides.values())):
        return [f"No {by} as a whole is clearly above or below typical."]
    opening = "The" if fit.groups.tiers or fit.groups.columns.covariates else "Within the usual variation, the"
    return [
        f"{opening} {noun} is clearly {side} typical for {members(labels, by)}."
        for side, labels in sides.items()
        if len(labels)
    ]


def _only_seeming(fit: GroupsFit, standing: Standing) -> list[str]:
    """The top and the bottom of a league table of raw values, if their intervals hold the typical value."""
    groups, sentences = standing.groups[standing.groups["raw"].notna()], []
    raw = groups["raw"].to_numpy()
    if fit.groups.is_adjusted:
        raw = (groups[fit.groups.family.statistics[0]] / groups["expected"]).to_numpy()
    for side, extreme in (("highest", raw.max()), ("lowest", raw.min())):
        tied = groups[raw == extreme]
        if len(tied) != 1 or len(groups) == 1:
            continue
        row = tied.iloc[0]
        if not row["standing"] and row["low"] <= standing.typical["median"] <= row["high"]:
            sentences.append(
                f"The raw value is {side} for {_named(standing, [row.name])} ({_data(fit, standing, row)}), but that "
                f"may be chance: its estimate is {_estimate(standing, row)}."
            )
    return sentences


def _data(fit: GroupsFit, standing: Standing, row: pd.Series) -> str:
    if not fit.groups.family.is_count:
        return standing.measure.unit.number(row["raw"])
    total, size = fit.groups.family.statistics
    if "expected" in fit.groups.columns.outcomes():
        return f"{row[total]:,.0f} against {row.get('expected', row[size]):,.1f} expected"
    return f"{row[total]:,.0f} in {row[size]:,.10g} {fit.groups.columns.outcomes().get(size, 'rows')}"


def _covariates(fit: GroupsFit, standing: Standing) -> list[str]:
    if "coef" not in (variables := fit.variables()):
        return []
    names, encoding = variables["coef"].dims["covariate"], fit.groups.encoding
    table = standing.population.loc[[f"coef[{each}]" for each in names]].set_axis(names)
    scale = {"rates": "odds", "events": "rate", "means": None}[fit.groups.columns.task]
    terms = comparisons_of(encoding, "{}={}", encoding.levels)
    return effect_sentences(
        table.rename(columns={"median": "mean"}), terms, Outcome(fit.groups.columns.outcome_name(), scale)
    )
