"""Multilevel regression against R, quadrature and its own invariances."""

import functools
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from exact import assert_same_mean, assert_within_error
from published import MODELS
from scipy import stats
from scipy.special import logsumexp, softmax

import hbstan as hb
from hbstan import priors


def table(rows=400, groups=15, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"x": rng.normal(size=rows), "f": rng.choice(["a", "b"], rows), "g": rng.integers(groups, size=rows)}
    )
    eta = data["x"] + 0.5 * (data["f"] == "b") + rng.normal(size=groups)[data["g"]]
    data["t"] = rng.uniform(1, 5, rows)
    outcomes = {"y": rng.normal(eta), "yes": rng.logistic(eta) > 0, "count": rng.poisson(data["t"] * np.exp(eta - 1))}
    return data.assign(**outcomes, grade=np.digitize(rng.logistic(eta), [-1, 0.5, 2]))


DATA = table()
OUTCOMES = {
    "normal": "y",
    "student": "y",
    "binomial": "yes",
    "poisson": "count",
    "negative_binomial": "count",
    "ordinal": "grade",
}
every_family = pytest.mark.parametrize("family", OUTCOMES)


def fit(formula, data=DATA, columns=None, **options):
    return hb.MultilevelRegression(formula, **{"random_state": 1} | options).fit(data, **columns or {})


@functools.cache
def of_family(family):
    columns = {"exposure": "t"} if OUTCOMES[family] == "count" else {}
    return fit(f"{OUTCOMES[family]} ~ x + f + (1 | g)", columns=columns, family=family)


def posterior(model, name, *labels):
    values = model.to_arviz()["posterior"][name]
    return values.loc[:, :, *labels].to_numpy()


def assert_agrees(name, model):
    """Within a third of a standard error and a little wider; R's sds lie within the middle of their posteriors."""
    summary, middle = model.summary(), model.population(interval=0.68)
    for term, (estimate, error) in MODELS[name].coef.items():
        assert_within_error(posterior(model, "coef", term), estimate, slack=(error or summary["sd"][term]) / 3)
        assert error is None or 0.9 < summary["sd"][term] / error < 1.5
    for parameter, estimate in MODELS[name].population.items():
        assert middle["lower"][parameter] < estimate < middle["upper"][parameter], parameter


@pytest.mark.parametrize("name", [name for name in MODELS if name != "InstEval"])
def test_published_models(name):
    assert_agrees(name, MODELS[name].fit(random_state=1))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_published_models_on_further_seeds(name):
    for seed in (2, 3) if name == "InstEval" else range(2, 7):
        assert_agrees(name, MODELS[name].fit(random_state=seed))


def stacked_ten_times():
    children = MODELS["guImmun"].data()
    return pd.concat(
        [
            children.assign(mom=children["mom"] + 10**6 * copy, comm=children["comm"] + 10**6 * copy)
            for copy in range(10)
        ]
    )


@pytest.mark.slow
def test_ten_copies_of_tiny_clusters_close_in_on_the_quadrature_estimate():
    assert_agrees("guImmun", MODELS["guImmun"].fit(stacked_ten_times(), random_state=1))


def test_a_new_trial_of_bcg():
    """metafor's limits, -1.87 to 0.44, take the sd as known, so these lie outside them."""
    row = MODELS["BCG"].fit(random_state=1).predict_interval({"Study": "new"}, allow_new=True).iloc[0]
    assert -2.4 < row["lower"] < -1.87 and 0.44 < row["upper"] < 0.95


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_tiny_clusters_agree_with_quadrature(family):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(40), 2)
    eta = rng.normal(-0.5, 1.5, 40)[group]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else (rng.logistic(eta) > 0) * 1
    options = {"coef": {"Intercept": priors.Normal(0, 2)}, "scale": priors.HalfNormal(2), "n_draws": 20_000}
    model = fit("y ~ (1 | g)", pd.DataFrame({"y": y, "g": group}), family=family, **options)
    mean, sd = np.meshgrid(np.linspace(-4, 3, 71), np.arange(0.025, 8, 0.05))
    standard = np.linspace(-7, 7, 281)
    own = mean[..., None] + sd[..., None] * standard
    density = stats.norm.logpdf(mean, 0, 2) + stats.norm.logpdf(sd, 0, 2)
    for total, groups in zip(*np.unique(np.bincount(group, y), return_counts=True)):
        fit_of_group = total * own - 2 * (np.exp(own) if family == "poisson" else np.logaddexp(0, own))
        density += groups * logsumexp(fit_of_group - standard**2 / 2, axis=2)
    weight = softmax(density)
    for drawn, grid in ((posterior(model, "coef", "Intercept"), mean), (posterior(model, "sd", "Intercept | g"), sd)):
        for power in (1, 2):
            assert_within_error(drawn**power, (weight * grid**power).sum())


