"""Posteriors, evidence and predictions, against closed forms and against a sum over every joint parse."""

import math
from collections import Counter

import numpy as np
import pytest
import simulate
from exact import assert_within_error
from parses import Enumerated, random_rules
from scipy import stats
from scipy.special import betaln, logsumexp

import hbstan as hb
from hbstan.engine.run import log_density
from hbstan.sequences.grammars import peaks, sampler
from hbstan.sequences.grammars.parser import Parser
from hbstan.sequences.grammars.posterior import Posterior

ATTACHMENT = """
S -> NP VP
VP -> 'v' NP | VP PP | 'v'
NP -> NP PP | 'n' | 'd' 'n' | 'x'
PP -> 'p' NP
"""
AMBIGUOUS = {
    "attachment": (ATTACHMENT, ["nvnpn", "nvdnpnpn", "nv", "nvnpn", "dnpnvn", "nvpn"], 1),
    "sparse prior": (ATTACHMENT, ["nvnpn", "nvdnpnpn", "nv", "nvpn", "npnv"], 0.5),
    "unary and empty": ("S -> A B | A\nA -> 'a' A | 'a'\nB -> 'a' B | 'b' |", ["a", "aab", "aaa", "aa", "ab"], 1),
    "prior by rule": ("S -> 'a' S | S 'a' | 'a' S 'a' | 'b'", ["aba", "aabaa", "aaabaa", "b"], [3, 1, 0.7, 2]),
    "ridge": ("S -> A | B\nA -> 'a' | 'b'\nB -> 'a' | 'b'", ["a"] * 30 + ["b"] * 15, 1),
}
MIXTURE = {"S": {"X X X X X X": 1, "Y Y Y Y Y Y": 1}, "X": {"a": 9, "b": 1}, "Y": {"a": 1, "b": 9}}


def test_one_parse_each_gives_the_closed_form():
    model = hb.Grammar("S -> 'a' S | 'a'").fit(["a", "aa", "aaaa"])
    assert model.diagnostics().method == "exact"
    assert model.log_evidence().tolist() == [pytest.approx(-math.log(280)), 0]
    beta = stats.beta(5, 4)
    np.testing.assert_allclose(model.summary(interval=0.8).iloc[0], [4, beta.mean(), beta.std(), *beta.interval(0.8)])
    logs = model.log_probability(["aaa", "b", "", "aaa"]).tolist()
    assert logs == pytest.approx([betaln(7, 5) - betaln(5, 4), -np.inf, -np.inf, betaln(7, 5) - betaln(5, 4)])


def test_parses_that_use_the_same_rules_are_exact_too():
    model, catalan = hb.Grammar("S -> S S | 'a'").fit(["a" * 30, "a"]), math.comb(58, 29) // 30
    assert model.diagnostics().method == "exact"
    assert model.log_evidence()["estimate"] == pytest.approx(math.log(catalan) + betaln(30, 32))
    assert model.parse(["a" * 30])["parses"].item() == pytest.approx(catalan)


def test_types_count_each_sentence_once():
    rules, sentences = "S -> 'a' S | 'a'", ["a"] * 5 + ["aaa"] * 2
    assert hb.Grammar(rules).fit(sentences).summary()["uses"].tolist() == [4, 7]
    assert hb.Grammar(rules, types=True).fit(sentences).summary()["uses"].tolist() == [2, 2]
    with pytest.raises(hb.OptionError, match="True or False"):
        hb.Grammar(rules, types="no").fit(sentences)


def test_pseudocounts_may_be_given_by_rule():
    model = hb.Grammar("S -> 'a' S | 'a'", pseudocounts={"S -> 'a'": 7, "S -> 'a' S": 2}).fit(["a"])
    assert model.summary()["mean"].tolist() == pytest.approx([0.2, 0.8])
    with pytest.raises(hb.DataError, match="pseudocounts must be a positive number"):
        hb.Grammar("S -> 'a'", pseudocounts=0).fit(["a"])


def assert_agrees_with_enumeration(model, listed, sentences):
    estimate, se = model.log_evidence()
    assert abs(estimate - listed.log_evidence(sentences)) <= 4.5 * se + 1e-9
    means, squares, _ = listed.moments(sentences)
    drawn = model.to_arviz()["posterior"]["probability"].to_numpy()
    for rule in np.flatnonzero(means < 1 - 1e-9):
        assert_within_error(drawn[..., rule], means[rule])
        assert_within_error(drawn[..., rule] ** 2, squares[rule])


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_sentences_against_every_joint_parse(name):
    rules, sentences, pseudocounts = AMBIGUOUS[name]
    model = hb.Grammar(rules, pseudocounts=pseudocounts, random_state=1).fit(sentences)
    listed = Enumerated(rules, pseudocounts)
    assert model.diagnostics().method == "nuts" and model.log_evidence()["se"] < 0.05
    assert_agrees_with_enumeration(model, listed, sentences)

    # The summary's errors are at most those of the slowest quantity, with the spread that each can have.
    (means, squares, uses), summary = listed.moments(sentences), model.summary()
    error, sd = (
        4.5 / np.sqrt(model.diagnostics().table["ess_bulk"].min().clip(max=1000)),
        np.sqrt(np.abs(squares - means**2)),
    )
    shapes, logs = listed.mixture(sentences)
    sd_of_uses = np.sqrt(np.exp(logs - logsumexp(logs)) @ (shapes - listed.pseudocounts - uses) ** 2)
    assert (np.abs(summary["mean"] - means) <= error * sd + 1e-7).all()
    assert (np.abs(summary["sd"] - sd) <= error * sd + 1e-7).all()
    assert (np.abs(summary["uses"] - uses) <= error * sd_of_uses + 1e-7).all()


