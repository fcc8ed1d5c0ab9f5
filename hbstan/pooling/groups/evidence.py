"""The marginal likelihood of groups' rates, events or means."""

import numpy as np

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.mcmc.evidence import Evidence, bridged, no_evidence, with_fixed
from hbstan.pooling.dirichlet.evidence import check_has_constant
from hbstan.pooling.groups.fit import GroupsFit
from hbstan.pooling.groups.learning import GroupOptions, problem_of


def of_groups(fit: GroupsFit, options: GroupOptions) -> Evidence:
    _check_defined(fit, options)
    problem, draws = problem_of(fit.groups, options), fit.draws
    prior, terms = problem.prior, draws.coef.shape[1]
    is_learnt = np.repeat([prior.learns_base, True, prior.learns_concentration], [1, terms, 1])
    points = np.hstack([draws.linked, draws.coef, draws.log_concentration])

    def log_density(learnt: Array) -> Array:
        every = with_fixed(learnt, is_learnt, points[0])
        coef, log_concentration = every[:, :-1], every[:, -1]
        log_precision = log_concentration + problem.family.log_unit_variance(coef[:, 0])
        density = problem.log_coef_density(coef) + problem.log_likelihood(coef, log_precision)
        if prior.law is None:
            return density
        return density + (
            prior.log_free_density(log_precision) if prior.on_spread else prior.law.log_density(log_concentration)
        )

    return bridged(points[:, is_learnt], log_density, fit.settings, most=budgets.EVIDENCE_DRAWS.count_for(len(problem)))


def _check_defined(fit: GroupsFit, options: GroupOptions) -> None:
    groups, stated = fit.groups, options.prior
    check_has_constant(stated)
    if groups.tiers:
        no_evidence("it is not worked out for nested groups")
    if not (groups.is_flat or fit.draws.shares_spread):
        no_evidence("this model was saved with another form of population. Fit it again")
    if options.task == "means" and groups.columns.covariates:
        no_evidence("the prior on covariates' effects is scaled by the estimates themselves")
    unstated = {"base": stated.base is None and options.task != "rates"}
    unstated["scale"] = stated.concentration is None and options.task == "means"
    if stated.pseudocounts is None and any(unstated.values()):
        names = " and ".join(f"{name}=" for name, is_unstated in unstated.items() if is_unstated)
        no_evidence(f"the default prior is set from these same data. Give {names} from what you knew before")