def test_counts_in_billions_agree_with_maximum_likelihood():
    """So much data leave the slope's estimate, and its error, as those of a fit with an indicator for each group."""
    rng = np.random.default_rng(0)
    mean = np.exp(20 + 0.5 * DATA["x"] + 0.2 * DATA["t"] + rng.normal(size=15)[DATA["g"]])
    data = DATA.assign(count=rng.poisson(mean))
    design = np.column_stack([data["x"], data["t"], np.eye(15)[data["g"]]])
    information = design.T @ (design * mean.to_numpy()[:, None])
    estimate = 0.5 + np.linalg.solve(information, design.T @ (data["count"] - mean))[0]
    slope = posterior(fit("count ~ x + t + (1 | g)", data, family="poisson"), "coef", "x")
    standard = (slope - estimate) / np.linalg.inv(information)[0, 0] ** 0.5
    assert_within_error(standard, 0)
    assert_within_error(standard**2, 1)


@pytest.mark.parametrize(
    "outcome",
    [DATA["y"].groupby(DATA["g"]).transform("first"), DATA["y"].where(DATA["t"] > 4, 0)],
    ids=["the same in each group", "mostly zero"],
)
def test_a_student_response_that_is_mostly_matched_exactly_is_refused(outcome):
    with pytest.raises(hb.DataError, match="half or more of the response exactly"):
        fit("y ~ x + (1 | g)", DATA.assign(y=outcome), family="student")


def test_a_lone_zero_among_large_counts_is_no_conflict_with_the_prior():
    incomes = np.random.default_rng(0).negative_binomial(1, 1 / 50_000, len(DATA))
    data = pd.DataFrame({"income": [*incomes, 0], "g": [*DATA["g"], -1]})
    assert fit("income ~ (1 | g)", data, family="negative_binomial").diagnostics().ok


def test_groups_that_all_but_nest_mix_at_once_and_agree_with_the_exact_gaussian():
    rng, postcode = np.random.default_rng(0), np.arange(600) % 60
    town = postcode // 3
    town[0] = 1
    design = np.column_stack([np.ones(600), np.eye(20)[town], np.eye(60)[postcode]])
    y = design @ rng.normal(size=81) + rng.normal(0, 0.05, 600)
    data = pd.DataFrame({"y": y, "town": town, "postcode": postcode})
    model = fit("y ~ (1 | town) + (1 | postcode)", data, coef={"Intercept": priors.Normal(0, 1)}, scale=1, noise=0.05)
    covariance = np.linalg.inv(design.T @ design / 0.05**2 + np.eye(81))
    mean, sd = (covariance @ design.T @ y / 0.05**2)[1:21], covariance.diagonal()[1:21] ** 0.5
    towns = model.effects("town")
    assert model.diagnostics().attempts <= 2
    # Effects may pass with 100 effective draws.
    assert (np.abs(towns["mean"] - mean) / sd).max() < 4.5 / 100**0.5
    np.testing.assert_allclose(towns["sd"], sd, rtol=4.5 / 200**0.5)


def test_origins_and_units_change_nothing():
    moved = DATA.assign(x=2010 + 6 * DATA["x"], y=1e6 * DATA["y"] - 4e9)
    first, second = (fit("y ~ x + I(x^2) + (x | g)", each) for each in (DATA, moved))
    curves = posterior(first, "coef", "I(x^2)"), posterior(second, "coef", "I(x^2)") * 36 / 1e6
    for power in (1, 2):
        assert_same_mean(*(each**power for each in curves))
    assert_same_mean(posterior(first, "sd", "x | g"), posterior(second, "sd", "x | g") * 6 / 1e6)


