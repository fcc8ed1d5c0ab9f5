"""Plots of result tables. Each draws on `ax`, or on a new figure, and returns the matplotlib Axes."""

from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.reports.axes import (
    BLUE,
    GREY,
    ORANGE,
    axis_label,
    legend_above,
    log_ticks,
    pinned,
    prepared,
    safe_labels,
    sample_note,
)
from hbstan.tables.labels import label_texts

MOST_POINTS = 5000
MOST_LABELS = 40
MOST_NAMED_ROWS = 80
_MOST_NAMED_POINTS = 6
_SIZES = {"trials": "Trials", "exposure": "Exposure", "expected": "Expected events", "se": "1 / standard error"}


def intervals(
    table: pd.DataFrame, label: str, *, log: bool = False, sort: bool = True, of: int | None = None, ax: Any = None
) -> Any:
    """Each row's `mean` or `median` between `lower` and `upper`, with the highest at the top.

    Without `sort`, rows keep their order. `of` is how many they were sampled from. Any `outlier` is marked.
    """
    centre = "mean" if "mean" in table else "median"
    table = table[np.isfinite(table[centre])]
    table = table.sort_values(centre) if sort else table.iloc[::-1]
    rows, few = np.arange(len(table)), len(table) <= MOST_NAMED_ROWS
    ax = prepared(ax, height=1.5 + 0.19 * len(table) if few else 4)
    ax.hlines(rows, table["lower"], table["upper"], BLUE if few else "#9CC9E3", lw=1.5, rasterized=not few)
    ax.plot(table[centre], rows, "o", color=BLUE, ms=5 if few else 1.5, label="Estimate", rasterized=not few)
    if "outlier" in table and (marked := table["outlier"].to_numpy()).any():
        ax.plot(table[centre][marked], rows[marked], "D", color=ORANGE, ms=6, label="Stands out")
    if log and len(table):
        shown = table[[centre, "lower", "upper"]].stack()
        if np.isclose(shown.min(), shown.max(), atol=0):  # one fixed value gives the axis no length
            ax.set_xlim(shown.min() / 2, shown.max() * 2)
        ax.set_xscale("log")
        log_ticks(ax.xaxis)
    else:
        ax.locator_params("x", nbins=5)
    if "raw" in table and few:
        _raw_values(ax, table["raw"].to_numpy(), rows)
        legend_above(ax)
    names = " / ".join(safe_labels(name for name in table.index.names if name is not None))
    if few:
        ax.set_yticks(rows, safe_labels(label_texts(table.index)), fontsize=9)
        ax.tick_params("y", length=0)
        ax.set(ylabel=axis_label(names, 12 + len(table)), ylim=(-0.7, len(table) - 0.3))
        ax.hlines(rows, 0, 1, "#EAEAEA", lw=0.6, transform=ax.get_yaxis_transform(), zorder=0)
    else:
        ax.set_ylabel(axis_label(f"{names or 'Rows'}, in order{sample_note(len(table), of)}"))
    ax.set_xlabel(axis_label(label))
    return ax


def _raw_values(ax: Any, raw: Array, rows: Array) -> None:
    """A tiny group's wild value is an arrow at the edge, so that it does not squash the rest."""
    low, high = ax.get_xlim()
    shown, side = pinned(raw, low - (high - low) / 2, high + (high - low) / 2)
    ax.plot(shown[side == 0], rows[side == 0], "x", color=GREY, ms=5, label="Raw value")
    for beyond, marker in ((-1, "<"), (1, ">")):
        ax.plot(shown[side == beyond], rows[side == beyond], marker, color=GREY, ms=5)


def ranks(table: pd.DataFrame, meaning: str = "1 is best", *, of: int | None = None, ax: Any = None) -> Any:
    """The result of `ranks()`."""
    label = f"Rank{f' among {len(table):,}' if (of or 0) > len(table) else ''} ({meaning})"
    ax = intervals(table.rename(columns={"rank": "mean"}), label, of=of, ax=ax)
    ax.invert_yaxis()
    ax.xaxis.get_major_locator().set_params(integer=True)
    return ax


