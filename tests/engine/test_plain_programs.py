"""Each plain program samples through cmdstanpy, and the fast program agrees with it."""

import cmdstanpy
import numpy as np
import pandas as pd
import pytest
from exact import assert_same_mean, assert_within_error
from fitted import SURGICAL

import hbstan as hb
from hbstan import priors
from hbstan.engine import run


def sampled(model):
    """The twin's draws of a variable, as (chains, draws, ...)."""
    program, data = model.to_stan()
    fit = cmdstanpy.CmdStanModel(exe_file=run.executable(program)).sample(
        data, iter_sampling=1500, adapt_delta=0.95, seed=1, show_progress=False
    )
    assert not fit.method_variables()["divergent__"].any()
    return lambda name: fit.stan_variable(name).reshape(4, 1500, *fit.stan_variable(name).shape[1:])


def assert_same_hyperparameters(model, twin):
    posterior = model.to_arviz()["posterior"]
    for name in ("base", "concentration"):
        ours, theirs = (np.log(each).reshape(4, each.shape[1], -1) for each in (posterior[name].values, twin(name)))
        for column in range(ours.shape[2]):
            for power in (1, 2):
                assert_same_mean(ours[..., column] ** power, theirs[..., column] ** power)


def assert_same_means(draws, means, model):
    """Our means average exact conditional means over our draws, so their error is below that of the draws'."""
    effective = model.diagnostics().table["ess_bulk"].min()
    for column, mean in zip(np.moveaxis(draws.reshape(4, 1500, -1), 2, 0), np.ravel(means), strict=True):
        assert_within_error(column, mean, slack=4.5 * column.std() / np.sqrt(effective))


@pytest.mark.slow
def test_rates():
    options = {"base": priors.LogitStudentT(4, -1, 0.5), "concentration": priors.Spread(priors.HalfStudentT(5, 0.4))}
    model = hb.HierarchicalBeta(random_state=1, **options).fit(hb.example("surgical"), **SURGICAL)
    twin = sampled(model)
    assert_same_hyperparameters(model, twin)
    assert_same_means(twin("rate"), model.predict(), model)


@pytest.mark.slow
def test_events(fitted):
    twin = sampled(model := fitted("events"))
    assert_same_hyperparameters(model, twin)
    assert_same_means(twin("rate"), model.predict(), model)


@pytest.mark.slow
def test_means(fitted):
    twin = sampled(model := fitted("means"))
    for name in ("base", "scale"):
        for power in (1, 2):
            assert_same_mean(model.to_arviz()["posterior"][name] ** power, twin(name) ** power)
    assert_same_means(twin("value"), model.predict(), model)


@pytest.mark.slow
def test_counts(fitted):
    twin = sampled(model := fitted("counts"))
    assert_same_hyperparameters(model, twin)
    assert_same_means(twin("share"), model.predict_proba(), model)


@pytest.mark.slow
def test_objects():
    model = hb.Overhypothesis(random_state=1).fit(hb.example("shape_bias"), group="category")
    twin = sampled(model)
    assert_same_hyperparameters(model, twin)
    shapes = model.distribution("shape")["mean"].unstack()
    assert_same_means(twin("share")[..., : shapes.shape[1]], shapes, model)


@pytest.mark.slow
def test_naive_bayes():
    penguins = hb.example("penguins")[["species", "island", "sex", "bill_length_mm"]]
    model = hb.NaiveBayes(bins=4, random_state=1).fit(penguins, "species")
    twin = sampled(model)
    assert_same_hyperparameters(model, twin)
    assert_same_means(twin("share"), np.hstack([model.table(name) for name in model.features_]), model)
    assert_same_means(twin("class_share"), model.class_prior_, model)


