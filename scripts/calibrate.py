"""Simulation-based calibration of every Stan program, through the public API.

Each replication draws parameters from the prior, simulates data, fits, and ranks the truth among 99 thinned
posterior draws. A right sampler gives uniform ranks.

    python scripts/calibrate.py [--replications 200] [--only rates softmax ...] [--output output]
"""

import argparse
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import simulate
from scipy import stats
from scipy.special import expit, logit, softmax

import hbstan as hb
from hbstan import priors
from hbstan.regression.multilevel.families import FAMILIES
from hbstan.regression.softmax.problem import INTERCEPT_SCALE

# A function that fits with given options; the options that match the simulation; and, from a model, each
# quantity's true value and draws.
Replication = tuple[Callable[..., Any], dict[str, Any], Callable[[Any], dict[str, tuple[float, Any]]]]
Generator = np.random.Generator


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _beta(rng: Generator, mean: Any, concentration: Any, size: Any = None) -> np.ndarray:
    return rng.beta(mean * concentration, (1 - mean) * concentration, size).clip(1e-200, 1 - 1e-15)


def _draws(model: Any, name: str, *index: int) -> np.ndarray:
    return model.to_arviz()["posterior"][name].to_numpy()[:, :, *index]


def rates(rng: Generator) -> Replication:
    base, groups = rng.beta(2, 6), int(2 * 30 ** rng.random())
    concentration = 1 / (rng.standard_t(3) ** 2 * base * (1 - base))
    rate, trials = _beta(rng, base, concentration, groups), rng.integers(5, 500, groups)
    data = pd.DataFrame({"g": np.arange(groups), "y": rng.binomial(trials, rate), "n": trials})
    return (
        lambda **options: hb.HierarchicalBeta(**options).fit(data, group="g", successes="y", trials="n"),
        {"base": hb.priors.Beta(2, 6)},
        lambda model: {
            "base": (base, _draws(model, "base")),
            "concentration": (concentration, _draws(model, "concentration")),
            "rate": (rate[0], model.draws(0).to_numpy().clip(1e-200, 1 - 1e-15)),
        },
    )


def counts(rng: Generator) -> Replication:
    base, groups = rng.dirichlet(np.ones(rng.integers(3, 10))), int(2 * 30 ** rng.random())
    concentration = 1 / (rng.standard_t(3) ** 2 * np.mean(base * (1 - base)))
    data = rng.multinomial(rng.integers(5, 200, groups), rng.dirichlet(concentration * base, groups))
    return (
        lambda **options: hb.DirichletMultinomial(**options).fit(data),
        {},
        lambda model: {
            "base": (base[0], _draws(model, "base", 0)),
            "concentration": (concentration, _draws(model, "concentration")),
        },
    )


def kinds(rng: Generator) -> Replication:
    kind = np.zeros(30, dtype=int)
    for group in range(1, len(kind)):
        weights = np.append(np.bincount(kind[:group]), 0.5)
        kind[group] = rng.choice(len(weights), p=weights / weights.sum())
    shapes = rng.dirichlet(np.ones(5), kind.max() + 1) * rng.lognormal(2.5, 1, (kind.max() + 1, 1))
    shares = np.array([rng.dirichlet(each) for each in shapes[kind]])
    data = rng.multinomial(rng.integers(5, 60, len(kind)), shares)

    def quantities(model: Any) -> dict[str, tuple[float, Any]]:
        listed = model.partitions(model.n_draws)
        drawn = rng.choice(listed.to_numpy(), 99, p=listed.index.to_numpy())
        return {
            "number of kinds": (kind.max() + 1, drawn.max(axis=1)),
            "size of a kind": ((kind == kind[0]).sum(), (drawn == drawn[:, :1]).sum(axis=1)),
            "share": (max(shares[0, 0], 1e-12), model.draws([0]).iloc[:, 0].to_numpy().clip(1e-12)),
        }

    return (
        lambda **options: hb.DirichletMultinomial(kinds="learn", **options).fit(data),
        {"concentration": priors.LogNormal(2.5, 1)},
        quantities,
    )


