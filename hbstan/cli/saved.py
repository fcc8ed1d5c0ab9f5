"""The commands that use a saved model: `predict`, `update` and `report`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import hbstan as hb
from hbstan.cli import groups
from hbstan.cli.files.columns import Role
from hbstan.cli.files.reader import Reader
from hbstan.cli.files.sheet import gathered
from hbstan.cli.fit import surprisal_by_line
from hbstan.cli.roles import group_roles, roles_of
from hbstan.cli.session import FAILED_CHECKS, Session, note
from hbstan.errors import DataError, OptionError
from hbstan.pooling.groups.observed import COLUMNS
from hbstan.tables import bins, frames, labels
from hbstan.tables.groups import GroupColumns
from hbstan.tables.schema import Schema, Task

Tables = Iterator[pd.DataFrame]


def predict(session: Session) -> int:
    model = hb.load(session.args.saved_model)
    if model.schema().task not in _BY_TASK:
        raise OptionError(
            f"predict reads tables and text, and this {type(model).__name__} takes {model.schema().task}. "
            "In Python, use hbstan.load(path).predict(...)."
        )
    apply = _BY_TASK[model.schema().task]
    for name, users in _USED_BY.items():
        if getattr(session.args, name) and apply not in users:
            raise OptionError(f"--{name.replace('_', '-')} does not apply to a {type(model).__name__}. Leave it out.")
    return session.deliver(model, apply(session, model))


def update(session: Session) -> int:
    model = hb.load(session.args.saved_model)
    schema = model.schema()
    if schema.task not in COLUMNS:
        raise OptionError(
            f"update takes a model of rates, events or means, not a {type(model).__name__}. "
            "Fit it again to all the data."
        )
    roles = _covariate_roles(schema) | group_roles(COLUMNS[schema.task](**schema.columns))
    model.partial_fit(session.reader(list(roles)).chunks(roles, _known_labels(schema)))
    if not session.args.save:
        note("The saved model is unchanged. To keep this fit, pass --save.")
    return groups.deliver(session, model)


def report(session: Session) -> int:
    model = hb.load(session.args.saved_model)
    path = model.report(session.args.output, title=session.args.title)
    note(f"Wrote {path}. {model.diagnostics(predictive=True).verdict()}")
    return 0 if model.diagnostics().ok else FAILED_CHECKS


def _by_row(
    session: Session, reader: Reader, roles: dict[Any, Role], known: dict[Any, Any], apply: Callable[[Any], Any]
) -> Tables:
    """A result per row, under the columns that --keep names or else its line number."""
    keep = session.args.keep
    for chunk in reader.chunks(roles_of(copy=keep) | roles, known):
        yield _labelled(apply(chunk), chunk, keep)


def _labelled(results: pd.DataFrame, rows: pd.DataFrame, keep: list[str]) -> pd.DataFrame:
    return results.set_axis(pd.MultiIndex.from_frame(rows[keep])) if keep else results


def _feature_roles(schema: Schema) -> dict[Any, Role]:
    numeric = [name for name, each in schema.labels.items() if bins.is_binned(each) or frames.is_number_column(each)]
    return roles_of(copy=schema.texts, category=list(schema.labels), measure=[*numeric, *schema.numbers])


def _classes(session: Session, model: Any) -> Tables:
    costs = None
    if session.args.costs:
        reader = session.reader(model.classes_.tolist(), session.args.costs)
        action, classes = reader.sheet.names[0], model.classes_.tolist()
        costs = gathered(reader.chunks(roles_of(label=action, measure=classes))).set_index(action)

    def apply(chunk: pd.DataFrame) -> pd.DataFrame:
        chance = pd.DataFrame(model.predict_proba(chunk[model.features_]), chunk.index, model.classes_)
        table = chance.set_axis([f"p[{name}]" for name in model.classes_], axis=1)
        if getattr(model, "many_labels_", False):
            return table if costs is None else model.decide(chunk, costs)
        table.insert(0, "prediction", model.classes_[chance.to_numpy().argmax(axis=1)])
        return table if costs is None else pd.concat([hb.decide(chance, costs), table], axis=1)

    return _by_row(
        session, session.reader(model.features_), _feature_roles(model.schema()), model.schema().labels, apply
    )


def _density(session: Session, model: Any) -> Tables:
    def apply(chunk: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({"log_probability": model.score_samples(chunk[model.features_])}, chunk.index)

    return _by_row(
        session, session.reader(model.features_), _feature_roles(model.schema()), model.schema().labels, apply
    )


def _tier_labels(known: pd.Index) -> dict[Any, Any]:
    return {name: known.unique(level) for level, name in enumerate(known.names)}


def _known_labels(schema: Schema) -> dict[Any, Any]:
    return schema.labels | _tier_labels(schema.groups)


def _covariate_roles(schema: Schema) -> dict[Any, Role]:
    return roles_of(category=list(schema.labels), measure=schema.numbers)


def _refuse_new_outcomes(session: Session, columns: GroupColumns, fitted: pd.DataFrame) -> None:
    """Predictions ignore the file's outcomes, so any but those that were fitted would seem to have been used."""
    unused: dict[str, Any] = {"covariates": []} | ({"expected": None} if "expected" in fitted else {})
    columns, reader = replace(columns, **unused), session.reader(columns.group, note=lambda _: None)
    if all(map(reader.has, columns.outcomes().values())):
        chunks = reader.chunks(group_roles(columns))
        given = columns.tallied(chunk.dropna() for chunk in chunks).frame().iloc[:, :2]  # a blank is to be predicted
        rows = labels.find(fitted.index, given.index)
        if np.allclose(given, fitted[given.columns].to_numpy()[rows] * (rows >= 0)[:, None], rtol=1e-12, atol=0):
            return
    raise DataError(
        f"Column {next(iter(columns.outcomes().values()))!r} holds outcomes that the model was not fitted to, and "
        "predict would ignore them. To add them to the model, run `hbstan update MODEL FILE`. For the groups as they "
        "stand, remove that column."
    )