def coefficients(table: pd.DataFrame, label: str = "Coefficient", *, ax: Any = None) -> Any:
    """The coefficients in a `summary()` that are furthest from zero, in standard deviations, in its order."""
    clearest = (table["mean"].abs() / table["sd"].fillna(1).clip(lower=1e-300)).to_numpy().argsort()[-MOST_LABELS:]
    label += f" (the clearest {MOST_LABELS} of {len(table):,})" if len(table) > MOST_LABELS else ""
    ax = intervals(table.iloc[np.sort(clearest)], label, sort=False, ax=ax)
    ax.axvline(0, color=GREY, lw=0.8)
    return ax


def shrinkage(summary: pd.DataFrame, *, of: int | None = None, ax: Any = None) -> Any:
    """How far each raw value moves to its posterior mean, against the group's size."""
    ax, shown, summary = prepared(ax), len(summary), summary[summary["raw"].notna()]
    size, style = _sizes(summary), _point_style(len(summary))
    if len(summary) <= 300:
        ax.vlines(size, summary["raw"], summary["mean"], GREY, lw=0.7)
    ax.plot(size, summary["raw"], "x", color=ORANGE, label="Raw value", **style)
    ax.plot(size, summary["mean"], "o", color=BLUE, label="Estimate", **style)
    return _by_size(ax, size, "Mean" if "se" in summary else "Rate", sample_note(shown, of))


def funnel(summary: pd.DataFrame, limits: pd.DataFrame | None = None, *, of: int | None = None, ax: Any = None) -> Any:
    """The result of `funnel()`; or a `summary()` within the curves of `funnel_limits()`. Any `outlier` is named."""
    ax, (size, point, lines) = prepared(ax, height=4.4), _funnel_parts(summary, limits)
    marked = summary["outlier"].to_numpy() if "outlier" in summary else np.zeros(len(summary), dtype=bool)
    low, high = _funnel_range(size, point, lines, marked)
    shown, side = pinned(point.to_numpy(), low, high)
    for beyond, marker in ((0, "o"), (-1, "v"), (1, "^")):
        chosen = side == beyond
        label = "Off the scale" if beyond and chosen.any() and (beyond > 0 or side.max() < 1) else None
        ax.plot(size[chosen], shown[chosen], marker, color="black", label=label, **_point_style(len(summary)))
    _funnel_limits(ax, lines, are_curves=limits is not None)
    if marked.any():
        ax.plot(size[marked], shown[marked], "D", color=ORANGE, ms=6, label="Stands out")
    margin = 0.04 * (high - low) or 1
    ax.set_ylim(low - margin, high + 2 * margin)
    raw = "Raw mean" if "se" in summary else "Raw rate"
    heights = {"raw": raw, "raw_ratio": "Observed over expected", "raw_difference": "Raw mean, less that expected"}
    _by_size(ax, size, heights[str(point.name)], sample_note(len(summary), of))
    if marked.sum() <= _MOST_NAMED_POINTS:
        _name_points(ax, summary.index[marked], size.to_numpy()[marked], shown[marked])
    return ax


def _funnel_range(size: pd.Series, point: pd.Series, lines: pd.DataFrame, marked: Array) -> tuple[float, float]:
    """Room for outliers, and for the points and limits of all but the smallest groups, which would squash the rest."""
    smallest = size.quantile(0.15, interpolation="higher")
    limits = lines.loc[(_sizes(lines) >= smallest).to_numpy()].filter(regex="overdispersed_(lower|upper)_95")
    needed = np.append(limits, point[(size >= smallest).to_numpy() | marked])
    if not np.isfinite(needed).any():
        return 0, 1
    low, high = np.nanmin(needed), np.nanmax(needed)
    spare = (high - low) / 4
    return max(low - spare, min(low, point.min())), min(high + spare, max(high, point.max()))


