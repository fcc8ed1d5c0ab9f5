"""Scoring sentences under a grammar, beside NLTK's inside parser."""

import argparse

import numpy as np
import simulate
from benchmarks.timing import once, row, timed

import hbstan as hb

HEADER = ("Job", "Tool", "Seconds", "Result")
SENTENCES = 2000
# Words for each part of speech, which bring the grammar to 100 rules.
_WORDS = {"n": 14, "v": 10, "adj": 7, "part": 6, "pro": 6, "prop": 4, "prep": 5, "aux": 4, "det": 3, "wh": 2}
_WORDS |= {"int": 2, "comp": 2, "to": 1}
_HAIRPINS: simulate.Weights = {
    "S": {"L S": 7, "L": 3},
    "L": {"a F u": 3, "u F a": 3, "g F c": 4, "c F g": 4, "a": 30, "c": 20, "g": 20, "u": 20},
    "F": {"a F u": 1, "u F a": 1, "g F c": 2, "c F g": 2, "L S": 3},
}


def grammars(args: argparse.Namespace) -> None:
    """The sentences are all distinct, so that merging repeats gains nothing."""
    lexicon = {tag: {f"{tag}{rank}": 1 / rank for rank in range(1, size + 1)} for tag, size in _WORDS.items()}
    weights = simulate.CHILD_DIRECTED | lexicon
    sentences = list(dict.fromkeys(map(tuple, simulate.sentences(weights, 4 * SENTENCES, args.seed))))[:SENTENCES]
    model = _fitted("Fit", weights, sentences)
    job = f"Score {len(sentences):,} sentences, {sum(map(len, sentences)):,} tokens"
    seconds, ours = timed(lambda: model.log_probability(sentences))
    row(job, "hbstan", seconds, f"log probability {ours.sum():,.0f}")
    row("Best parses", "hbstan", timed(lambda: model.parse(sentences))[0], "")
    peer_seconds, theirs = once(lambda: _by_nltk(model, sentences))
    row(job, "NLTK", peer_seconds, f"log probability {theirs.sum():,.0f}; {peer_seconds / seconds:.0f}x as long")

    strands = [each for each in simulate.sentences(_HAIRPINS, 300, args.seed) if 20 <= len(each) <= 35][:10]
    _fitted("Fit to RNA, in which any bases may pair", _HAIRPINS, strands)


def _fitted(job: str, weights: simulate.Weights, sentences: list) -> hb.Grammar:
    seconds, model = timed(lambda: hb.Grammar(simulate.rules_text(weights)).fit(sentences))
    checked = model.diagnostics()
    row(f"{job}: {model.fitted_to()}", "hbstan", seconds, f"{checked.method}; {checked.verdict()}")
    row("Its evidence", "hbstan", timed(model.log_evidence)[0], "{:,.2f} (se {:.2f})".format(*model.log_evidence()))
    return model


def _by_nltk(model: hb.Grammar, sentences: list) -> np.ndarray:
    """At the rules' mean probabilities, where hbstan averages over the posterior."""
    import nltk

    text = "\n".join(f"{rule} [{mean:.15f}]" for rule, mean in model.summary()["mean"].items())
    parser = nltk.InsideChartParser(nltk.PCFG.fromstring(text))
    return np.log([sum(tree.prob() for tree in parser.parse(sentence)) for sentence in sentences])
