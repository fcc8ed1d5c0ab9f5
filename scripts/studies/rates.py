"""Case studies of rates."""

import math

import pandas as pd
from studies.page import Page

import hbstan as hb


def rats(page: Page) -> None:
    """Rat tumours.

    Tumours in 71 control groups of rats (Tarone 1982), as analysed in section 5.3 of Bayesian Data Analysis. The
    book's prior on the concentration is improper; `Pareto(0.01, 0.5)` is the same above 0.01. The last group, 4 of
    14, is the current experiment.
    """
    book = {"base": hb.priors.Beta(1, 1), "concentration": hb.priors.Pareto(0.01, 0.5)}
    rows = {}
    for name, options in {
        "the book's prior": book,
        "empirical Bayes": {"method": "empirical_bayes"},
        "default prior": {},
    }.items():
        model = hb.HierarchicalBeta(random_state=1, **options).fit(
            hb.example("rats"), group="study", successes="tumours", trials="rats"
        )
        drawn = model.to_arviz()["posterior"]
        shapes = {"a": drawn["base"] * drawn["concentration"], "b": (1 - drawn["base"]) * drawn["concentration"]}
        rows[name] = {f"mean {shape}": values.mean().item() for shape, values in shapes.items()}
        rows[name] |= model.summary().loc[71, ["mean", "lower", "upper"]].add_prefix("group 71 ").to_dict()
    page.table("The population's Beta(a, b), and the current experiment's rate:", pd.DataFrame(rows).T)
    page.figure("Raw rates and posterior means", model.plot("shrinkage"))


def baseball(page: Page) -> None:
    """No, complete and partial pooling.

    Efron and Morris (1975) predicted 18 players' batting for the rest of 1970 from their first 45 at-bats. Their
    estimator was James and Stein's; this is a Beta hierarchy. Later hits are rounded from published averages.
    """
    players, rows = hb.example("baseball"), {}
    later = (players["later_hits"] / players["later_at_bats"]).to_numpy()
    choices = {
        "no pooling": {"pseudocounts": 1},
        "complete pooling": {"concentration": math.inf},
        "partial pooling": {},
    }
    for name, options in choices.items():
        model = hb.HierarchicalBeta(random_state=1, **options).fit(
            players, group="player", successes="hits", trials="at_bats"
        )
        score = model.log_probability(players, successes="later_hits", trials="later_at_bats").sum()
        rows[name] = {"log predictive density": score, "squared error": ((model.predict() - later) ** 2).sum()}
    page.table("On the rest of the season:", pd.DataFrame(rows).T)
    page.figure("Batting averages under partial pooling", model.plot("intervals"))


STUDIES = (rats, baseball)
