"""The commands for one value per group: `rates`, `events`, `means` and `lifts`."""

from dataclasses import fields
from typing import Any

import pandas as pd

import hbstan as hb
from hbstan.cli.roles import feature_roles, group_roles
from hbstan.cli.session import Session, note
from hbstan.errors import OptionError
from hbstan.pooling.groups.observed import COLUMNS
from hbstan.tables import labels
from hbstan.tables.rates import RateColumns

_COMPARISONS = ("best", "ranks", "lift", "difference", "outliers", "by")


def rates(session: Session) -> int:
    return _fit(session, hb.HierarchicalBeta)


def events(session: Session) -> int:
    return _fit(session, hb.HierarchicalPoisson)


def means(session: Session) -> int:
    return _fit(session, hb.HierarchicalNormal)


def lifts(session: Session) -> int:
    args = session.args
    outcome = {name: getattr(args, name) for name in ("successes", "trials", "success_value")}
    roles = group_roles(RateColumns(group=[*args.experiment, *args.segment, args.arm], **outcome))
    design = {name: getattr(args, name) for name in ("arm", "baseline", "experiment", "segment")}
    session.write([hb.log_lifts(session.reader(list(roles)).chunks(roles), **design, **outcome)])
    return 0


def _fit(session: Session, model_type: Any) -> int:
    args, kind = session.args, COLUMNS[session.args.command]
    given = {each.name: getattr(args, each.name) for each in fields(kind) if each.name != "categorical"}
    covariates = given["covariates"] = args.covariates or []
    roles, prior = group_roles(kind(**given)), args.prior and hb.load(args.prior)
    if prior is not None and not isinstance(prior, model_type):
        raise OptionError(f"--prior takes a model that `hbstan {args.command}` saved, not a {type(prior).__name__}.")
    model, reader = model_type(prior=prior, **session.model_options()), session.reader([*roles, *covariates])
    return deliver(session, model.fit(reader.chunks(feature_roles(session, reader, covariates) | roles), **given))


def deliver(session: Session, model: Any) -> int:
    args = session.args
    if not args.population:
        table, schema = _compared(session, model), model.schema()
        if session.is_shown:
            table = COLUMNS[schema.task](**schema.columns).in_own_names(table)
        return session.deliver(model, [table])
    for name in _COMPARISONS:
        if getattr(args, name) is not None:
            raise OptionError(f"--population lists no groups, so it cannot go with --{name}.")
    return session.deliver(model, [model.population(interval=args.interval)])


def _compared(session: Session, model: Any) -> pd.DataFrame:
    args = session.args
    table, parts = model.summary(by=args.by, interval=args.interval), []
    if args.best:
        best = model.best(higher_is_better=args.best == "high", by=args.by)
        parts.append(best.rename(columns={"probability": "p_best"}))
    if args.ranks:
        ranks = model.ranks(higher_is_better=args.ranks == "high", by=args.by, interval=args.interval)
        parts.append(_with_interval(ranks, "rank"))
    if baseline := args.lift or args.difference:
        name, baseline = "lift" if args.lift else "difference", baseline[0] if len(baseline) == 1 else tuple(baseline)
        others = table.index.delete(labels.positions_of(table.index, [baseline]))
        change = getattr(model, name)(others, baseline, by=args.by, interval=args.interval)
        parts.append(_with_interval(change.rename(columns={"median": name}), name).join(change["p_higher"]))
    if parts and "adjusted" in table:
        note("Groups are compared by their risk-adjusted rates.")
    if args.outliers is not None:
        if args.by not in (None, model.schema().columns["group"][-1]):
            raise OptionError("--outliers applies to the innermost groups, so it cannot go with --by.")
        parts.append(model.outliers(args.outliers)[["p_value", "q_value", "outlier", "direction", "reliable"]])
    return pd.concat([table, *(part.reindex(table.index) for part in parts)], axis=1).rename_axis(columns=None)


def _with_interval(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table[[name, "lower", "upper"]].set_axis([name, f"{name}_lower", f"{name}_upper"], axis=1)
