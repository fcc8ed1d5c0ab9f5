import numpy as np
import pandas as pd
import pytest
import simulate
from scipy import special, stats
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import CategoricalNB

import hbstan as hb

VOTES = hb.example("house_votes")
ADD_ONE = {"pseudocounts": 1, "temperature": 1}
DISEASES = ["cold", "pneumonia", "covid"]
COSTS = pd.DataFrame([[0, 15, 2], [10, 0, 5], [5, 15, 0]], DISEASES, DISEASES)


def test_add_one_is_categorical_nb():
    rng = np.random.default_rng(0)
    X, y, weight = rng.integers([3, 5, 40], size=(600, 3)), rng.integers(3, size=600), rng.uniform(0, 3, 600)
    ours, theirs = (hb.NaiveBayes(class_pseudocounts=0, **ADD_ONE).fit(X, y, weight), CategoricalNB().fit(X, y, weight))
    for first, second in zip(ours.feature_log_prob_, theirs.feature_log_prob_, strict=True):
        np.testing.assert_allclose(first, second)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_house_votes_leave_one_out():
    """From counting again without each row, with add-one smoothing and missing votes skipped."""
    scores = hb.NaiveBayes(**ADD_ONE).fit(VOTES, "party").held_out_.scores.iloc[0]
    assert scores["accuracy"] * 435 == pytest.approx(392) and scores["log loss"] == pytest.approx(0.6200, abs=5e-5)


def test_tempering_mends_overconfidence():
    X, y = VOTES.drop(columns="party"), VOTES["party"]
    losses = [
        log_loss(y, cross_val_predict(hb.NaiveBayes(random_state=1, **options), X, y, method="predict_proba"))
        for options in ({}, ADD_ONE)
    ]
    assert losses[0] < 0.25 < 0.55 < losses[1]


def test_independent_features_are_left_alone():
    assert hb.NaiveBayes(random_state=1).fit(*simulate.categories(4000, 6, seed=0)).temperature_ == pytest.approx(
        1, abs=0.1
    )


def test_a_rare_class_stays_rare():
    rng = np.random.default_rng(0)
    y = rng.random(10_000) < 0.02
    signal = rng.random(10_000) < np.where(y, 0.7, 0.2)
    X = pd.DataFrame({name: np.where(rng.random(10_000) < 0.9, signal, ~signal) for name in "abcdefgh"})
    model = hb.NaiveBayes(random_state=1).fit(X, y)
    assert model.temperature_ > 2 and model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.005)
    np.testing.assert_allclose(model.predict_proba(dict.fromkeys(X))[0], model.class_prior_)


def test_missing_and_unseen_leave_the_feature_out():
    model, without = (hb.NaiveBayes(**ADD_ONE).fit(table, "party") for table in (VOTES, VOTES.drop(columns="vote_4")))
    for value in (None, "abstain"):
        np.testing.assert_allclose(model.predict_proba(VOTES.assign(vote_4=value)), without.predict_proba(VOTES))


def test_contributions_intervals_and_samples():
    model = hb.NaiveBayes(random_state=1).fit(VOTES, "party")
    rows = VOTES.iloc[[2, 5, 7]]
    np.testing.assert_allclose(
        softmax(model.contributions(rows).T.groupby("class").sum().T, axis=1), model.predict_proba(rows)
    )
    bounds = model.predict_interval(rows)
    assert ((bounds["lower"] < bounds["mean"]) & (bounds["mean"] < bounds["upper"])).all(axis=None)
    share = (model.sample(8000, label="democrat", random_state=0)["vote_2"] == "y").mean()
    assert share == pytest.approx(model.table("vote_2").loc["democrat", "y"], abs=4.5 * 0.5 / np.sqrt(8000))


def test_point_estimates():
    X, y = pd.DataFrame({"f": list("aaab" + "ab")}), [0, 0, 0, 0, 1, 1]
    assert hb.NaiveBayes(estimate="ml").fit(X, y).table("f").loc[0].tolist() == [0.75, 0.25]
    assert hb.NaiveBayes(estimate="map", pseudocounts=3).fit(X, y).table("f").loc[0].tolist() == pytest.approx(
        [5 / 8, 3 / 8]
    )


def test_measurements_are_binned_openly():
    penguins = hb.example("penguins")
    model = hb.NaiveBayes(pseudocounts=1).fit(penguins, "species")
    assert (
        model.summary()["binned"].sum() == 4
        and model.summary()["levels"].max() == 10
        and "cut into bins" in repr(model)
    )
    assert model.predict(penguins.assign(body_mass_g=penguins["body_mass_g"] + 0.1)).tolist().count("Gentoo") > 120
    forced = hb.NaiveBayes(pseudocounts=1).fit(penguins.astype({"body_mass_g": "category"}), "species")
    assert forced.summary()["levels"]["body_mass_g"] == penguins["body_mass_g"].nunique()


@pytest.mark.parametrize("model", [hb.NaiveBayes(temperature=2, random_state=1), hb.TabularClassifier(random_state=1)])
def test_partial_fit_equals_one_fit(model):
    data = VOTES.iloc[:, :5].sort_values("party", ascending=False)
    expected = model.fit(data, "party").predict_proba(data)
    np.testing.assert_allclose(
        model.fit(data[:50], "party").partial_fit(data[50:], "party").predict_proba(data), expected
    )


def test_partial_fit_keeps_the_temperature():
    model = hb.NaiveBayes(pseudocounts=1).fit(VOTES[:200], "party")
    before = model.temperature_
    assert model.partial_fit(VOTES[200:], "party").temperature_ == before > 2


