"""Judge an image classifier by its held-out images. Pixels of one image err together, so errors count by image."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.classification.held_out import HeldOut
from hbstan.networks.images.head import log_losses
from hbstan.networks.images.targets import Sample, Task

_BANDS = 5  # of probability
_LARGEST_GAP = 0.05  # between a band's probability and how often it came true
_FEWEST_HELD_OUT = 10
_LEAST_CERTAIN = 12
_REMEDY = "Label more images, or pass a pretrained body=."


@dataclass(frozen=True)
class Checked:
    task: Task
    sample: Sample
    chance: Array  # (units, classes)
    base_rate: Array
    classes: pd.Index

    @cached_property
    def images(self) -> Array:
        return np.unique(self.sample.image)

    @property
    def _is_many(self) -> bool:
        return self.task == "many labels"

    def _by_image(self, values: Array) -> Array:
        return np.bincount(self.images.searchsorted(self.sample.image), self.sample.weight * values)

    def _mean_and_error(self, values: Array) -> tuple[float, float]:
        sums, sizes = self._by_image(values), self._by_image(np.ones(len(values)))
        mean = sums.sum() / sizes.sum()
        return mean, (sums - mean * sizes).std(ddof=1) * len(sums) ** 0.5 / sizes.sum()

    @cached_property
    def _confidence(self) -> Array:
        """Of each unit's prediction: with many labels, the mean over them."""
        return np.maximum(self.chance, 1 - self.chance).mean(axis=1) if self._is_many else self.chance.max(axis=1)

    @cached_property
    def _rightness(self) -> Array:
        if self._is_many:
            return ((self.chance > 0.5) == self.sample.truth).mean(axis=1)
        return self.sample.truth[np.arange(len(self.chance)), self.chance.argmax(axis=1)]

    def problems(self) -> list[str]:
        if self.task != "pixels" and len(self.images) < _FEWEST_HELD_OUT:
            return [
                f"{len(self.images)} held-out images cannot check the probabilities; {_FEWEST_HELD_OUT} can. {_REMEDY}"
            ]
        guessing = log_losses(self.base_rate, self.sample.truth, self._is_many)
        gain, error = self._mean_and_error(guessing - log_losses(self.chance, self.sample.truth, self._is_many))
        if not gain > 2 * error:
            return [f"It does not predict held-out images clearly better than the classes' shares alone do. {_REMEDY}"]
        return self._miscalibrated()[:1]

    def _miscalibrated(self) -> list[str]:
        bands, problems = (self.chance * _BANDS).astype(int).clip(max=_BANDS - 1), []
        for band in np.unique(bands)[::-1]:
            size, said, happened, variance = (
                self._by_image((values * (bands == band)).sum(axis=1))
                for values in (
                    1,
                    self.chance,
                    self.sample.truth,
                    self.chance * (1 - self.chance) * self.sample.weight[:, None],
                )
            )
            error = max(((happened - said) ** 2).sum(), variance.sum()) ** 0.5
            if abs(happened.sum() - said.sum()) > max(3 * error, _LARGEST_GAP * size.sum()):
                problems.append(
                    f"Its probabilities are not calibrated: on held-out images, what it gave "
                    f"{said.sum() / size.sum():.0%} came true {happened.sum() / size.sum():.0%} of the time. "
                    f"Look for wrong labels. {_REMEDY}"
                )
        return problems

    def note(self) -> str:
        right, sure = (np.average(each, weights=self.sample.weight) for each in (self._rightness, self._confidence))
        expected = ((self._confidence * (1 - self._confidence)).mean() / len(self.images)) ** 0.5
        # A few images that are all right would otherwise claim to have no error.
        error = max(self._mean_and_error(self._rightness)[1], expected * (self.task == "one label"))
        what = {"one label": "them", "many labels": "their labels", "pixels": "their pixels"}[self.task]
        return (
            f"On {len(self.images):,} held-out images it was right about {right:.1%} of {what} "
            f"(standard error {error:.1%}), and expected {sure:.1%}."
        )

    def held_out(self) -> HeldOut:
        weight = self.sample.weight
        counts, method = self.sample.truth * weight[:, None], "held-out images"
        if self._is_many:
            return HeldOut.of_labels(self.chance, counts, weight, method)
        found = HeldOut.of(self.chance, counts, self.classes, method)
        if self.task != "pixels":
            return found
        scores = found.scores.rename(columns={"rows": "pixels"}).round({"pixels": 0})
        scores["mean IoU"] = self.by_class()["IoU"].mean()
        # Reliability's error bars take these counts as independent, so they are of the pixels that were checked.
        reliability = found.reliability.assign(count=found.reliability["count"] / weight.mean())
        return replace(found, scores=scores, reliability=reliability)

    def by_class(self) -> pd.DataFrame:
        """IoU is the intersection of the true and the predicted cases over their union."""
        guess = self.chance > 0.5 if self._is_many else self.chance.argmax(axis=1)[:, None] == range(len(self.classes))
        true, predicted, right = (
            pd.Series(self.sample.weight @ each, self.classes)
            for each in (self.sample.truth, guess, self.sample.truth * guess)
        )
        table = pd.DataFrame(
            {"cases": true.round().astype(int), "recall": right / true, "precision": right / predicted}
        )
        return table.assign(IoU=right / (true + predicted - right)) if self.task == "pixels" else table

    def least_certain(self) -> pd.DataFrame:
        sizes = self._by_image(np.ones(len(self.chance)))
        table = pd.DataFrame(
            {"confidence": self._by_image(self._confidence) / sizes}, pd.Index(self.images, name="image")
        )
        if self.task == "one label":
            table["predicted"] = self.classes[self.chance.argmax(axis=1)]
            table["label"] = self.classes[self.sample.truth.argmax(axis=1)]
        else:
            table["share right"] = self._by_image(self._rightness) / sizes
        return table.nsmallest(_LEAST_CERTAIN, "confidence")
