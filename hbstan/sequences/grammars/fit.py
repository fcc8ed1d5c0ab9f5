"""Fit a grammar's rule probabilities to sentences, and answer from the fit."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array, blocks, evenly, fingerprints
from hbstan.errors import DataError, DataWarning, check_whole, warn
from hbstan.mcmc.checks import left_out_scores
from hbstan.mcmc.draws import Variable, unsampled
from hbstan.mcmc.evidence import Evidence, bridged
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.sampling import Settings
from hbstan.saving.codec import Record
from hbstan.sequences.grammars import checks, dirichlet
from hbstan.sequences.grammars.corpus import Sentence, encoded
from hbstan.sequences.grammars.factoring import Factored
from hbstan.sequences.grammars.generating import Generator
from hbstan.sequences.grammars.parser import Parser
from hbstan.sequences.grammars.posterior import Posterior
from hbstan.sequences.grammars.predictive import log_predictive
from hbstan.sequences.grammars.probabilities import Probabilities
from hbstan.sequences.grammars.sampler import sample_cells
from hbstan.tables.labels import per_label
from hbstan.tables.schema import Schema

_TRIES_PER_SENTENCE = 100
_SHARE_WORTH_A_WARNING = 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class GrammarFit(Fit):
    parser: Parser
    sentences: list[Sentence]  # distinct
    counts: Array
    types: bool
    pseudocounts: Array
    certain_uses: Array  # of each rule: those that all parses share
    expected_uses: Array  # with the others, averaged over the posterior
    cell_of_rule: Array
    log_cells: Array  # (cells, draws) of the cells that were sampled; the others have probability 1

    @property
    def is_exact(self) -> bool:
        return not len(self.log_cells)

    @functools.cached_property
    def probabilities(self) -> Probabilities:
        shape = self.pseudocounts + self.certain_uses
        return Probabilities(self.parser.rules.left, shape, self.cell_of_rule, self.log_cells, self.settings)

    @functools.cached_property
    def factored(self) -> Factored:
        return self.parser.factored(self.sentences)

    def summary(self, interval: float) -> pd.DataFrame:
        table = self.probabilities.table(self.parser.rules.labels, interval)
        table.insert(0, "uses", self.expected_uses)
        return table

    def log_probabilities(self, sentences: list[Sentence]) -> Array:
        """Of each as the next sentence, averaged over the posterior."""
        parts = (sentences[part] for part in blocks(len(sentences), 1, budgets.PARSED_SENTENCES))
        return np.concatenate([log_predictive(self.parser.factored(part), self.probabilities) for part in parts])

    def sample(self, n: int, max_length: int, rng: np.random.Generator) -> list[list[str]]:
        """Each sentence has a draw of its own."""
        n, max_length, rules = check_whole("n", n), check_whole("max_length", max_length), self.parser.rules
        found: list[Sentence] = []
        tries = 0
        while len(found) < n:
            if tries >= _TRIES_PER_SENTENCE * (len(found) + 10):
                raise DataError(f"Only {len(found):,} of {tries:,} derivations ended within {max_length=:,}. Raise it.")
            positions = rng.integers(self.settings.total, size=min(n - len(found), budgets.SAMPLED_AT_ONCE))
            drawn = np.exp(self.probabilities.log_draws_at(positions, rng).T)
            derived = (Generator(rules, probability, rng).sentence(max_length) for probability in drawn)
            found += [sentence for sentence in derived if sentence is not None]
            tries += len(positions)
        if tries - n > max(_SHARE_WORTH_A_WARNING * tries, 2):
            warn(
                f"{tries - n:,} of {tries:,} derivations outgrew {max_length=:,} and were drawn again, so the sample "
                "favours short sentences. The report says how likely a derivation is to end at all.",
                DataWarning,
            )
        return [list(sentence) for sentence in found]

    def evidence(self) -> Evidence:
        left = self.parser.rules.left
        conjugate = dirichlet.log_beta(self.probabilities.shape, left) - dirichlet.log_beta(self.pseudocounts, left)
        exact = Evidence(conjugate + float(self.counts @ self.factored.log_constant))
        if self.is_exact:
            return exact
        posterior = _posterior(self.parser, self.factored, self.counts, self.probabilities.shape)
        # The cells are gathered again from the rules, so that a saved fit does not depend on how forests are factored.
        log_cells = self.probabilities.log_draws(self.settings.total, posterior.cell_of_rule)
        logits = posterior.logits(log_cells[: len(posterior.group)]).T
        return exact + bridged(logits, lambda each: posterior.log_density(posterior.log_p(each.T)), self.settings)

    @functools.cached_property
    def _units(self) -> Array:
        """The sentence of each unit that can be left out, in an order that does not depend on the corpus's."""
        order = sorted(range(len(self.sentences)), key=self.sentences.__getitem__)
        return np.repeat(order, self.counts[order])

    def outcomes(self) -> pd.Series:
        hashes = fingerprints(pd.RangeIndex(len(self.sentences)), list(map(repr, self.sentences)))
        return pd.Series(hashes.to_numpy()[self._units]).rename_axis("sentence")

    def log_likelihood(self) -> dict[str, Variable]:
        self.check_draws_fit(len(self._units))
        values = self.factored.log_probabilities(self.probabilities.log_draws(self.settings.total))[self._units].T
        return {"sentences": Variable(values, {"sentence": pd.RangeIndex(len(self._units))})}

    def left_out_densities(self) -> pd.DataFrame:
        factored = self.factored
        if self.is_exact:
            # Without a sentence, its probability is the harmonic mean of its likelihood over the whole posterior.
            shape, left = self.probabilities.shape, self.parser.rules.left
            elpd = factored.log_constant - dirichlet.log_moments(shape, left, -factored.rule_uses)
            reliable = np.ones(len(elpd), dtype=bool)
        else:
            log_p = self.probabilities.log_draws(budgets.LEFT_OUT_SENTENCE_DRAWS.count_for(factored.size))
            elpd, reliable = left_out_scores(factored.log_probabilities(log_p))
        # A rule that only one sentence uses may have been written for it, as each of a flat grammar's was.
        needs = factored.rule_uses > 0
        reliable &= needs @ (self.counts @ needs == 1) == 0
        return pd.DataFrame({"elpd": elpd[self._units], "reliable": reliable[self._units]})

    def variables(self) -> dict[str, Variable]:
        drawn = np.exp(self.probabilities.log_draws(self.settings.total).T)
        return {"probability": Variable(drawn, {"rule": self.parser.rules.labels})}

    def fitted_to(self) -> str:
        size = f"{len(self.sentences):,} sentence types"
        size = size if self.types else f"{self.counts.sum():,} sentences, {len(self.sentences):,} of them distinct"
        return f"{size}, with {len(self.parser.rules):,} rules"

    def checks(self) -> dict[str, pd.DataFrame]:
        rules, rng, log_p = self.parser.rules, self.settings.rng(42), self.probabilities.log_draws(budgets.REPLICATES)
        observed = checks.some_sentences(self.sentences, self.counts, rng)
        return {
            f"Corpora of {len(observed):,} sentences": checks.replicated_table(rules, log_p, observed, self.types, rng),
            "Endless derivations": checks.ending_table(rules, log_p),
        }

    def schema(self) -> Schema:
        return Schema("sequences", characters=self.parser.reads_characters)

    def stored(self) -> Record:
        tokens, lengths = encoded(self.sentences, self.parser.rules.terminals)
        data = {
            "rules": self.parser.text,
            "tokens": tokens,
            "lengths": lengths,
            "counts": self.counts,
            "types": self.types,
        }
        names = ("pseudocounts", "certain_uses", "expected_uses", "cell_of_rule", "log_cells")
        return super().stored() | {"data": data, "posterior": {name: getattr(self, name) for name in names}}

    @classmethod
    def _fields_from(cls, record: Record) -> dict[str, Any]:
        data = record["data"]
        parser = Parser.of(data["rules"])
        words = np.array(parser.rules.terminals, dtype=object)[data["tokens"]]
        sentences = [tuple(each) for each in np.split(words, np.cumsum(data["lengths"])[:-1])]
        fields = {"parser": parser, "sentences": sentences, "counts": data["counts"], "types": data["types"]}
        return fields | record["posterior"]


