"""hbstan beside its peers, from arrays in memory to draws or predictions in memory."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import simulate
from benchmarks import peers
from benchmarks.timing import Stopped, limited, once, row, smallest_ess, timed
from examples import mnist, sentences
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.naive_bayes import CategoricalNB, MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

import hbstan as hb

COUNTS = {"successes": "successes", "trials": "trials"}


def race(name: str, limit: float, ours: Callable[[], Any], **others: Callable[[], peers.Draws]) -> None:
    seconds, model = timed(ours)
    variables = model.to_arviz()["posterior"].data_vars.values()
    sampled = [values.to_numpy() for values in variables if values.std() > 1e-9 * abs(values.mean())]
    speed = min(smallest_ess(sampled), model.diagnostics().table["ess_bulk"].min()) / seconds
    row(name, "hbstan" if model.diagnostics().ok else "hbstan (failed its checks)", seconds, speed, "")
    for peer, job in others.items():
        runs = []
        try:
            runs.extend(limited(partial(_runs, job, limit), limit))
        except Stopped as reason:
            if not runs:
                row(name, peer, reason, "", "")
                continue
        theirs, seconds = max(runs)
        row(name, peer, seconds, theirs, speed / theirs)


def _runs(job: Callable[[], peers.Draws], limit: float) -> Iterator[tuple[float, float]]:
    """Effective draws a second, and seconds. The first run also warms the peer's caches."""
    spent = 0.0
    for run in range(4):
        seconds, draws = once(job)
        yield smallest_ess(draws.values()) / seconds, seconds
        spent += seconds
        if spent > (10 if run else limit / 2):
            return


def rates(args: argparse.Namespace) -> None:
    for groups in (71, 3000, 20_000, 100_000):
        data = simulate.rates(groups, args.seed)
        ours = partial(hb.HierarchicalBeta().fit, data, group="group", **COUNTS)
        others = {"nutpie": partial(peers.nutpie_rates, data), "NumPyro": partial(peers.numpyro_rates, data)}
        race(f"rates, {groups:,} groups", args.limit, ours, **others)


def events(args: argparse.Namespace) -> None:
    for groups in (70, 3000, 100_000):
        data = simulate.events(groups, args.seed)
        ours = partial(hb.HierarchicalPoisson().fit, data, group="group", events="events", exposure="exposure")
        arrays = data["events"].to_numpy(), data["exposure"].to_numpy()
        others = {"nutpie": partial(peers.nutpie_events, *arrays), "NumPyro": partial(peers.numpyro_events, *arrays)}
        race(f"events, {groups:,} groups", args.limit, ours, **others)


def means(args: argparse.Namespace) -> None:
    for groups in (70, 3000, 100_000):
        data = simulate.estimates(groups, args.seed)
        ours = partial(hb.HierarchicalNormal().fit, data, group="group", estimate="estimate", se="se")
        arrays = data["estimate"].to_numpy(), data["se"].to_numpy()
        others = {"nutpie": partial(peers.nutpie_means, *arrays), "NumPyro": partial(peers.numpyro_means, *arrays)}
        race(f"means, {groups:,} groups", args.limit, ours, **others)


def structure(args: argparse.Namespace) -> None:
    """On a table of state, county, deaths and person_years, or else a simulated one."""
    data = simulate.nested_rates(50, 60, args.seed)
    if args.kidney:
        data = pd.read_csv(args.kidney).groupby(["state", "county"], as_index=False)[["deaths", "person_years"]].sum()
        data = data.assign(
            county=data.index, successes=data["deaths"], trials=data["person_years"], x=np.log(data["person_years"])
        )
    for name, columns, options in (
        ("counties", {"group": "county"}, {}),
        ("counties in states", {"group": ["state", "county"]}, {"nested": True}),
        ("counties with a covariate", {"group": "county", "covariates": "x"}, {"covariate": True}),
    ):
        ours = partial(hb.HierarchicalBeta().fit, data, **COUNTS, **columns)
        race(name, args.limit, ours, nutpie=partial(peers.nutpie_rates, data, **options))


def counts(args: argparse.Namespace) -> None:
    data = simulate.bags(2000, 30, args.seed)[0]
    others = {"nutpie": partial(peers.nutpie_counts, data), "NumPyro": partial(peers.numpyro_counts, data)}
    others["NumPyro, chains in turn"] = partial(peers.numpyro_counts, data, "sequential")
    race("counts, 2,000 x 30", args.limit, partial(hb.DirichletMultinomial().fit, data), **others)


def softmax(args: argparse.Namespace) -> None:
    for shape in ((5000, 20, 5), (200, 4, 3), (500, 200, 3), (2000, 8, 20)):
        data, name = simulate.softmax(*shape, args.seed), "softmax, {:,} x {} x {}".format(*shape)
        others = {
            "nutpie, low rank": partial(peers.nutpie_softmax, *data),
            "nutpie": partial(peers.nutpie_softmax, *data, low_rank=False),
            "NumPyro": partial(peers.numpyro_softmax, *data),
        }
        if data[0].size >= 100_000:  # parallel chains fill the memory
            others["NumPyro, chains in turn"] = partial(peers.numpyro_softmax, *data, "sequential")
        if shape[0] == 5000:
            others["Bambi"] = partial(peers.bambi_draws, peers.bambi_softmax, *data)
        race(name, args.limit, partial(hb.SoftmaxRegression(scale=1).fit, *data), **others)
        race(f"{name}, scale learnt", args.limit, partial(hb.SoftmaxRegression().fit, *data))


