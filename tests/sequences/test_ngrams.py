import itertools

import numpy as np
import pytest
from exact import assert_within_error, set_partitions
from fitted import TEXT
from scipy.special import poch

import hbstan as hb


def pitman_yor_evidence(pairs, discount, concentration, vocabulary):
    """The probability of (context, token) pairs under a bigram model, summed over every seating."""

    def restaurant(tokens):
        for seating in set_partitions(len(tokens)):
            dishes = dict(zip(seating, tokens))
            if all(dishes[table] == token for table, token in zip(seating, tokens)):
                opened = np.prod(concentration + discount * np.arange(len(dishes)))
                yield (
                    opened * poch(1 - discount, np.bincount(seating) - 1).prod() / poch(concentration, len(tokens)),
                    list(dishes.values()),
                )

    contexts = [list(restaurant([token for c, token in pairs if c == context])) for context in {c for c, _ in pairs}]
    return sum(
        np.prod([chance for chance, _ in seatings]) * root / vocabulary ** len(dishes)
        for seatings in itertools.product(*contexts)
        for root, dishes in restaurant([dish for _, each in seatings for dish in each])
    )


PAIRS = [("start", "a"), ("a", "a"), ("a", "a"), ("a", "b"), ("b", "a"), ("a", "</s>")]


@pytest.mark.parametrize("discount", [0, 0.6])
def test_tiny_corpus_agrees_with_enumeration(discount):
    model = hb.NGramModel(order=2, discount=discount, concentration=1.5, n_draws=40_000, random_state=1).fit(
        [list("aaaba")]
    )
    for context in "ab":
        exact = [pitman_yor_evidence([*PAIRS, (context, token)], discount, 1.5, 4) for token in model.vocabulary_]
        # Beside Monte Carlo error, a context's weight and its parent's probabilities are averaged separately.
        np.testing.assert_allclose(model.predict_proba([context]), exact / np.sum(exact), atol=0.004)


def test_hyperparameters_agree_with_enumeration():
    pairs, grid = [(None, token) for token in "aaabab"] + [(None, "</s>")], (np.arange(40) + 0.5) / 40

    def evidence(discount):
        total = 0
        for seating in set_partitions(len(pairs)):
            if len(set(zip(seating, pairs))) == max(seating) + 1:
                total += (
                    np.prod((1.5 + discount * np.arange(max(seating) + 1)) / 4)
                    * poch(1 - discount, np.bincount(seating) - 1).prod()
                )
        return total

    model = hb.NGramModel(order=1, concentration=1.5, random_state=1).fit([list("aaabab")])
    assert_within_error(
        model.to_arviz()["posterior"]["discount"][..., 0], np.average(grid, weights=list(map(evidence, grid)))
    )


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
