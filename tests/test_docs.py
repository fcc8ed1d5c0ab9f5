import doctest
import inspect
import re
import shlex
from typing import Any

import pytest
import refresh_docs
import staleness
from refresh_docs import LONG_STUDIES, PAGES, ROOT, Output

import hbstan as hb
from hbstan.models import MODULES

SLOW_STUDIES = ("digits", "flux", "marbles", "small_areas", "xor")
UNTESTED_STUDIES = ("austen", "diagnosis", "domains", "solids", "svm", *LONG_STUDIES)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def kernel(programs):
    with refresh_docs.kernel() as client:
        yield client


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] if page.stem in SLOW_STUDIES else [])
        for page in PAGES
        if refresh_docs.examples(page) and page.stem not in UNTESTED_STUDIES
    ],
)
def test_pages_show_what_their_code_gives(page, kernel):
    assert not staleness.stale(page, kernel), f"run python scripts/refresh_docs.py {page.relative_to(ROOT)}"


def test_a_page_is_stale_when_its_results_change_but_not_when_its_draws_do(kernel, tmp_path):
    code = """
import numpy as np
from matplotlib import pyplot
random_state=1
print("mean", round(np.random.default_rng(random_state).normal(5, 1, 4000).mean(), 3))
pyplot.figure(figsize=(1, 1)).subplots().bar([0, 1], [1, 2]);
"""
    page = tmp_path / "page.md"
    page.write_text(f"Before.\n\n```python{code}```\n\n![Bars](bars.png)\n\nAfter.\n")
    refresh_docs.write(page, refresh_docs.run(page, kernel))
    fresh = page.read_text()
    assert re.search(r"```\n\n```text\nmean [\d.]+\n```\n\n!\[Bars\]\(bars.png\)\n\nAfter", fresh)

    other_draws = range(11, 20)
    assert staleness.stale(page, kernel, other_draws[:1]) and not staleness.stale(page, kernel, other_draws)
    for old, new in [("normal(5,", "normal(5.3,"), ('"mean"', '"median"'), ("[1, 2]", "[2, 1]")]:
        page.write_text(fresh.replace(old, new))
        assert staleness.stale(page, kernel), new


@pytest.mark.parametrize(
    ("shown", "runs", "agrees"),
    [
        ("A 0.047", ["A   0.048"], True),
        ("A 0.047", ["A 0.049", "A 0.049"], False),
        ("A 0.047", ["A 0.050", "A 0.052"], True),
        ("A 0.047", ["A -0.047"], False),
        ("A 0.047", ["B 0.047"], False),
        ("-0.0 and 1,000", ["0.0 and 999"], True),
        ("2.0e-05", ["2.0e-04"], False),
        ("vote_1", ["vote_2"], False),
        ("A 1", ["A 1\nB 2"], False),
    ],
)
def test_numbers_may_differ_by_rounding_and_scatter_and_words_not_at_all(shown, runs, agrees):
    assert bool(staleness.differences(Output(shown, []), [Output(text, []) for text in runs])) is not agrees


def test_shell_examples(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [
        found for page in PAGES for block in blocks(page, "sh") for found in re.findall(r"\bhbstan ([a-z].*)", block)
    ]
    assert len(commands) > 5
    for command in commands:
        status, _, err = cli(*shlex.split(command))
        assert status == 0, (command, err)


@pytest.mark.parametrize("name", [name for name in hb.__all__ if ">>>" in (inspect.getdoc(getattr(hb, name)) or "")])
def test_docstring_examples(name):
    example = doctest.DocTestParser().get_doctest(getattr(hb, name).__doc__, {}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_every_model_can_be_found_from_its_table():
    guide = (ROOT / "docs" / "which-model.md").read_text(encoding="utf-8")
    assert [name for name in MODULES if f"[`{name}`](" not in guide] == []


@pytest.mark.parametrize("name", MODULES)
def test_public_methods_say_what_they_take_and_return(name):
    model = getattr(hb, name)
    assert all(f"{section}\n---" in inspect.getdoc(model) for section in ("Parameters", "Attributes", "Examples"))
    for method_name, method in inspect.getmembers(model, inspect.isfunction):
        is_public = method_name == "__init__" or not method_name.startswith(("_", "set_"))
        if is_public and method.__module__.startswith("hbstan"):
            text, signature = inspect.getdoc(model if method_name == "__init__" else method), inspect.signature(method)
            documented = re.findall(r"\w+", " ".join(re.findall(r"^(\S.*)\n    \S", text, re.MULTILINE)))
            for parameter in list(signature.parameters.values())[1:]:
                assert parameter.name in documented, (method_name, parameter.name)
                assert parameter.annotation is not Any or parameter.kind == parameter.VAR_KEYWORD, method_name
            assert signature.return_annotation is None or "Returns\n---" in text, method_name