@every_family
def test_weights_are_repeated_rows(family):
    data, formula = DATA[:120].assign(w=np.arange(120) % 3), f"{OUTCOMES[family]} ~ x + (1 | g)"
    weighted, repeated = (
        fit(formula, data, {"weight": "w"}, family=family),
        fit(formula, data.loc[data.index.repeat(data["w"])], family=family),
    )
    for power in (1, 2):
        assert_same_mean(*(posterior(model, "coef", "x") ** power for model in (weighted, repeated)))


def test_trials_are_their_single_rows():
    totals = DATA.groupby(["g", "f"])["yes"].agg(["sum", "size"]).reset_index()
    grouped = fit("sum ~ f + (1 | g)", totals, {"trials": "size"}, family="binomial")
    assert_same_mean(
        *(posterior(model, "sd", "Intercept | g") for model in (grouped, fit("yes ~ f + (1 | g)", family="binomial")))
    )


@every_family
def test_the_log_likelihood_is_scipys(family):
    model, y = of_family(family), DATA[OUTCOMES[family]].to_numpy() * 1
    tree, mean = model.to_arviz(log_likelihood=True), model.draws(DATA).to_numpy()
    noise = {name: values.to_numpy().reshape(-1, 1) for name, values in tree["posterior"].items() if values.ndim == 2}
    expected = {
        "normal": lambda: stats.norm.logpdf(y, mean, noise["sigma"]),
        "student": lambda: stats.t.logpdf(y, noise["df"], mean, noise["sigma"]),
        "binomial": lambda: stats.bernoulli.logpmf(y, mean),
        "poisson": lambda: stats.poisson.logpmf(y, mean),
        "negative_binomial": lambda: stats.nbinom.logpmf(y, noise["shape"], noise["shape"] / (noise["shape"] + mean)),
        "ordinal": lambda: np.log(mean.reshape(len(mean), len(y), 4)[:, np.arange(len(y)), y]),
    }[family]()
    np.testing.assert_allclose(tree["log_likelihood"]["y"].to_numpy().reshape(expected.shape), expected, atol=1e-6)
    # Stan's own total differs from it by a constant.
    assert np.ptp(tree["sample_stats"]["lp"].to_numpy().ravel() - expected.sum(axis=1)) < 1e-3


@every_family
def test_predictions_agree_with_each_other(family):
    model, rows = of_family(family), DATA[:30]
    drawn, limits = model.draws(rows), model.predict_interval(rows, interval=0.8, noise=False)
    np.testing.assert_allclose(np.ravel(model.predict(rows)), drawn.mean(), rtol=1e-9)
    np.testing.assert_allclose(np.ravel(limits["upper"]), drawn.quantile(0.9), rtol=1e-5, atol=1e-6)
    assert not model.diagnostics().misfits and model.predict_interval(rows[:0]).empty


@pytest.mark.parametrize("family", ["normal", "student", "poisson", "negative_binomial"])
def test_intervals_cover_observations(family):
    limits, y = of_family(family).predict_interval(DATA, interval=0.8), DATA[OUTCOMES[family]]
    error = 4.5 * np.sqrt(0.16 / len(y))
    assert y.between(limits["lower"], limits["upper"]).mean() > 0.8 - error
    assert y.between(limits["lower"], limits["upper"], "neither").mean() < 0.8 + error


def test_new_groups_are_independent_draws_from_the_population():
    model, rows = of_family("normal"), pd.DataFrame({"x": 0.0, "f": "a", "g": [100, 101, 100]})
    with pytest.raises(hb.DataError, match="allow_new"):
        model.predict(rows)
    drawn = model.draws(rows, allow_new=True).to_numpy()
    assert (drawn[:, 0] == drawn[:, 2]).all()
    assert_same_mean(
        ((drawn[:, 0] - drawn[:, 1]) ** 2 / 2).reshape(4, -1), posterior(model, "sd", "Intercept | g") ** 2
    )
    assert model.predict(rows.drop(columns="g"), allow_new=True).tolist() == pytest.approx([drawn[:, 0].mean()] * 3)


