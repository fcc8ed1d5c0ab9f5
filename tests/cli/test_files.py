"""Files as people publish them give the right table, or their true cause."""

import io
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import hbstan as hb
from hbstan.cli.files.options import ReadOptions
from hbstan.cli.files.reader import Reader
from hbstan.cli.files.sheet import gathered
from hbstan.cli.files.writer import write_tables
from hbstan.cli.parser import build_parser
from hbstan.errors import advice, worded_for_command

WARDS = "ward,falls,beds\nAsh,3,40\nElm,11,95\nOak,6,72\n"
RATES = ["--group", "ward", "--successes", "falls", "--trials", "beds", "--pseudocounts", 1]
CLEAN = {"Ash": [3, 40], "Elm": [11, 95], "Oak": [6, 72]}
TABLE = pd.read_csv(io.StringIO(WARDS))


@pytest.fixture
def rates(cli, file):
    """Each group's counts, and the notes."""

    def run(content, *options, roles=RATES):
        status, out, err = cli("rates", file(content), *roles, *options, "--format", "json")
        assert status == 0, err
        return {str(next(iter(row.values()))): [row["successes"], row["trials"]] for row in json.loads(out)}, err

    return run


@pytest.fixture
def refusal(cli, file):
    def run(content, *options, command="rates", roles=RATES):
        status, out, err = cli(command, file(content), *roles, *options)
        assert status == 1 and not out and "Unexpected" not in err, err
        return err

    return run


@pytest.fixture
def read(file):
    def run(content, roles, **options):
        return gathered(Reader(file(content), list(roles), ReadOptions(**options), lambda _: None).chunks(roles))

    return run


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("hbstan.cli.files.delimited._CHUNK_BYTES", 400)
    monkeypatch.setattr("hbstan.tables.totals.MOST_ROWS", 30)


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def workbook(rows, change=lambda book: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book)
    return saved(book.save)


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("column", [0, 1, 3])
@pytest.mark.parametrize(("rows", "at"), [(6, 2), (50_000, 1001)])
@pytest.mark.parametrize("second_quote", [None, '"again', 'a 5"'])
def test_a_stray_quote_is_refused_with_its_line(second_quote, rows, at, column, delimiter, refusal):
    table = [[f"w{row}", "1", "9", "fine"] for row in range(rows)]
    table[at][column] = '"' + table[at][column]
    if second_quote:
        table[at + 2][column] = second_quote
    text = "\n".join(map(delimiter.join, [["ward", "falls", "beds", "note"], *table])) + "\n"
    assert f"Line {at + 2} opens a quote" in refusal(text)


def test_cells_of_several_lines_are_read_and_later_lines_keep_their_numbers(rates, refusal):
    text = 'ward,falls,beds,note\nAsh,3,40,"1 High St,\nLeeds, UK"\nElm,11,95,"a ""b""\r\nc"\nOak,6,72,\n'
    assert rates(text) == (CLEAN, "")
    assert "line 6: 'six'" in refusal(text.replace(",6,", ",six,"))


def test_every_line_is_accounted_for_in_one_note_of_each_kind(rates):
    lines = ["Falls", "", *WARDS.splitlines(), *["", "ward,falls,beds"] * 7, "Yew,,", "Total,20,207", "Source: audit"]
    counts, notes = rates("\n".join(lines), "--missing", "drop")
    assert counts == CLEAN and len(notes.splitlines()) == 6
    assert sum(map(int, re.findall(r"Left out (\d+) line", notes))) == len(lines) - 4


SURVEY = 'page,buy\nWhich page?,Did you buy?\n"{""id"":1}","{""id"":2}"\n' + "a,Yes\na,No\nb,Yes\nb,Yes\na,No\nb,No\n"
BY_ROW = ["--group", "page", "--successes", "buy", "--success-value", "Yes", "--pseudocounts", 1]
YEARS = "ward;beds;;falls;\n;2024;2025;2024;2025\nAsh;44;40;2;3\nElm;90;95;9;11\nOak;70;72;5;6\n"


def test_more_rows_of_header_are_not_data(rates, refusal):
    assert "--header-rows 3" in refusal(SURVEY, roles=BY_ROW)
    assert "--header-rows 3" in refusal(SURVEY, command="classify", roles=["--target", "buy"])
    assert rates(SURVEY, "--header-rows", 3, roles=BY_ROW)[0] == {"a": [1, 3], "b": [2, 3]}
    assert "--header-rows 2" in refusal(YEARS)
    assert "--header-rows 2" in refusal(YEARS.replace("\n;", "\nname;"))
    assert rates(YEARS, "--header-rows", 2, "--successes", "falls 2025", "--trials", "beds 2025")[0] == CLEAN
    assert "--header-rows 2" in refusal(WARDS.replace("beds\n", "beds\n,count,staffed\n") + WARDS[16:] * 4)


