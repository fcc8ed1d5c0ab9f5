"""Tables as text, for people to read."""

import math
from typing import Any

import numpy as np
import pandas as pd


def printable(value: Any) -> str:
    """Text that cannot move a terminal's cursor or break a table's rows."""
    text = str(value)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() or c == "\xa0" else ascii(c)[1:-1] for c in text)
    )


def displayed(table: pd.DataFrame) -> pd.DataFrame:
    """Every cell as text, with the index as the first columns."""
    columns = [list(map(printable, table.index.get_level_values(level))) for level in range(table.index.nlevels)]
    columns += [_texts(values) for _, values in table.items()]
    names = ["" if name is None else printable(name) for name in (*table.index.names, *table.columns)]
    return pd.DataFrame(dict(enumerate(columns)), dtype=object).set_axis(names, axis=1)


def _texts(values: pd.Series) -> list[str]:
    if values.dtype.kind in "iu":
        return [f"{value:,}" for value in values]
    if values.dtype.kind != "f":
        return list(map(printable, values))
    values = values.mask(values.abs() < 1e-30, 0)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if len(sizes) and sizes.min() >= 1e-4 and sizes.max() < 100 * sizes.min():
        # Values of like size share their decimal places, so that they line up.
        places = 0 if (sizes % 1 == 0).all() else max(0, 3 - math.floor(math.log10(sizes.max())))
        return ["" if math.isnan(value) else f"{value:,.{places}f}" for value in values]
    return ["" if math.isnan(v) else f"{v:,.0f}" if 1000 <= abs(v) < 1e12 else f"{v:.4g}" for v in values]
