"""A fitted classifier of images, and its answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, blocks, quantiles
from hbstan.classification.fit import ClassifierFit
from hbstan.classification.logits import link, mean_link
from hbstan.errors import DataError, OptionError
from hbstan.mcmc.draws import Variable, tails
from hbstan.networks.images.body import Body
from hbstan.networks.images.head import logits_of, some_draws
from hbstan.networks.images.pixels import checked_images
from hbstan.networks.images.targets import Task
from hbstan.saving.codec import Record
from hbstan.tables.schema import Schema

MOST_PROBABILITIES = 200_000_000  # in one answer
# The fields in each section of the saved format.
_DATA = ("features", "task", "n_images", "by_class", "least_certain")
_POSTERIOR = ("coef", "scale", "temperature", "prediction")


@dataclass(frozen=True)
class Units:
    """Images to predict from, which stand where other classifiers have a table of rows."""

    images: Array
    index: pd.Index  # of the images, or of their pixels

    def __len__(self) -> int:
        return len(self.index)


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageFit(ClassifierFit):
    task: Task
    n_images: int
    body: Body
    coef: Array  # (draws, 1 + features, classes), with the temperature applied
    scale: float
    temperature: Array  # (draws,)
    prediction: Array  # (draws, a few training units, classes), as single weights mean little
    by_class: pd.DataFrame  # this and the next are of held-out images
    least_certain: pd.DataFrame

    @property
    def many_labels(self) -> bool:
        return self.task == "many labels"

    @cached_property
    def _predictive(self) -> Array:
        return some_draws(self.coef, budgets.FEW_PREDICTIVE_DRAWS if self.body.per_pixel else budgets.PREDICTIVE_DRAWS)

    def rows(self, X: Any) -> Any:
        images = checked_images(X)
        shape = images.shape[: 3 if self.body.per_pixel else 1]
        if (size := np.prod(shape) * len(self.classes)) > MOST_PROBABILITIES:
            raise DataError(
                f"These images have {size:,} probabilities; the limit is {MOST_PROBABILITIES:,}. Pass fewer at a time."
            )
        self.body.check(images)
        if not self.body.per_pixel:
            return Units(images, pd.RangeIndex(len(images), name="image"))
        return Units(images, pd.MultiIndex.from_product(map(range, shape), names=["image", "row", "column"]))

    def _logits(self, units: Units, coef: Array) -> Iterator[Array]:
        for features in self.body.features(units.images):
            for block in blocks(len(features), coef[:, 0].size, budgets.NETWORK_LOGIT_CELLS):
                yield logits_of(features[block], coef)

    def log_proba(self, frame: Any, plug_in: bool = False) -> Array:
        coef = self.coef.mean(axis=0, keepdims=True) if plug_in else self._predictive
        chance = np.vstack([mean_link(each, self.many_labels) for each in self._logits(frame, coef)], dtype=float)
        if not self.many_labels:
            chance /= chance.sum(axis=1, keepdims=True)
        return np.log(chance.clip(1e-300, 1, out=chance), out=chance)

    def bounds(self, frame: Any, interval: float) -> Array:
        ends = tails(interval)
        coef = some_draws(self.coef, budgets.PIXEL_INTERVAL_DRAWS if self.body.per_pixel else budgets.INTERVAL_DRAWS)
        return np.hstack([quantiles(link(each, self.many_labels), ends) for each in self._logits(frame, coef)])

    def predicted(self, X: Any, class_prior: Any = None, plug_in: bool = False) -> pd.DataFrame:
        if self.many_labels and class_prior is not None:
            raise OptionError("class_prior applies to one label per image or pixel, not to many.")
        return super().predicted(X, class_prior, plug_in)

    def log_proba_as_images(self, X: Any, class_prior: Any) -> Array:
        """(images, classes) or (images, height, width, classes)."""
        table = self.predicted(X, class_prior)
        return table.to_numpy(copy=True).reshape(*getattr(table.index, "levshape", [-1]), len(self.classes))

    def variables(self) -> dict[str, Variable]:
        probes = {"probe": np.arange(1, 1 + self.prediction.shape[1]), "class": self.class_index}
        return {"prediction": Variable(self.prediction, probes), **self.population()}

    def population(self) -> dict[str, Variable]:
        return {"temperature": Variable(self.temperature)}

    def fitted_to(self) -> str:
        height, width, channels = self.body.shape
        colour = {1: "grey images", 3: "colour images"}.get(channels, f"{channels}-channel images")
        kind = {"one label": "classes", "many labels": "labels", "pixels": "classes of pixel"}[self.task]
        return f"{self.n_images:,} {colour} of {height:,} x {width:,}, with {len(self.classes):,} {kind}"

    def schema(self) -> Schema:
        return Schema("images")

    def stored(self) -> Record:
        data, posterior = ({name: getattr(self, name) for name in names} for names in (_DATA, _POSTERIOR))
        return super().stored() | {"data": data, "posterior": posterior, "body": self.body.stored()}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        return super()._fields_from(record) | record["data"] | record["posterior"] | {"body": Body(**record["body"])}