@pytest.mark.parametrize("padded", [False, True])
def test_one_of_several_tables_is_chosen(padded, rates, refusal):
    lines = ["# Beds", "ward,beds", "Ash,1", "Elm,2", "", "# Falls", *WARDS.splitlines(), "", "area,staff", "North,9"]
    lines.insert(-2, "# Staff")
    text = "\n".join(line + "," * (2 - line.count(",")) * padded for line in lines)
    assert "Choose one with --skip 6 or --skip 12" in refusal(text)
    assert "line 7 starts another" in refusal(text, command="counts", roles=["--group", "ward"])
    counts, notes = rates(text, "--skip", 6)
    assert counts == CLEAN and "another table" in notes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Ash,3,40\nward,falls,beds\nElm,11,95\nOak,6,72\n", "the line above it looks like data"),
        (WARDS + "ward,beds,falls\nYew,50,2\n", "another order"),
        (WARDS + "Royal Hospital of St Yew, West,2,50\n", "Line 5 has 4 cells"),
        (WARDS.replace("Ash", "012").replace("Oak", "12"), "'12' differs from '012'"),
        (WARDS.replace("Ash", "7").replace("Oak", "7.0"), "'7.0' differs from '7'"),
        (WARDS.replace("Ash", "7").replace("Oak", "７"), "'７' differs from '7'"),
        (WARDS.replace("11,95", ","), "--missing drop"),
        (WARDS.replace("11,", "too few,"), "--na-values='too few'"),
        ("% weather\n@RELATION w\n@attribute a real\n@data\n1\n", "is ARFF"),
        ('[{"ward": "Ash"}]', "not one object to a line"),
        (saved(TABLE.to_feather), "Feather"),
        (saved(lambda buffer: TABLE.to_csv(buffer, compression="xz")), "compressed"),
        (saved(TABLE.to_stata)[:300], "is Stata, but cannot be read"),
        (b"$FL2 and no more", "is SPSS, but cannot be read"),
    ],
)
def test_the_true_cause_is_named(content, cause, refusal):
    assert cause in refusal(content)


def test_padded_labels_are_merged_or_kept_as_asked(rates):
    text = "ward,falls,beds\n012,1,10\n12,2,20\n"
    assert rates(text, "--case", "merge")[0] == {"012": [3, 30]}
    assert rates(text, "--case", "keep")[0] == {"012": [1, 10], "12": [2, 20]}


def test_text_is_the_same_in_any_unicode_form(rates, cli, file):
    assert rates(WARDS.replace("11", "１１"))[0] == CLEAN
    assert "vocabulary of 3" in cli("ngram", file("skipped\ncaf\xe9\ncafe\u0301\n"), "--skip", 1, "--seed", 1)[1]


def test_other_formats(rates, tmp_path):
    pyreadstat.write_sav(
        TABLE.assign(ward=[1, 2, 3]), tmp_path / "sav", variable_value_labels={"ward": dict(enumerate(CLEAN, 1))}
    )
    for content in (
        (tmp_path / "sav").read_bytes(),
        saved(TABLE.astype({"ward": "category"}).to_stata),
        saved(lambda buffer: TABLE.to_stata(buffer, version=118)),
        TABLE.to_json(orient="records", lines=True),
        TABLE.to_string(index=False),
        '"ward" "falls" "beds"\n"1" "Ash" 3 40\n"2" "Elm" 11 95\n"3" "Oak" 6 72\n',
    ):
        assert rates(content)[0] == CLEAN
    assert list(rates(saved(TABLE.assign(ward=[1.0, 2.0, 3.0]).to_stata))[0]) == ["1", "2", "3"]


def test_the_options_that_say_what_a_file_means(rates, refusal):
    numbered = ["--group", "column 1", "--successes", "column 2", "--trials", "column 3", "--pseudocounts", 1]
    assert rates(WARDS[16:], "--no-header", roles=numbered) == (CLEAN, "")
    assert "--no-header" in refusal(WARDS[16:], roles=numbered)
    assert rates('"Odd title\n' + WARDS, "--skip", 1)[0] == CLEAN
    assert rates("# made by a program\n" + TABLE.T.to_csv(header=False), "--transpose")[0] == CLEAN
    counts, notes = rates(WARDS + "Yew,*,12\nFir,N/A,\n", "--na-values", "*", "--missing", "drop")
    assert counts == CLEAN and "Left out 2 lines with a missing value: 5, 6." in notes


