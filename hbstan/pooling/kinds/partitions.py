"""What can be said of sampled partitions whatever their labels. Each takes (draws, items) of labels."""

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, blocks, distinct, evenly
from hbstan.errors import DataError

MOST_PAIRED = 10_000


def together(assignment: Array) -> Array:
    """The probability that each pair of items shares a label."""
    draws, items = assignment.shape
    if items > MOST_PAIRED:
        raise DataError(f"A matrix of {items:,} by {items:,} is past the limit of {MOST_PAIRED:,}. Name fewer groups.")
    slots, shared = int(assignment.max()) + 1, np.zeros((items, items), dtype=np.float32)
    for block in blocks(draws, items * slots, budgets.DESIGN_CELLS):
        indicator = np.eye(slots, dtype=np.float32)[assignment[block].T].reshape(items, -1)
        shared += indicator @ indicator.T
    return shared.astype(float) / draws


def representative(assignment: Array) -> Array:
    """A partition that disagrees little with the sampled ones about which pairs go together."""
    candidates = assignment[evenly(len(assignment), budgets.CANDIDATE_PARTITIONS)]
    sample = candidates[:, evenly(assignment.shape[1], budgets.ITEMS_TO_JUDGE_PARTITIONS)]
    cost = 0.5 - together(sample)
    losses = []
    for labels in sample:
        members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
        losses.append((members @ cost)[labels, np.arange(len(labels))].sum())
    partition = canonical(candidates[[np.argmin(losses)]])[0]
    # One draw has strays of its own, so let each item move to the part that it is most often with.
    own = partition[:, None] == np.arange(partition.max() + 1)
    company = _company(candidates, partition) - own
    gain = company - (own.sum(axis=0) - own) / 2
    return canonical(np.where(gain.max(axis=1) > gain[own] + 1, gain.argmax(axis=1), partition)[None])[0]


def without_fleeting(assignment: Array, partition: Array, min_share: float) -> Array:
    """Dissolve each small part that most draws lack. Its items join the parts that they are most often with."""
    draws, sizes = assignment[evenly(len(assignment), budgets.CANDIDATE_PARTITIONS)], np.bincount(partition)
    presence = np.mean([_mostly_same(_overlaps(row, partition)).any(axis=1) for row in draws], axis=0)
    is_kept = (sizes > min_share * len(partition)) | (presence > 0.5) | (sizes == sizes.max())
    closest = np.where(is_kept, _company(draws, partition) / sizes, -1).argmax(axis=1)
    return canonical(np.where(is_kept[partition], partition, closest)[None])[0]


def _company(assignment: Array, partition: Array) -> Array:
    """(items, parts): how many of each part's items share an item's label, on average."""
    return np.asarray(sum(_overlaps(row, partition).T[row] for row in assignment)) / len(assignment)


def _mostly_same(overlaps: Array) -> Array:
    return 2 * overlaps > np.maximum(overlaps.sum(axis=0), overlaps.sum(axis=1, keepdims=True))


def _overlaps(labels: Array, partition: Array, slots: int = 0) -> Array:
    """(parts, labels): how many of each part's items have each label."""
    slots = slots or int(labels.max()) + 1
    return np.bincount(partition * slots + labels, minlength=(partition.max() + 1) * slots).reshape(-1, slots)


def matching(assignment: Array, partition: Array) -> Array:
    """(draws, parts): in each draw, the label that most of each part's items have."""
    return np.array([_overlaps(row, partition).argmax(axis=1) for row in assignment])


def part_counts(assignment: Array, min_share: float = 0) -> Array:
    """In each draw, the number of parts that hold more than this share of the items."""
    return np.array([(np.bincount(row) > min_share * len(row)).sum() for row in assignment])


def lasting_counts(assignment: Array, partition: Array, min_share: float) -> Array:
    """As `part_counts`, and also any smaller part that is mostly the same as one of the partition's."""
    counts = []
    for row in assignment:
        overlaps = _overlaps(row, partition)
        counts.append(((overlaps.sum(axis=0) > min_share * len(row)) | _mostly_same(overlaps).any(axis=0)).sum())
    return np.array(counts)


def shares(assignment: Array, partition: Array, slots: int) -> Array:
    """(draws, slots, parts): the share of each label's items that are in each part."""
    overlaps = np.stack([_overlaps(row, partition, slots).T for row in assignment])
    return overlaps / overlaps.sum(axis=2, keepdims=True).clip(1)


def count_probabilities(counts: Array, noun: str) -> pd.Series:
    return pd.Series(counts, name=noun).value_counts(normalize=True).sort_index().rename("probability")


def most_probable(assignment: Array, labels: pd.Index, most: int) -> pd.DataFrame:
    """The commonest partitions, a row each, with every item's part."""
    partitions, counts = np.unique(canonical(assignment), axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:most]
    return pd.DataFrame(partitions[order] + 1, pd.Index(counts[order] / len(assignment), name="probability"), labels)


def canonical(assignment: Array) -> Array:
    """Each row's labels renumbered in order of first appearance."""
    rows = np.repeat(np.arange(len(assignment)), assignment.shape[1])
    first, position = distinct(rows, assignment.ravel())
    rank = np.argsort(np.argsort(first))[position].reshape(assignment.shape)
    return rank - rank[:, :1]
