"""Choose the route by which a population is learnt, and take it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from hbstan.arrays import Array
from hbstan.errors import DataError, OptionError, check_between, check_choice, option
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Settings, first_to_pass
from hbstan.pooling import conflicts
from hbstan.pooling.beta import BETA
from hbstan.pooling.dirichlet.hyperparameters import fit_hyperparameters, from_a_fixed_prior, from_the_prior
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.groups import direct, empirical, nuts, prior
from hbstan.pooling.groups.draws import GroupDraws, Watch, prior_draws
from hbstan.pooling.groups.observed import ObservedGroups
from hbstan.pooling.groups.prior import GroupPrior
from hbstan.pooling.groups.problem import Problem, Structure
from hbstan.priors import described
from hbstan.tables.labels import label_texts
from hbstan.tables.schema import Task

MOST_OUTER_GROUPS = 20_000
MOST_GROUPS_WITH_COVARIATES = 500_000
_PRIORS = {"rates": prior.of_rates, "events": prior.of_events, "means": prior.of_means}


@dataclass(frozen=True)
class GroupOptions:
    task: Task
    prior: CountPrior
    coef_scale: Any
    method: str

    def resolved(self, groups: ObservedGroups) -> GroupPrior:
        """Defaults that follow the data follow the earliest, so that a fitted prior stays what it was."""
        earliest = [groups, *(past.groups for past in self.prior.past_fits())][-1]
        return _PRIORS[self.task](self.prior, *earliest.statistics)

    def in_words(self, groups: ObservedGroups | None) -> dict[str, str]:
        """Before a fit, a default that follows the data is not known yet."""
        words, unit = self.prior.in_words(), 1.0
        if groups is not None and self.task != "rates" and "base" in words:
            resolved = self.resolved(groups)
            words["base"], unit = described(resolved.base), resolved.unit
            if self.task == "means" and resolved.law is not None:
                words["concentration"] = described(resolved.law)
        if self.task == "means" and "concentration" in words:
            words["scale"] = words.pop("concentration")
        if groups is not None and groups.columns.covariates:
            words["coef"] = f"Normal(0, {self.coef_scale * unit:g}), standardised"
        return words


def learn(
    groups: ObservedGroups, options: GroupOptions, settings: Settings, without: Array | None = None
) -> tuple[GroupDraws, Run]:
    """`without` marks groups whose data are not used."""
    check_choice("method", options.method, ("auto", "nuts", "empirical_bayes", "prior"))
    problem = problem_of(groups, options, without)
    is_fixed = (
        not problem.prior.learns_base
        and not problem.prior.learns_concentration
        and options.prior.stated().prior is None
    )
    _check_structure(groups, options, is_fixed)
    if groups.family is BETA and groups.is_flat:
        draws, run = _flat_rates(problem, options, settings)
    elif is_fixed:
        draws, run = prior_draws(problem, Settings(1, 1, settings.seed)), from_a_fixed_prior()
    elif not len(problem):
        draws, run = prior_draws(problem, settings), from_the_prior()
    elif options.method == "empirical_bayes":
        draws, run = empirical.maximise(problem)
    else:
        attempts = _attempts(problem, options.method, partial(_watched, groups, problem.prior), settings)
        draws, run = first_to_pass(attempts, settings.can_pass())
    if run.diagnostics.method == "empirical_bayes":
        run = run.with_problems(empirical.overconfidence(problem, draws))
    if (is_fixed or options.prior.past_fits()) and without is None and options.method != "prior":
        run = run.with_problems(conflicts.overruled(groups.values(draws)))
    return draws, run


class NeedsStan(Exception):
    """This population cannot be learnt again in NumPy."""


def learn_without_stan(
    groups: ObservedGroups, options: GroupOptions, settings: Settings, without: Array
) -> tuple[GroupDraws, Run]:
    """As `learn`, for a report, which a loaded model must be able to write with no CmdStan."""
    if options.method == "empirical_bayes":
        return learn(groups, options, settings, without)
    problem = problem_of(groups, options, without)
    if len(problem) and direct.suits(problem):
        found = direct.sample(problem, partial(_watched, groups, problem.prior), settings)
        if found and found[1].diagnostics.ok:
            return found
    raise NeedsStan


def problem_of(groups: ObservedGroups, options: GroupOptions, without: Array | None = None) -> Problem:
    """The groups that have data. Learning from a fitted prior's groups too is exactly that prior."""
    resolved, past = options.resolved(groups), [each for each in options.prior.past_fits() if each.uses_outcomes]
    total, size = map(np.concatenate, zip(groups.statistics, *(each.groups.statistics for each in past)))
    is_used = size > 0
    if options.method == "prior":
        is_used[: len(groups.table)] = False
    elif without is not None:
        is_used[: len(groups.table)] &= ~without
    coef_sd = check_between("scale" if groups.family.is_count else "coef_scale", options.coef_scale) * resolved.unit
    problem = Problem(resolved, coef_sd, Structure.flat(len(size)) if past else groups.structure, total, size)
    return problem if is_used.all() else problem.taken(is_used)


