"""Whether a fit can be trusted, in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.errors import ConvergenceWarning, warn
from hbstan.mcmc.convergence import convergence

_COLUMNS = ["r_hat", "ess_bulk", "ess_tail"]
# A problem is saved with its model, and may be read in Python or through a command.
MORE_DRAWS = "Fit again with a larger n_draws (--draws in a command), or give a more informative prior."


@dataclass(frozen=True)
class Limits:
    """What a sampled fit must reach."""

    r_hat: float = 1.01
    ess: float = 400
    e_bfmi: float = 0.3
    share_at_depth_limit: float = 0.1


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """The checks on a fit.

    Attributes
    ----------
    ok
        Whether every check passed.
    method
        What ran, such as `"nuts"`, `"hmc"`, `"exact"` or `"laplace"`.
    table
        `r_hat`, `ess_bulk` and `ess_tail` for each monitored quantity; empty if no chains ran.
    divergences
        Divergent transitions after warm-up.
    problems
        Each failed check, with its remedy.
    notes
        What else to know about how the fit was computed.
    e_bfmi
        The lowest of the chains' energy fractions of missing information; None unless NUTS or HMC ran.
    share_at_depth_limit
        The share of transitions that the limit on tree depth cut short; None unless NUTS ran.
    attempts
        How many times the checks were made. A fit that misses them is run again, or for longer.
    misfits
        The statistics of the data that predictive checks do not reproduce. A multilevel regression always runs
        those checks; other models do for `diagnostics(predictive=True)`.
    """

    method: str
    table: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_COLUMNS, dtype=float))
    divergences: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    e_bfmi: float | None = None
    share_at_depth_limit: float | None = None
    misfits: list[str] = field(default_factory=list)
    attempts: int = 1

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def effective_draws(self) -> float:
        """Of the quantity that mixed worst. An answer that needed no chains is shown as if it had the usual 4,000."""
        return float(self.table["ess_bulk"].fillna(0).clip(25, 1e5).min()) if len(self.table) else budgets.USUAL_DRAWS

    def verdict(self) -> str:
        if not self.ok:
            return "DO NOT RELY ON THIS FIT: it failed its checks."
        if self.misfits:
            return (
                f"The fit converged, BUT THE MODEL DOES NOT SUIT THE DATA: it misses their {', '.join(self.misfits)}. "
                "Its intervals may mislead. Look for unusual data, or try a model that allows for what this one omits."
            )
        return "The fit passed its checks."

    def warn_if_failed(self) -> None:
        if not self.ok:
            warn(" ".join([self.verdict(), *self.problems]), ConvergenceWarning)

    def figures(self) -> list[str]:
        if self.table.empty:
            return []
        r_hat, bulk, tail = self.table.to_numpy().T
        divergences = f"; {self.divergences} divergences" if self.method in ("nuts", "hmc") else ""
        return [
            f"Largest R-hat {r_hat.max():.3f}; at least {bulk.min():,.0f} effective draws "
            f"({tail.min():,.0f} in the tails){divergences}."
        ]

    def __repr__(self) -> str:
        return "\n".join([f"{self.verdict()} Method: {self.method}.", *self.problems, *self.figures(), *self.notes])


STRICT = Limits()
# For costly chains that serve predictions, which need less precision than the ends of an interval do.
# Their trees are kept shallow on purpose.
FOR_PREDICTIONS = Limits(r_hat=1.05, ess=100, share_at_depth_limit=1)


def diagnose(
    method: str, names: Sequence[str], draws: Array, divergences: int = 0, limits: Limits = STRICT
) -> Diagnostics:
    """Check draws shaped (chains, draws, quantities)."""
    return judged(method, mixing(names, draws), divergences, limits)


def mixing(names: Sequence[str], draws: Array) -> pd.DataFrame:
    return pd.DataFrame(convergence(draws), pd.Index(names, name="quantity"), _COLUMNS)


def has_mixed(table: pd.DataFrame, limits: Limits = STRICT) -> Array:
    return ((table["r_hat"] <= limits.r_hat) & (table[_COLUMNS[1:]] >= limits.ess).all(axis=1)).to_numpy()


def judged(method: str, table: pd.DataFrame, divergences: int = 0, limits: Limits = STRICT) -> Diagnostics:
    problems = []
    if divergences:
        problems.append(
            f"{divergences} transitions diverged, so part of the posterior may have been missed. "
            "Give a more informative prior, or fix the concentration or scale."
        )
    undefined = table.isna().any(axis=1)
    if undefined.any():
        problems.append(f"The chains for {undefined.idxmax()} are stuck, too short or not finite. {MORE_DRAWS}")
    r_hat, ess = table["r_hat"].fillna(1), table[_COLUMNS[1:]].min(axis=1).fillna(np.inf)
    # Among hundreds of well-mixed quantities, one passes a tight limit by chance.
    if (r_hat > limits.r_hat).sum() > len(table) // 200 or r_hat.max() > 2 * limits.r_hat - 1:
        problems.append(
            f"The chains disagree about {r_hat.idxmax()} (R-hat {r_hat.max():.3f}, limit {limits.r_hat}). {MORE_DRAWS}"
        )
    if ess.min() < limits.ess:
        problems.append(f"{ess.idxmin()} has {int(ess.min())} effective draws and needs {limits.ess:g}. {MORE_DRAWS}")
    return Diagnostics(method, table, divergences, problems)


def with_trajectory_checks(diagnostics: Diagnostics, energy: Array, at_limit: Array, limits: Limits) -> Diagnostics:
    """Add NUTS's own checks, from each transition's energy and whether its tree was cut short, as (chains, draws)."""
    share, problems = float(at_limit.mean()), list(diagnostics.problems)
    # As Stan and ArviZ define it, after Betancourt (2016). Chains that are stuck have failed already.
    varies = energy.shape[1] > 1 and (np.ptp(energy, axis=1) > 0).all()
    e_bfmi = float(((np.diff(energy) ** 2).mean(axis=1) / energy.var(axis=1, ddof=1)).min()) if varies else np.nan
    if e_bfmi < limits.e_bfmi:
        problems.append(
            f"The chains change energy too slowly to reach the tails (E-BFMI {e_bfmi:.2f}, limit {limits.e_bfmi}). "
            "Give a more informative prior, or fix the concentration or scale."
        )
    if share > limits.share_at_depth_limit:
        problems.append(
            f"{share:.0%} of transitions were cut short at the limit on tree depth, so the chains may not have gone "
            "far. Give a more informative prior, or leave out features that nearly repeat others."
        )
    return replace(diagnostics, problems=problems, e_bfmi=e_bfmi, share_at_depth_limit=share)


def jittered(counts: Array, rng: np.random.Generator) -> Array:
    """Whole numbers made continuous, so that chains which rightly never move them still have an R-hat."""
    return counts + rng.uniform(size=counts.shape)
