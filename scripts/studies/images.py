"""Case studies of images. All but `svm` need the extra `images`."""

import warnings

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.metrics import jaccard_score, log_loss
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.svm import LinearSVC
from studies.page import COLOURS, Page
from studies.scenes import SHAPES, scenes, shapes_in

import hbstan as hb
from hbstan.mcmc.sampling import Settings
from hbstan.networks.images.fitting import BodyOptions, fit_head, fitted_body
from hbstan.networks.images.targets import Targets, folds_of
from hbstan.reports import image_plots


def last_layers(x: np.ndarray, y: np.ndarray, test: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Probabilities for `test` from three last layers on one body, by the steps of `ImageClassifier.fit`."""
    images, settings = x[..., None], Settings.of(4, 4000, seed)
    targets = Targets.of(y, images, None)
    folds = folds_of(images, targets, settings.rng(30))
    body, plain = fitted_body(images, targets, folds, BodyOptions(), settings)
    fit = fit_head(images, targets, folds, body, False, settings)
    held, logits = (
        plain[0] + np.vstack(list(body.features(each)), dtype=float) @ plain[1:]
        for each in (images[folds == 0], test[..., None])
    )
    temperature = minimize_scalar(lambda t: log_loss(y[folds == 0], softmax(held / t, axis=1)), bounds=(0.2, 5)).x
    return {
        "plain last layer": softmax(logits, axis=1),
        "temperature scaling": softmax(logits / temperature, axis=1),
        "ImageClassifier": np.exp(fit.predicted(test).to_numpy()),
    }


def scores(chance: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """The calibration error is the mean gap between confidence and accuracy, over 15 bands of confidence."""
    sure, right = chance.max(axis=1), chance.argmax(axis=1) == truth
    gaps = np.bincount((sure * 15).astype(int).clip(max=14), sure - right)
    return {
        "accuracy": right.mean(),
        "log loss": log_loss(truth, chance),
        "calibration error": np.abs(gaps).sum() / len(truth),
    }


def image_digits(page: Page) -> None:
    """Reading digits from 300 examples.

    A convolutional body learns from 300 of scikit-learn's 8 x 8 digits, and is tested on the other 1,497. Three last
    layers share that body: the plain one that it was trained under, the same with a temperature from the held-out
    images, and `ImageClassifier`'s. The calibration error is the mean gap between confidence and accuracy.
    """
    digits = load_digits()
    x, test, y, truth = train_test_split(digits.images, digits.target, train_size=300, random_state=0)
    chances = last_layers(x, y, test, seed=1)
    chance = chances["ImageClassifier"]
    table = pd.DataFrame({"confidence": chance.max(axis=1), "predicted": chance.argmax(axis=1), "label": truth})
    doubtful = table.nsmallest(12, "confidence")
    ax = image_plots.least_certain(test[doubtful.index, ..., None], doubtful)
    ax.set_xlabel("The test images that it was least sure of")
    page.figure("The twelve least certain digits", ax)
    page.table("On the test images:", pd.DataFrame({name: scores(each, truth) for name, each in chances.items()}).T)


def pixel_labels(page: Page) -> None:
    """Labelling every pixel, and knowing where it is wrong.

    Each generated scene of 48 x 48 holds two to four overlapping shapes in random colours, under noise. The model
    learns from 300 scenes and is tested on 200 more. IoU is the intersection of a class's true and predicted pixels
    over their union. Doubt is one minus the probability of the predicted class.
    """
    (x, y), (test, truth) = scenes(300, seed=0), scenes(200, seed=1)
    chance = hb.ImageClassifier(random_state=1).fit(x, y).predict_proba(test)
    page.figure("Scenes, their predicted labels, and doubt", image_plots.pixel_labels(test, chance, SHAPES))
    predicted = chance.argmax(axis=3).ravel()
    overlap = pd.Series(jaccard_score(truth.ravel(), predicted, average=None), SHAPES)
    page.table("On the test scenes:", pd.DataFrame([{**overlap, "mean": overlap.mean()}], ["IoU"]))
    pixels = pd.DataFrame({"doubt": 1 - chance.max(axis=3).ravel(), "wrong": predicted != truth.ravel()})
    bands = pixels.groupby(pd.cut(pixels["doubt"], [0, 0.01, 0.1, 0.3, 1], right=False))
    table = bands.agg(pixels=("wrong", "size"), expected=("doubt", "mean"), observed=("wrong", "mean"))
    page.table("The share of pixels that are wrong, by doubt:", table.rename(index=str))


def shared_body(page: Page) -> None:
    """A body trained on many labels helps a small task.

    One model learns which of four shapes are in each of 1,000 generated scenes. A second must name the only shape in a
    scene, from 20 examples: alone, or with `start_from=` the first, its body trained further or frozen (`epochs=0`).
    So few examples leave too few held-out images for a trained body's checks, so only the frozen fits can pass them.
    """

    def single(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        images, masks = scenes(count, seed, side=24, most=1, fewest=1)
        return images, masks.max(axis=(1, 2))

    images, masks = scenes(1000, seed=10, side=24, most=2, fewest=1)
    many, test = hb.ImageClassifier(random_state=1).fit(images, shapes_in(masks)), single(1000, 11)
    ways = {"alone": {}, "trained further": {"start_from": many}, "frozen": {"start_from": many, "epochs": 0}}
    rows = {}
    with warnings.catch_warnings(action="ignore", category=hb.ConvergenceWarning):
        for seed in (12, 13):
            fits = {name: hb.ImageClassifier(random_state=1, **options) for name, options in ways.items()}
            rows[f"sample {seed - 11}"] = {name: fit.fit(*single(20, seed)).score(*test) for name, fit in fits.items()}
    ax = pd.DataFrame(rows).plot.barh(figsize=(6, 2.6), color=COLOURS, xlim=(0, 1), xlabel="Accuracy")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    page.figure("Accuracy with and without the first model's body", ax)
    page.table("Accuracy on 1,000 new scenes:", pd.DataFrame(rows).T)


def _prices() -> dict[str, np.ndarray]:
    """Actions x true digits. An eleventh action is to ask a person."""
    errors = 1 - np.eye(10)
    return {
        "each error costs 1": errors,
        "missing an 8 costs 20": errors * np.where(np.arange(10) == 8, 20, 1),
        "errors cost 10, asking 1": np.vstack([10 * errors, np.ones(10)]),
    }


def svm(page: Page) -> None:
    """Softmax against the multi-class SVM loss.

    Both are linear in the pixels of scikit-learn's digits, and differ in their loss. Crammer and Singer's hinge loss
    asks only that the right class lead by a margin, so it gives a ranking and no probabilities. Where every error costs
    1, the cost is the error rate. Where prices differ, `SoftmaxRegression.decide` weighs them, while the SVM can only
    name its best class, unless a second model is fitted to turn its scores into probabilities (here scikit-learn's
    cross-validated temperature). The SVM's `C` is cross-validated. Each of three splits trains on 300 digits.

    Accuracy is about the same. Under unequal prices softmax costs less than the bare SVM, but the calibrated SVM costs
    least, above all where it may ask: probabilities help only as far as they are calibrated.
    """
    x, y = load_digits(return_X_y=True)
    rows = []
    for seed in range(3):
        train, test, labels, truth = train_test_split(x / 16, y, train_size=300, stratify=y, random_state=seed)
        hinge = LinearSVC(multi_class="crammer_singer", max_iter=100_000, random_state=seed)
        best = GridSearchCV(hinge, {"C": [0.03, 0.1, 0.3, 1, 3]}).fit(train, labels).best_estimator_
        calibrated = CalibratedClassifierCV(best, method="temperature", ensemble=False).fit(train, labels)
        model = hb.SoftmaxRegression(random_state=seed).fit(train, labels)
        for prices, costs in _prices().items():
            actions = {
                "softmax": model.decide(test, costs)["action"],
                "SVM": best.predict(test),
                "calibrated SVM": hb.decide(calibrated.predict_proba(test), costs)["action"],
            }
            rows.append({"prices": prices, **{name: costs[each, truth].mean() for name, each in actions.items()}})
    splits = pd.DataFrame(rows).groupby("prices", sort=False)
    ax = splits.mean().plot.barh(xerr=splits.sem(), color=COLOURS, ax=pyplot.figure(figsize=(6, 3)).subplots())
    ax.set(xlabel="Mean cost of a test digit, with its standard error over the splits", ylabel="")
    ax.invert_yaxis()
    page.figure("Costs under three price lists", ax)
    page.table("Mean cost of a test digit:", splits.mean())


STUDIES = [image_digits, pixel_labels, shared_body, svm]
