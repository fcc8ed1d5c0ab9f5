"""Fit a classifier of images: the body, the last layer, its temperature, and the verdict."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, evenly
from hbstan.classification.logits import link
from hbstan.errors import DataError, OptionError, check_whole
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings
from hbstan.networks.images import head
from hbstan.networks.images.body import Body, require_torch
from hbstan.networks.images.checks import Checked
from hbstan.networks.images.fit import ImageFit
from hbstan.networks.images.pixels import checked_images, moments
from hbstan.networks.images.targets import FOLDS, Sample, Targets, folds_of

UNSUITABLE_START = "start_from needs a fitted ImageClassifier that has the default body. For your own, pass body=."
MOST_SEEN_PIXELS = 1024**2
_TRIAL_DRAWS = 64  # in a chain
_PROBES = 10


@dataclass(frozen=True)
class BodyOptions:
    own: Any = None
    start: Body | None = None
    epochs: int | None = None
    downsample: int | None = None

    @property
    def is_frozen(self) -> bool:
        return self.own is not None or self.epochs == 0

    def check(self, images: Array, per_pixel: bool) -> None:
        if self.epochs is not None:
            check_whole("epochs", self.epochs, 0 if self.start else 1)
        if self.downsample is not None:
            check_whole("downsample", self.downsample)
        if self.own is not None and (self.start or self.epochs is not None):
            raise OptionError("A body= is frozen, so start_from and epochs do not apply to it. Leave them out.")
        seen = images[0, ..., 0].size / self.factor_for(images, per_pixel) ** 2
        if self.own is None and not per_pixel and seen > MOST_SEEN_PIXELS:
            raise OptionError(
                f"The body would see {seen:,.0f} pixels an image; the limit is {MOST_SEEN_PIXELS:,}. Raise downsample."
            )
        if self.start is None:
            return
        if self.start.weights is None:
            raise OptionError(UNSUITABLE_START)
        if self.epochs == 0 and per_pixel and not self.start.per_pixel:
            raise OptionError("A body for whole images needs training before it can label pixels. Leave epochs out.")
        if images.shape[3] != self.start.shape[2]:
            raise DataError(f"These images have {images.shape[3]} channels; start_from's had {self.start.shape[2]}.")

    def factor_for(self, images: Array, per_pixel: bool) -> int:
        if self.downsample is not None:
            return int(self.downsample)
        if self.start and (self.start.shape, self.start.per_pixel) == (images.shape[1:], per_pixel):
            return self.start.downsample
        if self.own is not None or per_pixel:
            return 1
        return max(round(math.sqrt(images[0, ..., 0].size) / budgets.IMAGE_SIDE), 1)


def fit_images(X: Any, y: Any, unlabelled: Any, options: BodyOptions, settings: Settings) -> ImageFit:
    require_torch()
    images = checked_images(X)
    targets = Targets.of(y, images, unlabelled)
    options.check(images, targets.task == "pixels")
    folds = folds_of(images, targets, settings.rng(30))
    body = fitted_body(images, targets, folds, options, settings)[0]
    fit = fit_head(images, targets, folds, body, options.is_frozen, settings)
    if options.start:
        note = "If start_from was trained on any of these images, the held-out scores flatter this fit."
        fit = replace(fit, run=fit.run.with_note(note))
    return replace(fit, training_data={"X": images, "y": y if isinstance(y, pd.DataFrame) else np.asarray(y)})


def fitted_body(
    images: Array, targets: Targets, folds: Array, options: BodyOptions, settings: Settings
) -> tuple[Body, Array | None]:
    """Trained without fold 0; and the plain last layer that it was trained under, if it is the default body."""
    from hbstan.networks.images import training

    per_pixel, (centre, spread) = targets.task == "pixels", moments(images)
    spread = np.where(spread > 0, spread, 1)
    body = Body(images.shape[1:], per_pixel, options.factor_for(images, per_pixel), centre, spread, None)
    if options.own is not None:
        return body.with_own(options.own), None
    start = {}
    if options.start is not None:
        options.start.check_units(images)
        body, start = (
            replace(body, centre=options.start.centre, spread=options.start.spread),
            options.start.weights or {},
        )
    lessons = training.Lessons(images, targets, np.flatnonzero(folds > 0), body.downsample, settings.rng(31))
    weights, plain = training.trained(lessons, body.centre, body.spread, start, options.epochs)
    return replace(body, weights=weights), plain


def fit_head(
    images: Array, targets: Targets, folds: Array, body: Body, is_frozen: bool, settings: Settings
) -> ImageFit:
    many_labels, classes = targets.task == "many labels", pd.Index(targets.classes, name="class")
    base_rate = targets.counts.sum(axis=0) / (len(images) if many_labels else targets.counts.sum())
    base, scale = head.base_logits(base_rate, many_labels), head.FROZEN_SCALE if is_frozen else head.TRAINED_SCALE
    fitted, held = _samples(targets, folds, is_frozen, settings.rng(32))
    features, held_features = _features(body, images, fitted, held)

    logits: Array = np.empty((*held.truth.shape, min(budgets.FEW_PREDICTIVE_DRAWS, settings.total)), np.float32)
    for fold in np.unique(folds[held.image]):
        seen, unseen = folds[fitted.image] != fold, folds[held.image] == fold
        brief = replace(settings, draws=min(settings.draws, _TRIAL_DRAWS))
        coef = head.posterior(features[seen], fitted.taken(seen), many_labels, scale, brief)[0]
        logits[unseen] = head.logits_of(held_features[unseen], head.some_draws(coef, logits.shape[2]))
    trial = head.Trial(held, logits, base, many_labels)
    checked = Checked(targets.task, held, trial.honest_chances(), base_rate, classes)

    coef, run = head.posterior(features, fitted, many_labels, scale, settings)
    temperature = settings.rng(33).lognormal(*trial.log_temperature(), len(coef))
    coef = head.tempered(coef, base, temperature)
    probes = link(head.logits_of(features[evenly(len(features), _PROBES)], coef), many_labels)
    return ImageFit(
        run=_verdict(run, checked, body, targets, fitted),
        settings=settings,
        features=[],
        classes=targets.classes,
        class_prior=base_rate,
        held_out=checked.held_out(),
        task=targets.task,
        n_images=int((folds >= 0).sum()),
        body=body,
        coef=coef,
        scale=scale,
        temperature=temperature,
        prediction=probes.transpose(2, 0, 1),
        by_class=checked.by_class(),
        least_certain=checked.least_certain(),
    )


def _samples(targets: Targets, folds: Array, is_frozen: bool, rng: np.random.Generator) -> tuple[Sample, Sample]:
    """The units that the last layer is fitted to, and those that it is checked on."""
    labelled, classes = np.flatnonzero(folds >= 0), len(targets.classes)
    # A frozen body has seen no fold, so any of them can be held out.
    held_folds = min(math.ceil(FOLDS * budgets.ENOUGH_HELD_OUT_IMAGES / len(labelled)), FOLDS) if is_frozen else 1
    held = labelled[folds[labelled] < held_folds]
    if len(held) < 2:
        raise DataError("Nearly every image has a class of its own, so none can be held out. Label more of each class.")
    checked = budgets.CHECKED_PIXELS.count_for(classes) if targets.task == "pixels" else len(held)
    return targets.sample(labelled, budgets.LAST_LAYER_UNITS.count_for(classes), rng), targets.sample(
        held, checked, rng
    )


def _features(body: Body, images: Array, *samples: Sample) -> list[Array]:
    """Of each sample, with one pass over any image that they share."""
    wanted = np.vstack([np.column_stack([sample.image, sample.pixel]) for sample in samples])
    units, position = np.unique(wanted, axis=0, return_inverse=True)
    features = np.vstack(list(body.features(images, units)))[position]
    return np.split(features, np.cumsum([len(sample.image) for sample in samples[:-1]]))


def _verdict(run: Run, checked: Checked, body: Body, targets: Targets, fitted: Sample) -> Run:
    notes = [
        checked.note(),
        "Intervals cover the last layer and its temperature. They leave out the uncertainty of the body"
        + (", and that neighbouring pixels err together" if body.per_pixel else "")
        + ", so they are too narrow, and they need not widen for images unlike those in training.",
    ]
    if (fitted.weight > 1).any():
        units = "pixels" if body.per_pixel else "images"
        notes.append(f"The last layer was fitted to a sample of {len(fitted.image):,} {units}, drawn class by class.")
    if body.downsample > 1:
        notes.append(f"The body sees the images {body.downsample} times smaller. For finer detail, lower downsample=.")
    if unchecked := targets.classes[~checked.sample.truth.any(axis=0)].tolist():
        notes.append(f"No held-out image has the classes {unchecked[:10]}, so the checks say nothing about them.")
    run = run.with_problems(checked.problems())
    return Run(replace(run.diagnostics, notes=[*notes, *run.diagnostics.notes]), run.stats)
