import math

import numpy as np
import pandas as pd
import pytest
import simulate
from exact import RateGrid, assert_within_error, default_prior
from fitted import SURGICAL
from rate_tables import TABLES, counts, fit
from scipy import stats
from scipy.special import betaln, expit

import hbstan as hb
from hbstan import priors

PARETO = {"base": priors.Beta(1, 1), "concentration": priors.Pareto(1, 1.5)}


def hyperparameters(model):
    posterior = model.to_arviz()["posterior"]
    return posterior["base"].to_numpy(), np.log(posterior["concentration"].to_numpy())


@pytest.mark.parametrize("name", TABLES)
def test_default_fit_agrees_with_quadrature(name):
    successes, trials = counts(name)
    model, grid = fit(successes, trials), RateGrid(successes, trials, default_prior)
    base, log_concentration = hyperparameters(model)
    assert_within_error(base, grid.mean(grid.base))
    assert_within_error(log_concentration, grid.mean(grid.log_concentration))
    row, error = model.summary().iloc[-1], 4.5 / np.sqrt(model.diagnostics().table["ess_bulk"].min())
    posterior = stats.beta(grid.a + successes[-1], grid.b + trials[-1] - successes[-1])
    assert row["mean"] == pytest.approx(grid.mean(posterior.mean()), abs=error * row["sd"])
    assert row["pooling"] == pytest.approx(
        grid.mean(grid.concentration / (grid.concentration + trials[-1])), abs=error / 3
    )
    assert [grid.mean(posterior.cdf(row[end])) for end in ("lower", "upper")] == pytest.approx(
        [0.025, 0.975], abs=error / 10
    )


@pytest.mark.parametrize(
    ("name", "options", "base", "log_concentration"),
    [
        ("rats", PARETO, 0.1451, 2.642),
        ("rats", PARETO | {"concentration": priors.Pareto(0.01, 0.5)}, 0.1443, 2.756),
        ("surgical", PARETO, 0.0844, 3.724),
        ("baseball", PARETO, 0.2686, 4.265),
        (
            "missouri",
            {"base": priors.LogitStudentT(30, 0, 1000), "concentration": priors.LogLogistic(1, 1)},
            0.001147,
            7.939,
        ),
    ],
)
def test_published_priors(name, options, base, log_concentration):
    drawn = hyperparameters(fit(*counts(name), **options))
    assert_within_error(drawn[0], base, slack=base / 1000)
    assert_within_error(drawn[1], log_concentration, slack=0.001)


def test_conjugate_hyperprior():
    def log_prior(logit, log_c):
        a, b = np.exp(log_c) * expit(logit), np.exp(log_c) * expit(-logit)
        return a * np.log(0.01) + b * np.log(0.7) - 2 * betaln(a, b) + np.log(a * b)

    grid = RateGrid(*counts("surgical"), log_prior)
    model = fit(*counts("surgical"), prior=priors.BetaConjugate(0.01, 0.7, 2))
    assert_within_error(hyperparameters(model)[1], grid.mean(grid.log_concentration))


def test_fixed_priors_are_exact_and_need_no_stan(monkeypatch):
    monkeypatch.setattr("hbstan.engine.run.executable", None)
    for options in ({"pseudocounts": (5, 2)}, {"base": 5 / 7, "concentration": 7}):
        row, exact = fit([3], [10], **options).summary().iloc[0], stats.beta(8, 9)
        assert row[["mean", "sd", "lower", "upper"]].tolist() == pytest.approx(
            [exact.mean(), exact.std(), *exact.interval(0.95)]
        )


def test_complete_pooling():
    model = fit(*counts("surgical"), base=priors.Beta(1, 1), concentration=math.inf)
    assert_within_error(model.to_arviz()["posterior"]["base"], 209 / 2816)
    assert model.summary()["mean"].nunique() == 1 and (model.summary()["pooling"] == 1).all()
    assert model.best(higher_is_better=True)["probability"].tolist() == pytest.approx([1 / 12] * 12, abs=0.01)


def test_empirical_bayes():
    """The shapes maximise the rats' marginal likelihood, as found with SciPy and no hbstan code."""
    base, concentration = fit(*counts("rats"), method="empirical_bayes").population()["median"].iloc[:2]
    assert [base * concentration, (1 - base) * concentration] == pytest.approx([2.342, 14.115], abs=0.002)


def test_prior_only_ignores_the_outcomes():
    model = fit([0, 0], 500, method="prior", base=priors.Beta(6, 2), concentration=priors.Gamma(3, 1))
    assert_within_error(model.draws([0])[0], 0.75)
    assert_within_error(np.exp(hyperparameters(model)[1]), 3)


def test_identical_groups_pool():
    table = fit([50] * 20, 100).summary()
    assert table["mean"].between(0.498, 0.502).all() and (table["pooling"] > 0.9).all()


def test_no_events_predict_a_rare_event():
    assert fit([0] * 10, 1000).predict(["new"], allow_new=True).item() < 0.001


def test_one_group_and_an_empty_one():
    model = fit([3, 0], [10, 0])
    table = model.summary()
    assert np.isfinite(table[["mean", "sd", "lower", "upper"]]).all(axis=None)
    assert table["mean"][1] == pytest.approx(model.predict(["new"], allow_new=True).item())


