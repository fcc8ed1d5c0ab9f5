import collections
import functools
import itertools
import math

import numpy as np
import pytest
from exact import assert_within_error, set_partitions
from fitted import TEXT
from scipy.special import ndtri, poch

import hbstan as hb
from hbstan import budgets
from hbstan.engine.run import run
from hbstan.sequences import pitman_yor


@functools.cache
def shapes(customers):
    """How many of the partitions of so many customers have each set of sizes."""
    return collections.Counter(tuple(sorted(np.bincount(seating))) for seating in set_partitions(customers))


def restaurant(tokens, discount, concentration):
    """Each kind of seating of these customers: its probability, but for the dishes, and each table's dish."""
    served = collections.Counter(tokens)
    for seating in itertools.product(*(shapes(customers).items() for customers in served.values())):
        dishes = [dish for dish, (sizes, _) in zip(served, seating) for _ in sizes]
        opened = math.prod(concentration + discount * table for table in range(len(dishes)))
        joined = math.prod(ways * math.prod(poch(1 - discount, n - 1) for n in sizes) for sizes, ways in seating)
        yield opened * joined / poch(concentration, len(tokens)), dishes


def evidence(grams, discounts, concentrations, vocabulary=4):
    """The probability of these n-grams, summed over every seating. The hyperparameters may be grids."""

    @functools.cache
    def summed(grams):
        if not (order := len(grams[0])):
            return vocabulary ** -len(grams)
        choices = []
        for context, group in itertools.groupby(grams, lambda gram: gram[:-1]):
            sent = collections.defaultdict(float)
            tokens = [gram[-1] for gram in group]
            for chance, dishes in restaurant(tokens, discounts[order - 1], concentrations[order - 1]):
                gone = tuple((context + dish)[1:] for dish in dishes)
                sent[gone] = sent[gone] + chance
            choices.append(sent.items())
        return sum(
            math.prod(chance for _, chance in choice) * summed(tuple(sorted(sum((up for up, _ in choice), ()))))
            for choice in itertools.product(*choices)
        )

    return summed(tuple(sorted(grams)))


def grams_of(text, order):
    padded = "^" * (order - 1) + text + "$"
    return [padded[start : start + order] for start in range(len(text) + 1)]


@pytest.fixture(params=["summed", "hosts", "replays"])
def moves(request, monkeypatch):
    """On a corpus small enough to enumerate, each kind of move has to be asked for."""
    if request.param == "hosts":
        monkeypatch.setattr(budgets, "SUMMED_CUSTOMERS", 1)
    monkeypatch.setattr(pitman_yor._Sampler, "_needs_replays", lambda *_: request.param == "replays")


@pytest.mark.parametrize("discount", [0, 0.6])
def test_tiny_corpus_agrees_with_enumeration(discount):
    model = hb.NGramModel(order=2, discount=discount, concentration=1.5, n_draws=40_000, random_state=1).fit(
        [list("aaaba")]
    )
    for context in "ab":
        exact = [evidence([*grams_of("aaaba", 2), context + token], [discount] * 2, [1.5] * 2) for token in "$?ab"]
        # Beside Monte Carlo error, tokens that never followed the context share their total approximately.
        np.testing.assert_allclose(model.predict_proba([context]), exact / np.sum(exact), atol=0.004)


@pytest.mark.parametrize("learnt", ["discount", "concentration"])
def test_three_orders_agree_with_enumeration(learnt, moves):
    text, shares = "aaaaaab", (np.arange(24) + 0.5) / 24
    # Equal shares of the prior, along an axis for each order.
    grids = np.meshgrid(*[shares if learnt == "discount" else np.exp(ndtri(shares))] * 3, indexing="ij", sparse=True)
    values = {"discount": [0.5] * 3, "concentration": [1.5] * 3} | {learnt: grids}
    weights = evidence(grams_of(text, 3), values["discount"], values["concentration"])
    prior, median = (hb.priors.Beta(1, 1), 0.5) if learnt == "discount" else (hb.priors.LogNormal(0, 1), 1)
    model = hb.NGramModel(**values | {learnt: prior}, n_draws=20_000, random_state=1).fit([list(text)])
    draws = model.to_arviz()["posterior"][learnt].to_numpy()
    for order, grid in enumerate(grids):
        below = weights.sum(where=grid < median) / weights.sum()
        assert_within_error(draws[..., order] < median, below, slack=0.002)  # for the grid
    for token, name in zip("ab$?", ["a", "b", "</s>", "<unk>"]):
        mean, square = (
            evidence([*grams_of(text, 3), *["aa" + token] * times], *values.values()).sum() / weights.sum()
            for times in (1, 2)
        )
        assert model.predict_proba(["a", "a"])[name] == pytest.approx(mean, abs=0.1 * np.sqrt(square - mean**2))


