import os
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import simulate
from distributed import Client, LocalCluster
from scipy import sparse

import hbstan as hb

X, Y = simulate.categories(3000, 3, seed=0)
ROWS = X.assign(
    y=Y, shop=np.arange(3000) // 100, click=lambda table: table["f0"] < "level 3", size=np.arange(3000) % 97 / 7
)
ROWS.loc[::50, "f1"] = None
FEATURES = ["f0", "f1", "size"]
JOBS = {
    "rates": lambda data: hb.HierarchicalBeta(random_state=1).fit(data, group="shop", successes="click").summary(),
    "counts": lambda data: hb.DirichletMultinomial(random_state=1).fit(data, group="shop", level="f0").summary(),
    "objects": lambda data: hb.Overhypothesis(random_state=1).fit(data, group="shop", features=["f0", "f1"]).summary(),
    "naive_bayes": lambda data: pd.DataFrame(hb.NaiveBayes(random_state=1).fit(only(data), "y").predict_proba(ROWS)),
    "tabular": lambda data: pd.DataFrame(hb.TabularClassifier(random_state=1).fit(only(data), "y").predict_proba(ROWS)),
}


def only(data):
    names = [*FEATURES, "y"]
    return (
        (chunk[names] for chunk in data)
        if hasattr(data, "__next__")
        else data.select(names)
        if hasattr(data, "select")
        else data[names]
    )


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("job", JOBS)
def test_every_container_gives_the_same_fit(job, client):
    expected = JOBS[job](ROWS)
    stream = (ROWS[start : start + 700] for start in range(0, 3000, 700))
    for data in (dd.from_pandas(ROWS, npartitions=7), stream, pl.from_pandas(ROWS), pa.Table.from_pandas(ROWS)):
        np.testing.assert_allclose(JOBS[job](data), expected, rtol=1e-7)


def test_classifiers_predict_by_partition(client):
    data = dd.from_pandas(ROWS, npartitions=4)
    model = hb.NaiveBayes(pseudocounts=1).fit(data[FEATURES], data["y"])
    np.testing.assert_allclose(model.predict_proba(data).compute(), model.predict_proba(ROWS))
    assert model.predict(data).compute().tolist() == model.predict(ROWS).tolist()
    costs = pd.DataFrame(1 - np.eye(4), model.classes_, model.classes_)
    assert model.decide(data, costs).compute()["action"].tolist() == model.predict(ROWS).tolist()


def test_losing_a_worker_changes_nothing(client, tmp_path):
    marker = tmp_path / "killed"

    def die_once(partition):
        if len(partition) and partition.index[0] >= 1500 and not marker.exists():
            marker.touch()
            os._exit(1)
        time.sleep(0.02)
        return partition

    data = dd.from_pandas(ROWS, npartitions=12)
    np.testing.assert_array_equal(JOBS["rates"](data.map_partitions(die_once, meta=data._meta)), JOBS["rates"](ROWS))
    assert marker.exists()


def test_the_command_line_streams(cli, tmp_path, monkeypatch):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    ROWS.to_parquet(tmp_path / "rows.parquet")
    commands = [
        ["rates", "--group", "shop", "--successes", "click"],
        ["counts", "--group", "shop", "--level", "f0"],
        ["classify", "--target", "y", "--features", *FEATURES, "--folds", 0],
    ]

    def outputs(file):
        return [cli(name, tmp_path / file, *rest, "--seed", 1, "--format", "csv") for name, *rest in commands]

    expected = outputs("rows.csv")
    assert [status for status, _, _ in expected] == [0, 0, 0]
    monkeypatch.setattr("hbstan.cli.files.delimited._CHUNK_BYTES", 20_000)
    monkeypatch.setattr("hbstan.cli.files.formats._CHUNK_CELLS", 1500)
    assert outputs("rows.csv") == outputs("rows.parquet") == expected


@pytest.mark.parametrize(
    "job",
    [
        lambda: hb.HierarchicalBeta().fit({"g": [1], "y": [1], "n": [1e14]}, group="g", successes="y", trials="n"),
        lambda: hb.NaiveBayes().fit({"id": np.arange(100_001).astype(str)}, np.arange(100_001) % 2),
        lambda: hb.NaiveBayes(method="nuts").fit({"id": np.arange(60_000).astype(str)}, np.arange(60_000) % 2),
        lambda: hb.DirichletMultinomial(kinds="learn").fit(np.ones((3, 60_000))),
        lambda: hb.SoftmaxRegression(method="nuts").fit(np.eye(100), np.eye(100, 400) + 1),
        lambda: hb.SoftmaxRegression().fit(sparse.eye_array(200_000), np.arange(200_000) % 51),
        lambda: hb.NeuralClassifier(hidden=10**6).fit([[0], [1]], [0, 1]),
        lambda: hb.NGramModel(order=10**8).fit(["AB"]),
    ],
)
def test_sizes_past_the_limits_are_refused(job):
    with pytest.raises(hb.DataError, match="limit|takes from"):
        job()
