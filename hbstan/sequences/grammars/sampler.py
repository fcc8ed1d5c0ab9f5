"""Sample the cells in Stan, with chains that start from different peaks."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from hbstan.arrays import Array
from hbstan.engine.progress import progress
from hbstan.engine.run import sparse_data
from hbstan.errors import DataError
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import ADAPTIVE, CAREFUL, WHITENED, Output, Settings, near_origin, sample
from hbstan.sequences.grammars.peaks import Peaks, covariance_root, find_peaks
from hbstan.sequences.grammars.posterior import Posterior

MOST_PARAMETERS = 1000
_APART = 3  # standard deviations, beyond which two places are on different peaks
_SEVERAL_PEAKS = (
    "Rules that can stand in for each other cause this. Remove one of them, or give pseudocounts that tell them apart."
)


def sample_cells(posterior: Posterior, names: list[str], settings: Settings) -> tuple[Array, Run]:
    """Logs of the cells' probabilities, as (cells, draws)."""
    _check_size(posterior)
    with progress("searching for peaks"):
        peaks = find_peaks(posterior, settings.rng(40))
    starts = posterior.logits(peaks.furthest_apart(settings.chains))
    centre = starts[:, 0]
    root = covariance_root(posterior, centre)
    whitened_starts, jitter = itertools.cycle(np.linalg.solve(root, starts - starts[:, :1]).T), near_origin(len(root))

    def log_p_of(output: Output) -> Array:
        return posterior.log_p(centre[:, None] + root @ output["z"].T)

    # Smaller steps take many times as long, and would not carry a chain from one peak to another.
    for attempts in ((WHITENED, ADAPTIVE), CAREFUL):
        output, run = sample(
            "grammar",
            stan_data(posterior, centre, root),
            lambda rng: {"z": next(whitened_starts) + jitter(rng)["z"]},
            lambda output: (names, log_p_of(output).T),
            settings,
            attempts,
        )
        log_p = log_p_of(output)
        problems = _peak_problems(peaks, log_p.reshape(len(log_p), settings.chains, -1), names)
        if problems or run.diagnostics.ok or not settings.can_pass():
            break
    # These come first, as the usual remedy of more draws would not help.
    return log_p, Run(replace(run.diagnostics, problems=[*problems, *run.diagnostics.problems]), run.stats)


def stan_data(posterior: Posterior, centre: Array, root: Array) -> dict[str, Any]:
    choices, n_cells = posterior.choices, len(posterior.group)
    links = choices.links.tocoo()
    link_term, link_choice = (np.repeat(each, links.data.astype(int)) for each in (links.row, links.col))
    every = np.zeros((n_cells, 1 + len(root)))
    every[posterior.free] = np.column_stack([centre, root])
    return {
        "G": len(posterior.reference),
        "C": n_cells,
        "cell_start": np.cumsum([1, *np.bincount(posterior.group)]),
        "shape": posterior.shape,
        "N": len(choices),
        "T": choices.n_terms,
        "term_start": choices.term_start + 1,
        "log_weight": choices.log_weight,
        "uses": posterior.uses,
        "F": choices.powers.nnz,
        **sparse_data("power", choices.powers),
        "L": len(link_term),
        "link_term": link_term + 1,
        "link_choice": link_choice + 1,
        "link_start": np.searchsorted(link_term, choices.term_start) + 1,
        "centre": every[:, 0],
        "root": every[:, 1:],
        "log_determinant": np.linalg.slogdet(root)[1],
    }


def _check_size(posterior: Posterior) -> None:
    if len(posterior.free) > MOST_PARAMETERS:
        raise DataError(
            f"The choices between parses bear on {len(posterior.free):,} rule probabilities, and the limit is "
            f"{MOST_PARAMETERS:,}. Replace words by their parts of speech, or use less ambiguous rules."
        )


def _peak_problems(peaks: Peaks, log_p: Array, names: list[str]) -> list[str]:
    """From (cells, chains, draws): whether a chain never came near some peak that matters."""
    margin = _APART * log_p.std(axis=2)
    low, high = log_p.min(axis=2) - margin, log_p.max(axis=2) + margin
    beyond = np.maximum(low[..., None] - peaks.weighty[:, None], peaks.weighty[:, None] - high[..., None])
    if (beyond > 0).any() and log_p.shape[2] > 1:
        gap = np.abs(np.exp(log_p).mean(axis=2)[..., None] - np.exp(peaks.weighty[:, None])) * (beyond > 0)
        cell, chain, peak = np.unravel_index(gap.argmax(), gap.shape)
        return [
            f"The posterior has several peaks, and the chains do not move between them: {names[cell]} is "
            f"{np.exp(log_p[cell, chain]).mean():.2g} at one and {np.exp(peaks.weighty[cell, peak]):.2g} at another. "
            + _SEVERAL_PEAKS
        ]
    if not peaks.is_thorough:
        return [
            f"The posterior has many peaks: only {peaks.weighty.shape[1]} of {peaks.n_climbs} searches reached the "
            f"highest, so others may have been missed. {_SEVERAL_PEAKS}"
        ]
    return []