def regression(args: argparse.Namespace) -> None:
    data = simulate.flux(407, 8, args.seed)
    ours = partial(
        hb.NestedRegression().fit, data, response="log_flux", features="log_depth", group=["biome", "station"]
    )
    race("nested regression, 407 stations", args.limit, ours, Bambi=partial(peers.bambi_draws, peers.bambi_flux, data))


def _classify(name: str, train: tuple[Any, Any], test: tuple[Any, Any], **models: Any) -> None:
    for tool, model in models.items():
        fitting, _ = once(partial(model.fit, *train))
        predicting, chance = once(partial(model.predict_proba, test[0]))
        verdict = (
            f", {model.diagnostics().method}, ok={model.diagnostics().ok}" if hasattr(model, "diagnostics") else ""
        )
        accuracy = np.mean(model.classes_[chance.argmax(axis=1)] == test[1])
        row(name, tool + verdict, fitting, predicting, f"{accuracy:.4f}", f"{log_loss(test[1], chance):.3f}")


def naive_bayes(args: argparse.Namespace) -> None:
    generators = {
        "8 even levels": {},
        "a dominant level": {"evenness": 0.05},
        "100 levels, 2 classes": {"levels": 100, "classes": 2},
        "3 levels, 20 classes": {"levels": 3, "classes": 20},
    }
    for name, options in generators.items():
        data = simulate.categories(1_000_000, 20, args.seed, **options)
        models = {"NaiveBayes": hb.NaiveBayes(), "CategoricalNB": make_pipeline(OrdinalEncoder(), CategoricalNB())}
        _classify(f"1,000,000 x 20 strings, {name}", data, data, **models)


def text(args: argparse.Namespace) -> None:
    """On the twelve largest files in a folder of fortunes, or else simulated word counts. A quarter is held out."""
    X, y = simulate.documents(6000, 20_000, 8, args.seed)[:2]
    if args.fortunes:
        files = sorted(
            (path for path in args.fortunes.iterdir() if not path.suffix), key=lambda path: -path.stat().st_size
        )
        texts = pd.Series({path.name: path.read_text(errors="replace").split("\n%\n") for path in files[:12]}).explode()
        X, y = CountVectorizer().fit_transform(texts), texts.index.to_numpy()
    train, test, y_train, y_test = train_test_split(X, y, random_state=args.seed)
    models = {
        "LogisticRegression": LogisticRegression(),
        "LogisticRegressionCV": LogisticRegressionCV(cv=3, scoring="neg_log_loss"),
        "SoftmaxRegression": hb.SoftmaxRegression(),
        "tuned MultinomialNB": GridSearchCV(
            MultinomialNB(), {"alpha": np.geomspace(0.01, 10, 7)}, scoring="neg_log_loss"
        ),
        "MultinomialNaiveBayes": hb.MultinomialNaiveBayes(),
    }
    _classify("{:,} documents x {:,} words".format(*train.shape), (train, y_train), (test, y_test), **models)


def digits(args: argparse.Namespace) -> None:
    models = {
        "LogisticRegression": LogisticRegression(),
        "NaiveBayes": hb.NaiveBayes(),
        "SoftmaxRegression": hb.SoftmaxRegression(),
        "SoftmaxRegression's mode": hb.SoftmaxRegression(method="map"),
    }
    _classify("MNIST" if args.mnist else "digits", *mnist(args.mnist), **models)


def network(args: argparse.Namespace) -> None:
    """On a table whose first column is the class, or else a simulated one. The last fifth is held out."""
    X, y = simulate.softmax(20_000, 16, 10, args.seed)
    if args.letter:
        table = pd.read_csv(args.letter)
        X, y = table.iloc[:, 1:].to_numpy(), table.iloc[:, 0].to_numpy()
    models = {
        "NeuralClassifier": hb.NeuralClassifier(hidden=32),
        "MLPClassifier": make_pipeline(StandardScaler(), MLPClassifier(32)),
    }
    split = len(y) * 4 // 5
    _classify("letter" if args.letter else "simulated", (X[:split], y[:split]), (X[split:], y[split:]), **models)


def language(args: argparse.Namespace) -> None:
    """Fitting, and scoring the held-out chapters' first sentences, as NLTK would take minutes over them all."""
    train, test = sentences()
    for tool, fit, score in (
        ("NGramModel", hb.NGramModel(min_count=2).fit, hb.NGramModel.perplexity),
        ("NLTK", partial(peers.nltk_trigrams, min_count=2), peers.nltk_perplexity),
    ):
        fitting, model = once(partial(fit, train))
        scoring, perplexity = once(partial(score, model, test[:350]))
        row("Pride and Prejudice", tool, fitting, scoring, "", f"perplexity {perplexity:.1f}")


SAMPLERS = (rates, events, means, structure, counts, softmax, regression)
PREDICTORS = (naive_bayes, text, digits, network, language)
