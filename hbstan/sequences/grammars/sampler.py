"""Sample the cells in Stan, with chains that start from different peaks."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from hbstan.arrays import Array
from hbstan.engine.progress import progress
from hbstan.engine.run import Data, sparse_data
from hbstan.errors import DataError
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import ADAPTIVE, CAREFUL, WHITENED, Output, Settings, sample
from hbstan.sequences.grammars import dirichlet
from hbstan.sequences.grammars.peaks import Peaks, covariance_root, find_peaks
from hbstan.sequences.grammars.posterior import Posterior

MOST_PARAMETERS = 1000
_APART = 3  # standard deviations beyond all of a chain's draws, from which a peak is another one
_SEVERAL_PEAKS = (
    "Rules that can stand in for each other cause this. Give pseudocounts that tell them apart, or fit each "
    "alternative as a grammar of its own and compare them."
)


def sample_cells(posterior: Posterior, names: list[str], settings: Settings) -> tuple[Array, Run]:
    """Logs of the cells' probabilities, as (cells, draws)."""
    _check_size(posterior)
    with progress("searching for peaks"):
        peaks = find_peaks(posterior, settings.rng(40))
    centre = posterior.logits(peaks.log_p)[:, 0]
    root = covariance_root(posterior, centre)
    starts = itertools.cycle(posterior.completed(peaks.furthest_apart(settings.chains))[1].T)

    def start(rng: np.random.Generator) -> Data:
        """A draw given the uses expected at the next peak, which stays on that peak however narrow it is."""
        logits = posterior.logits(dirichlet.log_draws(next(starts), posterior.group, 1, rng))[:, 0]
        return {"z": np.linalg.solve(root, logits - centre)}

    def log_p_of(output: Output) -> Array:
        return posterior.log_p(centre[:, None] + root @ output["z"].T)

    data, monitored = stan_data(posterior, centre, root), [f"probability[{name}]" for name in names]
    # Smaller steps take many times as long, and would not carry a chain from one peak to another.
    for attempts in ((WHITENED, ADAPTIVE), CAREFUL):
        output, run = sample("grammar", data, start, lambda each: (monitored, log_p_of(each).T), settings, attempts)
        log_p = log_p_of(output)
        problems = _peak_problems(posterior, peaks, np.split(log_p, settings.chains, axis=1), names)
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


def _peak_problems(posterior: Posterior, peaks: Peaks, chains: list[Array], names: list[str]) -> list[str]:
    """Whether a chain never came near some peak that matters.

    Nearness is in the rules' expected uses. A rule that goes unused takes every probability, so those would not tell.
    """
    at_peaks = posterior.choices.expected_uses(peaks.weighty, posterior.uses)[1]
    for log_p in chains:
        drawn = posterior.choices.expected_uses(log_p, posterior.uses)[1]
        beyond = np.abs(at_peaks - at_peaks.clip(drawn.min(axis=1, keepdims=True), drawn.max(axis=1, keepdims=True)))
        excess = beyond - _APART * drawn.std(axis=1, keepdims=True)
        if excess.max() > 0.5:  # half a use
            cell, peak = np.unravel_index(excess.argmax(), excess.shape)
            return [
                f"The posterior has several peaks, and the chains do not move between them: where parses differ, "
                f"{names[cell]} is used {drawn[cell].mean():,.0f} times at one and {at_peaks[cell, peak]:,.0f} at "
                f"another. {_SEVERAL_PEAKS}"
            ]
    if not peaks.is_thorough:
        return [
            f"The posterior has many peaks: only {peaks.weighty.shape[1]} of {peaks.n_climbs} searches reached the "
            f"best, so others may have been missed. {_SEVERAL_PEAKS}"
        ]
    return []
