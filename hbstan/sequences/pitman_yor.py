"""Run the Pitman-Yor sampler until its predictions have converged."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from hbstan import budgets
from hbstan.arrays import Array, evenly
from hbstan.engine.run import GENERATE_ONCE, run
from hbstan.mcmc.draws import Run
from hbstan.mcmc.sampling import Output, Settings, first_to_pass
from hbstan.priors import Beta, PositivePrior, stan_prior
from hbstan.sequences.restaurants import Counts, Restaurants, count
from hbstan.sequences.start import rough_hyperparameters
from hbstan.sequences.verdict import Watched, judge, settled, watch

Start = tuple[Array, Array]  # each order's discount, and its concentration
_ATTEMPTS = 5  # each of which doubles the sweeps so far
_SHORTEST_WARMUP = 16
# With a higher concentration than this, and no more than this share of n-grams that occur once, an order's cells have
# so many tables that they and the concentration can only move together.
_REPLAYED_CONCENTRATION, _REPLAYED_RARE_SHARE = 20, 0.25
_MEANS = ("probability", "backoff", "left_out")
_DRAWS = ("discount", "concentration", "log_density", "monitored")


def fit_restaurants(
    grams: Array,
    vocabulary: pd.Index,
    discount: Beta | Array,
    concentration: PositivePrior | Array,
    settings: Settings,
) -> tuple[Restaurants, Run, float]:
    """The posterior, how it was sampled, and the mean log probability of a token that is left out.

    `grams` is (tokens, order) of positions in `vocabulary`; a context may also hold the start marker, one past its end.
    """
    counts = count(grams, len(vocabulary))
    sampler = _Sampler(counts, watch(grams, vocabulary, settings.rng(_ATTEMPTS)), discount, concentration, settings)
    (restaurants, left_out), result = first_to_pass(sampler.attempts(), settings.can_pass())
    return restaurants, result, left_out


@dataclass(frozen=True)
class _Sampler:
    counts: Counts
    watched: Watched
    discount: Beta | Array
    concentration: PositivePrior | Array
    settings: Settings

    def attempts(self) -> Iterator[tuple[tuple[Restaurants, float], Run]]:
        """Ever longer chains. Those that leave a hyperparameter unsettled are passed over, while more are cheap."""
        discount, concentration = rough_hyperparameters(self.counts, self.discount, self.concentration)
        starts, replays = self._apart(discount, concentration), self._needs_replays(concentration)
        settings, size = self.settings, self.counts.tokens.sum()
        budget = budgets.NGRAM_REPLAYED_SWEEPS if replays else budgets.NGRAM_SWEEPS
        first = int(min(settings.total, budget.count_for(size) * max(1, settings.total / budgets.USUAL_DRAWS)))
        # Replays are costly, so they go on only for the sake of predictions.
        spare = 0 if replays else budgets.NGRAM_SETTLING_WORK / size
        output = self._run(starts, first, replays, 0)
        for attempt in range(_ATTEMPTS):
            if attempt:
                starts = list(zip(output["discount"][:, -1], output["concentration"][:, -1]))
                output = self._pooled(output, self._run(starts, first * 2 ** (attempt - 1), replays, attempt))
            chains = [self._restaurants(output, slice(chain, chain + 1)) for chain in range(settings.chains)]
            restaurants = self._restaurants(output, slice(None))
            is_last = attempt == _ATTEMPTS - 1 or not settings.can_pass()
            if is_last or first * 2 ** (attempt + 1) > spare or settled(restaurants, len(chains)).all():
                diagnostics = judge(self.watched, output["monitored"], restaurants, chains)
                result = Run(diagnostics, {"lp": output["log_density"][..., 0]})
                yield (restaurants, float(output["left_out"].mean())), result

    def _needs_replays(self, concentration: Array) -> bool:
        is_learnt = isinstance(self.discount, Beta) or isinstance(self.concentration, PositivePrior)
        rare = np.array([np.mean(self.counts.tokens[self.counts.cells_of(o)] == 1) for o in range(self.counts.orders)])
        # A small corpus leaves room for a high concentration, wherever the chains set out.
        is_small = self.counts.tokens.sum() <= budgets.ALWAYS_REPLAYED and rare.max() <= _REPLAYED_RARE_SHARE
        is_crowded = (is_small | (concentration > _REPLAYED_CONCENTRATION)) & (rare <= _REPLAYED_RARE_SHARE)
        return is_learnt and bool(is_crowded[1:].any())

    def _apart(self, discount: Array, concentration: Array) -> list[Start]:
        """A start for each chain, from few tables to many, so that chains which have not converged disagree."""
        return [
            (
                expit(logit(discount) + 0.3 * offset) if isinstance(self.discount, Beta) else discount,
                concentration * np.exp(offset) if isinstance(self.concentration, PositivePrior) else concentration,
            )
            for offset in np.linspace(-1, 1, self.settings.chains)
        ]

    def _run(self, starts: list[Start], sweeps: int, replays: bool, attempt: int) -> Output:
        """Each chain's means, and its draws as (chains, draws, quantities)."""
        each = -(-sweeps // self.settings.chains)
        thin = -(-each // self.settings.draws)
        kept, monitored = each // thin, min(self.settings.draws, budgets.MONITORED_NGRAM_DRAWS)
        warmup = max(_SHORTEST_WARMUP, kept // 8)
        data = self._data() | {"M": monitored, "replays": int(replays), "warmup": warmup, "kept": kept, "thin": thin}
        inits = [{"first_discount": discount, "first_concentration": strength} for discount, strength in starts]
        output = run("pitman_yor", GENERATE_ONCE, data, inits, int(self.settings.rng(attempt).integers(2**31)))
        for name in _DRAWS:
            output[name] = output[name].reshape(len(starts), -1, monitored if name == "monitored" else kept).mT
        return output

    def _pooled(self, first: Output, second: Output) -> Output:
        """Two runs of as many sweeps, end to end."""
        pooled = {name: (first[name] + second[name]) / 2 for name in _MEANS}
        half = max(1, self.settings.draws // 2)
        for name in _DRAWS:
            halves = [draws[:, evenly(draws.shape[1], half)] for draws in (first[name], second[name])]
            pooled[name] = np.hstack(halves)
        return pooled

    def _data(self) -> dict[str, Any]:
        counts, (family, parameters) = self.counts, stan_prior(self.concentration)
        uncertain = np.flatnonzero(counts.tokens > 1)
        shapes = (self.discount.a, self.discount.b) if isinstance(self.discount, Beta) else (0, 0)
        return {
            "O": counts.orders,
            "V": counts.vocabulary,
            "cell_start": counts.cell_starts + 1,
            "context_start": counts.context_starts + 1,
            "parent": counts.parent + 1,
            "context": counts.context + 1,
            "tokens": counts.tokens,
            "uncertain_start": np.searchsorted(uncertain, counts.cell_starts) + 1,
            "uncertain": uncertain + 1,
            "P": len(self.watched.seen),
            "monitored_cell": np.transpose(counts.tree.walk(self.watched.seen)[1]) + counts.cell_starts[:-1] + 1,
            # So that tabulating costs no more than the rest of a sweep.
            "most_summed": min(math.isqrt(counts.tokens.sum()), budgets.SUMMED_CUSTOMERS),
            "prior": [*shapes, *parameters],
            "family": family,
        }

    def _restaurants(self, output: Output, chains: slice) -> Restaurants:
        counts = self.counts
        means = (output[name][chains].mean(axis=(0, 1)) for name in ("probability", "backoff"))
        return Restaurants(
            counts.tree,
            *counts.weights(*means),
            tokens=int(counts.tokens[counts.cells_of(0)].sum()),
            vocabulary=counts.vocabulary,
            discount=np.concatenate(output["discount"][chains]),
            concentration=np.concatenate(output["concentration"][chains]),
        )