def _funnel_limits(ax: Any, lines: pd.DataFrame, are_curves: bool) -> None:
    """Limits that belong to single points need not lie on a curve, so only their 95% ones are drawn, as dashes."""
    across = _sizes(lines)
    ax.plot(across, lines["centre"], "-" if are_curves else "_", color=GREY, lw=0.8, ms=3)
    for name in lines.filter(regex="_(lower|upper)_" if are_curves else "_(lower|upper)_95"):
        kind, side, level = name.split("_")
        meaning, colour = ("with usual variation", BLUE) if kind == "overdispersed" else ("by chance", "#E69F00")
        style = "_" if not are_curves else "--" if level == "95" else "-"
        label = f"{level}% {meaning}" if side == "upper" else None
        ax.plot(across, lines[name], style, label=label, color=colour, lw=1, rasterized=len(lines) > 300)


def _name_points(ax: Any, labels: pd.Index, across: Array, up: Array) -> None:
    middle = np.sqrt(np.prod(ax.get_xlim()))
    for text, x, y in zip(safe_labels(label_texts(labels), 24), across, up):
        offset, align = ((6, 3), "left") if x < middle else ((-6, 3), "right")
        ax.annotate(text, (x, y), offset, textcoords="offset points", fontsize=9, ha=align)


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
    ax = prepared(ax, height=2.8)
    for draws, name, colour in ((prior, "Prior", ORANGE), (posterior, "Posterior", BLUE)):
        logs = np.log10(draws.clip(1e-100, 1e100))
        heights, edges = np.histogram(
            logs, 40, np.quantile(logs, [0.02, 0.98] if name == "Prior" else [0.005, 0.995]).tolist()
        )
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
    log_ticks(ax.xaxis)
    legend_above(ax)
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


def heatmap(shares: pd.DataFrame, label: str, *, highest: float = 1, ax: Any = None) -> Any:
    """A table of values between 0 and `highest`. A small one shows its numbers, and a large one a scale."""
    ax, is_small = prepared(ax, height=min(2.2 + 0.3 * len(shares), 5)), max(shares.shape) <= 10
    image = ax.imshow(shares.to_numpy(), cmap="Blues", vmin=0, vmax=highest, aspect="auto", interpolation="none")
    if is_small:
        ax.set_title(label, fontsize=10)
    else:
        ax.figure.colorbar(image, ax=ax, label=label)
    for axis, labels in ((ax.xaxis, shares.columns), (ax.yaxis, shares.index)):
        if len(labels) <= MOST_LABELS:
            texts = safe_labels(label_texts(labels), 20)
            upright = axis is ax.xaxis and max(map(len, texts)) * len(texts) > 45
            axis.set_ticks(np.arange(len(labels)), texts, rotation=90 * upright, fontsize=8 if len(labels) > 15 else 10)
    if is_small:
        for (row, column), value in np.ndenumerate(shares.to_numpy()):
            ax.text(
                column,
                row,
                f"{value:.2f}",
                ha="center",
                va="center",
                fontsize=9,
                color="white" if value > 0.6 * highest else "black",
            )
    return ax


def reliability(table: pd.DataFrame, *, ax: Any = None) -> Any:
    """How often a class was right, against its held-out `predicted` probability."""
    ax = prepared(ax)
    error = np.sqrt(table["predicted"] * (1 - table["predicted"]) / table["count"])
    ax.plot([0, 1], [0, 1], "--", color=GREY, lw=0.8, label="Perfectly calibrated")
    ax.errorbar(
        table["predicted"], table["observed"], 2 * error, fmt="o-", color=BLUE, label="Held out, with 2 standard errors"
    )
    ax.set(xlabel="Predicted probability", ylabel="Observed frequency", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    legend_above(ax)
    return ax


def _point_style(points: int) -> dict[str, Any]:
    return {"ms": 5} if points <= 300 else {"ms": 2, "alpha": 0.5, "rasterized": True}


def _sizes(table: pd.DataFrame) -> pd.Series:
    """How much data each row has, in the first column that says so."""
    name = next(name for name in table if name in _SIZES)
    return (1 / table[name] if name == "se" else table[name]).rename(name)


def _by_size(ax: Any, size: pd.Series, label: str, sampled: str) -> Any:
    ax.set(xscale="log", xlabel=_SIZES[str(size.name)] + sampled, ylabel=label)
    log_ticks(ax.xaxis)
    legend_above(ax)
    return ax
