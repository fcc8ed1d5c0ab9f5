"""How people's choices follow a model's probabilities."""

from typing import Self

import numpy as np
import pandas as pd

from hbstan import priors
from hbstan.aliases import Seed, Table
from hbstan.classification.choices import ChoicesFit, fit_choices
from hbstan.mcmc.draws import means
from hbstan.mcmc.evidence import Evidence
from hbstan.mcmc.sampling import seed_of
from hbstan.models.base import Model, result
from hbstan.reports import plots
from hbstan.reports.findings import Findings
from hbstan.reports.findings.counts import of_choices
from hbstan.reports.plot_sets import Plots

_TEMPERATURE, _LAPSE = priors.LogNormal(0, 1), priors.Beta(1, 9)


class ChoiceRule(Model[ChoicesFit]):
    """People guess with probability `lapse`, and otherwise choose in proportion to `probability ** (1 / temperature)`.

    Fit one to each rival model's probabilities, and `hbstan.compare` sets the models side by side on behaviour.

    Parameters
    ----------
    temperature
        A prior or a number. At 1 people match the probabilities, and near 0 they take the likeliest option.
    lapse
        A `Beta` prior or a number.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> rule = hb.ChoiceRule(temperature=0.5, lapse=0).fit([[0.75, 0.25]], [0])
    >>> rule.predict_proba([[0.75, 0.25]]).loc[0].round(2).tolist()
    [0.9, 0.1]
    """

    _fit_type = ChoicesFit

    def __init__(
        self,
        *,
        temperature: priors.PositivePrior | float = _TEMPERATURE,
        lapse: priors.Beta | float = _LAPSE,
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.temperature = temperature
        self.lapse = lapse
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    def fit(self, probabilities: Table, choices: Table | pd.Series) -> Self:
        """Fit to what was chosen on each trial.

        Parameters
        ----------
        probabilities
            Trials x options, from any model. Each row sums to 1; an option that was not offered is missing.
        choices
            In the same order, each trial's chosen option; or trials x options of how many people chose each.

        Returns
        -------
        self
            This model, fitted.
        """
        return self._keep(fit_choices(probabilities, choices, self.temperature, self.lapse, self._settings()))

    @result
    def summary(self, *, interval: float = 0.95) -> pd.DataFrame:
        """The posterior of the temperature and the lapse rate.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row for each: `mean`, `sd`, `lower` and `upper`.
        """
        variables = self._fit.variables()
        drawn = np.column_stack([variable.values for variable in variables.values()])
        return means(drawn, pd.Index(variables, name="parameter"), interval)

    @result
    def predict_proba(self, probabilities: Table) -> pd.DataFrame:
        """The probability that a person chooses each option.

        Parameters
        ----------
        probabilities
            The model's, as in `fit`.

        Returns
        -------
        DataFrame
            Trials x options; each row sums to 1.
        """
        return self._fit.predict_proba(probabilities)

    @result
    def sample(self, probabilities: Table, *, random_state: Seed | None = None) -> pd.Series:
        """Simulate a choice on each trial, under one draw of the rule.

        Parameters
        ----------
        probabilities
            The model's, as in `fit`.
        random_state
            The seed.

        Returns
        -------
        Series
            The chosen options, by trial.
        """
        return self._fit.sample(probabilities, np.random.default_rng(seed_of(random_state)))

    @result
    def check(self) -> pd.DataFrame:
        """Posterior predictive checks. A `p_value` near 0 or 1 is a feature of the choices that the rule misses.

        Returns
        -------
        DataFrame
            A row per statistic: `observed`, its replicates' `lower` and `upper`, and `p_value`.
        """
        return self._fit.check()

    def _evidence(self) -> Evidence:
        return self._fit.evidence(self.temperature, self.lapse)

    def _priors(self) -> dict[str, str]:
        return {"temperature": priors.described(self.temperature), "lapse": priors.described(self.lapse)}

    def _findings(self) -> Findings:
        return of_choices(self.summary())

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"The rule": self.summary()}

    def _plots(self) -> Plots:
        return {"rule": lambda ax: plots.intervals(self.population(), "Temperature and lapse rate", ax=ax)}
