"""Imports run one way: each layer uses only those before it."""

import ast
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path
from pkgutil import resolve_name

import pytest

import deconfound
from deconfound.designs.base import OF_ROW_EFFECTS, Design
from deconfound.registry import DESIGNS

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


# What all designs share. The layers below these read and learn columns, and so must know their types.
SHARED = [
    *(path for layer in ("inference", "diagnostics", "decisions", "report") for path in (ROOT / layer).rglob("*.py")),
    *(path for layer in ("result", "cli", "designs", "designs/incomplete") for path in (ROOT / layer).glob("*.py")),
    *(ROOT / f"{name}.py" for name in ("analysis", "family", "running")),
]
TELLING = re.compile(
    r"treatment\.(levels|order)$|scores\.propensity|exposure\.kind|provenance\.kind|\.record\b|own_roles|own_arguments"
    r"|spec\.(time|horizon)\b|answer\.steps|\bstep\.code|isinstance\(.*(design|scores|exposure|account)"
)
ALLOWED = {
    ("analysis.py", "outline.treatment.levels"),  # which the registry is told
    ("modifiers.py", "outline.spec.time"),  # no column that follows the treatment can modify its effect
    # An outcome with a horizon is named with it, in whatever design:
    ("names.py", "outline.spec.horizon"),
    ("names.py", "outline.spec.own_arguments.get('final')"),
    ("names.py", "isinstance(outline.spec.time, str)"),
}


def conditions(source):
    """Each expression on whose truth the code branches."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test) | ast.UnaryOp(ast.Not(), test):
                tests = [test]
            case ast.BoolOp(values=tests) | ast.comprehension(ifs=tests) | ast.Call(ast.Name("bool"), tests):
                pass
            case _:
                continue
        yield from (ast.unparse(test) for test in tests if not isinstance(test, ast.BoolOp | ast.UnaryOp))


def test_shared_code_does_not_ask_which_design_it_serves():
    found = {(path.name, test) for path in SHARED for test in conditions(path.read_text("utf-8"))}
    assert {(name, test) for name, test in found if TELLING.search(test)} == ALLOWED


@pytest.mark.parametrize(
    "branch",
    [
        "x = 1 if outline.treatment.levels else 2",
        "if a and not bool(treatment.levels): pass",
        "if scores.propensity is None: pass",
        "[each for step in steps if step.code == 'matched']",
        "if 'curve' in analysis.answer.record: pass",
    ],
)
def test_such_a_branch_would_be_seen(branch):
    assert any(map(TELLING.search, conditions(branch)))


@pytest.mark.parametrize("home", DESIGNS)
def test_a_design_answers_the_questions_that_it_registers_and_the_base_class_knows_none(home):
    design = resolve_name(f"deconfound.designs.{home}")
    asked = design.questions - {*OF_ROW_EFFECTS, "subgroup_ratios"}
    assert [question for question in asked if not callable(getattr(design, question, None))] == []
    assert {question for question in asked if hasattr(Design, question)} == {"effects", "joint_effects"}
    assert not inspect.isabstract(design.account_type)
    assert not inspect.isabstract(design.exposure_type)