def test_billions_of_trials():
    assert fit([1_000_000_000], [3_000_000_000]).predict().iloc[0] == pytest.approx(1 / 3, rel=1e-5)
    # The binomial sd is the answer only under a prior that rules out concentrations of a billion.
    row = fit([1_000_000_000], [3_000_000_000], concentration=priors.Gamma(2, 0.1)).summary().iloc[0]
    assert row["trials"] == 3e9 and [row["mean"], row["sd"]] == pytest.approx([1 / 3, math.sqrt(2 / 9 / 3e9)], rel=1e-5)


@pytest.mark.parametrize("bad", [3.5, -1, 11, np.nan, "few"])
def test_bad_counts_are_named(bad):
    with pytest.raises(hb.DataError, match=rf"'y', row 1: '?({bad}|a missing value)"):
        fit([3.0, bad], 10)


def test_rows_add_up_and_outcomes_may_be_words():
    expected = fit([2, 1], [3, 2], pseudocounts=1).summary().to_numpy()
    model, outcome = hb.HierarchicalBeta(pseudocounts=1), np.array([1, 1, 0, 0, 1])
    for no, yes, options in [
        (0, 1, {}),
        (0.0, 1.0, {}),
        (False, True, {}),
        ("No", " YES", {}),
        ("FALSE", "TRUE", {}),
        ("lived", "died", {"success_value": "died"}),
    ]:
        frame = pd.DataFrame({"g": list("ababa"), "y": np.where(outcome, yes, no)})
        np.testing.assert_array_equal(model.fit(frame, group="g", successes="y", **options).summary(), expected)
    for options in ({}, {"success_value": "dead"}):
        with pytest.raises(hb.DataError, match="success_value"):
            model.fit(frame, group="g", successes="y", **options)
    np.testing.assert_array_equal(model.summary(), expected)


def test_labels():
    frame = pd.DataFrame({"hospital": ["007", "7", "NA"], "deaths": 1, "operations": 5})
    model = hb.HierarchicalBeta(pseudocounts=1).fit(frame, **SURGICAL)
    assert model.summary().index.tolist() == ["007", "7", "NA"]
    with pytest.raises(hb.DataError, match="allow_new"):
        model.predict(["Z"])
    with pytest.raises(hb.DataError, match="'hospital', row 1: a missing value"):
        model.fit(frame.assign(hospital=["a", None, "b"]), **SURGICAL)
    with pytest.raises(hb.DataError, match="Did you mean 'deaths'"):
        model.fit(frame, **SURGICAL | {"successes": "detahs"})
    with pytest.raises(hb.DataError, match="totals row"):
        model.fit(frame.assign(hospital=["a", "b", "Total"], deaths=[1, 1, 2], operations=[5, 5, 10]), **SURGICAL)


def test_draws_do_not_depend_on_the_company(fitted):
    model = fitted("rates")
    pd.testing.assert_series_equal(model.draws(["A", "B"])["B"], model.draws(pd.DataFrame({"hospital": ["B"]}))["B"])
    assert_within_error(model.draws("H")["H"], model.predict("H").item())


def test_predictive_counts():
    model, exact = fit([3], [10], pseudocounts=1), stats.betabinom(50, 4, 8)
    row = model.predict_counts(trials=50).iloc[0]
    assert row["mean"] == pytest.approx(exact.mean()) and row["sd"] == pytest.approx(exact.std(), rel=0.025)
    assert [row["lower"], row["upper"]] == pytest.approx(exact.interval(0.95), abs=1)
    later = pd.DataFrame({"g": [0], "y": [20], "n": [50]})
    assert model.log_probability(later, successes="y", trials="n").item() == pytest.approx(exact.logpmf(20))


def test_partial_fit_equals_one_fit(tmp_path):
    data = hb.example("surgical")
    hb.HierarchicalBeta(random_state=1).partial_fit(data[:8], **SURGICAL).save(tmp_path / "m")
    whole = hb.HierarchicalBeta(random_state=1).fit(pd.concat([data[:8], data[5:]]), **SURGICAL)
    pd.testing.assert_frame_equal(hb.load(tmp_path / "m").partial_fit(data[5:]).summary(), whole.summary())


def test_past_experiments_as_the_prior():
    successes, trials = counts("rats")
    model = fit(successes[-1:], trials[-1:], prior=fit(successes[:-1], trials[:-1]))
    assert model.predict().item() == pytest.approx(fit(successes, trials).predict().iloc[-1], abs=1e-3)


def test_many_groups_have_calibrated_intervals():
    data = simulate.rates(60_000, seed=0, most_trials=3000)
    model = fit(data["successes"], data["trials"])
    table = model.summary(interval=0.9)
    assert data["rate"].between(table["lower"], table["upper"]).mean() == pytest.approx(
        0.9, abs=4.5 * 0.3 / np.sqrt(len(data))
    )
    assert model.predict([17]).item() == pytest.approx(table["mean"][17])


@pytest.mark.parametrize(
    "options",
    [
        {"concentration": -1},
        {"base": 2},
        {"base": priors.Gamma(1, 1)},
        {"pseudocounts": 1, "base": 0.5},
        {"method": "x"},
        {"n_draws": 0},
        {"prior": 3},
        {"pseudocounts": (1, 2, 3)},
    ],
)
def test_bad_options(options):
    with pytest.raises(hb.HbstanError, match=next(iter(options))):
        fit([1], [2], **options)
