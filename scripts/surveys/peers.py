"""A classifier's held-out log loss beside scikit-learn's."""

from typing import Any

import numpy as np
import pandas as pd
from benchmarks import league
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from surveys.answers import Gap

_PEERS = league.TOOLS | {"MultinomialNB": lambda: make_pipeline(CountVectorizer(), MultinomialNB())}


def beside(name: str, train: Any, y_train: pd.Series, test: Any, y_test: pd.Series, model: Any) -> Gap | None:
    """How much higher hbstan's is for each row. None if the peer refuses the table."""

    def losses(classifier: Any, rows: Any) -> np.ndarray:
        columns = pd.Index(classifier.classes_).astype(str).get_indexer(y_test.astype(str))
        return -np.log(classifier.predict_proba(rows)[np.arange(len(rows)), columns].clip(1e-15))

    ours = losses(model, test)
    try:
        theirs = losses(_PEERS[name]().fit(_plain(train), y_train.astype(str)), _plain(test))
    except ValueError, IndexError:
        return None
    error = (ours - theirs).std(ddof=1) / len(ours) ** 0.5
    return Gap(float((ours - theirs).mean()), float(error), f"log loss {ours.mean():.3f}, {name} {theirs.mean():.3f}")


def _plain(rows: Any) -> Any:
    """scikit-learn's encoders refuse a column that mixes labels with missing values."""
    if isinstance(rows, pd.Series):
        return rows
    return rows.assign(**{name: rows[name].map(str) for name in rows.select_dtypes(exclude="number")})
