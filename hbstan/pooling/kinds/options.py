"""The options of the models whose groups may come in kinds, and which of them go together."""

from dataclasses import dataclass, replace
from typing import Any

from hbstan.errors import DataError, OptionError, check_between, check_whole, option
from hbstan.pooling.dirichlet.hyperprior import Hyperprior
from hbstan.pooling.dirichlet.options import CountPrior
from hbstan.pooling.kinds.partition_prior import PartitionPrior
from hbstan.tables.tally import Tally

MOST_GROUPS_FOR_KINDS = 50_000


@dataclass(frozen=True)
class KindOptions:
    prior: CountPrior
    levels: Any
    kinds: Any
    kind_concentration: Any
    method: str
    category_concentration: Any = None
    attention: Any = None

    def for_features(self, features: list[Any]) -> KindOptions:
        return replace(self, prior=replace(self.prior, features=features))

    def in_words(self) -> dict[str, str]:
        if self.kinds == 1:
            return self.prior.in_words()
        process = f"Chinese restaurant process ({self.kind_concentration})"
        kinds = process if self.kinds == "learn" else f"{self.kinds}, with uniform Dirichlet weights"
        return self.prior.in_words() | {"kinds": kinds}


def partition_prior_of(
    options: KindOptions, prior: Hyperprior, known_kinds: Tally | None, groups: int
) -> PartitionPrior:
    limit = None if options.kinds == "learn" else check_whole('kinds, unless it is "learn",', options.kinds)
    if known_kinds is not None:
        raise OptionError(f"Kinds are either learnt or known, so {option('kinds')} cannot go with {option('kind')}.")
    check_can_have_kinds(prior, groups)
    return PartitionPrior(check_between("kind_concentration", options.kind_concentration, 0, 100), limit)


def refuse_fitted_prior(prior: CountPrior) -> None:
    if prior.past_fits():
        raise OptionError("A fitted model can be the prior only when there is one kind.")


def check_can_have_kinds(prior: Hyperprior, groups: int) -> None:
    if prior.is_fixed or prior.conjugate:
        raise OptionError(
            f"Each kind learns a base or a concentration, so {option('kinds')} cannot go with "
            f"{option('pseudocounts')}, or with a joint or fitted prior."
        )
    if groups > MOST_GROUPS_FOR_KINDS:
        raise DataError(f"Kinds can be learnt for {MOST_GROUPS_FOR_KINDS:,} groups, not {groups:,}.")
