"""Check a stack of images, and shrink it."""

from typing import Any

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, blocks
from hbstan.errors import DataError

MOST_PIXELS = 4096**2  # in one image
MOST_CHANNELS = 16
MOST_VALUES = 4_000_000_000  # in all the images
_LARGEST_VALUE = 1e30  # so that sums fit in single precision
_SHAPES = "(images, height, width) or (images, height, width, channels)"


def checked_images(X: Any) -> Array:
    """(images, height, width, channels) of finite numbers. An array, on disk or not, is not copied."""
    images = _stacked(X)
    if images.ndim not in (3, 4) or 0 in images.shape:
        raise DataError(
            f"The images have shape {images.shape}, and need {_SHAPES}. "
            "Reshape rows of flattened pixels, and pass one image as image[None]."
        )
    if images.dtype.kind not in "biuf":
        raise DataError(f"The images hold {images.dtype}, not real numbers. Read any files into an array first.")
    stack = images[..., None] if images.ndim == 3 else images
    _check_size(stack)
    if stack.dtype.kind == "f":
        _check_finite(stack)
    return stack


def _stacked(X: Any) -> Array:
    try:
        return np.asarray(X)
    except ValueError as error:
        shapes = [np.asarray(image, dtype=object).shape for image in X]
        odd = next((position for position, shape in enumerate(shapes) if shape != shapes[0]), None)
        if odd is None:
            raise DataError(f"The images need to be an array of {_SHAPES}: {error}") from error
        raise DataError(
            f"Image {odd} has shape {shapes[odd]}, but image 0 has {shapes[0]}. Resize or crop them to one size."
        ) from error


def _check_size(images: Array) -> None:
    count, height, width, channels = images.shape
    if channels > MOST_CHANNELS:
        raise DataError(
            f"The images have shape {images.shape}, which means {channels:,} channels; the limit is {MOST_CHANNELS}. "
            "If the channels come first, pass np.moveaxis(images, 1, -1)."
        )
    if height * width > MOST_PIXELS:
        raise DataError(
            f"Images of {height:,} x {width:,} are past the limit of {MOST_PIXELS:,} pixels each. "
            "Shrink them, or cut them into tiles."
        )
    if images.size > MOST_VALUES:
        raise DataError(
            f"{count:,} images of {height:,} x {width:,} x {channels} are past the limit of {MOST_VALUES:,} numbers. "
            "Shrink them, or pass fewer."
        )


def _check_finite(images: Array) -> None:
    for block in batches(images):
        is_usable = np.abs(images[block]) < np.float64(_LARGEST_VALUE)
        if not is_usable.all():
            image, row, column, channel = np.unravel_index(is_usable.argmin(), is_usable.shape)
            raise DataError(
                f"Image {block.start + image} has {images[block][image, row, column, channel]} at row {row}, column "
                f"{column}. Pixels must be finite and under {_LARGEST_VALUE:g}: fill them in, or leave that image out."
            )


def batches(images: Array) -> list[slice]:
    return list(blocks(len(images), images[0].size, budgets.IMAGE_BATCH_CELLS))


def shrunk(images: Array, factor: int) -> Array:
    """The mean of each square of `factor` x `factor` pixels. The last squares may be cut short."""
    if factor == 1:
        return images
    rows, columns = (np.arange(0, side, factor) for side in images.shape[1:3])
    sizes = np.outer(np.diff(rows, append=images.shape[1]), np.diff(columns, append=images.shape[2]))[..., None]
    result = np.empty((len(images), len(rows), len(columns), images.shape[3]), np.float32)
    for block in batches(images):
        sums = np.add.reduceat(images[block], rows, axis=1, dtype=np.float32)
        result[block] = np.add.reduceat(sums, columns, axis=2) / sizes
    return result


def moments(images: Array) -> tuple[Array, Array]:
    """Each channel's mean and sd."""
    pixels = images[..., 0].size
    mean = sum(images[block].sum(axis=(0, 1, 2), dtype=float) for block in batches(images)) / pixels
    squares = sum(np.square(images[block] - mean).sum(axis=(0, 1, 2)) for block in batches(images))
    return np.asarray(mean), np.sqrt(np.asarray(squares / pixels))
