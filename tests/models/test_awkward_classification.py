"""What classifiers meet in other people's tables: uneven features, weights, gaps, and costs that vary."""

import numpy as np
import pandas as pd
import pytest
from exact import assert_same_mean
from fitted import MEASURED
from scipy import special

import hbstan as hb
from hbstan.pooling.dirichlet import hyperparameters


def uneven(rows):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=rows)
    dominant = np.where(rng.random(rows) < 0.97 + 0.02 * y, 0, rng.integers(1, 6, rows))
    return pd.DataFrame(
        {"dominant": dominant, "noise": rng.integers(8, size=rows), "flag": rng.random(rows) < 0.2 + 0.6 * y}
    ), y


def assert_same_hyperparameters(ours, theirs):
    for name, variable in ours._fit.variables().items():
        for first, second in zip(np.log(variable.values.T), np.log(theirs._fit.variables()[name].values.T)):
            assert_same_mean(first, second.reshape(4, -1))
            assert_same_mean((first - second.mean()) ** 2, ((second - second.mean()) ** 2).reshape(4, -1))


@pytest.mark.parametrize("rows", [60, 20_000])
@pytest.mark.slow
def test_features_sampled_apart_agree_with_nuts(rows):
    ours, theirs = (hb.NaiveBayes(method=method, random_state=1).fit(*uneven(rows)) for method in ("auto", "nuts"))
    assert ours.diagnostics().method == "metropolis"
    assert_same_hyperparameters(ours, theirs)


def test_only_a_feature_that_has_not_mixed_goes_to_nuts(monkeypatch):
    mixed = hyperparameters.has_mixed
    monkeypatch.setattr(hyperparameters, "has_mixed", lambda table: mixed(table) & ~table.index.str.contains("noise"))
    ours = hb.NaiveBayes(random_state=1).fit(*uneven(500))
    monkeypatch.undo()
    direct = hb.NaiveBayes(random_state=1).fit(*uneven(500))
    assert ours.diagnostics().method == "nuts" and set(ours.diagnostics().table.index) == set(
        direct.diagnostics().table.index
    )
    assert (ours.summary()["concentration"] == direct.summary()["concentration"]).tolist() == [True, False, True]
    assert_same_hyperparameters(ours, direct)


def test_a_heavy_row_is_left_out_whole():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.integers(15, size=(60, 8))), rng.integers(2, size=60)
    model, weight = (
        hb.NaiveBayes(pseudocounts=1, temperature=1, levels=dict.fromkeys(X, range(15))),
        rng.uniform(50, 150, 60),
    )
    losses = [
        -model.fit(X.drop(row), np.delete(y, row), np.delete(weight, row)).predict_log_proba(X.loc[[row]])[0, y[row]]
        for row in range(60)
    ]
    assert model.fit(X, y, weight).held_out_.scores["log loss"].item() == pytest.approx(
        np.average(losses, weights=weight)
    )
    assert hb.NaiveBayes(random_state=1).fit(X, y, [100] * 60).held_out_.scores["accuracy"].item() < 0.75


def test_a_cross_tabulation_is_its_rows():
    X, y = uneven(5000)
    rows = X[["noise", "flag"]].assign(y=y)
    cells = rows.value_counts().reset_index()
    ours, theirs = hb.NaiveBayes(pseudocounts=1).fit(cells, "y", "count"), hb.NaiveBayes(pseudocounts=1).fit(rows, "y")
    pd.testing.assert_frame_equal(ours.held_out_.scores, theirs.held_out_.scores)


@pytest.mark.parametrize("model", [hb.SoftmaxRegression(random_state=1), hb.NeuralClassifier(hidden=2, random_state=1)])
def test_a_missing_number_informs(model, tmp_path):
    rng = np.random.default_rng(0)
    x, is_missing = rng.normal(size=300), np.arange(300) < 100
    y = rng.random(300) < np.where(is_missing, 0.9, special.expit(2 * x - 1))
    model.fit(pd.DataFrame({"x": np.where(is_missing, np.nan, 50 + x), "whole": np.arange(300.0) % 7}), y)
    model.save(tmp_path / "model")
    new = pd.DataFrame({"x": pd.array([None, 50, 50], "Float64"), "whole": [3, 3, np.nan]})
    missing, average, filled = hb.load(tmp_path / "model").predict_proba(new)[:, 1]
    assert missing == pytest.approx(y[is_missing].mean(), abs=0.05) and average < 0.45
    assert filled == pytest.approx(average, abs=0.002)
    with pytest.raises(hb.DataError, match="'x', row 0: inf"):
        model.predict(new.assign(x=np.inf))


def test_an_array_of_costs_follows_the_classes(fitted):
    """Rows are predictions and columns truths: the expected costs are 17/3, 5 and 20/3."""
    costs, even = [[0, 15, 2], [10, 0, 5], [5, 15, 0]], dict.fromkeys(["cold", "pneumonia", "covid"], 1 / 3)
    assert hb.decide(even, costs).iloc[0].tolist() == ["pneumonia", pytest.approx(5)]
    assert hb.decide(even, [*costs, [4, 4, 4]])["action"].item() == 3
    model = fitted("naive_bayes")
    assert model.decide(MEASURED, 1 - np.eye(3))["action"].tolist() == model.predict(MEASURED).tolist()
    with pytest.raises(hb.DataError, match=r"shape \(actions, 3\)"):
        hb.decide(even, np.ones((3, 2)))


def test_costs_may_vary_by_row():
    chance, amount = {"fraud": [0.1, 0.1, 0.5], "honest": [0.9, 0.9, 0.5]}, pd.Series([20, 500, 20], index=[7, 8, 9])
    table = hb.decide(chance, {"pay": {"fraud": amount, "honest": 0}, "check": {"honest": 5, "fraud": 5}})
    assert table["action"].tolist() == ["pay", "check", "check"] and table["expected_cost"].tolist() == pytest.approx(
        [2, 5, 5]
    )
    cube = np.array([[[each, 0], [5, 5]] for each in amount])
    np.testing.assert_allclose(hb.decide(chance, cube)["expected_cost"], table["expected_cost"])
    with pytest.raises(hb.DataError, match="3 rows, but 2 values of the cost of 'pay' for 'fraud'"):
        hb.decide(chance, {"pay": {"fraud": [1, 2], "honest": 0}})
