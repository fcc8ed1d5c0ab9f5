"""The example tables that ship with hbstan."""

from pathlib import Path

import pandas as pd

from hbstan.errors import check_choice
from hbstan.paths import bundled


def example_path(name: str) -> Path:
    files = {path.name.split(".")[0]: path for path in sorted(bundled("data").glob("*.csv*"))}
    check_choice("The example", name, files)
    return files[name]


def example(name: str) -> pd.DataFrame:
    """An example table, such as `"surgical"`. `data/README.md` lists them with their sources.

    Parameters
    ----------
    name
        The file's name, without its extension.

    Returns
    -------
    DataFrame
        A new copy on every call.
    """
    return pd.read_csv(example_path(name))
