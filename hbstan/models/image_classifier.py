"""A convolutional classifier, for one label, many labels or a label per pixel."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan.aliases import Label, PerLabel, Seed, Table
from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError
from hbstan.models.base import result
from hbstan.models.classifier import Classifier
from hbstan.networks.images.fit import ImageFit
from hbstan.networks.images.fitting import UNSUITABLE_START, BodyOptions, fit_images
from hbstan.networks.images.head import FROZEN_SCALE, TEMPERATURE, TRAINED_SCALE
from hbstan.priors import described
from hbstan.reports import image_plots, plot_sets
from hbstan.reports.findings import Findings
from hbstan.reports.findings.classifiers import of_classifier
from hbstan.reports.plot_sets import Plots
from hbstan.saving.codec import Named
from hbstan.tables import frames

type Images = Any  # whatever NumPy reads as (images, height, width) or (images, height, width, channels)


class ImageClassifier(Classifier[ImageFit]):
    """A convolutional body under a Bayesian last layer, calibrated on held-out images. It needs the extra `images`.

    Parameters
    ----------
    body
        Your own `torch.nn.Module`, such as a pretrained network, which stays frozen. It gets the pixels as they are, in
        floats of (images, channels, height, width), and returns (images, features) or maps of them.
    start_from
        A fitted `ImageClassifier`, for any task, whose body starts this fit.
    epochs
        Passes over the images; by default, more for fewer images. With `start_from`, 0 keeps its body frozen.
    downsample
        How many times smaller the body sees the images. By default, whole images are shrunk to about 64 x 64 for the
        default body, and are otherwise left as they are.
    n_chains, n_draws, random_state
        Chains, draws of the last layer over all chains, and the seed.

    Attributes
    ----------
    classes_
        The classes, in the order of `predict_proba`'s last axis.
    class_prior_
        Their proportions in training.
    held_out_
        The `scores`, `reliability` and `confusion` of held-out predictions.
    least_certain_
        The held-out images that it was least sure of, by their positions.
    many_labels_
        Whether `y` had a 0/1 column per label.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> model = hb.ImageClassifier(random_state=1).fit(digits.images[5:], digits.target[5:])  # doctest: +SKIP
    >>> model.predict(digits.images[:5]).tolist()  # doctest: +SKIP
    [0, 1, 2, 3, 4]
    """

    _fit_type = ImageFit

    def __init__(
        self,
        *,
        body: object = None,
        start_from: ImageClassifier | None = None,
        epochs: int | None = None,
        downsample: int | None = None,
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.body = body
        self.start_from = start_from
        self.epochs = epochs
        self.downsample = downsample
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.two_d_array = inputs.string = inputs.sparse = inputs.allow_nan = False
        inputs.three_d_array = tags.classifier_tags.multi_label = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """Cloning would otherwise unfit `start_from`."""
        return type(self)(**self._options())

    def fit(self, X: Images, y: Table, *, unlabelled: Label = None) -> Self:
        """Train the body, then find the last layer's posterior. A fifth of the images are held out of the body.

        Parameters
        ----------
        X
            (images, height, width) or (images, height, width, channels), in any units.
        y
            (images,) of labels, (images, labels) of 0 and 1, or (images, height, width) of each pixel's label.
        unlabelled
            The value in `y` of pixels that have no label, such as -1 or 255.

        Returns
        -------
        self
            This model, fitted.
        """
        other = self.start_from
        if other is not None and (not isinstance(other, ImageClassifier) or other._fitted is None):
            raise OptionError(UNSUITABLE_START)
        options = BodyOptions(self.body, None if other is None else other._fit.body, self.epochs, self.downsample)
        return self._keep(fit_images(X, y, unlabelled, options, self._settings()))

    def with_body(self, body: object) -> Self:
        """A loaded model with your own body again, which a saved file does not hold.

        Parameters
        ----------
        body
            The module that it was fitted with. One that gives other features is refused.

        Returns
        -------
        ImageClassifier
            A copy that can predict.
        """
        if self._fit.body.weights is not None:
            raise OptionError("This model has the default body, which it holds already.")
        model = copy.copy(self)
        model.body, model._fitted = body, replace(self._fit, body=self._fit.body.with_own(body))
        return model

    @result
    def predict_log_proba(self, X: Images, *, class_prior: PerLabel | None = None) -> Array:
        """The logarithm of `predict_proba`.

        Parameters
        ----------
        X
            Images like those in training. To label pixels, they may be of any size.
        class_prior
            The classes' proportions in deployment, where they differ from training's.

        Returns
        -------
        ndarray
            (images, classes) or (images, height, width, classes).
        """
        return self._fit.log_proba_as_images(X, class_prior)

    @result
    def predict_proba(self, X: Images, *, class_prior: PerLabel | None = None) -> Array:
        """Posterior predictive probabilities.

        Parameters
        ----------
        X
            Images like those in training. To label pixels, they may be of any size.
        class_prior
            The classes' proportions in deployment, where they differ from training's.

        Returns
        -------
        ndarray
            (images, classes) or (images, height, width, classes).
        """
        return np.exp(self.predict_log_proba(X, class_prior=class_prior))

    @result
    def predict(self, X: Images, *, class_prior: PerLabel | None = None) -> Array:
        """The most probable class of each image or pixel or, with many labels, 0 or 1 for each.

        Parameters
        ----------
        X
            Images like those in training. To label pixels, they may be of any size.
        class_prior
            The classes' proportions in deployment, where they differ from training's.

        Returns
        -------
        ndarray
            Shaped as `y` was.
        """
        log_proba = self.predict_log_proba(X, class_prior=class_prior)
        return (log_proba > np.log(0.5)).astype(int) if self.many_labels_ else self.classes_[log_proba.argmax(axis=-1)]

    def score(self, X: Images, y: Table, *, unlabelled: Label = None) -> float:  # type: ignore[override]
        """The share of images or of labelled pixels that are predicted rightly. Many labels must all be right.

        Parameters
        ----------
        X, y, unlabelled
            As for `fit`.

        Returns
        -------
        float
            From 0 to 1.
        """
        predicted, y = self.predict(X), frames.to_pandas(y)
        if self.many_labels_ and isinstance(y, pd.DataFrame) and set(y.columns) == set(self.classes_):
            y = y[self.classes_]
        if np.shape(y) != predicted.shape:
            raise DataError(f"y has shape {np.shape(y)}, but the predictions have {predicted.shape}.")
        is_right = predicted == np.asarray(y)
        if self.many_labels_:
            return float(is_right.all(axis=1).mean())
        return float(is_right.ravel()[~pd.Index(np.ravel(y)).isin([unlabelled])].mean())

    @result
    def predict_interval(self, X: Images, *, interval: float = 0.95) -> pd.DataFrame:
        """Intervals on the probabilities, with columns (`mean`, `lower` or `upper`; class), given the body.

        Parameters
        ----------
        X
            Images like those in training.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per image, or per (image, row, column).
        """
        return super().predict_interval(X, interval=interval)

    @result
    def decide(
        self,
        X: Images,
        costs: Table,
        *,
        all_actions: bool = False,
        class_prior: PerLabel | None = None,
        plug_in: bool = False,
    ) -> pd.DataFrame:
        """The `action` with the least `expected_cost`; see `hbstan.decide`.

        Parameters
        ----------
        X
            Images like those in training.
        costs
            Actions x true classes: labelled, or an array in the order of `classes_`.
        all_actions
            Add every action's expected cost.
        class_prior
            The classes' proportions in deployment, where they differ from training's.
        plug_in
            Use the last layer's mean in place of its posterior, for comparison.

        Returns
        -------
        DataFrame
            A row per image, or per (image, row, column).
        """
        return super().decide(X, costs, all_actions=all_actions, class_prior=class_prior, plug_in=plug_in)

    @result
    def summary(self) -> pd.DataFrame:
        """How well each class was found in the held-out images.

        Returns
        -------
        DataFrame
            A row per class: its `cases`, the share of them found (`recall`), the share of its predictions that were
            right (`precision`) and, for pixels, its intersection over union (`IoU`).
        """
        return self._fit.by_class.copy()

    @property
    def many_labels_(self) -> bool:
        return self._fit.many_labels

    @property
    def least_certain_(self) -> pd.DataFrame:
        return self._fit.least_certain.copy()

    def _stored(self) -> Named:
        stored = super()._stored()
        stored.fields["options"]["body"] = None
        return stored

    def _priors(self) -> dict[str, str]:
        expected = FROZEN_SCALE if self.body is not None or self.epochs == 0 else TRAINED_SCALE
        scale = expected if self._fitted is None else self._fit.scale
        return {
            "last layer": f"Normal(0, {scale:g} / sqrt(the features' summed variances))",
            "temperature": described(TEMPERATURE),
        }

    def _findings(self) -> Findings:
        limit = "Its intervals leave out the uncertainty of the network's body, so they are too narrow."
        return of_classifier(self._fit, [limit], next(iter(self._plots())))

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"Each class, in held-out images": self.summary(), "The least certain images": self.least_certain_}

    def _plots(self) -> Plots:
        drawn = plot_sets.of_held_out(self._fit)
        can_draw = self.training_data_ is not None and (self._fit.body.can_run or not self._fit.body.per_pixel)
        return {"least_certain": self._draw_least_certain, **drawn} if can_draw else drawn

    def _draw_least_certain(self, ax: Any) -> Any:
        assert self.training_data_ is not None
        images = self.training_data_["X"][self.least_certain_.index]
        if not self._fit.body.per_pixel:
            return image_plots.least_certain(images, self.least_certain_, ax=ax)
        shown = images[: image_plots.ACROSS]
        chances = (self.predict_proba(image[None])[0] for image in shown)
        return image_plots.pixel_labels(shown, chances, self.classes_.tolist(), ax=ax)
