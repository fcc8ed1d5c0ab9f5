import gzip
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fitted import CASES, MEASURED, PENGUINS, REGIONS, TEXT

import hbstan as hb
from hbstan.cli.parser import build_parser

TABLE = pd.DataFrame(
    {
        "hospital": ["007", "8", "NA", "Zürich, St. Anna"],
        "deaths": [0, 18, 1046, 8],
        "operations": [47, 148, 12810, 1190],
    }
)
CLEAN = TABLE.to_csv(index=False)
RATES = ["--group", "hospital", "--successes", "deaths", "--trials", "operations", "--pseudocounts", 1]


def thousands(separator, delimiter):
    return TABLE.map(lambda cell: cell if isinstance(cell, str) else f"{cell:,}".replace(",", separator)).to_csv(
        index=False, sep=delimiter
    )


def binary(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "decimal commas": TABLE.astype({"deaths": float}).to_csv(index=False, sep=";", decimal=","),
    "thousands with commas": thousands(",", ","),
    "thousands with points": thousands(".", ";"),
    "thousands with spaces": thousands("\u202f", ";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Deaths, by hospital\n2020,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("148\n", "148\n\n,,\n  \n") + "\n\n",
    "spaces and case": CLEAN.replace("hospital,deaths", " Hospital ,DEATHS").replace("NA,1046", " NA , 1046 "),
    "totals": CLEAN + "Total,1072,14195\n",
    "unlabelled totals": CLEAN + ",1072,14195\n",
    "footnote": CLEAN + "\nSource: the audit\n",
    "repeated header": CLEAN.replace("148\n", "148\nhospital,deaths,operations\n"),
    "row numbers": TABLE.to_csv(),
    "gzip": gzip.compress(CLEAN.encode()),
    "excel": binary(lambda buffer: TABLE.to_excel(buffer, index=False, startrow=2, startcol=1)),
    "parquet": binary(TABLE.to_parquet),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them(variant, cli, file):
    status, out, err = cli("rates", file(VARIANTS[variant]), *RATES, "--format", "json")
    assert status == 0, err
    rows = json.loads(out)
    assert [[row["hospital"], row["successes"], row["trials"]] for row in rows] == TABLE.to_numpy().tolist()
    assert rows[0]["mean"] == pytest.approx(1 / 49)
    assert ("totals" in variant) == ("totals" in err)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("deaths", "detahs"), "Did you mean 'detahs'?"),
        (CLEAN.replace("18,", "18.5,"), "Column 'deaths', line 3: 18.5 is not a whole number"),
        ("A title\n\n" + CLEAN.replace("18,", "<5,"), "Column 'deaths', line 5: '<5' is not a number"),
        (CLEAN.replace("NA,", ","), "Column 'hospital', line 4: a missing value"),
        (CLEAN.replace('"', ""), "Line 5 has 4 cells"),
        (CLEAN.replace("8,18,148", "8"), "Line 3 has 1 cells"),
        (CLEAN + "England,1072,14195\n", "Line 6 looks like a total"),
        (CLEAN + "North total,18,195\n", "Line 6 looks like a total"),
        (CLEAN + "na,1,2\n", "--case merge"),
        (CLEAN + "ＮＡ.,1,2\n", "--case merge"),
        (CLEAN.replace("hospital", "deaths,hospital", 1).replace("\n", "\n0,", 4), "2 columns named 'deaths'"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "empty"),
        (VARIANTS["gzip"][:40], "damaged"),
        (VARIANTS["parquet"][:200], "damaged"),
        (VARIANTS["excel"][:200], "not a readable workbook"),
        (bytes(range(256)), "not text"),
    ],
)
def test_bad_files_name_the_cause_and_damage_nothing(content, message, cli, file):
    output = file("kept", "out.csv")
    status, out, err = cli("rates", file(content), *RATES, "--output", output)
    assert status == 1 and message in err and len(err.splitlines()) <= 2 and not out
    assert output.read_text() == "kept"


def test_ambiguous_numbers_are_not_guessed(cli, file):
    path = file("y;x\n" + "a;1,250\nb;2,500\n" * 3)
    assert "--decimal" in cli("classify", path, "--target", "y")[2]
    assert cli("classify", path, "--target", "y", "--decimal", "comma", "--folds", 0, "--seed", 1)[0] == 0


def test_measurements_with_units_are_not_taken_for_labels(cli, file):
    rows = "".join(f"{'ab'[row % 2]},{row}.5 mm\n" for row in range(40))
    assert "number with a unit" in cli("classify", file("y,x\n" + rows), "--target", "y")[2]


