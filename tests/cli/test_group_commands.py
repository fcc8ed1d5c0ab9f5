"""The commands for rates, events, means and lifts give what Python does."""

import io

import numpy as np
import pandas as pd
import pytest
from fitted import CASES, REGIONS

import hbstan as hb

COMMANDS = {"events": "events", "means": "means", "rows": "means", "structured": "rates"}


def flags(columns):
    return [word for role, names in columns.items() for word in (f"--{role}", *np.atleast_1d(names))]


@pytest.fixture
def table(cli):
    def result(*arguments):
        status, out, err = cli(*arguments, "-o", "-")
        assert status == 0, err
        return pd.read_csv(io.StringIO(out))

    return result


@pytest.mark.parametrize("name", COMMANDS)
def test_fit_update_and_predict(name, table, cli, file, tmp_path):
    case, saved = CASES[name], tmp_path / "model"
    data = file(case.data[0].to_csv(index=False))
    model = case.fit(random_state=1)
    fitted = table(COMMANDS[name], data, *flags(case.columns), "--seed", 1, "--save", saved)
    np.testing.assert_allclose(fitted[model.summary().columns], model.summary(), rtol=1e-6)
    assert set(table("predict", saved, data)["mean"]) == set(fitted["mean"])
    updated = table("update", saved, data, "--ranks", "low", "--save", saved)
    np.testing.assert_allclose(updated["mean"], model.partial_fit(case.data[0]).predict(), rtol=1e-6)
    np.testing.assert_allclose(updated["rank"], model.ranks(higher_is_better=False)["rank"], rtol=1e-6)
    assert "predict would ignore them" in cli("predict", saved, data)[2]


def test_comparisons(table, cli, file):
    model, data = CASES["structured"].fit(random_state=1), file(REGIONS.to_csv(index=False))
    command = ["rates", data, *flags(CASES["structured"].columns), "--seed", 1]
    inner = table(*command, "--best", "low", "--lift", "n", "B")
    np.testing.assert_allclose(inner["p_best"], model.best(higher_is_better=False)["probability"], rtol=1e-6)
    assert inner["lift"][0] == pytest.approx(model.lift(("n", "A"), ("n", "B"))["median"].item(), abs=0.02)
    assert inner["lift"].isna().tolist() == [False, True, *[False] * 10]
    outer = table(*command, "--by", "region", "--difference", "n")
    np.testing.assert_allclose(
        outer["difference"][1:], model.difference(["s", "e"], "n", by="region")["median"], rtol=1e-6
    )
    assert "risk-adjusted" in cli(*command, "--ranks", "low")[2]
    np.testing.assert_allclose(table(*command, "--population")["median"], model.population()["median"], rtol=1e-6)
    assert "cannot go with --best" in cli(*command, "--population", "--best", "low")[2]


def test_a_new_experiment_against_the_past_ones(table, cli, file, tmp_path):
    columns = {"experiment": "test", "arm": "arm", "baseline": "control", "successes": "clicks", "trials": "views"}
    means, saved = flags({"group": "comparison", "estimate": "log_lift", "se": "se"}), tmp_path / "history"
    cli("lifts", "example:experiments_simulated", *flags(columns), "-o", tmp_path / "past.csv")
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "past.csv")["se"], hb.log_lifts(hb.example("experiments_simulated"), **columns)["se"]
    )
    printed = cli("means", tmp_path / "past.csv", *means, "--seed", 1, "--save", saved)[1]
    assert printed.startswith("The fit passed") and printed.index("may range from") < printed.index("pooling")
    today = file("comparison,log_lift,se\ngreen,0.25,0.1\n")
    assert table("means", today, *means, "--prior", saved, "--seed", 1)["mean"].item() < 0.1
    assert (
        cli("means", file("comparison,log_lift,se\ngreen,2,0.5\n"), *means, "--prior", saved, "--save", saved)[0] == 1
    )
    assert (
        "not a HierarchicalNormal"
        in cli("events", today, "--group", "comparison", "--events", "se", "--prior", saved)[2]
    )
