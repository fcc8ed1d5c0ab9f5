"""A probabilistic context-free grammar."""

from typing import Any, Self

import numpy as np
import pandas as pd

from hbstan.aliases import PerLabel, Seed, Sequences
from hbstan.errors import OptionError, check_between, check_whole, shortened
from hbstan.mcmc.evidence import Evidence
from hbstan.mcmc.sampling import seed_of
from hbstan.models.base import Model, result
from hbstan.reports import plots
from hbstan.reports.findings import Findings
from hbstan.reports.findings.sequences import of_grammar
from hbstan.reports.plot_sets import Plots
from hbstan.sequences.grammars import rivals
from hbstan.sequences.grammars.corpus import read_corpus
from hbstan.sequences.grammars.fit import GrammarFit, fit_grammar
from hbstan.sequences.grammars.prior import log_prior

_REPORTED_PARSES = 10


class Grammar(Model[GrammarFit]):
    """Learns how often each rule of a context-free grammar is used, from sentences that have not been parsed.

    Each non-terminal's rules have a Dirichlet prior. The posterior is exact if each sentence has one parse, and is
    sampled otherwise. Derivations that never end keep their share of the probability.

    Parameters
    ----------
    rules
        Text in NLTK's syntax, with terminals in quotes. The first rule's left side is the start symbol.
    pseudocounts
        The Dirichlet prior: one number, or one for each rule, in order or by its label in `summary()`.
    types
        Count each distinct sentence once, however often it occurs.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    terminals_
        The tokens that the rules hold.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> model = hb.Grammar("S -> 'a' S 'b' | 'a' 'b'").fit(["ab", "ab", "aabb"])
    >>> model.summary()["mean"].round(2).to_dict()
    {"S -> 'a' S 'b'": 0.33, "S -> 'a' 'b'": 0.67}
    >>> model.parse(["aabb"])["tree"].item()
    '(S a (S a b) b)'
    >>> flat = hb.Grammar.flat([list("ab"), list("ab"), list("aabb")])
    >>> hb.compare({"nested": model, "flat": flat})["probability"].idxmax()
    'nested'
    """

    _fit_type = GrammarFit

    def __init__(
        self,
        rules: str,
        *,
        pseudocounts: PerLabel = 1,
        types: bool = False,
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.rules = rules
        self.pseudocounts = pseudocounts
        self.types = types
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    @classmethod
    def flat(cls, sentences: Sequences, **options: Any) -> Self:
        """Fit the grammar that lists these sentences, with a rule for each, and allows no others.

        Parameters
        ----------
        sentences
            Lists of tokens.
        **options
            For the constructor, such as `types=True`.

        Returns
        -------
        Grammar
            Fitted to the sentences.
        """
        corpus = read_corpus(sentences)
        return cls(rivals.flat_rules(corpus), **options).fit(corpus.as_given())

    @classmethod
    def one_state(cls, sentences: Sequences, **options: Any) -> Self:
        """Fit the grammar that allows these sentences' tokens in any order.

        Parameters
        ----------
        sentences
            Lists of tokens.
        **options
            For the constructor, such as `types=True`.

        Returns
        -------
        Grammar
            Fitted to the sentences.
        """
        corpus = read_corpus(sentences)
        return cls(rivals.one_state_rules(corpus), **options).fit(corpus.as_given())

    @classmethod
    def regular(cls, sentences: Sequences, **options: Any) -> Self:
        """Search for a regular grammar with a high prior times evidence, by merging states, and fit it.

        Parameters
        ----------
        sentences
            Lists of tokens.
        **options
            For the constructor, such as `types=True`. `pseudocounts` must be one number.

        Returns
        -------
        Grammar
            Fitted to the sentences. Its `rules` are those found.
        """
        corpus, model = read_corpus(sentences), cls("", **options)
        pseudocount = check_between("pseudocounts", model.pseudocounts)
        model.rules = rivals.regular_rules(corpus, corpus.counts(model._counts_types()), pseudocount)
        return model.fit(corpus.as_given())

    def fit(self, sentences: Sequences) -> Self:
        """Fit to sentences, each of which must have a parse.

        Parameters
        ----------
        sentences
            Lists of tokens. If every terminal is one character, a sentence may be a string.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._keep(fit_grammar(self.rules, sentences, self.pseudocounts, self._counts_types(), self._settings()))

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """Each rule's probability, given its left side.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per rule: its expected `uses` in the corpus, then `mean`, `sd`, `lower` and `upper`.
        """
        return self._fit.summary(interval)

    @result
    def log_probability(self, sentences: Sequences) -> pd.Series:
        """The log probability of each sentence, summed over its parses and averaged over the posterior.

        Parameters
        ----------
        sentences
            Lists of tokens.

        Returns
        -------
        Series
            One value per sentence, which is minus infinity if the grammar does not allow it.
        """
        corpus = self._fit.parser.read(sentences)
        logs = self._fit.log_probabilities(corpus.sentences)[corpus.position]
        return pd.Series(logs, name="log_probability").rename_axis("sentence")

    @result
    def parse(self, sentences: Sequences) -> pd.DataFrame:
        """The best parse of each sentence, with the rules at their mean probabilities.

        Parameters
        ----------
        sentences
            Lists of tokens, each of which must have a parse.

        Returns
        -------
        DataFrame
            A row per sentence: the bracketed `tree`, its `probability` given the sentence, and the number of `parses`.
        """
        parser = self._fit.parser
        return parser.best_parses(parser.read(sentences), np.log(self._fit.probabilities.mean))

    @result
    def sample(self, n: int = 1, *, max_length: int = 100, random_state: Seed | None = None) -> list[list[str]]:
        """Generate `n` sentences from the posterior.

        Parameters
        ----------
        n
            How many to generate.
        max_length
            The most tokens in each. A longer one is drawn again, with a warning if that happens often.
        random_state
            The seed.

        Returns
        -------
        list
            Lists of tokens.
        """
        return self._fit.sample(n, max_length, np.random.default_rng(seed_of(random_state)))

    def log_prior(self, *, n_terminals: int | None = None) -> float:
        """The log prior probability of the rules themselves, which falls with their number and their length.

        Parameters
        ----------
        n_terminals
            How many tokens a rule could have chosen from; by default, those in the rules. `hb.compare` counts those
            of all the grammars.

        Returns
        -------
        float
            With `log_evidence()`, it adds up to the log posterior, but for a constant.
        """
        own = len(self.terminals_)
        return log_prior(
            self._fit.parser.rules, own if n_terminals is None else check_whole("n_terminals", n_terminals, own)
        )

    @property
    def terminals_(self) -> pd.Index:
        return pd.Index(self._fit.parser.rules.terminals, name="token")

    def _counts_types(self) -> bool:
        if not isinstance(self.types, bool | np.bool_):
            raise OptionError(f"types must be True or False, not {shortened(self.types)}.")
        return bool(self.types)

    def _evidence(self) -> Evidence:
        return self._fit.evidence()

    def _priors(self) -> dict[str, str]:
        return {"probability": f"Dirichlet({shortened(self.pseudocounts)}) over each non-terminal's rules"}

    def _findings(self) -> Findings:
        return of_grammar(self.summary())

    def _tables(self) -> dict[str, pd.DataFrame]:
        fit = self._fit
        commonest = np.argsort(-fit.counts, kind="stable")[:_REPORTED_PARSES]
        parses = self.parse([fit.sentences[each] for each in commonest]).set_index("tree")
        scores: dict[str, float | str] = {"log prior": self.log_prior()}
        try:
            scores["log evidence"], scores["its Monte Carlo error"] = self.log_evidence()
        except OptionError as reason:
            scores["log evidence"] = str(reason)
        return {
            "Rules": self.summary(),
            "The grammar as a whole": pd.DataFrame([scores], ["score"]),
            "Best parses of the commonest sentences": parses,
        }

    def _plots(self) -> Plots:
        table = self.summary().nlargest(plots.MOST_LABELS, "uses")
        label = "Probability" + (
            f" (the {len(table)} most used rules)" if len(table) < len(self._fit.parser.rules) else ""
        )
        return {"intervals": lambda ax: plots.intervals(table, label, ax=ax)}
