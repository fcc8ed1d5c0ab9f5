"""One small fit of each model, and a prediction from it.

`python tests/fitted.py` saves any that tests/saved lacks for the current format version.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

import hbstan as hb
from hbstan.saving.codec import FORMAT_VERSION

SAVED = Path(__file__).parent / "saved"
SURGICAL = {"group": "hospital", "successes": "deaths", "trials": "operations"}
PENGUINS = hb.example("penguins").dropna().iloc[::4]
MEASURED = PENGUINS[["island", "sex", "bill_length_mm", "body_mass_g"]]
REGIONS = hb.example("surgical").assign(region=list("nnnnsssseeee"), teaching=[0.0, 1, 1] * 4)
REGIONS["expected"] = REGIONS["operations"] * np.linspace(0.05, 0.09, 12)
TEXT = [line.split() for line in ["the cat sat", "the cat ran", "the dog sat", "a dog ran off", "the cat sat down"] * 2]
OFFERED = pd.DataFrame({"left": [0.8, 0.1, 0.55], "right": [0.2, 0.9, 0.45]})
NEEDS_TORCH = "PyTorch is not installed; .ci/images installs it and runs this test"
BAR_CLASSES = np.arange(90) % 3
BARS = np.random.default_rng(0).normal(size=(90, 8, 8)) + 2 * (np.arange(8) % 3 == BAR_CLASSES[:, None, None])
RULES = """
S -> NP VP | NP VP Particle
NP -> 'the' N | 'a' N
N -> 'cat' | 'dog'
VP -> V | V Particle
V -> 'sat' | 'ran'
Particle -> 'off' | 'down'
"""


@dataclass
class Case:
    model: str
    data: tuple
    predict: Callable
    columns: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    tolerance: float = 1e-6  # of predictions from one machine to another

    def skip_if_it_cannot_run(self):
        if self.model == "ImageClassifier":
            import pytest  # which scripts/smoke.py does without

            pytest.importorskip("torch", reason=NEEDS_TORCH)

    def unfitted(self, **options):
        self.skip_if_it_cannot_run()
        return getattr(hb, self.model)(**self.options | options)

    def fit(self, **options):
        return self.unfitted(**options).fit(*self.data, **self.columns)


def _classifier(model, **options):
    return Case(model, (MEASURED, PENGUINS["species"]), lambda m: m.predict_proba(MEASURED[::9]), options=options)


CASES = {
    "rates": Case(
        "HierarchicalBeta", (hb.example("surgical"),), lambda m: m.predict(["A", "?"], allow_new=True), SURGICAL
    ),
    "structured": Case(
        "HierarchicalBeta",
        (REGIONS,),
        lambda m: m.predict(REGIONS),
        SURGICAL | {"group": ["region", "hospital"], "covariates": ["teaching"], "expected": "expected"},
    ),
    "events": Case(
        "HierarchicalPoisson",
        (hb.example("pumps"),),
        lambda m: m.predict(["A", "?"], allow_new=True),
        {"group": "pump", "events": "failures", "exposure": "thousand_hours"},
    ),
    "means": Case(
        "HierarchicalNormal",
        (hb.example("schools"),),
        lambda m: m.predict(["A", "?"], allow_new=True),
        {"group": "school", "estimate": "effect", "se": "se"},
    ),
    "rows": Case(
        "HierarchicalNormal",
        (PENGUINS,),
        lambda m: m.predict(PENGUINS[::9]),
        {"group": ["species", "island"], "value": "body_mass_g"},
    ),
    "counts": Case(
        "DirichletMultinomial",
        (hb.example("alligators"),),
        lambda m: m.predict_proba(),
        {"group": "lake", "level": "food", "count": "count"},
    ),
    "kinds": Case(
        "Overhypothesis",
        (hb.example("solids"),),
        lambda m: m.choose(hb.example("solids"), group=1),
        {"group": "category"},
        {"kinds": "learn"},
    ),
    "discovery": Case(
        "Overhypothesis", (hb.example("shape_bias").drop(columns="category"),), lambda m: m.same_category()
    ),
    "tiers": Case(
        "DirichletMultinomial",
        (hb.example("alligators"),),
        lambda m: m.predict_proba([("George", "small"), ("George", "?"), ("?", "?")], allow_new=True),
        {"group": ["lake", "size"], "level": "food", "count": "count"},
    ),
    "choices": Case("ChoiceRule", (OFFERED, [[9, 1], [3, 7], [6, 4]]), lambda m: m.predict_proba(OFFERED)),
    "naive_bayes": _classifier("NaiveBayes"),
    "words": Case(
        "MultinomialNaiveBayes",
        (list(map(" ".join, TEXT)), ["cat", "cat", "dog", "dog", "cat"] * 2),
        lambda m: m.predict_proba(["the dog flew", ""]),
    ),
    "tabular": _classifier("TabularClassifier", bins=3),
    "softmax": _classifier("SoftmaxRegression", varying={"sex": ["body_mass_g"]}, scale=hb.priors.HalfNormal(0.5)),
    "sparse_softmax": Case(
        "SoftmaxRegression",
        (list(map(" ".join, TEXT)), ["cat", "cat", "dog", "dog", "cat"] * 2),
        lambda m: m.predict_proba(["the dog flew", ""]),
    ),
    "neural": _classifier("NeuralClassifier", hidden=3),
    "images": Case(
        "ImageClassifier",
        (BARS, BAR_CLASSES),
        lambda m: m.predict_proba(BARS[::10]),
        options={"epochs": 20},
        tolerance=1e-4,  # its convolutions are in single precision
    ),
    "density": Case("ProductOfCategoricals", (MEASURED,), lambda m: m.score_samples(MEASURED[::9])),
    "ngram": Case("NGramModel", (TEXT,), lambda m: m.log_probability([["the", "dog", "flew"]])),
    "grammar": Case(
        "Grammar",
        (TEXT,),
        lambda m: m.log_probability([["a", "cat", "ran", "down"], ["the", "dog", "sat"]]),
        options={"rules": RULES},
    ),
    "multilevel": Case(
        "MultilevelRegression",
        (PENGUINS,),
        lambda m: m.predict(PENGUINS[::9].assign(island="?"), allow_new=True),
        {"success_value": "male"},
        {"formula": "sex ~ scale(bill_length_mm) + (1 | species) + (1 | island)", "family": "binomial"},
    ),
    "regression": Case(
        "NestedRegression",
        (hb.example("flux_simulated"),),
        lambda m: m.predict(hb.example("flux_simulated")[::60]),
        {"response": "log_flux", "features": "log_depth", "group": ["biome", "station"]},
    ),
}

if __name__ == "__main__":
    for name, case in CASES.items():
        if not (path := SAVED / f"{name}-v{FORMAT_VERSION}.hbstan").exists():
            model = case.fit(random_state=1, n_draws=120)
            model.save(path)
            pd.Series(np.ravel(case.predict(model))).to_json(
                path.with_suffix(".json"), orient="values", double_precision=12
            )
