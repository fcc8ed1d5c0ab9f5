"""What every model promises."""

import datetime
import decimal
import inspect
import json
import pickle
import uuid
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from fitted import CASES, SAVED, SURGICAL

import hbstan as hb
from hbstan.mcmc.diagnostics import diagnose
from hbstan.saving.codec import FORMAT_VERSION

every_model = pytest.mark.parametrize("name", CASES)


def test_every_public_model_has_a_case():
    assert {case.model for case in CASES.values()} == {name for name in hb.__all__ if hasattr(getattr(hb, name), "fit")}


def test_a_name_means_the_same_in_every_model():
    forms = {}
    for model in {getattr(hb, case.model) for case in CASES.values()}:
        for name, method in inspect.getmembers(model, inspect.isfunction):
            if name == "__init__" or (name[0] != "_" and method.__module__.startswith("hbstan")):
                for each in inspect.signature(method).parameters.values():
                    forms.setdefault(each.name, set()).add((each.kind, each.default))
    for name in ("interval", "allow_new", "by", "random_state", "n_draws", "n_chains", "log_likelihood", "class_prior"):
        assert [kind for kind, _ in forms[name]] == [inspect.Parameter.KEYWORD_ONLY], name


@pytest.mark.parametrize("name", ["rates", "counts", "regression"])
def test_summaries_of_some_groups_are_rows_of_the_whole(name, fitted):
    whole = fitted(name).summary()
    groups = (whole.index if name == "rates" else whole.index.droplevel(-1)).unique()[[2, 0]]
    some = fitted(name).summary(groups)
    assert len(some) == 2 * len(whole) // len(
        whole.index.unique() if name == "rates" else whole.index.droplevel(-1).unique()
    )
    pd.testing.assert_frame_equal(some, whole.loc[some.index], rtol=1e-3)


@every_model
def test_results(name, fitted):
    model = fitted(name)
    assert model.diagnostics().ok and len(model.diagnostics().table)
    assert (
        repr(model).startswith(CASES[name].model)
        and model.diagnostics(predictive=True).verdict() in repr(model)
        and model.diagnostics(predictive=True).verdict() in model._repr_html_()
    )
    assert len(model.summary()) and list(model.population()) == ["median", "lower", "upper"]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.columns])
def test_the_columns_that_a_report_lists_repeat_the_fit(name, fitted):
    again = CASES[name].unfitted(random_state=1).fit(*CASES[name].data, **fitted(name).schema().columns)
    pd.testing.assert_frame_equal(again.summary(), fitted(name).summary())


@every_model
def test_before_fitting(name):
    model = CASES[name].unfitted()
    assert "fitted to" not in repr(model)
    with pytest.raises(hb.NotFittedError):
        model.summary()


@every_model
def test_arviz(name, fitted):
    from arviz_stats import summary

    tree = fitted(name).to_arviz()
    assert (
        tree["posterior"].sizes["chain"] == 4
        and tree["posterior"].sizes["draw"] == 1000
        and "lp" in tree["sample_stats"]
    )
    assert np.isfinite(summary(tree, kind="stats", round_to="none")["mean"]).all()


@every_model
def test_a_loaded_model_works_without_cmdstan(name, fitted, tmp_path, monkeypatch):
    model, predict = fitted(name), CASES[name].predict
    model.save(tmp_path / "model")
    monkeypatch.setattr("hbstan.engine.run.executable", None)
    for copy in (hb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        pd.testing.assert_frame_equal(copy.summary(), model.summary())
        np.testing.assert_array_equal(predict(copy), predict(model))


@every_model
def test_seeds_and_failed_fits(name, capfd):
    case = CASES[name]
    with pytest.warns(hb.ConvergenceWarning, match="effective draws"):
        first = case.fit(n_draws=40)
        again, other = case.fit(n_draws=40, random_state=first.seed_), case.fit(n_draws=40)
        np.testing.assert_array_equal(case.predict(first), case.predict(again))
        assert not np.array_equal(case.predict(first), case.predict(other))
    with pytest.warns(hb.ConvergenceWarning):
        first.summary()
    assert not first.diagnostics().ok and "DO NOT RELY" in repr(first)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("broken", [np.nan, np.inf, 1.0])
def test_undefined_diagnostics_never_pass(broken):
    draws = np.random.default_rng(0).normal(size=(4, 1000, 2))
    assert diagnose("nuts", ["a", "b"], draws).ok and not diagnose("nuts", ["a", "b"], draws, divergences=1).ok
    draws[..., 1] = broken
    assert not diagnose("nuts", ["a", "b"], draws).ok


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.hbstan")), ids=lambda path: path.stem)
def test_models_saved_earlier_still_open(path, tmp_path):
    case = CASES[path.stem.partition("-")[0]]
    case.skip_if_it_cannot_run()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hb.ConvergenceWarning)  # their chains are short, to keep the files small
        model = hb.load(path)
        predicted = np.ravel(case.predict(model))
        assert len(model.summary())
    np.testing.assert_allclose(
        predicted, json.loads(path.with_suffix(".json").read_text()), rtol=case.tolerance, atol=1e-9
    )


def test_every_case_has_a_saved_file():
    assert all((SAVED / f"{name}-v{FORMAT_VERSION}.hbstan").exists() for name in CASES)


@pytest.mark.parametrize(
    "labels",
    [
        ["007", "7"],
        [7, 2**63 + 1],
        [1.5, np.inf],
        [True, False],
        ["a", 1],
        [("a", 1), ("b", 2)],
        pd.Categorical(["x", "y"]),
        pd.array([1, 2], "Int64"),
        pd.to_datetime(["2020-01-01", "2020-07-01"]),
        pd.to_datetime(["2020-01-01", "2020-07-01"]).tz_localize("Europe/London"),
        pd.period_range("2020", periods=2, freq="Q"),
        pd.cut([1, 9], [0, 5, 10]),
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [decimal.Decimal("1.10"), decimal.Decimal(2)],
        [uuid.UUID(int=1), uuid.UUID(int=2)],
    ],
)
def test_label_types_survive_saving(labels, tmp_path):
    model = hb.HierarchicalBeta(pseudocounts=1).fit(
        pd.DataFrame({"hospital": labels, "deaths": 1, "operations": [2, 9]}), **SURGICAL
    )
    model.save(tmp_path / "model")
    loaded = hb.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    assert loaded.predict([labels[1]]).item() == pytest.approx(2 / 11)


def test_unreadable_files_get_clear_errors(fitted, tmp_path):
    path = tmp_path / "model"
    fitted("rates").save(path)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:5000] + b"x" * 9 + whole[5009:], b"", pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(hb.FormatError, match="not an hbstan model, or is damaged"):
            hb.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format": "hbstan", "format_version": 99, "written_by": "9.0"}))
    with pytest.raises(hb.FormatError, match="Upgrade"):
        hb.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    (tmp_path / "model").write_text("old")
    model = hb.HierarchicalBeta(pseudocounts=1).fit(
        {"hospital": [object()], "deaths": [1], "operations": [2]}, **SURGICAL
    )
    with pytest.raises(hb.DataError, match="Cannot save"):
        model.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
