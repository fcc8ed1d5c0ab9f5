"""Learn the base and the concentration of tables of counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.arrays import Array
from hbstan.errors import DataError, option
from hbstan.mcmc import sampling
from hbstan.mcmc.diagnostics import Diagnostics, has_mixed, judged, mixing
from hbstan.mcmc.draws import Run, thinned, unsampled
from hbstan.pooling.dirichlet import direct
from hbstan.pooling.dirichlet.hyperprior import Hyperprior, Layout
from hbstan.pooling.dirichlet.laws import Laws
from hbstan.pooling.dirichlet.likelihood import Statistics
from hbstan.pooling.dirichlet.rising import Nodes
from hbstan.pooling.dirichlet.whitening import WELL_DETERMINED, HyperparameterMap, Mode, find_mode, whiten

MOST_BASE_DRAWS = 200_000_000
_LARGEST_ERROR = 0.1
_LONGER = 6  # times as many steps
_POINT_NOTE = "The hyperparameters are point estimates, so intervals leave out their uncertainty."


@dataclass(frozen=True)
class Hyperparameters:
    """Draws along the first axis. A fixed prior or a point estimate is one draw."""

    log_base: Array
    log_concentration: Array

    @staticmethod
    def restored(posterior: dict[str, Any]) -> Hyperparameters:
        return Hyperparameters(posterior["log_base"], posterior["log_concentration"])

    @staticmethod
    def joined(parts: Sequence[Hyperparameters]) -> Hyperparameters:
        return Hyperparameters(
            np.concatenate([part.log_base for part in parts]),
            np.concatenate([part.log_concentration for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.log_base)

    @property
    def base(self) -> Array:
        return np.exp(self.log_base)

    @property
    def concentration(self) -> Array:
        """Infinite under complete pooling."""
        return np.exp(self.log_concentration)

    def taken(self, draws: Any) -> Hyperparameters:
        return Hyperparameters(self.log_base[draws], self.log_concentration[draws])

    def reshaped(self, *leading: int) -> Hyperparameters:
        return Hyperparameters(self.log_base.reshape(*leading, -1), self.log_concentration.reshape(*leading, -1))

    def thinned(self, most: int) -> Hyperparameters:
        order = np.argsort(self.log_concentration.reshape(len(self), -1)[:, 0])
        return Hyperparameters(
            thinned(self.log_base, order, most).clip(max=0), thinned(self.log_concentration, order, most)
        )


def fit_hyperparameters(
    counts: sparse.csr_array, prior: Hyperprior, method: str, settings: sampling.Settings, names: Sequence[str]
) -> tuple[Hyperparameters, Run]:
    """`names` has one entry per level and then one per table, for the diagnostics."""
    layout = prior.layout
    if prior.fixed_base is not None and prior.fixed_concentration is not None:
        fixed = Hyperparameters(np.log(prior.fixed_base)[None], np.log(prior.fixed_concentration)[None])
        return fixed, from_a_fixed_prior()
    if (layout.sizes == 1).any():
        varying = np.flatnonzero(layout.sizes > 1)
        return _fit_in_parts(counts, prior, [varying] if len(varying) else [], method, settings, names)
    if isinstance(prior.concentration, Laws):  # Stan's program has one law
        return _fit_in_parts(counts, prior, list(prior.concentration.tables().values()), method, settings, names)
    if method == "nuts":
        check_draws_of(layout, settings)
    if counts.count_nonzero() == 0 and prior.conjugate is None:
        return Hyperparameters(*prior.draws(settings.total, settings.rng())), from_the_prior()
    statistics = Statistics.of(counts, layout)
    if method == "empirical_bayes":
        return _maximise_likelihood(statistics, prior)
    mode = find_mode(statistics, prior)
    terms = len(statistics.nodes.owner) + 8 * layout.levels
    if method == "auto" and prior.on_spread and prior.logit_t is None:
        if terms > budgets.DIRICHLET_CHAIN_TERMS:
            return _approximate(statistics, prior, mode, settings)
        return _sample_apart(counts, statistics, prior, mode, settings, names)
    if method == "auto" and terms > budgets.DIRICHLET_NUTS_TERMS:
        at_mode = Hyperparameters(mode.log_base[None], prior.log_concentration(mode.free, mode.log_base)[None])
        return at_mode, unsampled("mode", _POINT_NOTE, 'The table is large; method="nuts" samples them instead.')
    return _sample(statistics, prior, mode, settings, names)


def from_a_fixed_prior() -> Run:
    return unsampled("exact", "The prior is fixed, so the posterior is exact.")


def from_the_prior() -> Run:
    return unsampled("prior", "No outcomes were used: these are draws from the prior.")


def check_draws_of(layout: Layout, settings: sampling.Settings) -> None:
    if layout.levels * settings.total > MOST_BASE_DRAWS:
        raise DataError(
            f"{settings.total:,} draws of {layout.levels:,} levels is past the limit of {MOST_BASE_DRAWS:,} numbers. "
            f"Use a smaller {option('n_draws')}, or the empirical Bayes method."
        )


def _fit_in_parts(
    counts: sparse.csr_array,
    prior: Hyperprior,
    parts: list[Array],
    method: str,
    settings: sampling.Settings,
    names: Sequence[str],
) -> tuple[Hyperparameters, Run]:
    """Each part lists some tables. A table in none has one level, and nothing to learn: its groups are all alike."""
    layout, every_name, fits = prior.layout, np.array(names, dtype=object), []
    for number, tables in enumerate(parts):
        levels = np.flatnonzero(np.isin(layout.table, tables))
        own_names = every_name[np.append(levels, layout.levels + tables)].tolist()
        own_settings = replace(settings, seed=settings.seed + number)
        fits.append(
            (levels, *fit_hyperparameters(counts[:, levels], prior.taken(tables), method, own_settings, own_names))
        )
    draws = max((len(values) for _, values, _ in fits), default=1)
    whole = Hyperparameters(np.zeros((draws, layout.levels)), np.full((draws, layout.tables), np.inf))
    for tables, (levels, values, _) in zip(parts, fits):
        whole.log_base[:, levels], whole.log_concentration[:, tables] = values.log_base, values.log_concentration
    return whole, Run.joined([run for _, _, run in fits]) if fits else unsampled("exact")


def node_data(nodes: Nodes, numerators: int) -> dict[str, Any]:
    """Nodes as `log_rising_sum` takes them; owners past the numerators are denominators."""
    weight = np.where(nodes.owner < numerators, nodes.weight, -nodes.weight)
    return {"J": len(weight), "node": nodes.position, "weight": weight, "owner": nodes.owner + 1}


def stan_data(statistics: Statistics, whitening: HyperparameterMap) -> dict[str, Any]:
    layout = statistics.layout
    return {
        "T": layout.tables,
        "L": layout.levels,
        "table": layout.table + 1,
        "table_start": np.append(layout.starts, layout.levels) + 1,
        "level_total": statistics.level_total,
        **node_data(statistics.nodes, layout.levels),
        **whitening.stan_data(),
        **whitening.prior.stan_data(),
    }


def learnt_parameters(prior: Hyperprior) -> Array:
    """Of the levels, and then the tables."""
    layout = prior.layout
    watched = np.repeat([prior.fixed_base is None, prior.fixed_concentration is None], [layout.levels, layout.tables])
    watched[layout.starts[layout.sizes == 2] + 1] = False  # the second of two levels repeats the first
    return watched & (layout.sizes > 1)[np.append(layout.table, np.arange(layout.tables))]


def _approximate(
    statistics: Statistics, prior: Hyperprior, mode: Mode, settings: sampling.Settings
) -> tuple[Hyperparameters, Run]:
    size = min(budgets.APPROXIMATE_BASE_DRAWS.count_for(prior.layout.levels) // settings.chains, settings.draws) or 1
    proposal = direct.find_proposal(statistics, prior, mode)
    log_base, log_concentration, error = direct.few_draws(
        statistics, proposal, max(size * settings.chains, 8), settings.rng()
    )
    note = f"The tables are large, so the smoothing has {len(log_base)} draws."
    note += f" A typical level's are off by about {error:.2g} sd." * (error > 0)
    problems = [] if error < _LARGEST_ERROR else ['The approximation to the smoothing is poor. Use method="nuts".']
    return Hyperparameters(log_base, log_concentration), Run(
        Diagnostics("approximate", problems=problems, notes=[note])
    )


def _sample_apart(
    counts: sparse.csr_array,
    statistics: Statistics,
    prior: Hyperprior,
    mode: Mode,
    settings: sampling.Settings,
    names: Sequence[str],
    thin: int = 1,
) -> tuple[Hyperparameters, Run]:
    """Tables are independent, so only those that have not mixed are sampled again: for longer, and then by NUTS."""
    layout, watched, every_name = prior.layout, learnt_parameters(prior), np.array(names, dtype=object)
    log_base, log_concentration, lp = direct.sample(
        statistics, direct.find_proposal(statistics, prior, mode), settings, thin
    )
    values, owner = Hyperparameters(log_base, log_concentration), np.append(layout.table, np.arange(layout.tables))
    drawn = np.hstack([log_base, log_concentration])[:, watched].reshape(settings.chains, settings.draws, -1)
    table, is_stuck = mixing(every_name[watched].tolist(), drawn), np.zeros(layout.tables, dtype=bool)
    is_stuck[owner[watched][~has_mixed(table)]] = settings.can_pass()
    run = Run(judged("metropolis", table), {"lp": lp.sum(axis=1).reshape(settings.chains, -1)})
    if not is_stuck.any():
        return values, run
    levels, prior = is_stuck[layout.table], prior.taken(np.flatnonzero(is_stuck))
    statistics, stuck_names = Statistics.of(counts[:, levels], prior.layout), every_name[is_stuck[owner]].tolist()
    problem = statistics, prior, find_mode(statistics, prior), settings, stuck_names
    again, last = _sample_apart(counts[:, levels], *problem, _LONGER) if thin == 1 else _sample(*problem)
    log_base[:, levels], log_concentration[:, is_stuck] = again.log_base, again.log_concentration
    table = pd.concat([table[~is_stuck[owner[watched]]], last.diagnostics.table])
    return values, Run(replace(last.diagnostics, table=table), last.stats).after(1)


def _sample(
    statistics: Statistics, prior: Hyperprior, mode: Mode, settings: sampling.Settings, names: Sequence[str]
) -> tuple[Hyperparameters, Run]:
    whitening = whiten(statistics, prior, mode)
    watched = learnt_parameters(prior)

    def monitor(output: sampling.Output) -> tuple[Sequence[str], Array]:
        return [name for name, watch in zip(names, watched) if watch], np.hstack(whitening(output["z"]))[:, watched]

    attempts = (sampling.WHITENED if mode.free_sd.max() < WELL_DETERMINED else sampling.ADAPTIVE, *sampling.CAREFUL)
    data, start = stan_data(statistics, whitening), sampling.near_origin(whitening.size)
    output, run = sampling.sample("dirichlet_multinomial", data, start, monitor, settings, attempts)
    return Hyperparameters(*whitening(output["z"])), run


def _maximise_likelihood(statistics: Statistics, prior: Hyperprior) -> tuple[Hyperparameters, Run]:
    """Empirical Bayes. The maximum may be at an infinite concentration, or at zero for an unseen level."""
    from scipy.optimize import minimize

    layout = prior.layout
    totals = statistics.nodes.where(statistics.nodes.owner >= layout.levels)
    mode = find_mode(statistics, prior)
    start = prior.log_concentration(mode.free, mode.log_base).clip(max=300)
    flat = replace(prior, concentration=None, on_spread=False)
    whitening = replace(whiten(statistics, flat, replace(mode, free=start)), funnel=False)
    offset = statistics.log_likelihood(mode.log_base, start)

    def loss(z: Array) -> tuple[float, Array]:
        log_base, log_concentration = whitening(z)
        slope, _ = statistics.information(log_base, log_concentration)
        ratio = totals.position * np.exp(-log_concentration)[totals.owner - layout.levels]
        regained = totals.sums(ratio / (1 + ratio), layout.levels + layout.tables)[layout.levels :]
        gradient = (slope - np.exp(log_base) * layout.sum(slope)[layout.table]) @ whitening.matrix
        gradient[whitening.free_z] += whitening.free_sd * (layout.sum(slope - statistics.level_total) + regained)
        return (offset - statistics.log_likelihood(log_base, log_concentration)).sum(), -gradient

    found = minimize(loss, np.zeros(whitening.size), jac=True, method="L-BFGS-B", options={"ftol": 1e-14, "gtol": 1e-7})
    log_base, log_concentration = whitening(found.x)
    if prior.fixed_concentration is None:
        gain = statistics.log_likelihood(log_base, log_concentration) - layout.sum(statistics.level_total * log_base)
        log_concentration[gain < 1e-6] = np.inf
    return Hyperparameters(log_base[None], log_concentration[None]), at_the_maximum(np.abs(found.jac).max() > 0.05)


def at_the_maximum(stalled: bool) -> Run:
    problems = ['The search for the maximum stalled. Use method="nuts".'] if stalled else []
    return Run(Diagnostics("empirical_bayes", problems=problems, notes=[_POINT_NOTE]))
