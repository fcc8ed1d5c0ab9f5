"""What can be said of sampled partitions whatever their labels. Each takes (draws, items) of labels."""

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan.arrays import Array, blocks, evenly
from hbstan.errors import DataError
from hbstan.inference.gibbs import canonical

MOST_PAIRED = 10_000


def together(assignment: Array) -> Array:
    """The probability that each pair of items shares a label."""
    draws, items = assignment.shape
    if items > MOST_PAIRED:
        raise DataError(f"A matrix of {items:,} by {items:,} is past the limit of {MOST_PAIRED:,}. Name fewer groups.")
    slots, shared = int(assignment.max()) + 1, np.zeros((items, items), dtype=np.float32)
    for block in blocks(draws, items * slots, 2**23):
        indicator = np.eye(slots, dtype=np.float32)[assignment[block].T].reshape(items, -1)
        shared += indicator @ indicator.T
    return shared.astype(float) / draws


def representative(assignment: Array) -> Array:
    """The sampled partition that disagrees least with the others about which pairs go together."""
    candidates = assignment[evenly(len(assignment), 400)]
    sample = candidates[:, evenly(assignment.shape[1], 1000)]
    cost = 0.5 - together(sample)
    losses = []
    for labels in sample:
        members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
        losses.append((members @ cost)[labels, np.arange(len(labels))].sum())
    return canonical(candidates[[np.argmin(losses)]])[0]


def matching(assignment: Array, partition: Array) -> Array:
    """(draws, parts): in each draw, the label that most of each part's items have."""
    slots, parts = int(assignment.max()) + 1, partition.max() + 1
    return np.array(
        [
            np.bincount(partition * slots + row, minlength=parts * slots).reshape(parts, -1).argmax(axis=1)
            for row in assignment
        ]
    )


def part_counts(assignment: Array) -> Array:
    return 1 + (np.diff(np.sort(assignment, axis=1), axis=1) > 0).sum(axis=1)


def count_probabilities(assignment: Array, noun: str) -> pd.Series:
    return pd.Series(part_counts(assignment), name=noun).value_counts(normalize=True).sort_index().rename("probability")


def most_probable(assignment: Array, labels: pd.Index, most: int) -> pd.DataFrame:
    """The commonest partitions, a row each, with every item's part."""
    partitions, counts = np.unique(canonical(assignment), axis=0, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:most]
    return pd.DataFrame(partitions[order] + 1, pd.Index(counts[order] / len(assignment), name="probability"), labels)
