"""A case study's page. Its title and text are the study's docstring."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import pyplot

from hbstan.tables.display import displayed

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"]


@dataclass
class Page:
    folder: Path
    name: str
    mnist: Path | None = None
    parts: list[str] = field(default_factory=list)

    def table(self, caption: str, table: pd.DataFrame) -> None:
        shown = displayed(table)
        rows = [list(shown.columns), ["---"] * shown.shape[1], *shown.to_numpy().tolist()]
        self.parts += [caption, "\n".join(f"| {' | '.join(row)} |" for row in rows)]

    def figure(self, caption: str, ax: Any) -> None:
        file = f"{self.name}_{sum(part.startswith('![') for part in self.parts) + 1}.png"
        ax.figure.savefig(self.folder / file, dpi=80, bbox_inches="tight")
        pyplot.close(ax.figure)
        self.parts.append(f"![{caption}]({file})")

    def write(self, docstring: str) -> Path:
        title, _, text = inspect.cleandoc(docstring).partition("\n\n")
        source = f"Regenerate with `python scripts/case_studies.py {self.name}`."
        path = self.folder / f"{self.name}.md"
        path.write_text("\n\n".join([f"# {title.rstrip('.')}", text, *self.parts, source]) + "\n", encoding="utf-8")
        return path
