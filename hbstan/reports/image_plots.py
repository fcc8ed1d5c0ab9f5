"""Sheets of the images that a classifier was least sure of."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.reports.axes import axis_label, prepared, safe_labels

ACROSS = 6
_MOST_SIDE = 256  # pixels that are drawn
_CELL = 1.12  # the distance between pictures that are one unit wide


def least_certain(images: Array, table: pd.DataFrame, *, ax: Any = None) -> Any:
    """(images, height, width, channels), each over its row of the table of the least certain."""
    lines = -(-len(images) // ACROSS)
    ax = _sheet(ax, lines, 1.6, "The held-out images that it was least sure of")
    for position, (image, (name, row)) in enumerate(zip(images, table.astype(object).iterrows())):
        line, column = divmod(position, ACROSS)
        _picture(ax, _visible(image), column, line * 1.6, cmap="gray")
        caption = [f"image {name}", f"{row['confidence']:.0%} sure"]
        if "predicted" in row:
            predicted, label = safe_labels([row["predicted"], row["label"]], 11)
            caption[1:] = [f"{row['confidence']:.0%} {predicted}", f"label: {label}"]
        ax.text(column * _CELL + 0.5, line * 1.6 + 1.04, "\n".join(caption), ha="center", va="top", fontsize=8)
    return ax


def pixel_labels(images: Array, probabilities: Iterable[Array], classes: Sequence[Any], *, ax: Any = None) -> Any:
    """Up to six images, over their most probable classes, over the chance that those are wrong."""
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    ax = _sheet(ax, 3, _CELL, "Images, their predicted classes, and doubt (black is a 50% chance of error)")
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    colours = palette(np.arange(len(classes)) % palette.N)
    for column, (image, chance) in enumerate(zip(images[:ACROSS], probabilities)):
        _picture(ax, _visible(image), column, 0, cmap="gray")
        _picture(ax, colours[_thinned(chance).argmax(axis=2)], column, _CELL)
        _picture(ax, 1 - _thinned(chance).max(axis=2), column, 2 * _CELL, cmap="Greys", vmin=0, vmax=0.5)
    if len(classes) <= palette.N:
        handles, names = [Patch(color=colour) for colour in colours], safe_labels(classes, 14)
        ax.legend(handles, names, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, fontsize=9)
    return ax


def _sheet(ax: Any, lines: int, line_height: float, label: str) -> Any:
    ax = prepared(ax, height=0.7 + 0.85 * lines * line_height)
    ax.set(
        xlim=(-0.03, ACROSS * _CELL),
        ylim=(lines * line_height, -0.03),
        xticks=[],
        yticks=[],
        xlabel=axis_label(label, 60),
    )
    ax.spines[:].set_visible(False)
    return ax


def _picture(ax: Any, values: Array, column: int, top: float, **style: Any) -> None:
    height, width = np.array(values.shape[:2]) / max(values.shape[:2])
    left = column * _CELL + (1 - width) / 2
    ax.imshow(values, extent=(left, left + width, top + height, top), interpolation="nearest", **style)


def _thinned(image: Array) -> Array:
    step = -(-max(image.shape[:2]) // _MOST_SIDE)
    return image[::step, ::step]


def _visible(image: Array) -> Array:
    """From 0 to 1: in colour if there are three or four channels, or else their mean."""
    values = _thinned(image).astype(float)
    values = values[..., :3] if values.shape[2] in (3, 4) else values.mean(axis=2)
    return (values - values.min()) / (np.ptp(values) or 1)
