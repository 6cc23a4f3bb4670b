"""Imports run one way: each layer uses only those before it."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import deconfound

ROOT = Path(deconfound.__file__).parent
LAYERS = [
    *("errors", "records", "formulas", "findings", "tasks", "files", "datasets", "registry"),
    *("io", "study", "inference", "learners", "nuisance"),
    *("fit", "analysis", "family", "diagnostics", "decisions", "storage", "report", "designs", "running", "result"),
    *("api", "dowhy", "cli"),
]


def modules(path):
    """All that a file imports, but for what only its annotations need."""
    nodes = [ast.parse(path.read_text("utf-8"))]
    for node in nodes:
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes += ast.iter_child_nodes(node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = [node.module] if isinstance(node, ast.ImportFrom) else []
            yield from (".".join([*package, alias.name]) for alias in node.names)


def imported(path):
    for name in modules(path):
        package, *parts = name.split(".")
        if package == "deconfound":
            yield parts[0]
        elif package not in LAYERS:
            yield package


def test_imports_run_one_way():
    wrong = [
        (str(path.relative_to(ROOT)), name)
        for path in ROOT.rglob("*.py")
        if not (layer := path.relative_to(ROOT).parts[0].removesuffix(".py")).startswith("__")
        for name in imported(path)
        if name in LAYERS[LAYERS.index(layer) + 1 :]
    ]
    assert wrong == []


def test_only_the_networks_use_jax():
    users = {path.parent.name for path in ROOT.rglob("*.py") if {"jax", "optax"} & set(imported(path))}
    assert users == {"egm", "nets"}


def test_the_report_has_no_import_cycle():
    paths = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "report").rglob("*.py")
    }
    needs = {
        name: {each if each in paths else each.rpartition(".")[0] for each in modules(path)} & set(paths)
        for name, path in paths.items()
    }
    assert len(list(TopologicalSorter(needs).static_order())) == len(paths)


def test_nothing_outside_the_designs_names_one():
    readers = [path for layer in ("result", "cli") for path in (ROOT / layer).rglob("*.py")]
    assert [path.name for path in readers if "designs" in imported(path)] == []