def _groups(session: Session, model: Any) -> Tables:
    args, schema = session.args, model.schema()
    columns = COLUMNS[schema.task](**schema.columns)
    reader, (outcome, *sizes) = session.reader(columns.group), columns.outcomes().values()
    if reader.has(outcome):
        _refuse_new_outcomes(session, columns, schema.counts)
    optional = _covariate_roles(schema) | roles_of(number=sizes if "expected" in schema.counts else [])
    roles = {name: role for name, role in optional.items() if reader.has(name)} | roles_of(label=columns.group)

    def apply(chunk: pd.DataFrame) -> pd.DataFrame:
        return model.summary(chunk, interval=args.interval, allow_new=args.allow_new)

    return _by_row(session, reader, roles, _known_labels(schema), apply)


def _counts(session: Session, model: Any) -> Tables:
    """Known groups' distributions or, if the file has counts, those of new groups with these counts."""
    schema = model.schema()
    columns, levels, group = schema.columns, schema.labels[schema.columns["level"]].tolist(), list(schema.groups.names)
    reader = session.reader([*group, *levels])
    long_form = columns["level"] is not None and reader.has(columns["level"])
    if session.args.keep and (long_form or any(map(reader.has, levels))):
        raise OptionError("--keep does not apply to new counts, whose rows are added up by group. Leave it out.")
    if long_form:
        roles = roles_of(label=[*group, columns["level"]], count=columns["count"])
        yield model.predict_new(gathered(reader.chunks(roles, {columns["level"]: levels})))
    elif any(map(reader.has, levels)):
        named = [name for name in group if reader.has(name)]
        frame = gathered(reader.chunks(roles_of(label=named, count=levels)))
        yield model.predict_new(frame.set_index(named) if named else frame)
    else:
        yield from _by_row(
            session,
            reader,
            roles_of(label=group),
            _tier_labels(schema.groups),
            lambda chunk: model.predict_proba(chunk, allow_new=session.args.allow_new),
        )