@pytest.mark.filterwarnings("ignore::hbstan.DataWarning")  # of rules that the start never reaches
@pytest.mark.parametrize("seed", range(6))
def test_random_grammars_against_every_joint_parse(seed):
    rng, is_ambiguous = np.random.default_rng(seed), False
    while not is_ambiguous:
        try:
            Parser.of(text := random_rules(rng))
        except hb.OptionError:
            continue
        listed, strings = Enumerated(text), ["".join(rng.choice(["a", "b"], rng.integers(1, 5))) for _ in range(12)]
        sentences = [each for each in strings if len(listed.uses(each))][:4]
        is_ambiguous = len(listed.mixture(sentences)[0]) > 1
    assert_agrees_with_enumeration(hb.Grammar(text, random_state=1).fit(sentences), listed, sentences)


@pytest.mark.parametrize("sentences", [["nvnpn", "nvdnpnpn", "nv", "xvn"], ["nv", "nvpn", "npnv"]])
def test_a_sentences_probability_is_a_ratio_of_evidences(sentences):
    model, listed = hb.Grammar(ATTACHMENT, random_state=1).fit(sentences), Enumerated(ATTACHMENT)
    new, before = ["xv", "nvxpn", "dnvnpnpx", "nvn"], listed.log_evidence(sentences)
    effective = np.fmin(model.diagnostics().table["ess_bulk"].min(), 4000)
    for sentence, score in zip(new, model.log_probability(new)):
        first, second = (math.exp(listed.log_evidence(sentences + [sentence] * n) - before) for n in (1, 2))
        assert abs(math.exp(score) - first) <= 4.5 * math.sqrt((second - first**2) / effective)


def test_leaving_a_sentence_out_is_exact_when_the_fit_is():
    sentences, listed = ["nv", "nvn", "nv", "dnvn", "xv"], Enumerated(ATTACHMENT)
    scores = hb.Grammar(ATTACHMENT).fit(sentences)._left_out()
    sentences.sort()
    without = [listed.log_evidence(sentences[:each] + sentences[each + 1 :]) for each in range(len(sentences))]
    np.testing.assert_allclose(scores["elpd"], listed.log_evidence(sentences) - np.array(without))
    assert scores["reliable"].tolist() == [False, True, True, True, False]  # only one has d, and only one has x


def test_stans_density_is_the_prior_times_every_parse():
    rules, sentences, pseudocounts = AMBIGUOUS["prior by rule"]
    fit, listed = hb.Grammar(rules, pseudocounts=pseudocounts, random_state=1).fit(sentences)._fit, Enumerated(rules)
    uses = fit.counts @ fit.factored.choice_uses
    posterior, rng = (
        Posterior.of(fit.parser.rules.left, fit.probabilities.shape, fit.factored.choices, uses),
        np.random.default_rng(0),
    )
    size = len(posterior.free)
    centre, root, z = rng.normal(size=size), rng.normal(size=(size, size)), rng.normal(size=size)
    value, gradient = log_density("grammar", sampler.stan_data(posterior, centre, root), {"z": z})

    logits = (centre + root @ z)[:, None]
    cells = np.exp(posterior.log_p(logits)[:, 0])
    p = cells[posterior.cell_of_rule] / np.bincount(posterior.cell_of_rule)[posterior.cell_of_rule]
    likelihood = sum(logsumexp(listed.uses(each) @ np.log(p)) for each in sentences)
    shared = fit.certain_uses @ np.log(p) + fit.counts @ fit.factored.log_constant
    prior = stats.dirichlet.logpdf(cells, posterior.shape) + np.log(cells).sum() + np.log(abs(np.linalg.det(root)))
    assert value == pytest.approx(prior + likelihood - shared)
    np.testing.assert_allclose(gradient, root.T @ posterior.gradient(logits)[:, 0])


