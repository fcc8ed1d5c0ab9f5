"""A grammar's rules, ready to read and parse a user's sentences."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan.arrays import Array
from hbstan.errors import DataError, DataWarning, suggestion, warn
from hbstan.sequences.grammars import chart
from hbstan.sequences.grammars.corpus import Corpus, Sentence, read_corpus
from hbstan.sequences.grammars.factoring import Factored, factored
from hbstan.sequences.grammars.forest import Forest
from hbstan.sequences.grammars.rules import Rules, read_rules, unreachable
from hbstan.sequences.grammars.steps import NONE, Steps, steps_of

MOST_SAMPLED_TERMS = 200_000


@dataclass(frozen=True, eq=False)
class Parser:
    text: str
    rules: Rules
    steps: Steps

    @staticmethod
    def of(text: str) -> Parser:
        rules = read_rules(text)
        return Parser(text, rules, steps_of(rules))

    @property
    def reads_characters(self) -> bool:
        return all(len(terminal) == 1 for terminal in self.rules.terminals)

    def warn_of_unused_rules(self) -> None:
        if unused := unreachable(self.rules):
            warn(
                f"No derivation from {self.rules.nonterminals[0]} reaches {', '.join(unused[:10])}, whose rules can "
                "only lower the grammar's prior. Remove them, or name another start symbol in a line such as %start S.",
                DataWarning,
            )

    def read(self, sentences: Any) -> Corpus:
        return read_corpus(sentences, self.reads_characters)

    def factored(self, sentences: list[Sentence]) -> Factored:
        """A sentence with no parse has probability 0."""
        return factored(chart.parse(self.rules, self.steps, sentences), len(self.rules))

    def factored_corpus(self, corpus: Corpus) -> Factored:
        """For fitting, where a sentence with no parse is an error."""
        return factored(self._whole_forest(corpus), len(self.rules), MOST_SAMPLED_TERMS)

    def best_parses(self, corpus: Corpus, log_p: Array) -> pd.DataFrame:
        forest = self._whole_forest(corpus)
        edges, log_best = forest.best_edges(log_p)
        # With every rule's probability at 1, the sum over the parses counts them.
        points = np.column_stack([log_p, np.zeros(len(log_p))])
        log_total, log_count = factored(forest, len(self.rules)).log_probabilities(points).T
        with np.errstate(over="ignore"):
            columns = {
                "tree": list(forest.trees(self.rules, edges)),
                "probability": np.exp(log_best[forest.roots] - log_total).clip(max=1),
                "parses": np.exp(log_count).round(),
            }
        return pd.DataFrame(columns).iloc[corpus.position].reset_index(drop=True).rename_axis("sentence")

    def _whole_forest(self, corpus: Corpus) -> Forest:
        forest = chart.parse(self.rules, self.steps, corpus.sentences)
        failed = np.flatnonzero(forest.roots == NONE).tolist()
        if not failed:
            return forest
        known = set(self.rules.terminals)
        unknown = [token for token in corpus.sentences[failed[0]] if token not in known]
        reason = f": no rule has {unknown[0]!r}. {suggestion(unknown[0], self.rules.terminals)}" if unknown else "."
        others = f" Nor can {len(failed) - 1:,} more of the distinct sentences." if len(failed) > 1 else ""
        raise DataError(
            f"{corpus.named(failed[0])} cannot be parsed{reason}{others} Add the rules that are missing, or remove "
            "the sentences that need them."
        )
