"""The survey's independent answers accept a right fit, and notice one that is a little off."""

import numpy as np
import pandas as pd
import pytest
from surveys.answers import TOLERATED_GAP
from surveys.jobs import jobs_for
from surveys.tables import Table

POOLED = ["HierarchicalBeta", "HierarchicalPoisson", "HierarchicalNormal", "DirichletMultinomial"]
FAMILIES = ["normal", "binomial", "poisson", "negative_binomial", "ordinal"]
pytestmark = pytest.mark.slow


def table():
    rng, group = np.random.default_rng(0), np.arange(150) % 15
    effect = rng.normal(0, 0.7, 15)[group]
    columns = {
        "group": [f"group {each}" for each in group],
        "measure": rng.normal(effect),
        "feature": rng.normal(size=150),
        "answer": np.where(rng.logistic(effect) > 0, "yes", "no"),
        "count": rng.poisson(np.exp(effect)).clip(max=5),
    }
    return Table(pd.DataFrame(columns))


@pytest.mark.parametrize("name", [*POOLED, *(f"MultilevelRegression, {family}" for family in FAMILIES)])
def test_an_answer_tells_right_limits_from_narrow_ones(name, monkeypatch):
    [job] = [job for job in jobs_for(table(), seed=1) if job.model == name]
    model = job.fit()
    assert job.compare(model).excess < TOLERATED_GAP

    narrow = model.summary(interval=0.8)
    monkeypatch.setattr(model, "summary", lambda: narrow)
    assert job.compare(model).excess > TOLERATED_GAP
