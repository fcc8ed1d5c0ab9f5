"""The commands that fit a model of bags, objects or sequences."""

import re

import numpy as np
import pandas as pd

import hbstan as hb
from hbstan.cli.roles import chosen_features, pairs, roles_of
from hbstan.cli.session import Session, note
from hbstan.errors import OptionError


def counts(session: Session) -> int:
    args = session.args
    roles = roles_of(label=[*args.group, args.level, args.kind], count=args.count)
    reader = session.reader(list(roles))
    levels = [] if args.level else chosen_features(session, reader, list(roles))
    chunks = reader.chunks(roles | roles_of(count=levels), levels=levels)
    model = hb.DirichletMultinomial(**session.model_options())
    model.fit(chunks, group=args.group, level=args.level, count=args.count, kind=args.kind)
    table = model.predict_proba() if args.means else model.summary(by=args.by, interval=args.interval)
    if model.kinds != 1:
        kinds = model.partition().to_numpy()
        table.insert(0, "kind", np.repeat(kinds, len(table) // len(kinds)), allow_duplicates=True)
    return session.deliver(model, [table])


def objects(session: Session) -> int:
    args = session.args
    if args.group is None and (args.within or args.partly_labelled):
        raise OptionError("--within and --partly-labelled need --group, the column of categories.")
    named = [*args.within, args.group, args.kind]
    reader = session.reader([*named, *(args.features or [])])
    features = chosen_features(session, reader, named)
    by_position = {reader.position(name): name for name in features}
    levels = {
        by_position.get(reader.position(name), name): _levels(text) for name, text in pairs("--levels", args.levels)
    }
    chunks = reader.chunks(roles_of(label=named, category=[*features, *[args.group] * args.partly_labelled]))
    model = hb.Overhypothesis(levels=levels, attention=args.attention, **session.model_options())
    model.fit(
        chunks, group=[*args.within, args.group] if args.within else args.group, features=features, kind=args.kind
    )
    if not args.partition:
        return session.deliver(model, [model.summary(interval=args.interval)])
    discovers = args.group is None or args.partly_labelled
    return session.deliver(model, [(model.categories() if discovers else model.partition()).to_frame()])


def _levels(text: str) -> list[str]:
    if span := re.fullmatch(r"(\d{1,5})\.\.(\d{1,5})", text):
        return [str(level) for level in range(int(span[1]), int(span[2]) + 1)]
    return [level.strip() for level in text.split(",")]


def ngram(session: Session) -> int:
    args = session.args
    if args.surprisal and not args.test:
        raise OptionError("--surprisal lists the tokens of another text. Name that with --test.")
    if args.arpa == "-":
        raise OptionError("--arpa takes the name of a file.")
    train = session.sequences(None, args.characters)
    test = session.sequences(args.test, args.characters) if args.test else None
    model = hb.NGramModel(
        order=args.order, discount=args.discount, min_count=args.min_count, **session.sampler_options()
    ).fit(train)
    if test is not None:
        note(f"Perplexity on {args.test}: {model.perplexity(test):.2f}")
    table = surprisal_by_line(model, test) if args.surprisal else model.summary(interval=args.interval)
    status = session.deliver(model, [table])
    # Last, so that a token which ARPA cannot hold does not cost the other results.
    if args.arpa and (model.diagnostics().ok or args.force):
        model.to_arpa(args.arpa)
    return status


def surprisal_by_line(model: hb.NGramModel, sequences: pd.Series) -> pd.DataFrame:
    """Each token's surprisal, by its line in the file and its place in that line, both from 1."""
    table = model.surprisal(sequences)
    sequence, position = (table.index.get_level_values(name) for name in ("sequence", "position"))
    return table.set_axis(
        pd.MultiIndex.from_arrays([sequences.index[sequence], position + 1], names=["line", "position"])
    )