def test_effects_and_ranks():
    model = of_family("normal")
    effects, rows = model.effects().droplevel("term"), pd.DataFrame({"x": 0.0, "f": "a", "g": range(15)})
    drawn = model.draws(rows)
    np.testing.assert_allclose(np.diff(effects["mean"]), np.diff(drawn.mean()), atol=1e-9)
    np.testing.assert_allclose(effects["rank"], drawn.rank(axis=1, ascending=False).mean())


def test_contrasts_and_poststratification_average_the_draws():
    model = of_family("binomial")
    low, high = (model.draws(DATA.assign(f=level)).T.groupby(DATA["g"]).mean() for level in "ab")
    contrast = model.contrast("f", by="g").xs("b - a", level="contrast")
    np.testing.assert_allclose(contrast["difference"], (high - low).mean(axis=1))
    np.testing.assert_allclose(contrast["p_higher"], (high > low).mean(axis=1))
    np.testing.assert_allclose(contrast["ratio"], (high / low).median(axis=1), rtol=1e-3)
    drawn = model.draws(DATA) @ DATA["t"] / DATA["t"].sum()
    assert model.poststratify(DATA, weight="t").iloc[0].tolist() == pytest.approx(
        [drawn.mean(), drawn.std(ddof=0), *drawn.quantile([0.025, 0.975])]
    )
    slope = posterior(of_family("normal"), "coef", "x")[:, 3::4].mean()
    assert of_family("normal").contrast("x")["difference"].item() == pytest.approx(slope)
    assert of_family("ordinal").contrast("f")["difference"].sum() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sign": {"x": -1}}, "contradict the sign given for x"),
        ({"coef": {"x": priors.Normal(0, 0.05)}}, "overrules the data on x"),
        ({"coef": {"x": priors.Normal(0, 1e-4)}}, "overrules the data on x"),
        ({"scale": priors.HalfNormal(0.01)}, "overrules the data on the sd of g"),
    ],
)
@pytest.mark.parametrize("family", ["normal", "binomial"])
def test_overruling_the_data_fails(family, options, words):
    with pytest.warns(hb.ConvergenceWarning, match=words):
        fit(f"{OUTCOMES[family]} ~ x + f + (1 | g)", family=family, **options)


def test_priors_and_signs_that_agree_with_the_data_pass():
    model = fit("y ~ x + f + (1 | g)", coef={"x": priors.Normal(1, 0.01)}, sign={"f[b]": 1}, scale={"g": 1.0})
    assert model.summary()["sd"]["x"] == pytest.approx(0.01, rel=0.1) and posterior(model, "coef", "f[b]").min() > 0
    assert model.population()["median"]["sd[Intercept | g]"] == pytest.approx(1)


def test_overdispersion_is_in_the_headline(cli, file):
    data = DATA.assign(count=np.random.default_rng(0).negative_binomial(1, 0.05, len(DATA)))
    assert "DOES NOT SUIT THE DATA: it misses their" in repr(fit("count ~ x + (1 | g)", data, family="poisson"))
    assert "passed its checks" in repr(fit("count ~ x + (1 | g)", data, family="negative_binomial"))
    assert (
        "DOES NOT SUIT"
        in cli("regress", file(data.to_csv(index=False)), "--formula", "count ~ x", "--family", "poisson", "-o", "-")[2]
    )


@pytest.mark.parametrize("family", ["normal", "binomial", "ordinal"])
def test_small_groups_of_a_true_model_show_no_misfit(family):
    data = table(rows=4000, groups=1200)
    assert not fit(f"{OUTCOMES[family]} ~ x + f + (1 | g)", data, family=family).diagnostics().misfits


def test_a_missing_curve_is_a_misfit():
    model = fit("y ~ x + f + (1 | g)", DATA.assign(y=DATA["y"] + 2 * DATA["x"] + DATA["x"] ** 2))
    assert "trend of residuals in the prediction" in model.diagnostics().misfits