def test_standard_input():
    done = subprocess.run(
        [sys.executable, "-m", "hbstan", "rates", "-", *map(str, RATES), "-o", "-"],
        input=VARIANTS["gzip"],
        capture_output=True,
    )
    assert pd.read_csv(io.BytesIO(done.stdout))["trials"].tolist() == TABLE["operations"].tolist() and not done.stderr


def test_labels_stay_text(cli, file):
    labels = ["=1+1", "@cmd", "-5", "\x1b[2Jx", "東京"]
    path = file(pd.DataFrame({"hospital": labels, "deaths": 1, "operations": 9}).to_csv(index=False))
    assert pd.read_csv(io.StringIO(cli("rates", path, *RATES, "-o", "-")[1]))["hospital"].tolist() == [
        "'=1+1",
        "'@cmd",
        *labels[2:],
    ]
    printed = cli("rates", path, *RATES)[1]
    assert "\x1b" not in printed and "東京" in printed and "=1+1" in printed


@pytest.mark.parametrize(("form", "delimiter"), [("csv", ","), ("tsv", "\t")])
@pytest.mark.parametrize("label", ["plain", "a,b", "a\tb", 'a "b"', "a\nb"])
def test_written_labels_and_numbers_read_back(label, form, delimiter, cli, file):
    path = file(pd.DataFrame({"hospital": [label, "x"], "deaths": [1, 0], "operations": [5, 0]}).to_csv(index=False))
    table = pd.read_csv(io.StringIO(cli("rates", path, *RATES, "--format", form)[1]), sep=delimiter)
    assert table["hospital"].tolist() == [label, "x"]
    np.testing.assert_allclose(table[["raw", "mean"]], [[0.2, 2 / 7], [np.nan, 0.5]], rtol=1e-12)


def test_a_failed_fit_is_not_delivered(cli, file):
    output = file("kept", "out.csv")
    command = ["rates", "example:surgical", *RATES[:-2], "--draws", 40, "--output", output]
    status, _, err = cli(*command)
    assert status == 3 and "DO NOT RELY" in err and "--draws" in err and output.read_text() == "kept"
    assert cli(*command, "--force")[0] == 3 and not pd.read_csv(output)["passed_checks"].any()


def test_the_input_is_never_overwritten(cli, file):
    assert "overwrite" in cli("rates", file(CLEAN), *RATES, "--save", file(CLEAN))[2]


def test_every_help_has_an_example_that_runs(cli, tmp_path, monkeypatch, file):
    monkeypatch.chdir(tmp_path)
    for name in ("train.txt", "held_out.txt"):
        file("\n".join(map(" ".join, TEXT)), name)
    file("action,democrat,republican\ncall,0,3\nskip,1,0\n", "costs.csv")
    cli("rates", file(CLEAN, "this_week.csv"), *RATES, "--save", "hospitals.hbstan")
    for command in build_parser()._subparsers._group_actions[0].choices:
        example = cli(command, "--help")[1].split("example:\n")[1]
        status, out, err = cli(*shlex.split(example)[1:])
        assert status == 0 and (out or "Wrote" in err), (example, err)


@pytest.mark.parametrize("model", ["naive-bayes", "tabular", "softmax", "neural"])
def test_classify_then_decide(model, cli, tmp_path, file):
    data = file(hb.example("penguins").dropna()[::3].to_csv(sep=";", decimal=",", index=False))
    options = [
        "--target",
        "species",
        "--model",
        model,
        "--features",
        "island",
        "bill_length_mm",
        "--folds",
        2,
        *["--hidden", 3] * (model == "neural"),
        "--seed",
        1,
    ]
    assert (
        json.loads(cli("classify", data, *options, "--save", tmp_path / "m", "--format", "json")[1])[0]["accuracy"]
        > 0.75
    )
    costs = file("action,Gentoo,Adelie,Chinstrap\nkeep,9,0,0\nmove,0,1,1\n", "costs")
    table = pd.read_csv(
        io.StringIO(cli("predict", tmp_path / "m", data, "--costs", costs, "--keep", "species", "-o", "-")[1])
    )
    np.testing.assert_allclose(
        table["expected_cost"], np.minimum(9 * table["p[Gentoo]"], 1 - table["p[Gentoo]"]), atol=1e-8
    )
    assert (table["prediction"] == table["species"]).mean() > 0.85


