"""Read `y`, whose shape chooses the task, and pick the images and pixels that each step uses."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, blocks, first_rows
from hbstan.classification.encoded import check_labels, class_counts, used_classes
from hbstan.classification.samples import class_codes, class_table
from hbstan.errors import DataError, DataWarning, OptionError, warn
from hbstan.tables import frames, labels

Task = Literal["one label", "many labels", "pixels"]
FOLDS = 5
NEVER_HELD_OUT = 2**30
FEWEST_IMAGES = 10
MOST_LABELLED_PIXELS = 2048**2  # in one image
MOST_PIXEL_CLASSES = 100
MOST_LABELS = 200


@dataclass(frozen=True)
class Sample:
    """Labelled images, or labelled pixels, in the order of their images."""

    image: Array
    pixel: Array  # row * width + column; 0 for a whole image
    truth: Array  # (units, classes) of 0 and 1
    weight: Array  # how many it stands for

    def taken(self, units: Array) -> Sample:
        return Sample(self.image[units], self.pixel[units], self.truth[units], self.weight[units])


@dataclass(frozen=True)
class Targets:
    task: Task
    classes: Array
    values: Array  # (images,) or (images, height, width) of classes' positions, -1 if unlabelled; or (images, labels)

    @staticmethod
    def of(y: Any, images: Array, unlabelled: Any) -> Targets:
        y = frames.to_pandas(y)
        try:
            shape = np.shape(y)
        except ValueError as error:
            raise DataError("The rows of y differ in length. For many labels, give a 0/1 column for each.") from error
        if shape[:1] != images.shape[:1] or (len(shape) > 2 and shape != images.shape[:3]):
            count = len(images)
            raise DataError(
                f"y has shape {shape}. For these images it needs ({count},) for one label each, ({count}, labels) of "
                f"0 and 1 for many, or {images.shape[:3]} for a label per pixel."
            )
        if len(shape) == 3:
            return _of_pixels(np.asarray(y), unlabelled)
        if unlabelled is not None:
            raise OptionError("unlabelled= applies to a label per pixel. Leave out any images that have no label.")
        table = class_table(y)
        return _of_one_label(y) if table is None else _of_many_labels(table)

    @cached_property
    def counts(self) -> Array:
        """(images, classes): how many times each image has each."""
        if self.task == "many labels":
            return self.values
        bins = 1 + len(self.classes)
        return np.array([np.bincount(1 + np.ravel(each), minlength=bins)[1:] for each in self.values])

    def rarest(self) -> Array:
        """The rarest class that each image has, or -1."""
        counts = self.counts
        return np.where(counts.any(axis=1), ((counts > 0) / counts.sum(axis=0, dtype=float)).argmax(axis=1), -1)

    def sample(self, images: Array, size: int, rng: np.random.Generator) -> Sample:
        """At most about `size` labelled units of these images. Rare classes are kept whole, and common ones thinned."""
        is_many = self.task == "many labels"
        strata = (self.rarest() + 1 if is_many else self.values).reshape(len(self.values), -1)
        pieces = [images[block] for block in blocks(len(images), strata.shape[1], budgets.DRAW_CELLS)]
        totals = np.sum([np.bincount(strata[each].ravel() + 1, None, len(self.classes) + 2) for each in pieces], 0)
        # The last chance is that of -1, an unlabelled pixel.
        chance = np.append(np.minimum(_fair_share(totals[1:], size) / totals[1:].clip(1), 1), 0)
        found = []
        for piece in pieces:
            position, pixel = np.nonzero(rng.random((len(piece), strata.shape[1])) < chance[strata[piece]])
            found.append((piece[position], pixel))
        image, pixel = np.hstack(found)
        truth = self.values[image] if is_many else strata[image, pixel][:, None] == np.arange(len(self.classes))
        return Sample(image, pixel, truth.astype(float), 1 / chance[strata[image, pixel]])


def _fair_share(totals: Array, size: int) -> float:
    """The cap on each total at which they sum to `size`."""
    ordered = np.sort(totals)
    return float(((size - (ordered.cumsum() - ordered)) / np.arange(len(ordered), 0, -1)).max())


def _of_one_label(y: Any) -> Targets:
    target, classes = class_counts(y, pd.DataFrame(index=pd.RangeIndex(len(y))))
    used_classes(target, target)  # refuses a single class
    return Targets("one label", classes.to_numpy(), target.argmax(axis=1))


def _of_many_labels(table: pd.DataFrame) -> Targets:
    if table.shape[1] > MOST_LABELS:
        raise DataError(
            f"y has {table.shape[1]:,} columns of labels; the limit is {MOST_LABELS}. Leave out the rarest."
        )
    target, names = class_counts(table, table)
    check_labels(target, names, table.index)
    if (target % 1).any():
        raise DataError(f"y holds {target[target % 1 > 0][0]}, but each of many labels must be 0 or 1.")
    if (target.sum(axis=1) == 1).all():
        warn(
            "Each row of y has a single 1, but its columns are taken as separate labels, whose probabilities need not "
            "sum to 1. If they are the classes of one label, pass each row's class, as from y.argmax(axis=1).",
            DataWarning,
        )
    return Targets("many labels", names.to_numpy(), target.astype(np.float32))


def _of_pixels(y: Array, unlabelled: Any) -> Targets:
    if y[0].size > MOST_LABELLED_PIXELS:
        raise DataError(
            f"Labelling images of {y.shape[1]:,} x {y.shape[2]:,} is past the limit of {MOST_LABELLED_PIXELS:,} "
            "pixels each. Shrink them, or cut them into tiles."
        )
    pieces = list(blocks(len(y), y[0].size, budgets.DRAW_CELLS))
    seen = pd.Index([], dtype=y.dtype if y.dtype.kind in "biu" else object)
    for piece in pieces:
        seen = seen.append(pd.Index(pd.unique(y[piece].ravel()))).unique()
        if len(seen) > MOST_PIXEL_CLASSES + 1:
            raise DataError(f"y has over {MOST_PIXEL_CLASSES} classes of pixel, the limit. Give classes, not shades.")
    classes = _pixel_classes(seen.infer_objects(), unlabelled)
    codes = np.empty(y.shape, np.int8)
    for piece in pieces:
        codes[piece] = classes.get_indexer(y[piece].ravel()).reshape(-1, *y.shape[1:])
    return Targets("pixels", classes.to_numpy(), codes)


def _pixel_classes(seen: pd.Index, unlabelled: Any) -> pd.Index:
    kept = seen if unlabelled is None else seen[~seen.isin([unlabelled])]
    if kept.hasnans:
        raise DataError("y has missing values. If they mark pixels that have no label, pass unlabelled=np.nan.")
    if len(kept) < 2:
        raise DataError(f"The labelled pixels have the classes {kept.tolist()}. A classifier needs at least two.")
    class_codes(pd.Series(kept, name="y"), pd.DataFrame(index=kept))  # refuses fractions
    if unlabelled is None and len(kept) > 2 and (usual := kept[kept.isin([-1, 255])].tolist()):
        warn(
            f"{usual[0]} is taken as a class. If it marks pixels that have no label, pass unlabelled={usual[0]}.",
            DataWarning,
        )
    return kept[labels.sort_order(kept)]


def folds_of(images: Array, targets: Targets, rng: np.random.Generator) -> Array:
    """Each image's fold, with every class spread over them and copies of an image together; -1 if it has no labels."""
    rarest = targets.rarest()
    labelled = np.flatnonzero((rarest >= 0) | (targets.task == "many labels"))
    digests = pd.Index([hashlib.sha1(images[each].tobytes(), usedforsecurity=False).digest() for each in labelled])
    copy_of, distinct = pd.factorize(digests)
    if len(distinct) < FEWEST_IMAGES:
        raise DataError(
            f"There are {len(distinct)} distinct labelled images. At least {FEWEST_IMAGES} are needed, so that some "
            "can be held out. Label more, or cut large ones into tiles."
        )
    strata = rarest[labelled[first_rows(copy_of, len(distinct))]]
    rank = np.argsort(np.lexsort((rng.random(len(distinct)), strata)))
    folds = np.full(len(images), -1)
    folds[labelled] = rank[copy_of] % max(FOLDS, len(distinct) // budgets.HELD_OUT_IMAGES)
    present = targets.counts > 0
    for has in (np.hstack([present, ~present]) if targets.task == "many labels" else present).T:
        if np.ptp(folds[has]) == 0:  # holding these out would leave nothing to learn the class from
            folds[has] = NEVER_HELD_OUT
    return folds