def test_student_ignores_a_wild_outlier():
    model = fit("y ~ x + f + (1 | g)", DATA.assign(y=DATA["y"].where(DATA.index > 0, 1e7)), family="student")
    clean = of_family("normal").summary().loc["x"]
    assert model.summary()["mean"]["x"] == pytest.approx(clean["mean"], abs=clean["sd"])


@pytest.mark.parametrize(
    ("formula", "family", "change", "columns", "words"),
    [
        ("y ~ x + (1 | g)", "normal", {"x": DATA["x"].where(DATA.index != 7)}, {}, "'x', row 7: a missing value"),
        ("y ~ x + (1 | g)", "normal", {"g": DATA["g"].where(DATA.index != 7)}, {}, "'g', row 7: a missing value"),
        ("y ~ x + z", "normal", {"z": 3 * DATA["x"] + 1}, {}, "term z is constant, has no rows, or is a combination"),
        ("y ~ x + (1 | row)", "normal", {"row": DATA.index}, {}, "one row for each label"),
        ("yes ~ x + (1 | row)", "binomial", {"row": DATA.index}, {}, "one row for each label"),
        ("y ~ x + f", "normal", {"f": None}, {}, "'f' has only the value"),
        ("y ~ x", "normal", {"y": 2.0}, {}, "'y' is constant"),
        ("y ~ x", "poisson", {}, {}, "Column 'y', row 0"),
        ("count ~ x", "binomial", {}, {}, "not a yes/no outcome"),
        ("count ~ x", "binomial", {"n": 1}, {"trials": "n"}, "more than the 1 in 'n'"),
        ("count ~ x", "poisson", {"t": 0.0}, {"exposure": "t"}, "'t', row 0: 0.0 is not above 0"),
        ("y ~ x", "normal", {}, {"exposure": "t"}, "exposure= does not apply"),
        ("f ~ x", "ordinal", {}, {}, "lowest to highest in levels="),
        ("y ~ x", "gamma", {}, {}, "family must be one of"),
    ],
)
def test_bad_input_is_named(formula, family, change, columns, words):
    with pytest.raises(hb.HbstanError, match=words):
        fit(formula, DATA.assign(**change), columns, family=family)


def test_training_rows_are_saved_only_on_request(tmp_path):
    model, value = of_family("normal"), DATA["y"].to_numpy()[5].tobytes()
    model.save(tmp_path / "without")
    model.save(tmp_path / "with", include_data=True)
    assert (
        value not in (tmp_path / "without").read_bytes() + pickle.dumps(model)
        and value in (tmp_path / "with").read_bytes()
    )
    pd.testing.assert_frame_equal(hb.load(tmp_path / "with").contrast("f"), model.contrast("f"))
    with pytest.raises(hb.DataError, match="include_data"):
        hb.load(tmp_path / "without").contrast("f")


def test_priors_by_name_survive_saving(tmp_path):
    model = fit("y ~ x + (1 | g)", coef={"x": priors.Normal(1, 2)}, scale={"g": priors.HalfNormal(3)})
    model.save(tmp_path / "model")
    assert (hb.load(tmp_path / "model").coef, hb.load(tmp_path / "model").scale) == (model.coef, model.scale)


@every_family
def test_the_command_gives_what_python_does(family, cli, file, tmp_path):
    model, path = of_family(family), file(DATA.to_csv(index=False))
    options = ["--formula", model.formula, "--family", family, *["--exposure", "t"] * (OUTCOMES[family] == "count")]
    status, out, _ = cli("regress", path, *options, "--seed", 1, "--save", tmp_path / "model", "-o", "-")
    printed, summary = pd.read_csv(io.StringIO(out), index_col=0), model.summary()
    assert status == 0 and printed.index.tolist() == [*summary.index, *model.population().index]
    assert ((printed["estimate"] - summary["mean"]).dropna().abs() / summary["sd"]).max() < 4.5 * np.sqrt(2 / 400)
    predicted = pd.read_csv(io.StringIO(cli("predict", tmp_path / "model", path, "-o", "-")[1]), index_col=0)
    np.testing.assert_allclose(predicted, hb.load(tmp_path / "model").predict_interval(DATA), rtol=1e-4, atol=1e-6)
