"""For each model: its data at three sizes and from life, and how hbstan and its peers do each operation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import pandas as pd
import simulate
from benchmarks import peers
from examples import sentences
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

import hbstan as hb


@dataclass
class Tool:
    """Every operation but `fit` and `load` takes the fitted model first. None means that the tool has no such call."""

    fit: Callable[[Any], Any]
    predict: Callable[[Any, Any], Any] | None = None
    summary: Callable[[Any], Any] | None = None
    report: Callable[[Any, Any], Any] | None = None
    save: Callable[[Any, Any], Any] = joblib.dump
    load: Callable[[Any], Any] = joblib.load
    imports: tuple[str, ...] = ()


@dataclass
class Workload:
    sizes: tuple[int, int, int]
    simulated: Callable[[int, int], Any]
    real: Callable[[], Any]
    command: str
    tools: dict[str, Tool]


def _ours(model: str, predict: str, *target: str, **columns: Any) -> dict[str, Tool]:
    tool = Tool(
        lambda data: getattr(hb, model)().fit(data, *target, **columns),
        lambda fit, rows: getattr(fit, predict)(rows),
        lambda fit: fit.summary(),
        lambda fit, path: fit.report(path),
        lambda fit, path: fit.save(path),
        hb.load,
        ("matplotlib.figure", "jinja2"),
    )
    return {"hbstan": tool}


def _scikit_learn(*steps: Any) -> dict[str, Tool]:
    pipeline = make_pipeline(*steps)
    tool = Tool(
        lambda data: pipeline.fit(data.drop(columns="class"), data["class"]),
        lambda fit, rows: fit.predict_proba(rows.drop(columns="class")),
    )
    return {type(steps[-1]).__name__: tool}


def _arviz_summary(posterior: Any) -> Any:
    import arviz

    return arviz.summary(posterior, kind="stats")


def _pymc(fit: Callable[[Any], Any], summary: Callable[[Any], Any] | None = None) -> dict[str, Tool]:
    return {"PyMC": Tool(lambda data: (fit(data), data), summary=summary, imports=("pymc", "nutpie", "arviz"))}


def _hyperparameters(fit: tuple[peers.Draws, Any]) -> Any:
    import arviz

    return _arviz_summary(arviz.from_dict({"posterior": fit[0]}))


def _conjugate_summary(base: np.ndarray, spread: np.ndarray, counts: np.ndarray) -> list[Any]:
    """Each group's mean, sd and interval, from a Dirichlet draw per draw of the hyperparameters."""
    base, rng, rows = base.reshape(spread.size, -1), np.random.default_rng(), []
    shapes = base / (spread.ravel() ** 2 * (base * (1 - base)).mean(axis=1))[:, None]
    for group in counts:
        shares = rng.standard_gamma(shapes + group)
        shares /= shares.sum(axis=1, keepdims=True)
        rows.append([shares.mean(axis=0), shares.std(axis=0), np.quantile(shares, [0.025, 0.975], axis=0)])
    return rows


def _rate_summary(fit: tuple[peers.Draws, pd.DataFrame]) -> Any:
    draws, data = fit
    counts = np.column_stack([data["successes"], data["trials"] - data["successes"]])
    return _conjugate_summary(expit(draws["centre"][..., None] * [1, -1]), draws["spread"], counts)


def _wide(data: pd.DataFrame) -> np.ndarray:
    return data.drop(columns="group").to_numpy()


def _by_feature(data: pd.DataFrame, group: str) -> list[np.ndarray]:
    return [pd.crosstab(data[group], data[name]).to_numpy() for name in data.columns.drop(group)]


def _bambi(fit: Callable[[Any], Any], rows: Callable[[Any], Any], mean: str) -> dict[str, Tool]:
    tool = Tool(
        fit,
        lambda fit, data: _bambi_mean(fit[0].predict(fit[1], data=rows(data), inplace=False), mean),
        lambda fit: _arviz_summary(fit[1]),
        save=lambda fit, path: joblib.dump(fit[1], path),
        imports=("bambi", "nutpie", "arviz"),
    )
    return {"Bambi": tool}


def _bambi_mean(tree: Any, name: str) -> Any:
    return next(group[name] for group in tree.children.values() if name in group).mean(["chain", "draw"])


def _categories(features: int) -> Callable[[int, int], pd.DataFrame]:
    return lambda rows, seed: pd.concat(simulate.categories(rows, features, seed), axis=1)


def _votes(features: int) -> Callable[[], pd.DataFrame]:
    return lambda: hb.example("house_votes").fillna("absent").rename(columns={"party": "class"}).iloc[:, : 1 + features]


def _numbers(x: Any, y: Any) -> pd.DataFrame:
    return pd.DataFrame(np.asarray(x)).add_prefix("x").assign(**{"class": np.asarray(y)})


def _softmax_rows(rows: int, seed: int) -> pd.DataFrame:
    return _numbers(*simulate.softmax(rows, 10, 4, seed))


def _glass() -> pd.DataFrame:
    glass = hb.example("glass")
    return _numbers(glass.iloc[:, :-1], glass.iloc[:, -1])