def test_many_levels_take_a_short_cut_and_say_so():
    X, y = simulate.categories(3000, 300, seed=0, classes=3)
    model = hb.NaiveBayes().fit(X[:2000], y[:2000])
    assert model.diagnostics().method == "approximate" and model.score(X[2000:], y[2000:]) > 0.99


def test_tabular():
    X, y = pd.DataFrame({"a": ["x", "x", "x", None], "b": [1, 1, 1, 2]}), ["yes", "yes", "no", "no"]
    model = hb.TabularClassifier(pseudocounts=(1, 2)).fit(X, y)
    asked = pd.DataFrame({"a": ["x", None, "x", "new"], "b": [1, 2, 2, 2]})
    assert model.predict_proba(asked)[:, 1].tolist() == pytest.approx([4 / 6, 2 / 4, 2 / 3, 2 / 3])
    assert model.predict_interval(asked)["upper", "yes"][0] == pytest.approx(stats.beta.ppf(0.975, 4, 2))
    assert len(model.summary()) == 2
    assert hb.TabularClassifier(estimate="ml").fit(X, y).predict_proba(asked)[:, 1].tolist() == pytest.approx(
        [2 / 3, 0, 0.5, 0.5]
    )


def test_product_of_categoricals():
    model = hb.ProductOfCategoricals(pseudocounts=1).fit({"a": list("xxy"), "b": [1, 2, 2]})
    scores = model.score_samples(pd.DataFrame({"a": ["x", None, "z"], "b": [2, 1, 1]}))
    assert np.exp(scores).tolist() == pytest.approx([0.6 * 0.6, 0.4, 0.2 * 0.4])
    assert (model.sample(8000, random_state=0)["a"] == "x").mean() == pytest.approx(0.6, abs=0.025)


def test_costs():
    equal = pd.DataFrame([[1 / 3] * 3], columns=DISEASES)
    for costs in (COSTS, COSTS.iloc[::-1, [1, 2, 0]], COSTS.to_dict("index")):
        assert hb.decide(equal, costs).iloc[0].tolist() == ["pneumonia", pytest.approx(5.0)]
    assert hb.decide(equal, COSTS, all_actions=True)["cost[cold]"].item() == pytest.approx(17 / 3)
    assert hb.decide(equal, pd.concat([COSTS, pd.DataFrame(1, ["refer"], DISEASES)]))["action"].item() == "refer"
    for probabilities, costs, message in [
        (equal, COSTS.drop(columns="covid"), "covid"),
        (equal * 2, COSTS, "not 1"),
        (equal, COSTS.to_numpy()[:, :2], "shape"),
    ]:
        with pytest.raises(hb.DataError, match=message):
            hb.decide(probabilities, costs)


def test_class_prior_and_plug_in():
    X, y = pd.DataFrame({"f": list("aaab" + "bb")}), ["well"] * 4 + ["ill"] * 2
    model = hb.NaiveBayes(**ADD_ONE).fit(X, y)
    assert model.predict_proba(X[:1], class_prior={"well": 0.1, "ill": 0.9})[0, 0] == pytest.approx(
        0.9 / 4 / (0.9 / 4 + 0.1 * 4 / 6)
    )
    costs = {"treat": {"ill": 0, "well": 1}, "wait": {"ill": 20, "well": 0}}
    assert [model.decide(X[:1], costs, plug_in=plug_in)["action"].item() for plug_in in (False, True)] == [
        "treat",
        "wait",
    ]


@pytest.mark.parametrize(("features", "levels"), [(60, 8), (2, 150)])
def test_the_short_cut_for_large_tables_leaves_the_intervals_as_they_are(features, levels, monkeypatch):
    """At the smoothing's mode they are about 30% too narrow."""
    X, y = simulate.categories(600, features, 0, classes=3, levels=levels, evenness=10)
    logits = {}
    for terms in (0, np.inf):
        monkeypatch.setattr("hbstan.budgets.DIRICHLET_CHAIN_TERMS", terms)
        model = hb.NaiveBayes(temperature=1, random_state=1).fit(X[200:], y[200:])
        logits[model.diagnostics().method == "approximate"] = special.logit(model.predict_interval(X[:200]))
    exact_sd, quick_sd = ((logits[is_quick]["upper"] - logits[is_quick]["lower"]) / 3.92 for is_quick in (False, True))
    assert (quick_sd / exact_sd).median(axis=None) == pytest.approx(1, abs=0.05)
    assert (((logits[True]["mean"] - logits[False]["mean"]) / exact_sd) ** 2).mean(axis=None) < 0.1**2


def test_a_poor_short_cut_fails_its_check(monkeypatch):
    monkeypatch.setattr(
        "hbstan.pooling.dirichlet.direct._newton_step", lambda *given: (given[2], np.ones(len(given[2])))
    )
    with pytest.warns(hb.ConvergenceWarning, match="smoothing is poor"):
        hb.NaiveBayes(random_state=1).fit(*simulate.categories(20_000, 2, 0, levels=500))


@pytest.mark.parametrize(
    "model", [hb.TabularClassifier(random_state=1), hb.SoftmaxRegression(scale=0.1, random_state=1)]
)
def test_rows_of_one_large_weight_are_left_out_whole(model):
    X, y = simulate.categories(200, 6, 0, classes=2)[0], np.arange(200) % 2
    assert model.fit(X, y, np.full(200, 10)).held_out_.scores["accuracy"].item() < 0.5 + 3.5 * 0.5 / 200**0.5
