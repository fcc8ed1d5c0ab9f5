"""The rising factorial, which is all that a Dirichlet-multinomial likelihood needs.

With `a**n` taken out, `log(a (a + 1) ... (a + n - 1))` is the sum of `log1p(i / a)` over `0 < i < n`. Pooled
over all the counts that share a shape `a`, that is an integral against a measure on `i`. A Gauss rule for
the measure replaces any number of counts of any size by a few dozen nodes.
"""

from dataclasses import dataclass, fields

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import gammaln

from hbstan.arrays import Array, distinct

# The error allowed in a log likelihood, per shape.
TOLERANCE = 1e-6
_STIRLING_FROM = 30.0
_WHOLE_NODES = 6


def log_rising(shape: Array, count: Array) -> Array:
    """`lgamma(shape + count) - lgamma(shape) - count * log(shape)`, accurate up to an infinite shape."""
    shape = np.clip(shape, 1e-290, 1e290)
    large = shape > _STIRLING_FROM
    if not np.any(large):
        return gammaln(shape + count) - gammaln(shape) - count * np.log(shape)
    big = np.maximum(shape, _STIRLING_FROM)
    total = big + count
    result = (total - 0.5) * np.log1p(count / big) - count + _stirling_error(total) - _stirling_error(big)
    if not np.all(large):
        small = np.broadcast_to(~large, result.shape)
        result[small] = log_rising(*(np.broadcast_to(each, result.shape)[small] for each in (shape, count)))
    return result


def _stirling_error(x: Array) -> Array:
    inverse = 1 / x
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square / 1260))


def log_beta_binomial(successes: Array, trials: Array, base: Array, concentration: Array) -> Array:
    """The log probability of `successes` in `trials`, when the rate is Beta about `base`."""
    failures = trials - successes
    base = np.clip(base, 1e-300, 1 - 1e-16)
    ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
    pooled = successes * np.log(base) + failures * np.log1p(-base)
    rising = log_rising(concentration * base, successes) + log_rising(concentration * (1 - base), failures)
    return ways + pooled + rising - log_rising(concentration, trials)


@dataclass(frozen=True)
class Nodes:
    """Points and weights such that the sum of `weight * log1p(position / shape[owner])` is the pooled sum."""

    owner: Array
    position: Array
    weight: Array

    def sums(self, values: Array, owners: int) -> Array:
        """Each owner's weighted sum of values at its nodes."""
        return np.bincount(self.owner, self.weight * values, owners)

    def where(self, keep: Array) -> Nodes:
        return Nodes(self.owner[keep], self.position[keep], self.weight[keep])

    @staticmethod
    def joined(parts: list[Nodes]) -> Nodes:
        return Nodes(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Nodes)))


@dataclass(frozen=True)
class Runs:
    """Stretches `start <= i < stop` over which the number of an owner's counts above `i` does not change."""

    owner: Array
    start: Array
    stop: Array
    of_count: Array  # for each count, the run that stops there

    @staticmethod
    def of(owner: Array, count: Array, ratio: float) -> Runs:
        """Runs for counts of 2 or more, cut further so that none spans more than `ratio`."""
        if not len(count):
            return Runs(owner, count, count, owner)
        grid = np.unique(np.ceil(ratio ** np.arange(1, np.log(count.max()) / np.log(ratio) + 1)))
        largest = np.zeros(owner.max() + 1)
        np.maximum.at(largest, owner, count)
        cuts = np.searchsorted(grid, largest)
        cut_owner = np.repeat(np.arange(len(cuts)), cuts)
        cut_stop = grid[np.arange(cuts.sum()) - np.repeat(np.cumsum(cuts) - cuts, cuts)]
        owners, stops = np.concatenate([owner, cut_owner]), np.concatenate([count, cut_stop])
        first, position = distinct(owners, stops)
        owners, stops = owners[first], stops[first]
        starts = np.where(np.diff(owners, prepend=-1) == 0, np.roll(stops, 1), 1.0)
        return Runs(owners, starts, stops, position[: len(count)])

    def surviving(self, stopping: Array) -> Array:
        """How many counts cover each run, given how many stop at each (along the last axis)."""
        passed = np.cumsum(stopping, axis=-1)
        last = np.searchsorted(self.owner, self.owner, side="right") - 1
        return (passed[..., last] - passed + stopping).clip(0)


def pooled_nodes(owner: Array, count: Array) -> Nodes:
    """Nodes for the sum of `log_rising(shape[owner], count)`.

    A fractional count, from weights, is that mixture of the whole counts on either side.
    """
    repeats = np.ones(len(count))
    whole = np.floor(count)
    if (whole != count).any():
        fraction = count - whole
        owner = np.tile(owner, 2)
        count = np.append(whole, whole + 1)
        repeats = np.append(1 - fraction, fraction)
    keep = (count >= 2) & (repeats > 0)
    owner, count, repeats = owner[keep], count[keep], repeats[keep]
    if not len(count):
        return Nodes(owner, count, count)
    mass = np.bincount(owner, count * repeats).max()
    # Three points integrate a run to degree five, so its error falls as the sixth power of its width.
    runs = Runs.of(owner, count, 1 + 4 / max(mass / TOLERANCE, 1e8) ** (1 / 6))
    surviving = runs.surviving(np.bincount(runs.of_count, repeats, len(runs.owner)))
    return _gauss_rules(_three_point_rules(runs, surviving))


