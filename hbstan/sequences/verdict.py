"""Judge an n-gram model by its predictions, and say which of its hyperparameters are not settled."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.mcmc.diagnostics import FOR_PREDICTIONS, MORE_DRAWS, Diagnostics, diagnose, has_mixed, mixing
from hbstan.mcmc.draws import Variable
from hbstan.sequences.restaurants import Restaurants
from hbstan.sequences.tokens import START

LARGEST_SURPRISAL_ERROR = 0.05  # bits


@dataclass(frozen=True)
class Watched:
    """The predictions that are checked, as rows of codes."""

    seen: Array
    names: list[str]
    novel: Array  # contexts that were seen, before any token of the vocabulary


def watch(grams: Array, vocabulary: pd.Index, rng: np.random.Generator) -> Watched:
    """N-grams picked as often as they occur."""
    picked = grams[rng.integers(len(grams), size=budgets.MONITORED_NGRAMS)]
    seen = np.unique(picked, axis=0)
    texts = [[str(vocabulary[code]) if code < len(vocabulary) else START for code in gram] for gram in seen]
    names = [f"P({text[-1]} | {' '.join(text[:-1])})" if len(text) > 1 else f"P({text[0]})" for text in texts]
    return Watched(seen, names, np.column_stack([picked[:, :-1], rng.integers(len(vocabulary), size=len(picked))]))


def judge(watched: Watched, draws: Array, restaurants: Restaurants, chains: list[Restaurants]) -> Diagnostics:
    """From draws of the seen n-grams' probabilities, as (chains, draws, n-grams), and what each chain would report."""
    diagnostics = diagnose("gibbs", watched.names, draws)
    problems, notes = list(diagnostics.problems), []
    if len(chains) > 1:
        # R-hat cannot see the error in a tiny probability, whose posterior spans many orders of magnitude.
        error = max(_surprisal_error(grams, chains) for grams in (watched.seen, watched.novel))
        message = f"A surprisal's Monte Carlo error is typically {error:.1g} bits"
        if error <= LARGEST_SURPRISAL_ERROR:
            notes.append(f"{message} or less.")
        else:
            problems.append(f"{message}, and the limit is {LARGEST_SURPRISAL_ERROR}. {MORE_DRAWS}")
    is_settled = settled(restaurants, len(chains))
    if not is_settled.all():
        notes.append(
            f"The checks are on predictions. Not settled, so to be read only as rough: "
            f"{', '.join(is_settled.index[~is_settled])}. A larger n_draws (--draws in a command) settles more."
        )
    return replace(diagnostics, problems=problems, notes=notes)


def _surprisal_error(grams: Array, chains: list[Restaurants]) -> float:
    """The root mean square of the standard errors, from how far the chains differ."""
    surprisal = -np.log2([chain.probability(grams) for chain in chains])
    return float(np.sqrt(surprisal.var(axis=0, ddof=1).mean() / len(chains)))


def hyperparameters(restaurants: Restaurants) -> dict[str, Variable]:
    orders = pd.RangeIndex(1, len(restaurants.own) + 1, name="order")
    return {name: Variable(getattr(restaurants, name), {"order": orders}) for name in ("discount", "concentration")}


def settled(restaurants: Restaurants, chains: int) -> pd.Series:
    """Whether each hyperparameter is fixed, or has the 100 effective draws that place it to a tenth of its sd."""
    variables = hyperparameters(restaurants)
    names = [each for name, variable in variables.items() for each in variable.names(name)]
    draws = np.hstack([variable.values for variable in variables.values()])
    table = mixing(names, draws.reshape(chains, -1, len(names)))
    is_fixed = (np.ptp(draws, axis=0) == 0) & (len(draws) > 1)
    return pd.Series(has_mixed(table, FOR_PREDICTIONS) | is_fixed, names, name="settled")