def _objects(session: Session, model: Any) -> Tables:
    """The rows are candidates: for the category that each names, or for the exemplar's."""
    schema = model.schema()
    features, group = schema.columns["features"], list(schema.groups.names)

    def rows(path: str | None, extra: dict[Any, Role], outer: list[Any]) -> pd.DataFrame:
        reader = session.reader(features, path)
        roles = extra | roles_of(label=list(filter(reader.has, outer)), category=list(filter(reader.has, features)))
        return gathered(reader.chunks(roles, schema.labels))

    args = session.args
    candidates = rows(None, roles_of(copy=args.keep, label=[] if args.exemplar else group), [])
    chosen = model.choose(candidates, exemplar=rows(args.exemplar, {}, group[:-1]) if args.exemplar else None)
    yield _labelled(chosen.to_frame(), candidates, args.keep)


def _choices(session: Session, model: Any) -> Tables:
    """The rows are trials, with a model's probability for each option."""
    options = model.schema().numbers
    roles = roles_of(measure=options)
    return _by_row(session, session.reader(options), roles, {}, lambda chunk: model.predict_proba(chunk[options]))


def _lines(session: Session, model: Any) -> Tables:
    args, schema = session.args, model.schema()
    group, roles = schema.columns["group"], _feature_roles(schema)
    reader = session.reader([*group, *roles])
    roles |= roles_of(label=[name for name in group if reader.has(name) or not args.allow_new])
    return _by_row(
        session,
        reader,
        roles,
        _known_labels(schema),
        lambda chunk: model.predict_interval(chunk, interval=args.interval, allow_new=args.allow_new),
    )


def _formula_rows(session: Session, model: Any) -> Tables:
    args, schema = session.args, model.schema()
    reader = session.reader([*schema.labels, *schema.numbers])
    present = [name for name in schema.optional if reader.has(name) or not args.allow_new]
    features = [name for name in schema.labels if name not in schema.optional]
    se = schema.columns["se"] if schema.columns["se"] and reader.has(schema.columns["se"]) else None
    roles = roles_of(label=present, category=features, measure=[*schema.numbers, schema.columns["exposure"], se])

    def apply(chunk: pd.DataFrame) -> pd.DataFrame:
        table = model.predict_interval(chunk, interval=args.interval, allow_new=args.allow_new)
        return (
            table
            if table.columns.nlevels == 1
            else table.set_axis([f"{name}[{level}]" for name, level in table], axis=1)
        )

    return _by_row(session, reader, roles, schema.labels, apply)


def _sequences(session: Session, model: Any) -> Tables:
    args = session.args
    if args.header_rows is not None or args.transpose or args.where or args.na_values or args.missing == "drop":
        raise OptionError("A language model reads lines of text, not a table. Leave out the options for tables.")
    sequences = session.sequences(None, args.characters or model.schema().characters)
    if args.surprisal:
        yield surprisal_by_line(model, sequences)
    else:
        scores = model.log_probability(sequences).to_numpy()
        yield pd.DataFrame({"tokens": sequences.map(len), "log_probability": scores})


_BY_TASK: dict[Task, Callable[[Session, Any], Tables]] = {
    "rates": _groups,
    "events": _groups,
    "means": _groups,
    "counts": _counts,
    "objects": _objects,
    "choices": _choices,
    "classes": _classes,
    "density": _density,
    "responses": _lines,
    "formula": _formula_rows,
    "sequences": _sequences,
}
_USED_BY = {
    "costs": (_classes,),
    "exemplar": (_objects,),
    "characters": (_sequences,),
    "surprisal": (_sequences,),
    "allow_new": (_groups, _counts, _lines, _formula_rows),
    "keep": (_classes, _density, _groups, _counts, _objects, _choices, _lines, _formula_rows),
}
