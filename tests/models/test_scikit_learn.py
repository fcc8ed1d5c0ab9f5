import numpy as np
import pytest
from fitted import CASES, MEASURED, PENGUINS
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import hbstan as hb

# The checks are about conventions, and fit hundreds of times, so chains are too short to pass their diagnostics.
QUICK = {"n_draws": 200, "n_chains": 2, "random_state": 0}
CLASSIFIERS = ["naive_bayes", "tabular", "softmax", "neural"]


@pytest.mark.filterwarnings("ignore::hbstan.ConvergenceWarning")
@parametrize_with_checks(
    [
        hb.NaiveBayes(**QUICK),
        hb.MultinomialNaiveBayes(**QUICK),
        hb.TabularClassifier(**QUICK),
        hb.ProductOfCategoricals(**QUICK),
        hb.SoftmaxRegression(**QUICK),
        hb.NeuralClassifier(hidden=4, **QUICK),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipelines_searches_and_parallel_folds():
    pipeline = make_pipeline(FunctionTransformer(), hb.NaiveBayes(random_state=1))
    search = GridSearchCV(pipeline, {"naivebayes__concentration": [1, 1e6]}, scoring="neg_log_loss", cv=2)
    assert search.fit(MEASURED, PENGUINS["species"]).best_params_ == {"naivebayes__concentration": 1}
    for model in (hb.TabularClassifier(bins=2, random_state=1), hb.SoftmaxRegression(scale=1, random_state=1)):
        parallel, serial = (cross_val_score(model, MEASURED, PENGUINS["species"], cv=2, n_jobs=jobs) for jobs in (2, 1))
        np.testing.assert_array_equal(parallel, serial)
        assert serial.mean() > 0.6


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_columns_are_matched_by_name(name, fitted):
    model = fitted(name)
    np.testing.assert_array_equal(model.predict_proba(PENGUINS.iloc[:, ::-1]), model.predict_proba(MEASURED))
    np.testing.assert_allclose(model.predict_proba(MEASURED.assign(island="Atlantis")).sum(axis=1), 1)
    for unmatched in (MEASURED.to_numpy(), MEASURED.drop(columns="sex")):
        with pytest.raises(hb.DataError, match="sex"):
            model.predict(unmatched)


@pytest.mark.parametrize(("name", "tolerance"), [("naive_bayes", 1e-9), ("softmax", 1e-9), ("tabular", 0.01)])
def test_renaming_classes_changes_nothing(name, tolerance, fitted):
    renamed = (
        CASES[name]
        .unfitted(random_state=1)
        .fit(MEASURED, PENGUINS["species"].map({"Adelie": 3, "Chinstrap": 2, "Gentoo": 1}))
    )
    np.testing.assert_allclose(
        renamed.predict_proba(MEASURED)[:, ::-1], fitted(name).predict_proba(MEASURED), atol=tolerance
    )


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_training_rows_are_saved_only_on_request(name, fitted, tmp_path):
    fitted(name).save(tmp_path / "without")
    fitted(name).save(tmp_path / "with", include_data=True)
    value = MEASURED["bill_length_mm"].to_numpy()[:3].tobytes()
    assert value not in (tmp_path / "without").read_bytes() and value in (tmp_path / "with").read_bytes()
    assert hb.load(tmp_path / "with").training_data_["X"].equals(MEASURED)
