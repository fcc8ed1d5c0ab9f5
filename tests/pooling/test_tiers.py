"""Nested groups of counts, against importance sampling from the prior and the exact law of the tables."""

import numpy as np
import pandas as pd
import pytest
from exact import assert_within_error, probability_error
from scipy import stats
from scipy.special import gammaln, softmax

import hbstan as hb
from hbstan.pooling.tiers.seating import table_draws

LEVELS = ["a", "b", "c"]
TABLE = pd.DataFrame(
    [
        [1, 1, 1, 11, 1, 0],
        [1, 1, 2, 6, 3, 0],
        [1, 2, 3, 1, 1, 0],
        [2, 3, 4, 0, 9, 2],
        [2, 3, 5, 1, 2, 1],
        [2, 3, 6, 1, 2, 1],
    ],
    columns=["site", "subject", "sample", *LEVELS],
)
SIZE = 600_000


class FromThePrior:
    """Weighted draws of everything, with the innermost groups' own shares integrated out."""

    def __init__(self, table, tiers, on_spread):
        self.rng = rng = np.random.default_rng(0)
        self.base = rng.dirichlet(np.ones(3), SIZE)
        spread = np.abs(rng.normal(0, 1.5, (len(tiers), SIZE)))
        variance = (self.base * (1 - self.base)).mean(axis=1)
        self.concentration = (1 / (spread**2 * variance)).clip(max=1e7) if on_spread else rng.gamma(3, 2, spread.shape)
        self.shares, logs = {(): self.base}, np.zeros(SIZE)
        for path, counts in zip(table[tiers].itertuples(index=False, name=None), table[LEVELS].to_numpy()):
            logs += self.log_likelihood(path[:-1], counts)
        self.weight = softmax(logs)

    def of(self, path):
        if path not in self.shares:
            shapes = self.concentration[len(path) - 1, :, None] * self.of(path[:-1])
            logs = np.log(self.rng.gamma(shapes + 1)) + np.log(self.rng.random(shapes.shape)) / shapes
            self.shares[path] = softmax(logs, axis=1).clip(1e-100)
        return self.shares[path]

    def log_likelihood(self, parent, counts):
        size = self.concentration[-1]
        shapes = size[:, None] * self.of(parent)
        return (gammaln(shapes + counts) - gammaln(shapes)).sum(axis=1) + gammaln(size) - gammaln(size + sum(counts))

    def first_share(self, parent, counts):
        return (self.concentration[-1] * self.of(parent)[:, 0] + counts[0]) / (self.concentration[-1] + sum(counts))

    def mean(self, values, log_weight=0):
        """And four and a half of its standard errors."""
        weight = self.weight * np.exp(log_weight) / (self.weight * np.exp(log_weight)).sum()
        mean = weight @ values
        return mean, 4.5 * np.sqrt(weight**2 @ (values - mean) ** 2)


def fit(table, tiers, on_spread=False, **options):
    prior = hb.priors.Spread(hb.priors.HalfNormal(1.5)) if on_spread else hb.priors.Gamma(3, 0.5)
    model = hb.DirichletMultinomial(concentration=prior, random_state=1, **options)
    return model.fit(table[[*tiers, *LEVELS]], group=tiers)


@pytest.mark.parametrize(("shape", "count"), [(0.05, 500), (1, 3), (1, 9), (4, 40), (5, 3000), (300, 60), (1e14, 50)])
def test_tables_have_their_exact_law(shape, count):
    exact = np.ones(1)
    for before in range(count):
        exact = np.convolve(exact, [before, shape]) / (shape + before)
    size = 400_000
    drawn = table_draws(np.full(size, shape * 1.0), np.array(count), np.array(1), np.random.default_rng(0))
    found = np.bincount(drawn.astype(int), minlength=count + 1) / size
    assert np.abs(np.cumsum(found - exact)).max() < stats.kstwobign.isf(1e-4) / np.sqrt(size)


