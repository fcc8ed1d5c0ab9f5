"""Every operation of every model, at three sizes, through Python and the command line."""

import argparse
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import simulate
from benchmarks.timing import measured, once, row, timed
from examples import sentences

import hbstan as hb


@dataclass
class Job:
    sizes: tuple[int, int, int]
    data: Callable[[int, int], Any]
    fit: Callable[[Any], Any]
    predict: Callable[[Any, Any], Any]
    command: str


def _categories(features: int) -> Callable[[int, int], pd.DataFrame]:
    return lambda rows, seed: pd.concat(simulate.categories(rows, features, seed), axis=1)


def _numbers(rows: int, seed: int) -> pd.DataFrame:
    x, y = simulate.softmax(rows, 10, 4, seed)
    return pd.DataFrame(x).add_prefix("x").assign(**{"class": y})


def _text(count: int, seed: int) -> pd.Series:
    """Sentences of the novel; past its end, again with other words, so that they are new n-grams."""
    novel = sentences()[0]
    return pd.Series([[f"{word}{line // len(novel)}" for word in novel[line % len(novel)]] for line in range(count)])


def _classifier(model: str, option: str, sizes: tuple[int, int, int], data: Any) -> Job:
    command = f"classify --target class --folds 0 --model {option}"
    return Job(
        sizes,
        data,
        lambda table: getattr(hb, model)().fit(table, "class"),
        lambda fit, rows: fit.predict_proba(rows),
        command,
    )


JOBS = {
    "HierarchicalBeta": Job(
        (12, 3000, 30_000),
        simulate.rates,
        lambda data: hb.HierarchicalBeta().fit(data, group="group", successes="successes", trials="trials"),
        lambda model, rows: model.predict(rows),
        "rates --group group --successes successes --trials trials",
    ),
    "DirichletMultinomial": Job(
        (20, 2000, 20_000),
        lambda groups, seed: pd.DataFrame(simulate.bags(groups, 30, seed)[0]).reset_index(names="group"),
        lambda data: hb.DirichletMultinomial().fit(data, group="group"),
        lambda model, rows: model.predict_proba(rows),
        "counts --group group",
    ),
    "Overhypothesis": Job(
        (8, 2000, 20_000),
        lambda rows, seed: simulate.objects(rows // 4, 4, 8, 0.8, seed),
        lambda data: hb.Overhypothesis().fit(data, group="category"),
        lambda model, rows: model.choose(rows, group=0),
        "objects --group category",
    ),
    "NaiveBayes": _classifier("NaiveBayes", "naive-bayes", (200, 20_000, 200_000), _categories(20)),
    "TabularClassifier": _classifier("TabularClassifier", "tabular", (200, 20_000, 200_000), _categories(4)),
    "ProductOfCategoricals": Job(
        (200, 20_000, 200_000),
        _categories(20),
        lambda data: hb.ProductOfCategoricals().fit(data),
        lambda model, rows: model.score_samples(rows),
        "",
    ),
    "SoftmaxRegression": _classifier("SoftmaxRegression", "softmax", (200, 2000, 20_000), _numbers),
    "NeuralClassifier": _classifier("NeuralClassifier", "neural", (100, 5000, 50_000), _numbers),
    "NGramModel": Job(
        (50, 1000, 10_000),
        _text,
        lambda data: hb.NGramModel().fit(data),
        lambda model, rows: model.log_probability(rows),
        "ngram",
    ),
    "NestedRegression": Job(
        (20, 400, 4000),
        lambda stations, seed: simulate.flux(stations, 8, seed),
        lambda data: hb.NestedRegression().fit(
            data, response="log_flux", features="log_depth", group=["biome", "station"]
        ),
        lambda model, rows: model.predict(rows),
        "regress --response log_flux --features log_depth --group biome station",
    ),
}


def operations(args: argparse.Namespace) -> None:
    row(
        "Model",
        "Size",
        "fit",
        "summary",
        "predict 1",
        "predict 1M",
        "save",
        "load",
        "report",
        "command",
        "predict command",
    )
    for name in args.models or JOBS:
        for size in JOBS[name].sizes:
            with tempfile.TemporaryDirectory() as folder:
                row(name, f"{size:,}", *_operations(JOBS[name], size, args.seed, Path(folder)))


def _operations(job: Job, size: int, seed: int, folder: Path) -> list[Any]:
    data, saved, file = job.data(size, seed), folder / "model", folder / "data.csv"
    fitting, model = once(lambda: job.fit(data))
    is_text, usual = isinstance(data, pd.Series), size == job.sizes[1]
    many = (
        data.sample(int(1e6 / data.map(len).mean()) if is_text else 1_000_000, replace=True, random_state=0)
        if usual
        else None
    )
    if usual and "x0" in data:  # distinct rows, or they would be merged
        many = many.assign(x0=np.linspace(-2, 2, len(many)))
    times = [
        fitting,
        once(model.summary)[0],
        timed(lambda: job.predict(model, data[:1]), 0.2)[0],
        once(lambda: job.predict(model, many))[0] if usual else "",
    ]
    times += [
        once(lambda: model.save(saved))[0],
        once(lambda: hb.load(saved))[0],
        once(lambda: model.report(folder / "report.html"))[0],
    ]
    file.write_text("\n".join(data.map(" ".join)) if is_text else data.to_csv(index=False))
    command = [*job.command.split()[:1], file, *job.command.split()[1:]]
    times.append(
        measured("-m", "hbstan", *command, "-o", os.devnull)[0] if job.command and (usual or fitting < 5) else ""
    )
    return [*times, measured("-m", "hbstan", "predict", saved, file, "-o", os.devnull)[0] if usual else ""]
