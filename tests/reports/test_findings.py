import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hbstan as hb
from hbstan.reports.findings.words import PLAIN
from hbstan.tables.display import displayed

TASKS = ["rates", "events", "means"]


def shops(task, size, seed, planted=(), spread=0.15):
    """Groups of one population, but for those whose logs are moved by `planted`."""
    rng = np.random.default_rng(seed)
    shift = rng.normal(0, spread, size)
    shift[: len(planted)] = planted
    data = pd.DataFrame({"shop": [f"Shop{number}x" for number in range(size)], "visits": rng.integers(300, 900, size)})
    if task == "means":
        data = data.assign(spend=50 + 10 * shift + rng.normal(0, 1, size), se=1.0)
        return hb.HierarchicalNormal(random_state=seed).fit(data, group="shop", estimate="spend", se="se")
    data["sales"] = rng.binomial(data["visits"], 0.1 * np.exp(shift))
    if task == "events":
        return hb.HierarchicalPoisson(random_state=seed).fit(data, group="shop", events="sales", exposure="visits")
    return hb.HierarchicalBeta(random_state=seed).fit(data, group="shop", successes="sales", trials="visits")


def named(model, phrase):
    return {name for each in model.findings() if phrase in each for name in re.findall(r"Shop\d+x", each)}


@pytest.mark.parametrize("size", [20, 400])
@pytest.mark.parametrize("task", TASKS)
def test_findings_name_planted_outliers_as_outliers_does(task, size):
    model = shops(task, size, seed=0, planted=[1.5, 1.4, -2.5])
    # The false-discovery rate allows a further name now and then.
    assert named(model, "out as high") >= {"Shop0x", "Shop1x"} and named(model, "out as low") >= {"Shop2x"}
    assert named(model, " out as ") == set(model.outliers().query("outlier").index)


@pytest.mark.parametrize("spread", [0, 0.15])
@pytest.mark.parametrize("runs", [4, pytest.param(40, marks=pytest.mark.slow)])
def test_findings_name_no_outliers_under_the_null(runs, spread):
    models = [shops(TASKS[seed % 3], 25, seed, spread=spread) for seed in range(runs)]
    naming = sum(bool(named(model, " out as " if spread else "clearly") | named(model, " out as ")) for model in models)
    assert naming <= stats.binom.ppf(0.999, runs, 0.05)
    assert (
        sum("No shop stands out beyond the usual variation." in model.findings() for model in models) >= runs - naming
    )


def test_a_tiny_group_only_seems_to_stand_out():
    data = pd.DataFrame({"ward": [*"abcdefgh", "Tiny"], "falls": [48, 55, 41, 60, 50, 44, 57, 52, 1]})
    data["stays"] = [500] * 8 + [3]
    text = " ".join(
        hb.HierarchicalBeta(random_state=1).fit(data, group="ward", successes="falls", trials="stays").findings()
    )
    assert "highest for Tiny (1 in 3 stays), but that may be chance" in text and "No ward stands out" in text
    typical = float(re.search(r"typical rate of falls is ([\d.]+)% of stays", text)[1])
    assert typical == pytest.approx(100 * 408 / 4003, abs=0.3) and "success" not in text


def test_effects_are_stated_in_the_right_direction_and_against_the_right_level():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"dose": rng.normal(size=2000), "arm": rng.choice(["control", "drug"], 2000)})
    data["noise"], data["site"] = rng.normal(size=2000), rng.integers(0, 10, 2000)
    data["pain"] = 5 - 2 * data["dose"] + 3 * (data["arm"] == "drug") + rng.normal(size=2000)
    data["cured"] = rng.uniform(size=2000) < 1 / (1 + np.exp(-np.log(3) * (data["arm"] == "drug")))

    def stated(model, phrase):
        return float(re.search(rf"{phrase} ([\d.]+)", " ".join(model.findings()))[1])

    linear = hb.MultilevelRegression("pain ~ dose + arm + (1 | site)", random_state=1).fit(data)
    assert stated(linear, "each unit more of dose, pain is lower by") == pytest.approx(2, abs=0.1)
    assert stated(linear, "arm is drug rather than control, pain is higher by") == pytest.approx(3, abs=0.2)
    odds_ratio = stats.contingency.odds_ratio(pd.crosstab(data["arm"], data["cured"]).to_numpy()).statistic
    for model in (
        hb.MultilevelRegression("cured ~ arm", family="binomial", random_state=1).fit(data),
        hb.SoftmaxRegression(random_state=1).fit(data[["arm"]], data["cured"].map({True: "well", False: "ill"})),
    ):
        phrase = "arm is drug rather than control, the odds of (?:cured|well) are multiplied by"
        assert stated(model, phrase) == pytest.approx(odds_ratio, abs=0.1)


def test_a_printed_model_has_its_verdict_and_then_its_findings(fitted):
    text = " ".join(str(fitted("rates")).split())
    assert text.index("passed its checks") < text.index(fitted("rates").findings()[0])
    assert str(hb.HierarchicalBeta()) == repr(hb.HierarchicalBeta())


@pytest.mark.parametrize("effective_draws", [100, 400, 4000])
def test_the_last_digit_shown_is_near_the_monte_carlo_error(effective_draws):
    rng = np.random.default_rng(0)
    sd = 10 ** rng.uniform(-6, 0, 200)
    mean = rng.normal(0, 30, 200) * sd
    table = pd.DataFrame({"mean": mean, "sd": sd, "lower": mean - 1.96 * sd, "upper": mean + 1.96 * sd})
    texts = displayed(table, effective_draws)["mean"]
    last_digit = 10.0 ** -texts.str.partition(".")[2].str.len().to_numpy()
    error = sd / effective_draws**0.5
    assert (last_digit > error / 2).all() and (last_digit < 7 * error).all()
    assert (np.abs(texts.astype(float) - mean) <= last_digit / 2 + 1e-15).all()


def test_extreme_and_fixed_values_keep_their_meaning():
    rows = [[84.3, 19.45, 59870.27], [4e-12, 1e-12, 7e-12], [2.5, np.nan, np.nan], [np.inf, np.nan, np.nan]]
    shown = displayed(pd.DataFrame(rows, columns=["median", "lower", "upper"])).iloc[:, 1:].to_numpy().tolist()
    assert shown == [["84", "19", "60,000"], ["4.0e-12", "1.0e-12", "7.0e-12"], ["2.50", "", ""], ["inf", "", ""]]


def test_a_vast_ratio_keeps_its_lower_end():
    assert PLAIN.estimate([1.9e10, 3200, 1.9e44]) == "19,000,000,000 (3,000 to 1.9e+44)"
