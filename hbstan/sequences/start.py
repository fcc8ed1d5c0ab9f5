"""A rough discount and concentration for each order, from which the chains set out."""

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array, evenly
from hbstan.priors import Beta, PositivePrior
from hbstan.sequences.restaurants import Counts

_DISCOUNTS = np.arange(0.05, 1, 0.1)
_CONCENTRATIONS = np.geomspace(0.3, 3e5, 13)


def rough_hyperparameters(
    counts: Counts, discount: Beta | Array, concentration: PositivePrior | Array
) -> tuple[Array, Array]:
    """Order by order, the pair on a grid that best predicts each token from the others, with one table to a cell."""
    top = counts.cells_of(counts.orders - 1)
    cumulative = np.cumsum(counts.tokens[top])
    some = top.start + np.searchsorted(cumulative, evenly(cumulative[-1], budgets.TOKENS_FOR_A_START), side="right")
    totals, kinds = np.bincount(counts.context, counts.tokens), np.bincount(counts.context)
    shorter, best = np.full(len(some), 1 / counts.vocabulary), []
    for order, cell in enumerate(counts.paths(some).T):
        d = (_DISCOUNTS if isinstance(discount, Beta) else discount[[order]])[:, None, None]
        theta = (_CONCENTRATIONS if isinstance(concentration, PositivePrior) else concentration[[order]])[:, None]
        others, context = counts.tokens[cell] - 1, counts.context[cell]
        backoff = theta + d * (kinds[context] - (others == 0))
        left_out = (others - d * (others > 0) + backoff * shorter) / (theta + (totals[context] - 1))
        score = cumulative[-1] * np.log(left_out + 1e-300).mean(axis=2)
        if isinstance(discount, Beta):
            score += discount.log_density(np.log(_DISCOUNTS / (1 - _DISCOUNTS)))[:, None]
        if isinstance(concentration, PositivePrior):
            score += concentration.log_density(np.log(_CONCENTRATIONS))
        row, column = np.unravel_index(score.argmax(), score.shape)
        shorter = left_out[row, column]
        best.append((d[row].item(), theta[column].item()))
    discounts, concentrations = np.transpose(best)
    if isinstance(concentration, PositivePrior):
        concentrations[0] = 1  # nearly every token was seen before, so the score says little about the unigrams'
    return discounts, concentrations
