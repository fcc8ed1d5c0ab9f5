"""Small fits with every option that changes what a saved model stores, and the answers asked of each.

tests/saved/released holds them as the first release (commit bf1938d) saved them, with the answers that it gave.
To add one, run this file with that commit first on PYTHONPATH. It never replaces a file.
"""

import datetime
import decimal
import json
import math
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from fitted import MEASURED, PENGUINS, REGIONS, SURGICAL, TEXT

import hbstan as hb
from hbstan import priors

FOLDER = Path(__file__).parent / "saved" / "released"
HOSPITALS, DIETS, SOLIDS = hb.example("surgical"), hb.example("alligators"), hb.example("solids")
FLUX = hb.example("flux_simulated")[::4]
SPECIES = PENGUINS["species"]
LONG_FORM = {"group": "lake", "level": "food", "count": "count"}
BAGS = DIETS.pivot_table("count", ["lake", "size"], "food", aggfunc="sum").reset_index()


@dataclass
class Fixture:
    model: str
    data: tuple
    predict: Callable
    columns: dict = field(default_factory=dict)
    options: Callable = dict  # called when needed, as some options are fitted models
    saving: dict = field(default_factory=dict)

    def fit(self):
        # Chains are short, to keep the files small.
        return getattr(hb, self.model)(random_state=1, n_draws=40, **self.options()).fit(*self.data, **self.columns)

    def answers(self, model):
        """As the release gave them: the changelog has the steps for a two-class softmax."""
        tables = {"summary": model.summary(), "population": model.population()}
        if self.model == "SoftmaxRegression" and len(model.classes_) == 2 and hasattr(model, "schema"):
            tables = {"summary": model.summary(reference="average"), "population": tables["population"] / np.sqrt(2)}
        return {
            "prediction": np.ravel(self.predict(model)).tolist(),
            **{name: table.select_dtypes("number").to_numpy(float).ravel().tolist() for name, table in tables.items()},
            "rows": [str(label) for label in tables["summary"].index],
            "method": model.diagnostics().method,
            "ok": model.diagnostics().ok,
        }


def _rates(data=HOSPITALS, columns=None, **options):
    return Fixture("HierarchicalBeta", (data,), lambda m: m.predict(data), SURGICAL | (columns or {}), lambda: options)


def _labelled(labels):
    return _rates(pd.DataFrame({"hospital": labels, "deaths": [1, 3], "operations": [5, 9]}), pseudocounts=1)


def _counts(data=DIETS, columns=LONG_FORM, **options):
    return Fixture("DirichletMultinomial", (data,), lambda m: m.predict_proba(), columns, lambda: options)


def _objects(columns=None, **options):
    columns = {"group": "category"} | (columns or {})
    return Fixture("Overhypothesis", (SOLIDS,), lambda m: m.choose(SOLIDS, group=1), columns, lambda: options)


def _classifier(model, X=MEASURED, y=SPECIES, saving=None, **options):
    return Fixture(model, (X, y), lambda m: m.predict_proba(X[::9]), {}, lambda: options, saving or {})


def _ngram(**options):
    return Fixture("NGramModel", (TEXT,), lambda m: m.log_probability([["the", "dog", "flew"]]), {}, lambda: options)


def _regression(columns=None, **options):
    columns = {"response": "log_flux", "features": "log_depth", "group": "biome"} | (columns or {})
    return Fixture("NestedRegression", (FLUX,), lambda m: m.predict(FLUX[::20]), columns, lambda: options)


def _given(fixture, option, other):
    """With another fixture's fit as one of the options."""
    options = fixture.options
    fixture.options = lambda: options() | {option: other.fit()}
    return fixture