@pytest.mark.parametrize(
    ("name", "rows", "column"),
    [
        ("rates", pd.DataFrame({"hospital": ["A", "?"]}), "mean"),
        ("structured", REGIONS, "mean"),
        ("rows", PENGUINS[::9].drop(columns="body_mass_g"), "mean"),
        ("counts", pd.DataFrame({"lake": hb.example("alligators")["lake"].unique()}), slice(1, None)),
        ("kinds", hb.example("solids").assign(category=1), "probability"),
        ("softmax", MEASURED[::9], slice(2, None)),
        ("naive_bayes", MEASURED[::9], slice(2, None)),
        ("density", MEASURED[::9], "log_probability"),
        ("regression", hb.example("flux_simulated")[::60], "mean"),
        ("ngram", "the dog flew", "log_probability"),
        ("grammar", "a cat ran down\nthe dog sat", "log_probability"),
    ],
)
def test_predict_applies_models_fitted_in_python(name, rows, column, cli, fitted, file, tmp_path):
    fitted(name).save(tmp_path / "m")
    status, out, err = cli(
        "predict",
        tmp_path / "m",
        file(rows if isinstance(rows, str) else rows.to_csv(index=False)),
        *["--allow-new"] * (name == "rates"),
        "-o",
        "-",
    )
    assert status == 0, err
    table = pd.read_csv(io.StringIO(out))
    np.testing.assert_allclose(
        table[column] if isinstance(column, str) else table.iloc[:, column],
        CASES[name].predict(fitted(name)),
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("name", "option"),
    [("rates", "--costs x"), ("softmax", "--allow-new"), ("ngram", "--keep x"), ("counts", "--exemplar x")],
)
def test_options_that_do_not_apply_are_refused(name, option, cli, fitted, tmp_path):
    fitted(name).save(tmp_path / "m")
    status, _, err = cli("predict", tmp_path / "m", "example:surgical", *option.split())
    assert status == 1 and f"{option.split()[0]} does not apply" in err


def test_nested_and_partly_labelled_groups_by_command(cli, file, fitted, tmp_path):
    def table(*arguments):
        status, out, err = cli(*arguments, "-o", "-")
        assert status == 0, err
        return pd.read_csv(io.StringIO(out))

    long_form = ["--group", "lake", "size", "--level", "food", "--count", "count", "--by", "lake", "--seed", "1"]
    np.testing.assert_allclose(
        table("counts", "example:alligators", *long_form)["mean"], fitted("tiers").summary(by="lake")["mean"]
    )

    objects = file(
        "family,name,legs,call\n" + "bird,hen,2,cluck\nbird,owl,2,hoot\nbeast,cow,4,moo\nbeast,dog,4,bark\n" * 3
    )
    nested = table("objects", objects, "--group", "name", "--within", "family", "--save", tmp_path / "m")
    assert nested["tier"].tolist() == ["family", "family", "name", "name"]
    (tmp_path / "new.csv").write_text("family,call\nbeast,hoot\n")
    assert (
        table("predict", tmp_path / "m", file("legs\n4\n2\n"), "--exemplar", tmp_path / "new.csv")["probability"][0]
        > 0.6
    )

    partly = file("name,legs,call\n" + "hen,2,cluck\ncow,4,moo\n" * 3 + ",4,moo\n")
    assert table("objects", partly, "--group", "name", "--partly-labelled", "--partition")["category"].tolist() == [
        "cow"
    ]


def test_predict_applies_a_choice_rule(cli, file, fitted, tmp_path):
    fitted("choices").save(tmp_path / "m")
    out = cli("predict", tmp_path / "m", file("right,left\n0.2,0.8\n"), "-o", "-")[1]
    assert pd.read_csv(io.StringIO(out))["left"][0] == pytest.approx(
        CASES["choices"].predict(fitted("choices")).iloc[0, 0]
    )


def test_candidates_keep_their_labels(cli, fitted, tmp_path):
    fitted("kinds").save(tmp_path / "m")
    table = pd.read_csv(
        io.StringIO(cli("predict", tmp_path / "m", "example:solids", "--keep", "category", "-o", "-")[1])
    )
    assert table["category"].equals(hb.example("solids")["category"])
    np.testing.assert_allclose(table.groupby("category")["probability"].sum(), 1)


def test_softmax_classifies_by_a_text_column(cli, file, tmp_path):
    mails = {"mail": ["cheap pills now", "win cash now", "lunch at noon", "the meeting"] * 5, "kind": [*"ssww"] * 5}
    options = ["--target", "kind", "--text", "mail", "--model", "softmax", "--folds", 2, "--seed", 1]
    assert cli("classify", file(pd.DataFrame(mails).to_csv(index=False)), *options, "--save", tmp_path / "m")[0] == 0
    printed = cli("predict", tmp_path / "m", file("mail\ncash for pills\nthe lunch\n", "new.csv"), "-o", "-")[1]
    assert pd.read_csv(io.StringIO(printed))["prediction"].tolist() == ["s", "w"]
