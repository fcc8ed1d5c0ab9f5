"""The tools for modelling how categories are learnt, against enumeration and quadrature."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
import simulate
from exact import (
    assert_within_error,
    chance_together,
    log_crp,
    log_two_level_evidence,
    probability_error,
    set_partitions,
)
from scipy import integrate, stats
from scipy.special import logsumexp, softmax

import hbstan as hb

OBJECTS = pd.DataFrame([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1], [1, 0, 1]], columns=list("xyz"))
LEVELS = dict.fromkeys("xyz", [0, 1])
evidence_of = functools.cache(log_two_level_evidence)


def log_evidence(objects, categories, kinds=None):
    """Under the default priors, given each object's category and each category's kind."""
    objects, categories = np.asarray(objects), np.asarray(categories)
    kinds = np.zeros(categories.max(initial=0) + 1) if kinds is None else np.asarray(kinds)
    total = 0
    for feature, kind in itertools.product(objects.T, set(kinds)):
        counts = [
            tuple(np.bincount(feature[categories == each], minlength=2)) for each in np.flatnonzero(kinds == kind)
        ]
        total += evidence_of(tuple(sorted(counts)))
    return total


def log_partition_prior(partition, concentration):
    return log_crp(partition, concentration) - np.log(concentration + np.arange(len(partition))).sum()


def test_partly_labelled_objects_agree_with_enumeration(tmp_path):
    options = [each for each in set_partitions(5) if each[0] != each[2] == each[3]]
    logs = np.array([log_crp(each, 1) + log_evidence(OBJECTS, each) for each in options])
    chance, table = softmax(logs), OBJECTS.assign(name=["cat", None, "dog", "dog", None])
    model = hb.Overhypothesis(n_draws=12_000, random_state=1).fit(table, group="name")
    error = probability_error(0.5, model)

    together = chance_together(options, logs)
    np.testing.assert_allclose(model.category_probabilities()[["cat", "dog"]], together[[1, 4]][:, [0, 2]], atol=error)
    assert model.same_category().loc[1, 4] == pytest.approx(together[1, 4], abs=error)
    assert model.n_categories()[2] == pytest.approx(chance @ [max(each) == 1 for each in options], abs=error)
    assert together[1, 0] > 1 - together[1, [0, 2]].sum() and 1 - together[4, [0, 2]].sum() > together[4, 2]
    assert model.categories().to_dict() == {1: "cat", 4: "(new 1)"}
    assert model.fitted_to() == "2 categories and 2 unlabelled objects with 3 features"

    def chance_of_next_cat(candidate):
        more = [log_crp(each, 1) + log_evidence([*OBJECTS.to_numpy(), candidate], [*each, 0]) for each in options]
        return np.exp(logsumexp(more) - logsumexp(logs))

    chances = {each: chance_of_next_cat(each) for each in itertools.product([0, 1], repeat=3)}
    chosen = model.choose(pd.DataFrame(list(chances), columns=list("xyz")), group="cat")
    np.testing.assert_allclose(chosen, list(chances.values()), atol=error / 2)
    share = model.distribution("z", "cat")["mean"]["cat", 1]
    assert share == pytest.approx(sum(value for key, value in chances.items() if key[2]), abs=error / 2)

    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(hb.load(tmp_path / "model").category_probabilities(), model.category_probabilities())


def test_unlabelled_objects_may_come_in_chunks_or_later():
    table, model = (
        OBJECTS.assign(name=["cat", None, "dog", "dog", None]),
        hb.Overhypothesis(pseudocounts=1, random_state=1),
    )
    expected = model.fit(table, group="name").category_probabilities()
    pd.testing.assert_frame_equal(
        model.fit(iter([table[:2], table[2:]]), group="name").category_probabilities(), expected
    )
    model.fit(table.dropna(), group="name").partial_fit(table[table["name"].isna()])
    pd.testing.assert_frame_equal(model.category_probabilities(), expected)
    with pytest.raises(hb.DataError, match="2,000 objects"):
        model.fit(table.sample(9000, replace=True, random_state=0), group="name")


@pytest.mark.slow
def test_kinds_learnt_with_categories_agree_with_enumeration():
    objects = np.array([[0, 0, 0], [0, 0, 0], [1, 1, 1], [1, 1, 0]])
    options = [(each, kinds) for each in set_partitions(4) for kinds in set_partitions(max(each) + 1)]
    logs = [
        log_crp(each, 1) + log_partition_prior(kinds, 2) + log_evidence(objects, each, kinds) for each, kinds in options
    ]
    model = hb.Overhypothesis(kinds="learn", kind_concentration=2, n_draws=8000, random_state=1).fit(objects)
    error = probability_error(0.5, model)
    np.testing.assert_allclose(model.same_category(), chance_together([each for each, _ in options], logs), atol=error)
    numbers = np.bincount([max(kinds) + 1 for _, kinds in options], softmax(logs))
    np.testing.assert_allclose(model.n_kinds()[[1, 2, 3]], numbers[1:4], atol=error)


def test_a_surprising_exemplar_is_refitted_with_the_unlabelled_objects():
    category = np.arange(8).repeat(5)
    objects = pd.DataFrame({"colour": category, "name": np.where(np.arange(40) < 39, category, np.nan)})
    exemplar, candidates = pd.DataFrame({"colour": [*range(8)] * 2 + [0] * 3}), {"colour": [0, 1]}
    model = hb.Overhypothesis(random_state=1).fit(objects, group="name")
    whole = hb.Overhypothesis(random_state=1).fit(pd.concat([objects[:-1], exemplar.assign(name=8)]), group="name")
    expected = whole.choose(candidates, group=8)  # which lacks only the one unlabelled object
    np.testing.assert_allclose(model.choose(candidates, exemplar=exemplar), expected, atol=0.01)


@pytest.mark.parametrize("group", ["name", None])
def test_priors_by_feature_agree_with_quadrature(group):
    laws = {"x": stats.gamma(2, scale=5), "y": stats.expon(), "z": stats.pareto(3, scale=2)}
    bases = {"x": [0.5, 0.5], "y": [0.2, 0.8], "z": [0.7, 0.3]}
    model = hb.Overhypothesis(
        base=bases, concentration={"x": hb.priors.Gamma(2, 0.2), "z": hb.priors.Pareto(2, 3)}, random_state=1
    )
    model.fit(OBJECTS.assign(name=[0, 0, 1, 1, 1]), group=group, features=list("xyz"))

    @functools.cache
    def integral(name, partition, power):
        counts = pd.crosstab(np.array(partition), OBJECTS[name]).to_numpy()
        size = laws[name].ppf((np.arange(2000) + 0.5) / 2000)[:, None, None]
        each = stats.dirichlet_multinomial.pmf(counts, size * bases[name], counts.sum(axis=1))
        orderings = stats.binom.pmf(counts[:, 0], counts.sum(axis=1), 0.5) * 2.0 ** counts.sum(axis=1)
        return np.mean((each / orderings).prod(axis=1) / (1 + size.ravel()) ** power)

    options = [(0, 0, 1, 1, 1)] if group else set_partitions(5)
    chance = softmax([log_crp(each, 1) + sum(np.log(integral(name, each, 0)) for name in laws) for each in options])
    for name in laws:
        expected = chance @ [integral(name, each, 1) / integral(name, each, 0) for each in options]
        assert_within_error(1 / (1 + model.to_arviz()["posterior"]["concentration"].sel(feature=name)), expected)
    assert "concentration of x: Gamma(2, 0.2)" in repr(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"concentration": {"w": 1}}, "'w', which is not a feature"), ({"concentration": {"x": 1}}, "fixed for all")],
)
def test_priors_by_feature_are_checked(options, message):
    with pytest.raises(hb.OptionError, match=message):
        hb.Overhypothesis(**options).fit(OBJECTS)


def test_predictions_before_any_data(tmp_path):
    model = hb.Overhypothesis(levels=LEVELS, kinds="learn", n_draws=20_000, random_state=1).fit(None)
    # A second object repeats the first's level with probability (1 + 2 concentration / 3) / (1 + concentration).
    expected = integrate.quad(lambda size: np.exp(-size) * (1 + 2 * size / 3) / (1 + size), 0, np.inf)[0]
    assert model.choose({"x": [0, 1]}, exemplar={"x": 0})[0] == pytest.approx(expected, abs=4.5 * 0.2 / np.sqrt(20_000))
    assert "draws from the prior" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(hb.load(tmp_path / "model").summary(), model.summary())
    with pytest.raises(hb.OptionError, match="levels="):
        hb.Overhypothesis().fit(None)

    bags = hb.DirichletMultinomial(levels=["red", "blue"], pseudocounts=[1, 3]).fit(None)
    assert bags.predict_new({"red": 1}).iloc[0].tolist() == pytest.approx([0.4, 0.6])
    assert bags.partial_fit({"bag": [7], "red": [4]}, group="bag").predict_proba().loc[7, "red"] == pytest.approx(5 / 8)


def test_the_learning_curve_agrees_with_ratios_of_evidence():
    rng = np.random.default_rng(0)
    category = rng.integers(3, size=24)
    objects = (rng.random((24, 3)) < np.array([[0.95, 0.5, 0.9], [0.05, 0.5, 0.9], [0.95, 0.5, 0.1]])[category]) * 1
    trials = pd.DataFrame(objects, columns=list("xyz")).assign(name=category)
    test = {"candidates": {"x": [1, 0], "y": [0, 1], "z": [1, 1]}, "exemplar": {"x": [1, 1], "y": [1, 1], "z": [0, 1]}}
    curve = hb.Overhypothesis(n_draws=16_000, random_state=1).learning_curve(trials, group="name", **test)
    candidates, exemplar = (pd.DataFrame(each).to_numpy() for each in test.values())
    assert curve["error"].max() < 0.01
    for trial in (0, 1, 4, 11, 23):
        seen, error = category[:trial].tolist(), 4.5 * curve["error"].median() + 0.002
        expected = softmax([log_evidence(objects[: trial + 1], [*seen, each]) for each in range(3)])
        np.testing.assert_allclose(curve["probability"].iloc[trial][[0, 1, 2]], expected, atol=error)
        assert curve["correct"][trial] == curve["probability"][category[trial]][trial]
        expected = softmax([log_evidence([*objects[:trial], *exemplar, each], [*seen, 3, 3, 3]) for each in candidates])
        np.testing.assert_allclose(curve["candidate"].iloc[trial], expected, atol=error)


def test_a_learning_curve_under_a_fixed_prior_is_exact_and_skips_missing_values():
    trials = pd.DataFrame({"name": list("aab"), "x": [0, 0, None], "y": [0, 1, 1]})
    curve = hb.Overhypothesis(pseudocounts=1, levels={"x": [0, 1]}).learning_curve(trials, group="name")
    assert curve["correct"].tolist() == pytest.approx([0.5, (2 / 9) / (2 / 9 + 1 / 4), 0.5])


def test_a_sensitive_test_gets_more_particles():
    trials = simulate.objects(4, 4, 8, 0.4, 0)
    items = pd.DataFrame([[10] * 8, [10] * 4 + [11] * 4, [11] * 4 + [10] * 4], columns=trials.columns[:-1])
    model = hb.Overhypothesis(levels=dict.fromkeys(items, range(12)), n_draws=2000, random_state=1)
    curve = model.learning_curve(trials, group="category", candidates=items[1:], exemplar=items[:1])
    assert curve["candidate"][1][0] == pytest.approx(0.5, abs=4.5 * 0.025)  # before any data, by symmetry


def test_a_noisy_learning_curve_warns_and_other_learners_are_refused():
    trials = simulate.objects(4, 4, 8, 0.8, 0)
    with pytest.warns(hb.ConvergenceWarning, match="Monte Carlo error"):
        hb.Overhypothesis(n_draws=12, random_state=1).learning_curve(trials, group="category")
    with pytest.raises(hb.OptionError, match="one kind"):
        hb.Overhypothesis(kinds=2).learning_curve(trials, group="category")


def test_a_learner_with_limited_attention_uses_a_random_subset_of_the_features():
    table, chosen = OBJECTS.assign(name=list("aabbb")), []
    for seed in range(60):
        model = hb.Overhypothesis(pseudocounts=1, attention=1, random_state=seed).fit(table, group="name")
        [feature] = model.columns_["features"]
        chosen.append(feature)
        expected = {"x": 3 / 4, "y": 3 / 4, "z": 2 / 4}[feature]
        assert model.choose(dict.fromkeys("xyz", [0, 1]), group="a")[0] == pytest.approx(expected)
    assert stats.chisquare([chosen.count(name) for name in "xyz"]).pvalue > 1e-4
    assert "attends to 1 of the 3" in repr(model.diagnostics())
    assert model.partial_fit(table).columns_["features"] == [feature]
    assert model.learning_curve(table, group="name")["coherence"].columns.tolist() == [feature]


def test_doubtful_categories_are_not_taken_for_misfit(fitted):
    """No two of these objects are more likely together than not, though in most draws some are."""
    model = fitted("discovery")
    assert not model.diagnostics(predictive=True).misfits
    assert model.check().loc["levels seen per group", "observed"] > 1
