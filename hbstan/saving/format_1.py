"""Turn a model in format 1, which held the first release's own attributes, into the records of format 2.

This works on plain values and imports none of hbstan's models, so that changing them cannot change what it reads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hbstan.saving.codec import Named, Record

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


def upgraded(model: Named) -> Named:
    options = {name: value for name, value in model.fields.items() if not name.endswith("_")}
    old = options | {name: _plain(value) for name, value in model.fields.items() if name.endswith("_")}
    for name, value in options.items():
        if isinstance(value, Named) and value.name in _CONVERTERS:
            options[name] = upgraded(value)
    data, posterior = _CONVERTERS[model.name](old)
    sampler = {
        "seed": old["seed_"],
        "n_chains": old["n_chains"],
        "n_draws": old["n_draws"],
        "stats": old["run_"]["stats"],
    }
    record = {
        "options": options,
        "data": data,
        "posterior": posterior,
        "diagnostics": old["run_"]["diagnostics"],
        "sampler": sampler,
    }
    if "classes_" in old:
        record["classes"] = {"labels": old["classes_"], "prior": old["class_prior_"], "held_out": old["held_out_"]}
        record["training_data"] = old["training_data_"]
    return Named(model.name, record)


def _plain(value: Any) -> Any:
    """Without the names of the release's classes."""
    if isinstance(value, Named):
        return {name: _plain(each) for name, each in value.fields.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _rates(old: Record) -> tuple[Record, Record]:
    columns, counts, draws = old["groups_"]["columns"], old["groups_"]["tally"], old["draws_"]
    data = {
        "task": "rates",
        "columns": columns,
        "counts": counts,
        "encoding": _covariate_encoding(columns, counts),
        "uses_outcomes": old["method"] != "prior",
    }
    posterior = {"linked": draws["logits"], "coef": draws["coef"], "log_concentration": draws["log_concentration"]}
    return data, posterior | {"shares_spread": False}


def _covariate_encoding(columns: Record, counts: Record) -> Record:
    """The release did not save this, but worked it out so from the groups' labels, which hold the covariates."""
    names = [name for name in columns["covariates"] if name != columns["trials"]]
    covariates = {name: counts["groups"].get_level_values(name) for name in names}
    if columns["trials"] in columns["covariates"]:
        covariates[columns["trials"]] = pd.Index(counts["counts"].toarray()[:, 1])
    numbers = {name: values.to_numpy(dtype=float) for name, values in covariates.items() if _holds_numbers(values)}
    levels = {name: _sorted_levels(values) for name, values in covariates.items() if name not in numbers}
    return {
        "numeric": list(numbers),
        "centre": np.array([values.mean() for values in numbers.values()]),
        "spread": np.array([_spread(values) for values in numbers.values()]),
        "levels": levels,
        "has_missing": dict.fromkeys(levels, False),
    }


def _holds_numbers(values: pd.Index) -> bool:
    if values.dtype == object:
        return values.inferred_type in _NUMBERS
    return pd.api.types.is_numeric_dtype(values.dtype) and not pd.api.types.is_bool_dtype(values.dtype)


def _sorted_levels(values: pd.Index) -> pd.Index:
    levels = values.unique()
    try:
        return levels[levels.argsort()]
    except TypeError:
        return levels[levels.map(str).argsort()]


def _spread(values: Any) -> float:
    low, high, centre = values.min(), values.max(), values.mean()
    has_two_values = values.var() > (high - centre) * (centre - low) * (1 - 1e-6)
    return np.inf if low == high else max(values.std(), has_two_values * 0.3 * (high - low))


def _grouped(old: Record) -> tuple[Record, Record]:
    kinds = old["kinds_"]
    data = {
        "columns": old["columns_"],
        "counts": old["tallies_"],
        "known_kinds": old["known_kinds_"],
        "objects": old.get("objects_"),
    }
    posterior = {
        "kind_weights": kinds["weight"],
        "kinds": kinds["assignment"],
        "partition": old["partition_"],
        "categories": old.get("categories_"),
    }
    return data, kinds["values"] | posterior


def _feature_columns(old: Record) -> Record:
    return {
        "features": old["features_"],
        "categorical": old["unbinned_"],
        "sketches": {},
        "estimate": old.get("estimate", "posterior"),
    }


def _feature_tables(old: Record) -> tuple[Record, Record]:
    return _feature_columns(old) | {"counts": old["tallies_"], "class_counts": old["class_tally_"]}, old[
        "hyperparameters_"
    ]


def _naive_bayes(old: Record) -> tuple[Record, Record]:
    data, posterior = _feature_tables(old)
    return data | {"class_pseudocounts": old["class_pseudocounts"]}, posterior | {"temperature": old["temperature_"]}


def _tabular(old: Record) -> tuple[Record, Record]:
    data = {"levels": old["levels_"], "combinations": old["codes_"], "counts": old["counts_"]}
    return _feature_columns(old) | data, old["hyperparameters_"]


def _encoded(old: Record) -> Record:
    return {
        "features": old["features_"],
        "encoding": old["encoding_"],
        "weight": old["weight_"],
        "many_labels": old.get("many_labels_", False),
    }


def _softmax(old: Record) -> tuple[Record, Record]:
    return _encoded(old) | {"varying": old["blocks_"], "narrowing": 1}, old["draws_"]


def _network(old: Record) -> tuple[Record, Record]:
    return _encoded(old), old["draws_"] | {
        "direct": None,
        "scales": np.array([[old["scale_"]]]),
        "prediction": old["probes_"],
    }


def _ngram(old: Record) -> tuple[Record, Record]:
    seating = old["restaurants_"]
    data = {
        "vocabulary": old["vocabulary_"],
        "tokens": seating["tokens"],
        "contexts": seating["tree"]["contexts"],
        "ngrams": seating["tree"]["cells"],
    }
    posterior = {name: seating[name] for name in ("own", "backoff", "discount", "concentration")}
    return data, posterior | {"left_out": float(old["run_"]["stats"]["lp"].mean())}


def _nested(old: Record) -> tuple[Record, Record]:
    response = old["design_"]["response"]
    data = {
        "columns": old["columns_"],
        "encoding": old["design_"]["features"],
        "origin": response["centre"][0],
        "unit": response["spread"][0],
        "groups": old["groups_"],
        "products": old["hierarchy_"]["products"],
    }
    return data, old["draws_"]


_CONVERTERS: dict[str, Callable[[Record], tuple[Record, Record]]] = {
    "HierarchicalBeta": _rates,
    "DirichletMultinomial": _grouped,
    "Overhypothesis": _grouped,
    "NaiveBayes": _naive_bayes,
    "ProductOfCategoricals": _feature_tables,
    "TabularClassifier": _tabular,
    "SoftmaxRegression": _softmax,
    "NeuralClassifier": _network,
    "NGramModel": _ngram,
    "NestedRegression": _nested,
}