DAYS = pd.to_datetime(["2020-01-01", "2020-07-01"])
LABELS = {
    "padded": ["007", "7"],
    "huge": [7, 2**63 + 1],
    "floats": [1.5, np.inf],
    "booleans": [True, False],
    "mixed": ["a", 1],
    "tuples": [("a", 1), ("b", 2)],
    "categories": pd.Categorical(["x", "y"]),
    "nullable": pd.array([1, 2], "Int64"),
    "timestamps": DAYS,
    "zoned": DAYS.tz_localize("Europe/London"),
    "periods": pd.period_range("2020", periods=2, freq="Q"),
    "intervals": pd.cut([1, 9], [0, 5, 10]),
    "dates": [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
    "times": [datetime.time(9), datetime.time(17, 30)],
    "durations": pd.to_timedelta([1, 2], "D"),
    "decimals": [decimal.Decimal("1.10"), decimal.Decimal(2)],
    "uuids": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "bytes": [b"a", b"\xff"],
    # The release saved these three, but could not open them.
    "dateutil_zone": DAYS.tz_localize("dateutil/Europe/London"),
    "arrow_dictionary": pd.arrays.ArrowExtensionArray(pa.array(["x", "y"]).dictionary_encode()),
    "arrow_decimal": pd.arrays.ArrowExtensionArray(pa.array([decimal.Decimal("1.10"), decimal.Decimal("2.00")])),
}
CONCENTRATIONS = {
    "gamma": priors.Gamma(2, 0.05),
    "exponential": priors.Exponential(0.02),
    "log_normal": priors.LogNormal(4, 1),
    "pareto": priors.Pareto(1, 1.5),
    "half_normal": priors.HalfNormal(100),
    "half_student_t": priors.HalfStudentT(3, 100),
    "log_logistic": priors.LogLogistic(50, 2),
    "spread": priors.Spread(priors.HalfNormal(1)),
    "fixed": 40,
    "infinite": math.inf,
}
OUTCOMES = pd.DataFrame({"hospital": list("aabbbccc"), "deaths": ["died", "lived"] * 4})
MANY_LABELS = pd.DataFrame({"gentoo": SPECIES == "Gentoo", "male": PENGUINS["sex"] == "male"}).astype(int)
NUMBERED = MEASURED.assign(nest=np.arange(len(MEASURED)) % 12)
GAPS = hb.example("penguins")[::3]

FIXTURES = {
    **{f"rates_{name}_concentration": _rates(concentration=prior) for name, prior in CONCENTRATIONS.items()},
    **{f"labels_{name}": _labelled(labels) for name, labels in LABELS.items()},
    "rates_beta_base": _rates(base=priors.Beta(1, 9)),
    "rates_logit_base": _rates(base=priors.LogitStudentT(4, -2, 1)),
    "rates_fixed_base": _rates(base=0.08),
    "rates_conjugate": _rates(prior=priors.BetaConjugate(0.05, 0.9, 1)),
    "rates_past": _given(_rates(HOSPITALS[:4]), "prior", _rates(HOSPITALS[4:])),
    "rates_pseudocounts": _rates(pseudocounts=(1, 9)),
    "rates_empirical_bayes": _rates(method="empirical_bayes"),
    "rates_prior_only": _rates(method="prior"),
    "rates_outcomes": _rates(OUTCOMES, {"trials": None, "success_value": "died"}),
    "rates_tiers": _rates(REGIONS, {"group": ["region", "hospital"]}),
    "rates_covariates": _rates(REGIONS, {"covariates": ["teaching", "region", "operations"]}, scale=1.0),
    "rates_expected": _rates(REGIONS, {"expected": "expected"}),
    "counts_dirichlet_base": _counts(base=priors.Dirichlet([1, 2, 3, 4, 5])),
    "counts_uniform_base": _counts(base="uniform"),
    "counts_pseudocounts": _counts(pseudocounts=0.5, levels=[*DIETS["food"].unique(), "plants"]),
    "counts_empirical_bayes": _counts(method="empirical_bayes"),
    "counts_past": _given(_counts(DIETS[DIETS["size"] == "small"]), "prior", _counts(DIETS[DIETS["size"] == "large"])),
    "counts_known_kinds": _counts(BAGS, {"group": ["lake", "size"], "kind": "size"}),
    "counts_two_kinds": _counts(BAGS, {"group": ["lake", "size"]}, kinds=2),
    "counts_array": _counts(np.array([[3, 0, 1], [1, 4, 2]]), {}),
    "objects_levels": _objects(levels={"shape": range(1, 11)}),
    "objects_pseudocounts": _objects(pseudocounts=1),
    "objects_empirical_bayes": _objects(method="empirical_bayes"),
    "objects_known_kinds": _objects({"kind": "solidity"}),
    "objects_two_kinds": _objects(kinds=2),
    "naive_bayes_pseudocounts": _classifier("NaiveBayes", pseudocounts=1, temperature=1),
    "naive_bayes_empirical_bayes": _classifier("NaiveBayes", method="empirical_bayes"),
    "naive_bayes_ml": _classifier("NaiveBayes", estimate="ml"),
    "naive_bayes_map": _classifier("NaiveBayes", estimate="map", pseudocounts=2),
    "naive_bayes_unbinned": _classifier("NaiveBayes", bins=None, pseudocounts=1),
    "naive_bayes_missing": _classifier("NaiveBayes", GAPS[MEASURED.columns], GAPS["species"], pseudocounts=1),
    "naive_bayes_array": _classifier("NaiveBayes", MEASURED.to_numpy()[:, 2:].astype(float), pseudocounts=1),
    "naive_bayes_rows": _classifier("NaiveBayes", saving={"include_data": True}, pseudocounts=1),
    "tabular_pseudocounts": _classifier("TabularClassifier", pseudocounts=1, bins=2),
    "tabular_ml": _classifier("TabularClassifier", estimate="ml", bins=2),
    "density_pseudocounts": Fixture(
        "ProductOfCategoricals", (MEASURED,), lambda m: m.score_samples(MEASURED[::9]), {}, lambda: {"pseudocounts": 1}
    ),
    "softmax_laplace": _classifier("SoftmaxRegression", method="laplace"),
    "softmax_map": _classifier("SoftmaxRegression", method="map"),
    "softmax_fixed_scale": _classifier("SoftmaxRegression", y=SPECIES == "Adelie", scale=1),
    "softmax_indexed": _classifier("SoftmaxRegression", NUMBERED, categorical=["nest"]),
    "softmax_rows": _classifier("SoftmaxRegression", saving={"include_data": True}),
    "neural_last_layer": _classifier("NeuralClassifier", hidden=2, method="last_layer", scale=1),
    "neural_many_labels": _classifier("NeuralClassifier", y=MANY_LABELS, hidden=2),
    "neural_start_from": _given(
        _classifier("NeuralClassifier", y=MANY_LABELS, hidden=2),
        "start_from",
        _classifier("NeuralClassifier", hidden=2),
    ),
    "ngram_dirichlet": _ngram(order=2, discount=0, concentration=priors.Gamma(1, 1)),
    "ngram_fixed": _ngram(discount=[0.1, 0.2, 0.3], concentration=1.0, min_count=3),
    "ngram_vocabulary": _ngram(vocabulary=["the", "cat", "dog"]),
    "regression_sign": _regression(sign={"log_depth": -1}),
    "regression_unit": _regression(unit=2.0, scale=priors.HalfNormal(1)),
    "regression_intercepts": _regression({"varying": []}),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", hb.ConvergenceWarning)
    for name, fixture in FIXTURES.items():
        if not (path := FOLDER / f"{name}.hbstan").exists():
            model = fixture.fit()
            path.with_suffix(".json").write_text(json.dumps(fixture.answers(model)) + "\n")
            model.save(path, **fixture.saving)
