"""The density of the rule probabilities that the choices between parses bear on. `grammar.stan` has the same one.

Each rule that appears in a choice is a cell, and the other rules of its non-terminal share one. How a shared cell
divides is Dirichlet whatever the choices, as is a non-terminal that has no rule in any choice.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from hbstan.arrays import Array, distinct
from hbstan.sequences.grammars import dirichlet
from hbstan.sequences.grammars.choices import Choices


@dataclass(frozen=True, eq=False)
class Posterior:
    """Points are columns. Cells are sorted by their groups, each of which is a non-terminal."""

    cell_of_rule: Array  # the cells that are sampled come first; then one for each other non-terminal
    group: Array  # of each sampled cell
    shape: Array  # the pseudocounts, and the uses that are certain
    choices: Choices  # in terms of the sampled cells
    uses: Array  # of each choice

    @staticmethod
    def of(left: Array, shape: Array, choices: Choices, uses: Array) -> Posterior:
        """From each rule's non-terminal and shape."""
        has_rivals = np.bincount(left)[left] > 1
        is_chosen = (choices.powers.sum(axis=0) > 0) & has_rivals
        is_sampled = np.isin(left, left[is_chosen])
        first, cell = distinct(~is_sampled, left, np.where(is_chosen, np.arange(len(left)), len(left)))
        n_cells = int(is_sampled[first].sum())
        group = np.unique(left[first[:n_cells]], return_inverse=True)[1]
        powers = (choices.powers @ dirichlet.membership(cell))[:, :n_cells]
        return Posterior(cell, group, np.bincount(cell, shape)[:n_cells], replace(choices, powers=powers), uses)

    @functools.cached_property
    def reference(self) -> Array:
        """Each group's cell with the largest shape, whose logit is 0."""
        order = np.lexsort((-self.shape, self.group))
        return order[np.unique(self.group, return_index=True)[1]]

    @functools.cached_property
    def free(self) -> Array:
        """The other cells, whose logits are the parameters."""
        return np.setdiff1d(np.arange(len(self.group)), self.reference)

    def logits(self, log_p: Array) -> Array:
        return (log_p - log_p[self.reference[self.group]])[self.free]

    def log_p(self, logits: Array) -> Array:
        every = np.zeros((len(self.group), logits.shape[1]))
        every[self.free] = logits
        return dirichlet.log_normalised(every, self.group)

    def log_density(self, log_p: Array) -> Array:
        """The normalised Dirichlet density of the logits, times the choices."""
        return self._log_prior(log_p) + self.choices.log_product(log_p, self.uses)

    def completed(self, log_p: Array) -> tuple[Array, Array]:
        """The log density, and each cell's shape with the uses that the choices are expected to add."""
        log_choices, expected = self.choices.expected_uses(log_p, self.uses)
        return self._log_prior(log_p) + log_choices, self.shape[:, None] + expected

    def gradient(self, logits: Array) -> Array:
        log_p = self.log_p(logits)
        counts = self.completed(log_p)[1]
        totals = dirichlet.membership(self.group).T @ counts
        return (counts - totals[self.group] * np.exp(log_p))[self.free]

    def _log_prior(self, log_p: Array) -> Array:
        return self.shape @ log_p - dirichlet.log_beta(self.shape, self.group)
