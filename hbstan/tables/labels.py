"""Turn labels into codes, and find labels again later."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array, distinct
from hbstan.errors import DataError, advice, suggestion
from hbstan.tables.frames import check_hashable, column, is_number_column, names_of, plain, refuse, to_pandas

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
DATE = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|[+-]\d\d:?\d\d)?)?"
_TRUTHS = {"true": "1", "false": "0"}
_ROWS_TO_JUDGE = 10


def factorise(values: pd.Series) -> tuple[Array, pd.Index]:
    """Codes in order of first appearance, -1 where missing, and the labels."""
    try:
        codes, labels = pd.factorize(values)
    except TypeError:
        check_hashable(values)
        raise
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.categories[labels.codes]
    return codes, (labels.infer_objects() if labels.dtype == object else labels).rename(values.name)


def required(values: pd.Series) -> tuple[Array, pd.Index]:
    """As `factorise`, where every row needs a label."""
    codes, labels = factorise(values)
    if (codes < 0).any():
        refuse(values, codes < 0, "is not a label. Fill it in, for example with 'unknown', or remove the row.")
    return codes, labels


def encode(frame: pd.DataFrame, columns: Sequence[Any]) -> tuple[Array, pd.Index]:
    """Codes and labels for the combinations of one or more columns, in order of first appearance."""
    parts = [required(column(frame, name)) for name in columns]
    if len(parts) == 1:
        return parts[0]
    first, position = distinct(*(codes for codes, _ in parts))
    order = np.argsort(first)
    labels = pd.MultiIndex(
        [labels for _, labels in parts], [codes[first[order]] for codes, _ in parts], names=list(columns)
    )
    return np.argsort(order)[position], labels


def sort_order(labels: pd.Index) -> Array:
    """Positions that sort the labels; mixed types sort as text."""
    try:
        return labels.argsort()
    except TypeError:
        return labels.map(str).argsort()


def level_order(labels: pd.Index) -> Array:
    """As `sort_order`, but text that is all numbers sorts as numbers."""
    if labels.inferred_type == "string" and all(re.fullmatch(NUMBER, label) for label in labels):
        order = sort_order(labels)
        return order[np.argsort(labels[order].astype(float), kind="stable")]
    return sort_order(labels)


def find(known: pd.Index, wanted: pd.Index) -> Array:
    """Each wanted label's position among the known ones, or -1.

    Labels of different types match by value: `"7"`, `7` and `7.0`; `True` and `1`; a date and its text; a float32
    and its float64. Labels of one type match exactly, so `"007"` is not `"7"`.
    """
    positions = np.array(known.get_indexer(wanted))
    lost = np.flatnonzero(positions < 0)
    if len(lost) and _kinds(known) != _kinds(wanted):
        positions[lost] = _by_value(known, wanted[lost])
    return positions


def _kinds(labels: pd.Index) -> list[str]:
    def kind(level: pd.Index) -> str:
        if not is_number_column(level):
            return level.inferred_type
        return "float32" if level.dtype.kind == "f" and level.dtype.itemsize < 8 else "number"

    return list(map(kind, labels.levels if isinstance(labels, pd.MultiIndex) else [labels]))


def _by_value(known: pd.Index, wanted: pd.Index) -> Array:
    single_precision = "float32" in _kinds(known) + _kinds(wanted)
    by_text = {_text(label): position for position, label in enumerate(known)}
    by_value: dict[Any, int] = {}
    for text, position in by_text.items():
        value = _value(text, single_precision)
        by_value[value] = -1 if value in by_value else position
    codes, distinct_wanted = pd.factorize(wanted, use_na_sentinel=False)
    texts = map(_text, distinct_wanted)
    found = [by_text[text] if text in by_text else by_value.get(_value(text, single_precision), -1) for text in texts]
    return np.array(found)[codes]


def _text(label: Any) -> Any:
    label = plain(label)
    if isinstance(label, tuple):
        return tuple(map(_text, label))
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _value(text: Any, single_precision: bool) -> Any:
    if isinstance(text, tuple):
        return tuple(_value(part, single_precision) for part in text)
    text = _TRUTHS.get(text.lower(), text)
    if re.fullmatch(NUMBER, text):
        number = Decimal(text)
        return float(np.float32(text)) if single_precision and number != number.to_integral_value() else number
    return pd.to_datetime(text, errors="coerce") if re.fullmatch(DATE, text) else text


def codes_in(known: pd.Index, values: pd.Series, missing: int = -1) -> Array:
    """Each value's position among the known labels: -1 if unknown, `missing` if missing."""
    codes, labels = factorise(values)
    found = find(known, labels)
    if len(known) <= 2 and len(labels) and (found < 0).all():  # TRUE and FALSE, or 1 and 0, both as text
        found = _by_value(known, labels)
    return np.append(found, missing)[codes]


