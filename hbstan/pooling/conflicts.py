"""Whether a prior that was given, and not learnt from these groups, overrules any of them."""

import numpy as np

from hbstan import budgets
from hbstan.pooling.posterior import GroupPosterior
from hbstan.tables.frames import plain

_FALSE_ALARMS = 0.001  # at most, of the fits whose prior is right
_EXAMINED = 20


def overruled(groups: GroupPosterior) -> list[str]:
    """A problem, if some group's posterior could not have produced its own data."""
    groups = groups.taken(groups.size > 0)
    if not len(groups):
        return []
    mean = groups.thinned(budgets.SCREENING_DRAWS).means()
    rows = np.argsort(-groups.surprises(mean))[:_EXAMINED]
    some = groups.taken(rows).thinned(budgets.CONFLICT_DRAWS)
    raw, shapes = some.total / some.size, some.family.shapes(*some.components())
    chance = some.family.tail(some.total[:, None], some.size[:, None], *shapes, (raw < mean[rows])[:, None]).mean(
        axis=1
    )
    worst = chance.argmin()
    if 2 * chance[worst] * len(groups) >= _FALSE_ALARMS:
        return []
    return [
        f"The prior overrules the data: group {plain(some.labels[worst])!r} has a raw {some.family.noun} of "
        f"{raw[worst]:.3g} and is held at {mean[rows[worst]]:.3g}, which would hardly ever give that. Check its data, "
        "and that the prior is for groups like it, or fit without the prior."
    ]
