"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al. 2021), for many quantities at once.

ArviZ has the same statistics, but importing it takes longer than a small fit, and it loops over quantities.
"""

import numpy as np
from scipy.special import ndtri

from hbstan.arrays import Array, blocks, quantiles, side_by_side


def convergence(draws: Array) -> Array:
    """R-hat, bulk ESS and tail ESS, as (quantities, 3), of draws shaped (chains, draws, quantities)."""
    chains, length, quantities = draws.shape
    half = length // 2
    result = np.full((quantities, 3), np.nan)
    if half < 4:
        return result
    size = 2 * chains * half
    scores = ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))  # by twice the rank: ties share one

    def fill(block: slice) -> None:
        with np.errstate(all="ignore"):
            values = np.concatenate([draws[:, :half, block], draws[:, -half:, block]]).transpose(2, 0, 1).copy()
            low, median, high = quantiles(values.reshape(len(values), 1, 1, -1), [0.05, 0.5, 0.95])
            bulk = _normal_scores(values, scores)
            result[block, 0] = np.maximum(_r_hat(bulk), _r_hat(_normal_scores(np.abs(values - median), scores)))
            result[block, 1] = _ess(bulk)
            result[block, 2] = np.fmin(_ess((values <= low) * 1.0), _ess((values <= high) * 1.0))
            result[block][~np.isfinite(values).all(axis=(1, 2)) | (np.ptp(values, axis=(1, 2)) == 0)] = np.nan

    side_by_side(fill, blocks(quantities, size))
    return result


def _normal_scores(values: Array, scores: Array) -> Array:
    flat = values.reshape(len(values), -1)
    order = np.argsort(flat, axis=1)
    ordered = np.take_along_axis(flat, order, axis=1)
    changes = np.ones((len(flat), flat.shape[1] + 1), dtype=bool)
    changes[:, 1:-1] = ordered[:, 1:] != ordered[:, :-1]
    place = np.arange(flat.shape[1], dtype=np.int32)
    first = np.maximum.accumulate(place * changes[:, :-1], axis=1)
    last = place[-1] - np.maximum.accumulate(place * changes[:, :0:-1], axis=1)[:, ::-1]
    result = np.empty_like(flat)
    np.put_along_axis(result, order, scores[first + last], axis=1)
    return result.reshape(values.shape)


def _r_hat(values: Array) -> Array:
    length = values.shape[2]
    within = values.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt((length - 1) / length + values.mean(axis=2).var(axis=1, ddof=1) / within)


def _ess(values: Array) -> Array:
    """Geyer's initial monotone sequence estimator."""
    _, chains, length = values.shape
    means = values.mean(axis=2, keepdims=True)
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft((values - means).astype(np.float32), padded)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), padded)[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1
    even = correlation[:, 0 : length - 1 : 2]
    pairs = even + correlation[:, 1::2]
    pairs[:, -1] = 0
    kept = np.minimum.accumulate(pairs, axis=1).clip(0)
    next_even = even[np.arange(len(even)), (kept > 0).sum(axis=1)].clip(0)
    size = chains * length
    return size / np.maximum(2 * kept.sum(axis=1) - 1 + next_even, 1 / np.log10(size))