def fit_grammar(text: str, sentences: Any, pseudocounts: Any, types: bool, settings: Settings) -> GrammarFit:
    parser = Parser.of(text)
    parser.warn_of_unused_rules()
    prior = per_label("pseudocounts", pseudocounts, parser.rules.labels)
    corpus = parser.read(sentences)
    factored, counts = parser.factored_corpus(corpus), corpus.counts(types)
    certain = counts @ factored.rule_uses
    posterior = _posterior(parser, factored, counts, prior + certain)
    if len(posterior.group):
        log_cells, run = sample_cells(posterior, _cell_names(parser, posterior), settings)
    else:
        log_cells, run = np.empty((0, settings.total)), unsampled("exact")
    return GrammarFit(
        run=run,
        settings=settings,
        parser=parser,
        sentences=corpus.sentences,
        counts=counts,
        types=types,
        pseudocounts=prior,
        certain_uses=certain,
        expected_uses=certain + _uncertain_uses(factored, posterior, log_cells),
        cell_of_rule=posterior.cell_of_rule,
        log_cells=log_cells,
    )


def _posterior(parser: Parser, factored: Factored, counts: Array, shape: Array) -> Posterior:
    return Posterior.of(parser.rules.left, shape, factored.choices, counts @ factored.choice_uses)


def _uncertain_uses(factored: Factored, posterior: Posterior, log_cells: Array) -> Array:
    """A rule in a choice has a cell to itself, so the cells' draws are all that the choices need."""
    n_draws = budgets.RULE_USE_DRAWS.count_for(factored.size)
    some = log_cells[:, evenly(log_cells.shape[1], n_draws)]
    log_p = np.vstack([some, np.zeros(some.shape[1])])[np.minimum(posterior.cell_of_rule, len(some))]
    return factored.choices.expected_uses(log_p, posterior.uses)[1].mean(axis=1)


def _cell_names(parser: Parser, posterior: Posterior) -> list[str]:
    rules = parser.rules
    _, first, sizes = np.unique(posterior.cell_of_rule, return_index=True, return_counts=True)
    return [
        rules.labels[rule] if size == 1 else f"other rules of {rules.nonterminals[rules.left[rule]]}"
        for rule, size in zip(first[: len(posterior.group)], sizes)
    ]
