"""Turn a column's cells into labels or numbers, as its role asks."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.cli.files import numbers
from hbstan.cli.files.ledger import Ledger
from hbstan.cli.files.options import ReadOptions
from hbstan.errors import DataError, advice
from hbstan.tables import labels, measurements
from hbstan.tables.frames import refuse

Role = Literal[
    "label",  # always text, and "NA" is a label
    "copy",  # a label that only goes into the results, and so is never checked
    "outcome",  # a label in any letter case, which may be missing
    "category",  # text, which may be missing
    "count",
    "weight",  # a number that totals add up, as they do counts
    "number",
    "measure",  # a number, which may have a currency or percent sign, or a date
    "feature",  # a category or a measure, as its values show
]
_NUMBER_ROLES = ("count", "weight", "number", "measure", "feature")
_TRUTHS = ["TRUE", "FALSE", "YES"]
_UNCLEAR_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?:[ T,].*)?|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}"
_REMEMBERED_TEXTS = 2000
_MOST_USUAL_TEXTS = 50_000
_PADDED = "could be a number or a code. If the column holds numbers, remove their leading zeros."


def _spelling_keys(texts: pd.Index) -> list[str]:
    plain = texts if texts.str.isascii().all() else texts.str.normalize("NFKC")
    plain = plain.str.lower().str.removesuffix(".")
    if (plain.str.startswith("0") | plain.str.endswith(".0")).any():  # spreadsheets drop zeros, and pandas adds one
        plain = plain.str.replace(r"^0*(\d+?)(?:\.0)?$", r"\1", regex=True)
    return plain.tolist()


def _is_text(cells: pd.Series) -> bool:
    """Text, among which a workbook may have typed numbers."""
    if cells.dtype == object:
        return pd.api.types.infer_dtype(cells) in ("string", "floating", "mixed", "empty")
    kind = cells.cat.categories.dtype if isinstance(cells.dtype, pd.CategoricalDtype) else cells.dtype
    return isinstance(kind, pd.StringDtype)


class Column:
    """Cleans each distinct value once, and remembers what earlier chunks settled."""

    def __init__(
        self, name: Any, role: Role, known: Any, delimiter: str | None, options: ReadOptions, ledger: Ledger
    ) -> None:
        self.name, self.role, self.options, self.ledger = name, role, options, ledger
        self.is_guessed, self.holds_dates = role == "feature", False
        self.numbers = numbers.NumberReader(options.decimal, delimiter, role == "count", role in ("feature", "measure"))
        self.case = {"outcome": "merge", "copy": "keep"}.get(role, options.case)
        self.accepted = dict.fromkeys(label for label in known if isinstance(label, str))
        keys = _spelling_keys(pd.Index(list(self.accepted), dtype=str)) if self.accepted else []
        self.spellings = dict(zip(keys, self.accepted))
        self.usual_texts = pd.Index([])  # a chunk that has only these needs no check of its spelling
        self.only_codes: bool | None = None  # whether every value so far is a few capitals
        self.na_was_a_code: bool | None = None
        self.first_texts: dict[str, None] = {}  # of a feature that was taken for labels

    def read(self, cells: pd.Series) -> Any:
        cells = cells.rename(self.name)
        if not _is_text(cells):
            return self._typed(cells)
        is_plain = self.role in _NUMBER_ROLES and self.role != "feature" and not self.options.na_values
        if is_plain and (values := self.numbers.plain(cells, zeros_may_lead=not self.is_guessed)) is not None:
            return values
        codes, seen = labels.factorise(cells)
        typed = np.array([isinstance(each, float) for each in seen] if cells.dtype == object else [False] * len(seen))
        texts = pd.Index(seen.astype(str)).str.strip()
        if not texts.str.isascii().all():
            texts = texts.str.normalize("NFC").str.replace("\xa0", " ")
        if self.role == "feature":
            self.role = self._decide(cells, codes, texts)
        present = ~self._missing(texts)
        codes = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)[codes]
        texts, typed = texts[present], typed[present].astype(bool)
        if self.role == "measure" and (self.holds_dates or measurements.are_dates(texts)):
            self.holds_dates = True
            return texts.array.take(codes, allow_fill=True)
        if self.is_guessed:
            self._watch(cells, codes, texts)
        if self.role in _NUMBER_ROLES:
            return self.numbers(cells, codes, texts, typed)
        merged, spelt = pd.factorize(self._spelt(cells, codes, texts))
        return pd.Categorical.from_codes(np.append(merged, -1)[codes], spelt, validate=False)

    def _typed(self, cells: pd.Series) -> Any:
        if self.options.na_values:
            cells = cells.mask(labels.codes_in(pd.Index(self.options.na_values).unique(), cells) >= 0)
        holds_float_labels = self.role not in _NUMBER_ROLES and cells.dtype.kind == "f"
        if holds_float_labels and cells.abs().max() < 2**53 and (cells.dropna() % 1 == 0).all():
            cells = cells.astype("Int64")  # Stata and SPSS keep identifiers as floats
        return cells.astype("category" if self.role == "category" else cells.dtype).array

    def _missing(self, texts: pd.Index) -> Array:
        declared = np.asarray(texts.isin(self.options.na_values)) & (self.role != "copy")
        missing = declared | np.asarray(texts == "")
        if self.role in ("label", "copy"):
            return missing
        dashes = ["-", "."] * (self.role == "measure")
        words = np.asarray(texts.str.lower().isin([*numbers.MISSING_WORDS, *dashes])) & ~missing
        is_na = np.asarray(texts == "NA") & ~missing
        if self.role == "category" and self._na_is_a_code(texts[~(missing | words)], bool(is_na.any())):
            words &= ~is_na
        for word in texts[words]:
            self.ledger.remark("Read as missing", f"{word!r} in {self.name!r}")
        return missing | words

    def _na_is_a_code(self, others: pd.Index, occurs: bool) -> bool:
        """Among codes, NA is Namibia or North America."""
        if len(others) and self.only_codes is not False:
            self.only_codes = bool(others.str.fullmatch("[A-Z]{2,5}").all() and not others.isin(_TRUTHS).any())
        is_code = bool(self.only_codes or "NA" in self.accepted)
        if self.na_was_a_code not in (None, is_code):
            raise DataError(
                f"Column {self.name!r}: 'NA' could be a code or a missing value. If it is a code, rename it. "
                "If not, pass --na-values NA."
            )
        if occurs:
            self.na_was_a_code = is_code
            if is_code:
                self.ledger.remark("'NA' is read as a code, unless you pass --na-values NA, in", repr(self.name))
        return is_code

    def _decide(self, cells: pd.Series, codes: Array, texts: pd.Index) -> Role:
        """A feature stays undecided while all its values are missing."""
        absent = texts.str.lower().isin([*numbers.MISSING_WORDS, ""]) | texts.isin(self.options.na_values)
        if absent.all():
            return "feature"
        present = texts[~absent & ~texts.isin(["-", "."])]
        if measurements.are_dates(present):
            return "measure"
        if len(present) and numbers.are_numbers(present).all() and not _zero_padded(present).any():
            return "measure"
        if found := _hidden_measurement(present):
            refuse(cells, np.append(texts == found.example, False)[codes], f"{found.problem}{_as_labels()}")
        return "category"

    def _watch(self, cells: pd.Series, codes: Array, texts: pd.Index) -> None:
        """Gather what could overturn the decision, which rested on the first rows."""
        if self.role == "measure" and (padded := _zero_padded(texts)).any():
            refuse(cells, np.append(padded, False)[codes], f"{_PADDED}{_as_labels()}")
        if self.role == "category" and len(self.first_texts) < _REMEMBERED_TEXTS:
            self.first_texts |= dict.fromkeys(texts[:_REMEMBERED_TEXTS])

    def finish(self) -> None:
        """Judge a feature again, now that the whole of it has been seen."""
        texts = pd.Index([text for text in self.first_texts if text not in ("-", ".")], dtype=str)
        if found := _hidden_measurement(texts):
            raise DataError(f"Column {self.name!r}: {found.example!r} {found.problem}{_as_labels()}")

    def _spelt(self, cells: pd.Series, codes: Array, texts: pd.Index) -> pd.Index:
        """Merge, keep apart or refuse labels that are spelt nearly alike. Single letters are codes."""
        if self.case == "keep" or (len(self.usual_texts) and (self.usual_texts.get_indexer(texts) >= 0).all()):
            return texts
        written = texts.tolist()
        usual = [self.spellings.setdefault(key, label) for key, label in zip(_spelling_keys(texts), written)]
        if usual == written:
            if len(self.spellings) < _MOST_USUAL_TEXTS:
                self.usual_texts = pd.Index(list(self.spellings.values()), dtype=object)
            return texts
        # Labels that a saved model keeps apart stay apart.
        usual = [label if label in self.accepted else other for label, other in zip(written, usual)]
        if self.case == "merge":
            return pd.Index(usual, dtype=str)
        clash = np.array([a != b and not (len(a) == 1 and a.swapcase() == b) for a, b in zip(written, usual)])
        if clash.any():
            bad = np.append(clash, False)[codes]
            other = usual[codes[np.argmax(bad)]]
            refuse(cells, bad, f"differs from {other!r} only in case or form. Pass --case merge or --case keep.")
        return texts


def _zero_padded(texts: pd.Index) -> Array:
    return np.asarray(texts.str.fullmatch(r"0\d+"), dtype=bool)


def _hidden_measurement(texts: pd.Index) -> measurements.Disguise | None:
    """As `measurements.disguise`, with the forms that only a file leaves in doubt."""
    if len(texts) <= measurements.MOST_FRACTIONAL_LEVELS:
        return None
    numeric = numbers.are_numbers(texts)
    if len(texts) > measurements.MOST_WHOLE_LEVELS:
        if numeric.all() and (padded := _zero_padded(texts)).any():
            return measurements.Disguise(texts[padded][0], _PADDED)
        dates = np.asarray(texts.str.fullmatch(_UNCLEAR_DATE), dtype=bool)
        if dates.mean() > 0.8 and (unclear := ~np.asarray(texts.str.fullmatch(labels.DATE), dtype=bool)).any():
            return measurements.Disguise(texts[unclear][0], "is among dates, but is not written like 2021-04-30.")
    return measurements.disguise(texts, numeric)


def _as_labels() -> str:
    as_labels = advice("If the column holds labels, name it in {}.", "categorical")
    return as_labels + advice("To leave it out, name it in {}.", "ignore")
