"""Imports run one way: each layer uses only those before it."""

import ast
from pathlib import Path

import deconfound

ROOT = Path(deconfound.__file__).parent
ORDER = (
    "errors records tasks files datasets table inference learners nuisance estimators diagnostics analysis storage "
    "report result api dowhy cli"
)
LAYERS = ORDER.split()
BARRED = {
    "nets": {"table", "files", "pandas"},
    "inference": {"jax", "nets", "learners"},
    "datasets": {"tasks", "files"},
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = [*(node.module.split(".") if isinstance(node, ast.ImportFrom) else []), *alias.name.split(".")]
                if parts[0] == "deconfound":
                    yield parts[1]
                elif parts[0] not in LAYERS:
                    yield parts[0]


def test_imports_run_one_way():
    wrong = [
        (str(path.relative_to(ROOT)), name)
        for path in ROOT.rglob("*.py")
        if not (layer := path.relative_to(ROOT).parts[0].removesuffix(".py")).startswith("__")
        for name in imported(path)
        if name in LAYERS[LAYERS.index(layer) + 1 :] or name in BARRED.get(layer, ())
    ]
    assert wrong == []
