"""The data for the plain twins of the models of one value per group."""

from dataclasses import asdict

from hbstan import priors
from hbstan.engine.plain import PlainProgram, no_twin, plain_program, whole_counts
from hbstan.pooling.groups.learning import GroupOptions
from hbstan.pooling.groups.observed import ObservedGroups


def plain_twin(groups: ObservedGroups, options: GroupOptions) -> PlainProgram:
    if not groups.is_flat or options.prior.prior is not None or options.method == "prior":
        no_twin('nested groups, covariates, risk adjustment, prior= or method="prior"')
    prior, (total, size) = options.resolved(groups), groups.statistics
    base_law = {"rates": priors.LogitStudentT, "events": priors.HalfStudentT, "means": priors.StudentT}[options.task]
    if not isinstance(prior.base, priors.Prior) or type(prior.base) is not base_law:
        no_twin(f"a base whose prior is not {base_law.__name__}")
    if not prior.on_spread or not isinstance(prior.law, priors.HalfStudentT):
        no_twin("a spread whose prior is not HalfStudentT")
    data = {f"base_{name}": value for name, value in asdict(prior.base).items()}
    data |= {"G": len(size), "spread_df": prior.law.df, "spread_scale": prior.law.scale}
    if options.task == "rates":
        return plain_program("hierarchical_beta", successes=whole_counts(total), trials=whole_counts(size), **data)
    if options.task == "events":
        return plain_program("hierarchical_poisson", events=whole_counts(total), exposure=size, **data)
    return plain_program("hierarchical_normal", estimate=total / size, se=size**-0.5, **data)
