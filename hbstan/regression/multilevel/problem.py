"""A multilevel model as the sampler sees it: in units of the response's sd, with priors that are standard normal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hbstan import priors
from hbstan.arrays import Array, spans
from hbstan.errors import DataError, OptionError
from hbstan.regression.design import independent_axes
from hbstan.regression.likelihoods import RowLikelihood
from hbstan.regression.multilevel.design import Grouping

MOST_EFFECTS = 250_000


@dataclass(frozen=True)
class Block:
    """Columns of a varying term whose effects are correlated."""

    term: int
    columns: list[int]  # of that term
    codes: Array
    levels: int
    to_user: Array  # the columns' effects, from those of their orthonormal combinations `z`
    z: Array
    prior: Any  # on each sd, or its fixed value


@dataclass(frozen=True)
class Problem:
    """Effects lie column after column. Each chain of columns runs from an outer group to those nested in it."""

    likelihood: RowLikelihood
    base: Array
    x: Array
    chains: list[list[Block]]
    gap: Array  # gap_base + gap @ coef must be positive
    gap_base: Array
    gap_count: Array  # the weight of the rows between two cut points; 0 for a known sign
    first_coef: Array
    noise_priors: list[Any]
    unit: float

    @cached_property
    def blocks(self) -> list[Block]:
        return [block for chain in self.chains for block in chain]

    @cached_property
    def columns(self) -> list[tuple[Block, Array]]:
        return [(block, z) for block in self.blocks for z in block.z.T]

    @cached_property
    def starts(self) -> Array:
        return np.cumsum([0, *(block.levels for block, _ in self.columns)])

    def effects_of(self, columns: slice) -> slice:
        return slice(self.starts[columns.start], self.starts[columns.stop])

    @cached_property
    def block_columns(self) -> list[slice]:
        return spans([len(block.columns) for block in self.blocks])

    @cached_property
    def chain_columns(self) -> list[slice]:
        return spans([sum(len(block.columns) for block in chain) for chain in self.chains])

    @cached_property
    def z(self) -> sparse.csr_array:
        rows, width = len(self.x), len(self.columns)
        values = np.array([z for _, z in self.columns]).T.ravel()
        cells = np.array(
            [block.codes + start for (block, _), start in zip(self.columns, self.starts)], dtype=int
        ).T.ravel()
        return sparse.csr_array((values, cells, np.arange(rows + 1) * width), (rows, self.starts[-1]))

    def predictor(self, coef: Array, effects: Array) -> Array:
        return self.base + self.x @ coef + self.z @ effects

    def effect_precision(self, root: Array) -> sparse.csr_array:
        parts = [sparse.csr_array((0, 0))]
        for block, own in zip(self.blocks, self.block_columns):
            inverse = np.linalg.inv(root[own, own])
            parts.append(sparse.kron(inverse.T @ inverse, sparse.eye_array(block.levels)))
        return sparse.block_diag(parts, format="csr")


def blocks_of(term: int, grouping: Grouping, z: Array, codes: Array, weight: Array, prior: Any) -> list[Block]:
    """Correlated columns are made orthonormal, intercept first, so that their priors ignore origins and units."""
    names, every = grouping.columns.names, list(range(z.shape[1]))
    if not isinstance(prior, priors.Prior) and grouping.correlated and len(names) > 1:
        raise OptionError(f"The sds of correlated effects cannot be fixed. Give {grouping.name!r} a prior, or use ||.")
    result = []
    for columns in [every] if grouping.correlated else [[column] for column in every]:
        scaled = z[:, columns] * np.sqrt(weight / weight.sum())[:, None]
        axes = independent_axes(
            scaled, np.linalg.norm(scaled, axis=0), [f"{names[each]} | {grouping.name}" for each in columns]
        )
        to_user = np.linalg.inv(axes)
        result.append(Block(term, columns, codes, len(grouping.labels), to_user, z[:, columns] @ to_user, prior))
    return result


def chained(blocks: list[Block]) -> list[list[Block]]:
    if (effects := sum(block.levels * len(block.columns) for block in blocks)) > MOST_EFFECTS:
        raise DataError(f"The model has {effects:,} varying effects; the limit is {MOST_EFFECTS:,}.")
    chains: list[list[Block]] = []
    for block in sorted(blocks[::-1], key=lambda block: -block.levels):
        for chain in chains:
            if (parents(chain[0], block)[chain[0].codes] == block.codes).all():
                chain.insert(0, block)
                break
        else:
            chains.append([block])
    return chains


def parents(inner: Block, outer: Block) -> Array:
    """For each of the inner levels, an outer level that it has a row in."""
    result = np.zeros(inner.levels, dtype=np.intp)
    result[inner.codes] = outer.codes
    return result
