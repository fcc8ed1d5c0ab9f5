"""`hbstan classify`: fit a classifier and say how well it predicts."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import hbstan as hb
from hbstan.classification.held_out import HeldOut
from hbstan.cli.files.sheet import gathered
from hbstan.cli.roles import chosen_features, feature_roles, roles_of
from hbstan.cli.session import Session, note
from hbstan.errors import OptionError, check_whole
from hbstan.tables import labels

MODELS = {
    "naive-bayes": "NaiveBayes",
    "multinomial-naive-bayes": "MultinomialNaiveBayes",
    "tabular": "TabularClassifier",
    "softmax": "SoftmaxRegression",
    "neural": "NeuralClassifier",
}


def classify(session: Session) -> int:
    args, many_labels = session.args, len(session.args.target) > 1
    model = _model(session)
    reader = session.reader([*args.target, args.weight, *(args.text or args.features or [])])
    roles = roles_of(**{"number" if many_labels else "category": args.target}) | roles_of(weight=args.weight)
    features = [name for name in args.text or chosen_features(session, reader, list(roles)) if name not in roles]
    if args.text or type(model).__name__ == "MultinomialNaiveBayes":
        roles |= roles_of(**{"copy" if args.text else "number": features})
    chunks = reader.chunks(roles | feature_roles(session, reader, [name for name in features if name not in roles]))
    start = list(itertools.islice(chunks, 2))
    if len(start) > 1 and hasattr(model, "partial_fit"):  # counts stream, and leave-one-out needs no refits
        model.fit(itertools.chain(start, chunks), args.target[0], args.weight)
        return session.deliver(model, [model.held_out_.scores.rename_axis("held out by")])
    frame = gathered(itertools.chain(start, chunks))
    data = (
        frame[features[0] if args.text and args.model == "softmax" else features],
        frame[args.target if many_labels else args.target[0]],
        frame[args.weight] if args.weight else None,
    )
    model.fit(*data)
    scores = (
        _cross_validated(model, *data, check_whole("--folds", args.folds, 2)) if args.folds else model.held_out_.scores
    )
    return session.deliver(model, [scores.rename_axis("held out by")])


def _model(session: Session) -> Any:
    args = session.args
    name = args.model or ("multinomial-naive-bayes" if args.text else "naive-bayes")
    if (len(args.target) > 1 or args.hidden is not None) and name != "neural":
        raise OptionError("--hidden, and several --target columns (many labels), need --model neural.")
    if args.text and (name not in ("multinomial-naive-bayes", "softmax") or args.features):
        raise OptionError("--text takes the place of --features, and needs --model multinomial-naive-bayes or softmax.")
    if name == "softmax" and len(args.text or []) > 1:
        raise OptionError("With --model softmax, --text takes one column.")
    options = {"hidden": args.hidden, "method": args.method and args.method.replace("-", "_")}
    given = {option: value for option, value in options.items() if value is not None}
    return getattr(hb, MODELS[name])(**session.sampler_options(), **given)


def _cross_validated(
    model: Any, X: pd.DataFrame | pd.Series, y: Any, weight: pd.Series | None, folds: int
) -> pd.DataFrame:
    classes, many_labels = pd.Index(model.classes_), isinstance(y, pd.DataFrame)
    truth = y.to_numpy() if many_labels else labels.codes_in(classes, y)[:, None] == np.arange(len(classes))
    sizes = np.ones(len(X)) if weight is None else weight.to_numpy(dtype=float)
    if (sizes > 1).any():
        note("Weights count as repeated rows, which folds cannot split, so the scores are leave-one-out.")
        return model.held_out_.scores
    # Deal each class's rows round the folds. A class with one row cannot be both learnt and tested.
    shuffled, strata = np.random.default_rng(model.seed_).permutation(len(X)), truth.argmax(axis=1)
    fold = np.argsort(shuffled[np.argsort(strata[shuffled], kind="stable")]) % folds
    fold[(sizes == 0) | ((np.bincount(strata, sizes > 0)[strata] < 2) & (not many_labels))] = -1
    chance, tested = np.zeros(truth.shape), fold >= 0
    if not tested.any():
        return model.held_out_.scores
    for held in (fold == number for number in np.unique(fold[tested])):
        part = clone(model).set_params(random_state=model.seed_).fit(X[~held], y[~held], sizes[~held])
        chance[np.ix_(held, labels.find(classes, pd.Index(part.classes_)))] = part.predict_proba(X[held])
        if not part.diagnostics().ok:
            note("A fold's fit failed its checks, so the scores are approximate.")
    method, counts = f"{folds}-fold cross-validation", (truth * sizes[:, None])[tested]
    if many_labels:
        return HeldOut.of_labels(chance[tested], counts, sizes[tested], method).scores
    return HeldOut.of(chance[tested], counts, classes, method).scores