def tiers(rng: Generator) -> Replication:
    base, concentration = rng.dirichlet(np.ones(4)), rng.lognormal(2.5, 1, 2)
    subjects = rng.dirichlet(concentration[0] * base, 5)
    shares = np.array([rng.dirichlet(concentration[1] * each.clip(1e-300)) for each in subjects.repeat(3, axis=0)])
    index = pd.MultiIndex.from_product([range(5), range(3)], names=["subject", "sample"])
    data = pd.DataFrame(rng.multinomial(rng.integers(5, 300, len(shares)), shares), index)

    def quantities(model: Any) -> dict[str, tuple[float, Any]]:
        drawn = model.to_arviz()["posterior"]
        return {
            "base": (base[0], drawn["base"].to_numpy()[..., 0].ravel()),
            "outer concentration": (concentration[0], drawn["concentration"].to_numpy()[..., 0].ravel()),
            "inner concentration": (concentration[1], drawn["concentration"].to_numpy()[..., 1].ravel()),
            "share": (max(shares[0, 0], 1e-12), model.draws([(0, 0)]).iloc[:, 0].to_numpy().clip(1e-12)),
        }

    return (
        lambda **options: hb.DirichletMultinomial(**options).fit(data),
        {"concentration": priors.LogNormal(2.5, 1)},
        quantities,
    )


def structured(rng: Generator) -> Replication:
    base, coef, concentration = rng.beta(3, 9), rng.normal(0, 0.5), rng.lognormal(3.5, 1, 2)
    state = np.repeat(np.arange(10), 6)
    x = _standardised(rng.normal(size=60))
    trials = rng.integers(5, 200, 60)
    state_rate = _beta(rng, base, concentration[0], 10)
    mean = expit(logit(state_rate[state]) + coef * x)
    rate = _beta(rng, mean, concentration[1] * base * (1 - base) / (mean * (1 - mean)))
    data = pd.DataFrame({"state": state, "county": np.arange(60), "x": x, "y": rng.binomial(trials, rate), "n": trials})
    return (
        lambda **options: hb.HierarchicalBeta(**options).fit(
            data, group=["state", "county"], successes="y", trials="n", covariates="x"
        ),
        {"base": hb.priors.Beta(3, 9), "concentration": hb.priors.LogNormal(3.5, 1), "scale": 0.5},
        lambda model: {
            "base": (base, _draws(model, "base")),
            "coef": (coef, _draws(model, "coef", 0)),
            "outer concentration": (concentration[0], _draws(model, "concentration", 0)),
            "inner concentration": (concentration[1], _draws(model, "concentration", 1)),
            "rate": (rate[0], model.draws([(0, 0)])),
        },
    )


def _one_value_per_group(kind: str, nested: bool, rng: Generator) -> Replication:
    """Without tiers, the numbers of groups reach the direct sampler's short cut."""
    groups = 48 if nested else int(3 * 150 ** rng.random())
    state, x, size = np.arange(groups) % 8, _standardised(rng.normal(size=groups)), rng.lognormal(3, 1, groups)
    base, coef, spread = rng.normal(), rng.normal(0, 0.5), np.abs(rng.normal(0, 0.5, 2))

    def about(linked: Any, sd: float) -> np.ndarray:
        return (
            rng.normal(linked, sd)
            if kind == "means"
            else linked + np.log(rng.gamma(sd**-2, sd**2, len(linked)) + 1e-300)
        )

    parent = about(np.full(8, base), spread[0])[state] if nested else base
    linked = about(parent + coef * x, spread[1])
    data = pd.DataFrame({"state": state, "g": np.arange(groups), "x": x, "size": size, "se": size**-0.5})
    columns: dict[str, Any] = {"group": ["state", "g"] if nested else "g", "covariates": "x"}
    if kind == "means":
        data["y"], model_type, scale = rng.normal(linked, data["se"]), hb.HierarchicalNormal, np.asarray
        columns |= {"estimate": "y", "se": "se"}
        unit = np.sqrt(data["y"].var(ddof=0) + np.median(1 / size))
        matching = {"base": priors.Normal(0, 1), "scale": priors.HalfNormal(0.5), "coef_scale": 0.5 / unit}
    else:
        data["y"], model_type, scale = rng.poisson(size * np.exp(linked)), hb.HierarchicalPoisson, np.exp
        columns |= {"events": "y", "exposure": "size"}
        matching = {
            "base": priors.LogNormal(0, 1),
            "concentration": priors.Spread(priors.HalfNormal(0.5)),
            "scale": 0.5,
        }

    def quantities(model: Any) -> dict[str, tuple[float, Any]]:
        drawn = _draws(model, "base")
        spreads = np.atleast_3d(_draws(model, "scale" if kind == "means" else "concentration"))
        spreads = spreads if kind == "means" else (spreads * drawn[..., None]) ** -0.5
        return {
            "base": (scale(base), drawn),
            "coef": (coef, _draws(model, "coef", 0)),
            "spread": (spread[1], spreads[..., -1]),
            **({"outer spread": (spread[0], spreads[..., 0])} if nested else {}),
            "value": (scale(linked[0]), model.draws(data[:1])),
        }

    return lambda **options: model_type(**options).fit(data, **columns), matching, quantities


