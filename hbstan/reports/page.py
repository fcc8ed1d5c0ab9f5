"""The HTML report, and the card that a notebook shows."""

import base64
import datetime
import io
import platform
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hbstan.mcmc.checks import misfits
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.mcmc.draws import Run, Variable
from hbstan.paths import PathLike, replacing
from hbstan.reports import plots, sampler_plots
from hbstan.tables.display import displayed

MOST_ROWS = 80
# matplotlib's settings and Python's warning filters are global, so two reports at once would restore them wrongly.
_ONE_AT_A_TIME = threading.Lock()
_STYLE: Any = {"svg.fonttype": "none", "text.usetex": False}
_CHECK_PLOTS = ("reliability", "confusion", "prior_posterior")
_CAPTIONS = {
    "intervals": "Estimates with 95% intervals. Where intervals overlap a lot, the order is uncertain.",
    "shrinkage": "Small groups move furthest from their raw values, because their own data say least.",
    "funnel": "The inner limits allow for chance alone; overdispersed ones also allow groups to differ as usual.",
    "ranks": "Expected ranks with 95% intervals.",
    "prior_posterior": "A posterior much like the prior means that the data say little about this.",
    "base": "How common each level is in the population.",
    "concentration": "A low concentration means that groups differ a lot; a high one, that they are alike.",
    "same_kind": "How probable it is that two groups are of one kind.",
    "same_category": "How probable it is that two objects are in one category.",
    "rule": "A low temperature favours the likeliest option; the lapse rate is the share of guesses.",
    "coefficients": "Effects with 95% intervals.",
    "scale": "How large the effects are, as learnt from the data.",
    "discount": "A high discount means many rare continuations.",
    "reliability": "Points on the diagonal mean that the probabilities can be taken at face value.",
    "confusion": "Which classes are mistaken for which.",
    "trace": "Chains should overlap, with no trend.",
    "rank": "Each chain's ranks should stay near the middle. Brief excursions from any shaded band are usual.",
    "energy": "The two curves should have about the same width.",
}


@dataclass(frozen=True)
class Heading:
    model: str
    fitted_to: str
    priors: dict[str, str]


@dataclass(frozen=True)
class Content:
    heading: Heading
    findings: dict[str, pd.DataFrame]
    plots: dict[str, Callable[[Any], Any]]
    checks: dict[str, pd.DataFrame]
    options: dict[str, Any]
    columns: dict[str, Any]
    variables: dict[str, Variable]
    run: Run


def card(heading: Heading, diagnostics: Diagnostics) -> str:
    return _render("card.html", heading=heading, diagnostics=diagnostics)


def write(path: PathLike, content: Content) -> None:
    diagnostics = content.run.diagnostics
    import matplotlib

    with _ONE_AT_A_TIME, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # text stays text, so the browser's fonts draw it
        figures = {name: _figure(name, _drawn(draw)) for name, draw in content.plots.items()}
        sampler = [_figure(name, figure) for name, figure in sampler_plots.figures(content.run, content.variables)]
    worst_first = diagnostics.table.sort_values("r_hat", ascending=False, na_position="first")
    packages = ", ".join(f"{name} {version(name)}" for name in ("hbstan", "numpy", "pandas", "scipy"))
    html = _render(
        "report.html",
        heading=content.heading,
        diagnostics=diagnostics,
        findings={title: _table(table) for title, table in content.findings.items()},
        checks={title: _table(table) for title, table in content.checks.items() if len(table)},
        misfits=misfits(content.checks.values()),
        figures=[figure for name, figure in figures.items() if name not in _CHECK_PLOTS],
        check_figures=[figure for name, figure in figures.items() if name in _CHECK_PLOTS],
        convergence=_table(worst_first, 12) if len(worst_first) else None,
        sampler_figures=sampler,
        options={name: repr(value)[:300] for name, value in content.options.items()},
        columns={name: repr(value)[:2000] for name, value in content.columns.items() if value not in (None, [])},
        software=f"{packages}, Python {platform.python_version()} on {platform.system()} {platform.machine()}",
        today=datetime.date.today().isoformat(),
    )
    with replacing(path) as scratch:
        scratch.write_text(html, encoding="utf-8", errors="replace")


def _render(template: str, **values: Any) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(template).render(**values)


def _table(table: pd.DataFrame, most: int = MOST_ROWS) -> dict[str, Any]:
    hidden = max(len(table) - most, 0)
    shown = displayed(table.iloc[np.r_[: most // 2, -most // 2 : 0]] if hidden else table)
    rows = shown.to_numpy().tolist()
    return {"columns": shown.columns, "labels": table.index.nlevels, "rows": rows, "hidden": hidden, "gap": most // 2}


def _drawn(draw: Callable[[Any], Any]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    figure.set_label(plots.RESIZABLE)
    draw(figure.subplots())
    return figure


def _figure(name: str, figure: Any) -> dict[str, str]:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=130, metadata={"Date": None})
    return {
        "source": "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(),
        "caption": _CAPTIONS[name.partition(" by ")[0]],
    }
