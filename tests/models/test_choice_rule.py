import numpy as np
import pandas as pd
import pytest
import simulate
from exact import assert_within_error
from scipy import stats
from scipy.special import logsumexp

import hbstan as hb

OFFERED = pd.DataFrame([[0.7, 0.2, 0.1], [0.4, 0.6, None], [0.99, 0.01, 0]], columns=list("abc"), dtype=float)
COUNTS = pd.DataFrame([[9, 1, 0], [2, 8, 0], [10, 0, 1]], columns=list("abc"))


def rule(probabilities, temperature, lapse):
    sharpened = probabilities ** (1 / temperature)
    return (1 - lapse) * sharpened / sharpened.sum(axis=-1, keepdims=True) + lapse / probabilities.shape[-1]


def choices_of(probabilities, temperature, lapse, rng):
    return rng.multinomial(1, rule(np.asarray(probabilities), temperature, lapse)).argmax(axis=1)


@pytest.mark.parametrize("fixed", [{}, {"lapse": 0.2}, {"temperature": 0.5}, {"lapse": 0.2, "temperature": 0.5}])
def test_the_posterior_and_the_evidence_agree_with_quadrature(fixed):
    middles = (np.arange(600) + 0.5) / 600
    temperature = np.reshape(fixed.get("temperature", stats.lognorm(1).ppf(middles)), (-1, 1, 1))
    lapse = np.reshape(fixed.get("lapse", stats.beta(1, 9).ppf(middles)), (1, -1, 1))
    logs = 0
    for (_, offered), (_, counts) in zip(OFFERED.iterrows(), COUNTS.iterrows()):
        chance = rule(offered.dropna().to_numpy(), temperature, lapse)
        logs = logs + stats.multinomial.logpmf(counts[offered.notna()].to_numpy(), counts.sum(), chance)
    weight = np.exp(logs - logsumexp(logs))[..., None]

    model = hb.ChoiceRule(**fixed, random_state=1).fit(OFFERED, COUNTS)
    for name, values in {"temperature": temperature, "lapse": lapse}.items():
        if name not in fixed:
            assert_within_error(model.to_arviz()["posterior"][name], (weight * values).sum())
    estimate, se = model.log_evidence()
    assert estimate == pytest.approx(logsumexp(logs) - np.log(np.size(logs)), abs=4.5 * se + 1e-3)
    expected = (weight * rule(OFFERED.to_numpy()[0], temperature, lapse)).sum(axis=(0, 1))
    np.testing.assert_allclose(model.predict_proba(OFFERED).loc[0], expected, atol=4.5 * 0.08 / np.sqrt(2000))


def test_a_simulated_experiment_recovers_its_rule_and_its_learner():
    rng, trials = np.random.default_rng(0), simulate.objects(4, 12, 4, 0.8, seed=0).sample(frac=1, random_state=0)
    learners = {"overhypotheses": hb.Overhypothesis(random_state=1), "none": hb.Overhypothesis(pseudocounts=1)}
    curves = {name: each.learning_curve(trials, group="category")["probability"] for name, each in learners.items()}
    shown = {name: pd.concat([curve] * 40) for name, curve in curves.items()}
    chosen = curves["none"].columns[choices_of(shown["overhypotheses"], 0.6, 0.15, rng)]
    rules = {name: hb.ChoiceRule(random_state=1).fit(each, chosen) for name, each in shown.items()}

    summary = rules["overhypotheses"].summary()
    assert ((summary["mean"] - [0.6, 0.15]).abs() < 3 * summary["sd"]).all() and (summary["sd"] < 0.05).all()
    table = hb.compare(rules)
    assert table.index[0] == "overhypotheses" and table["probability"].iloc[0] > 0.99
    assert rules["overhypotheses"].check()["p_value"].between(0.005, 0.995).all()


def test_intervals_hold_rules_drawn_from_the_prior():
    rng, ranks = np.random.default_rng(0), []
    for seed in range(60):
        truth, offered = (rng.lognormal(), rng.beta(1, 9)), rng.dirichlet(np.full(3, 0.5), 12)
        counts = rng.multinomial(10 ** rng.integers(5), rule(offered, *truth))
        posterior = hb.ChoiceRule(random_state=seed).fit(offered, counts).to_arviz()["posterior"]
        ranks.append([float((posterior[name] < value).mean()) for name, value in zip(("temperature", "lapse"), truth)])
    assert min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)) > 0.001


def test_simulated_choices_follow_the_rule():
    model = hb.ChoiceRule(temperature=2, lapse=0.3).fit(OFFERED, list("abc"))
    drawn = model.sample(OFFERED.loc[[1] * 5000], random_state=0)
    assert set(drawn) == {"a", "b"}
    assert_within_error(drawn == "a", rule(np.array([0.4, 0.6]), 2, 0.3)[0])


@pytest.mark.parametrize(
    ("offered", "choices", "options", "message"),
    [
        (OFFERED, list("acb"), {}, "Row 1: 'c' was chosen, but was not offered"),
        (OFFERED, list("abc"), {"lapse": 0}, "Row 2: 'c' was chosen, but has probability 0"),
        (OFFERED, list("abd"), {}, "Unknown option 'd'"),
        (OFFERED, ["a", None, "b"], {}, "row 1"),
        (OFFERED, list("ab"), {}, "2 choices for 3 trials"),
        (OFFERED[["a", "b"]], list("aba"), {}, "Row 0: the probabilities sum to 0.9"),
        (OFFERED.assign(trial=[0, 1, 2]), list("aba"), {}, "Column 'trial', row 2"),
    ],
)
def test_bad_input_is_named(offered, choices, options, message):
    with pytest.raises(hb.DataError, match=message):
        hb.ChoiceRule(**options).fit(offered, choices)
