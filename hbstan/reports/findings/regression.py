"""The findings of multilevel and nested regressions: the shared effects, then how much groups differ."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hbstan.regression.multilevel.design import INTERCEPT
from hbstan.reports.findings import Findings
from hbstan.reports.findings.effects import Outcome, clearest, comparisons_of, effect_sentences
from hbstan.reports.findings.words import PLAIN, capitalised, ends, joined, listed, members, name

if TYPE_CHECKING:  # neither model needs to import the other
    from hbstan.regression.multilevel.fit import MultilevelFit
    from hbstan.regression.nested.fit import NestedFit


def of_formula(fit: MultilevelFit) -> Findings:
    design, outcome = fit.design, outcome_of(fit)
    terms = [term for term in design.shared.names if term != INTERCEPT]
    # With no intercept, a level's coefficient is not a comparison with the first level.
    referenced = design.features.levels if INTERCEPT in design.shared.names else {}
    phrases = comparisons_of(design.features, "{}[{}]", referenced)
    summary, population = fit.summary(0.95), fit.population_table(0.95)
    sentences = effect_sentences(summary.loc[terms], phrases, outcome)
    if any(len(term) > 1 for term in design.shared.terms):
        sentences.append("A term that is part of an interaction is given where the other part is 0 or its first level.")
    if not terms and INTERCEPT in fit.names:
        sentences.append(_average(summary.loc[INTERCEPT], outcome))
    for term in design.varying:
        sds = {column: population.loc[f"sd[{column} | {term.name}]"] for column in term.columns.names}
        sentences.append(_variation(term.name, sds, INTERCEPT, outcome))
        if INTERCEPT in sds:
            sentences += _extremes(term.name, fit.effects(term.name, 0.95).xs(INTERCEPT, level=-1))
    explained_by = dict.fromkeys([*design.formula.feature_columns, *design.group_names])
    title = capitalised(design.formula.response.name + (f" by {listed(explained_by)}" if explained_by else ""))
    return Findings(title, sentences, "intervals" if design.varying and not terms else "coefficients")


def outcome_of(fit: MultilevelFit) -> Outcome:
    response, success = fit.design.formula.response.name, fit.columns["success_value"]
    if fit.levels is not None:
        return Outcome(f"a higher {response}", "odds")
    return Outcome(response if success is None else f"{response} = {success}", fit.family.ratio)


def _average(intercept: pd.Series, outcome: Outcome) -> str:
    if outcome.ratio is None:
        return f"The typical {outcome.name} is {PLAIN.estimate(ends(intercept))}."
    value = PLAIN.estimate(np.exp(np.clip(ends(intercept), None, 700)))
    return f"The typical {outcome.ratio} of {outcome.name} {'are' if outcome.ratio == 'odds' else 'is'} {value}."


def _variation(group: str, sds: dict[str, pd.Series], intercept: str, outcome: Outcome) -> str:
    """From the `median`, `lower` and `upper` of each varying term's sd."""
    parts = []
    for term, sd in sds.items():
        values = np.array(ends(sd, "median"))
        factors = np.exp(values.clip(max=700))
        amount = PLAIN.estimate(values) if outcome.ratio is None else f"a factor of {PLAIN.estimate(factors)}"
        baseline = outcome.name if outcome.ratio is None else f"the {outcome.ratio} of {outcome.name}"
        parts.append(f"{amount} in {baseline if term == intercept else f'the effect of {name(term)}'}")
    return f"One {group} typically differs from the average by {joined(parts)}."


def _extremes(group: str, effects: pd.DataFrame) -> list[str]:
    clear = clearest(effects)
    sides = {"above": clear.index[clear["mean"] > 0], "below": clear.index[clear["mean"] < 0]}
    return [
        f"The baseline is clearly {side} the average for {members(labels, group)}."
        for side, labels in sides.items()
        if len(labels)
    ]


def of_nested(fit: NestedFit) -> Findings:
    columns, response, population = fit.columns, fit.columns["response"], fit.population_table(0.95)
    phrases = comparisons_of(fit.shared.features, "{}={}", fit.shared.spans)
    outcome, table = Outcome(response, None), population.rename(columns={"median": "mean"})
    slopes = table[table.index.str.startswith("coef[")]
    sentences = effect_sentences(slopes.set_axis(slopes.index.str[len("coef[") : -1]), phrases, outcome)
    for tier in columns["group"]:
        start = f"scale[{tier}, "
        sds = {str(term)[len(start) : -1]: sd for term, sd in population.iterrows() if str(term).startswith(start)}
        sentences.append(_variation(tier, sds, "intercept", outcome))
    sentences.append(f"Rows scatter about their own group's line by {PLAIN.estimate(ends(table.loc['sigma']))}.")
    title = capitalised(f"{response} by {listed([*columns['features'], *columns['group']])}")
    return Findings(title, sentences, "intervals")
