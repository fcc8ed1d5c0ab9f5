"""The findings of n-gram models and grammars."""

import numpy as np
import pandas as pd

from hbstan.reports.findings import Findings
from hbstan.reports.findings.words import PERCENT, PLAIN, ends, joined, name, quoted


def of_ngrams(scores: pd.Series, first_tokens: pd.Series, order: int) -> Findings:
    """From the leave-one-out scores, and the probabilities of a sequence's first token."""
    openings = [f"{quoted(token)} ({PERCENT.number(chance)})" for token, chance in first_tokens.nlargest(3).items()]
    sentences = [
        "Before a token that was left out of its fit, the model is as unsure as if among "
        f"{PLAIN.number(scores['perplexity'])} equally likely ones. "
        f"A blind guess is among {scores['uniform guess']:,.0f}.",
        f"The likeliest first tokens are {joined(openings)}.",
    ]
    return Findings(f"A {order}-gram model of sequences", sentences, "discount")


def of_grammar(summary: pd.DataFrame) -> Findings:
    """From each rule's uses and probability."""
    choices = summary[summary["mean"] < 1].nlargest(3, "uses")
    sentences = [
        f"Where it can apply, {name(rule)} is chosen {PERCENT.estimate(ends(row), ' of the time')}."
        for rule, row in choices.iterrows()
    ]
    unused = np.count_nonzero(summary["uses"] < 0.5)
    sentences.append(
        f"The sentences use {len(summary) - unused:,} of the {len(summary):,} rules"
        + ("; the probabilities of the rest come mostly from the prior." if unused else ".")
    )
    return Findings("The rules of a grammar, and how often each is used", sentences, "intervals")
