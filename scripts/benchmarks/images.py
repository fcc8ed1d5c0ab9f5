"""Time ImageClassifier on MNIST, and compare its last layer with plain ones. Run nothing else meanwhile.

pip install ".[bench,images]"
cd scripts && python -m benchmarks.images MNIST.npz [--jobs whole few]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.timing import once
from examples import Split, mnist
from studies.images import last_layers, scores

import hbstan as hb


def whole(train: Split, test: Split) -> None:
    """All the training images. The time includes importing PyTorch."""
    seconds, model = once(lambda: hb.ImageClassifier(random_state=1).fit(*train))
    predicting, chance = once(lambda: model.predict_proba(test[0]))
    print(f"Fit {seconds:.0f} s, predict {predicting:.1f} s", model.diagnostics(), sep="\n")
    print(pd.Series(scores(chance, test[1])).round(4).to_string(), flush=True)


def few(train: Split, test: Split) -> None:
    """For each of five seeds, another 1,000 training images."""
    rows = {}
    for seed in range(5):
        chosen = np.s_[1000 * seed : 1000 * (seed + 1)]
        for name, chance in last_layers(train[0][chosen], train[1][chosen], test[0], seed).items():
            rows[name, seed] = scores(chance, test[1])
    table = pd.DataFrame(rows).T
    print(table.round(4), table.groupby(level=0, sort=False).agg(["mean", "sem"]).round(4).to_string(), sep="\n")


def main() -> None:
    jobs = {"whole": whole, "few": few}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mnist", type=Path, help="an .npz of x_train, y_train, x_test and y_test")
    parser.add_argument("--jobs", nargs="+", choices=list(jobs), default=list(jobs))
    args = parser.parse_args()
    train, test = ((x.reshape(-1, 28, 28), y) for x, y in mnist(args.mnist))
    for job in args.jobs:
        jobs[job](train, test)


if __name__ == "__main__":
    main()
