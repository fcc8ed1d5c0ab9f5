"""The HTML report, and the card that a notebook shows."""

import base64
import datetime
import functools
import hashlib
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.paths import PathLike, replacing
from hbstan.reports.figures import image
from hbstan.reports.findings import Findings
from hbstan.reports.page_tables import PageTable, page_table
from hbstan.reports.plot_sets import Plots

_TEMPLATES = Path(__file__).parent / "templates"
_SECTIONS = {"reliability": "checks", "confusion": "checks", "prior_posterior": "priors", "trace": "sampler"}
_WORST_MIXED = 12


@dataclass(frozen=True)
class Heading:
    model: str
    fitted_to: str
    priors: dict[str, str]
    diagnostics: Diagnostics
    findings: Findings


@dataclass(frozen=True)
class Content:
    heading: Heading
    title: str
    tables: dict[str, pd.DataFrame]  # the first answers the question
    plots: Plots
    checks: dict[str, pd.DataFrame]
    options: dict[str, Any]
    columns: dict[str, Any]


def card(heading: Heading) -> str:
    return _templates().get_template("card.html").render(heading=heading)


def write(path: PathLike, content: Content) -> None:
    diagnostics, script = content.heading.diagnostics, (_TEMPLATES / "tables.js").read_text(encoding="utf-8")

    def shown(tables: dict[str, pd.DataFrame]) -> list[PageTable]:
        return [page_table(title, table, diagnostics.effective_draws) for title, table in tables.items() if len(table)]

    worst_first = diagnostics.table.sort_values("r_hat", ascending=False, na_position="first").head(_WORST_MIXED)
    worst_first = worst_first.assign(r_hat=worst_first["r_hat"].map("{:.3f}".format))
    packages = ", ".join(f"{name} {version(name)}" for name in ("hbstan", "numpy", "pandas", "scipy"))
    html = (
        _templates()
        .get_template("report.html")
        .render(
            title=content.title,
            heading=content.heading,
            diagnostics=diagnostics,
            tables=shown(content.tables),
            checks=shown(content.checks),
            convergence=shown({"The quantities that mixed worst": worst_first}),
            figures=_figures_by_section(content.plots, content.heading.findings),
            options={name: repr(value)[:300] for name, value in content.options.items()},
            columns={name: repr(value)[:2000] for name, value in content.columns.items() if value not in (None, [])},
            software=f"{packages}, Python {platform.python_version()} on {platform.system()} {platform.machine()}",
            today=datetime.date.today().isoformat(),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
    with replacing(path) as scratch:
        scratch.write_text(html, encoding="utf-8", errors="replace")


def _figures_by_section(plots: Plots, findings: Findings) -> dict[str, list[Any]]:
    figures: dict[str, list[Any]] = {section: [] for section in ("lead", "more", *_SECTIONS.values())}
    for name, draw in plots.items():
        if name not in findings.unreported:
            figures["lead" if name == findings.figure else _SECTIONS.get(name, "more")].append(image(name, draw))
    return figures


@functools.cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(_TEMPLATES)
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
