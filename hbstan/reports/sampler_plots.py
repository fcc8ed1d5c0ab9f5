"""ArviZ's trace, rank and energy plots, for the report."""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from hbstan.mcmc.draws import Run, Variable
from hbstan.mcmc.export import to_datatree
from hbstan.reports.plots import safe_labels

_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]


def figures(run: Run, variables: dict[str, Variable]) -> Iterator[tuple[str, Any]]:
    if not run.stats:
        return
    chains, draws = run.stats["lp"].shape
    shown = {"log density": run.stats["lp"].ravel()} | _representatives(run, variables)
    shown = {name: values for name, values in shown.items() if np.isfinite(values).all() and np.ptp(values) > 0}
    if draws < 20 or not shown:
        return
    import arviz_plots
    from matplotlib import pyplot

    tree = to_datatree(run, {"posterior": {name: Variable(values) for name, values in shown.items()}}, chains)
    style = {"figure_kwargs": {"figsize": (9, 2.8), "layout": "constrained"}, "color": _COLOURS}
    # At ArviZ's default, simulating the rank plot's band takes longer than the rest of the report.
    rank = functools.partial(arviz_plots.plot_rank, stats={"ecdf_pit": {"n_simulations": 200}})
    drawers = {"trace": arviz_plots.plot_trace, "rank": rank}
    drawers |= {"energy": arviz_plots.plot_energy} if "energy" in run.stats else {}
    for name, draw in drawers.items():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # ArviZ's remarks on a failed fit repeat the page's verdict
            figure = draw(tree, backend="matplotlib", **style).viz["figure"].item()
        pyplot.close(figure)
        for line in (line for ax in figure.axes for line in ax.lines):
            line.set(linewidth=0.6 if name == "trace" else 1.2, rasterized=name == "trace")
        yield name, figure


def _representatives(run: Run, variables: dict[str, Variable]) -> dict[str, Any]:
    """From each of two variables, the element that mixed worst."""
    effective, shown = run.diagnostics.table["ess_bulk"].to_dict(), {}
    for name, variable in list(variables.items())[:2]:
        names = variable.names(name)
        worst = int(np.argmin([effective.get(each, np.inf) for each in names]))
        values = variable.values.reshape(len(variable.values), -1)[:, worst]
        text = safe_labels([names[worst].replace("/", "|")], 30)[0]  # a DataTree forbids slashes
        shown[f"log {text}" if name == "concentration" else text] = (
            np.log(values) if name == "concentration" else values
        )
    return shown
