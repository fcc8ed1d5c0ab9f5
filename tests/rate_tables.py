"""Fit rates to bare counts, and the counts of the published tables."""

import pandas as pd

import hbstan as hb

TABLES = {
    "rats": ("tumours", "rats"),
    "surgical": ("deaths", "operations"),
    "baseball": ("hits", "at_bats"),
    "missouri": ("deaths", "population"),
}


def fit(successes, trials, **options):
    frame = pd.DataFrame({"y": successes, "n": trials}).reset_index(names="g")
    return hb.HierarchicalBeta(**{"random_state": 1} | options).fit(frame, group="g", successes="y", trials="n")


def counts(name):
    return hb.example(name)[list(TABLES[name])].to_numpy().T
