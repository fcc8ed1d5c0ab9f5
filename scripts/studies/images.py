"""Three last layers on one body, for the study of digits and its benchmark. This needs the extra `images`."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import log_loss

from hbstan.mcmc.sampling import Settings
from hbstan.networks.images.fitting import BodyOptions, fit_head, fitted_body
from hbstan.networks.images.targets import Targets, folds_of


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
