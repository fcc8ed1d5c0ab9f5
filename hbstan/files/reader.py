"""The one reader behind every command: a file's chosen columns as clean, typed chunks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError, suggestion
from hbstan.files import numbers
from hbstan.files.formats import Note, folded, open_sheet
from hbstan.files.totals import without_totals
from hbstan.tables.frames import refuse

# A label is always text, and "NA" is a label. An outcome is a label in any letter case. A category is text that
# may be missing, a measure is a number that may be, and a feature is whichever of the two its values are.
Role = Literal["label", "outcome", "category", "feature", "count", "number", "measure"]
MOST_CELLS_IN_MEMORY = 300_000_000
_MISSING_WORDS = ["na", "n/a", "#n/a", "nan", "null", "?"]


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    case: str = "check"
    totals: str = "check"


class Reader:
    def __init__(self, path: Path, wanted: Sequence[str], options: ReadOptions, note: Note) -> None:
        self.options, self.note = options, note
        self.sheet = open_sheet(path, wanted, options.encoding, options.sheet, note)
        self.evident = numbers.evident_mark({cell for row in self.sheet.head[:50] for cell in row[:200]})
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.sheet.names):
            self._positions.setdefault(folded(name), []).append(position)

    def has(self, name: Any) -> bool:
        return folded(name) in self._positions

    def position(self, name: Any) -> int:
        """Where a column is, whatever its letter case and spacing."""
        names, found = self.sheet.names, self._positions.get(folded(name), [])
        found = [position for position in found if names[position] == name] or found
        if not found:
            raise DataError(f"There is no column {name!r}. {suggestion(name, names)}")
        if len(found) > 1:
            raise DataError(f"There are {len(found)} columns named {name!r}. Rename all but one.")
        return found[0]

    def others(self, used: Sequence[Any]) -> list[str]:
        """The remaining columns, but for unnamed ones that are empty or only number the rows."""
        taken, kept = {self.position(name) for name in used}, []
        for position, name in enumerate(self.sheet.names):
            if position in taken:
                continue
            if name == f"column {position + 1}" or name.startswith("Unnamed: "):
                cells = [cell for row in self.sheet.head if position < len(row) and (cell := row[position].strip())]
                if all(map(str.isdigit, cells)) and len(set(cells)) == len(cells) and (position == 0 or not cells):
                    self.note(f"Column {position + 1} has no name, and is left out.")
                    continue
            kept.append(name)
        return kept

    def chunks(self, roles: Mapping[Any, Role], known: Mapping[Any, Any] | None = None) -> Iterator[pd.DataFrame]:
        """The columns, under the names that `roles` gives them. `known` labels are spellings to check against."""
        sources = {name: self.sheet.names[self.position(name)] for name in roles}
        columns = {name: _Column(role, self, (known or {}).get(name, ())) for name, role in roles.items()}

        def typed() -> Iterator[pd.DataFrame]:
            for raw in self.sheet.read(list(dict.fromkeys(sources.values()))):
                as_text = raw.index.name == "line"
                raw = self._data_rows(raw) if as_text else raw
                if len(raw):
                    cells = {
                        name: raw.iloc[:, self.position(name)] if as_text else raw[sources[name]] for name in roles
                    }
                    yield pd.DataFrame({name: columns[name].read(values) for name, values in cells.items()}, raw.index)

        counts = [name for name, role in roles.items() if role == "count"]
        empty = True
        for chunk in without_totals(typed(), counts, self.options.totals, self.note):
            empty = False
            yield chunk
        if empty:
            raise DataError("The file has a header but no rows.")

    def _data_rows(self, raw: pd.DataFrame) -> pd.DataFrame:
        """Without blank rows, repeated headers, and footnotes that a spreadsheet has padded into rows."""
        first = raw.iloc[:, 0].str.strip()
        if (suspects := raw[(first == "") | (first == self.sheet.names[0])]).size:
            cells = suspects.apply(lambda column: column.str.strip())
            headers = ((cells == np.array(self.sheet.names, dtype=object)) | (cells == "")).all(axis=1)
            for line in cells.index[headers & (cells != "").any(axis=1)][:3]:
                self.note(f"Line {line} repeats the header, and is left out.")
            raw = raw.drop(cells.index[headers])
        while (
            len(raw)
            and raw.shape[1] > 1
            and not "".join(raw.iloc[-1, 1:]).strip()
            and re.search(r"^#|: |(\S+ ){3}", raw.iloc[-1, 0])
        ):
            self.note(f"Line {raw.index[-1]} is taken as a footnote, not data: {raw.iloc[-1, 0][:60]!r}.")
            raw = raw.iloc[:-1]
        return raw


def gathered(chunks: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """All the chunks as one table, for models that need their rows together."""
    parts, cells = [], 0
    for chunk in chunks:
        parts.append(chunk)
        cells += chunk.size
        if cells > MOST_CELLS_IN_MEMORY:
            raise DataError(
                f"This model holds its rows in memory, and they are past the limit of {MOST_CELLS_IN_MEMORY:,} cells."
            )
    return pd.concat(parts)


def _spelling_keys(texts: pd.Index) -> list[str]:
    plain = texts if texts.str.isascii().all() else texts.str.normalize("NFKC")
    return plain.str.lower().str.removesuffix(".").tolist()


class _Column:
    """Cleans each distinct value once, and remembers what earlier chunks settled."""

    def __init__(self, role: Role, reader: Reader, known: Any) -> None:
        self.role, self.reader, self.noted = role, reader, False
        self.case = "merge" if role == "outcome" else reader.options.case
        labels = [label for label in known if isinstance(label, str)]
        self.spellings, self.accepted = dict(zip(_spelling_keys(pd.Index(labels, dtype=str)), labels)), set(labels)
        units = role in ("feature", "measure")
        self.numbers = numbers.NumberReader(
            reader.options.decimal, reader.evident, reader.sheet.delimiter, role == "count", units
        )

    def read(self, cells: pd.Series) -> Any:
        kind = cells.cat.categories.dtype if isinstance(cells.dtype, pd.CategoricalDtype) else cells.dtype
        if not isinstance(kind, pd.StringDtype):
            return cells.astype("category" if self.role == "category" else cells.dtype).array
        codes, seen = pd.factorize(cells)
        texts = pd.Index(seen.astype(str)).str.strip()
        if not texts.str.isascii().all():
            texts = texts.str.normalize("NFC").str.replace("\xa0", " ")
        if self.role == "feature" and (texts != "").any():
            self.role = self._decide(cells, codes, texts)
        missing = self._missing(cells, texts)
        codes = np.append(np.where(missing, -1, np.cumsum(~missing) - 1), -1)[codes]
        if self.role in ("count", "number", "measure", "feature"):
            return self.numbers(cells, codes, texts[~missing])
        merged, labels = pd.factorize(self._spelt(cells, codes, texts[~missing]))
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], labels, validate=False)

    def _missing(self, cells: pd.Series, texts: pd.Index) -> Array:
        blank = np.asarray(texts == "")
        if self.role == "label":
            return blank
        words = np.asarray(texts.str.lower().isin([*_MISSING_WORDS, *["-", "."] * (self.role == "measure")]))
        if (~(blank | words)).any() and texts[~(blank | words)].str.fullmatch("[A-Z]{2,5}").all():
            words = words & (texts != "NA")  # among codes, it is Namibia or North America
        if words.any() and not self.noted:
            self.noted = True
            self.reader.note(f"Column {cells.name!r}: {texts[words][0]!r} is read as a missing value.")
        return blank | words

    def _decide(self, cells: pd.Series, codes: Array, texts: pd.Index) -> Role:
        present = ~np.asarray(texts.str.lower().isin([*_MISSING_WORDS, "", "-", "."]))
        numeric = np.logical_or(*numbers.readable(numbers.tidied(texts, units=True)).values())
        if not present.any() or texts.str.fullmatch(r"0\d+").any():
            return "category"
        if numeric[present].all():
            return "measure"
        if numeric.sum() > max(10, 0.8 * present.sum()):
            problem = "is not a number, unlike the rest of the column. Correct it, or name the column in --categorical."
            refuse(cells, np.append(present & ~numeric, False)[codes], problem)
        with_units = np.asarray(texts.str.fullmatch(r"-?[\d.,]+ ?[^\d\s]{1,5}"))
        if with_units.sum() > max(20, 0.8 * present.sum()):
            problem = "is a number with a unit. Remove the units, or name the column in --categorical."
            refuse(cells, np.append(with_units, False)[codes], problem)
        return "category"

    def _spelt(self, cells: pd.Series, codes: Array, texts: pd.Index) -> pd.Index:
        """Merge, keep apart or refuse labels that are spelt nearly alike. Single letters are codes."""
        if self.case == "keep":
            return texts
        labels = texts.tolist()
        usual = [self.spellings.setdefault(key, label) for key, label in zip(_spelling_keys(texts), labels)]
        if self.case == "merge" or usual == labels:
            return pd.Index(usual, dtype=str)
        clash = np.array([a != b and len(a) > 1 and a not in self.accepted for a, b in zip(labels, usual)])
        if clash.any():
            bad = np.append(clash, False)[codes]
            refuse(
                cells,
                bad,
                f"differs from {usual[codes[np.argmax(bad)]]!r} only in case or form. Pass --case merge or keep.",
            )
        return texts