@pytest.mark.parametrize("save", [lambda table: table.to_csv(index=False), lambda table: saved(table.to_parquet)])
def test_where_and_na_values_match_by_value(save, rates, refusal):
    content = save(pd.concat([TABLE.assign(year=2024), TABLE.assign(year=2025, falls=[1, -9, 1])]))
    counts, notes = rates(content, "--where", "year=2024")
    assert counts == CLEAN and "Left out 3" in notes
    assert rates(content, "--where", "year!=2025", "ward=Ash", "ward=Oak")[0] == {"Ash": [3, 40], "Oak": [6, 72]}
    assert rates(content, "--na-values=-9", "--missing", "drop")[0]["Elm"] == [11, 95]
    assert "Did you mean 'Elm'" in refusal(content, "--where", "ward=Elms")


def test_every_command_that_reads_a_table_has_the_options():
    wanted = {"--no-header", "--skip", "--where", "--na-values", "--missing", "--transpose"}
    commands = build_parser()._subparsers._group_actions[0].choices
    lacking = {name for name, command in commands.items() if not wanted <= command.get_default("own_options")}
    assert lacking == {"ngram", "report", "setup", "doctor"}


def test_a_file_without_a_header_loses_no_row(cli, file, refusal):
    text = "ripe,red,1.5\nraw,green,2.5\nripe,red,0.5\nraw,red,3.5\n"
    assert "--no-header" in refusal(text, command="classify", roles=["--target", "ripe"])
    assert "4 rows of 2 features" in cli("classify", file(text), "--target", "column 1", "--no-header")[1]


def test_samples_in_columns_become_groups(cli, file):
    path = file("# from a sequencer\n#taxon\tgut\tskin\nx\t9.0\t0.0\ny\t1.0\t4.0\n")
    out = cli("counts", path, "--group", "#taxon", "--transpose", "--means", "--pseudocounts", 1, "-o", "-")[1]
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out), index_col=0).loc[["gut", "skin"], "x"], [10 / 12, 1 / 6])


def test_levels_that_are_numbers_come_in_numeric_order(cli, file):
    path = file("g,score\n" + "".join(f"a,{score}\n" for score in (10, -1, 2, -3, 0.5)))
    out = cli("counts", path, "--group", "g", "--level", "score", "--means", "--pseudocounts", 1, "-o", "-")[1]
    assert out.startswith("g,-3,-1,0.5,2,10\n")


