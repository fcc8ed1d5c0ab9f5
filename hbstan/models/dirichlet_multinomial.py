"""Groups' distributions over the levels of one feature."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from hbstan import budgets
from hbstan.aliases import Groups, Hyperparameter, Label, Labels, PerLabel, Seed, Table, Tables
from hbstan.errors import DataError, OptionError, check_whole
from hbstan.inference import plain
from hbstan.models.base import Plots, fitting, result
from hbstan.models.grouped import GroupedCounts
from hbstan.posterior.draws import medians
from hbstan.posterior.sampling import label_rng, seed_of
from hbstan.priors import BetaConjugate
from hbstan.reports import plots
from hbstan.tables import counts, frames, labels
from hbstan.tables.labels import label_texts
from hbstan.tables.tally import Tally, add
from hbstan.tables.total_checks import refuse_totals, warn_of_total_columns, warn_of_totals


class DirichletMultinomial(GroupedCounts):
    """Each group's distribution over levels, drawn from Dirichlet(concentration x base).

    Parameters
    ----------
    base
        The population's distribution: a prior, `Dirichlet(1)` by default, or one probability per level.
    concentration
        How alike the groups are: a prior, `Spread(HalfStudentT(3, 1))` by default, or a number.
    pseudocounts
        Instead, a fixed prior: one number for every level, or one each.
    prior
        Instead, a `DirichletMultinomial` fitted to past groups, or `BetaConjugate` for two levels.
    levels
        Every possible level, if the data may lack some.
    kinds, kind_concentration
        1, the most kinds that there may be, or `"learn"` for a Chinese restaurant process with that concentration.
    method
        `"nuts"` or `"empirical_bayes"`. Learnt kinds use Gibbs sampling.
    n_chains, n_draws, random_state
        Chains, draws over all chains, and the seed.

    Attributes
    ----------
    columns_
        The columns that `fit` was given, by role.
    seed_
        The seed that was used, with which an unseeded fit can be repeated.

    Examples
    --------
    >>> import hbstan as hb
    >>> bags = hb.DirichletMultinomial(pseudocounts=1).fit([[3, 0, 0], [1, 1, 1]])
    >>> bags.predict_proba().loc[0].round(2).tolist()
    [0.67, 0.17, 0.17]
    """

    levels: Any
    columns_: dict[str, Any]

    def __init__(
        self,
        *,
        base: Hyperparameter | None = None,
        concentration: Hyperparameter | None = None,
        pseudocounts: PerLabel | None = None,
        prior: "BetaConjugate | DirichletMultinomial | None" = None,
        levels: Labels | None = None,
        kinds: int | str = 1,
        kind_concentration: float = 0.5,
        method: str = "nuts",
        n_chains: int = 4,
        n_draws: int = 4000,
        random_state: Seed | None = None,
    ) -> None:
        self.base = base
        self.concentration = concentration
        self.pseudocounts = pseudocounts
        self.prior = prior
        self.levels = levels
        self.kinds = kinds
        self.kind_concentration = kind_concentration
        self.method = method
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.random_state = random_state

    @fitting
    def fit(
        self,
        data: Tables,
        *,
        group: Labels | None = None,
        level: Label | None = None,
        count: Label | None = None,
        kind: Labels | None = None,
    ) -> Self:
        """Fit to groups x levels (a table, an array or a sparse matrix), or to long form.

        Parameters
        ----------
        data
            The counts, which may come as a Dask DataFrame or an iterator of tables.
        group
            The column of labels; by default, the index. A group's rows are added up.
        level, count
            For long form: the column of levels and, unless each row is one observation, that of counts.
        kind
            Known kinds: a column, or one label per group.

        Returns
        -------
        self
            This model, fitted.
        """
        self.columns_ = {"group": group, "level": level, "count": count, "kind": None if _listed(kind) else kind}
        tally, *known = _read(data, group, level, count, kind)
        return self._fit(tally, known[0] if known else None)

    @fitting
    def partial_fit(self, data: Tables, **columns: Any) -> Self:
        """Add counts and fit again. Columns are named as in `fit`, and are remembered from it.

        Rows are matched by label, and an array's labels are its row numbers.

        Parameters
        ----------
        data
            The rows, in a table, a Dask DataFrame or an iterator of tables.
        **columns
            The columns' names, as in `fit`, where they have changed.

        Returns
        -------
        self
            This model, fitted.
        """
        if not self._is_fitted():
            return self.fit(data, **columns)
        tally, *known = _read(data, **(self.columns_ | columns))
        return self._fit(add([self.tallies_[0], tally]), self._added_kinds(known))

    def _fit(self, tally: Tally, known_kinds: Tally | None) -> Self:
        if self.levels is not None or self._past() or self.columns_["level"] is not None:
            past = [model.tallies_[0].levels for model in self._past()[:1]]
            tally = counts.declared(tally, "the table", next(iter(past), None) if self.levels is None else self.levels)
        if len(tally.levels) < 2 and len(tally.groups):
            raise DataError(f"There must be at least two levels, not {tally.levels.tolist()}. Declare them in levels=.")
        self._fit_tallies([tally], known_kinds)
        return self

    def _plain_program(self) -> plain.PlainProgram:
        return plain.dirichlet_multinomial(*self._of_one_kind())

    def _bags(self, data: Any) -> tuple[sparse.csr_array, pd.Index]:
        """Counts over the fitted levels: by name if they have names, and otherwise by position."""
        levels, data = self._levels()[0], frames.to_pandas(data)
        if isinstance(data, pd.DataFrame | pd.Series | dict):
            data = frames.as_rows(data)
            long = self.columns_["level"] is not None and self.columns_["level"] in data
            present = {role: name for role, name in self.columns_.items() if set(frames.names_of(name)) <= set(data)}
            tally = counts.count_table(data, **(self.columns_ | {"kind": None} if long else present))[0]
            return self._aligned([tally]), tally.groups
        tally = counts.count_table(data if sparse.issparse(data) else np.atleast_2d(data))[0]
        if len(tally.levels) != len(levels):
            raise DataError(f"Expected counts of {len(levels)} levels, not {len(tally.levels)}.")
        return tally.counts, tally.groups

    def _empty(self, groups: int = 1) -> sparse.csr_array:
        return sparse.csr_array((groups, len(self._levels()[0])))

    @result
    def summary(self, groups: Groups | None = None, *, interval: float = 0.95) -> pd.DataFrame:
        """For each group and level: `count`, `raw` share, posterior `mean`, `sd`, `lower` and `upper`.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        interval
            The probability of each central interval.

        Returns
        -------
        DataFrame
            A row per group and level.
        """
        return self._level_summary(groups, interval)

    @result
    def predict_proba(self, groups: Groups | None = None, *, allow_new: bool = False) -> pd.DataFrame:
        """Posterior mean distributions.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.
        allow_new
            Give an unknown group the population's distribution, in place of an error.

        Returns
        -------
        DataFrame
            Groups x levels; each row sums to 1.
        """
        wanted = self._groups() if groups is None else labels.as_labels(groups, self._groups())
        rows, position = np.unique(labels.find_groups(self._groups(), wanted, allow_new), return_inverse=True)
        means = self._distributions()[0].taken(rows).thinned(budgets.SHARE_MEANS.count_for(len(self._groups()))).means()
        if (rows < 0).any():
            means[rows < 0] = self.predict_new().to_numpy()
        return pd.DataFrame(means[position], wanted, self._levels()[0], copy=False)

    @result
    def predict_new(self, data: Table | None = None, *, kind: Label | None = None) -> pd.DataFrame:
        """The distribution of a new group, or of each new group given a row of its first counts.

        Parameters
        ----------
        data
            The new groups' counts, in the form that `fit` took.
        kind
            The new group's kind, if it is known.

        Returns
        -------
        DataFrame
            New groups x levels; each row sums to 1.
        """
        matrix, index = (self._empty(), pd.Index(["new"], name="group")) if data is None else self._bags(data)
        new = self._new_groups(matrix, kind).thinned(budgets.NEW_BAGS.count_for(matrix.nnz + len(index)))
        return pd.DataFrame(new.means(), index, self._levels()[0])

    @result
    def log_probability(self, data: Table, *, group: Label | None = None, kind: Label | None = None) -> pd.Series:
        """The log probability of each bag of counts, in any order, from a new group or from `group`.

        Parameters
        ----------
        data
            The bags' counts, in the form that `fit` took.
        group
            A fitted group; by default, a new one.
        kind
            The new group's kind, if it is known.

        Returns
        -------
        Series
            One value per bag.
        """
        matrix, index = self._bags(data)
        orderings = self._distributions()[0].new(matrix).log_orderings()
        return pd.Series(self._log_probability(matrix, group, kind) + orderings, index, name="log_probability")

    @result
    def sequence_log_probability(
        self, sequence: Iterable[Label], *, group: Label | None = None, kind: Label | None = None
    ) -> float:
        """The log probability of these levels in this order, from a new group or from `group`.

        Parameters
        ----------
        sequence
            The levels, in order.
        group
            A fitted group; by default, a new one.
        kind
            The new group's kind, if it is known.

        Returns
        -------
        float
            A natural logarithm.
        """
        levels = self._levels()[0]
        codes = labels.locate(levels, labels.as_labels(list(sequence), levels), "level", "Declare it in levels=.")
        return float(
            self._log_probability(sparse.csr_array([np.bincount(codes, minlength=len(levels)) * 1.0]), group, kind)[0]
        )

    def _log_probability(self, matrix: sparse.csr_array, group: Any, kind: Any) -> Any:
        bags = matrix.shape[0]
        if group is not None and kind is not None:
            raise OptionError("Give group= or kind=, not both: a fitted group has its own kind.")
        source = self._new_groups(self._empty(bags), kind) if group is None else self._distributions([group] * bags)[0]
        return source.thinned(budgets.NEW_BAGS.count_for(matrix.nnz + bags)).log_probability(matrix)

    @result
    def draws(self, groups: Groups | None = None) -> pd.DataFrame:
        """Posterior draws of the groups' distributions, as draws x (group, level); the same on every call.

        Parameters
        ----------
        groups
            One label, several, or a table with the group columns; by default, all.

        Returns
        -------
        DataFrame
            A row per draw.
        """
        chosen, wanted = self._distributions(groups)
        columns = self._cells(wanted)
        self._check_draws_fit(len(columns))
        draws = np.arange(self._settings().total) % len(chosen.values)
        drawn = np.empty((len(draws), len(wanted), chosen.layout.levels))
        for row, text in enumerate(label_texts(wanted)):
            drawn[:, row] = chosen.taken(slice(row, row + 1)).draw(label_rng(self.seed_, text), draws)
        return pd.DataFrame(drawn.reshape(len(draws), -1), columns=columns, copy=False).rename_axis("draw")

    @result
    def sample(
        self, n: int = 1, *, trials: int, group: Label | None = None, random_state: Seed | None = None
    ) -> pd.DataFrame:
        """Simulate `n` bags of `trials` counts, each from a new group or from `group`.

        Parameters
        ----------
        n
            How many to generate.
        trials
            The total count of each bag.
        group
            A fitted group; by default, a new one.
        random_state
            The seed.

        Returns
        -------
        DataFrame
            Bags x levels of counts.
        """
        rng = np.random.default_rng(seed_of(random_state))
        source = self._new_groups(self._empty(), None) if group is None else self._distributions([group])[0]
        shares = source.draw(rng, rng.integers(len(source.values), size=check_whole("n", n)))
        return pd.DataFrame(rng.multinomial(check_whole("trials", trials, 0), shares), columns=self._levels()[0])

    def _fitted_to(self) -> str:
        tally = self.tallies_[0]
        return f"{len(tally.groups):,} groups x {len(tally.levels):,} levels, {tally.counts.sum():,.0f} counts"

    def _findings(self) -> dict[str, pd.DataFrame]:
        groups = self._groups()[: max(1, 80 // len(self._levels()[0]))]
        title = "Groups" if len(groups) == len(self._groups()) else f"The first {len(groups)} of the groups"
        return {"Population": self.population(), **self._kind_findings(), title: self.summary(groups)}

    def _plots(self) -> Plots:
        def base(ax: Any) -> Any:
            variable = self._variables()["base"]
            table = medians(variable.values, [name[5:-1] for name in variable.names("base")], 0.95)
            return plots.intervals(table.nlargest(plots.MOST_LABELS, "median"), "Base, for the commonest levels", ax=ax)

        return {"base": base, **super()._plots()}


def _listed(kind: Any) -> bool:
    return pd.api.types.is_list_like(kind)


def _read(data: Any, group: Any, level: Any, count: Any, kind: Any) -> list[Tally]:
    tally, *known = counts.count_table(data, group, level, count, None if _listed(kind) else kind)
    refuse_totals(tally.groups, tally.counts)
    refuse_totals(tally.levels, tally.counts.T.tocsr())
    if level is None:
        warn_of_total_columns(tally)
        warn_of_totals(data, frames.names_of(group), tally.levels.tolist(), tally)
    elif count is not None:
        warn_of_totals(data, [*frames.names_of(group), level], [count], tally)
    if not _listed(kind):
        return [tally, *known]
    given = pd.Series(kind, name="kind")
    if isinstance(kind, dict | pd.Series) and (labels.find(given.index.unique(), tally.groups) >= 0).all():
        given = given[~given.index.duplicated()].loc[tally.groups]
    if len(given) != len(tally.groups):
        raise DataError(
            f"kind has {len(given)} labels for {len(tally.groups)} groups. Give one each, or name a column."
        )
    return [tally, Tally.of((np.arange(len(given)), tally.groups), labels.required(given))]
