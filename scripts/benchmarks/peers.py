"""The same models, with the same priors, as people write them in other tools.

Each sampler runs 4 chains of 1,000 draws after 1,000 of warm-up, and returns named draws of (chains, draws, ...).
"""

import logging
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=4")
Draws = dict[str, np.ndarray]


def by_nutpie(model: Any, names: list[str], **options: Any) -> Draws:
    import nutpie

    trace = nutpie.sample(
        nutpie.compile_pymc_model(model), chains=4, draws=1000, tune=1000, progress_bar=False, **options
    )
    return {name: trace.posterior[name].to_numpy() for name in names}


def by_numpyro(model: Any, names: list[str], chains: str = "parallel") -> Draws:
    import jax
    from numpyro.infer import MCMC, NUTS

    jax.config.update("jax_enable_x64", True)
    sampler = MCMC(
        NUTS(model), num_warmup=1000, num_samples=1000, num_chains=4, chain_method=chains, progress_bar=False
    )
    sampler.run(jax.random.key(np.random.default_rng().integers(2**31)))
    return {name: np.asarray(sampler.get_samples(group_by_chain=True)[name]) for name in names}


def nutpie_rates(data: pd.DataFrame, nested: bool = False, covariate: bool = False) -> Draws:
    import pymc as pm

    with pm.Model() as model:
        centre = pm.StudentT(
            "centre", nu=3, mu=0, sigma=5, initval=float(np.log(data["successes"].sum() / data["trials"].sum()))
        )
        base, names = pm.math.invlogit(centre), ["centre", "spread"]
        precision, mean = pm.HalfStudentT("spread", nu=3, sigma=1, shape=1 + nested) ** -2, base
        if nested:
            state = pd.factorize(data["state"])[0]
            mean = pm.Beta("state", precision[0] / (1 - base), precision[0] / base, shape=int(state.max()) + 1)[state]
            names.append("state")
        if covariate:
            x = ((data["x"] - data["x"].mean()) / data["x"].std()).to_numpy()
            mean = pm.math.invlogit(centre + pm.Normal("coef", 0, 2.5) * x)
            names.append("coef")
        shapes = {"alpha": precision[-1] / (1 - mean), "beta": precision[-1] / mean}
        pm.BetaBinomial("y", n=data["trials"].to_numpy(), **shapes, observed=data["successes"].to_numpy())
    return by_nutpie(model, names)


def numpyro_rates(data: pd.DataFrame) -> Draws:
    import jax
    import numpyro
    from numpyro import distributions as dist

    def model() -> None:
        base = jax.nn.sigmoid(numpyro.sample("centre", dist.StudentT(3, 0, 5)))
        spread = numpyro.sample("spread", dist.FoldedDistribution(dist.StudentT(3, 0, 1)))
        law = dist.BetaBinomial(1 / (spread**2 * (1 - base)), 1 / (spread**2 * base), data["trials"].to_numpy())
        numpyro.sample("y", law, obs=data["successes"].to_numpy())

    return by_numpyro(model, ["centre", "spread"])


def _typical_rate(events: np.ndarray, exposure: np.ndarray) -> float:
    return max((events.sum() + 0.5) / exposure.sum(), np.mean(events / exposure))


def nutpie_events(events: np.ndarray, exposure: np.ndarray) -> Draws:
    import pymc as pm

    with pm.Model() as model:
        base = pm.HalfStudentT("base", nu=3, sigma=5 * _typical_rate(events, exposure))
        spread = pm.HalfStudentT("spread", nu=3, sigma=1)
        pm.NegativeBinomial("y", mu=base * exposure, alpha=spread**-2, observed=events)
    return by_nutpie(model, ["base", "spread"])


def numpyro_events(events: np.ndarray, exposure: np.ndarray) -> Draws:
    import numpyro
    from numpyro import distributions as dist

    def model() -> None:
        base = numpyro.sample("base", dist.FoldedDistribution(dist.StudentT(3, 0, 5 * _typical_rate(events, exposure))))
        spread = numpyro.sample("spread", dist.FoldedDistribution(dist.StudentT(3, 0, 1)))
        numpyro.sample("y", dist.NegativeBinomial2(base * exposure, spread**-2), obs=events)

    return by_numpyro(model, ["base", "spread"])


def _unit(estimate: np.ndarray, se: np.ndarray) -> float:
    return float(np.sqrt(estimate.var() + np.median(se**2)))


def nutpie_means(estimate: np.ndarray, se: np.ndarray) -> Draws:
    import pymc as pm

    with pm.Model() as model:
        base = pm.StudentT("base", nu=3, mu=np.median(estimate), sigma=10 * _unit(estimate, se))
        scale = pm.HalfStudentT("scale", nu=3, sigma=3 * _unit(estimate, se))
        pm.Normal("y", base, pm.math.sqrt(scale**2 + se**2), observed=estimate)
    return by_nutpie(model, ["base", "scale"])