def feature_file(cells):
    return "y,x\n" + "".join(f"{'ab'[row % 2]},{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize("form", ["{} months", "{} mmol/L", "USD {}", "{:04}", "1/{}/2020", "pH {}.5", "{} m2"])
@pytest.mark.parametrize("sort", [False, True])
def test_a_measurement_in_disguise_is_refused(form, sort, refusal, cli, file, small_blocks):
    values = np.tile(np.arange(1, 29), 40)
    text = feature_file(map(form.format, np.sort(values) if sort else values))
    assert "--categorical" in refusal(text, command="classify", roles=["--target", "y"])
    assert cli("classify", file(text), "--target", "y", "--categorical", "x", "--folds", 0, "--seed", 1)[0] == 0


@pytest.mark.parametrize("form", ["Ward {}", "A{}", "{}-{}"])
def test_numbered_labels_stay_labels(form, read):
    cells = [form.format(number, number * 37) for number in range(40)]
    assert read(feature_file(cells), {"x": "feature"})["x"].tolist() == cells


def test_a_feature_that_starts_missing_is_still_numbers(read, small_blocks):
    values = read(feature_file(["NA"] * 500 + [0.5, 1.5, 2.5]), {"x": "feature"})["x"]
    assert values.dtype == float and values.sum() == 4.5


def test_dates_are_a_measurement_from_a_file_too(cli, file, tmp_path):
    days = pd.date_range("2020-01-01", periods=300)
    path = file(pd.DataFrame({"y": days > days[149], "x": days}).to_csv(index=False))
    for model in ("naive-bayes", "softmax"):
        assert (
            cli(
                "classify", path, "--target", "y", "--model", model, "--folds", 0, "--seed", 1, "--save", tmp_path / "m"
            )[0]
            == 0
        )
        out = cli("predict", tmp_path / "m", file("x\n2019-05-05\n2031-01-01\n", "new"), "--format", "json")[1]
        assert [row["prediction"] for row in json.loads(out)] == ["False", "True"]


def test_only_a_column_of_its_own_settles_a_decimal_mark(read):
    with pytest.raises(hb.DataError, match="--decimal"):
        read("item;x\n1.1;1,757\n1.2;2,031\n", {"item": "label", "x": "measure"})
    assert read("item;x\n1.1;1,757\n1.2;2,5\n", {"item": "label", "x": "measure"})["x"].tolist() == [1.757, 2.5]
    typed = workbook([["x"], [1.757], ["1,5"], [2.125], [1234]])
    assert read(typed, {"x": "measure"})["x"].tolist() == [1.757, 1.5, 2.125, 1234]


def test_na_is_missing_among_truths_and_a_code_among_codes(read, rates):
    assert read("x\nTRUE\nNA\nFALSE\n", {"x": "category"})["x"].isna().tolist() == [False, True, False]
    assert read("x\nEU\nNA\nAPAC\n", {"x": "category"})["x"].tolist() == ["EU", "NA", "APAC"]
    roles = ["--group", "g", "--successes", "y", "--pseudocounts", 1, "--missing", "drop"]
    assert rates("g,y\na,TRUE\na,NA\na,FALSE\n", roles=roles)[0] == {"a": [1, 2]}


def test_workbooks(rates, refusal):
    rows = [["ward", "falls", "beds"], ["Ash", 1, 15], [None, 2, 25], ["Elm", 11, 95], ["Oak", 6, 72]]

    def merge_and_hide(book):
        book.active.merge_cells("A2:A3")
        book.copy_worksheet(book.active).sheet_state = "veryHidden"

    assert rates(workbook(rows, merge_and_hide))[0] == CLEAN
    assert "merged" in refusal(workbook(rows, lambda book: book.active.merge_cells("C4:C5")))
    for error in ("#DIV/0!", "#REF!"):
        assert f"line 3: '{error}' is not a number" in refusal(workbook([*rows[:2], ["Yew", error, 3]]))


def test_advice_names_only_the_options_that_a_command_has(refusal):
    text = WARDS.replace("11", "x")
    assert "--ignore" not in refusal(text) and "--ignore" in refusal(text, command="counts", roles=["--group", "ward"])
    with worded_for_command({"--draws"}):
        assert (advice("Declare it in {}.", "levels"), advice("Pass {}.", "n_draws")) == ("", " Pass --draws.")
    assert advice("Declare it in {}.", "levels") == " Declare it in levels=."


def test_expected_percentages_are_not_taken_for_counts():
    beds, roles = np.array([240, 390, 330, 500, 300, 430]), {"group": "ward", "successes": "falls", "trials": "beds"}
    table = pd.DataFrame({"ward": list("abcdef"), "beds": beds, "falls": [4, 7, 5, 9, 6, 7], "expected": 1.7})
    with pytest.raises(hb.DataError, match="10.2 events, but 38 were observed"):
        hb.HierarchicalBeta().fit(table, **roles, expected="expected")
    with pytest.raises(hb.DataError, match="expected counts"):  # only twofold, but just what percentages would give
        hb.HierarchicalBeta().fit(table.assign(beds=200, falls=40, expected=20), **roles, expected="expected")
    hb.HierarchicalBeta(random_state=1).fit(
        table.assign(falls=beds // 10, expected=beds / 20), **roles, expected="expected"
    )


def test_new_counts_go_to_update_not_to_predict(cli, file, tmp_path):
    model, new = tmp_path / "model", file("ward,falls,beds\nAsh,1,10\nYew,2,20\n", "new")
    cli("rates", file(WARDS), *RATES, "--save", model)
    status, _, err = cli("predict", model, new, "--allow-new")
    assert status == 1 and "hbstan update" in err
    assert cli("predict", model, file(WARDS))[0] == cli("predict", model, file("ward,falls,beds\nAsh,,\n"))[0] == 0
    assert cli("update", model, new, "--save", model)[0] == 0
    assert hb.load(model).predict().to_dict() == pytest.approx(
        {"Ash": 5 / 52, "Elm": 12 / 97, "Oak": 7 / 74, "Yew": 3 / 22}
    )


def written(table, form):
    stream = io.StringIO()
    write_tables([table, table], stream, form)
    return stream.getvalue()


def test_json_has_every_digit():
    values = [1.234567e-14, 0.1 + 0.2, 1e300, np.nan]
    table = pd.DataFrame(
        {"x": values, "flag": [True, False] * 2, "n": 2**60}, pd.Index(['a"', "é\n", None, "d"], name="g")
    )
    rows = json.loads(written(table, "json"))
    assert [row["x"] for row in rows] == [*values[:3], None] * 2
    assert rows[1] == {"g": "é\n", "x": 0.1 + 0.2, "flag": False, "n": 2**60} and rows[2]["g"] is None


@pytest.mark.parametrize(
    ("label", "safe"),
    [
        ("＠a", "'＠a"),
        ("＝1", "'＝1"),
        ("x;=1+1", "x;'=1+1"),
        ("x\t +y", "x\t' +y"),
        ("-5", "-5"),
        ("a-b;-2", "a-b;-2"),
    ],
)
def test_no_part_of_a_label_runs_as_a_formula(label, safe):
    table = pd.read_csv(io.StringIO(written(pd.DataFrame({label: [1]}, pd.Index([label], name="g")), "csv")), dtype=str)
    assert table["g"][0] == table.columns[1] == safe
