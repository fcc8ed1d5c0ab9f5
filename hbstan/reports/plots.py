"""Plots of result tables. Each draws on `ax`, or on a new figure, and returns the matplotlib Axes."""

from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.tables.labels import label_texts

MOST_POINTS = 5000
MOST_LABELS = 40
# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#707070"
_SIZES = {"trials": "Trials", "exposure": "Exposure", "expected": "Expected events", "se": "1 / standard error"}


def intervals(table: pd.DataFrame, label: str, *, log: bool = False, of: int | None = None, ax: Any = None) -> Any:
    """Each row's `mean` or `median` between `lower` and `upper`, in order. `of` is how many it was sampled from."""
    centre = "mean" if "mean" in table else "median"
    table = table[np.isfinite(table[centre])].sort_values(centre)
    ax = _axes(ax, height=1.6 + 0.22 * len(table) if len(table) <= MOST_LABELS else 4.2)
    rows, few = np.arange(len(table)), len(table) <= MOST_LABELS
    ax.hlines(rows, table["lower"], table["upper"], BLUE if few else "#9CC9E3", lw=1.5, rasterized=not few)
    ax.plot(table[centre], rows, "o", color=BLUE, ms=5 if few else 1.5, label=f"Posterior {centre}", rasterized=not few)
    if "raw" in table and few:
        ax.plot(table["raw"], rows, "x", color=ORANGE, label="Raw")
        ax.legend(frameon=False, loc="lower right")
    names = " / ".join(safe_labels(name for name in table.index.names if name is not None))
    if few:
        ax.set_yticks(rows, safe_labels(label_texts(table.index)))
        ax.set(ylabel=names, ylim=(-0.7, len(table) - 0.3))
    else:
        ax.set_ylabel(f"{names or 'Rows'}, in order{_sampled(len(table), of)}")
    ax.set(xlabel=f"{safe_labels([label], 80)[0]}, with its interval", xscale="log" if log and len(table) else "linear")
    return ax


def ranks(table: pd.DataFrame, meaning: str = "1 is best", *, of: int | None = None, ax: Any = None) -> Any:
    """The result of `ranks()`."""
    label = f"Rank{f' among {len(table):,}' if (of or 0) > len(table) else ''} ({meaning})"
    ax = intervals(table.rename(columns={"rank": "mean"}), label, of=of, ax=ax)
    ax.invert_yaxis()
    ax.xaxis.get_major_locator().set_params(integer=True)
    return ax


def coefficients(table: pd.DataFrame, *, ax: Any = None) -> Any:
    """The coefficients in a `summary()` that are furthest from zero, in standard deviations."""
    clearest = (table["mean"].abs() / table["sd"].fillna(1).clip(lower=1e-300)).to_numpy().argsort()[-MOST_LABELS:]
    label = "Coefficient" + (f" (the clearest {MOST_LABELS} of {len(table):,})" if len(table) > MOST_LABELS else "")
    ax = intervals(table.iloc[clearest], label, ax=ax)
    ax.axvline(0, color=GREY, lw=0.8)
    return ax


def shrinkage(summary: pd.DataFrame, *, of: int | None = None, ax: Any = None) -> Any:
    """How far each raw value moves to its posterior mean, against the group's size."""
    ax, shown, summary = _axes(ax), len(summary), summary[summary["raw"].notna()]
    size, style = _sizes(summary), _point_style(len(summary))
    if len(summary) <= 300:
        ax.vlines(size, summary["raw"], summary["mean"], GREY, lw=0.7)
    ax.plot(size, summary["raw"], "x", color=ORANGE, label="Raw", **style)
    ax.plot(size, summary["mean"], "o", color=BLUE, label="Posterior mean", **style)
    return _by_size(ax, size, "Mean" if "se" in summary else "Rate", _sampled(shown, of))


def funnel(summary: pd.DataFrame, limits: pd.DataFrame | None = None, *, of: int | None = None, ax: Any = None) -> Any:
    """The result of `funnel()`; or a `summary()` within the curves of `funnel_limits()`."""
    ax, (size, point, lines) = _axes(ax), _funnel_parts(summary, limits)
    ax.plot(size, point, "o", color="black", **_point_style(len(summary)))
    across = _sizes(lines)
    # Limits that belong to single points need not lie on a curve.
    styles = {"95": ".", "99.8": "_"} if limits is None else {"95": "--", "99.8": "-"}
    ax.plot(across, lines["centre"], styles["99.8"], color=GREY, lw=0.8)
    for name in lines.filter(regex="_(lower|upper)_"):
        kind, side, level = name.split("_")
        style = {"color": BLUE if kind == "overdispersed" else ORANGE, "lw": 1, "ms": 2 if level == "95" else 6}
        ax.plot(across, lines[name], styles[level], label=f"{level}% {kind}" if side == "upper" else None, **style)
    upper = lines["overdispersed_upper_95"]
    beyond = point > (upper if limits is None else np.interp(size, across, upper))
    if beyond.sum() <= 6:
        for text, *place in zip(safe_labels(label_texts(summary.index[beyond])), size[beyond], point[beyond]):
            ax.annotate(text, place, (5, 3), textcoords="offset points", fontsize=8)
    raw = "Raw mean" if "se" in summary else "Raw rate"
    label = {"raw": raw, "raw_ratio": "Observed over expected", "raw_difference": "Raw mean, less that expected"}
    return _by_size(ax, size, label[str(point.name)], _sampled(len(summary), of))


