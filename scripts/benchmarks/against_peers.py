"""hbstan beside its peers, from arrays in memory to draws or predictions in memory."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import simulate
from benchmarks import peers
from benchmarks.timing import once, row, smallest_ess, timed
from examples import mnist, sentences
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import CategoricalNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

import hbstan as hb

COUNTS = {"successes": "successes", "trials": "trials"}


def race(name: str, ours: Callable[[], Any], **others: Callable[[], Any]) -> None:
    seconds, model = timed(ours)
    sampled = [
        values.to_numpy()
        for values in model.to_arviz()["posterior"].data_vars.values()
        if values.std() > 1e-9 * abs(values.mean())
    ]
    speed = min(smallest_ess(sampled), model.diagnostics().table["ess_bulk"].min()) / seconds
    row(name, "hbstan" if model.diagnostics().ok else "hbstan (failed its checks)", seconds, speed, "")
    for peer, job in others.items():
        seconds, draws = timed(job)
        row(name, peer, seconds, smallest_ess(draws) / seconds, speed * seconds / smallest_ess(draws))


def rates(args: argparse.Namespace) -> None:
    for groups in (71, 3000, 20_000, 100_000):
        data = simulate.rates(groups, args.seed)
        others = {"nutpie": peers.nutpie_rates} | ({"numpyro": peers.numpyro_rates} if groups <= 3000 else {})
        ours = functools.partial(hb.HierarchicalBeta().fit, data, group="group", **COUNTS)
        race(f"rates, {groups:,} groups", ours, **{name: functools.partial(job, data) for name, job in others.items()})


def structure(args: argparse.Namespace) -> None:
    """On a table of state, county, deaths and person_years, or else a simulated one."""
    data = simulate.nested_rates(50, 60, args.seed)
    if args.kidney:
        data = pd.read_csv(args.kidney).groupby(["state", "county"], as_index=False)[["deaths", "person_years"]].sum()
        data = data.assign(
            county=data.index, successes=data["deaths"], trials=data["person_years"], x=np.log(data["person_years"])
        )
    fit = functools.partial(hb.HierarchicalBeta().fit, data, **COUNTS)
    race("counties, flat", lambda: fit(group="county"))
    race(
        "counties in states",
        lambda: fit(group=["state", "county"]),
        nutpie=lambda: peers.nutpie_rates(data, nested=True),
    )
    race(
        "counties with a covariate",
        lambda: fit(group="county", covariates="x"),
        nutpie=lambda: peers.nutpie_rates(data, covariate=True),
    )


def counts(args: argparse.Namespace) -> None:
    data = simulate.bags(2000, 30, args.seed)[0]
    race(
        "counts, 2,000 x 30",
        lambda: hb.DirichletMultinomial().fit(data),
        nutpie=lambda: peers.nutpie_counts(data),
        numpyro=lambda: peers.numpyro_counts(data),
    )


def softmax(args: argparse.Namespace) -> None:
    for shape in ((5000, 20, 5), (200, 4, 3), (500, 200, 3), (2000, 8, 20)):
        data = simulate.softmax(*shape, args.seed)
        others = {"nutpie, low rank": peers.nutpie_softmax}
        if shape[0] <= 200:  # on large tables it exhausted 24 GB
            others["numpyro"] = peers.numpyro_softmax
        others |= (
            {"bambi": peers.bambi_softmax}
            if shape[0] == 5000
            else {"nutpie": functools.partial(peers.nutpie_softmax, low_rank=False)}
        )
        name = "softmax, {:,} x {} x {}".format(*shape)
        race(
            name,
            functools.partial(hb.SoftmaxRegression(scale=1).fit, *data),
            **{peer: functools.partial(job, *data) for peer, job in others.items()},
        )
        race(f"{name}, scale learnt", functools.partial(hb.SoftmaxRegression().fit, *data))


def regression(args: argparse.Namespace) -> None:
    data = simulate.flux(407, 8, args.seed)
    ours = functools.partial(
        hb.NestedRegression().fit, data, response="log_flux", features="log_depth", group=["biome", "station"]
    )
    race("nested regression, 407 stations", ours, bambi=lambda: peers.bambi_flux(data))


def _classify(name: str, train: tuple[Any, Any], test: tuple[Any, Any], **models: Any) -> None:
    for tool, model in models.items():
        fitting, _ = once(functools.partial(model.fit, *train))
        predicting, chance = once(functools.partial(model.predict_proba, test[0]))
        verdict = (
            f", {model.diagnostics().method}, ok={model.diagnostics().ok}" if hasattr(model, "diagnostics") else ""
        )
        accuracy = np.mean(model.classes_[chance.argmax(axis=1)] == test[1])
        row(name, tool + verdict, fitting, predicting, f"{accuracy:.4f}", f"{log_loss(test[1], chance):.3f}")


def naive_bayes(args: argparse.Namespace) -> None:
    data = simulate.categories(1_000_000, 20, args.seed)
    _classify(
        "1,000,000 x 20 strings",
        data,
        data,
        NaiveBayes=hb.NaiveBayes(),
        CategoricalNB=make_pipeline(OrdinalEncoder(), CategoricalNB()),
    )


def digits(args: argparse.Namespace) -> None:
    models = {
        "LogisticRegression": LogisticRegression(),
        "NaiveBayes": hb.NaiveBayes(),
        "SoftmaxRegression": hb.SoftmaxRegression(),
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
    """Fitting, and scoring the held-out chapters."""
    from nltk.lm import KneserNeyInterpolated, Vocabulary
    from nltk.lm.preprocessing import padded_everygram_pipeline

    train, test = sentences()

    def kneser_ney() -> float:
        grams, words = padded_everygram_pipeline(3, train)
        model = KneserNeyInterpolated(3, discount=0.85, vocabulary=Vocabulary(words, unk_cutoff=2))
        model.fit(grams)
        padded = (["<s>", "<s>", *sentence, "</s>"] for sentence in test[: args.sentences])
        return model.perplexity([gram for words in padded for gram in zip(words, words[1:], words[2:])])

    for tool, job in (
        ("NGramModel", lambda: hb.NGramModel(min_count=2).fit(train).perplexity(test[: args.sentences])),
        ("NLTK", kneser_ney),
    ):
        seconds, perplexity = once(job)
        row("Pride and Prejudice", tool, seconds, "", "", f"perplexity {perplexity:.1f}")


SAMPLERS = (rates, structure, counts, softmax, regression)
PREDICTORS = (naive_bayes, digits, network, language)
