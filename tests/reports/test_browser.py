import base64
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from fitted import CASES, SURGICAL

import hbstan as hb

HOSTILE = ["<b>x</b>", "$x_$", "=1+1", "東京", "</script><script>alert(1)</script>", "a/b", '"q", r', "W" * 300]
# Elements that reach past the page, or whose content is wider than they are.
CUT_OFF = """() => [...document.querySelectorAll('body *')].filter(element => {
    const box = element.getBoundingClientRect();
    const is_clipped = element.clientWidth && element.scrollWidth > element.clientWidth + 1;
    return box.width && (box.left < 0 || box.right > document.documentElement.clientWidth + 1 || is_clipped);
}).map(element => element.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


@pytest.fixture(scope="module")
def wards(tmp_path_factory):
    rng = np.random.default_rng(0)
    stays = rng.integers(50, 3000, 120)
    names = [*HOSTILE, *(f"Ward {number}" for number in range(120 - len(HOSTILE)))]
    data = pd.DataFrame({"ward": names, "falls": rng.binomial(stays, rng.beta(20, 180, 120)), "stays": stays})
    model = hb.HierarchicalBeta(random_state=1).fit(data, group="ward", successes="falls", trials="stays")
    return model, model.report(tmp_path_factory.mktemp("wards") / "report.html", title="Falls <i>by</i> ward")


def column(page, position):
    return page.locator(".table").first.locator(f"tbody tr:visible > :nth-child({position})").all_text_contents()


def cut_off(page):
    page.evaluate("document.querySelectorAll('details').forEach(section => section.open = true)")
    found = []
    for width, media in ((390, "screen"), (1100, "screen"), (700, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        found += [(width, each) for each in page.evaluate(CUT_OFF)]
    return found


def test_a_heading_sorts_its_column_as_numbers(page, wards):
    model, path = wards
    page.goto(path.as_uri())
    stays = model.summary()["trials"]
    for expected in (sorted(stays), sorted(stays, reverse=True)):
        page.get_by_role("button", name="stays").first.click()
        assert column(page, 3) == [f"{each:,}" for each in expected]
        assert stays[column(page, 1)].tolist() == expected
    page.get_by_role("button", name="ward").first.click()
    assert [name for name in column(page, 1) if name.startswith("Ward")][8:11] == ["Ward 8", "Ward 9", "Ward 10"]


def test_the_search_box_keeps_the_rows_that_match(page, wards):
    page.goto(wards[1].as_uri())
    page.get_by_role("searchbox").first.fill("ward 11")
    assert sorted(column(page, 1)) == ["Ward 11", "Ward 110", "Ward 111"]
    assert page.locator("output").first.inner_text() == "3 of 120 rows"
    page.get_by_role("searchbox").first.fill("")
    assert len(column(page, 1)) == 120


def test_the_download_has_every_digit_and_no_formula(page, wards):
    model, path = wards
    page.goto(path.as_uri())
    with page.expect_download() as download:
        page.get_by_role("link", name="Save as CSV").first.click()
    saved = pd.read_csv(download.value.path(), index_col="ward")
    assert download.value.suggested_filename.endswith(".csv") and "=1+1" not in saved.index
    saved, summary = saved.rename({"'=1+1": "=1+1"}), model.summary()
    np.testing.assert_allclose(saved.loc[summary.index, ["estimate", "upper"]], 100 * summary[["mean", "upper"]])


def test_a_long_table_prints_its_start_and_says_so(page, wards):
    page.goto(wards[1].as_uri())
    page.emulate_media(media="print")
    assert len(column(page, 1)) == 100 and "Only the first 100 of 120" in page.inner_text("body")


def test_nothing_is_cut_off_whatever_the_labels(page, wards):
    page.goto(wards[1].as_uri())
    assert page.title() == page.inner_text("h1") == "Falls <i>by</i> ward" and not cut_off(page)
    page.evaluate("document.querySelector('table').style.minWidth = '2000px'")
    assert cut_off(page)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "structured")) for name in CASES]
)
def test_nothing_is_cut_off_in_any_models_report(name, page, fitted, tmp_path):
    page.goto(fitted(name).report(tmp_path / "report.html").as_uri())
    assert not cut_off(page)


@pytest.mark.parametrize("model", ["rates", "counts", "softmax"])
def test_a_report_is_self_contained_and_labels_stay_text(model, page, tmp_path):
    labels = HOSTILE[:6]
    data = pd.DataFrame({"hospital": labels, "deaths": [1, 5, 9, 3, 7, 2], "operations": 30})
    fits = {
        "rates": lambda: hb.HierarchicalBeta(random_state=1).fit(
            data.rename(columns={"deaths": "<b>deaths"}), **SURGICAL | {"successes": "<b>deaths"}
        ),
        "counts": lambda: hb.DirichletMultinomial(random_state=1).fit(data.set_index("hospital").T),
        "softmax": lambda: hb.SoftmaxRegression(scale=1, random_state=1).fit(
            data[["hospital"]], data["hospital"], data["deaths"]
        ),
    }
    fitted, requests, errors = fits[model](), [], []
    path = fitted.report(tmp_path / "report.html")
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()] and not errors
    assert page.locator("b, script").count() == 1 and all(label in page.inner_text("body") for label in labels)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    images = re.findall(r"svg\+xml;base64,([^\"]+)", path.read_text(encoding="utf-8"))
    drawings = "".join(base64.b64decode(each).decode() for each in images)
    assert "$x_$" in drawings and "東京" in drawings and "&lt;b&gt;x" in drawings
    assert "<b>" not in fitted._repr_html_() and "<script" not in fitted._repr_html_()