def _funnel_parts(summary: pd.DataFrame, limits: pd.DataFrame | None) -> tuple[pd.Series, pd.Series, pd.DataFrame]:
    """Each point's size and height, and the limits on that scale."""
    if limits is None:
        return _sizes(summary), summary.iloc[:, 1], summary
    limits = limits.sort_index(ascending=limits.index.name != "se")
    if "expected" not in limits:
        return _sizes(summary), summary["raw"], limits.reset_index()
    ratios = limits.mul(limits.index / limits["expected"], axis=0).assign(expected=limits["expected"])
    return summary["expected"], (summary.iloc[:, 0] / summary["expected"]).rename("raw_ratio"), ratios


def prior_posterior(prior: Array, posterior: Array, label: str, *, ax: Any = None) -> Any:
    """Draws of a positive hyperparameter before and after the data. Each is scaled to the same height."""
    ax = _axes(ax, height=3.2)
    for draws, name, colour in ((prior, "Prior", ORANGE), (posterior, "Posterior", BLUE)):
        logs = np.log10(draws.clip(1e-100, 1e100))
        heights, edges = np.histogram(logs, 40, np.quantile(logs, [0.005, 0.995]).tolist())
        ax.stairs(
            heights / heights.max(),
            10**edges,
            color=colour,
            ec=colour,
            label=name,
            lw=1.5,
            fill=name == "Posterior",
            alpha=0.8,
        )
    ax.set(xscale="log", xlabel=label, ylabel="Relative density", yticks=[])
    ax.legend(frameon=False)
    return ax


def same_kind(matrix: pd.DataFrame, item: str = "Group", part: str = "kind", *, ax: Any = None) -> Any:
    """The result of `same_kind()`, or of `same_category()`, with like rows side by side."""
    from scipy.cluster import hierarchy

    distances = 1 - matrix.to_numpy()[np.triu_indices(len(matrix), 1)]
    order = hierarchy.leaves_list(hierarchy.linkage(distances.clip(0), "average")) if len(matrix) > 1 else [0]
    ax = heatmap(matrix.iloc[order, order], f"Probability of the same {part}", ax=ax)
    ax.set(xlabel=item, ylabel=item)
    return ax


def confusion(counts: pd.DataFrame, *, ax: Any = None) -> Any:
    """Held-out rows, by true class and predicted class."""
    ax = heatmap(counts.div(counts.sum(axis=1).clip(lower=1e-300), axis=0), "Share of the true class", ax=ax)
    ax.set(xlabel="Predicted class (held out)", ylabel="True class")
    return ax


def heatmap(shares: pd.DataFrame, label: str, *, ax: Any = None) -> Any:
    """A table of values between 0 and 1."""
    ax = _axes(ax, height=5)
    image = ax.imshow(shares.to_numpy(), cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=label)
    for axis, labels in ((ax.xaxis, shares.columns), (ax.yaxis, shares.index)):
        if len(labels) <= MOST_LABELS:
            texts = safe_labels(label_texts(labels), 20)
            upright = axis is ax.xaxis and sum(map(len, texts)) > 45
            axis.set_ticks(np.arange(len(labels)), texts, rotation=90 * upright, fontsize=8 if len(labels) > 15 else 10)
    if max(shares.shape) <= 12:
        for (row, column), value in np.ndenumerate(shares.to_numpy()):
            ax.text(
                column,
                row,
                f"{value:.2f}",
                ha="center",
                va="center",
                fontsize=8,
                color="white" if value > 0.6 else "black",
            )
    return ax


def reliability(table: pd.DataFrame, *, ax: Any = None) -> Any:
    """How often a class was right, against its held-out `predicted` probability."""
    ax = _axes(ax)
    error = np.sqrt(table["predicted"] * (1 - table["predicted"]) / table["count"])
    ax.plot([0, 1], [0, 1], "--", color=GREY, lw=0.8, label="Perfectly calibrated")
    ax.errorbar(
        table["predicted"], table["observed"], 2 * error, fmt="o-", color=BLUE, label="Held out, with 2 standard errors"
    )
    ax.set(xlabel="Predicted probability", ylabel="Observed frequency", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    ax.legend(frameon=False, loc="upper left")
    return ax


def _axes(ax: Any, height: float = 4.2) -> Any:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(7, height), layout="constrained").subplots()
    elif ax.figure.get_label() == RESIZABLE:
        ax.figure.set_size_inches(7, height)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


# A figure with this label lets the plot choose its height.
RESIZABLE = "hbstan"


def safe_labels(texts: Any, width: int = 40) -> list[str]:
    """Labels short enough to fit, and never read as mathematics."""
    lines = (" ".join("".join(c if c.isprintable() else " " for c in str(text)).split()) for text in texts)
    return [(line if len(line) <= width else line[: width - 1] + "…").replace("$", r"\$") for line in lines]


def _sampled(shown: int, of: int | None) -> str:
    return f" (a sample of {shown:,} from {of:,})" if (of or 0) > shown else ""


def _point_style(points: int) -> dict[str, Any]:
    return {"ms": 5} if points <= 300 else {"ms": 2, "alpha": 0.5, "rasterized": True}


def _sizes(table: pd.DataFrame) -> pd.Series:
    """How much data each row has, in the first column that says so."""
    name = next(name for name in table if name in _SIZES)
    return (1 / table[name] if name == "se" else table[name]).rename(name)


def _by_size(ax: Any, size: pd.Series, label: str, sampled: str) -> Any:
    ax.set(xscale="log", xlabel=_SIZES[str(size.name)] + sampled, ylabel=label)
    ax.xaxis.set_major_formatter("{x:,.12g}")
    low, high = ax.get_xlim()
    labelled = "23456789" if high < 5 * low else "25" if high < 50 * low else ""
    ax.xaxis.set_minor_formatter(lambda x, _: f"{x:,.12g}" if f"{x:e}"[0] in labelled else "")
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize=9)
    return ax
