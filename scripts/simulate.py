"""Simulated tables for the case studies, the benchmarks and the tests."""

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.special import expit, logit


def rates(groups: int, seed: int, most_trials: int = 200) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    trials, rate = rng.integers(5, most_trials, groups), rng.beta(3, 17, groups)
    return pd.DataFrame(
        {"group": np.arange(groups), "successes": rng.binomial(trials, rate), "trials": trials, "rate": rate}
    )


def nested_rates(states: int, counties: int, seed: int, slope: float = 0.0) -> pd.DataFrame:
    """`counties` in each state. `slope` is the effect of the covariate `x` on the logit."""
    rng = np.random.default_rng(seed)
    state, x = np.repeat(np.arange(states), counties), rng.normal(size=states * counties)
    state_rate = rng.beta(8, 32, states)[state]
    mean = expit(np.log(state_rate / (1 - state_rate)) + slope * x)
    rate, trials = rng.beta(30 * mean, 30 * (1 - mean)), rng.integers(5, 200, len(state))
    columns = {"state": state, "county": np.arange(len(state)), "x": x, "successes": rng.binomial(trials, rate)}
    return pd.DataFrame(columns | {"trials": trials, "rate": rate, "state_rate": state_rate})


def hospitals(groups: int, seed: int, risks: tuple[float, ...], spread: float) -> pd.DataFrame:
    """At each risk in turn, with log odds ratios whose sd is `spread` whatever the risk."""
    rng = np.random.default_rng(seed)
    risk, cases, odds_ratio = (
        np.resize(risks, groups),
        rng.integers(200, 1000, groups),
        rng.lognormal(0, spread, groups),
    )
    rate = expit(logit(risk) + np.log(odds_ratio))
    columns = {"hospital": np.arange(groups), "deaths": rng.binomial(cases, rate), "cases": cases}
    return pd.DataFrame(columns | {"expected": risk * cases, "risk": risk, "odds_ratio": odds_ratio, "rate": rate})


def events(groups: int, seed: int) -> pd.DataFrame:
    """Every exposure is distinct."""
    rng = np.random.default_rng(seed)
    exposure, rate = rng.lognormal(5, 1, groups), rng.gamma(5, 0.01, groups)
    columns = {"group": np.arange(groups), "events": rng.poisson(exposure * rate), "exposure": exposure}
    return pd.DataFrame(columns | {"rate": rate})


def estimates(groups: int, seed: int) -> pd.DataFrame:
    """Every standard error is distinct."""
    rng = np.random.default_rng(seed)
    se, value = rng.lognormal(-1, 0.6, groups), rng.normal(2, 0.5, groups)
    return pd.DataFrame({"group": np.arange(groups), "estimate": rng.normal(value, se), "se": se, "value": value})


def experiments(tests: int, seed: int) -> pd.DataFrame:
    """Two arms each, with varied baselines, and lifts whose mean and sd are both 3%."""
    rng = np.random.default_rng(seed)
    log_lift = np.column_stack([np.zeros(tests), rng.normal(0.03, 0.03, tests)])
    rate, views = rng.uniform(0.01, 0.1, (tests, 1)) * np.exp(log_lift), rng.integers(4000, 60_000, tests).repeat(2)
    columns = {"test": np.arange(tests).repeat(2), "arm": ["control", "variant"] * tests, "views": views}
    return pd.DataFrame(columns | {"clicks": rng.binomial(views, rate.ravel()), "true_log_lift": log_lift.ravel()})


