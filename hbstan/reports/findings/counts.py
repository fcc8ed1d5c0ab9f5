"""The findings of models of counts: bags, categories of objects, their kinds, and independent features."""

from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hbstan.reports.findings import Findings
from hbstan.reports.findings.words import (
    PERCENT,
    PLAIN,
    capitalised,
    counted,
    ends,
    joined,
    listed,
    members,
    name,
    quoted,
)

if TYPE_CHECKING:
    from hbstan.pooling.kinds.fit import GroupedFit

_MOST_KINDS_DESCRIBED = 4
_ALIKE = 0.1  # coherences closer than this are not told apart


def of_bags(fit: GroupedFit) -> Findings:
    group = joined([str(each) for each in fit.groups.names if each is not None] or ["group"])
    level = "level" if fit.levels[0].name is None else str(fit.levels[0].name)
    variables = fit.variables()
    shares = np.atleast_2d(variables["base"].values.mean(axis=0))
    if fit.shown_kinds is None:
        sentences = [f"For a typical {group}, the largest shares are {_commonest(shares[0], fit.levels[0])}."]
        sentences += _likeness(fit, group)
    else:
        sentences = _number_of_kinds(fit)
        sentences += [
            f"{opening}. Its largest shares are {_commonest(shares[position], fit.levels[0])}."
            for position, opening in _largest_kinds(fit)
        ]
    title = capitalised(f"{'counts' if level == 'level' else level} by {group}")
    return (
        Findings(title, sentences, "base")
        if fit.shown_kinds is None
        else Findings(title, sentences, "kinds", ("base",))
    )


def _commonest(shares: np.ndarray, levels: pd.Index) -> str:
    return joined([f"{PERCENT.number(shares[at])} for {quoted(levels[at])}" for at in np.argsort(-shares)[:3]])


def _likeness(fit: GroupedFit, group: str) -> list[str]:
    table = fit.concentrations(0.95)
    tiers = list(map(str, table.index)) if fit.outer else [group]
    return [
        f"Every {tier} is taken to have the same shares as the rest."
        if np.isinf(row["median"])
        else f"What the others show about a new {tier} is worth {PLAIN.estimate(ends(row, 'median'), ' counts')} "
        "of its own. The fewer that is, the more they differ."
        for tier, (_, row) in zip(tiers, table.iterrows())
    ]


def _number_of_kinds(fit: GroupedFit) -> list[str]:
    if not fit.learns_kinds:
        return []
    if fit.has_point_kinds:
        return [f"The best single partition has {counted(len(fit.kind_labels), 'kind')}."]
    return [_likeliest_number(fit.n_kinds(), "kind")]


def kind_tables(fit: GroupedFit) -> dict[str, pd.DataFrame]:
    if not fit.learns_kinds:
        return {}
    number = {} if fit.has_point_kinds else {"Number of kinds": fit.n_kinds().to_frame()}
    return {"The kind of each, in a representative partition": fit.kind_of_each().to_frame()} | number


def _likeliest_number(chances: pd.Series, noun: str) -> str:
    chance = "over 99%" if chances.max() > 0.99 else f"{chances.max():.0%}"
    return f"The likeliest number is {counted(chances.idxmax(), noun)}, with a probability of {chance}."


def _largest_kinds(fit: GroupedFit) -> list[tuple[int, str]]:
    """Each one's position, and a clause that names it and its members."""
    sizes, described = np.bincount(fit.partition), []
    for position in np.argsort(-sizes, kind="stable")[: min(_MOST_KINDS_DESCRIBED, np.count_nonzero(sizes))]:
        groups = members(fit.groups[fit.partition == position], fit.groups.name, 3)
        described.append((int(position), f"Kind {name(fit.kind_labels[position])} holds {groups}"))
    return described


def of_objects(fit: GroupedFit, summary: pd.DataFrame, n_categories: pd.Series | None) -> Findings:
    """`summary` has each feature's coherence, for each kind or tier."""
    sentences = [] if n_categories is None else [_likeliest_number(n_categories, "category")]
    coherence = summary["coherence"].to_numpy().reshape(-1, len(fit.features))
    if fit.shown_kinds is None:
        sentences.append(f"Members of a category are {_most_alike(coherence[-1], fit.features)}.")
    else:
        sentences += _number_of_kinds(fit)
        sentences += [
            f"{opening}. There, members of a category are {_most_alike(coherence[position], fit.features)}."
            for position, opening in _largest_kinds(fit)
        ]
    sentences.append("At a coherence of 1, one example fixes the feature for its category; at 0, it says nothing.")
    return Findings(f"How categories differ in {listed(fit.features)}", sentences, "concentration")


def _most_alike(coherence: np.ndarray, features: list) -> str:
    most, least = coherence.max(), coherence.min()
    if most - least < 2 * _ALIKE:
        return f"about as alike in {listed(features)} (coherence {coherence.mean():.1f})"
    first, last = (listed(compress(features, np.abs(coherence - end) < _ALIKE)) for end in (most, least))
    return f"most alike in {first} (coherence {most:.1f}), and least in {last} ({least:.1f})"


def of_features(summary: pd.DataFrame, features: list) -> Findings:
    """From a row per feature and level."""
    commonest = summary.sort_values("mean", ascending=False).groupby(level="feature", sort=False).head(1)
    sentences = [
        f"The commonest {name(feature)} is {name(level)}, at {PERCENT.estimate(ends(row))}."
        for (feature, level), row in commonest.iloc[:4].iterrows()
    ]
    sentences.append("The model takes the features to be independent, so it says nothing of how they go together.")
    return Findings(f"How common each level of {listed(features)} is", sentences, "concentration")


def of_choices(summary: pd.DataFrame) -> Findings:
    """From the rule's temperature and lapse rate."""
    temperature, lapse = (ends(summary.loc[each]) for each in ("temperature", "lapse"))
    if temperature[2] < 1:
        habit = "Choices favour the likeliest option more than the probabilities do"
    elif temperature[1] > 1:
        habit = "Choices are more even than the probabilities"
    else:
        habit = "The data do not show that choices are sharper or more even than the probabilities"
    sentences = [
        f"{habit}: the temperature is {PLAIN.estimate(temperature)}, where 1 would match them.",
        f"About {PERCENT.estimate(lapse, ' of choices')} are guesses.",
    ]
    return Findings("How choices follow a model's probabilities", sentences, "rule")
