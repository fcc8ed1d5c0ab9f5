"""Fits that need PyTorch, which .ci/images installs."""

import doctest
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fitted import CASES, NEEDS_TORCH
from matplotlib import pyplot
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import jaccard_score, log_loss, roc_auc_score
from studies import images as studies
from studies.scenes import scenes, shapes_in

import hbstan as hb
from hbstan.networks.images import head
from hbstan.networks.images.targets import Sample

torch = pytest.importorskip("torch", reason=NEEDS_TORCH)
nn = torch.nn
X, Y = load_digits().images, load_digits().target
PAGE = Path(__file__).parents[3] / "docs" / "image-classifier.md"


@pytest.fixture(scope="module")
def digits():
    return hb.ImageClassifier(random_state=1).fit(X[:1000:2], Y[:1000:2])


def blobs(count, seed, shape=(21, 26)):
    """A bright rectangle in noise, and its mask."""
    rng, masks = np.random.default_rng(seed), np.zeros((count, *shape), int)
    for mask in masks:
        top, left = rng.integers(np.array(shape) - 10)
        mask[top : top + 10, left : left + 10] = 1
    return 3 * masks + rng.normal(size=masks.shape), masks


def test_digits_beat_a_linear_model_and_are_calibrated(digits):
    chance, truth = digits.predict_proba(X[1:1000:2]), Y[1:1000:2]
    linear = LogisticRegression(max_iter=1000).fit(X[:1000:2].reshape(-1, 64), Y[:1000:2])
    assert log_loss(truth, chance) < log_loss(truth, linear.predict_proba(X[1:1000:2].reshape(-1, 64)))
    sure, right = chance.max(axis=1), chance.argmax(axis=1) == truth
    # The temperature came from 100 images, whose error adds to that of these 500.
    assert abs(sure.mean() - right.mean()) < 3 * ((sure * (1 - sure)).mean() * (1 / 100 + 1 / 500)) ** 0.5
    assert digits.score(X[1:1000:2], truth) == right.mean()
    assert "100 held-out images" in repr(digits.diagnostics()) and "of the body" in repr(digits.diagnostics())


