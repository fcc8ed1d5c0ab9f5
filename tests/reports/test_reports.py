import re
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import pytest
import simulate
from fitted import CASES, SURGICAL
from markupsafe import escape
from matplotlib import pyplot

import hbstan as hb


@pytest.mark.parametrize("name", CASES)
def test_every_model_reports_and_plots(name, fitted, tmp_path, monkeypatch):
    model = fitted(name)
    monkeypatch.setattr("hbstan.engine.run.executable", None)
    html = model.report(tmp_path / "report.html").read_text(encoding="utf-8")
    order = ["<h1>", 'id="verdict"', 'id="findings"', "<img", "<table", "<details", "Chains should", "random_state=1"]
    assert sorted(order, key=html.index) == order and not pyplot.get_fignums()
    first = html.partition("<details")[0]
    assert first.count("<img") == first.count("<table") == 1
    assert model.findings() and all(str(escape(sentence)) in first for sentence in model.findings())
    assert not re.search(r"\b(nan|inf|None)\b[^,\]]", " ".join(model.findings()))
    for plot in model._plots():
        ax = model.plot(plot)
        assert ax.get_xlabel() and ax.has_data()
        pyplot.close(ax.figure)


@pytest.mark.filterwarnings("ignore::hbstan.ConvergenceWarning")
@pytest.mark.parametrize("draws", [4, 120])
def test_a_failed_fit_gets_a_failing_verdict(draws, tmp_path):
    html = CASES["rates"].fit(n_draws=draws, random_state=1).report(tmp_path / "report.html").read_text()
    assert "DO NOT RELY" in html and "n_draws" in html and "passed its checks" not in html
    assert "No findings are stated" in html and "typical rate" not in html


def test_a_model_that_misses_the_data_says_so_in_every_headline(tmp_path):
    """Half of the shops never sell, which no one Beta population produces."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"shop": range(200), "sales": rng.binomial(500, 0.2 * (np.arange(200) % 2)), "visits": 500})
    model = hb.HierarchicalBeta(random_state=1).fit(data, group="shop", successes="sales", trials="visits")
    html = model.report(tmp_path / "report.html").read_text()
    assert model.diagnostics().ok and model.diagnostics(predictive=True).misfits
    for text in (html, repr(model), str(model), model._repr_html_()):
        assert "DOES NOT SUIT THE DATA" in text and "passed its checks" not in text


def test_rare_levels_raise_no_alarm_under_the_true_model():
    """Only the levels that were seen are in the table."""
    alarms = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        shares = rng.dirichlet(50 * rng.dirichlet(np.ones(300)), 30)
        counts = rng.multinomial(40, shares)
        model = hb.DirichletMultinomial(random_state=seed).fit(pd.DataFrame(counts[:, counts.any(axis=0)]))
        alarms += bool(model.diagnostics(predictive=True).misfits)
    assert alarms <= 1  # each fit has at most a 3% chance


def test_ordered_axes_keep_their_order(fitted):
    ax = fitted("ngram").plot("discount")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["3", "2", "1"]
    pyplot.close(ax.figure)


def test_many_hospitals_keep_their_names_and_a_tiny_one_squashes_no_plot():
    deaths = np.random.default_rng(0).binomial(1000, 0.02, 54)
    data = pd.DataFrame({"hospital": [f"H{number}" for number in range(54)], "deaths": deaths, "operations": 1000})
    data.loc[0, ["deaths", "operations"]] = 1, 3
    model = hb.HierarchicalBeta(random_state=1).fit(data, **SURGICAL)
    intervals, funnel = model.plot("intervals"), model.plot("funnel")
    assert {label.get_text() for label in intervals.get_yticklabels()} == set(data["hospital"])
    assert intervals.get_xlim()[1] < 0.06 and funnel.get_ylim()[1] < 0.06
    assert "Off the scale" in funnel.get_legend_handles_labels()[1]
    pyplot.close("all")


@pytest.mark.parametrize(
    "options", [{"pseudocounts": 1}, {"concentration": float("inf")}, {"method": "empirical_bayes"}]
)
@pytest.mark.parametrize("name", ["rates", "counts", "naive_bayes", "tabular"])
def test_every_method_reports(name, options, tmp_path):
    model = CASES[name].fit(random_state=1, **options)
    html = model.report(tmp_path / "report.html").read_text()
    assert model.diagnostics().ok and str(escape(model.diagnostics(predictive=True).verdict())) in html
    assert "nan" not in " ".join(model.findings()).split()


def test_many_groups_make_a_small_report(tmp_path):
    model = hb.HierarchicalBeta(random_state=1).fit(
        simulate.rates(100_000, seed=0), group="group", successes="successes", trials="trials"
    )
    path = model.report(tmp_path / "report.html")
    assert path.stat().st_size < 2_000_000 and "first and last 2,000 of 100,000 rows" in path.read_text()


def test_reports_leave_matplotlibs_settings_alone(fitted, tmp_path):
    model = fitted("rates")
    with matplotlib.rc_context({"text.usetex": True}), ThreadPoolExecutor(2) as pool:
        before = {name: matplotlib.rcParams[name] for name in ("text.usetex", "svg.fonttype")}
        pages = list(pool.map(model.report, [tmp_path / f"{number}.html" for number in range(3)]))
        assert before == {name: matplotlib.rcParams[name] for name in before}
    assert all("passed its checks" in page.read_text(encoding="utf-8") for page in pages)
