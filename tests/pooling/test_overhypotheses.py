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
from scipy import optimize, sparse, stats
from scipy.special import gammaln

import hbstan as hb

TEN = range(1, 11)
PAPER = {"concentration": hb.priors.Exponential(1), "random_state": 1}


def concentration(model):
    return model.to_arviz()["posterior"]["concentration"]


@pytest.mark.parametrize(
    ("bags", "mean", "black"),
    [([[20, 0], [0, 20]] * 10, 0.028, 0.987), ([[10, 10]] * 20, 8.41, 0.560), ([[5, 15]] * 20, 8.20, 0.371)],
)
def test_marbles(bags, mean, black):
    """The design is after Kemp, Perfors and Tenenbaum (2007); the numbers are by grid quadrature."""
    model = hb.DirichletMultinomial(**PAPER).fit([*bags, [1, 0]])
    assert_within_error(concentration(model), mean, slack=mean / 1000 + 0.0005)
    assert hb.DirichletMultinomial(**PAPER).fit(bags).predict_new([1, 0]).iloc[0, 0] == pytest.approx(black, abs=0.004)


@pytest.mark.parametrize(("size", "mean"), [(1, 1.0), (2, 0.071), (4, 0.074), (8, 0.101), (16, 0.152), (32, 0.233)])
def test_teaching_curve(size, mean):
    assert_within_error(
        concentration(hb.DirichletMultinomial(**PAPER).fit([[size, 0], [0, size]] * (32 // size))), mean, slack=0.0005
    )


def test_shape_bias():
    """The design is after Kemp et al. (2007). The numbers are exact values, by quadrature, and not their figure."""
    levels = {"shape": TEN, "texture": TEN, "colour": TEN, "size": [1, 2]}
    model = hb.Overhypothesis(levels=levels, n_draws=40_000, random_state=1).fit(
        hb.example("shape_bias"), group="category"
    )
    rows = lambda *values: pd.DataFrame(values, columns=list(levels))  # noqa: E731
    assert_within_error(concentration(model).sel(feature="shape"), 0.340, slack=0.0005)
    assert model.choose(rows([1, 9, 9, 1], [6, 1, 9, 1], [6, 9, 1, 1]), group=1).tolist() == pytest.approx(
        [0.823, 0.088, 0.088], abs=0.006
    )
    candidates, exemplar = rows([5, 10, 10, 1], [6, 9, 10, 1], [6, 10, 9, 1]), rows([5, 9, 9, 1])
    assert model.choose(candidates, exemplar=exemplar).tolist() == pytest.approx([0.720, 0.140, 0.140], abs=0.01)
    gap = candidates.assign(shape=[5, None, 6])
    pd.testing.assert_series_equal(
        model.choose(gap, exemplar=exemplar), model.choose(gap.drop(columns="shape"), exemplar=exemplar)
    )
    with pytest.raises(hb.DataError, match="levels="):
        model.choose(rows([11, 1, 1, 1], [1, 1, 1, 1]), group=1)


def test_two_kinds():
    """The numbers come from enumerating every partition, with quadrature within each kind."""
    levels = {"shape": TEN, "material": TEN, "size": [1, 2], "solidity": [1, 2]}
    model = hb.Overhypothesis(levels=levels, kinds="learn", n_draws=24_000, random_state=1).fit(
        hb.example("solids"), group="category"
    )
    rows = lambda *values: pd.DataFrame(values, columns=list(levels))  # noqa: E731
    assert model.partition().tolist() == model.partitions().iloc[0].tolist() == [1, 1, 2, 2]
    found = [
        model.partitions().index[0],
        model.n_kinds()[1],
        model.same_kind().loc[1, 2],
        model.same_kind().loc[1, 3],
        model.choose(rows([7, 8, 1, 1], [8, 7, 1, 1]), exemplar=rows([7, 7, 1, 1]))[0],
        model.choose(rows([9, 8, 1, 2], [8, 9, 1, 2]), exemplar=rows([8, 8, 1, 2]))[0],
    ]
    assert found == pytest.approx([0.322, 0.153, 0.678, 0.307, 0.565, 0.565], abs=probability_error(0.5, model))


@pytest.mark.parametrize("kinds", ["learn", 2])
@pytest.mark.parametrize("split_merge_only", [False, True])
@pytest.mark.slow
def test_kinds_agree_with_enumeration(kinds, split_merge_only, monkeypatch):
    if split_merge_only:
        monkeypatch.setattr("hbstan.pooling.kinds.chains.sweeps_between_splits", lambda groups: 1)
    bags = np.array([[9, 0], [7, 1], [4, 4], [0, 8]])
    options = [each for each in set_partitions(4) if kinds == "learn" or max(each) < 2]
    prior = lambda each: log_crp(each, 0.5) if kinds == "learn" else gammaln(np.bincount(each) + 1).sum()  # noqa: E731
    evidence = [
        prior(each) + sum(log_two_level_evidence(bags[np.equal(each, kind)]) for kind in set(each)) for each in options
    ]
    model = hb.DirichletMultinomial(kinds=kinds, **PAPER).fit(bags)
    np.testing.assert_allclose(
        model.same_kind(), chance_together(options, evidence), atol=probability_error(0.5, model)
    )


def test_category_discovery_agrees_with_enumeration():
    objects = np.array([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1], [1, 0, 1]])
    options = set_partitions(5)
    evidence = [
        log_crp(each, 1)
        + sum(
            log_two_level_evidence([np.bincount(feature[np.equal(each, k)], minlength=2) for k in set(each)])
            for feature in objects.T
        )
        for each in options
    ]
    model = hb.Overhypothesis(n_draws=12_000, random_state=1).fit(objects)
    np.testing.assert_allclose(
        model.same_category(), chance_together(options, evidence), atol=probability_error(0.5, model)
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_planted_kinds_from_any_seed(seed):
    counts, kind = simulate.bags(40, 40, seed=0, kinds=2, size=400)
    model = hb.DirichletMultinomial(kinds="learn", random_state=seed).fit(counts)
    assert model.partition().tolist() == (1 + (kind != kind[0])).tolist()


def test_known_kinds_are_separate_fits():
    counts, kind = simulate.bags(60, 5, seed=1, kinds=2)
    together = hb.DirichletMultinomial(method="empirical_bayes").fit(counts, kind=kind)
    alone = hb.DirichletMultinomial(method="empirical_bayes").fit(counts[kind == 1])
    np.testing.assert_allclose(together.predict_proba()[kind == 1], alone.predict_proba(), rtol=1e-4)
    np.testing.assert_allclose(
        together.log_probability(counts[:3], kind=1), alone.log_probability(counts[:3]), rtol=1e-4
    )


def test_empirical_bayes_agrees_with_scipy():
    counts = simulate.bags(50, 4, seed=2)[0]
    found = optimize.minimize(
        lambda x: -stats.dirichlet_multinomial.logpmf(counts, np.exp(x), counts.sum(axis=1)).sum(), np.zeros(4)
    )
    ours = hb.DirichletMultinomial(method="empirical_bayes").fit(counts).population()["median"].to_numpy()
    np.testing.assert_allclose(ours[0] * ours[1:], np.exp(found.x), rtol=1e-3)


def test_fixed_prior_is_conjugate():
    shapes, seen, bag = np.array([1.0, 2, 3]), np.array([4, 0, 1]), np.array([2, 1, 1])
    for options in ({"pseudocounts": shapes}, {"base": shapes / 6, "concentration": 6}):
        model = hb.DirichletMultinomial(**options).fit([seen])
        np.testing.assert_allclose(model.summary()["upper"], stats.beta.ppf(0.975, shapes + seen, 11 - shapes - seen))
        assert model.log_probability(bag).item() == pytest.approx(stats.dirichlet_multinomial.logpmf(bag, shapes, 4))
        assert model.log_probability(bag, group=0).item() == pytest.approx(
            stats.dirichlet_multinomial.logpmf(bag, shapes + seen, 4)
        )
        assert model.sequence_log_probability([0, 0]) == pytest.approx(np.log(1 / 6 * 2 / 7))
    drawn = model.sample(8000, trials=10, random_state=0)
    assert_within_error((drawn[2] - 5) ** 2, stats.betabinom(10, 3, 3).var())


def test_tiny_prior_counts():
    model = hb.DirichletMultinomial(pseudocounts=0.005).fit([[5, 0, 0, 0, 0]])
    assert model.predict_proba().iloc[0, 0] == pytest.approx(5.005 / 5.025)
    np.testing.assert_allclose(model.draws(0)[0].sum(axis=1), 1)


def test_every_form_of_table_gives_the_same_fit():
    counts = simulate.bags(8, 4, seed=3)[0]
    long = pd.DataFrame(counts).stack().rename_axis(["g", "l"]).reset_index(name="n")
    model = hb.DirichletMultinomial(random_state=1)
    expected = model.fit(counts).predict_proba().to_numpy()
    np.testing.assert_array_equal(model.fit(sparse.coo_matrix(counts)).predict_proba(), expected)
    np.testing.assert_array_equal(model.fit(long, group="g", level="l", count="n").predict_proba(), expected)
    np.testing.assert_array_equal(
        model.fit(long.loc[long.index.repeat(long["n"])], group="g", level="l").predict_proba(), expected
    )
    np.testing.assert_array_equal(
        model.fit(long[:13], group="g", level="l", count="n").partial_fit(long[13:]).predict_proba(), expected
    )
    with pytest.raises(hb.DataError, match="Column 1, row 0: 0.5"):
        model.fit(sparse.csr_array([[1, 0.5]]))


def test_missing_values_add_nothing():
    objects = hb.example("shape_bias")
    extra = pd.concat([objects, pd.DataFrame({"category": [1]})], ignore_index=True)
    first, second = (
        hb.Overhypothesis(random_state=1).fit(table, group="category").summary() for table in (objects, extra)
    )
    pd.testing.assert_frame_equal(first, second)


def test_a_surprising_exemplar_is_refitted():
    objects = pd.DataFrame({"category": np.repeat(range(30), 6), "colour": np.repeat(range(30), 6) % 8})
    exemplar, candidates = (pd.DataFrame({"colour": [*range(8)] * 2 + [0] * 3}), pd.DataFrame({"colour": [0, 1]}))
    model = hb.Overhypothesis(random_state=1).fit(objects, group="category")
    whole = hb.Overhypothesis(random_state=1).fit(pd.concat([objects, exemplar.assign(category=30)]), group="category")
    np.testing.assert_allclose(model.choose(candidates, exemplar=exemplar), whole.choose(candidates, group=30))


@pytest.mark.parametrize("options", [{"pseudocounts": 1}, {"kinds": "learn"}])
def test_rows_compete_for_the_category_that_they_name(options):
    objects = pd.DataFrame({"category": list("aabb"), "shape": [1, 1, 2, 1], "size": [1, 2, 2, 2]})
    model = hb.Overhypothesis(**options, random_state=1).fit(objects, group="category")
    candidates = pd.DataFrame({"category": list("babab"), "shape": [1, 1, 2, 2, 1], "size": [1, 2, 2, None, 1]})
    chosen = model.choose(candidates)
    for name, rows in candidates.groupby("category"):
        np.testing.assert_allclose(chosen[rows.index], model.choose(rows, group=name))
    if "pseudocounts" in options:  # a's size is left out
        np.testing.assert_allclose(chosen, [0.2, 0.75, 0.6, 0.25, 0.2])


def test_a_groups_draws_do_not_depend_on_the_others_asked_for(fitted):
    model = fitted("counts")
    every = model.draws()
    pd.testing.assert_frame_equal(every["George"], model.draws("George")["George"])
    assert_within_error(every["George", "fish"], model.predict_proba().loc["George", "fish"])


def test_the_number_of_categories_agrees_with_the_pairs():
    model = hb.Overhypothesis(pseudocounts=1, random_state=1).fit({"shape": [1, 2]})
    assert model.n_categories()[1] == pytest.approx(model.same_category().iloc[0, 1])
    assert model.n_categories()[1] == pytest.approx(0.4, abs=probability_error(0.4, model))


def test_a_new_bags_kind_agrees_with_ratios_of_evidence():
    bags, new = np.array([[9, 1], [7, 2], [8, 0], [3, 3], [1, 6]]), np.array([[3, 1], [0, 5]])
    table = pd.DataFrame(bags, columns=["black", "white"]).assign(bag=range(5), kind=list("aaabb"))
    model = hb.DirichletMultinomial(**PAPER).fit(table, group="bag", kind="kind")
    for row, chance in zip(new, model.predict_kind(new)["a"]):
        a, b = (
            len(own) * np.exp(log_two_level_evidence([*own, row]) - log_two_level_evidence(own))
            for own in (bags[:3], bags[3:])
        )
        assert chance == pytest.approx(a / (a + b), abs=probability_error(a / (a + b), model))
    with pytest.raises(hb.OptionError, match="one kind"):
        hb.DirichletMultinomial(pseudocounts=1).fit(bags).predict_kind(new)


def test_a_contrast_of_kinds_without_overdispersion_is_one_of_two_betas():
    table = pd.DataFrame({"black": [9, 3, 4], "white": [5, 4, 12], "bag": range(3), "kind": list("aab")})
    model = hb.DirichletMultinomial(concentration=np.inf, random_state=1).fit(table, group="bag", kind="kind")
    row, (own, other) = model.contrast_kinds("a", "b").loc["black"], (stats.beta(13, 10), stats.beta(5, 13))
    higher = own.expect(other.cdf)
    assert row["p_higher"] == pytest.approx(higher, abs=probability_error(higher, model))
    assert own.expect(lambda share: other.sf(share / row["ratio"])) == pytest.approx(
        0.5, abs=probability_error(0.5, model)
    )
    assert row[["share", "baseline_share"]].tolist() == pytest.approx([own.mean(), other.mean()], abs=0.015)


@pytest.mark.slow
def test_a_small_distinct_kind_is_counted_and_predicted():
    rng = np.random.default_rng(0)
    common, rare = [40, 30, 20, 5, 5], [2, 2, 6, 30, 60]
    bags = rng.multinomial(100, np.vstack([rng.dirichlet(common, 394), rng.dirichlet(rare, 6)]))
    model = hb.DirichletMultinomial(kinds="learn", random_state=1).fit(bags)
    assert model.n_kinds().idxmax() == model.partition().nunique() == 2 and model.n_kinds(min_share=0.02).idxmax() == 1
    np.testing.assert_allclose(model.predict_kind([common, rare]), np.eye(2), atol=0.01)
