"""The skeleton that every model shares."""

import copy
import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd

from hbstan.engine.plain import PlainProgram, no_twin
from hbstan.errors import NotFittedError, OptionError, check_choice, shortened
from hbstan.mcmc.checks import misfits
from hbstan.mcmc.diagnostics import Diagnostics
from hbstan.mcmc.evidence import LARGEST_ERROR, Evidence, no_evidence
from hbstan.mcmc.fit import Fit
from hbstan.mcmc.sampling import Settings
from hbstan.models import MODULES
from hbstan.paths import PathLike
from hbstan.priors import Prior
from hbstan.reports import page
from hbstan.reports.findings import Findings
from hbstan.reports.plot_sets import Plots, of_sampler
from hbstan.saving import codec
from hbstan.saving.codec import Named, Record, record_of
from hbstan.tables.display import bulleted
from hbstan.tables.schema import Schema

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

_answering: ContextVar[Model[Any] | None] = ContextVar("answering", default=None)


def result[Method: Callable[..., Any]](method: Method) -> Method:
    """Mark a method that needs a fit, and that must not hand over a failed one in silence.

    Only the user's own call warns, not those that it makes to the same model.
    """

    @functools.wraps(method)
    def wrapper(self: Model[Any], *args: Any, **kwargs: Any) -> Any:
        if _answering.get() is not self:
            self.diagnostics().warn_if_failed()
        with _answering.set(self):
            return method(self, *args, **kwargs)

    return cast(Method, wrapper)