def _text(count: int, seed: int) -> pd.Series:
    """Sentences of the novel; past its end, again with other words, so that they are new n-grams."""
    novel = np.random.default_rng(seed).permutation(pd.Series(sentences()[0]))
    return pd.Series([[f"{word}{line // len(novel)}" for word in novel[line % len(novel)]] for line in range(count)])


def _bills() -> pd.DataFrame:
    """Penguins' bills, by sex within species, under the simulated table's names."""
    penguins = hb.example("penguins").dropna()
    columns = {"biome": penguins["species"], "station": penguins["species"] + " " + penguins["sex"]}
    return pd.DataFrame(columns | {"log_depth": penguins["bill_length_mm"], "log_flux": penguins["bill_depth_mm"]})


_CLASSIFY = "classify --target class --folds 0 --model "
WORKLOADS = {
    "HierarchicalBeta": Workload(
        (12, 3000, 30_000),
        simulate.rates,
        lambda: hb.example("rats").rename(columns={"study": "group", "tumours": "successes", "rats": "trials"}),
        "rates --group group --successes successes --trials trials",
        _ours("HierarchicalBeta", "predict", group="group", successes="successes", trials="trials")
        | _pymc(peers.nutpie_rates, _rate_summary),
    ),
    "DirichletMultinomial": Workload(
        (20, 2000, 20_000),
        lambda groups, seed: pd.DataFrame(simulate.bags(groups, 30, seed)[0]).reset_index(names="group"),
        lambda: hb.example("alligators").pivot_table("count", "lake", "food", "sum").reset_index(names="group"),
        "counts --group group",
        _ours("DirichletMultinomial", "predict_proba", group="group")
        | _pymc(
            lambda data: peers.nutpie_counts(_wide(data)),
            lambda fit: _conjugate_summary(fit[0]["base0"], fit[0]["spread0"], _wide(fit[1])),
        ),
    ),
    "Overhypothesis": Workload(
        (8, 2000, 20_000),
        lambda rows, seed: simulate.objects(rows // 4, 4, 8, 0.8, seed),
        lambda: hb.example("penguins").dropna()[["species", "island", "sex"]].rename(columns={"species": "category"}),
        "objects --group category",
        _ours("Overhypothesis", "choose", group="category")
        | _pymc(lambda data: peers.nutpie_counts(*_by_feature(data, "category"), exponential=True), _hyperparameters),
    ),
    "NaiveBayes": Workload(
        (200, 20_000, 200_000),
        _categories(20),
        _votes(16),
        _CLASSIFY + "naive-bayes",
        _ours("NaiveBayes", "predict_proba", "class")
        | _pymc(lambda data: peers.nutpie_counts(*_by_feature(data, "class")), _hyperparameters)
        | _scikit_learn(OrdinalEncoder(), CategoricalNB()),
    ),
    "TabularClassifier": Workload(
        (200, 20_000, 200_000),
        _categories(4),
        _votes(4),
        _CLASSIFY + "tabular",
        _ours("TabularClassifier", "predict_proba", "class")
        | _pymc(lambda data: peers.nutpie_counts(data.value_counts().unstack("class", fill_value=0).to_numpy())),
    ),
    "ProductOfCategoricals": Workload(
        (200, 20_000, 200_000),
        _categories(20),
        _votes(16),
        "",
        _ours("ProductOfCategoricals", "score_samples")
        | _pymc(lambda data: peers.nutpie_counts(*_by_feature(data.assign(one=0), "one"), uniform=True)),
    ),
    "SoftmaxRegression": Workload(
        (200, 2000, 20_000),
        _softmax_rows,
        _glass,
        _CLASSIFY + "softmax",
        _ours("SoftmaxRegression", "predict_proba", "class")
        | _bambi(lambda data: peers.bambi_softmax(data.to_numpy()[:, :-1], data["class"]), lambda rows: rows, "p")
        | _scikit_learn(StandardScaler(), LogisticRegression()),
    ),
    "NeuralClassifier": Workload(
        (100, 5000, 50_000),
        _softmax_rows,
        _glass,
        _CLASSIFY + "neural",
        _ours("NeuralClassifier", "predict_proba", "class") | _scikit_learn(StandardScaler(), MLPClassifier(16)),
    ),
    "NGramModel": Workload(
        (50, 1000, 10_000),
        _text,
        lambda: pd.Series(sentences()[1]),
        "ngram",
        _ours("NGramModel", "log_probability")
        | {"NLTK": Tool(peers.nltk_trigrams, peers.nltk_perplexity, imports=("nltk.lm",))},
    ),
    "NestedRegression": Workload(
        (20, 400, 4000),
        lambda stations, seed: simulate.flux(stations, 8, seed),
        _bills,
        "regress --response log_flux --features log_depth --group biome station",
        _ours("NestedRegression", "predict", response="log_flux", features="log_depth", group=["biome", "station"])
        | _bambi(peers.bambi_flux, peers.bambi_labels, "mu"),
    ),
}
