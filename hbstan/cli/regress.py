"""`hbstan regress`: a multilevel regression from a formula, or a nested one from named columns."""

from typing import Any

import pandas as pd

import hbstan as hb
from hbstan.cli.files.sheet import gathered
from hbstan.cli.roles import feature_roles, pairs, roles_of
from hbstan.cli.session import Session
from hbstan.errors import OptionError, option
from hbstan.regression.multilevel.formula import Formula

_FOR_A_FORMULA = ("trials", "exposure", "se", "weight", "success_value")
_FOR_NAMED_COLUMNS = ("response", "group", "features", "varying")


def regress(session: Session) -> int:
    args = session.args
    sign: dict[str, Any] = {name: {"+": 1, "-": -1}.get(text, text) for name, text in pairs("--sign", args.sign)}
    for name in _FOR_NAMED_COLUMNS if args.formula else (*_FOR_A_FORMULA, "levels"):
        if getattr(args, name):
            raise OptionError(f"{option(name)} {'cannot go with' if args.formula else 'needs'} --formula.")
    if args.formula:
        return _by_formula(session, sign)
    if not args.response or not args.group or args.family != "normal":
        raise OptionError("Give --formula or, for a normal outcome over nested groups, --response and --group.")
    return _nested(session, sign)


def _by_formula(session: Session, sign: dict[str, Any]) -> int:
    args, formula = session.args, Formula.of(session.args.formula)
    named = [*formula.response.columns, *formula.feature_columns, *formula.groups]
    reader = session.reader([*named, args.trials, args.exposure, args.se, args.weight])
    transformed = [name for each in [formula.response, *formula.features] if each.tree for name in each.columns]
    response = {
        "ordinal": "category",
        "binomial": "count" if args.trials else "outcome",
        "normal": "measure",
        "student": "measure",
    }
    roles = roles_of(label=formula.groups) | feature_roles(session, reader, formula.feature_columns)
    roles |= roles_of(category=[each.name for each in formula.features if each.is_factor])
    roles |= {name: response.get(args.family, "count") for name in formula.response.columns}
    roles |= roles_of(measure=[*transformed, args.exposure, args.se], count=args.trials, weight=args.weight)
    model = hb.MultilevelRegression(
        args.formula, family=args.family, sign=sign, levels=args.levels, **session.sampler_options()
    )
    model.fit(gathered(reader.chunks(roles)), **{name: getattr(args, name) for name in _FOR_A_FORMULA})
    if args.by:
        return session.deliver(model, [model.effects(args.by, interval=args.interval)])
    tables = model.summary(interval=args.interval), model.population(interval=args.interval)
    estimates = [table.rename(columns=dict.fromkeys(("mean", "median"), "estimate")) for table in tables]
    return session.deliver(model, [pd.concat(estimates).rename_axis("term")])


def _nested(session: Session, sign: dict[str, Any]) -> int:
    args = session.args
    reader = session.reader([args.response, *args.group, *args.features])
    roles = roles_of(label=args.group, measure=args.response) | feature_roles(session, reader, args.features)
    model = hb.NestedRegression(sign=sign, **session.sampler_options())
    model.fit(
        gathered(reader.chunks(roles)),
        response=args.response,
        group=args.group,
        features=args.features,
        varying=args.varying,
    )
    return session.deliver(
        model,
        [model.summary(by=args.by, interval=args.interval) if args.by else model.population(interval=args.interval)],
    )
