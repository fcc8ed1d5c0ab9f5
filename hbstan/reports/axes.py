"""What all plots share: their axes, colours and labels."""

from typing import Any

import numpy as np

from hbstan.arrays import Array

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, GREY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#707070"
# A figure with this label lets the plot choose its size. That is narrow, so that a phone can show its text.
RESIZABLE = "hbstan"
_PAGE_WIDTH, _OWN_WIDTH = 5.6, 7


def prepared(ax: Any, height: float = 4) -> Any:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(_OWN_WIDTH, height), layout="constrained").subplots()
    elif ax.figure.get_label() == RESIZABLE:
        ax.figure.set_size_inches(_PAGE_WIDTH, height)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def safe_labels(texts: Any, width: int = 32) -> list[str]:
    """Labels short enough to fit, and never read as mathematics. Long ones often differ only at their ends."""
    lines = (" ".join("".join(c if c.isprintable() else " " for c in str(text)).split()) for text in texts)
    tail = width // 3
    return [
        (line if len(line) <= width else f"{line[: width - tail - 1]}…{line[-tail:]}").replace("$", r"\$")
        for line in lines
    ]


def axis_label(text: str, width: int = 40) -> str:
    import textwrap

    return textwrap.fill(safe_labels([text], 3 * width)[0], width)


def legend_above(ax: Any) -> None:
    """Outside the axes, where it hides nothing."""
    ax.legend(
        frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, fontsize=9, borderaxespad=0.2, columnspacing=1
    )


def log_ticks(axis: Any) -> None:
    """Plain numbers on a log axis, and no more ticks than are labelled."""
    from matplotlib import ticker

    low, high = axis.get_view_interval()
    decades = np.log10(high / low)
    if decades < 0.7:
        axis.set_major_locator(ticker.MaxNLocator(5))
    else:
        multiples = (1, 2, 5) if decades < 1.7 else (1, 3) if decades < 3 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=6 if high < 1e4 else 4))
    axis.set_major_formatter(lambda x, _: f"{x:,.12g}" if 1e-4 <= x < 1e8 else f"{x:.0e}")
    axis.set_minor_locator(ticker.NullLocator())


def pinned(values: Array, low: float, high: float) -> tuple[Array, Array]:
    """Values moved within the limits, and for each -1, 0 or 1: the side that it was beyond."""
    return values.clip(low, high), (values > high).astype(int) - (values < low)


def sample_note(shown: int, of: int | None) -> str:
    return f" (a sample of {shown:,} from {of:,})" if (of or 0) > shown else ""