@pytest.mark.parametrize(
    ("tiers", "on_spread"), [(["subject", "sample"], True), (["site", "subject", "sample"], False)]
)
def test_the_posterior_agrees_with_importance_sampling(tiers, on_spread):
    exact, model = FromThePrior(TABLE, tiers, on_spread), fit(TABLE, tiers, on_spread, n_draws=12_000)
    posterior = model.to_arviz()["posterior"]
    for tier, values in zip(tiers, exact.concentration):
        mean, error = exact.mean(np.log(values))
        assert_within_error(np.log(posterior["concentration"].sel(tier=tier)), mean, slack=error)
    mean, error = exact.mean(exact.base[:, 0])
    assert_within_error(posterior["base"].sel(level="a"), mean, slack=error)

    parent, stranger = (1,) * (len(tiers) - 1), (1, 9)[3 - len(tiers) :]
    new = pd.DataFrame([[*parent, 9, 0, 2, 0]], columns=[*tiers, *LEVELS])
    comparisons = [
        (model.summary(1, by=tiers[0])["mean"].iloc[0], exact.mean(exact.of((1,))[:, 0])),
        (model.predict_proba().iloc[0, 0], exact.mean(exact.first_share(parent, [11, 1, 0]))),
        (model.summary()["mean"].iloc[0], exact.mean(exact.first_share(parent, [11, 1, 0]))),
        (model.predict_proba([(*stranger, 9)], allow_new=True).iloc[0, 0], exact.mean(exact.of(stranger)[:, 0])),
        (
            model.predict_new(new).iloc[0, 0],
            exact.mean(exact.first_share(parent, [0, 2, 0]), exact.log_likelihood(parent, [0, 2, 0])),
        ),
        (np.exp(model.log_probability(new).item()), exact.mean(np.exp(exact.log_likelihood(parent, [0, 2, 0])))),
    ]
    for found, (mean, error) in comparisons:
        assert found == pytest.approx(mean, abs=error + probability_error(0.5, model) / 2)  # no sd is over a quarter


def test_with_no_counts_the_posterior_is_the_prior():
    model = fit(TABLE.assign(a=0, b=0, c=0), ["subject", "sample"])
    assert_within_error(model.to_arviz()["posterior"]["concentration"].sel(tier="subject"), 3 / 0.5)
    pd.testing.assert_frame_equal(model.summary(by="sample"), model.summary())


def test_a_new_group_that_tells_too_much_is_refitted_or_refused():
    rng = np.random.default_rng(0)
    counts = rng.multinomial(400, rng.dirichlet(np.ones(12), 5).repeat(3, axis=0))
    table = pd.DataFrame(counts, pd.MultiIndex.from_product([range(5), range(3)], names=["subject", "sample"]))
    model = hb.DirichletMultinomial(random_state=1).fit(table[:12])
    whole = hb.DirichletMultinomial(random_state=1).fit(table[:13])
    np.testing.assert_allclose(model.predict_new(table[12:13]), whole.predict_proba()[12:])
    with pytest.raises(hb.DataError, match="tell too much"):
        model.log_probability(table[12:13])


@pytest.mark.parametrize(
    ("table", "options", "reason"),
    [(TABLE, {"method": "empirical_bayes"}, "tiers need"), (TABLE.assign(subject=range(6)), {}, "holds only one")],
)
def test_columns_that_cannot_be_tiers_name_the_groups_and_say_so(table, options, reason):
    model, flat = fit(table, ["subject", "sample"], **options), fit(table, ["sample"], **options)
    np.testing.assert_allclose(model.predict_proba(), flat.predict_proba())
    assert reason in repr(model.diagnostics())
    with pytest.raises(hb.OptionError, match="not nested"):
        model.summary(by="subject")


def test_features_can_cohere_at_different_tiers(tmp_path):
    category = np.arange(12).repeat(5)
    objects = pd.DataFrame({"family": category // 3, "category": category, "legs": category // 3, "call": category % 4})
    model = hb.Overhypothesis(random_state=1).fit(objects.assign(alive=1), group=["family", "category"])
    median = model.summary()["median"]
    assert median["family", "legs"] < median["family", "call"] and median["category", "call"] < 0.2
    assert model.distribution("legs", by="family")["mean"][2, 2] > 0.7

    candidates, exemplar = {"legs": [2, 0], "call": [1, 1]}, {"call": 1}
    assert model.choose(candidates, exemplar=exemplar | {"family": 2})[0] > 0.9
    assert model.choose(candidates, exemplar=exemplar)[0] == pytest.approx(0.5, abs=probability_error(0.5, model))
    with pytest.raises(hb.DataError, match="must agree"):
        model.choose(candidates, exemplar={"call": [1, 1], "family": [1, 2]})
    model.save(tmp_path / "model")
    pd.testing.assert_frame_equal(hb.load(tmp_path / "model").distribution("call"), model.distribution("call"))
    assert "family" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")
