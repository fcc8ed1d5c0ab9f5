"""The default fits that a table allows. An outcome is the first column of its kind that is not the group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from surveys import answers, peers
from surveys.answers import Gap
from surveys.tables import Table

import hbstan as hb

MOST_TERMS = 3


@dataclass(frozen=True)
class Job:
    model: str
    columns: str
    rows: int
    fit: Callable[[], Any]
    compare: Callable[[Any], Gap | None] | None = None


def jobs_for(table: Table, seed: int) -> list[Job]:
    if not table.groups:
        return list(_classifiers(table, seed))
    return [*_pooled(table, seed), *_counted(table, seed), *_regressions(table, seed), *_classifiers(table, seed)]


def _first(columns: list[str], *taken: str) -> str | None:
    return next((name for name in columns if name not in taken), None)


def _complete(table: Table, *columns: str) -> pd.DataFrame:
    return table.frame[list(dict.fromkeys(columns))].dropna()


def _pooled(table: Table, seed: int) -> Iterator[Job]:
    """By the group, and then within a second group or class."""
    group = table.groups[0]
    for model, role, outcomes, compare in [
        (hb.HierarchicalBeta, "successes", table.binaries, answers.of_rates),
        (hb.HierarchicalPoisson, "events", table.counts, answers.of_events),
        (hb.HierarchicalNormal, "value", table.measures, answers.of_means),
        (hb.DirichletMultinomial, "level", table.classes, answers.of_counts),
    ]:
        if (outcome := _first(outcomes, group)) is None:
            continue
        outer = _first(table.groups + table.classes, group, outcome)
        for groups in [[group]] + [[outer, group]] * (outer is not None):
            rows = _complete(table, *groups, outcome)
            options = {"success_value": rows[outcome].max()} if role == "successes" else {}
            is_nested = len(groups) > 1
            yield Job(
                model.__name__ + ", nested" * is_nested,
                f"{outcome} by {'/'.join(groups)}",
                len(rows),
                partial(
                    model(random_state=seed).fit,
                    rows,
                    group=groups if is_nested else group,
                    **{role: outcome},
                    **options,
                ),
                None if is_nested else compare,
            )


def _counted(table: Table, seed: int) -> Iterator[Job]:
    group = table.groups[0]
    if features := [name for name in table.classes if name != group][:MOST_TERMS]:
        rows = table.frame[[group, *features]].dropna(subset=group)
        fit = partial(hb.Overhypothesis(random_state=seed).fit, rows, group=group)
        yield Job("Overhypothesis", f"{', '.join(features)} by {group}", len(rows), fit)
        sequences = _complete(table, group, features[0]).astype(str).groupby(group)[features[0]].agg(list).tolist()
        fit = partial(hb.NGramModel(random_state=seed).fit, sequences)
        yield Job("NGramModel", f"{features[0]} in each {group}", sum(map(len, sequences)), fit)


def _regressions(table: Table, seed: int) -> Iterator[Job]:
    """On up to three other measures and yes-or-no columns, with an intercept for each group."""
    group = table.groups[0]
    for family, outcomes in {
        "normal": table.measures,
        "student": table.measures,
        "binomial": table.binaries,
        "poisson": table.counts,
        "negative_binomial": table.counts,
        "ordinal": table.ratings,
    }.items():
        if (outcome := _first(outcomes)) is None:
            continue
        measures, binaries = ([name for name in kind if name != outcome] for kind in (table.measures, table.binaries))
        terms = (measures[:2] + binaries)[:MOST_TERMS]
        rows = _complete(table, outcome, *terms, group)
        shared = f"`{outcome}` ~ 1" + "".join(f" + `{name}`" for name in terms)
        options = {"success_value": rows[outcome].max()} if family == "binomial" else {}
        formulas = {family: f"{shared} + (1 | `{group}`)"}
        if family == "normal" and measures:
            formulas["slopes"] = f"{shared} + (`{measures[0]}` | `{group}`)"
            fit = partial(
                hb.NestedRegression(random_state=seed).fit, rows, response=outcome, features=measures[0], group=group
            )
            yield Job("NestedRegression", f"{outcome} on {measures[0]} by {group}", len(rows), fit)
        if family in ("normal", "binomial") and (second := _first(table.groups, group)):
            rows = _complete(table, *rows, second)
            formulas[f"{family}, two groups"] = f"{formulas[family]} + (1 | `{second}`)"
        for name, formula in formulas.items():
            fit = partial(hb.MultilevelRegression(formula, family=family, random_state=seed).fit, rows, **options)
            yield Job(f"MultilevelRegression, {name}", formula.replace("`", ""), len(rows), fit, answers.of_regression)


def _classifiers(table: Table, seed: int) -> Iterator[Job]:
    """Of the last class, from every number and other class. Every fourth row of a shuffle is held out."""
    if not table.classes:
        return
    target = table.classes[-1]
    rows = table.frame.dropna(subset=target).sample(frac=1, random_state=0)
    train, test = rows.drop(rows.index[::4]), rows[::4]
    test = test[test[target].isin(train[target])]
    labels = [name for name in table.classes if name != target]
    features = table.numbers + labels
    for model, columns, peer in [
        (hb.NaiveBayes, features, "CategoricalNB"),
        (hb.SoftmaxRegression, features, "LogisticRegressionCV"),
        (hb.NeuralClassifier, features, "LogisticRegressionCV"),
        (hb.TabularClassifier, labels[:2], "CategoricalNB"),
    ]:
        if columns:
            data = train[columns], train[target], test[columns], test[target]
            fit = partial(model(random_state=seed).fit, *data[:2])
            yield Job(
                model.__name__, f"{target} from {len(columns)}", len(train), fit, partial(peers.beside, peer, *data)
            )
    if labels:
        fit = partial(hb.ProductOfCategoricals(random_state=seed).fit, rows[table.classes])
        yield Job("ProductOfCategoricals", f"{len(table.classes)} columns", len(rows), fit)
    if text := _first(table.texts):
        data = train[text].fillna(""), train[target], test[text].fillna(""), test[target]
        fit = partial(hb.MultinomialNaiveBayes(random_state=seed).fit, *data[:2])
        compare = partial(peers.beside, "MultinomialNB", *data)
        yield Job("MultinomialNaiveBayes", f"{target} from {text}", len(train), fit, compare)
