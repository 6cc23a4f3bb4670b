"""A policy, whose rule was either its prices or its tree, and whose appraisal held its value and its gain curve."""

from typing import Any

from deconfound.decisions.rules import LeafFinder, Split, Tree
from deconfound.storage.old.records import Old
from deconfound.storage.old.version_2 import converted, today


def _tree(old: Old) -> Tree:
    split = old.split and Split(**converted(vars(old.split)))
    return Tree(split, tuple(map(_tree, old.sides)), old.ends)


def _value(appraisal: Old) -> Any:
    return today("table", frame=appraisal.frame, findings=appraisal.findings + appraisal.rules)


def _policy(old: Old) -> Any:
    fields = old.without("rule", "appraisal")
    fields |= {"value": _value(old.appraisal), "gain_curve": today("table", frame=old.appraisal.curve)}
    if old.rule.saved_kind == "policy prices":
        return today("policy", **fields, prices=old.rule)
    tree = _tree(old.rule)
    fields["model"] = LeafFinder(tree, converted(old.outline.encoding).features)
    return today("policy", **fields, prices=None, ends=tree.leaf_ends())


def _analysis(old: Old) -> Any:
    tables = {}
    for key, table in old.tables.items():
        if table.saved_kind == "appraisal":
            tables[key] = _value(table)
            tables[key.replace("policy", "gain_curve", 1)] = today("table", frame=table.curve)
        else:
            tables[key] = table
    return today("analysis", **old.without("tables"), tables=tables)


CONVERTERS = {"policy": _policy, "analysis": _analysis}
