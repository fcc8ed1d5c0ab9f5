"""MultinomialNaiveBayes, against scikit-learn, refits and simulation."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss
from sklearn.naive_bayes import MultinomialNB

import hbstan as hb


def documents(size, words, seed, repeats=1):
    """Counts, classes, and each class's true distribution. Every word drawn is written `repeats` times."""
    rng = np.random.default_rng(seed)
    truth, label = rng.dirichlet(rng.dirichlet(np.ones(words)) * 10 * words, 3), rng.integers(3, size=size)
    return sparse.csr_array(repeats * rng.multinomial(20, truth[label])), label, truth


def texts():
    counts, label, _ = documents(300, 60, 0)
    names = np.array([f"w{word}" for word in range(60)])
    return pd.DataFrame({"text": [" ".join(names.repeat(row)) for row in counts.toarray()], "topic": label})


def test_fixed_smoothing_is_scikit_learns():
    X, y, _ = documents(400, 30, 0)
    X = X[:, X.sum(axis=0) > 0]
    ours, weight = (
        hb.MultinomialNaiveBayes(pseudocounts=0.5, temperature=1, class_pseudocounts=0),
        np.linspace(0.5, 3, 400),
    )
    np.testing.assert_allclose(
        ours.fit(X, y, weight).predict_proba(X), MultinomialNB(alpha=0.5).fit(X, y, weight).predict_proba(X)
    )


@pytest.mark.parametrize("weight", [1, 100])
def test_held_out_scores_are_those_of_leaving_out_each_document(weight):
    (X, y, _), losses = documents(40, 12, 1), []
    X, model = X[:, (X > 0).sum(axis=0) > 1], hb.MultinomialNaiveBayes(pseudocounts=1, temperature=1)
    for row in range(40):
        others = np.arange(40) != row
        losses.append(-model.fit(X[others], y[others], [weight] * 39).predict_log_proba(X[[row]])[0, y[row]])
    assert model.fit(X, y, [weight] * 40).held_out_.scores["log loss"].item() == pytest.approx(np.mean(losses))


def test_the_temperature_undoes_repeated_words():
    X, y, _ = documents(4000, 2000, 0, repeats=3)
    model = hb.MultinomialNaiveBayes(random_state=1).fit(X[:3000], y[:3000])
    theirs = min(
        log_loss(y[3000:], MultinomialNB(alpha=alpha).fit(X[:3000], y[:3000]).predict_proba(X[3000:]))
        for alpha in (0.1, 1, 10)
    )
    assert model.temperature_ > 2 and log_loss(y[3000:], model.predict_proba(X[3000:])) < theirs


@pytest.mark.slow
def test_intervals_cover_the_true_probabilities():
    shares = []
    for seed in range(12):
        X, y, truth = documents(500, 40, seed)
        table = (
            hb.MultinomialNaiveBayes(temperature=1, random_state=seed).fit(X[:400], y[:400]).predict_interval(X[400:])
        )
        exact = special.softmax(X[400:] @ np.log(truth.T.clip(1e-300)), axis=1)
        shares.append(((table["lower"] < exact) & (exact < table["upper"])).mean(axis=None))
    assert np.mean(shares) == pytest.approx(0.95, abs=4 * np.std(shares) / np.sqrt(11))


def test_text_and_every_form_of_counts_agree():
    data, counter = texts(), CountVectorizer()
    counts, model = counter.fit_transform(data["text"]), hb.MultinomialNaiveBayes(random_state=1)
    expected = model.fit(counts, data["topic"]).predict_proba(counts)
    dense = pd.DataFrame(counts.toarray(), columns=counter.get_feature_names_out())
    for X in (counts.toarray(), dense, dense.astype(pd.SparseDtype(int, 0)), data["text"], data["text"].tolist()):
        np.testing.assert_allclose(model.fit(X, data["topic"]).predict_proba(X), expected)
    np.testing.assert_allclose(model.fit(data, "topic").predict_proba(data["text"] + " unseen"), expected)
    np.testing.assert_allclose(model.predict_proba(pd.Series(["", None])), [model.class_prior_] * 2)


def test_a_million_columns_stay_sparse():
    X, y, _ = documents(2000, 50, 0)
    wide = sparse.csr_array((X.data, X.indices * 20_000, X.indptr), (2000, 1_000_000))
    model = hb.MultinomialNaiveBayes(random_state=1)
    np.testing.assert_allclose(model.fit(wide, y).predict_proba(wide), model.fit(X, y).predict_proba(X))


def test_a_bad_count_is_named():
    with pytest.raises(hb.DataError, match="Column 'b', row 1: -2"):
        hb.MultinomialNaiveBayes().fit(pd.DataFrame({"a": [1, 0], "b": [3, -2]}), [0, 1])


def test_the_command_takes_a_column_of_text(cli, file, tmp_path):
    data = texts()
    data["text"] += "\n-- a proverb"
    data.loc[0, "text"] = "worth 1,000 words\n-- a proverb"  # each of its lines could be a row
    path = file(data.to_csv(index=False))
    status, out, err = cli(
        "classify", path, "--target", "topic", "--text", "text", "--seed", 1, "--save", tmp_path / "m"
    )
    assert status == 0 and "cross-validation" in out, err
    table = pd.read_csv(io.StringIO(cli("predict", tmp_path / "m", path, "-o", "-")[1]))
    expected = hb.MultinomialNaiveBayes(random_state=1).fit(data, "topic").predict_proba(data)
    np.testing.assert_allclose(table.filter(like="p["), expected, rtol=1e-6)
    assert (
        "--text takes the place" in cli("classify", path, "--target", "topic", "--text", "text", "--model", "neural")[2]
    )