def _check_structure(groups: ObservedGroups, options: GroupOptions, is_fixed: bool) -> None:
    if all(each.is_flat for each in [groups, *(past.groups for past in options.prior.past_fits())]):
        return
    if options.method == "empirical_bayes" or options.prior.prior is not None or is_fixed:
        raise OptionError(
            "Nested groups, covariates and risk adjustment need a population that is sampled from these groups alone: "
            f"leave out a fixed prior, {option('prior')} and empirical Bayes. Nor can such a model be a prior."
        )
    outer = groups.structure.tier_starts[-1] - 1
    if outer > MOST_OUTER_GROUPS or (groups.structure.has_shifts and len(groups.table) > MOST_GROUPS_WITH_COVARIATES):
        raise DataError(
            f"There are {outer:,} outer groups and {len(groups.table):,} groups. The limits are "
            f"{MOST_OUTER_GROUPS:,} and, with covariates or risk adjustment, {MOST_GROUPS_WITH_COVARIATES:,}."
        )


def _flat_rates(problem: Problem, options: GroupOptions, settings: Settings) -> tuple[GroupDraws, Run]:
    """These are bags with two levels, whose counts pool into a few nodes."""
    outcomes = sparse.csr_array(np.column_stack([problem.total, problem.size - problem.total]))
    method = "empirical_bayes" if options.method == "empirical_bayes" else "nuts"
    hyperprior, names = options.prior.over([prior.RATE_LEVELS]), ["base", "1 - base", "concentration"]
    drawn, run = fit_hyperparameters(outcomes, hyperprior, method, settings, names)
    logits = drawn.log_base[:, :1] - drawn.log_base[:, 1:]
    return GroupDraws(logits, logits[:, :0], drawn.log_concentration), run


def _attempts(problem: Problem, method: str, watch: Watch, settings: Settings) -> Iterator[tuple[GroupDraws, Run]]:
    if method != "nuts" and direct.suits(problem) and (found := direct.sample(problem, watch, settings)):
        yield found
    yield nuts.sample(problem, watch, settings)


def _watched(groups: ObservedGroups, resolved: GroupPrior, draws: GroupDraws) -> tuple[Sequence[str], Array]:
    terms, contrasts = groups.covariates.contrasts(draws.coef)
    outer = [f"{groups.family.noun}[{text}]" for _, members in groups.tiers for text in label_texts(members)]
    name = "concentration" if groups.family.is_count else "scale"
    spreads = [f"{name}[{tier}]" for tier in groups.columns.group] if groups.tiers else [name]
    names = np.array(["base", *outer, *(f"coef[{term}]" for term in terms), *spreads], dtype=object)
    is_learnt = np.concatenate(
        [
            [resolved.learns_base],
            np.ones(len(outer), bool),
            contrasts.any(axis=0),
            [resolved.learns_concentration] * len(spreads),
        ]
    )
    return names[is_learnt].tolist(), np.hstack([draws.linked, contrasts, draws.log_concentration])[:, is_learnt]
