"""Start-up times, and the time and peak memory of the largest jobs, each in a process of its own."""

import argparse
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
from benchmarks.timing import measured, row, timed
from pyarrow import parquet

SURGICAL = "-m hbstan rates example:surgical --group hospital --successes deaths --trials operations".split()  # noqa: SIM905
SETUP = (
    f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r}); import simulate, numpy as np, hbstan as hb; "
)
RATES = "hb.HierarchicalBeta().fit(simulate.rates({}, 0, {}), group='group', successes='successes', trials='trials')"
LARGE = {
    "1,000,000 groups, fit and summary": RATES.format(10**6, 200) + ".summary()",
    "the same, nearly all counts distinct": RATES.format(10**6, 10**6) + ".summary()",
    "100,000 groups, fit and ranks": RATES.format(10**5, 200) + ".ranks(higher_is_better=True)",
    "100,000 groups, fit and outliers": RATES.format(10**5, 200) + ".outliers()",
    "100,000 groups, fit and report": RATES.format(10**5, 200) + f".report({os.devnull!r})",
    "10,000 sparse groups x 2,000 levels": (
        "from scipy import sparse; r = np.random.default_rng(0); base = 50 * r.dirichlet(np.full(2000, 0.5)); "
        "x = sparse.vstack([sparse.csr_array(r.multinomial(200, r.dirichlet(base, 500))) for _ in range(20)]); "
        "print(hb.DirichletMultinomial().fit(x).diagnostics().ok)"
    ),
    "4 kinds among 1,000 groups": (
        "model = hb.DirichletMultinomial(kinds='learn').fit(simulate.bags(1000, 30, 0, 4)[0]); "
        "print(model.diagnostics().ok, model.partition().value_counts().tolist())"
    ),
}


def start_up(args: argparse.Namespace) -> None:
    peer = "from benchmarks import peers; data = hb.example('surgical'); "
    peer += "peers.nutpie_rates(data.set_axis(['g', 'successes', 'trials'], axis=1))"
    commands = {
        "import hbstan": ["-c", "import hbstan"],
        "import HierarchicalBeta": ["-c", "from hbstan import HierarchicalBeta"],
        "hbstan rates, 12 hospitals": SURGICAL,
        "import pymc": ["-c", "import pymc"],
        "import pymc and fit 12 hospitals": ["-c", SETUP + peer],
    }
    for name, command in commands.items():
        row(name, timed(lambda command=command: measured(*command))[0], "", "")


def first_run(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, HBSTAN_CACHE=cache):
        row("first hbstan rates, with an empty cache", *measured(*SURGICAL)[:2], "")
        row("hbstan setup, for the other programs", *measured("-m", "hbstan", "setup")[:2], "")


def large(args: argparse.Namespace) -> None:
    for name, code in LARGE.items():
        row(name, *measured("-c", SETUP + code))
    if args.mnist:
        row(
            "softmax on MNIST",
            *measured(
                "-c", SETUP + f"import examples; hb.SoftmaxRegression().fit(*examples.mnist({str(args.mnist)!r})[0])"
            ),
        )


def streaming(args: argparse.Namespace) -> None:
    """100 million clicks on 10,000 adverts. The counts must be exactly those kept while writing them."""
    rng = np.random.default_rng(args.seed)
    names = pa.array([f"advert {number}" for number in range(10_000)])
    rate, expected = rng.beta(2, 50, len(names)), np.zeros((len(names), 2), dtype=int)
    with tempfile.TemporaryDirectory() as folder:
        file, output = f"{folder}/clicks.parquet", f"{folder}/rates.csv"
        with parquet.ParquetWriter(file, pa.schema({"advert": pa.string(), "click": pa.bool_()})) as writer:
            for _ in range(100):
                advert = rng.integers(len(names), size=10**6)
                click = rng.random(len(advert)) < rate[advert]
                expected += np.column_stack(
                    [np.bincount(each, minlength=len(names)) for each in (advert[click], advert)]
                )
                writer.write_table(pa.table({"advert": names.take(advert), "click": click}))
        through_dask = (
            "import dask.dataframe as dd, distributed, hbstan as hb\n"
            "with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None):\n"
            f"    clicks = dd.read_parquet({file!r}, split_row_groups=2)\n"
            f"    hb.HierarchicalBeta().fit(clicks, group='advert', successes='click').summary().to_csv({output!r})"
        )
        commands = {
            "hbstan rates": ["-m", "hbstan", "rates", file, "--group", "advert", "--successes", "click", "-o", output],
            "Dask": ["-c", through_dask],
        }
        for name, command in commands.items():
            cost = measured(*command)[:2]
            counted = pd.read_csv(output, index_col=0).loc[names.to_pylist(), ["successes", "trials"]]
            row(f"100,000,000 rows of Parquet, {name}", *cost, f"counts exact: {np.array_equal(counted, expected)}")


JOBS = (start_up, first_run, large, streaming)