def test_both_hyperparameters_agree_with_enumeration(moves):
    shares = (np.arange(12) + 0.5) / 12
    d1, d2, c1, c2 = np.meshgrid(shares, shares, *[np.exp(ndtri(shares))] * 2, indexing="ij", sparse=True)
    weights = evidence(grams_of("aaaaabab", 2), [d1, d2], [c1, c2])
    model = hb.NGramModel(order=2, concentration=hb.priors.LogNormal(0, 1), n_draws=20_000, random_state=1)
    draws = model.fit([list("aaaaabab")]).to_arviz()["posterior"]
    for name, grids, edge in (("discount", (d1, d2), 0.5), ("concentration", (c1, c2), 1)):
        for order, grid in enumerate(grids):
            exact = weights.sum(where=grid < edge) / weights.sum()
            assert_within_error(draws[name][..., order] < edge, exact, slack=0.004)  # the grid is coarse


def test_random_bases_pass_on_their_predictions():
    bases = "".join(np.random.default_rng(0).choice(list("ACGT"), 3000))
    model = hb.NGramModel(order=4, random_state=1).fit([bases])
    table = model.diagnostics().table
    assert model.diagnostics().ok and table.index.str.startswith("P(").all()
    assert table["r_hat"].max() <= 1.01 and table["ess_bulk"].min() >= 400
    # Counts alone would give a context's bases chances with an sd of 0.06.
    chances = [model.predict_proba(context)[list("ACGT")] for context in itertools.product("ACGT", repeat=3)]
    assert np.std(chances) < 0.03


def test_a_hyperparameter_that_has_not_mixed_is_marked(fitted, monkeypatch):
    assert fitted("ngram").summary()["settled"].all()

    def one_chain_apart(*arguments):
        output = run(*arguments)
        output["concentration"][0, :, : output["concentration"].shape[2] // 2] *= 100  # the unigrams' draws
        return output

    monkeypatch.setattr(pitman_yor, "run", one_chain_apart)
    monkeypatch.setattr(pitman_yor, "_ATTEMPTS", 1)
    model = hb.NGramModel(order=2, random_state=1).fit(TEXT)
    assert model.summary()["settled"].tolist() == [False, True]
    assert model.population()["median"].isna().tolist() == [False, False, True, False]
    assert "concentration[1]" in repr(model.diagnostics())


@pytest.mark.parametrize(("name", "message"), [("monitored", r"disagree about P\("), ("probability", "surprisal")])
def test_chains_that_predict_differently_fail(name, message, monkeypatch):
    def one_chain_apart(*arguments):
        output = run(*arguments)
        output[name][0] *= 0.7
        return output

    monkeypatch.setattr(pitman_yor, "run", one_chain_apart)
    monkeypatch.setattr(pitman_yor, "_ATTEMPTS", 2)
    with pytest.warns(hb.ConvergenceWarning, match=message):
        hb.NGramModel(order=2, random_state=1).fit(TEXT)


def test_every_context_sums_to_one(fitted):
    model = fitted("ngram")
    for context in itertools.product([*model.vocabulary_, "unheard"], repeat=2):
        assert model.predict_proba(context).sum() == pytest.approx(1)
    steps = [model.predict_proba(["the", "yak"][:end])[token] for end, token in enumerate(["the", "<unk>", "</s>"])]
    assert model.log_probability([["the", "yak"]]).item() == pytest.approx(np.log(steps).sum())
    assert model.perplexity([["the", "yak"]]) == pytest.approx(np.prod(steps) ** (-1 / 3))
    starts = [each[:1] == ["the"] for each in model.sample(2000, max_length=2, random_state=0)]
    assert_within_error(starts, steps[0])


def test_words_are_never_taken_for_characters(fitted):
    for text in ([" ".join(line) for line in TEXT], TEXT[0]):
        with pytest.raises(hb.DataError, match="split"):
            hb.NGramModel().fit(text)
    with pytest.raises(hb.DataError, match="split"):
        fitted("ngram").predict_proba("the")
    assert hb.NGramModel(random_state=1).fit(["ACGT" * 9]).predict_proba("AC").idxmax() == "G"
