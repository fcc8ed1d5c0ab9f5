import base64
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import pandas as pd
import pytest
import simulate
from fitted import CASES, SURGICAL
from matplotlib import pyplot

import hbstan as hb

AWKWARD = ["<b>x</b>", "$x_$", "=1+1", "東京", "<script>alert(1)</script>", "a/b"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.mark.parametrize("name", CASES)
def test_every_model_reports_and_plots(name, fitted, tmp_path, monkeypatch):
    model = fitted(name)
    monkeypatch.setattr("hbstan.engine.run.executable", None)
    html = model.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert (
        html.index("passed its checks")
        < html.index("Findings")
        < html.index("Predictive checks")
        < html.index("random_state=1")
    )
    assert "Chains should overlap" in html and not pyplot.get_fignums()
    for plot in model._plots():
        ax = model.plot(plot)
        assert ax.get_xlabel() and ax.has_data()
        pyplot.close(ax.figure)


@pytest.mark.parametrize("model", ["rates", "counts", "softmax"])
def test_a_report_is_self_contained_and_labels_stay_text(model, browser, tmp_path):
    data = pd.DataFrame({"hospital": AWKWARD, "deaths": [1, 5, 9, 3, 7, 2], "operations": 30})
    fits = {
        "rates": lambda: hb.HierarchicalBeta(random_state=1).fit(data, **SURGICAL),
        "counts": lambda: hb.DirichletMultinomial(random_state=1).fit(data.set_index("hospital").T),
        "softmax": lambda: hb.SoftmaxRegression(scale=1, random_state=1).fit(
            data[["hospital"]], data["hospital"], data["deaths"]
        ),
    }
    path, page, requests, errors = fits[model]().report(tmp_path / "report.html"), browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()] and not errors
    assert page.locator("b, script").count() == 0 and all(label in page.inner_text("body") for label in AWKWARD)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    drawing = base64.b64decode(re.search(r"base64,([^\"]+)", path.read_text(encoding="utf-8"))[1]).decode()
    assert "$x_$" in drawing and "東京" in drawing and "&lt;b&gt;x" in drawing


@pytest.mark.filterwarnings("ignore::hbstan.ConvergenceWarning")
@pytest.mark.parametrize("draws", [4, 120])
def test_a_failed_fit_gets_a_failing_verdict(draws, tmp_path):
    html = CASES["rates"].fit(n_draws=draws, random_state=1).report(tmp_path / "report.html").read_text()
    assert (
        "DO NOT RELY" in html and "n_draws" in html and "passed its checks" not in html and "can be trusted" not in html
    )


@pytest.mark.parametrize(
    "options", [{"pseudocounts": 1}, {"concentration": float("inf")}, {"method": "empirical_bayes"}]
)
@pytest.mark.parametrize("name", ["rates", "counts", "naive_bayes", "tabular"])
def test_every_method_reports(name, options, tmp_path):
    assert (
        "passed its checks" in CASES[name].fit(random_state=1, **options).report(tmp_path / "report.html").read_text()
    )


def test_many_groups_make_a_small_report(tmp_path):
    model = hb.HierarchicalBeta(random_state=1).fit(
        simulate.rates(100_000, seed=0), group="group", successes="successes", trials="trials"
    )
    path = model.report(tmp_path / "report.html")
    assert path.stat().st_size < 2_000_000 and "99,920 more rows" in path.read_text()


def test_reports_leave_matplotlibs_settings_alone(fitted, tmp_path):
    model = fitted("rates")
    with matplotlib.rc_context({"text.usetex": True}), ThreadPoolExecutor(2) as pool:
        before = {name: matplotlib.rcParams[name] for name in ("text.usetex", "svg.fonttype")}
        pages = list(pool.map(model.report, [tmp_path / f"{number}.html" for number in range(3)]))
        assert before == {name: matplotlib.rcParams[name] for name in before}
    assert all("passed its checks" in page.read_text(encoding="utf-8") for page in pages)
