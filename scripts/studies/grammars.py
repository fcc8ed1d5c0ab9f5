"""The simulations of docs/studies/phrase_structure.md, which a slow test repeats with another seed."""

from collections import Counter

import numpy as np
import pandas as pd
import simulate

import hbstan as hb

type Sentences = list[list[str]]

SPOKEN = 20_000
LEAST_COUNTS = (500, 200, 100, 50, 10, 1)  # of the sentence types in each corpus
CONTROL_SIZES = (10, 30, 100, 1000, 10_000)
SIMULATIONS = 10
PHRASES = simulate.rules_text(simulate.CHILD_DIRECTED)
# Exactly the sentences of simulate.REBER, as phrases within phrases.
REBER_IN_PHRASES = """
S -> Opening 's' | Prefix Ts 'v' 'v'
Opening -> 't' Ss | Prefix Ts 'v' 'p'
Prefix -> 'p' | Opening 'x'
Ss -> 's' Ss | 'x'
Ts -> 't' Ts |
"""
QUESTIONS = {
    "the main clause's auxiliary (right)": "aux det N comp aux Pred Pred",
    "the first auxiliary (wrong)": "aux det N comp Pred aux Pred",
}


def child_directed(seed: int) -> list[Sentences]:
    """Corpora of the sentence types that are spoken at least so often. No question has an embedded clause."""
    spoken = simulate.sentences(simulate.CHILD_DIRECTED, SPOKEN, seed)
    counts = Counter(tuple(sentence) for sentence in spoken if not _is_complex_question(sentence))
    return [[list(each) for each, count in counts.items() if count >= least] for least in LEAST_COUNTS]


def _is_complex_question(sentence: list[str]) -> bool:
    opening = next((token for token in sentence if token != "int"), None)
    return opening in ("aux", "wh") and "comp" in sentence


def controls(seed: int) -> list[Sentences]:
    return [simulate.sentences(simulate.REBER, size, seed) for size in CONTROL_SIZES]


def rivals(sentences: Sentences, phrase_rules: str) -> dict[str, hb.Grammar]:
    """The context-free grammar keeps only the rules that this corpus can use."""
    options = {"types": True, "random_state": 1}
    uses = hb.Grammar(phrase_rules, **options).fit(sentences).summary()["uses"]
    return {
        "flat": hb.Grammar.flat(sentences, **options),
        "one state": hb.Grammar.one_state(sentences, **options),
        "regular": hb.Grammar.regular(sentences, **options),
        "context-free": hb.Grammar("\n".join(uses.index[uses > 0]), **options).fit(sentences),
    }


def contest(corpora: list[Sentences], phrase_rules: str) -> pd.DataFrame:
    """For each corpus, by its number of types: each grammar's log posterior, less the winner's."""
    grammars = [rivals(corpus, phrase_rules) for corpus in corpora]
    rows = [hb.compare(each)["log_posterior"][list(each)] for each in grammars]
    table = pd.DataFrame(rows, pd.Index([len(set(map(tuple, corpus))) for corpus in corpora], name="types"))
    return table.sub(table.max(axis=1), axis=0)


def with_winners(simulations: list[pd.DataFrame]) -> pd.DataFrame:
    """The first simulation's scores, and how often each grammar won over them all."""
    winners = zip(*(table.idxmax(axis=1) for table in simulations))
    tallies = [", ".join(f"{name} {count}" for name, count in Counter(each).most_common()) for each in winners]
    return simulations[0].round().astype(int).assign(**{f"wins in {len(simulations)} simulations": tallies})


def allowed(grammars: dict[str, hb.Grammar], sentences: Sentences) -> pd.DataFrame:
    return pd.DataFrame({name: np.isfinite(model.log_probability(sentences)) for name, model in grammars.items()})


def questions_allowed(grammars: dict[str, hb.Grammar]) -> pd.DataFrame:
    rows = {}
    for name, form in QUESTIONS.items():
        questions = simulate.sentences({"Question": {form: 1}} | simulate.CHILD_DIRECTED, 1000, seed=0)
        rows[name] = (100 * allowed(grammars, questions).mean()).round().astype(int)
    return pd.DataFrame(rows).T.rename_axis("fronting")
