"""Surprisal, and ARPA files as a reader that shares no code with hbstan scores them."""

import io
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fitted import TEXT

import hbstan as hb

LINES = [["the", "cat", "sat"], ["the", "yak", "sat", "the", "dog"], [], ["sat"], ["dog", "the", "the", "cat", "ran"]]


def read_arpa(path):
    """Each n-gram's log probability and back-off weight, and the order."""
    header, *sections, end = Path(path).read_text(encoding="utf-8").split("\n\n")
    declared = [int(line.split("=")[1]) for line in header.splitlines()[1:]]
    rows = [[line.split("\t") for line in section.splitlines()[1:]] for section in sections]
    assert list(map(len, rows)) == declared and end == "\\end\\\n"
    table = {tuple(row[1].split(" ")): (float(row[0]), float((*row, 0)[2])) for row in itertools.chain(*rows)}
    assert len(table) == sum(declared)
    # KenLM finds an n-gram through both of the shorter ones inside it.
    assert all(gram[1:] in table and gram[:-1] in table for gram in table if len(gram) > 1)
    return table, len(declared)


def backed_off(table, gram):
    if gram in table:
        return table[gram][0]
    return table.get(gram[:-1], (0, 0))[1] + backed_off(table, gram[1:])


def arpa_scores(path, lines):
    table, order = read_arpa(path)
    for line in lines:
        words = ("<s>", *(str(word) if (str(word),) in table else "<unk>" for word in line), "</s>")
        yield from (backed_off(table, words[max(end - order, 0) : end]) for end in range(2, len(words) + 1))


def assert_same_scores(model, path, lines):
    ours = -np.log10(2) * model.surprisal(lines)["surprisal"]
    # A score adds at most five numbers, each written to seven decimal places.
    np.testing.assert_allclose(list(arpa_scores(path, lines)), ours, rtol=0, atol=2.5e-7)


@pytest.mark.parametrize(
    "options", [{"order": 1}, {"order": 2, "discount": 0}, {"order": 3, "min_count": 2}, {"order": 5}], ids=str
)
def test_an_arpa_file_gives_our_scores(options, tmp_path):
    model = hb.NGramModel(random_state=1, **options).fit([*TEXT, [], ["sat"], ["the", "café", 7]])
    every_start = [list(line) for line in itertools.product(["the", "cat", "sat", "yak", "café", 7], repeat=3)]
    assert_same_scores(model, model.to_arpa(tmp_path / "m.arpa"), [*LINES, *TEXT, *every_start])


@pytest.mark.filterwarnings("ignore::hbstan.ConvergenceWarning")  # it was saved with few draws
def test_a_model_of_the_first_release_is_exported(tmp_path):
    model = hb.load(Path(__file__).parents[1] / "saved" / "ngram-v1.hbstan")
    assert_same_scores(model, model.to_arpa(tmp_path / "m.arpa"), LINES)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [(["a", " "], "' '.*white space"), ([""], "empty"), ([("a", "b")], "white space"), ([1, "1"], "'1' from 1")],
)
def test_tokens_that_arpa_cannot_hold_are_refused(tokens, message, tmp_path):
    model = hb.NGramModel(order=1, random_state=1).fit([tokens])
    with pytest.raises(hb.DataError, match=message):
        model.to_arpa(tmp_path / "m.arpa")
    assert not list(tmp_path.iterdir())


def test_surprisal_is_that_of_each_next_token(fitted):
    model = fitted("ngram")
    table = model.surprisal(LINES)
    assert table.loc[1, "token"].tolist() == ["the", "<unk>", "sat", "the", "dog", "</s>"]
    for (sequence, position), (token, bits) in table.iterrows():
        assert 2**-bits == pytest.approx(model.predict_proba(LINES[sequence][:position])[token])
    assert len(table) == sum(len(line) + 1 for line in LINES)


def test_commands_write_arpa_and_list_surprisal(cli, file, tmp_path):
    train, test = file("\n".join(map(" ".join, TEXT)), "train"), file("the cat\n\nyak\n", "test")
    arpa, saved = tmp_path / "m.arpa", tmp_path / "m"
    status, out, err = cli("ngram", train, "--test", test, "--surprisal", "--arpa", arpa, "--save", saved, "-o", "-")
    assert status == 0, err
    table, lines = pd.read_csv(io.StringIO(out)), [["the", "cat"], ["yak"]]
    assert table[["line", "position"]].to_numpy().tolist() == [[1, 1], [1, 2], [1, 3], [3, 1], [3, 2]]
    np.testing.assert_allclose(table["surprisal"], hb.load(saved).surprisal(lines)["surprisal"], rtol=1e-6)
    assert_same_scores(hb.load(saved), arpa, lines)
    assert cli("predict", saved, test, "--surprisal", "-o", "-")[1] == out


def test_the_command_refuses_what_it_cannot_deliver(cli, file, tmp_path):
    train = file("\n".join(map(" ".join, TEXT)))
    assert "--test" in cli("ngram", train, "--surprisal")[2]
    assert "would overwrite" in cli("ngram", train, "--arpa", train)[2]
    assert cli("ngram", train, "--draws", 40, "--arpa", tmp_path / "m.arpa")[0] == 3
    assert not (tmp_path / "m.arpa").exists()
