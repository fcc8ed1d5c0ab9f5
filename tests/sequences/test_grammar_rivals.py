"""The prior over grammars, the rivals of a corpus, and comparing them."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import simulate
from scipy.special import softmax
from studies import grammars as study

import hbstan as hb
from hbstan.sequences.grammars import rivals
from hbstan.sequences.grammars.prior import log_prior_of_sizes

SENTENCES = [list(each) for each in ["ab", "aabb", "ab", "aaabbb"]]
NESTED = "S -> 'a' S 'b' | 'a' 'b'"


def test_the_prior_is_that_of_writing_the_rules_down():
    # One non-terminal, two rules, of three and two symbols, each of which is one of three.
    model = hb.Grammar(NESTED).fit(SENTENCES)
    assert model.log_prior() == pytest.approx(math.log(1 / 2 * 1 / 4 * 1 / 8 * 1 / 4 / 3**5))
    assert model.log_prior(n_terminals=5) == pytest.approx(model.log_prior() - 5 * math.log(2))
    with pytest.raises(hb.OptionError, match="at least 2"):
        model.log_prior(n_terminals=1)


def test_the_prior_sums_to_one():
    def log_ways(n, rules, symbols):
        return math.log(math.comb(rules - 1, n - 1) * math.comb(symbols - 1, rules - 1) * (n + 3) ** symbols)

    sizes = [(n, r, s) for n in range(1, 13) for r in range(n, 50) for s in range(r, 140)]
    assert sum(math.exp(log_ways(*each) + log_prior_of_sizes(*each, 3)) for each in sizes) == pytest.approx(1, abs=1e-3)


def test_the_flat_and_one_state_grammars_have_their_closed_forms():
    flat, one_state = hb.Grammar.flat(SENTENCES), hb.Grammar.one_state(SENTENCES, types=True)
    assert flat.log_evidence()["estimate"] == pytest.approx(math.log(2 * 2 / math.factorial(6)))
    assert one_state.summary()["uses"].to_dict() == {"S -> 'a' S": 6, "S -> 'a'": 0, "S -> 'b' S": 3, "S -> 'b'": 3}
    assert flat.log_probability(["ba"]).item() == -np.inf < one_state.log_probability(["ba"]).item()


@pytest.mark.parametrize("builder", ["flat", "one_state", "regular"])
def test_builders_keep_awkward_tokens_and_reports_keep_them_as_text(builder, tmp_path):
    sentences = [["it's", '"', "|"], ["->", "#", "a b", "\\"], ["<script>alert(1)</script>", "$x_$"]]
    model = getattr(hb.Grammar, builder)(iter(sentences))
    assert set(model.terminals_) == set(itertools.chain(*sentences))
    model.save(tmp_path / "model")
    pd.testing.assert_series_equal(hb.load(tmp_path / "model").log_evidence(), model.log_evidence())
    if builder == "flat":
        html = model.report(tmp_path / "report.html").read_text(encoding="utf-8")
        assert "&lt;script&gt;alert" in html and "<script>alert" not in html
    with pytest.raises(hb.DataError, match="both kinds of quote"):
        getattr(hb.Grammar, builder)([["'\""]])


def test_what_the_builders_cannot_do_is_refused():
    with pytest.raises(hb.DataError, match="Sentence 1, '', is empty"):
        hb.Grammar.regular([["a"], []])
    with pytest.raises(hb.DataError, match="parts of speech"):
        hb.Grammar.regular([[str(each), "."] for each in range(rivals.MOST_STATES)])


def test_the_regular_search_recovers_a_regular_language():
    sentences = simulate.sentences(simulate.REBER, 500, seed=1)
    found, true = hb.Grammar.regular(sentences), hb.Grammar(simulate.rules_text(simulate.REBER)).fit(sentences)
    phrases = hb.Grammar(study.REBER_IN_PHRASES).fit(sentences)
    strings = [each for length in range(1, 7) for each in itertools.product("tpsxv", repeat=length)]
    allowed = [np.isfinite(model.log_probability(strings)) for model in (true, found, phrases)]
    assert allowed[0].sum() > 10 and allowed[0].equals(allowed[1]) and allowed[0].equals(allowed[2])
    assert hb.compare({"found": found, "true": true})["probability"].tolist() == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("seed", range(10))
def test_the_regular_search_scores_what_the_model_reports(seed):
    rng = np.random.default_rng(seed)
    sentences = [list(rng.choice(list("abc"), rng.integers(1, 8), p=[0.6, 0.3, 0.1])) for _ in range(40)]
    corpus, vocabulary = hb.Grammar.flat(sentences)._fit.parser.read(sentences), list("abc")
    automaton = rivals._remembering(3, corpus, corpus.counts(False), vocabulary)
    automaton = automaton.merged(*sorted(rng.choice(automaton.n_states, 2, replace=False)))
    model = hb.Grammar(automaton.rules(vocabulary), pseudocounts=0.5).fit(sentences)
    assert (model.parse(sentences)["parses"] == 1).all()
    assert automaton.score(0.5) == pytest.approx(model.log_prior() + model.log_evidence()["estimate"])


def test_compare_weighs_grammars_with_their_priors_over_one_vocabulary():
    models = {
        "flat": hb.Grammar.flat(SENTENCES[::-1]),
        "nested": hb.Grammar(NESTED).fit(SENTENCES),
        "wider": hb.Grammar(NESTED + " | 'c'").fit(SENTENCES),
    }
    table = hb.compare(models)
    scores = [models[name].log_prior(n_terminals=3) + models[name].log_evidence()["estimate"] for name in table.index]
    assert table.index.tolist() == ["nested", "wider", "flat"] and table["unreliable"].tolist() == [0, 0, 2]
    np.testing.assert_allclose(table["probability"], softmax(scores))


def test_compare_refuses_types_against_tokens_and_other_sentences():
    tokens = hb.Grammar.flat(SENTENCES)
    for other in (hb.Grammar.flat(SENTENCES, types=True), hb.Grammar.flat([*SENTENCES[:3], ["a"]])):
        with pytest.raises(hb.DataError, match="both or neither with types=True"):
            hb.compare({"tokens": tokens, "other": other})


@pytest.mark.slow
def test_the_case_studys_findings_hold_on_a_simulation_that_it_does_not_show():
    corpora = study.child_directed(seed=study.SIMULATIONS)
    winners = study.contest([corpora[0], corpora[-2]], study.PHRASES).idxmax(axis=1)
    assert winners.tolist() == ["flat", "context-free"]
    allowed = study.questions_allowed(study.rivals(corpora[-1], study.PHRASES))
    assert allowed["context-free"].tolist() == [100, 0] and allowed["flat"].tolist() == [0, 0]
    control = study.contest(study.controls(seed=study.SIMULATIONS)[-2:-1], study.REBER_IN_PHRASES)
    assert control.idxmax(axis=1).item() == "regular"
