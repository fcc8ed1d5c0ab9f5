"""Sample until what is reported has converged, and check that no prior overrules the data."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hbstan import budgets, priors
from hbstan.arrays import Array, evenly
from hbstan.mcmc.diagnostics import FOR_PREDICTIONS, Diagnostics, diagnose
from hbstan.mcmc.draws import Run, Variable
from hbstan.mcmc.sampling import Settings, first_to_pass
from hbstan.regression import conflicts
from hbstan.regression.multilevel.design import FormulaDesign
from hbstan.regression.multilevel.sampler import Linearised, Sampler
from hbstan.regression.multilevel.specification import MultilevelDraws, Specification
from hbstan.tables.labels import label_texts

_AIMED_ESS = 1000
# On a log or logit scale. A group of all zeros has a slope but hardly any curvature, so would seem infinitely far off.
_LONGEST_STEP = 3


def sample_posterior(specification: Specification, settings: Settings) -> tuple[MultilevelDraws, Run]:
    sampler = Sampler(specification.problem, settings)
    most_thinning = budgets.MULTILEVEL_THINNING.count_for(len(specification.problem.x) * settings.total)

    def attempts() -> Iterator[tuple[MultilevelDraws, Run]]:
        thin = 1
        while True:
            drawn = sampler.another_round(thin)
            draws = specification.in_user_units(drawn)
            diagnostics, overruled = (
                _diagnosed(specification, draws, settings.chains),
                _conflicts(specification, sampler.linearised, draws),
            )
            notes = [f"One sweep in {thin} was kept."] * (thin > 1)
            yield (
                draws,
                Run(
                    replace(diagnostics, problems=overruled + diagnostics.problems, notes=notes),
                    {"lp": drawn.log_likelihood},
                ),
            )
            if overruled or thin >= most_thinning:
                return
            shortfall = _AIMED_ESS / max(diagnostics.table["ess_bulk"].fillna(0).min(), 1)
            thin = min(math.ceil(thin * np.clip(shortfall, 2, 12)), most_thinning)

    return first_to_pass(attempts(), settings.can_pass())


def population_variables(design: FormulaDesign, draws: MultilevelDraws) -> dict[str, Variable]:
    sds: dict[str, Array] = {}
    correlations = {}
    for term, root in zip(design.varying, draws.root):
        names, sd = term.columns.names, np.linalg.norm(root, axis=2)
        sds |= {f"{name} | {term.name}": values for name, values in zip(names, sd.T)}
        for first, second in itertools.combinations(range(len(names) * term.correlated), 2):
            covariance = (root[:, first] * root[:, second]).sum(axis=1)
            correlations[f"{names[first]}, {names[second]} | {term.name}"] = covariance / (sd[:, first] * sd[:, second])
    variables = {
        name: Variable(np.column_stack(list(values.values())), {dim: list(values)})
        for name, dim, values in (("sd", "effect", sds), ("correlation", "pair", correlations))
        if values
    }
    return variables | {name: Variable(values) for name, values in draws.noise.items()}


def _diagnosed(specification: Specification, draws: MultilevelDraws, chains: int) -> Diagnostics:
    """Everything in `summary` and `population` that is not fixed, and a sample of the groups' effects."""
    design = specification.design
    variables = {"coef": Variable(draws.coef, {"term": specification.names})} | population_variables(design, draws)
    names = np.array([label for name, each in variables.items() for label in each.names(name)], dtype=object)
    values = np.column_stack([each.values for each in variables.values()])
    fixed = {
        f"sd[{name} | {term.name}]"
        for term, prior in zip(design.varying, specification.scale_priors)
        for name in term.columns.names
        if not isinstance(prior, priors.Prior)
    }
    fixed |= set() if isinstance(specification.noise_priors[0], priors.Prior) else {"sigma", "shape"}
    watched = [name not in fixed for name in names]
    diagnostics = diagnose("gibbs", names[watched].tolist(), values[:, watched].reshape(chains, -1, sum(watched)))
    problems = list(diagnostics.problems)
    for term, effects in zip(design.varying, draws.effects):
        chosen = evenly(len(effects), budgets.MONITORED_EFFECTS // len(design.varying) // effects.shape[1] + 1)
        cells = [
            f"effect[{name} | {term.name} {text}]"
            for text in label_texts(term.labels[chosen])
            for name in term.columns.names
        ]
        by_chain = effects[chosen].reshape(len(cells), chains, -1).transpose(1, 2, 0)
        problems += diagnose("gibbs", cells, by_chain, limits=FOR_PREDICTIONS).problems * (not problems)
    return replace(diagnostics, problems=problems)


def _conflicts(specification: Specification, linearised: Linearised, draws: MultilevelDraws) -> list[str]:
    problem, prior, approximation, typical = (
        specification.problem,
        specification.coefficient_prior,
        linearised.approximation,
        linearised.typical,
    )
    gaps = (problem.gap_base + problem.gap @ typical.coef).clip(1e-9, 50)
    slope = linearised.score @ approximation.moved_x - typical.effects @ approximation.prior @ approximation.following
    slope += problem.gap_count / np.expm1(gaps) @ problem.gap
    covariance = np.linalg.inv(approximation.coef_information + 1e-6 * np.eye(len(slope)))
    estimate = prior.mean + prior.root @ (typical.coef + covariance @ slope)
    variance, prior_variance = (prior.root @ covariance * prior.root).sum(axis=1), (prior.root**2).sum(axis=1)
    problems = conflicts.of_coefficients(
        specification.names, estimate, variance, prior.mean, prior_variance, draws.coef
    )
    for position, sign in specification.signs.items():
        problems += conflicts.of_sign(
            specification.names[position], sign * estimate[position] / variance[position] ** 0.5
        )
    for column, (block, z) in enumerate(problem.columns):
        information = np.bincount(block.codes, approximation.weights * z * z, block.levels) / problem.unit**2
        own = typical.effects[problem.effects_of(slice(column, column + 1))] * problem.unit
        score = np.bincount(block.codes, linearised.score * z, block.levels) / problem.unit
        if not specification.family.has_units:
            information = np.maximum(information, np.abs(score) / _LONGEST_STEP)
        pull = score + information * own
        name, scale = (
            f"the sd of {specification.design.varying[block.term].name}",
            np.linalg.norm(typical.root[column]) * problem.unit,
        )
        problems += conflicts.of_scale(
            name, block.prior, float(scale), functools.partial(_scale_likelihood, information, pull)
        )
    if specification.options.family == "normal" and "sigma" in draws.noise:
        sigma, rows = float(np.median(draws.noise["sigma"])), problem.likelihood.n.sum()
        residual = problem.likelihood.y - problem.predictor(typical.coef, typical.effects)
        squares = problem.likelihood.n @ residual**2 * problem.unit**2
        problems += conflicts.of_scale(
            "sigma", specification.noise_priors[0], sigma, lambda grid: -rows * np.log(grid) - squares / (2 * grid**2)
        )
    return problems


def _scale_likelihood(information: Array, pull: Array, scales: Array) -> Array:
    """With a column's effects integrated out, and all else held."""
    some, variance = evenly(len(pull), budgets.GROUPS_FOR_A_START), scales[:, None] ** 2
    widening = 1 + information[some] * variance
    return (pull[some] ** 2 * variance / widening - np.log(widening)).mean(axis=1) * len(pull) / 2
