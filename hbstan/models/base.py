"""The skeleton that every model shares."""

import functools
import inspect
import reprlib
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np
import pandas as pd

from hbstan import archive
from hbstan.errors import ConvergenceWarning, DataError, NotFittedError, check_choice
from hbstan.inference.plain import PlainProgram, no_twin
from hbstan.paths import PathLike
from hbstan.posterior.diagnostics import Diagnostics
from hbstan.posterior.draws import Run, Variable, population_table
from hbstan.posterior.export import to_datatree
from hbstan.posterior.sampling import Settings
from hbstan.priors import Prior
from hbstan.reports import page

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

Method = TypeVar("Method", bound=Callable[..., Any])
MOST_DRAWN_VALUES = 500_000_000
Plots = dict[str, Callable[[Any], Any]]
_answering: ContextVar["Model | None"] = ContextVar("answering", default=None)


def fitting(method: Method) -> Method:
    """Mark a method that fits. If it fails the model is left as it was; if the fit is poor, it warns."""

    @functools.wraps(method)
    def wrapper(self: "Model", *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            method(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise
        self._warn_if_failed()
        return self

    return cast(Method, wrapper)


def result(method: Method) -> Method:
    """Mark a method that needs a fit, and that must not hand over a failed one in silence.

    Only the user's own call warns, not those that it makes to the same model.
    """

    @functools.wraps(method)
    def wrapper(self: "Model", *args: Any, **kwargs: Any) -> Any:
        self._require_fit()
        if _answering.get() is not self:
            self._warn_if_failed()
        token = _answering.set(self)
        try:
            return method(self, *args, **kwargs)
        finally:
            _answering.reset(token)

    return cast(Method, wrapper)


class Model:
    """Constructors only store their options. What `fit` learns ends in an underscore, and is what is saved."""

    n_chains: int
    n_draws: int
    random_state: Any
    run_: Run
    seed_: int
    _not_fitted: type[Exception] = NotFittedError

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("hbstan."):
            archive.saved(cls)

    def summary(self) -> pd.DataFrame:
        raise NotImplementedError

    def _priors(self) -> dict[str, str]:
        """The priors in force, by hyperparameter."""
        raise NotImplementedError

    def _fitted_to(self) -> str:
        """The size of the data, in words."""
        raise NotImplementedError

    def _variables(self) -> dict[str, Variable]:
        """The sampled quantities."""
        raise NotImplementedError

    def _population(self) -> dict[str, Variable]:
        return self._variables()

    def _columns(self) -> dict[str, Any]:
        """Which columns `fit` was given, by role."""
        return getattr(self, "columns_", {})

    def _findings(self) -> dict[str, pd.DataFrame]:
        """Tables for the report, by title."""
        return {"Summary": self.summary(), "Population": self.population()}

    def _checks(self) -> dict[str, pd.DataFrame]:
        """Predictive checks for the report, by title."""
        raise NotImplementedError

    def _plots(self) -> Plots:
        """Functions that draw on the axes they are given, by name."""
        raise NotImplementedError

    def diagnostics(self) -> Diagnostics:
        """Whether the fit can be trusted (`.ok`), with R-hat, effective draws, divergences and remedies.

        Returns
        -------
        Diagnostics
            The verdict, the figures behind it, and each failed check with its remedy.
        """
        self._require_fit()
        return self.run_.diagnostics

    @result
    def population(self, *, interval: float = 0.95) -> pd.DataFrame:
        """The median and central interval of each hyperparameter.

        Parameters
        ----------
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per hyperparameter: `median`, `lower` and `upper`.
        """
        return population_table(self._population(), interval)

    @result
    def to_arviz(self) -> "DataTree":
        """An ArviZ DataTree of the sampled quantities and the sampler's statistics.

        Returns
        -------
        DataTree
            Groups `posterior` and, where chains ran, `sample_stats`.
        """
        return self._export({})

    def to_stan(self) -> PlainProgram:
        """The path of this model's plain Stan program, and the fitted data for it, ready for cmdstanpy.

        Returns
        -------
        program, data
            An `OptionError` says why, if the model or one of its options has no plain program.
        """
        self._require_fit()
        return self._plain_program()

    def _plain_program(self) -> PlainProgram:
        no_twin(type(self).__name__)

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
    def report(self, path: PathLike) -> Path:
        """Write one self-contained HTML page: verdict, findings, priors, checks and sampler diagnostics.

        Parameters
        ----------
        path
            The file to write.

        Returns
        -------
        Path
            The page's path.
        """
        content = page.Content(
            heading=self._heading(),
            findings=self._findings(),
            plots=self._plots(),
            checks=self._checks(),
            options={**self._options(), "random_state": self.seed_},
            columns=self._columns(),
            variables=self._variables(),
            run=self.run_,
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
        self._require_fit()
        archive.write(path, self)

    def __repr__(self) -> str:
        changed = [
            f"{name}={_SHORT.repr(value)}"
            for name, value in self._options().items()
            if repr(value) != repr(self._defaults()[name])
        ]
        lines = [f"{type(self).__name__}({', '.join(changed)})"]
        lines += [f"  {name}: {' '.join(prior.split())}" for name, prior in self._priors().items()]
        if self._is_fitted():
            diagnostics = self.run_.diagnostics
            lines.append(f"  fitted to {self._fitted_to()} ({diagnostics.method}). {diagnostics.verdict()}")
        return "\n".join(lines)

    def _repr_html_(self) -> str | None:
        return page.card(self._heading(), self.run_.diagnostics) if self._is_fitted() else None

    def _heading(self) -> page.Heading:
        return page.Heading(type(self).__name__, self._fitted_to(), self._priors())

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def _variant(self, **changes: Any) -> Self:
        """An unfitted model like this one, with its seed."""
        return type(self)(**{**self._options(), "random_state": self.seed_, **changes})

    def _state(self) -> dict[str, Any]:
        state = self._options() | {name: value for name, value in vars(self).items() if name.endswith("_")}
        if isinstance(self.random_state, np.random.Generator | np.random.RandomState):
            state["random_state"] = self.seed_
        return state

    def _start(self) -> Settings:
        """Check the sampler's options and record the seed, so that even an unseeded fit can be repeated."""
        settings = Settings.of(self.n_chains, self.n_draws, self.random_state)
        self.seed_ = settings.seed
        return settings

    def _settings(self) -> Settings:
        return Settings.of(self.n_chains, self.n_draws, self.seed_)

    def _export(self, extra: dict[str, dict[str, Variable]]) -> Any:
        # ArviZ cannot summarise the infinite concentration of complete pooling.
        finite = {name: each for name, each in self._variables().items() if np.isfinite(each.values).any()}
        groups = {**extra, "posterior": finite | extra.get("posterior", {})}
        return to_datatree(self.run_, groups, self._settings().chains)

    def _check_draws_fit(self, columns: int) -> None:
        if columns * self.n_draws > MOST_DRAWN_VALUES:
            raise DataError(
                f"{self.n_draws:,} draws of {columns:,} values is past the limit of {MOST_DRAWN_VALUES:,} numbers. "
                "Ask for fewer groups or rows at a time."
            )

    def _is_fitted(self) -> bool:
        return hasattr(self, "run_")

    def _require_fit(self) -> None:
        if not self._is_fitted():
            raise self._not_fitted(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _warn_if_failed(self) -> None:
        diagnostics = self.run_.diagnostics
        if not diagnostics.ok:
            warnings.warn(" ".join([diagnostics.verdict(), *diagnostics.problems]), ConvergenceWarning, stacklevel=3)


_SHORT = reprlib.Repr()
_SHORT.maxother = 60


def described(value: Any) -> str:
    """A prior or a fixed value, for `_priors`."""
    return repr(value) if isinstance(value, Prior) else f"fixed at {_SHORT.repr(value)}"
