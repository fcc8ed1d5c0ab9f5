import numpy as np
import pandas as pd
import pytest

import hbstan as hb

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@pytest.mark.parametrize("method", ["nuts", "last_layer"])
def test_the_network_solves_xor_where_softmax_cannot(method):
    X, y = np.tile(CORNERS, (25, 1)), [0, 1, 1, 0] * 25
    network = hb.NeuralClassifier(method=method, random_state=1).fit(X, y)
    np.testing.assert_allclose(network.predict_proba(CORNERS)[:, 1], y[:4], atol=0.15)
    np.testing.assert_allclose(hb.SoftmaxRegression(random_state=1).fit(X, y).predict_proba(CORNERS), 0.5, atol=0.03)


def test_many_labels_start_from_one_label():
    X = np.random.default_rng(0).normal(size=(600, 2))
    labels = pd.DataFrame({"xor": X.prod(axis=1) > 0, "right": X[:, 0] > 0})
    first = hb.NeuralClassifier(hidden=6, method="last_layer", random_state=1).fit(X[:400], labels["xor"][:400])
    second = hb.NeuralClassifier(hidden=6, method="last_layer", start_from=first, random_state=1).fit(
        X[:400], labels[:400]
    )
    assert (
        second.classes_.tolist() == ["xor", "right"]
        and (second.predict(X[400:]) == labels[400:]).mean(axis=None) > 0.93
    )
    np.testing.assert_allclose(
        first._fit.first_layer_for(second._fit.encoding, second.hidden), first._fit.draws.input[0]
    )
    with pytest.raises(hb.OptionError, match="start_from"):
        hb.NeuralClassifier(hidden=5, start_from=first).fit(X, labels)
