"""A case study of choosing between grammars."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import simulate
from studies.page import COLOURS, Page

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
PROBES = {
    "is the boy happy": "aux det n adj",
    "the boy who is reading is happy": "det n comp aux part aux adj",
    "is the boy who is reading happy": "aux det n comp aux part adj",
    "is the boy who reading is happy (wrong)": "aux det n comp part aux adj",
}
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


def _with_winners(simulations: list[pd.DataFrame]) -> pd.DataFrame:
    """The first simulation's scores, and how often each grammar won over them all."""
    winners = zip(*(table.idxmax(axis=1) for table in simulations))
    tallies = [", ".join(f"{name} {count}" for name, count in Counter(each).most_common()) for each in winners]
    return simulations[0].round().astype(int).assign(**{f"wins in {len(simulations)} simulations": tallies})


def _plotted(scores: pd.DataFrame) -> Any:
    ax = scores.plot(style="o-", color=COLOURS, logx=True, xlabel="Sentence types (simulated)")
    ax.set(ylabel="Log posterior, less the winner's", yscale="symlog", ylim=(2 * scores.min(axis=None), 0.5))
    ax.legend(frameon=False)
    return ax


def _allowed(grammars: dict[str, hb.Grammar], sentences: Sentences) -> pd.DataFrame:
    return pd.DataFrame({name: np.isfinite(model.log_probability(sentences)) for name, model in grammars.items()})


def questions_allowed(grammars: dict[str, hb.Grammar]) -> pd.DataFrame:
    rows = {}
    for name, form in QUESTIONS.items():
        questions = simulate.sentences({"Question": {form: 1}} | simulate.CHILD_DIRECTED, 1000, seed=0)
        rows[name] = (100 * _allowed(grammars, questions).mean()).round().astype(int)
    return pd.DataFrame(rows).T.rename_axis("fronting")


def phrase_structure(page: Page) -> None:
    """Can a learner tell that language has phrase structure?

    Perfors, Tenenbaum and Regier (2011) let a flat list, regular grammars and context-free grammars compete to explain
    speech to children. This study follows that design on **simulated** sentences, written as parts of speech: 20,000
    from an invented context-free grammar, less any question with an embedded clause. Each corpus holds the sentence
    types that occur at least 500, 200, 100, 50 or 10 times, or at all.

    The flat list wins on the smallest corpus, regular and context-free grammars are close on the next two, and the
    context-free one wins after that. It alone allows every complex question while refusing those that move the wrong
    auxiliary, though the corpus has neither. The control is the Reber grammar, which is regular. Its rival allows
    exactly the same sentences through phrases, and loses once there are about 30 types.

    It differs from the paper in these ways. The paper's side is from memory, and was not checked against its text.

    - The paper's corpus is real. Here the context-free rival is the grammar that made the corpus, less the rules that
      are not needed. So this shows that the method finds phrase structure where there is some, and not that
      English has it.
    - The regular rival comes from a greedy search, so a better one may exist.
    - In the paper only context-free grammars parse complex questions. Here the regular one merges states so freely
      that it allows many, right or wrong.
    - Rule probabilities are integrated out under Dirichlet priors, and every type of grammar has the same prior.
    """
    simulations = [contest(child_directed(seed), PHRASES) for seed in range(SIMULATIONS)]
    caption = "Each grammar's log posterior in the first simulation, less the winner's:"
    page.table(f"**Simulated child-directed speech.** {caption}", _with_winners(simulations))
    page.figure("The winner as the corpus grows", _plotted(simulations[0]))

    grammars = rivals(child_directed(0)[-1], PHRASES)
    allowed = _allowed(grammars, [tags.split() for tags in PROBES.values()]).set_axis(list(PROBES))
    page.table("What the grammars of that largest corpus allow:", allowed.map({True: "yes", False: "no"}.get))
    page.table(
        "The percentage that they allow of 1,000 simulated questions whose subject holds a relative clause:",
        questions_allowed(grammars),
    )

    simulations = [contest(controls(seed), REBER_IN_PHRASES) for seed in range(SIMULATIONS)]
    page.table(f"**The control, simulated from a regular grammar.** {caption}", _with_winners(simulations))


STUDIES = (phrase_structure,)