def test_intervals_decisions_and_class_priors(digits):
    chance, table = digits.predict_proba(X[-40:]), digits.predict_interval(X[-40:])
    np.testing.assert_allclose(table["mean"], chance)
    assert (table["lower"] < digits.predict_interval(X[-40:], interval=0.5)["lower"]).all(axis=None)
    assert (table["lower"] <= chance).all(axis=None) and (table["upper"].max(axis=1) >= chance.max(axis=1)).all()
    costs = np.vstack([1 - np.eye(10), np.full(10, 0.05)])
    decided = digits.decide(X[-40:], costs)["action"]
    np.testing.assert_array_equal(decided, np.where(chance.max(axis=1) > 0.95, chance.argmax(axis=1), 10))
    odds = chance * np.arange(1, 11) / digits.class_prior_
    shifted = digits.predict_proba(X[-40:], class_prior=np.arange(1, 11))
    np.testing.assert_allclose(shifted, odds / odds.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(digits.predict_proba(X[-1:]), chance[-1:], atol=1e-4)


def test_new_images_must_be_like_the_old(digits):
    with pytest.raises(hb.DataError, match=r"takes images of .* = \(8, 8, 1\)"):
        digits.predict(np.ones((3, 9, 9)))
    with pytest.warns(hb.DataWarning, match="other units"):
        digits.predict(X[:5] / 255)


def test_training_images_are_saved_only_on_request(digits, tmp_path):
    digits.save(tmp_path / "without")
    digits.save(tmp_path / "with", include_data=True)
    assert X[0].tobytes() not in (tmp_path / "without").read_bytes()
    assert len(hb.load(tmp_path / "without")._plots()) == 2 and len(hb.load(tmp_path / "with")._plots()) == 3
    assert all(name.endswith((".npy", ".json")) for name in zipfile.ZipFile(tmp_path / "with").namelist())


def test_many_labels_on_a_frozen_body_from_another_task(digits):
    labels = pd.DataFrame({"odd": Y % 2, "large": Y > 4})
    model = clone(hb.ImageClassifier(start_from=digits, epochs=0, random_state=1))
    model.fit(X[1:400:2], labels[1:400:2])
    assert model.classes_.tolist() == ["odd", "large"] and "200 held-out" in repr(model.diagnostics())
    assert model.score(X[401:1000:2], labels[["large", "odd"]][401:1000:2]) > 0.8
    for name, values in digits._fit.body.weights.items():
        np.testing.assert_array_equal(model._fit.body.weights[name], values)
    with pytest.raises(hb.OptionError, match="many"):
        model.predict(X[:2], class_prior=[1, 1])


@pytest.mark.parametrize("downsample", [1, 2])
def test_pixels_from_scribbles_at_any_size(downsample, tmp_path):
    images, masks = blobs(30, 0)
    scribbles = np.where(np.random.default_rng(1).random(masks.shape) < 0.1, masks, 255)
    scribbles[0] = 255
    model = hb.ImageClassifier(epochs=30, downsample=downsample, random_state=1).fit(images, scribbles, unlabelled=255)
    assert model.classes_.tolist() == [0, 1] and "29 grey images" in model.fitted_to()
    new, truth = blobs(10, 2, (29, 23))
    chance, predicted = model.predict_proba(new), model.predict(new)
    assert jaccard_score(truth.ravel(), predicted.ravel()) > 0.75
    assert roc_auc_score((predicted != truth).ravel(), -chance.max(axis=3).ravel()) > 0.85
    assert model.predict_interval(new[:2]).loc[(1, 20, 3), ("mean", 1)] == pytest.approx(chance[1, 20, 3, 1], abs=1e-4)
    np.testing.assert_array_equal(model.decide(new, 1 - np.eye(2))["action"], predicted.ravel())
    assert "IoU" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_large_colour_images_are_shrunk_and_say_so():
    y = np.arange(50) % 2
    images = np.random.default_rng(0).integers(200, size=(50, 40, 500, 3), dtype=np.uint8)
    images[y == 1, :, :, 0] += 30
    model = hb.ImageClassifier(epochs=10, random_state=1).fit(images, y)
    assert "2 times smaller" in repr(model.diagnostics()) and model.score(images, y) == 1
    with pytest.raises(hb.OptionError, match="Raise downsample"):
        hb.ImageClassifier(downsample=1).fit(np.broadcast_to(1, (50, 2000, 2000)), y)


def test_a_window_has_its_own_labels():
    from hbstan.networks.images.targets import Targets
    from hbstan.networks.images.training import Lessons

    y = np.full((3, 150, 200), -1)
    y[:, 100:110, 20:30], y[:, 5:15, 180:190] = 0, 1
    lessons = Lessons(y[..., None], Targets.of(y, y[..., None], -1), np.arange(3), 1, np.random.default_rng(0))
    pixels, truth = next(iter(lessons))
    assert truth.shape == (8, 64, 64) and (pixels[..., 0] == truth).all() and (truth >= 0).any(axis=(1, 2)).sum() > 5


def test_the_last_layer_matches_quadrature():
    """One feature and two classes leave an intercept and a slope, for a grid."""
    rng = np.random.default_rng(0)
    x = rng.normal(5, 3, 60)
    y = rng.random(60) < expit(0.5 * (x - 4))
    sample = Sample(np.arange(60), np.zeros(60), np.column_stack([~y, y]).astype(float), np.ones(60))
    coef = head.posterior(x[:, None], sample, False, 0.5, hb.ImageClassifier(random_state=1)._settings())[0]
    level, slope = np.meshgrid(np.linspace(-3, 3, 201), np.linspace(-0.5, 1.5, 201))
    logits = level[..., None] + slope[..., None] * (x - x.mean())
    weight = expit(np.where(y, logits, -logits)).prod(axis=2) * np.exp(-((slope * x.std() / 0.5) ** 2) / 4)
    mean = np.average(slope, weights=weight)
    sd, drawn = np.average((slope - mean) ** 2, weights=weight) ** 0.5, coef[:, 1, 1] - coef[:, 1, 0]
    assert abs(drawn.mean() - mean) < 0.15 * sd and drawn.std() == pytest.approx(sd, rel=0.11)  # 3 se at 400 draws


def own_body(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.BatchNorm1d(12), nn.Dropout())


def test_your_own_body_is_left_alone_and_must_be_given_again(tmp_path):
    body = own_body(0)
    model = hb.ImageClassifier(body=body, random_state=1).fit(X[Y < 2], Y[Y < 2])
    assert body.training and body[1].weight.requires_grad and not body[2].running_mean.any()
    model.save(tmp_path / "model")
    loaded = hb.load(tmp_path / "model")
    with pytest.raises(hb.OptionError, match="with_body"):
        loaded.predict(X[:9])
    with pytest.raises(hb.OptionError, match="other features"):
        loaded.with_body(own_body(1))
    np.testing.assert_array_equal(loaded.with_body(own_body(0)).predict_proba(X[:9]), model.predict_proba(X[:9]))
    with pytest.raises(hb.OptionError, match="pass body="):
        hb.ImageClassifier(start_from=model).fit(X, Y)


def test_your_own_coarse_maps_label_pixels():
    images, masks = blobs(12, 0, (20, 30))
    model = hb.ImageClassifier(body=nn.AvgPool2d(2), random_state=1).fit(images, masks)
    assert model.score(*blobs(5, 1, (30, 20))) > 0.96  # a shift of one pixel would cost 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"body": "resnet18"}, "must be a torch.nn.Module"),
        ({"body": nn.Conv2d(3, 4, 3)}, r"failed on a batch .* \(1, 1, 8, 8\)"),
        ({"body": nn.Flatten(0)}, r"returned \(64,\)"),
        ({"body": nn.Threshold(1e9, np.nan)}, "not finite"),
        ({"body": nn.Flatten(), "epochs": 3}, "is frozen"),
        ({"epochs": 0}, "at least 1"),
        ({"downsample": 1.5}, "whole number"),
        ({"start_from": hb.ImageClassifier()}, "needs a fitted"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(hb.OptionError, match=message):
        hb.ImageClassifier(**options).fit(X, Y)


def test_random_labels_fail_and_the_global_generator_is_untouched():
    state = torch.get_rng_state()
    with pytest.warns(hb.ConvergenceWarning, match="clearly better"):
        CASES["images"].unfitted(random_state=1).fit(X[:200], np.random.default_rng(0).integers(2, size=200))
    assert torch.equal(state, torch.get_rng_state())


def test_a_body_trained_on_many_labels_helps_a_small_task():
    def few(count, seed):
        images, masks = scenes(count, seed, side=24, most=1, fewest=1)
        return images, masks.max(axis=(1, 2))

    images, masks = scenes(600, 0, side=24, most=2, fewest=1)
    many = hb.ImageClassifier(epochs=12, random_state=1).fit(images, shapes_in(masks))
    helped = hb.ImageClassifier(start_from=many, epochs=0, random_state=1).fit(*few(20, 1))
    assert helped.score(*few(300, 2)) > 0.85  # guessing gets a quarter


def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```py\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(blocks), {})
    text = hb.ImageClassifier.__doc__.replace("# doctest: +SKIP", "")
    assert doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "images", None, 0)).failed == 0
    pyplot.close("all")


def test_the_three_last_layers_of_the_study_read_digits():
    digits = load_digits()
    chances = studies.last_layers(digits.images[:200], digits.target[:200], digits.images[200:600], seed=1)
    assert [studies.scores(each, digits.target[200:600])["accuracy"] > 0.7 for each in chances.values()] == [True] * 3
