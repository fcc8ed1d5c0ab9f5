import ast
import graphlib
from pathlib import Path

import hbstan

ROOT = Path(hbstan.__file__).parent
LAYERS = [
    "version",
    "errors",
    "paths",
    "budgets",
    "arrays",
    "archive",
    "priors",
    "aliases",
    "engine",
    "tables",
    "files",
    "posterior",
    "inference",
    "analysis",
    "reports",
    "models",
    "cli",
    "__main__",
]
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path
    for path in ROOT.rglob("*.py")
    if path.stem != "__init__"
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def plain_imports(path, name):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    return [alias for node in nodes if isinstance(node, ast.Import) for alias in node.names if alias.name == name]


def test_layers_import_only_those_above_them_and_never_in_a_circle():
    graph = {module: set(imports(path)) & set(MODULES) for module, path in MODULES.items()}
    for module, used in graph.items():
        assert all(LAYERS.index(name.split(".")[1]) <= LAYERS.index(module.split(".")[1]) for name in used), module
    graphlib.TopologicalSorter(graph).prepare()


def test_only_the_command_line_imports_the_package_that_imports_it_all():
    assert {module.split(".")[1] for module, path in MODULES.items() if plain_imports(path, "hbstan")} == {"cli"}


def test_only_the_engine_knows_cmdstan():
    assert {
        module.split(".")[1]
        for module, path in MODULES.items()
        if {"cmdstanpy", "subprocess", "rattler"} & {name.split(".")[0] for name in imports(path)}
    } == {"engine"}
