"""However a table is written, it is read as it was or refused. Damage never gets past as anything but an error."""

import csv
import gzip
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import hbstan as hb
from hbstan.cli.files.options import ReadOptions
from hbstan.cli.files.reader import Reader
from hbstan.cli.files.sheet import gathered

ROLES = {"group": "label", "events": "count", "trials": "count", "size": "feature", "colour": "feature"}
NAMES = ["007", "NA", "Zürich, St. Anna", "a;b", 'the "old" one', "two\nlines", "x|y", "1.1", "All Saints", "plain"]


def random_table(rng):
    rows = rng.choice([2, 5, 30, 300])
    trials = rng.integers(1, 10 ** rng.integers(2, 7), rows)
    size = np.round(rng.normal(0, 10.0 ** rng.integers(0, 5), rows), rng.integers(0, 5))
    size[: rng.choice([0, 0, rows - 1, rows // 2])] = np.nan
    groups = rng.choice(NAMES, rows) if rng.random() < 0.7 else np.char.add("g", np.arange(rows).astype(str))
    colour = rng.choice(np.array(["red", "dark blue", None]), rows)
    colour[-1] = "red"
    table = pd.DataFrame({"group": groups, "events": rng.binomial(trials, 0.3), "trials": trials, "size": size})
    return table.assign(colour=colour, note=rng.choice(["", "ok", "late, again"], rows))


def as_text(table, rng):
    delimiter = rng.choice([",", ";", "\t", "|", " "])
    mark = rng.choice([".", ","]) if delimiter == ";" or (delimiter == "," and rng.random() < 0.1) else "."
    thousands = rng.choice(["", "", "", "," if mark == "." else ".", "\u202f"])
    missing = "NA" if delimiter == " " else rng.choice(["", "NA", "N/A", "null"])

    def cell(value):
        if isinstance(value, str):
            return value or ("-" if delimiter == " " else "")
        text = missing if pd.isna(value) else f"{value:,}"
        return text.translate({ord(","): thousands, ord("."): mark})

    stream, ending = io.StringIO(), rng.choice(["\n", "\r\n", "\r"])
    quoting = csv.QUOTE_ALL if rng.random() < 0.3 else csv.QUOTE_MINIMAL
    writer = csv.writer(stream, delimiter=delimiter, quoting=quoting, lineterminator="\r\n")
    rows = [list(map(cell, row)) for row in table.itertuples(index=False)]
    padding = [""] * (table.shape[1] - 1) * (rng.random() < 0.5 and delimiter != " ")
    for filler in ([], list(table.columns)):
        if rng.random() < 0.3:
            rows.insert(rng.integers(1, len(rows) + 1), filler)
    if rng.random() < 0.3:
        sums = {"group": "Total", "colour": None, "size": None, "note": ""} | dict(table[["events", "trials"]].sum())
        rows.append([cell(sums[name]) for name in table.columns])
    above = [["Yearly figures", *padding], []] * (rng.random() < 0.3)
    below = [[], ["Source: a survey", *padding]] * (rng.random() < 0.3)
    writer.writerows([*above, list(table.columns), *rows, *below])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", *["cp1252"] * (thousands != "\u202f")])
    content = stream.getvalue().replace("\r\n", ending).encode(encoding)
    return gzip.compress(content) if rng.random() < 0.1 else content


def as_typed(table, rng):
    buffer, form = io.BytesIO(), rng.choice(["parquet", "parquet", "excel", "stata", "json"])
    if form == "parquet":
        kinds = {"group": rng.choice(["str", "category"]), "events": rng.choice(["int32", "Int64", "float64", "str"])}
        table = table.astype(kinds)
        if rng.random() < 0.5:
            table["size"] = [None if np.isnan(value) else Decimal(str(value)) for value in table["size"]]
        table.to_parquet(buffer, row_group_size=rng.integers(1, 100))
    elif form == "excel":
        table.to_excel(buffer, index=False, startrow=rng.integers(3), startcol=rng.integers(2))
    elif form == "stata":
        table.fillna({"colour": ""}).to_stata(buffer, version=118, write_index=False)
    else:
        table.to_json(buffer, orient="records", lines=True)
    return buffer.getvalue()


def read(path):
    return gathered(Reader(path, list(ROLES), ReadOptions(), lambda _: None).chunks(ROLES))


def in_random_blocks(rng, monkeypatch):
    monkeypatch.setattr("hbstan.cli.files.delimited._CHUNK_BYTES", int(rng.choice([700, 3000, 2**24])))
    monkeypatch.setattr("hbstan.cli.files.formats._CHUNK_CELLS", int(rng.choice([40, 400, 10**6])))
    monkeypatch.setattr("hbstan.tables.totals.MOST_ROWS", int(rng.choice([1, 50, 10**5])))


@pytest.mark.parametrize("seed", range(4))
def test_a_table_is_read_as_written_or_refused(seed, file, monkeypatch, cases=60):
    refused = []
    for case in range(cases):
        rng = np.random.default_rng([seed, case])
        table = random_table(rng)
        table = table[rng.permutation(table.columns)]
        in_random_blocks(rng, monkeypatch)
        try:
            result = read(file((as_text if rng.random() < 0.7 else as_typed)(table, rng)))
        except hb.DataError as error:
            refused.append(str(error))
            continue
        for name in ("group", "colour"):
            assert result[name].astype(object).fillna("").tolist() == table[name].fillna("").tolist(), (case, name)
        for name in ("events", "trials", "size"):
            np.testing.assert_allclose(result[name].astype(float), table[name], rtol=1e-12, err_msg=f"{case} {name}")
    assert len(refused) < cases / 5, refused


@pytest.mark.parametrize("seed", range(2))
def test_damaged_text_is_read_or_refused_and_never_crashes(seed, file, monkeypatch, cases=150):
    outcomes = set()
    for case in range(cases):
        rng = np.random.default_rng([seed, case])
        in_random_blocks(rng, monkeypatch)
        monkeypatch.setattr("hbstan.cli.files.delimited._CHUNK_BYTES", 2**24)
        content = bytearray(as_text(random_table(rng)[:12], rng))
        if content.startswith(b"\x1f\x8b"):
            continue
        for place in rng.integers(len(content), size=rng.integers(1, 5)):
            content[place : place + rng.integers(3)] = bytes(
                rng.choice(list(b'",;\t\n\r 0.e-\xe9'), rng.integers(3)).tolist()
            )
        try:
            outcomes.add(len(read(file(bytes(content)))) > 0)
        except hb.DataError, UnicodeError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
