"""Plots as the images of a report, with their captions."""

import base64
import io
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hbstan.reports.axes import RESIZABLE

# matplotlib's settings and Python's warning filters are global, so two reports at once would restore them wrongly.
_ONE_AT_A_TIME = threading.Lock()
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}
_CAPTIONS = {
    "intervals": "Estimates with 95% intervals. Where intervals overlap a lot, the order is uncertain.",
    "funnel": "Each point is a group's raw value. The inner limits allow for chance alone, and the outer ones also "
    "for the usual differences between groups. About one point in 20 is beyond the outer 95% limits.",
    "prior_posterior": "A posterior much like the prior means that the data say little about this.",
    "base": "How common each level is in a typical group, with 95% intervals.",
    "kinds": "How common each level is in a typical group of each kind.",
    "concentration": "A low concentration means that a group or class keeps to a few levels of its own. A high one "
    "means that it follows the common shares.",
    "same_kind": "How probable it is that two groups are of one kind.",
    "same_category": "How probable it is that two objects are in one category.",
    "rule": "A low temperature favours the likeliest option; the lapse rate is the share of guesses.",
    "coefficients": "Effects with 95% intervals. The direction of one that crosses the line is unclear.",
    "discount": "A high discount means many rare continuations.",
    "reliability": "Points on the diagonal mean that the probabilities can be taken at face value.",
    "confusion": "Each row shows what the model answers for held-out cases of one class.",
    "least_certain": "Under each image is how sure the model was of its answer.",
    "trace": "The quantity that mixed worst, with a colour for each chain. Chains should overlap, with no trend.",
}


@dataclass(frozen=True)
class Image:
    source: str
    caption: str


def image(name: str, draw: Callable[[Any], Any]) -> Image:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import TightLayoutEngine

    svg = io.BytesIO()
    with _ONE_AT_A_TIME, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # text stays text, so the browser's fonts draw it
        figure = Figure()
        figure.set_label(RESIZABLE)
        draw(figure.subplots())
        # A figure that owns a layout engine is measured three times as often.
        TightLayoutEngine(pad=0.6).execute(figure)
        figure.savefig(svg, format="svg", dpi=160, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return Image(source, _CAPTIONS[name.partition(" by ")[0]])
