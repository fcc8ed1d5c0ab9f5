"""The commands that fit a model of bags, objects or sequences."""

import re

import numpy as np

import hbstan as hb
from hbstan.cli.files.sheet import gathered
from hbstan.cli.roles import chosen_features, pairs, roles_of
from hbstan.cli.session import Session, note


def counts(session: Session) -> int:
    args = session.args
    roles = roles_of(label=[*args.group, args.level, args.kind], count=args.count)
    reader = session.reader(list(roles))
    levels = [] if args.level else chosen_features(session, reader, list(roles))
    chunks = reader.chunks(roles | roles_of(count=levels), levels=levels)
    model = hb.DirichletMultinomial(**session.model_options())
    model.fit(chunks, group=args.group, level=args.level, count=args.count, kind=args.kind)
    table = model.predict_proba() if args.means else model.summary(interval=args.interval)
    if model.kinds != 1:
        kinds = model.partition().to_numpy()
        table.insert(0, "kind", np.repeat(kinds, len(table) // len(kinds)), allow_duplicates=True)
    return session.deliver(model, [table])


def objects(session: Session) -> int:
    args = session.args
    reader = session.reader([args.group, args.kind, *(args.features or [])])
    features = chosen_features(session, reader, [args.group, args.kind])
    by_position = {reader.position(name): name for name in features}
    levels = {
        by_position.get(reader.position(name), name): _levels(text) for name, text in pairs("--levels", args.levels)
    }
    chunks = reader.chunks(roles_of(label=[args.group, args.kind], category=features))
    model = hb.Overhypothesis(levels=levels, **session.model_options())
    model.fit(chunks if args.group else gathered(chunks), group=args.group, features=features, kind=args.kind)
    if not args.partition:
        return session.deliver(model, [model.summary(interval=args.interval)])
    return session.deliver(model, [(model.partition() if args.group else model.categories()).to_frame()])


def _levels(text: str) -> list[str]:
    if span := re.fullmatch(r"(\d{1,5})\.\.(\d{1,5})", text):
        return [str(level) for level in range(int(span[1]), int(span[2]) + 1)]
    return [level.strip() for level in text.split(",")]


def ngram(session: Session) -> int:
    args = session.args
    model = hb.NGramModel(
        order=args.order, discount=args.discount, min_count=args.min_count, **session.sampler_options()
    )
    table = model.fit(session.sequences(None, args.characters)).summary(interval=args.interval)
    if args.test:
        note(f"Perplexity on {args.test}: {model.perplexity(session.sequences(args.test, args.characters)):.2f}")
    return session.deliver(model, [table])