class Model[F: Fit]:
    """A constructor only stores options. All that is learnt is one `Fit`, assigned last, so failing changes nothing."""

    n_chains: int
    n_draws: int
    random_state: Any
    _fit_type: type[F]
    _fitted: F | None = None
    _not_fitted: type[Exception] = NotFittedError

    def _priors(self) -> dict[str, str]:
        """The priors in force, by hyperparameter."""
        raise NotImplementedError

    def _findings(self) -> Findings:
        raise NotImplementedError

    def _tables(self) -> dict[str, pd.DataFrame]:
        """Tables for the report, by title. The first answers the question."""
        raise NotImplementedError

    def _plots(self) -> Plots:
        raise NotImplementedError

    def _plain_program(self) -> PlainProgram:
        no_twin(type(self).__name__)

    def _evidence(self) -> Evidence:
        no_evidence(f"it is not worked out for {type(self).__name__}")

    def _left_out(self) -> pd.DataFrame:
        """The `elpd` and `reliable` of each of the fit's `outcomes`."""
        return self._fit.left_out_densities()

    @property
    def seed_(self) -> int:
        return self._fit.settings.seed

    def diagnostics(self, *, predictive: bool = False) -> Diagnostics:
        """Whether the fit can be trusted (`.ok`), with R-hat, effective draws, divergences and remedies.

        Parameters
        ----------
        predictive
            Run the predictive checks too, so that `misfits` and the verdict say whether the model suits the data.
            A printed model and a report always do.

        Returns
        -------
        Diagnostics
            The verdict, the figures behind it, and each failed check with its remedy.
        """
        diagnostics = self._fit.run.diagnostics
        if not predictive or not diagnostics.ok or diagnostics.method == "prior":
            return diagnostics
        return replace(diagnostics, misfits=misfits(self._fit.checked.values()))

    @result
    def findings(self) -> list[str]:
        """What the fit found, in a few plain sentences that use the data's own column names.

        They are for people to read, and their wording may change. Intervals are 95% ones.

        Returns
        -------
        list of str
            The sentences that open the report.
        """
        return self._stated_findings().sentences

    def fitted_to(self) -> str:
        """The size of the data, in words.

        Returns
        -------
        str
            Such as "12 groups, 208 successes in 2,814 trials".
        """
        return self._fit.fitted_to()

    def schema(self) -> Schema:
        """What the fitted model needs to be given, for a program that reads its input from a file.

        Returns
        -------
        Schema
            Its `task`, its `columns` by role, the known `labels` of each column, the features used as `numbers`, and
            its `groups`.
        """
        return self._fit.schema()

    @result
    def population(self, *, interval: float = 0.95) -> pd.DataFrame:
        """The median and central interval of each hyperparameter.

        For rates, events and means, the last row is the `range of groups`: where that share of their true values lie.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per hyperparameter: `median`, `lower` and `upper`.
        """
        return self._fit.population_table(interval)

    @result
    def to_arviz(self, *, log_likelihood: bool = False) -> "DataTree":
        """An ArviZ DataTree of the sampled quantities and the sampler's statistics.

        Parameters
        ----------
        log_likelihood
            Add the pointwise log likelihood, for ArviZ's `loo`. For bags and categories it has a value per group,
            with its distribution integrated out; for softmax regression and networks, one per training row, times
            its weight.

        Returns
        -------
        DataTree
            Groups `posterior`, `sample_stats` where chains ran, and `log_likelihood` if asked for.
        """
        return self._fit.to_arviz(log_likelihood)

    def log_evidence(self) -> pd.Series:
        """The log marginal likelihood: the probability of the data, averaged over the prior.

        Returns
        -------
        Series
            The `estimate`, and its Monte Carlo `se`. An `OptionError` says why, if it is undefined or unreliable.
        """
        if not self.diagnostics().ok:
            no_evidence("the fit failed its checks")
        if self._fit.is_point_estimate or self.diagnostics().method in ("prior", "variational", "approximate"):
            no_evidence('it needs draws from the exact posterior. Fit with method="nuts"')
        evidence = self._evidence()
        if not (se := evidence.variance**0.5) <= LARGEST_ERROR:
            no_evidence(f"its Monte Carlo error is {se:.2g}, over {LARGEST_ERROR}. Fit again with a larger n_draws")
        return pd.Series({"estimate": evidence.estimate, "se": se}, name="log_evidence")

    def to_stan(self) -> PlainProgram:
        """The path of this model's plain Stan program, and the fitted data for it, ready for cmdstanpy.

        Returns
        -------
        program, data
            An `OptionError` says why, if the model or one of its options has no plain program.
        """
        self.diagnostics()  # refuses an unfitted model
        return self._plain_program()

    @result
    def plot(self, name: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw one of the report's plots, the first by default, and return its matplotlib Axes.

        Parameters
        ----------
        name
            Which plot; an unknown name's error lists them.
        ax
            Where to draw it; by default, on a new figure.

        Returns
        -------
        Axes
            The plot.
        """
        plots = self._plots()
        name = next(iter(plots), None) if name is None else name
        check_choice("name", name, plots)
        return plots[str(name)](ax)

    @result
    def report(self, path: PathLike, *, title: str | None = None) -> Path:
        """Write one self-contained HTML page: the verdict, findings, a figure and a table, and then the details.

        Parameters
        ----------
        path
            The file to write.
        title
            The page's heading; by default, one made from the columns' names.

        Returns
        -------
        Path
            The page's path.
        """
        heading = self._heading()
        content = page.Content(
            heading=heading,
            title=heading.findings.title if title is None else str(title),
            tables=self._tables(),
            plots=self._plots() | of_sampler(self._fit.run, self._fit.variables()),
            checks=self._fit.checked,
            options={**self._options(), "random_state": self.seed_},
            columns=self.schema().columns,
        )
        page.write(path, content)
        return Path(path)

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, which `hbstan.load` reads. An existing file survives a failure.

        Parameters
        ----------
        path
            The file to write.
        """
        codec.write(path, self._stored())

    def __repr__(self) -> str:
        changed = [
            f"{name}={shortened(value)}"
            for name, value in self._options().items()
            if repr(value) != repr(self._defaults()[name])
        ]
        lines = [f"{type(self).__name__}({', '.join(changed)})"]
        lines += [f"  {name}: {' '.join(prior.split())}" for name, prior in self._priors().items()]
        if self._fitted is not None:
            diagnostics = self.diagnostics(predictive=True)
            lines.append(f"  fitted to {self.fitted_to()} ({diagnostics.method}). {diagnostics.verdict()}")
        return "\n".join(lines)

    def __str__(self) -> str:
        if self._fitted is None:
            return repr(self)
        return "\n".join([repr(self), "", *bulleted(self._stated_findings().sentences)])

    def _repr_html_(self) -> str | None:
        return None if self._fitted is None else page.card(self._heading())

    def _heading(self) -> page.Heading:
        diagnostics = self.diagnostics(predictive=True)
        return page.Heading(type(self).__name__, self.fitted_to(), self._priors(), diagnostics, self._stated_findings())

    def _stated_findings(self) -> Findings:
        """A sentence is easily quoted without its verdict, so a failed fit has none."""
        with _answering.set(self):
            findings = self._findings()
        if self.diagnostics().ok:
            return findings
        return replace(findings, sentences=["No findings are stated, because the fit failed its checks."])

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def _settings(self) -> Settings:
        """For a new fit, with a seed drawn if none was given."""
        return Settings.of(self.n_chains, self.n_draws, self.random_state)

    @property
    def _fit(self) -> F:
        if self._fitted is None:
            raise self._not_fitted(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _keep(self, fit: F) -> Self:
        if isinstance(prior := getattr(self, "prior", None), Model):
            self.prior: Any = copy.copy(prior)  # so that fitting that model again does not change this one
        self._fitted = fit
        fit.run.diagnostics.warn_if_failed()
        return self

    @classmethod
    def _restored_fit(cls, record: Record) -> F:
        return cls._fit_type.restored(record)

    def _stored(self) -> Named:
        if type(self).__name__ not in MODULES:
            raise OptionError(
                f"Only hbstan's own classes can be loaded again, so {type(self).__name__} cannot be saved."
            )
        options = self._options()
        if isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            options["random_state"] = self.seed_
        return Named(type(self).__name__, {"options": _stored_options(options), **self._fit.stored()})


def _stored_options(options: dict[str, Any]) -> dict[str, Any]:
    def stored(value: Any) -> Any:
        if isinstance(value, Prior):
            return Named(type(value).__name__, _stored_options(record_of(value)))
        if isinstance(value, dict):
            return _stored_options(value)
        return value._stored() if isinstance(value, Model) else value

    return {name: stored(value) for name, value in options.items()}
