"""No total is counted as a group, and no group is taken for a total."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import hbstan as hb
from hbstan.tables.totals import label_columns, total_rows

COUNTS = ["falls", "beds"]
RATES = ["--group", "ward", "--successes", "falls", "--trials", "beds", "--pseudocounts", 1]


def wards(size=6, seed=0):
    rng = np.random.default_rng(seed)
    labels = pd.MultiIndex.from_product([[2024, 2025], range(size), ["F", "M"]], names=["year", "ward", "sex"])
    table = labels.to_frame(index=False)
    table.insert(1, "area", np.where(table["ward"] < size // 2, "North", "South"))
    beds = rng.integers(30, 400, len(table))
    return table.assign(ward="w" + table["ward"].astype(str), falls=rng.binomial(beds, 0.1), beds=beds)


def with_totals(table, by, **labels):
    """A row of sums after each slice."""
    parts = []
    for _, part in table.groupby(by, sort=False) if by else [(None, table)]:
        names = {name: label.format(**part.iloc[0]) for name, label in labels.items()}
        parts += [part, part[:1].assign(**part[COUNTS].sum(), **names)]
    return pd.concat(parts, ignore_index=True)


def summed(table, *by):
    return table.groupby(list(by), sort=False, as_index=False)[COUNTS].sum()


WARDS = wards()
PLAIN, YEARLY, AREAS = summed(WARDS, "ward"), summed(WARDS, "year", "ward"), summed(WARDS, "area", "ward")
SUBTOTALS = with_totals(AREAS, "area", ward="Total {area}")
PROVEN = {
    "in an unused column": with_totals(WARDS, ["year", "ward"], sex="Total"),
    "beside a dash": with_totals(PLAIN.assign(state="on"), None, state="Total: Wards", ward=" --"),
    "each year": with_totals(YEARLY, "year", ward="Trust - All Wards"),
    "each year, shuffled": with_totals(YEARLY, "year", ward="Overall").sample(frac=1, random_state=0),
    "subtotals": SUBTOTALS,
    "subtotals with no column of areas": SUBTOTALS.drop(columns="area"),
    "subtotals on top": SUBTOTALS.drop(columns="area")[::-1],
    "subtotals and a total": pd.concat([SUBTOTALS, PLAIN[:1].assign(ward="Grand total", **PLAIN[COUNTS].sum())]),
    "two margins": with_totals(
        with_totals(WARDS, ["year", "ward"], sex="Total"), ["year", "sex"], ward="Total", area=""
    ),
}
DOUBTFUL = {
    "above the sum": pd.concat([PLAIN, PLAIN[:1].assign(ward="All wards", **PLAIN[COUNTS].sum() + 9)]),
    "above the sum, with no name": pd.concat([PLAIN, PLAIN[:1].assign(ward="Wales", **PLAIN[COUNTS].sum() + 9)]),
    "each year, with no name": with_totals(YEARLY, "year", ward="Wales"),
    "subtotals with no name": with_totals(AREAS, "area", ward="{area}").drop(columns="area"),
    "a code for both": with_totals(WARDS, ["year", "ward"], sex="T"),
    "of rows here and there": pd.concat([PLAIN, PLAIN[:1].assign(ward="Total: Acute", **PLAIN[COUNTS][::2].sum())]),
}


@pytest.fixture
def rates(cli, file):
    def run(table, *options):
        status, out, err = cli("rates", file(table.to_csv(index=False)), *RATES, *options, "--format", "json")
        return (None if status else {row["ward"]: [row["successes"], row["trials"]] for row in json.loads(out)}), err

    return run


def counts_of(table):
    return {row.ward: [row.falls, row.beds] for row in summed(table, "ward").itertuples()}


@pytest.mark.parametrize("name", PROVEN)
def test_proven_totals_are_left_out(name, rates):
    counts, notes = rates(PROVEN[name])
    assert counts == counts_of(WARDS) and "as totals" in notes


@pytest.mark.parametrize("name", DOUBTFUL)
def test_doubtful_totals_wait_for_the_user(name, rates):
    counts, error = rates(DOUBTFUL[name])
    assert counts is None and "looks like a total" in error
    assert rates(DOUBTFUL[name], "--totals", "drop")[0] == counts_of(WARDS)
    assert rates(DOUBTFUL[name], "--totals", "keep")[0] == counts_of(DOUBTFUL[name])


@pytest.mark.parametrize("name", [*PROVEN, *DOUBTFUL])
def test_python_warns(name):
    with pytest.warns(hb.DataWarning, match="looks like a total") as caught:
        model = hb.HierarchicalBeta(pseudocounts=1)
        model.fit(
            (PROVEN | DOUBTFUL)[name].assign(id=lambda t: range(len(t))), group="id", successes="falls", trials="beds"
        )
    assert caught[0].filename == __file__


def test_names_alone_do_not_make_a_total(rates):
    table = PLAIN.replace({"w1": "All Saints", "w3": "Total Care", "w4": "Overall Street"}).assign(measure="Total")
    assert rates(table) == (counts_of(table), "")
    assert rates(with_totals(table, None, ward="Total"))[0] == counts_of(table)
    assert rates(PROVEN["in an unused column"], "--where", "sex=Total")[0] == counts_of(WARDS)


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
@pytest.mark.parametrize(
    ("by", "labels", "remedy"),
    [
        (["year", "ward"], {"sex": "Total"}, None),
        (None, {"ward": "All wards"}, None),
        (["year", "ward"], {"sex": "All"}, "--where"),
        (["year", "ward"], {"sex": "T"}, "--where"),
        (None, {"ward": "Wales"}, "--totals drop"),
    ],
)
def test_totals_in_a_file_too_long_to_hold(by, labels, remedy, save, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("hbstan.tables.totals.MOST_ROWS", 90)
    monkeypatch.setattr("hbstan.cli.files.delimited._CHUNK_BYTES", 3000)
    monkeypatch.setattr("hbstan.cli.files.formats._CHUNK_CELLS", 700)
    table = wards(200)
    getattr(with_totals(table, by, **labels), save)(tmp_path / "long", index=False)
    status, out, err = cli("rates", tmp_path / "long", *RATES, "-o", "-")
    if remedy:
        assert status == 1 and "looks like a total" in err and remedy in err
    else:
        assert pd.read_csv(io.StringIO(out))["trials"].tolist() == summed(table, "ward")["beds"].tolist()


def test_a_long_file_may_be_all_totals_but_not_start_with_them(rates, monkeypatch):
    monkeypatch.setattr("hbstan.tables.totals.MOST_ROWS", 90)
    table = with_totals(wards(200), ["year", "ward"], sex="Total").sort_values("sex", ascending=False)
    assert "--where" in rates(table)[1]
    assert rates(table, "--where", "sex=Total")[0] == rates(table, "--where", "sex!=Total")[0] == counts_of(wards(200))


VOTES = pd.DataFrame(
    np.random.default_rng(0).integers(20, 900, (6, 4)), pd.Index(list("abcdef"), name="seat"), list("wxyz")
)


@pytest.mark.parametrize("name", ["total_votes", "Total", "n"])
def test_a_column_that_sums_the_others_is_no_level(name, cli, file):
    def shares(table, *options):
        return cli(
            "counts", file(table.to_csv()), "--group", "seat", "--means", "--pseudocounts", 1, "-o", "-", *options
        )

    table = VOTES.assign(**{name: VOTES.sum(axis=1)})
    table.loc["Total"] = table.sum()
    _, out, notes = shares(table)
    assert out == shares(VOTES)[1] and f"1 column as totals: '{name}'" in notes
    inexact = VOTES.assign(**{f"{name} total": VOTES.sum(axis=1) + 5})
    assert "--ignore" in shares(inexact)[2] and shares(inexact, "--totals", "drop")[1] == out
    with pytest.warns(hb.DataWarning, match="total"):
        hb.DirichletMultinomial(pseudocounts=1).fit(inexact)


def test_long_form_and_weighted_rows_lose_their_totals(cli, file):
    text = with_totals(WARDS, ["year", "ward"], sex="Total").to_csv(index=False)
    out = cli("counts", file(text), "--group", "ward", "--level", "sex", "--count", "beds", "--means", "-o", "-")[1]
    assert out.startswith("ward,F,M\n")
    out = cli("classify", file(text), "--target", "area", "--features", "year", "--weight", "beds", "--seed", 1)[1]
    assert f"{WARDS['beds'].sum():,} rows" in out


def test_ordinary_tables_are_seldom_suspected():
    rng, suspected = np.random.default_rng(1), 0
    for _ in range(1000):
        rows = rng.integers(3, 60)
        trials = rng.poisson(np.exp(rng.normal(rng.uniform(0, 7), rng.uniform(0, 1.5), rows)))
        columns = label_columns(pd.DataFrame(rng.integers(rng.integers(1, 8, 3), size=(rows, 3))))
        counts = np.column_stack([rng.binomial(trials, rng.beta(2, 8, rows)), trials])
        found = total_rows(counts, columns, [])
        assert not found.proven.any()
        suspected += found.doubtful.any()
    assert suspected <= 5
