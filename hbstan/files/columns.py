"""Turn a column's text into labels or numbers, as its role asks."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.files import numbers
from hbstan.files.sources import Note
from hbstan.tables.frames import refuse

# A label is always text, and "NA" is a label. An outcome is a label in any letter case. A category is text that
# may be missing, a measure is a number that may be, and a feature is whichever of the two its values are.
Role = Literal["label", "outcome", "category", "feature", "count", "number", "measure"]
_MISSING_WORDS = ["na", "n/a", "#n/a", "nan", "null", "?"]


def _spelling_keys(texts: pd.Index) -> list[str]:
    plain = texts if texts.str.isascii().all() else texts.str.normalize("NFKC")
    return plain.str.lower().str.removesuffix(".").tolist()


class Column:
    """Cleans each distinct value once, and remembers what earlier chunks settled."""

    def __init__(self, role: Role, known: Any, case: str, read_numbers: numbers.NumberReader, note: Note) -> None:
        self.role, self.numbers, self.note, self.noted = role, read_numbers, note, False
        self.case = "merge" if role == "outcome" else case
        labels = [label for label in known if isinstance(label, str)]
        self.spellings = dict(zip(_spelling_keys(pd.Index(labels, dtype=str)), labels))
        self.accepted = set(labels)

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
            self.note(f"Column {cells.name!r}: {texts[words][0]!r} is read as a missing value.")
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
