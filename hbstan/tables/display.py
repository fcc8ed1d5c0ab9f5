"""Tables as text, for people to read."""

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.tables.digits import rounded, supported_places

_LINE_WIDTH = 100
_SHARES = ("probability", "pooling", "coherence", "q_value")


def printable(value: Any) -> str:
    """Text that cannot move a terminal's cursor or break a table's rows."""
    text = str(value)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() or c == "\xa0" else ascii(c)[1:-1] for c in text)
    )


def bulleted(sentences: list[str]) -> list[str]:
    return [
        textwrap.fill(printable(each), _LINE_WIDTH, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
        for each in sentences
    ]


def displayed(table: pd.DataFrame, effective_draws: float = budgets.USUAL_DRAWS) -> pd.DataFrame:
    """Every cell as text, with the index as the first columns, and estimates to the digits that the draws support."""
    places = supported_places(table, effective_draws)
    columns = [list(map(printable, table.index.get_level_values(level))) for level in range(table.index.nlevels)]
    for position, (name, values) in enumerate(table.items()):
        if values.dtype.kind == "f" and position in places:
            columns.append(list(map(rounded, values, places[position])))
        elif values.dtype.kind == "f" and (name in _SHARES or str(name).startswith(("p_", "p["))):
            columns.append(list(map(_share, values)))
        else:
            columns.append(_texts(values))
    names = ["" if name is None else printable(name) for name in (*table.index.names, *table.columns)]
    return pd.DataFrame(dict(enumerate(columns)), dtype=object).set_axis(names, axis=1)


def _share(value: float) -> str:
    """Two places, but a small probability is not shown as none."""
    return f"{value:.1g}" if 0 < value < 0.0095 else rounded(value, 2)


def _texts(values: pd.Series) -> list[str]:
    if values.dtype.kind in "iu":
        return [f"{value:,}" for value in values]
    if values.dtype.kind != "f":
        return list(map(printable, values))
    values = values.mask(values.abs() < 1e-30, 0)
    sizes, places = np.abs(values[np.isfinite(values) & (values != 0)]), math.nan
    if (sizes % 1 == 0).all():
        places = 0
    elif sizes.min() >= 1e-4 and sizes.max() < 100 * sizes.min():
        # Values of like size share their decimal places, so that they line up.
        places = max(0, 2 - math.floor(math.log10(sizes.max())))
    return [rounded(value, places) for value in values]
