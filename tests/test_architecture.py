import ast
import graphlib
import re
from pathlib import Path

import hbstan

ROOT = Path(hbstan.__file__).parent
LAYERS = [
    "version",
    "errors",
    "paths",
    "machine",
    "budgets",
    "arrays",
    "priors",
    "aliases",
    "engine",
    "tables",
    "saving",
    "mcmc",
    "classification",
    "regression",
    "pooling",
    "networks",
    "sequences",
    "reports",
    "models",
    "loading",
    "comparing",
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


def test_only_two_modules_know_pytorch():
    assert {
        module for module, path in MODULES.items() if "torch" in {name.split(".")[0] for name in imports(path)}
    } == {
        "hbstan.networks.images.modules",
        "hbstan.networks.images.training",
    }


def test_the_reader_of_format_1_imports_no_live_class():
    used = {name for name in imports(MODULES["hbstan.saving.format_1"]) if name in MODULES}
    assert used == {"hbstan.saving.codec"}


def test_models_holds_the_public_classes_and_their_bases():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "models").glob("*.py")]
    classes = {node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)}
    assert classes == {*hbstan.models.MODULES, "Model", "Classifier", "GroupModel"}


def test_the_command_line_asks_models_only_what_is_public():
    for path in (ROOT / "cli").glob("*.py"):
        assert not re.findall(r"\bmodel\._\w+", path.read_text(encoding="utf-8")), path.name
