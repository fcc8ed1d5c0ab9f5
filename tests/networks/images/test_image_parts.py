"""What needs no PyTorch: input, sampling, the temperature, the verdict, and a saved model."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fitted import SAVED
from scipy.special import softmax
from scipy.stats import norm
from sklearn.metrics import jaccard_score, precision_score, recall_score

import hbstan as hb
from hbstan.networks.images import head
from hbstan.networks.images.checks import Checked
from hbstan.networks.images.pixels import checked_images, moments, shrunk
from hbstan.networks.images.targets import NEVER_HELD_OUT, Sample, Targets, folds_of

IMAGES = np.random.default_rng(0).random((20, 5, 7, 3))


def changed(values, place, value):
    values = values.copy()
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES.reshape(20, -1), r"shape \(20, 105\).*Reshape"),
        (IMAGES[:0], r"shape \(0, 5, 7, 3\)"),
        (np.zeros((20, 3, 32, 32)), "32 channels.*moveaxis"),
        ([IMAGES[0], IMAGES[1], IMAGES[2, :4]], r"Image 2 has shape \(4, 7, 3\).*Resize"),
        (IMAGES.astype(str), "not real numbers"),
        (changed(IMAGES, (17, 3, 2, 1), np.nan), "Image 17 has nan at row 3, column 2"),
        (changed(IMAGES.astype(np.float16), (4, 0, 6, 0), -np.inf), "Image 4 has -inf at row 0, column 6"),
        (changed(IMAGES, (0, 0, 0, 0), 1e300), "has 1e.300"),
        (np.broadcast_to(0.0, (20, 5000, 5000)), "5,000 x 5,000 are past the limit"),
        (np.broadcast_to(0.0, (10**7, 28, 28)), "10,000,000 images .* past the limit"),
    ],
)
def test_bad_images(images, message):
    with pytest.raises(hb.DataError, match=message):
        checked_images(images)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.arange(19) % 2, r"shape \(19,\).*\(20, 5, 7\) for a label per pixel"),
        (np.zeros((20, 7, 5)), r"shape \(20, 7, 5\)"),
        ([[0, 1]] * 19 + [[0]], "rows of y differ"),
        (np.zeros(20), "only one class"),
        (np.linspace(0, 1, 20), "is not a class"),
        ([None] + ["a"] * 19, "is not a label"),
        (np.arange(40).reshape(20, 2) % 3, "is not 0 or 1"),
        (IMAGES[:, 0, 0], "must be 0 or 1"),
        (IMAGES[..., 0], "classes, not shades"),
        (np.where(IMAGES[..., 0] > 0.5, 0.5, 1), "is not a class"),
        (np.where(IMAGES[..., 0] > 0.5, np.nan, 1), "unlabelled=np.nan"),
        (np.ones((20, 5, 7), int), r"classes \[1\]"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(hb.DataError, match=message):
        Targets.of(y, IMAGES, None)


@pytest.mark.parametrize("labels", [[255, 3, 7], np.uint8([255, 3, 7]), [np.nan, 0, 1], ["?", "lake", "wood"]])
def test_unlabelled_pixels_are_no_class(labels):
    codes = (IMAGES[..., 0] * 3).astype(int)
    targets = Targets.of(np.array(labels)[codes], IMAGES, labels[0])
    assert targets.classes.tolist() == list(labels[1:])
    np.testing.assert_array_equal(targets.values, codes - 1)


def test_likely_slips_in_y_get_a_warning():
    with pytest.warns(hb.DataWarning, match="argmax"):
        Targets.of(np.eye(2)[np.arange(20) % 2], IMAGES, None)
    with pytest.warns(hb.DataWarning, match="unlabelled=-1"):
        Targets.of((IMAGES[..., 0] * 3).astype(int) - 1, IMAGES, None)
    assert Targets.of((IMAGES[..., 0] > 0.5) * 255, IMAGES, None).classes.tolist() == [0, 255]


def test_shrinking_and_moments():
    small = shrunk(IMAGES, 3)
    assert small.shape == (20, 2, 3, 3)
    np.testing.assert_allclose(small[:, 0, 1], IMAGES[:, :3, 3:6].mean(axis=(1, 2)), rtol=1e-6)
    np.testing.assert_allclose(small[:, 1, 2], IMAGES[:, 3:, 6:].mean(axis=(1, 2)), rtol=1e-6)
    assert (shrunk(np.full((1, 4, 4, 1), 255, np.uint8), 2) == 255).all()
    np.testing.assert_allclose(moments(IMAGES), [IMAGES.mean(axis=(0, 1, 2)), IMAGES.std(axis=(0, 1, 2))])


def test_folds_keep_copies_together_and_every_class_in_training():
    images, y = np.concatenate([IMAGES, IMAGES[:10]]), np.array([0] * 10 + [1] * 9 + [2] + [0] * 10)
    folds = folds_of(images, Targets.of(y, images, None), np.random.default_rng(0))
    assert (folds[:10] == folds[20:]).all() and np.bincount(folds[:10]).tolist() == [2] * 5
    assert folds[19] == NEVER_HELD_OUT
    with pytest.raises(hb.DataError, match="9 distinct labelled images"):
        folds_of(images[np.arange(30) % 9], Targets.of(y, images, None), np.random.default_rng(0))


def test_a_sample_keeps_rare_pixels_and_its_weights_restore_the_rest():
    rng = np.random.default_rng(0)
    y = rng.choice([-1, 0, 1, 2], (40, 50, 50), p=[0.2, 0.7, 0.098, 0.002])
    sample = Targets.of(y, y[..., None], -1).sample(np.arange(10, 40), 3000, rng)
    totals = np.bincount(y[10:].ravel() + 1)[1:]
    np.testing.assert_array_equal(y.reshape(40, -1)[sample.image, sample.pixel], sample.truth.argmax(axis=1))
    assert sample.truth[:, 2].sum() == totals[2] and abs(len(sample.image) - 3000) < 4 * 3000**0.5
    np.testing.assert_allclose(sample.weight @ sample.truth, totals, rtol=4 / 1400**0.5)


def simulated(count, sharpness=2.0):
    """Logits of three classes, and labels that follow them."""
    rng = np.random.default_rng(0)
    logits = sharpness * rng.normal(size=(count, 3))
    truth = rng.multinomial(1, softmax(logits, axis=1)).astype(float)
    return logits, Sample(np.arange(count), np.zeros(count, int), truth, np.ones(count))


def test_the_temperatures_posterior_matches_quadrature():
    logits, sample = simulated(500)
    mode, sd = head.Trial(sample, 0.6 * logits[..., None], np.zeros(3), False).log_temperature()
    grid = np.linspace(-1.5, 0.5, 801)
    density = [np.log(softmax(0.6 * logits / np.exp(at), axis=1)[sample.truth > 0]).sum() for at in grid]
    weight = softmax(density + norm.logpdf(grid, -0.4, 0.5))
    assert abs(mode - weight @ grid) < 0.1 * sd and abs(mode - np.log(0.6)) < 4 * sd
    assert sd == pytest.approx((weight @ (grid - weight @ grid) ** 2) ** 0.5, rel=0.05)


def test_tempered_draws_predict_what_the_trial_scored():
    features, sample = simulated(50)
    coef, base = np.random.default_rng(1).normal(1, 1, (8, 4, 3)), np.log([0.7, 0.2, 0.1])
    scored = head.Trial(sample, head.logits_of(features, coef), base, False).chances(np.log(0.5))
    draws = head.tempered(coef, base, np.full(8, 0.5))
    np.testing.assert_allclose(scored, softmax(draws[:, :1] + features @ draws[:, 1:], axis=2).mean(axis=0))
    np.testing.assert_allclose(draws.std(axis=0), coef.std(axis=0))


def checked(sample, chance, task="one label"):
    return Checked(task, sample, chance, np.full(3, 1 / 3), pd.Index(list("abc")))


@pytest.mark.parametrize(
    ("count", "factor", "fault"),
    [
        (2000, 1, None),
        (2000, 2, "not calibrated"),
        (2000, 0.5, "not calibrated"),
        (2000, -0.1, "clearly better"),
        (9, 1, "cannot check"),
    ],
)
def test_the_verdict_can_fail(count, factor, fault):
    logits, sample = simulated(count)
    problems = checked(sample, softmax(factor * logits, axis=1)).problems()
    assert [fault in problem for problem in problems] == [True] * bool(fault)


def test_repeating_pixels_adds_no_evidence():
    logits, sample = simulated(60)
    chance, repeats = softmax(logits, axis=1), np.arange(60).repeat(200)
    once, often = checked(sample, chance, "pixels"), checked(sample.taken(repeats), chance[repeats], "pixels")
    assert once.note() == often.note() and not often.problems()


def test_scores_by_class_match_scikit_learn():
    logits, sample = simulated(300)
    sample.weight[:] = np.random.default_rng(2).uniform(1, 9, 300)
    table = checked(sample, softmax(logits, axis=1), "pixels").by_class()
    for name, score in {"recall": recall_score, "precision": precision_score, "IoU": jaccard_score}.items():
        expected = score(sample.truth.argmax(axis=1), logits.argmax(axis=1), average=None, sample_weight=sample.weight)
        np.testing.assert_allclose(table[name], expected)


def test_without_pytorch_a_saved_model_opens_and_the_rest_says_how_to_install_it():
    program = f"""
import sys, warnings
import numpy as np, hbstan as hb
warnings.simplefilter("ignore")
model = hb.load({str(SAVED / "images-v2.hbstan")!r})
print(len(model.summary()), "torch" in sys.modules)
sys.modules["torch"] = None
for attempt in (model.predict, lambda images: hb.ImageClassifier().fit(images, np.arange(20) % 2)):
    try:
        attempt(np.ones((20, 8, 8)))
    except hb.OptionError as error:
        print(error)
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.startswith("3 False") and output.count('pip install ".[images]"') == 2


@pytest.mark.filterwarnings("ignore::hbstan.ConvergenceWarning")  # the saved chains are short
def test_the_command_line_sends_images_to_python(cli, file):
    status, _, err = cli("predict", SAVED / "images-v2.hbstan", file("a,b\n1,2\n"))
    assert status == 1 and "takes images" in err and "hbstan.load" in err