def bags(groups: int, levels: int, seed: int, kinds: int = 1, size: int = 100) -> tuple[np.ndarray, np.ndarray]:
    """Counts, and each group's kind."""
    rng = np.random.default_rng(seed)
    kind, bases = rng.integers(kinds, size=groups), rng.dirichlet(np.full(levels, 2.0), kinds)
    shares = rng.gamma(20 * bases[kind]) + 1e-300
    return rng.multinomial(
        rng.integers(size // 2, 3 * size // 2, groups), shares / shares.sum(axis=1, keepdims=True)
    ), kind


def categories(
    rows: int, features: int, seed: int, classes: int = 4, levels: int = 8, evenness: float = 3.0
) -> tuple[pd.DataFrame, pd.Series]:
    """Text features that are independent given the class."""
    rng = np.random.default_rng(seed)
    label = rng.integers(classes, size=rows)
    names = pd.Index([f"level {level}" for level in range(levels)])
    columns = {}
    for feature in range(features):
        edges = rng.dirichlet(np.full(levels, evenness), classes).cumsum(axis=1)
        columns[f"f{feature}"] = names[(rng.random((rows, 1)) > edges[label, :-1]).sum(axis=1)]
    return pd.DataFrame(columns), pd.Series(label, name="class").map("class {}".format)


def softmax(rows: int, features: int, classes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Standardised features whose neighbours have correlation 0.7."""
    rng = np.random.default_rng(seed)
    correlation = 0.7 ** np.abs(np.subtract.outer(np.arange(features), np.arange(features)))
    x = rng.standard_normal((rows, features)) @ np.linalg.cholesky(correlation).T
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    coef = rng.normal(0, min(0.5, 2.2 / np.sqrt(features)), (features, classes))
    return x, (x @ coef + rng.gumbel(size=(rows, classes))).argmax(axis=1)


def documents(rows: int, words: int, classes: int, seed: int) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Counts of 20 words each, with Zipf's frequencies; the classes; and their true probabilities."""
    rng, frequency = np.random.default_rng(seed), 1 / (10 + np.arange(words))
    cells = np.arange(rows).repeat(20), rng.choice(words, rows * 20, p=frequency / frequency.sum())
    counts = sparse.csr_array((np.ones(rows * 20), cells), (rows, words))
    logits = counts @ rng.normal(0, 0.7, (words, classes))
    return counts, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), special.softmax(logits, axis=1)


def flux(stations: int, biomes: int, seed: int) -> pd.DataFrame:
    """Carbon-flux profiles, log flux falling with log depth, in unbalanced biomes and stations."""
    rng = np.random.default_rng(seed)
    biome = np.sort(
        np.append(np.arange(biomes), rng.choice(biomes, stations - biomes, p=rng.dirichlet(np.full(biomes, 1.5))))
    )
    lines = [4.0, -0.8] + rng.multivariate_normal([0, 0], [[0.25, -0.02], [-0.02, 0.03]], biomes)[biome]
    lines += rng.multivariate_normal([0, 0], [[0.36, -0.04], [-0.04, 0.05]], stations)
    station = np.repeat(np.arange(stations), 2 + rng.geometric(1 / 12, stations))
    log_depth = np.log(rng.uniform(1, 40, len(station))).round(3)
    log_flux = (lines[station, 0] + lines[station, 1] * log_depth + rng.normal(0, 0.6, len(station))).round(3)
    columns = {"biome": biome[station] + 1, "station": station + 1, "log_depth": log_depth, "log_flux": log_flux}
    return pd.DataFrame(columns | {"true_slope": lines[station, 1].round(3)})


def objects(categories: int, each: int, features: int, coherence: float, seed: int) -> pd.DataFrame:
    """Objects with ten-valued features. The first half take their category's value with probability `coherence`."""
    rng = np.random.default_rng(seed)
    category = np.repeat(np.arange(categories), each)
    values = rng.integers(10, size=(len(category), features))
    for feature in range(features // 2):
        typical = np.resize(rng.permutation(10), categories)[category]
        values[:, feature] = np.where(rng.random(len(category)) < coherence, typical, values[:, feature])
    return pd.DataFrame(values, columns=[f"f{feature}" for feature in range(features)]).assign(category=category)


def crossed(rows: int, levels: int, seed: int) -> pd.DataFrame:
    """Users rating items, with `levels` of each, of unequal popularity."""
    rng = np.random.default_rng(seed)
    user, item = (rng.choice(levels, rows, p=rng.dirichlet(np.full(levels, 2))) for _ in range(2))
    x = rng.normal(size=(rows, 3)).round(3)
    eta = x @ [0.5, -0.2, 0.1] + rng.normal(0, 0.8, levels)[user] + rng.normal(0, 0.5, levels)[item]
    outcomes = {"rating": rng.normal(eta).round(3), "liked": rng.logistic(eta) > 0}
    return pd.DataFrame(x).add_prefix("x").assign(user=user, item=item, **outcomes)


# For each non-terminal, the right side of each rule and its weight. Any other symbol is a terminal.
type Weights = dict[str, dict[str, float]]

# Invented weights for speech to a child, in parts of speech: int is an interjection, part a participle, and comp a
# word such as "who" or "that".
CHILD_DIRECTED: Weights = {
    "S": {
        "NP IP": 30,
        "aux NP Pred": 16,
        "wh aux NP": 8,
        "wh aux NP Pred": 6,
        "VP": 12,
        "NP": 8,
        "PP": 2,
        "int": 12,
        "int S": 6,
    },
    "IP": {"VP": 45, "aux Pred": 55},
    "Pred": {"adj": 25, "part": 15, "part NP": 10, "PP": 10, "NP": 15, "VP": 25},
    "VP": {"v": 30, "v NP": 42, "v PP": 12, "v NP PP": 7, "v to VP": 6, "v comp NP IP": 3},
    "NP": {"pro": 50, "prop": 8, "det N": 28, "N": 6, "det N PP": 4, "det N Rel": 4},
    "N": {"n": 85, "adj N": 15},
    "Rel": {"comp IP": 70, "comp NP v": 30},
    "PP": {"prep NP": 1},
}
# The Reber grammar, a finite-state language that is common in experiments on learning.
REBER: Weights = {
    "Start": {"t A": 1, "p B": 1},
    "A": {"s A": 1, "x C": 1},
    "B": {"t B": 1, "v D": 1},
    "C": {"x B": 1, "s": 1},
    "D": {"p C": 1, "v": 1},
}


def rules_text(weights: Weights) -> str:
    """In NLTK's syntax, without the weights."""

    def written(right: str) -> str:
        return " ".join(symbol if symbol in weights else repr(symbol) for symbol in right.split())

    return "\n".join(f"{left} -> {' | '.join(map(written, rights))}" for left, rights in weights.items())


def sentences(weights: Weights, n: int, seed: int | np.random.Generator) -> list[list[str]]:
    """From the first non-terminal. The weights must make every derivation end."""
    rng = np.random.default_rng(seed)
    rights = {left: [right.split() for right in own] for left, own in weights.items()}
    cumulative = {left: np.cumsum(list(own.values())) for left, own in weights.items()}

    def derived() -> list[str]:
        stack, tokens = [next(iter(weights))], []
        while stack:
            if (symbol := stack.pop()) in weights:
                chosen = cumulative[symbol].searchsorted(rng.random() * cumulative[symbol][-1])
                stack += reversed(rights[symbol][chosen])
            else:
                tokens.append(symbol)
        return tokens

    return [derived() for _ in range(n)]
