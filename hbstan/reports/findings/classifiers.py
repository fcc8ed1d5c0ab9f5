"""The findings of classifiers: how well they predict rows left out, and what they go by."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hbstan.reports.findings import Findings
from hbstan.reports.findings.effects import Outcome, clearest, comparisons_of, effect_sentences
from hbstan.reports.findings.words import MOST_NAMED, PERCENT, counted, joined, listed, members, name, quoted

if TYPE_CHECKING:
    from hbstan.classification.fit import ClassifierFit
    from hbstan.classification.held_out import HeldOut
    from hbstan.regression.design import Shared

_FEW_ROWS, _ROUGH_ROWS = 30, 100
_LEAST_INFORMATION = 0.01  # bits


def of_classifier(fit: ClassifierFit, reasons: list[str], figure: str = "confusion") -> Findings:
    """`reasons` say what the model goes by."""
    classes = members(fit.classes, "classes") if len(fit.classes) <= 4 else f"{len(fit.classes):,} classes"
    title = f"Predicting {classes}" if _has_many_labels(fit.held_out) else f"Telling apart {classes}"
    return Findings(title, [*held_out_sentences(fit.held_out), *reasons], figure)


def _class(label: Any) -> str:
    return members([label], "class")


def _has_many_labels(held_out: HeldOut) -> bool:
    return held_out.confusion.index.name == "label"


def held_out_sentences(held_out: HeldOut) -> list[str]:
    if held_out.scores.empty:
        return ["No rows were held out, so how well it predicts is not known."]
    scores, confusion = held_out.scores.iloc[0], held_out.confusion
    sizes, cases = (
        confusion.sum(axis=1),
        "labels" if _has_many_labels(held_out) else "pixels" if "pixels" in scores else "cases",
    )
    sentences = [
        f"On {cases} left out of its fit, it is right {PERCENT.number(scores['accuracy'])} of the time. Always "
        f"answering {_class(sizes.idxmax())} would be right {PERCENT.number(sizes.max() / sizes.sum())} of the time."
    ]
    if sizes.sum() < _ROUGH_ROWS:
        sentences.append(f"That rests on only {counted(sizes.sum(), 'case')}, so it is rough.")
    if sizes.sum() < _FEW_ROWS:
        return sentences
    return [*sentences, *_calibration(held_out.reliability), *_commonest_mistake(confusion)]


def _calibration(reliability: pd.DataFrame) -> list[str]:
    likely = reliability[reliability["predicted"] >= 0.5]
    if likely["count"].sum() < _FEW_ROWS:
        return ["It seldom finds any answer more likely than not."]
    claimed, seen = (
        PERCENT.number(np.average(likely[each], weights=likely["count"])) for each in ("predicted", "observed")
    )
    return [f"Where it finds an answer more likely than not, it gives {claimed} on average, and {seen} prove right."]


def _commonest_mistake(confusion: pd.DataFrame) -> list[str]:
    mistakes = confusion.to_numpy() * (1 - np.eye(len(confusion)))
    truth, guess = np.unravel_index(mistakes.argmax(), mistakes.shape)
    if not mistakes.any():
        return []
    return [
        f"Its commonest mistake is to answer {_class(confusion.columns[guess])} for {_class(confusion.index[truth])}: "
        f"{mistakes.max():,.0f} of those {confusion.iloc[truth].sum():,.0f} cases."
    ]


def telling_features(summary: pd.DataFrame) -> list[str]:
    telling = summary["information"][summary["information"] > _LEAST_INFORMATION].sort_values(ascending=False)
    if telling.empty:
        return ["No feature on its own says much about the class."]
    return [f"Taken one at a time, the most telling features are {listed(telling.index[:3])}."]


def telling_words(summary: pd.DataFrame) -> list[str]:
    sentences = []
    for label, words in list(summary[summary["ratio"] > 1].groupby(level="class", sort=False))[:3]:
        telling = joined(list(map(quoted, words.index.get_level_values("word")[:MOST_NAMED])))
        sentences.append(f"The words that point most to {_class(label)} are {telling}.")
    return sentences


def strongest_inputs(summary: pd.DataFrame) -> list[str]:
    return [f"The network gives most weight to {listed(summary['strength'].nlargest(3).index)}."]


def telling_terms(summary: pd.DataFrame, shared: Shared) -> list[str]:
    """From a softmax regression's coefficients. Those of two classes are log odds against the first."""
    summary = summary.drop("intercept", level="term")
    if summary.empty:
        return []
    if "odds_ratio" in summary:
        phrases = comparisons_of(shared.features, "{}={}", shared.spans)
        return effect_sentences(summary.droplevel("class"), phrases, Outcome(_class(summary.index[0][1]), "odds"))
    clear = clearest(summary).iloc[:3]
    return [
        f"Other things equal, {name(term)} counts {'towards' if row['mean'] > 0 else 'against'} {_class(label)}."
        for (term, label), row in clear.iterrows()
    ]
