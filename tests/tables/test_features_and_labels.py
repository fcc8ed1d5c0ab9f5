"""A column means the same whatever carries it: its dtype, where its values start, and the order of its rows."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hbstan as hb

RNG = np.random.default_rng(0)
SCORE = RNG.integers(256, size=300)
HIGH = SCORE + RNG.normal(0, 8, 300) > 128
COUNTERS = [hb.NaiveBayes, hb.TabularClassifier]
CLASSIFIERS = {
    "naive_bayes": lambda: hb.NaiveBayes(pseudocounts=1),
    "tabular": lambda: hb.TabularClassifier(pseudocounts=1),
    "softmax": lambda: hb.SoftmaxRegression(scale=3, random_state=1),
    "neural": lambda: hb.NeuralClassifier(hidden=2, scale=1, method="last_layer", random_state=1),
}
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(SCORE, "D")
CARRIERS = {
    "shifted": SCORE + 2,
    "float32": (SCORE / 7).astype("float32"),
    "objects": SCORE.astype(object),
    "nullable": pd.array(SCORE, "Int64"),
    "decimals": [Decimal(int(value)) / 100 for value in SCORE],
    "arrow decimals": pd.arrays.ArrowExtensionArray(pa.array([Decimal(int(value)) / 100 for value in SCORE])),
    "text": SCORE.astype(str),
    "text of fractions": (SCORE / 8).astype(str),
    "datetimes": DAYS,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "dates": DAYS.date,
    "text of dates": DAYS.astype(str),
    "periods": DAYS.to_period("D"),
    "durations": pd.to_timedelta(SCORE, "min"),
    "tiny": SCORE * 1e-300,
    "huge": SCORE * 1e300,
}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("model", ["naive_bayes", "tabular", "softmax"])
def test_a_measurement_is_one_in_any_type(model, carrier):
    plain, carried = pd.DataFrame({"x": SCORE}), pd.DataFrame({"x": CARRIERS[carrier]})
    expected = CLASSIFIERS[model]().fit(plain, HIGH).predict_proba(plain)
    fitted = CLASSIFIERS[model]().fit(carried, HIGH)
    # Softmax's rows come in another order, so its draws differ by Monte Carlo error.
    np.testing.assert_allclose(fitted.predict_proba(carried), expected, atol=0.02 if model == "softmax" else 1e-9)
    assert fitted.score(carried, HIGH) > 0.92 and np.isfinite(fitted.summary().select_dtypes(float)).any(axis=None)


@pytest.mark.parametrize("carrier", ["decimals", "text", "dates", "tiny"])
def test_regressions_take_it_as_one_term(carrier):
    noise = np.random.default_rng(1).normal(size=300)
    table = pd.DataFrame(
        {"x": CARRIERS[carrier], "g": np.arange(300), "y": SCORE / 50 + noise, "n": 50, "s": SCORE // 8}
    )
    line = hb.NestedRegression(random_state=1).fit(
        table.assign(g=table["g"] % 9), response="y", group="g", features="x"
    )
    assert line.population().loc["coef[x]", "lower"] > 0 and np.isfinite(line.summary()).all(axis=None)
    rates = hb.HierarchicalBeta(random_state=1).fit(table, group="g", successes="s", trials="n", covariates="x")
    assert rates.population().loc["coef[x]", "lower"] > 0


@pytest.mark.parametrize("start", [0, 1, 500])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_codes_stay_levels_wherever_they_start(start, dtype):
    rng = np.random.default_rng(2)
    codes = rng.integers(40, size=2000)
    X, y = pd.DataFrame({"x": (codes + start).astype(dtype)}), rng.integers(2, size=40)[codes]
    assert hb.NaiveBayes(pseudocounts=1).fit(X, y).score(X, y) == 1


def test_a_category_is_never_binned_and_a_disguise_is_refused():
    model = hb.NaiveBayes(pseudocounts=1).fit({"x": pd.Categorical(SCORE)}, HIGH)
    assert not model.summary()["binned"].any()
    for texts in ([f"{value} months" for value in SCORE], ["unknown", *SCORE[1:].astype(str)]):
        for make in CLASSIFIERS.values():
            with pytest.raises(hb.DataError, match="category dtype"):
                make().fit({"x": texts}, HIGH)


@pytest.mark.parametrize("model", CLASSIFIERS)
@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ([True, False], [1, 0]),
        ([True, False], [1.0, 0.0]),
        (["TRUE", "FALSE"], ["1", "0"]),
        ([1, 0], [True, False]),
        (np.float32([0.1, 1 / 3]), [0.1, 1 / 3]),
        ([0.1, 1 / 3], np.float32([0.1, 1 / 3])),
        ([Decimal("0.10"), Decimal(2)], [0.1, 2.0]),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]).date, ["2020-01-01", "2021-01-01 00:00"]),
    ],
)
def test_labels_match_by_value(fitted, given, model):
    y = np.arange(60) % 2
    X = pd.DataFrame({"x": pd.Series(fitted).iloc[y]})
    classifier = CLASSIFIERS[model]().fit(X, y)
    assert classifier.score(X, y) == 1
    np.testing.assert_allclose(
        classifier.predict_proba({"x": pd.Series(given).iloc[y]}), classifier.predict_proba(X), atol=1e-6
    )


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_a_column_of_only_unseen_values_is_refused(model):
    y = np.arange(60) % 2
    classifier = CLASSIFIERS[model]().fit({"x": np.array(["yes", "no"])[y], "id": [f"a{n}" for n in range(60)]}, y)
    with pytest.raises(hb.DataError, match="Column 'x', row 0: 'Y' was not in the training data"):
        classifier.predict({"x": np.array(["Y", "N"])[y], "id": "a0"})
    assert len(classifier.predict({"x": "maybe", "id": [f"b{n}" for n in range(60)]})) == 60


@pytest.mark.parametrize("model", COUNTERS)
@pytest.mark.parametrize("usual", [0, 5000, 9000])
def test_bins_resolve_a_column_that_is_mostly_one_value(usual, model):
    gain = np.array([usual] * 950 + list(range(50, 9000, 150)))
    fitted = model(pseudocounts=1).fit({"gain": gain}, (gain > 6000) & (gain != usual))
    assert fitted.predict({"gain": [usual, 700, 3000, 8000]}).tolist() == [False, False, False, True]


@pytest.mark.parametrize(("model", "loss"), [(hb.NaiveBayes, 0.02), (hb.TabularClassifier, 0.1)])
@pytest.mark.parametrize("pieces", [4, 40])
@pytest.mark.parametrize("direction", [1, -1])
def test_bins_survive_sorted_pieces(direction, pieces, model, loss):
    """A boundary can be out by a step or two of the sketch or, where bins cannot be split, by half of two bins."""
    x = np.sort(np.random.default_rng(3).normal(size=4000))[::direction, None]
    y, streamed = x[:, 0] > np.median(x), model(pseudocounts=1)
    for rows in np.array_split(np.arange(4000), pieces):
        streamed.partial_fit(x[rows], y[rows], classes=[False, True])
        assert streamed.predict_proba(x[:1]).shape == (1, 2)
    assert streamed.score(x, y) >= model(pseudocounts=1).fit(x, y).score(x, y) - loss
    assert "4,000 rows" in repr(streamed)


def test_bins_are_kept_while_the_data_are_alike():
    model = hb.NaiveBayes(pseudocounts=1).fit(SCORE[:150, None], HIGH[:150])
    before = model.table(0).columns
    assert model.partial_fit(SCORE[150:, None], HIGH[150:]).table(0).columns.equals(before)


@pytest.mark.parametrize("model", COUNTERS)
def test_classes_not_yet_seen_have_a_column(model):
    fitted = model(random_state=1).partial_fit([["u"], ["v"]] * 5, ["b", "c"] * 5, classes=["c", "b", "a"])
    chance = fitted.predict_proba([["u"]], class_prior=[1, 1, 1])
    assert fitted.classes_.tolist() == ["a", "b", "c"] and chance.argmax() == 1 and chance.sum() == pytest.approx(1)


def test_rounding_error_is_not_variation():
    table = pd.DataFrame({"x": SCORE, "c": np.where(HIGH, 0.3, 0.1 + 0.2)})
    assert CLASSIFIERS["softmax"]().fit(table, HIGH).coef_[0, 1] == 0
    with pytest.raises(hb.DataError, match="'c' is constant"):
        hb.NestedRegression().fit(table.assign(g=HIGH), response="x", group="g", features="c")


def test_overhypotheses_refuse_measurements_but_not_codes():
    table = pd.DataFrame({"kind": np.arange(80) // 2, "shape": np.arange(80) // 2, "size": RNG.normal(size=80)})
    with pytest.raises(hb.DataError, match="'size' is a measurement"):
        hb.Overhypothesis().fit(table, group="kind")
    assert (
        hb.Overhypothesis(pseudocounts=1).fit(table, group="kind", features="shape").distribution("shape", 0).shape[0]
        == 40
    )


def test_markers_in_a_corpus_are_not_tokens():
    text = [line.split() for line in ("a b c", "a c", "b b a")]
    padded = [["<s>", "<s>", *line, "</s>"] for line in text]
    plain, marked = (hb.NGramModel(random_state=1).fit(lines) for lines in (text, padded))
    assert plain.perplexity(text) == marked.perplexity(padded) == plain.perplexity(padded)
    with pytest.raises(hb.DataError, match="Sequence 1 of 1 has the marker '</s>'"):
        plain.perplexity([padded[0] + text[1]])


def test_letters_are_not_guessed_from_capitals():
    with pytest.raises(hb.DataError, match="list of tokens"):
        hb.NGramModel().fit(["SEARCH", "BASKET"])
    with pytest.raises(hb.DataError, match="letter case"):
        hb.NGramModel(order=2, random_state=1).fit(["GATTACA", "TAG"]).perplexity(["gattaca"])


@pytest.mark.parametrize(
    "job",
    [
        lambda table: hb.NeuralClassifier().fit(table[["id"]], table["y"]),
        lambda table: hb.NestedRegression().fit(table, response="y", group="pair", features="id"),
        lambda table: hb.HierarchicalBeta().fit(table, group="row", successes="y", covariates="id"),
    ],
)
def test_an_identifier_is_refused_before_it_takes_the_memory(job):
    rows = np.arange(40_000)
    table = pd.DataFrame({"id": [f"p{row}" for row in rows], "row": rows, "pair": rows % 2, "y": rows % 3 % 2})
    tracemalloc.start()
    with pytest.raises(hb.DataError, match="'id' has 40,000 levels"):
        job(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


def test_tuples_name_a_category():
    table = pd.DataFrame({"kind": [("a", 1)] * 3 + [("b", 2)] * 3, "shape": [(1, 1)] * 3 + [(2, 2)] * 3})
    model = hb.Overhypothesis(pseudocounts=1).fit(table, group="kind")
    assert model.choose(table[2:4][["shape"]], group=("a", 1)).tolist() == pytest.approx([0.8, 0.2])
    assert model.choose(table).tolist() == pytest.approx([1 / 3] * 6)
    assert model.choose(table[2:4], exemplar=table[5:]).tolist() == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_y_can_name_any_column_in_fit_and_in_score(model):
    numbered, named = pd.DataFrame({0: HIGH, 1: SCORE}), pd.DataFrame({"high": HIGH, "x": SCORE})
    assert CLASSIFIERS[model]().fit(numbered, 0).score(numbered, 0) > 0.9
    assert CLASSIFIERS[model]().fit(named, "high").score(named, "high") > 0.9