@pytest.mark.parametrize("n_chains", [1, 4])
def test_rules_that_can_swap_places_never_pass(n_chains):
    with pytest.warns(hb.ConvergenceWarning, match="several peaks.* stand in for each other"):
        model = hb.Grammar(simulate.rules_text(MIXTURE), n_chains=n_chains, random_state=1)
        model.fit(simulate.sentences(MIXTURE, 200, seed=0))
    with pytest.raises(hb.OptionError, match="failed its checks"):
        model.log_evidence()


@pytest.mark.filterwarnings("ignore::hbstan.ConvergenceWarning")
@pytest.mark.parametrize(("stickiness", "is_clear"), [(0, True), (0.2, False), (0.6, True)])
def test_a_low_wide_peak_is_weighed_against_a_high_narrow_one(stickiness, is_clear):
    """One song, from either of two grammars. Each alone has one parse, and so an exact evidence."""
    notes, rng, song = "abcde", np.random.default_rng(0), "a"
    for _ in range(200):
        song += song[-1] if rng.random() < stickiness else rng.choice(list(notes))
    simple = simulate.rules_text({"A": {f"{note} A": 1 for note in notes} | {".": 1}})
    rich = simulate.rules_text({f"B{last}": {f"{note} B{note}": 1 for note in notes} | {".": 1} for last in notes})
    apart = [hb.Grammar(rules).fit([song + "."]).log_evidence()["estimate"] for rules in (simple, rich)]
    model = hb.Grammar(f"S -> A | Ba\n{simple}\n{rich}", random_state=1).fit([song + "."])
    if is_clear or model.diagnostics().ok:
        estimate, se = model.log_evidence()
        assert abs(estimate - logsumexp(apart, b=0.5)) < 4.5 * se
    else:
        assert "several peaks" in model.diagnostics().problems[0]


def test_pseudocounts_can_tell_such_rules_apart():
    model = hb.Grammar(simulate.rules_text(MIXTURE), pseudocounts=[1, 1, 5, 1, 1, 5], random_state=1)
    summary = model.fit(simulate.sentences(MIXTURE, 200, seed=0)).summary(interval=0.999).loc[["X -> 'a'", "Y -> 'b'"]]
    assert model.diagnostics().ok and (summary["lower"] < 0.9).all() and (summary["upper"] > 0.9).all()


def test_a_search_that_seldom_reaches_the_top_fails(monkeypatch):
    monkeypatch.setattr(peaks, "_ENOUGH_HIGH", 1000)
    with pytest.warns(hb.ConvergenceWarning, match="of 256 searches"):
        hb.Grammar(ATTACHMENT, random_state=1).fit(["nvnpn"])


@pytest.mark.parametrize("limit", ["parser.MOST_SAMPLED_TERMS", "sampler.MOST_PARAMETERS"])
def test_too_much_ambiguity_is_refused(limit, monkeypatch):
    monkeypatch.setattr(f"hbstan.sequences.grammars.{limit}", 1)
    with pytest.raises(hb.DataError, match="limit.* less ambiguous rules"):
        hb.Grammar(ATTACHMENT).fit(["nvnpn"])


def test_sampled_sentences_are_as_common_as_they_are_probable():
    model = hb.Grammar("S -> A A | 'a' A\nA -> 'a' | 'b' |", random_state=1).fit(["ab", "a", "bb", "aa"])
    language = ["", "a", "b", "aa", "ab", "ba", "bb"]
    probability = np.exp(model.log_probability(language))
    counts = Counter(map("".join, model.sample(4000, random_state=1)))
    assert probability.sum() == pytest.approx(1) and set(counts) == set(language)
    assert stats.chisquare([counts[each] for each in language], 4000 * probability).pvalue > 1e-4


def test_derivations_that_never_end_are_reported():
    # Under S -> S S with probability p, a derivation ends with probability min(1, (1 - p) / p).
    model = hb.Grammar("S -> S S | 'a'", pseudocounts=[75_000, 25_000], random_state=1).fit(["a"])
    ending = model._fit.checks()["Endless derivations"].iloc[0]
    assert ending["lower"] < 1 / 3 < ending["upper"] < ending["lower"] + 0.02
    with pytest.warns(hb.DataWarning, match="outgrew max_length=20"):
        assert len(model.sample(30, max_length=20, random_state=1)) == 30
    with pytest.raises(hb.DataError, match="Only 0 of .* within max_length=1. Raise it"):
        hb.Grammar("S -> 'a' 'a'").fit(["aa"]).sample(max_length=1)


def test_the_predictive_checks_tell_a_poor_grammar_from_the_true_one():
    sentences = simulate.sentences(MIXTURE, 200, seed=0)
    poor, true = hb.Grammar.one_state(sentences, random_state=1), hb.Grammar("S -> X X X X X X\nX -> 'a' | 'b'")
    [poor, _], [true, _] = poor._fit.checks().values(), true.fit(sentences)._fit.checks().values()
    assert poor.loc["sd of length", "p_value"] == 1 and true.loc["sd of length", "p_value"] == 0.5
