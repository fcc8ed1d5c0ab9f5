"""The survey's results, as Markdown tables."""

import pandas as pd
from benchmarks.timing import row
from surveys.answers import TOLERATED_GAP

USUAL_ROWS = 10_000  # up to which times are summarised
LISTED = 20
OUTCOMES = ["passed", "failed", "refused", "stopped", "crashed"]


def print_summary(results: pd.DataFrame) -> None:
    results = results.reindex(
        columns=results.columns.union(["attempts", "gap", "error", "excess", "where", "megabytes", "seconds"])
    )
    _heading(
        "Model",
        *map(str.capitalize, OUTCOMES),
        "Passed at once",
        "Compared",
        "Disagree",
        "Median s",
        "99% s",
        "Most MB",
    )
    for model, fits in [*results.groupby("model"), (f"All, on {results['table'].nunique()} tables", results)]:
        seconds = fits.loc[fits["rows"] <= USUAL_ROWS, "seconds"]
        row(
            model,
            *fits["outcome"].value_counts().reindex(OUTCOMES, fill_value=0),
            ((fits["outcome"] == "passed") & (fits["attempts"] == 1)).sum(),
            fits["gap"].count(),
            (fits["excess"] > TOLERATED_GAP).sum(),
            seconds.median(),
            seconds.quantile(0.99),
            fits["megabytes"].max(),
        )
    _list("Slowest", results.nlargest(LISTED, "seconds"), "seconds", "attempts")
    _list("Largest disagreements", results.dropna(subset="excess").nlargest(LISTED, "excess"), "gap", "error", "where")
    _list("Not passed", results[results["outcome"] != "passed"].sort_values(["outcome", "model"]), "outcome", "detail")


def _heading(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def _list(title: str, fits: pd.DataFrame, *columns: str) -> None:
    print(f"\n{title}\n")
    shown = fits[["table", "model", "columns", "rows", *columns]].replace({r"\|": r"\\|", r"\s+": " "}, regex=True)
    _heading(*map(str.capitalize, shown.columns))
    for cells in shown.itertuples(index=False):
        row(*cells)
