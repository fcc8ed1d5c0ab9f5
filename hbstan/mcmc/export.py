"""Export to ArviZ."""

from typing import Any

import numpy as np
import pandas as pd

from hbstan.mcmc.draws import Run, Variable
from hbstan.tables.labels import label_texts


def to_datatree(run: Run, groups: dict[str, dict[str, Variable]], chains: int) -> Any:
    """A DataTree from variables by ArviZ group, such as `posterior` and `log_likelihood`."""
    import xarray as xr

    draws = max(len(variable.values) for variables in groups.values() for variable in variables.values())
    if draws == 1 and "log_likelihood" in groups:
        draws = 250 * chains
    chains = chains if draws % chains == 0 else 1
    if run.stats:
        groups = {**groups, "sample_stats": {name: Variable(values.ravel()) for name, values in run.stats.items()}}
    datasets = {}
    for group, variables in groups.items():
        arrays = {name: _labelled(variable, chains, draws) for name, variable in variables.items()}
        if group == "log_likelihood":
            arrays = {name: _unsettled(values) for name, values in arrays.items()}
        datasets[group] = xr.Dataset(arrays)
    for dataset in datasets.values():
        dataset.attrs.update(inference_library="hbstan", method=run.diagnostics.method)
    return xr.DataTree.from_dict(datasets)


def _unsettled(log_likelihood: Any) -> Any:
    """ArviZ refuses a log likelihood that never varies, as under a fixed prior, so vary it far below any use."""
    constant = log_likelihood.std(("chain", "draw")) < 1e-8
    if not constant.any():
        return log_likelihood
    noise = np.random.default_rng(0).uniform(-1e-7, 1e-7, log_likelihood.shape)
    return log_likelihood + noise * constant.to_numpy()


def _labelled(variable: Variable, chains: int, draws: int) -> Any:
    import xarray as xr

    values = variable.values if len(variable.values) > 1 else np.repeat(variable.values, draws, axis=0)
    values = values.reshape(chains, -1, *values.shape[1:])
    coords = {"chain": np.arange(chains), "draw": np.arange(values.shape[1])}
    for dim, labels in variable.dims.items():
        # ArviZ fails on categorical and nested indexes.
        numeric = pd.Index(labels).dtype.kind in "iuf"
        coords[dim] = np.asarray(labels) if numeric else np.array(label_texts(labels), dtype=object)
    return xr.DataArray(values, coords, list(coords))
