"""Predictive checks of a fitted grammar."""

from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.mcmc.checks import predictive_table
from hbstan.mcmc.draws import medians
from hbstan.sequences.grammars.corpus import Sentence
from hbstan.sequences.grammars.generating import Generator, chance_of_ending
from hbstan.sequences.grammars.rules import Rules


def replicated_table(
    rules: Rules, log_p: Array, observed: list[Sentence], types: bool, rng: np.random.Generator
) -> pd.DataFrame:
    """Some sentences, beside as many from each point of (rules, points). Lengths stop at twice the longest seen."""
    limit = 2 * max(map(len, observed)) + 1

    def statistics(sentences: list[Sentence | None]) -> dict[str, Any]:
        lengths = [limit if sentence is None else len(sentence) for sentence in sentences]
        found: dict[str, Any] = {"mean length": np.mean(lengths), "sd of length": np.std(lengths)}
        # Types never repeat, so to count them would say nothing about the grammar.
        return found if types else found | {"distinct sentences": len(set(sentences) - {None}) + sentences.count(None)}

    generators = (Generator(rules, probability, rng) for probability in np.exp(log_p.T))
    replicates = pd.DataFrame([statistics([each.sentence(limit) for _ in observed]) for each in generators])
    return predictive_table(statistics([*observed]), {name: replicates[name].to_numpy() for name in replicates})


def ending_table(rules: Rules, log_p: Array) -> pd.DataFrame:
    chance = chance_of_ending(rules, log_p).round(4)
    return medians(chance[:, None], ["chance that a derivation ends"], 0.95)


def some_sentences(sentences: list[Sentence], counts: Array, rng: np.random.Generator) -> list[Sentence]:
    every = np.repeat(np.arange(len(sentences)), counts)
    return [sentences[each] for each in rng.choice(every, min(len(every), budgets.CHECKED_SENTENCES), replace=False)]
