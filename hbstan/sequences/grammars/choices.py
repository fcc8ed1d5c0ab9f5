"""The inside and outside algorithms, at many points at once."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array, blocks


@dataclass(frozen=True)
class _Stage:
    choices: slice
    terms: slice
    owner: Array  # each term's choice, counted from the stage's first
    first: Array  # each choice's first term, likewise
    sums: sparse.csr_array  # (its choices, its terms)
    used: Array  # the earlier choices that it uses
    links: sparse.csr_array  # (its terms, those)


@dataclass(frozen=True, eq=False)
class Choices:
    """A choice is a sum of terms. A term is a constant, times powers of probabilities and of earlier choices."""

    powers: sparse.csr_array  # (terms, probabilities)
    links: sparse.csr_array  # (terms, choices)
    log_weight: Array
    term_start: Array  # of each choice
    stages: Array  # the choices between two of these use only earlier ones

    def __len__(self) -> int:
        return len(self.term_start) - 1

    @property
    def n_terms(self) -> int:
        return len(self.log_weight)

    def log_product(self, log_p: Array, uses: Array | sparse.csr_array) -> Array:
        """Of the choices to the powers `uses`, or to each row of them, for each column of `log_p`."""
        return np.hstack([uses @ self._upward(log_p[:, part])[0] for part in self._blocks(log_p)])

    def expected_uses(self, log_p: Array, uses: Array) -> tuple[Array, Array]:
        """`log_product`, and its gradient in `log_p`, which is how often each rule is expected to be used."""
        values, gradients = zip(*(self._downward(log_p[:, part], uses) for part in self._blocks(log_p)))
        return np.hstack(values), np.hstack(gradients)

    def _blocks(self, log_p: Array) -> Iterator[slice]:
        return blocks(log_p.shape[1], self.n_terms, budgets.PRODUCT_CELLS)

    def _downward(self, log_p: Array, uses: Array) -> tuple[Array, Array]:
        """The outside pass shares out each choice's uses among its terms."""
        log_inside, log_term = self._upward(log_p)
        reached = np.repeat(uses[:, None].astype(float), log_p.shape[1], axis=1)
        taken = np.empty_like(log_term)
        for stage in reversed(self._stages):
            share = np.exp(log_term[stage.terms] - log_inside[stage.choices][stage.owner])
            taken[stage.terms] = share * reached[stage.choices][stage.owner]
            reached[stage.used] += stage.links.T @ taken[stage.terms]
        return uses @ log_inside, self.powers.T @ taken

    def _upward(self, log_p: Array) -> tuple[Array, Array]:
        """The inside pass gives the logs of the choices and of the terms."""
        log_term = self.log_weight[:, None] + self.powers @ log_p
        log_inside = np.empty((len(self), log_p.shape[1]))
        for stage in self._stages:
            log_term[stage.terms] += stage.links @ log_inside[stage.used]
            largest = np.maximum.reduceat(log_term[stage.terms], stage.first)
            relative = np.exp(log_term[stage.terms] - largest[stage.owner])
            log_inside[stage.choices] = largest + np.log(stage.sums @ relative)
        return log_inside, log_term

    @functools.cached_property
    def _stages(self) -> list[_Stage]:
        stages = []
        for low, high in itertools.pairwise(self.stages.tolist()):
            terms = slice(self.term_start[low], self.term_start[high])
            start = self.term_start[low : high + 1] - terms.start
            owner = np.repeat(np.arange(high - low), np.diff(start))
            sums = sparse.csr_array((np.ones(len(owner)), np.arange(len(owner)), start))
            used = np.unique(self.links[terms].indices)
            stages.append(_Stage(slice(low, high), terms, owner, start[:-1], sums, used, self.links[terms][:, used]))
        return stages
