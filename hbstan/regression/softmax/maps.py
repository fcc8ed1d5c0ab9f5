"""What the maps from standard normal noise to a softmax regression's coefficients have in common."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from hbstan.arrays import Array

# From a gradient for a map's result: the gradients, with its log Jacobian's, for its noise and the prior precisions.
Back = Callable[[Array], tuple[Array, Array]]


class Whitening(Protocol):
    cost: int  # in multiply-adds

    def unfolded(self, prior_precision: Array, noise: Array) -> tuple[Array, Array, Back]:
        """From (draws, scales) and (draws, coefficients): the coefficients, the log Jacobian, and the way back."""


def along_axes(
    information: Array, penalised: Array, pull: Array, prior_precision: Array, noise: Array
) -> tuple[Array, Array, Array, Back]:
    """As in Stan: a point of the Gaussian with precision `information + prior_precision @ penalised` on each axis.

    Returns it with the axes' sds, the log Jacobian, and the way back.
    """
    variance = np.dot(prior_precision, penalised)
    variance += information
    np.reciprocal(variance, out=variance)
    sd = np.sqrt(variance)
    standard = sd * pull
    standard += noise

    def back(gradient: Array) -> tuple[Array, Array]:
        for_noise, for_precision = gradient * sd, noise / 2
        for_precision -= standard
        for_precision *= for_noise
        for_precision += 0.5
        for_precision *= variance
        return for_noise, for_precision @ penalised.T

    return standard * sd, sd, np.log(sd).sum(axis=1), back
