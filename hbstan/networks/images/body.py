"""A fitted body, which turns images into features. PyTorch is imported only once it has to run."""

import importlib.util
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.engine.progress import progress
from hbstan.errors import DataError, DataWarning, OptionError, warn
from hbstan.networks.images.pixels import moments, shrunk
from hbstan.saving.codec import Record, record_of

_OTHER_UNITS = 10  # times the spread of the training pixels, or that much less
NEEDS_BODY = "This model was fitted with your own body, which is not saved. Give it again: model.with_body(body)."


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise OptionError(
            'ImageClassifier needs PyTorch, which is an extra. In hbstan\'s folder: pip install ".[images]"'
        )


@dataclass(frozen=True, eq=False)
class Body:
    shape: tuple[int, ...]  # (height, width, channels) of the training images
    per_pixel: bool
    downsample: int
    centre: Array  # each channel's mean and sd in training
    spread: Array
    weights: dict[str, Array] | None  # of the default body
    signature: Array | None = None  # of the user's own: its features of one fixed image
    own: Any = None  # a frozen copy of that module, which is never saved

    @property
    def can_run(self) -> bool:
        return self.weights is not None or self.own is not None

    def stored(self) -> Record:
        return {name: value for name, value in record_of(self).items() if name != "own"}

    def with_own(self, module: Any) -> Body:
        """With the user's module, which must answer as any earlier one did."""
        require_torch()
        from hbstan.networks.images import modules

        own = modules.frozen_copy(module)
        pattern = np.sin(np.arange(math.prod(self.shape)) * 0.37).reshape(1, *self.shape)
        probe = shrunk(self.centre + self.spread * pattern, self.downsample)
        signature = modules.maps_of(own, probe, self.per_pixel).mean(dim=(0, 2, 3)).cpu().numpy()
        before = signature if self.signature is None else self.signature
        # Processors and GPUs round differently.
        if before.shape != signature.shape or np.linalg.norm(signature - before) > 0.01 * np.linalg.norm(before):
            raise OptionError(
                "This body gives other features than the one that the model was fitted with. "
                "Give the same module, with the same weights and preprocessing."
            )
        return replace(self, own=own, signature=before)

    def check(self, images: Array) -> None:
        """That these images are like the training ones."""
        if images.shape[3] != self.shape[2] or not (self.per_pixel or images.shape[1:] == self.shape):
            needed = f"{self.shape[2]} channels" if self.per_pixel else f"(height, width, channels) = {self.shape}"
            raise DataError(
                f"The images have shape {images.shape}, but the model takes images of {needed}. "
                "Resize or convert them, and pass one image as image[None]."
            )
        self.check_units(images)

    def check_units(self, images: Array) -> None:
        size, usual = (np.hypot(*each).max() for each in (moments(images), (self.centre, self.spread)))
        if size and not usual / _OTHER_UNITS < size < usual * _OTHER_UNITS:
            warn(
                f"These pixels are typically {size:.3g}, and those in training were {usual:.3g}. "
                "If they are in other units, such as 0 to 255 against 0 to 1, convert them.",
                DataWarning,
            )

    def features(self, images: Array, units: Array | None = None) -> Iterator[Array]:
        """Blocks of (units, features), for every image or pixel in order, or for some `units`.

        Those are sorted and distinct, as (units, 2) of an image's position and a pixel's.
        """
        require_torch()
        from hbstan.networks.images import modules

        chosen, starts = np.unique(np.arange(len(images)) if units is None else units[:, 0], return_index=True)
        pixels = [] if units is None else np.split(units[:, 1], starts[1:])
        for block, maps in self._maps(images, chosen):
            if not self.per_pixel:
                yield maps[:, :, 0, 0].cpu().numpy()
                continue
            for position, one in enumerate(maps, block.start):
                wanted = np.arange(images[0, ..., 0].size) if units is None else pixels[position]
                yield from modules.features_at(one, self._places(wanted, *images.shape[1:3]))

    def _maps(self, images: Array, chosen: Array) -> Iterator[tuple[slice, Any]]:
        from hbstan.networks.images import modules

        if not self.can_run:
            raise OptionError(NEEDS_BODY)
        module = self.own if self.weights is None else modules.rebuilt(self.weights, self.shape[2], self.per_pixel)
        # The user's body may enlarge its images, so its batches are small however small they are.
        width = max(images[0].size, budgets.IMAGE_BATCH_CELLS // budgets.OWN_BODY_IMAGES * (self.weights is None))
        done = 0
        with progress("reading images", lambda: done / len(chosen)):
            for block in blocks(len(chosen), width, budgets.IMAGE_BATCH_CELLS):
                batch = shrunk(images[chosen[block]], self.downsample)
                batch = batch if self.weights is None else (batch - self.centre) / self.spread
                yield block, modules.maps_of(module, batch, self.per_pixel)
                done = block.stop

    def _places(self, pixels: Array, height: int, width: int) -> Array:
        """The middle of each pixel, as shares of the way across and down the shrunk image."""
        covered = np.ceil(np.array([width, height]) / self.downsample) * self.downsample
        across, down = pixels % width, pixels // width
        return (np.column_stack([across, down]) + 0.5) / covered