def shared_nodes(counts: Array, most_error: float) -> tuple[Array, Array]:
    """Positions, and a row of weights for each of these sorted, distinct counts, that give its `log_rising`.

    The first few terms are taken as they are. The rest are smooth in `log(i)`, so are interpolated at Chebyshev points.
    """
    whole = np.arange(1.0, min(counts[-1], _WHOLE_NODES + 1))
    weights, large = (whole < counts[:, None]) * 1.0, counts > _WHOLE_NODES + 1
    if not large.any():
        return whole, weights
    stops = np.append(_WHOLE_NODES + 1, counts[large])
    runs = Runs.of(np.zeros(len(stops), np.intp), stops, 1 + 4 * (most_error / counts[-1]) ** (1 / 6))
    atoms = _three_point_rules(runs, (runs.start > _WHOLE_NODES) * 1.0)
    ends = np.log([_WHOLE_NODES + 0.5, counts[-1]])
    middle, half_width = ends.mean(), np.ptp(ends) / 2
    points = chebyshev.chebpts1(int(np.log(counts[-1] / most_error) / np.arcsinh(np.pi / half_width)) + 2)
    at_atoms = chebyshev.chebvander((np.log(atoms.position) - middle) / half_width, len(points) - 1)
    basis = np.linalg.solve(chebyshev.chebvander(points, len(points) - 1).T, at_atoms.T).T
    sums = np.pad(np.cumsum(basis * atoms.weight[:, None], axis=0), [(1, 0), (0, 0)])
    beyond = sums[np.searchsorted(atoms.position, counts - 0.5)]
    return np.append(whole, np.exp(middle + half_width * points)), np.hstack([weights, beyond])


def _three_point_rules(runs: Runs, surviving: Array) -> Nodes:
    length = runs.stop - runs.start
    reach = np.sqrt(np.maximum(3 * length**2 - 7, 5) / 20)
    side = length * (length**2 - 1) / (24 * reach**2)
    position = ((runs.start + runs.stop - 1) / 2)[:, None] + reach[:, None] * [-1, 0, 1]
    weight = np.column_stack([side, length - 2 * side, side]) * surviving[:, None]
    return Nodes(np.repeat(runs.owner, 3), position.ravel(), weight.ravel()).where(weight.ravel() > 1e-12)


def _gauss_rules(atoms: Nodes) -> Nodes:
    """Each owner's Gauss rule in `log(i)`, where the integrand is analytic within pi of the real line."""
    if not len(atoms.owner):
        return atoms
    _, starts, sizes = np.unique(atoms.owner, return_index=True, return_counts=True)
    half_width = np.log(np.maximum.reduceat(atoms.position, starts)).clip(1e-3) / 2
    mass = np.add.reduceat(atoms.weight, starts)
    digits = np.log(np.clip(mass / TOLERANCE, 1e6, 1e17))
    points = np.ceil(digits / (2 * np.arcsinh(np.pi / half_width))).astype(int)
    shrinks = sizes > points
    parts = [atoms.where(np.repeat(~shrinks, sizes))]
    for size in np.unique(points[shrinks]):
        chosen = shrinks & (points == size)
        parts.append(_gauss_rule(atoms.where(np.repeat(chosen, sizes)), sizes[chosen], size))
    return Nodes.joined(parts)


def _gauss_rule(atoms: Nodes, sizes: Array, points: int) -> Nodes:
    """The Lanczos recurrence and its eigenvalues (Golub and Welsch), for several owners at once."""
    starts = np.cumsum(sizes) - sizes
    x, mass = np.log(atoms.position), np.add.reduceat(atoms.weight, starts)
    current, carried = np.sqrt(atoms.weight / np.repeat(mass, sizes)), np.zeros(len(x))
    jacobi = np.zeros((len(sizes), points + 1, points))
    for step in range(points):
        following = x * current - carried
        jacobi[:, step, step] = np.add.reduceat(following * current, starts)
        following -= np.repeat(jacobi[:, step, step], sizes) * current
        jacobi[:, step + 1, step] = np.sqrt(np.add.reduceat(following**2, starts)).clip(1e-300)
        norm = np.repeat(jacobi[:, step + 1, step], sizes)
        current, carried = following / norm, norm * current
    values, vectors = np.linalg.eigh(jacobi[:, :points])
    weight = mass[:, None] * vectors[:, 0] ** 2
    return Nodes(np.repeat(atoms.owner[starts], points), np.exp(values).ravel(), weight.ravel())