@pytest.mark.slow
def test_softmax():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": rng.normal(50, 10, 240), "b": rng.choice(list("uv"), 240), "g": pd.Categorical(np.arange(240) % 12)}
    )
    logits = np.outer(X["a"] - 50, [0.08, 0, -0.05]) + rng.normal(0, 0.8, (12, 3))[X["g"]]
    y, weight = (logits + rng.gumbel(size=(240, 3))).argmax(axis=1), rng.uniform(0.5, 1.5, 240)
    model = hb.SoftmaxRegression(varying={"g": ["a"]}, random_state=1).fit(X, y, weight)
    twin, posterior = sampled(model), model.to_arviz()["posterior"]
    for scale in range(3):
        assert_same_mean(posterior["scale"][..., scale], twin("scale")[..., scale])
    coef = twin("coef_per_unit").copy()
    coef[:, :, 3:15] -= np.average(X["a"], weights=weight) * coef[:, :, 15:]  # the twin's intercepts are at the mean
    for term in (0, 3, 14, 15, 26):  # the number, and the first and last of each indexed block
        for power in (1, 2):
            assert_same_mean(posterior["coef"][:, :, term, 0] ** power, coef[:, :, term, 0] ** power)


def test_the_data_are_the_models_own():
    table = hb.example("surgical")
    model = hb.HierarchicalBeta(method="empirical_bayes", base=priors.LogitStudentT(4, -2, 1)).fit(table, **SURGICAL)
    program, data = model.to_stan()
    assert program.name == "hierarchical_beta.stan" and program.is_file()
    assert data["successes"].tolist() == table["deaths"].tolist() and data["base_location"] == -2


@pytest.mark.parametrize(
    ("name", "reason"), [("structured", "nested groups"), ("kinds", "kinds"), ("ngram", "NGramModel")]
)
def test_a_model_without_a_twin_says_so(name, reason, fitted):
    with pytest.raises(hb.OptionError, match=f"no plain Stan program for .*{reason}"):
        fitted(name).to_stan()


def test_a_prior_that_the_twin_lacks_is_never_swapped_for_another():
    with pytest.raises(hb.OptionError, match="prior is not"):
        hb.HierarchicalBeta(pseudocounts=1).fit(hb.example("surgical"), **SURGICAL).to_stan()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["normal", "student", "binomial", "poisson", "negative_binomial", "ordinal"])
def test_multilevel_regression(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=160), "g": np.arange(160) % 16, "h": rng.integers(10, size=160)})
    eta = (
        data["x"] * rng.normal(0.5, 0.3, 16)[data["g"]]
        + rng.normal(0, 0.6, 16)[data["g"]]
        + rng.normal(0, 0.4, 10)[data["h"]]
    )
    counts = rng.poisson(rng.gamma(4, np.exp(eta) / 4))
    outcomes = {"binomial": rng.logistic(eta) > 0, "ordinal": np.digitize(rng.logistic(eta), [-1, 0, 1])}
    data["y"] = outcomes.get(family, eta + rng.standard_t(4, 160) if family in ("normal", "student") else counts)
    model = hb.MultilevelRegression("y ~ x + (x | g) + (1 | h)", family=family, n_draws=12_000, random_state=1).fit(
        data
    )
    twin, ours = sampled(model), model.to_arviz()["posterior"]
    pairs = [
        (ours["coef"].sel(term="x"), twin("coef")[..., -1]),
        (ours["sd"].sel(effect="Intercept | h"), twin("scale")[..., 2]),
    ]
    pairs.append((ours["sd"].sel(effect="x | g"), twin("scale")[..., 1] / data["x"].std(ddof=0)))
    theirs = {"sigma": twin("noise"), "df": twin("df"), "shape": twin("noise") ** -2}
    pairs += [(np.log(ours[name]), np.log(theirs[name])) for name in theirs if name in ours]
    pairs += [(ours["coef"].sel(term="cut[2|3]"), twin("cut")[..., 2])] if family == "ordinal" else []
    for first, second in pairs:
        for power in (1, 2):
            assert_same_mean(first.to_numpy() ** power, second**power)
