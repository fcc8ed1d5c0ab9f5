"""Cut measurements into bins, and cut them again when later data fall elsewhere."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import chdtrc

from hbstan.arrays import Array
from hbstan.tables import frames, labels, measurements
from hbstan.tables.tally import Tally, add

_STEPS_PER_BIN = 10
_ROWS_PER_STEP = 10  # so that a saved sketch does not list the rows
_DRIFT_P_VALUE = 1e-4


def is_binned(levels: pd.Index) -> bool:
    return isinstance(levels, pd.IntervalIndex) and levels.left[0] == -np.inf and levels.right[-1] == np.inf


def level_codes(levels: pd.Index, values: pd.Series, missing: int = -1) -> Array:
    """Each value's level or bin: -1 if it is unseen, `missing` if it is missing."""
    if not is_binned(levels) or _holds_intervals(values):
        return labels.codes_in(levels, values, missing)
    present = values.notna().to_numpy()
    codes = np.full(len(values), missing)
    codes[present] = np.searchsorted(levels.right, amounts(values[present]))
    return codes


def _holds_intervals(values: pd.Series) -> bool:
    dtype = values.dtype.categories.dtype if isinstance(values.dtype, pd.CategoricalDtype) else values.dtype
    return isinstance(dtype, pd.IntervalDtype)


def amounts(values: pd.Series) -> Array:
    """Values, none missing, as numbers to bin. The outer bins take infinities."""
    return values.to_numpy(dtype=float) if frames.is_number_column(values) else measurements.numbers(values)


def into_bins(tally: Tally, levels: pd.Index) -> Tally:
    if tally.levels.dtype == float:
        return tally.relevelled(np.searchsorted(levels.right, tally.levels), levels)
    return tally.relevelled(level_codes(levels, pd.Series(tally.levels)), levels)


def on_a_scale(tally: Tally) -> Tally:
    """The same counts, over levels that are numbers in rising order."""
    values, codes = np.unique(amounts(pd.Series(tally.levels)), return_inverse=True)
    return tally.relevelled(codes, pd.Index(values, name=tally.levels.name))


def quantile_bins(scale: Tally, bins: int) -> pd.IntervalIndex:
    """Bins with equal counts, from a tally `on_a_scale`."""
    return _between(scale.levels[_cut_positions(scale.counts.sum(axis=0), bins)].to_numpy(), scale.levels.name)


def _between(cuts: Array, name: object) -> pd.IntervalIndex:
    return pd.IntervalIndex.from_breaks([-np.inf, *np.unique(cuts[np.isfinite(cuts)]), np.inf], name=name)


def _cut_positions(weight: Array, bins: int) -> Array:
    """The values after which to cut. One that would fill two bins gets one, and the others share the rest."""
    is_heavy = weight > 2 * weight.sum() / bins
    beside_heavy = is_heavy[:-1] | is_heavy[1:]
    light, spare = np.cumsum(weight * ~is_heavy), bins - beside_heavy.sum()
    quantiles = np.searchsorted(light / light[-1], np.arange(1, spare) / spare) if light[-1] else []
    return np.union1d(np.flatnonzero(beside_heavy), np.minimum(quantiles, len(weight) - 2)).astype(int)


def sketched(scale: Tally, levels: pd.Index) -> Tally:
    """Counts in steps finer than the bins, each at its median: enough to cut new bins from."""
    values, weight = scale.levels.to_numpy(), scale.counts.sum(axis=0)
    steps = len(levels) * int(min(_STEPS_PER_BIN, weight.sum() / _ROWS_PER_STEP / len(levels)))
    finer = values[_cut_positions(weight, steps)] if steps else []
    ends = np.unique(np.searchsorted(values, np.append(levels.right, finer), side="right"))
    ends, running = ends[ends > 0], np.append(0, np.cumsum(weight))
    starts = np.append(0, ends[:-1])
    medians = (np.searchsorted(running, (running[starts] + running[ends]) / 2) - 1).clip(starts, ends - 1)
    return scale.relevelled(np.repeat(np.arange(len(ends)), ends - starts), scale.levels[medians])


def extended(binned: Tally, sketch: Tally, new: Tally, bins: int, splitting: bool) -> tuple[Tally, Tally]:
    """The binned counts with new ones added, and the whole scale.

    The bins stay unless the new values are spread unlike the old, as with sorted data. Without `splitting`, new
    bins are made of whole old ones.
    """
    more, scale = into_bins(new, binned.levels), on_a_scale(add([sketch, on_a_scale(new)]))
    kept, fresh = add([binned, more]), quantile_bins(scale, bins)
    fullest, fullest_afresh = (tally.counts.sum(axis=0).max() for tally in (kept, into_bins(scale, fresh)))
    if fullest <= 2 * fullest_afresh and not _differ(binned.counts.sum(axis=0), more.counts.sum(axis=0)):
        return kept, scale
    levels = fresh if splitting else _from_whole_bins(binned.levels, sketch, scale, bins)
    return into_bins(scale, levels), scale


def _from_whole_bins(old: pd.Index, sketch: Tally, scale: Tally, bins: int) -> pd.IntervalIndex:
    """Start from the old bins and fine ones beyond them, and merge the emptiest neighbours."""
    edges, fine = upper_values(old, sketch), quantile_bins(scale, _STEPS_PER_BIN * bins).right.to_numpy()
    below = scale.levels[scale.levels < sketch.levels[0]][-1:]
    pieces = _between(np.concatenate([below, edges, fine[(fine < sketch.levels[0]) | (fine > edges[-1])]]), old.name)
    cuts, sizes = list(pieces.right[:-1]), list(into_bins(scale, pieces).counts.sum(axis=0))
    while len(sizes) > bins:
        emptiest = int(np.argmin(np.add(sizes[:-1], sizes[1:])))
        sizes[emptiest] += sizes.pop(emptiest + 1)
        del cuts[emptiest]
    return _between(np.array(cuts), old.name)


def _differ(old: Array, new: Array) -> bool:
    statistic = measurements.chi_square(sparse.csr_array(np.array([old, new])))
    return bool(new.any() and chdtrc(np.count_nonzero(old + new) - 1, statistic) < _DRIFT_P_VALUE)


def upper_values(levels: pd.Index, sketch: Tally | None) -> Array:
    """A value for each bin: its upper edge or, for the last, the highest of the sketch."""
    edges = levels.right.to_numpy().copy()
    if sketch is not None:
        edges[-1] = max(sketch.levels[-1], np.nextafter(levels.left[-1], np.inf))
    return edges
