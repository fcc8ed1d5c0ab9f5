"""Label the base and the concentration of tables of counts."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from hbstan.mcmc.draws import Variable
from hbstan.pooling.dirichlet.hyperparameters import Hyperparameters
from hbstan.tables.labels import label_texts


def hyperparameter_variables(
    values: Hyperparameters, features: Sequence[Any], levels: Sequence[pd.Index], kinds: pd.Index | None = None
) -> dict[str, Variable]:
    """Labelled draws. `features` is [None] for a lone table."""
    outer: dict[str, Any] = {} if kinds is None else {"kind": kinds}
    if list(features) == [None]:
        tables, cells = outer, outer | {"level": levels[0]}
    else:
        names = [f"{name}={level}" for name, each in zip(features, levels) for level in label_texts(each)]
        tables, cells = outer | {"feature": features}, outer | {"level": names}
    return {
        name: Variable(draws.reshape(len(draws), *map(len, dims.values())), dims)
        for name, draws, dims in (("concentration", values.concentration, tables), ("base", values.base, cells))
    }


def parameter_names(tables: Sequence[Any], levels: Sequence[pd.Index]) -> list[str]:
    """Names for every level's base and then every table's concentration. A lone table may be None."""
    prefixes = ["" if table is None else f"{table}=" for table in tables]
    bases = [f"base[{prefix}{level}]" for prefix, each in zip(prefixes, levels) for level in label_texts(each)]
    return [*bases, *("concentration" if table is None else f"concentration[{table}]" for table in tables)]