def numpyro_means(estimate: np.ndarray, se: np.ndarray) -> Draws:
    import numpyro
    from numpyro import distributions as dist

    def model() -> None:
        base = numpyro.sample("base", dist.StudentT(3, np.median(estimate), 10 * _unit(estimate, se)))
        scale = numpyro.sample("scale", dist.FoldedDistribution(dist.StudentT(3, 0, 3 * _unit(estimate, se))))
        numpyro.sample("y", dist.Normal(base, (scale**2 + se**2) ** 0.5), obs=estimate)

    return by_numpyro(model, ["base", "scale"])


def nutpie_counts(*tables: np.ndarray, exponential: bool = False, uniform: bool = False) -> Draws:
    """With an `exponential` prior on each table's concentration, or a `uniform` base, where hbstan's model has one."""
    import pymc as pm

    with pm.Model() as model:
        for table, counts in enumerate(tables):
            ones = np.ones(counts.shape[1])
            base = ones / len(ones) if uniform else pm.Dirichlet(f"base{table}", ones)
            if exponential:
                concentration = pm.Exponential(f"concentration{table}", 1)
            else:
                concentration = 1 / (pm.HalfStudentT(f"spread{table}", nu=3, sigma=1) ** 2 * (base * (1 - base)).mean())
            pm.DirichletMultinomial(f"y{table}", n=counts.sum(axis=1), a=concentration * base, observed=counts)
    return by_nutpie(model, [variable.name for variable in model.free_RVs])


def numpyro_counts(counts: np.ndarray, chains: str = "parallel") -> Draws:
    import numpyro
    from numpyro import distributions as dist

    def model() -> None:
        base = numpyro.sample("base", dist.Dirichlet(np.ones(counts.shape[1])))
        spread = numpyro.sample("spread", dist.FoldedDistribution(dist.StudentT(3, 0, 1)))
        shapes = base / (spread**2 * (base * (1 - base)).mean())
        numpyro.sample("y", dist.DirichletMultinomial(shapes, counts.sum(axis=1)), obs=counts)

    return by_numpyro(model, ["base", "spread"], chains)


def nutpie_softmax(x: np.ndarray, y: np.ndarray, low_rank: bool = True) -> Draws:
    import pymc as pm

    with pm.Model() as model:
        intercept = pm.ZeroSumNormal("intercept", sigma=100, shape=int(y.max()) + 1)
        coef = pm.ZeroSumNormal("coef", sigma=1, shape=(x.shape[1], int(y.max()) + 1))
        pm.Categorical("y", logit_p=intercept + x @ coef, observed=y)
    return by_nutpie(model, ["intercept", "coef"], adaptation="low_rank" if low_rank else "diag")


def numpyro_softmax(x: np.ndarray, y: np.ndarray, chains: str = "parallel") -> Draws:
    import numpyro
    from numpyro import distributions as dist

    def model() -> None:
        intercept = numpyro.sample("intercept", dist.ZeroSumNormal(100.0, (int(y.max()) + 1,)))
        coef = numpyro.sample("coef", dist.ZeroSumNormal(1.0, (int(y.max()) + 1,)).expand([x.shape[1]]))
        numpyro.sample("y", dist.Categorical(logits=intercept + x @ coef), obs=y)

    return by_numpyro(model, ["intercept", "coef"], chains)


def bambi_softmax(x: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
    """The model and its trace, with Bambi's own priors and a baseline class."""
    data = pd.DataFrame(x).add_prefix("x")
    return _bambi(f"y ~ {' + '.join(data)}", data.assign(y=pd.Categorical(y)), family="categorical")


def bambi_flux(data: pd.DataFrame) -> tuple[Any, Any]:
    """With Bambi's own priors, under which intercepts and slopes are uncorrelated."""
    return _bambi("log_flux ~ log_depth + (log_depth | biome) + (log_depth | station)", bambi_labels(data))


def bambi_labels(data: pd.DataFrame) -> pd.DataFrame:
    return data.astype({"biome": str, "station": str})


def bambi_draws(fit: Callable[..., tuple[Any, Any]], *data: Any) -> Draws:
    """Of what hbstan samples too, which leaves out the groups' own effects."""
    variables = fit(*data)[1].posterior.data_vars
    return {name: values.to_numpy() for name, values in variables.items() if "|" not in name or "sigma" in name}


def _bambi(formula: str, data: pd.DataFrame, **options: Any) -> tuple[Any, Any]:
    import bambi

    for name in ("bambi", "pymc"):
        logging.getLogger(name).setLevel(logging.ERROR)
    model = bambi.Model(formula, data, **options)
    return model, model.fit(inference_method="nutpie", chains=4, draws=1000, tune=1000, progressbar=False)


def nltk_trigrams(text: Iterable[list[str]], min_count: int = 1) -> Any:
    from nltk.lm import KneserNeyInterpolated, Vocabulary
    from nltk.lm.preprocessing import padded_everygram_pipeline

    grams, words = padded_everygram_pipeline(3, list(text))
    model = KneserNeyInterpolated(3, discount=0.85, vocabulary=Vocabulary(words, unk_cutoff=min_count))
    model.fit(grams)
    return model


def nltk_perplexity(model: Any, text: Iterable[list[str]]) -> float:
    padded = (["<s>", "<s>", *sentence, "</s>"] for sentence in text)
    return model.perplexity([gram for words in padded for gram in zip(words, words[1:], words[2:])])
