"""Write docs/api.md from the docstrings."""

import inspect
import re
from pathlib import Path
from typing import Any

import hbstan as hb

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
SHARED = ("diagnostics", "fitted_to", "log_evidence", "plot", "population", "report", "schema", "to_stan")


def _signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return f"`{name}{signature.replace(parameters=bare, return_annotation=signature.empty)}`"


def _text(item: Any) -> str:
    text = re.split(r"\nExamples\n-+", inspect.getdoc(item) or "")[0]
    prose, *sections = re.split(r"\n(Parameters|Attributes|Returns)\n-+\n", text)
    lines = []
    for title, section in zip(sections[::2], sections[1::2]):
        prefix = {"Parameters": "", "Attributes": "Fitted ", "Returns": "Returns "}[title]
        entries = re.findall(r"^(\S.*)\n((?:    .*\n?)+)", section, re.MULTILINE)
        lines += [f"- {prefix}`{name}`: {' '.join(body.split())}" for name, body in entries]
    return "\n\n".join(filter(None, [prose.strip(), "\n".join(lines)]))


def _entry(name: str, item: Any) -> str:
    return f"**{_signature(name, item)}**\n\n{_text(item)}"


def reference() -> str:
    parts = ["# API reference", "Written from the docstrings by `python scripts/api_reference.py`.", "## Functions"]
    parts += [_entry(name, getattr(hb, name)) for name in ("load", "compare", "decide", "log_lifts", "example")]
    parts += ["## Every model", *(_entry(name, getattr(hb.HierarchicalBeta, name)) for name in SHARED)]
    for name in hb.__all__:
        if hasattr(model := getattr(hb, name), "fit"):
            methods = inspect.getmembers(
                model, lambda each: inspect.isfunction(each) and each.__module__.startswith("hbstan")
            )
            parts += [f"## {name}", _entry(name, model)]
            parts += [
                _entry(*each)
                for each in methods
                if each[0][0] != "_" and each[0] not in SHARED and not each[0].startswith("set_")
            ]
    for module, kind in ((hb.priors, inspect.isclass), (hb.plots, inspect.isfunction)):
        members = [each for each in inspect.getmembers(module, kind) if each[1].__module__ == module.__name__]
        hidden = ("Code", "Prior", "PositivePrior", "safe_labels")
        parts += [
            f"## {module.__name__.rpartition('.')[2]}",
            *(_entry(*each) for each in members if each[0][0] != "_" and each[0] not in hidden),
        ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