def check_some_known(known: pd.Index, values: pd.Series) -> None:
    """One new label is a new label. A column with several, and none that is known, is spelt another way."""
    if len(values) < _ROWS_TO_JUDGE or (pd.api.types.is_hashable(values.iloc[0]) and values.iloc[0] in known):
        return
    codes = codes_in(known, values, missing=-2)
    if (codes < 0).all() and values.nunique() > 1:
        refuse(
            values,
            codes == -1,
            f"was not in the training data, and nor was any other value here. Training had {known[:5].tolist()}. "
            "Spell them as it did or, to predict without this column, make its values missing.",
        )


def locate(known: pd.Index, wanted: pd.Index, noun: str, remedy: str = "") -> Array:
    """As `find`, where every label must be known."""
    positions = find(known, wanted)
    if (positions < 0).any():
        label = plain(wanted[np.argmin(positions)])
        raise DataError(
            f"Unknown {noun} {label!r}. {suggestion(label, known[:20_000].tolist())} {remedy.strip()}".strip()
        )
    return positions


def position_of(known: Any, label: Any, noun: str) -> int:
    return int(locate(pd.Index(known, tupleize_cols=False), pd.Index([label], tupleize_cols=False), noun)[0])


def positions_of(known: pd.Index, groups: Any) -> Array:
    """Of one known group, several, or a table of them."""
    return locate(known, as_labels(groups, known), "group")


def find_groups(known: pd.Index, wanted: pd.Index, allow_new: bool) -> Array:
    if allow_new:
        return find(known, wanted)
    return locate(
        known, wanted, "group", advice("To predict for one with no data, pass {}.", "allow_new", "allow_new=True")
    )


def as_labels(labels: Any, like: pd.Index) -> pd.Index:
    """One label, several, or a table of them, as an index with the names of `like`."""
    labels, nested = to_pandas(labels), isinstance(like, pd.MultiIndex)
    if not isinstance(labels, pd.DataFrame):
        listed = [labels] if isinstance(labels, tuple) and (nested or labels in like) else names_of(labels)
        if not nested:
            labels = pd.Series(listed, name=like.name, dtype=None if listed else like.dtype)
            codes, found = required(labels)
            return found[codes]
        if not all(isinstance(label, tuple) and len(label) == like.nlevels for label in listed):
            raise DataError(f"Each group must be a tuple of {', '.join(map(str, like.names))}.")
        labels = pd.DataFrame(listed, columns=like.names)
    codes, found = encode(labels, like.names)
    return found[codes]


def per_label(name: str, values: Any, labels: pd.Index) -> Array:
    """Positive numbers, one per label, from a scalar, a sequence in order, or a mapping by label."""
    if isinstance(values, dict | pd.Series):
        given = pd.Series(values)
        locate(labels, given.index, f"label in {name}:")
        values = given.to_numpy()[locate(given.index, labels, "label", f"{name} needs a value for it.")]
    try:
        result = np.asarray(values, dtype=float)
    except TypeError, ValueError:
        result = np.array(np.nan)
    if result.shape not in ((), (len(labels),)) or not (np.isfinite(result) & (result > 0)).all():
        raise DataError(f"{name} must be a positive number, or {len(labels)} of them, not {values!r}.")
    return np.broadcast_to(result, len(labels)).copy()


def outer_tiers(groups: pd.Index) -> list[tuple[Array, pd.Index]]:
    """For each tier above nested groups, outermost first: each group's code in it, and its labels."""
    if groups.nlevels == 1:
        return []
    frame = groups.to_frame(index=False)
    return [encode(frame, groups.names[:depth]) for depth in range(1, groups.nlevels)]


def crossed(outer: pd.Index, inner: pd.Index) -> pd.MultiIndex:
    """Every outer label, which may be nested, with every inner one."""
    repeated = outer.repeat(len(inner))
    arrays = [*map(repeated.get_level_values, range(outer.nlevels)), inner[np.tile(np.arange(len(inner)), len(outer))]]
    return pd.MultiIndex.from_arrays(arrays, names=[*outer.names, inner.name])


def label_texts(labels: Any) -> list[str]:
    return [" / ".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in labels]