def softmax_regression(rng: Generator, method: str = "auto") -> Replication:
    """Most intercepts from the prior leave a class empty. Selecting on the data leaves the posterior as it is."""
    y, group = np.zeros(1, dtype=int), np.arange(300) % 12
    while np.bincount(y, minlength=3).min() < 5:
        if np.ptp(intercept := rng.normal(0, INTERCEPT_SCALE, 3)) > 40:
            continue  # no features could make up for that
        scale = np.abs(rng.normal(0, 0.7, 2))
        x = _standardised(rng.normal(size=(300, 3)))
        coef, effects = rng.normal(0, scale[0], (3, 3)), rng.normal(0, scale[1], (12, 3))
        y = (intercept + x @ coef + effects[group] + rng.gumbel(size=(300, 3))).argmax(axis=1)
    X = pd.DataFrame(x, columns=list("abc")).assign(g=pd.Categorical(group))
    return (
        lambda **options: hb.SoftmaxRegression(method=method, **options).fit(X, y),
        {"scale": hb.priors.HalfNormal(0.7)},
        lambda model: {
            "scale": (scale[0], _draws(model, "scale", 0)),
            "intercept": (intercept[0] - intercept.mean(), _draws(model, "intercept", 0)),
            "group scale": (scale[1], _draws(model, "scale", 1)),
            "coef": (coef[0, 0] - coef[0].mean(), _draws(model, "coef", 0, 0)),
            "effect": (effects[0, 0] - effects[0].mean(), _draws(model, "coef", 3, 0)),
        },
    )


def neural(rng: Generator) -> Replication:
    y = np.zeros(1)
    while np.bincount(y.astype(int), minlength=2).min() < 5:  # selecting on the data leaves the posterior as it is
        x = _standardised(rng.normal(size=(60, 2)))
        scale, direct, output, *unevenness = np.abs(rng.normal(0, [3, 3, 3, 1.2, 0.7]))
        relevance = np.exp(np.outer(unevenness, rng.normal(size=2)))
        relevance /= np.linalg.norm(relevance, axis=1, keepdims=True)
        hidden = np.tanh(scale * (x * relevance[0] @ rng.normal(size=(2, 4)) + rng.normal(size=4)))
        logits = hidden @ rng.normal(0, output / np.sqrt(4), (4, 2)) + x * relevance[1] @ rng.normal(0, direct, (2, 2))
        chance = softmax(logits + rng.normal(0, 5, 2), axis=1)[:, 1]
        y = rng.random(60) < chance
    return (
        lambda **options: hb.NeuralClassifier(hidden=4, **options).fit(x, y),
        {},
        lambda model: {f"prediction {row}": (chance[row], model.draws(x[:2])[row, True]) for row in (0, 1)},
    )


def ngram(rng: Generator) -> Replication:
    tokens = ["</s>", "<unk>", *"abcdef"]

    def draw(context: tuple[str, ...]) -> str:
        dishes, sizes = seating.setdefault(context, ([], []))
        d, c = discount[len(context)], concentration[len(context)]
        weights = np.array([*(size - d for size in sizes), c + d * len(sizes)])
        table = rng.choice(len(weights), p=weights / weights.sum())
        if table == len(sizes):
            dishes.append(draw(context[1:]) if context else tokens[rng.integers(len(tokens))])
            sizes.append(0)
        sizes[table] += 1
        return dishes[table]

    stream = ["?"]
    while stream[-1] != "</s>" or len(stream) < 60:  # selects on the data alone
        discount, concentration, stream = rng.beta(2, 2, 2), rng.lognormal(1, 1, 2), ["</s>"]
        seating: dict[tuple[str, ...], tuple[list[str], list[int]]] = {}
        while stream.count("</s>") <= 20 and len(stream) < 500:
            stream.append(draw((stream[-1],)))
    sequences = [part.split() for part in " ".join(stream).split("</s>")[1:-1]]
    return (
        lambda **options: hb.NGramModel(order=2, vocabulary=tokens, **options).fit(sequences),
        {"discount": hb.priors.Beta(2, 2), "concentration": hb.priors.LogNormal(1, 1)},
        lambda model: {
            f"{name} {order + 1}": (truth[order], _draws(model, name, order))
            for name, truth in (("discount", discount), ("concentration", concentration))
            for order in (0, 1)
        },
    )


