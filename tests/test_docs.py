import doctest
import inspect
import re
import shlex
from pathlib import Path
from typing import Any

import api_reference
import pytest
from case_studies import STUDIES
from matplotlib import pyplot
from studies.page import Page

import hbstan as hb
from hbstan.models import MODULES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})
    pyplot.close("all")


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
    for page in [*PAGES, *(ROOT / "docs" / "studies").glob("*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text(encoding="utf-8") == api_reference.reference()


@pytest.mark.parametrize(
    "name", ["rats", "baseball", "marbles", "shape_bias", "digits", "alligators", "flux", "improving"]
)
def test_quick_case_studies(name, tmp_path):
    page = Page(tmp_path, name)
    STUDIES[name](page)
    assert "| --- |" in page.write(STUDIES[name].__doc__).read_text() and (tmp_path / f"{name}_1.png").exists()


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
