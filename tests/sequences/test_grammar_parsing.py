"""Reading rules and parsing, against NLTK and against a list of every parse."""

import itertools
import math

import nltk
import numpy as np
import pytest
import simulate
from parses import Enumerated, random_rules

import hbstan as hb
from hbstan.sequences.grammars import chart
from hbstan.sequences.grammars.parser import Parser
from hbstan.sequences.grammars.rules import read_rules

SHORT_STRINGS = [each for length in range(6) for each in itertools.product("ab", repeat=length)]
NESTED = "S -> 'a' S 'b' | 'a' 'b'"


@pytest.mark.parametrize(
    "text",
    [
        NESTED,
        "# a comment\n\n  S -> NP/VP V^2|'|' \"it's\" \\\n  | '#' '->'\n"
        "NP/VP -> 'a b''c' |\nV^2 ->'東京' S-<x>\nS-<x> -> ''",
        "A -> 'a'\r\n%start B\r\nB -> A A\r\nA -> 'b'",
        simulate.rules_text(simulate.CHILD_DIRECTED),
    ],
)
def test_rules_are_read_as_nltk_reads_them(text):
    ours, theirs = read_rules(text), nltk.CFG.fromstring(text)
    symbols = [*map(nltk.Nonterminal, ours.nonterminals), *ours.terminals]
    read = [
        nltk.Production(symbols[left], [symbols[each] for each in right]) for left, right in zip(ours.left, ours.right)
    ]
    assert read == theirs.productions() and symbols[0] == theirs.start()
    assert nltk.CFG.fromstring("\n".join(ours.labels)).productions() == read


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("S -> 'a'\nS 'b'", "line 2 of the rules, \"S 'b'\". It must start with one non-terminal"),
        ("S->'a'", "a space and an arrow"),
        ("S -> 'a' 'b", 'line 1 .* from "\'b". Close the quote'),
        ("S -> 'a' [1.0]", "Probabilities are learnt"),
        ("S -> 'a' + S", "Put terminals in quotes"),
        ("S -> 'a' | A\nA -> b", "Line 2 uses b, which has no rules.* write 'b'"),
        ("S -> 'a' | 'b'\nS -> \"a\"", "Line 2 repeats the rule S -> 'a'"),
        ("S -> A | 'a'\nA -> B\nB -> S", "cycle (S -> A -> B -> S|A -> B -> S -> A|B -> S -> A -> B),"),
        ("S -> E S E | 'a'\nE -> | 'e'", "cycle S -> S,"),
        ("S -> 'a' | A\nA -> 'a' A", "No derivation from A ever ends"),
        ("%start Start\nstart -> 'a'", "Start has no rules. Did you mean 'start'"),
        ("# nothing", "There are 0 rules"),
        ("S -> " + " | ".join(f"'{each}'" for each in range(20_001)), "20,001 rules"),
        (["S -> 'a'"], "rules must be text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_rules_are_named(rules, message):
    with pytest.raises(hb.OptionError, match=message):
        hb.Grammar(rules).fit([["a"]])


def test_rules_that_the_start_never_reaches_get_a_warning():
    with pytest.warns(hb.DataWarning, match="from N reaches S"):
        hb.Grammar("N -> 'a'\nS -> N N").fit(["a"])


@pytest.mark.parametrize(
    ("sentences", "message"),
    [
        (["ab", "ab", "aab", "b", "aab"], "Sentence 2, 'a a b', cannot be parsed. Nor can 1 more"),
        ([["a", "B"]], "Sentence 0, 'a B', cannot be parsed: no rule has 'B'. Did you mean 'b'"),
        (["ab", ""], "Sentence 1, '', cannot be parsed"),
        ([["a", "b"], ["a", None]], "Sentence 1 has the token None"),
        ([], "no sequences"),
        (["ab" * 5001], "past the limit"),
    ],
)
def test_bad_sentences_are_named(sentences, message):
    with pytest.raises(hb.DataError, match=message):
        hb.Grammar(NESTED).fit(sentences)


def test_text_is_not_taken_for_tokens():
    with pytest.raises(hb.DataError, match=r"text\.split\(\)"):
        hb.Grammar("S -> 'the' 'cat'").fit(["the cat"])


def test_a_forest_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(chart, "MOST_EDGES", 100)
    with pytest.raises(hb.DataError, match="100 ways to build a constituent"):
        hb.Grammar("S -> S S | 'a'").fit(["a" * 20])


@pytest.mark.parametrize("seed", range(4))
def test_random_grammars_against_every_parse(seed):
    rng, n_ambiguous = np.random.default_rng(seed), 0
    while n_ambiguous < 15:
        try:
            parser = Parser.of(text := random_rules(rng))
        except hb.OptionError:
            continue
        listed, log_p = Enumerated(text), np.log(rng.random(len(parser.rules)))
        uses = {sentence: listed.uses(sentence) for sentence in SHORT_STRINGS}
        totals = [np.exp(each @ log_p).sum() for each in uses.values()]
        factored = parser.factored(SHORT_STRINGS)
        np.testing.assert_allclose(np.exp(factored.log_probabilities(log_p[:, None])[:, 0]), totals, err_msg=text)
        if not (allowed := [sentence for sentence in SHORT_STRINGS if len(uses[sentence])]):
            continue

        expected = sum(np.average(uses[each], 0, np.exp(uses[each] @ log_p)) for each in allowed)
        uncertain = factored.choices.expected_uses(log_p[:, None], factored.choice_uses.sum(axis=0))[1][:, 0]
        np.testing.assert_allclose(factored.rule_uses.sum(axis=0) + uncertain, expected, err_msg=text)

        best = parser.best_parses(parser.read(allowed), log_p)
        for sentence, (tree, probability, n_parses) in zip(allowed, best.to_numpy()):
            tree, each = nltk.Tree.fromstring(tree), np.exp(uses[sentence] @ log_p)
            assert tuple(tree.leaves()) == sentence and n_parses == len(each), text
            assert math.exp(sum(log_p[listed.rules.index(rule)] for rule in tree.productions())) == pytest.approx(
                each.max()
            )
            assert probability == pytest.approx(each.max() / each.sum())
        n_ambiguous += best["parses"].max() > 1


def test_best_parses_agree_with_nltks_inside_parser():
    sentences = simulate.sentences(simulate.CHILD_DIRECTED, 200, seed=1)
    sentences += [("pro v det n" + " prep det n comp v det n" * times).split() for times in (1, 2, 3)]
    model = hb.Grammar(simulate.rules_text(simulate.CHILD_DIRECTED), random_state=1).fit(sentences)
    weighted = "\n".join(f"{rule} [{mean:.15f}]" for rule, mean in model.summary()["mean"].items())
    peer, ours = nltk.InsideChartParser(nltk.PCFG.fromstring(weighted)), model.parse(sentences)
    assert ours["parses"].max() > 2
    for sentence, (tree, probability, n_parses) in zip(sentences, ours.to_numpy()):
        theirs = {each.pformat(margin=10**6): each.prob() for each in peer.parse(sentence)}
        assert n_parses == len(theirs) and theirs[tree] == pytest.approx(max(theirs.values()))
        assert probability == pytest.approx(theirs[tree] / sum(theirs.values()))


def test_a_long_sentence_neither_underflows_nor_recurses_too_deeply():
    model = hb.Grammar("S -> 'a' S | 'b' S | 'c'").fit(["abc"])
    sentence = "ab" * 600 + "c"
    assert model.parse([sentence])["tree"].item().count("(") == 1201
    # Dirichlet(2, 2, 2), and 600, 600 and 1 uses.
    exact = 2 * math.lgamma(602) + math.lgamma(3) + math.lgamma(6) - math.lgamma(1207)
    assert model.log_probability([sentence]).item() == pytest.approx(exact)


def test_brackets_as_tokens_leave_the_tree_readable():
    model = hb.Grammar("S -> '(' S ')' S |").fit(["", "()"])
    assert model.parse(["()", ""])["tree"].tolist() == ["(S -LRB- (S) -RRB- (S))", "(S)"]