def nested_regression(rng: Generator) -> Replication:
    station, x = np.repeat(np.arange(24), 6), _standardised(rng.normal(size=144))
    sigma = abs(rng.standard_t(3))
    scale = np.abs(rng.standard_t(3, (2, 2)))
    correlation = rng.uniform(-1, 1, 2)
    coef = rng.normal(0, 10, 2)
    lines = np.tile(coef, (24, 1))
    for tier, member in enumerate((np.arange(24) // 4, np.arange(24))):
        lines += (rng.multivariate_normal([0, 0], [[1, correlation[tier]], [correlation[tier], 1]], 24) * scale[tier])[
            member
        ]
    data = pd.DataFrame({"biome": station // 4, "station": station, "x": x})
    data["y"] = lines[station, 0] + lines[station, 1] * x + rng.normal(0, sigma, 144)
    return (
        lambda **options: hb.NestedRegression(**options).fit(
            data, response="y", features="x", group=["biome", "station"]
        ),
        {"unit": 1.0},
        lambda model: {
            "sigma": (sigma, _draws(model, "sigma")),
            "slope": (coef[1], _draws(model, "coef", 0)),
            "outer scale": (scale[0, 1], _draws(model, "scale", 0, 1)),
            "inner scale": (scale[1, 0], _draws(model, "scale", 1, 0)),
            "correlation": (correlation[1], _draws(model, "correlation", 1, 0)),
        },
    )


def _multilevel(family: str, rng: Generator) -> Replication:
    """Sixty clusters of two rows, nested in twelve groups with correlated slopes, and crossed with five more."""
    data = pd.DataFrame(
        {
            "x": _standardised(rng.normal(size=120)),
            "cluster": np.arange(120) // 2,
            "g": np.arange(120) // 10,
            "h": np.arange(120) % 5,
        }
    )
    coef, scale, correlation, noise = (
        rng.normal(0, 1, 2),
        np.abs(rng.normal(0, 0.8, 4)),
        rng.uniform(-1, 1),
        abs(rng.normal()),
    )
    lines = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 12)[data["g"]] * scale[:2]
    cluster, crossed = rng.normal(0, scale[2], 60), rng.normal(0, scale[3], 5)
    eta = (coef[1] + lines[:, 1]) * data["x"].to_numpy() + lines[:, 0] + cluster[data["cluster"]] + crossed[data["h"]]
    df, cuts = 1 + rng.gamma(2, 10), np.zeros(3)
    while (np.diff(cuts) <= 0).any():
        cuts = rng.normal([-1.5, 0, 1.5], 1)
    mean = np.exp(coef[0] + eta)
    data["y"] = {
        "normal": rng.normal(coef[0] + eta, noise),
        "student": coef[0] + eta + noise * rng.standard_t(df, 120),
        "binomial": rng.logistic(coef[0] + eta) > 0,
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.poisson(rng.gamma(noise**-2, mean * noise**2)),
        "ordinal": np.digitize(rng.logistic(eta), cuts),
    }[family]
    first = (
        {f"cut[{k}|{k + 1}]": priors.Normal(1.5 * (k - 1), 1) for k in range(3)}
        if family == "ordinal"
        else {"Intercept": priors.Normal(0, 1)}
    )
    matching = {"coef": first | {"x": priors.Normal(0, 1)}, "scale": priors.HalfNormal(0.8)}
    matching |= {"noise": priors.HalfNormal(1)} if family in ("normal", "student", "negative_binomial") else {}
    truths = {"sigma": noise, "df": df, "shape": noise**-2}

    def quantities(model: Any) -> dict[str, tuple[float, Any]]:
        drawn = model.to_arviz()["posterior"]
        return {
            "intercept or cut": (
                cuts[0] if family == "ordinal" else coef[0],
                drawn["coef"].sel(term=next(iter(first))),
            ),
            "slope": (coef[1], drawn["coef"].sel(term="x")),
            **{str(name): (truth, drawn["sd"].sel(effect=name)) for truth, name in zip(scale, drawn["effect"].values)},
            "correlation": (correlation, drawn["correlation"]),
            **{name: (truth, drawn[name]) for name, truth in truths.items() if name in drawn},
        }

    formula, levels = "y ~ x + (x | g) + (1 | cluster) + (1 | h)", range(4) if family == "ordinal" else None
    return (
        lambda **options: hb.MultilevelRegression(formula, family=family, levels=levels, **options).fit(data),
        matching,
        quantities,
    )


def grammar(rng: Generator) -> Replication:
    """Without recursion, so that every derivation ends. Most sentences have several parses."""
    rights = {
        "S": ["NP VP", "NP VP PP"],
        "VP": ["v", "v NP", "v NP PP"],
        "NP": ["N", "N PP", "name"],
        "PP": ["with N"],
        "N": ["cat", "dog", "name"],
    }
    weights = {left: dict(zip(own, rng.dirichlet(np.ones(len(own))))) for left, own in rights.items()}
    sentences = simulate.sentences(weights, int(3 * 30 ** rng.random()), rng)
    truths = [probability for own in weights.values() for probability in own.values()]

    def quantities(model: Any) -> dict[str, tuple[float, Any]]:
        drawn = model.to_arviz()["posterior"]["probability"]
        return {str(drawn["rule"].values[rule]): (truths[rule], drawn[:, :, rule]) for rule in (0, 2, 4, 6, 7, 9)}

    return lambda **options: hb.Grammar(simulate.rules_text(weights), **options).fit(sentences), {}, quantities


JOBS: dict[str, Callable[[Generator], Replication]] = {
    job.__name__: job
    for job in (rates, counts, kinds, tiers, structured, softmax_regression, neural, ngram, grammar, nested_regression)
}
JOBS |= {
    "nested_" * nested + kind: functools.partial(_one_value_per_group, kind, nested)
    for kind in ("events", "means")
    for nested in (False, True)
}
JOBS["softmax_regression_nuts"] = functools.partial(softmax_regression, method="nuts")
JOBS |= {f"multilevel_{family}": functools.partial(_multilevel, family) for family in FAMILIES}


def calibrate(name: str, replications: int, seed: int = 0, defaults: bool = True, **options: Any) -> pd.DataFrame:
    """A row of ranks per replication, and whether a fit with the default priors `passed` its diagnostics."""
    rows = []
    for replication in range(replications):
        rng = np.random.default_rng([seed, replication])
        fit, matching, quantities = JOBS[name](rng)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", hb.ConvergenceWarning)
            model, row = fit(random_state=rng, **matching, **options), {}
            for quantity, (truth, draws) in quantities(model).items():
                draws = np.ravel(draws)[np.linspace(0, np.size(draws) - 1, 99).astype(int)]
                row[quantity] = (draws < truth).sum() + rng.integers((draws == truth).sum() + 1)
            rows.append(row | {"passed": (fit(random_state=rng) if matching and defaults else model).diagnostics().ok})
    return pd.DataFrame(rows)


def uniformity(ranks: pd.DataFrame) -> pd.Series:
    """A chi-squared p-value for each quantity's ranks, in ten bins."""
    return ranks.drop(columns="passed").apply(
        lambda column: stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue
    )


def main() -> None:
    from matplotlib import pyplot

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(exist_ok=True)
    for name in args.only:
        ranks = calibrate(name, args.replications, args.seed)
        p_values = ", ".join(f"{quantity} {p:.3f}" for quantity, p in uniformity(ranks).items())
        print(f"{name}: {ranks['passed'].sum()} of {len(ranks)} default fits passed; p = {p_values}", flush=True)
        ranks.to_csv(args.output / f"calibration_{name}.csv", index=False)
        ranks.drop(columns="passed").hist(bins=np.arange(0, 101, 10), grid=False)
        pyplot.tight_layout()
        pyplot.savefig(args.output / f"calibration_{name}.png")


if __name__ == "__main__":
    main()
