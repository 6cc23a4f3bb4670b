"""What a file that is saved without rows may say of a column's levels.

A level that few rows share could point to them, and a group or a cluster may be a person. A covariate's `common` counts
the levels that may be named; each saved class that holds something for every level has a `shareable` that obeys it.
"""

from dataclasses import replace

import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.decisions.plan import Plan
from deconfound.errors import DeconfoundError, listing
from deconfound.io.names import plain
from deconfound.study.encoding import Covariate, Encoding
from deconfound.study.study import Outline


def group_columns(outline: Outline) -> set[str]:
    """The columns whose levels are groups or clusters, whether or not they are covariates."""
    spec = outline.spec
    units = [name for role, name in spec.roles.items() if role in ("id", "unit")]
    return set(map(plain, [*spec.clusters, *units, *(each.name for each in outline.encoding.groupings)]))


def shared(content: Analysis | Plan, *, groups: bool) -> Analysis | Plan:
    """With all of the groups' levels to be named, or none."""
    columns = group_columns(content.outline)

    def settled(covariate: Covariate) -> Covariate:
        if plain(covariate.name) not in columns or not covariate.levels or covariate.withheld:
            return covariate
        return replace(covariate, common=len(covariate.levels) if groups else 0, withheld=not groups)

    encoding = Encoding([settled(each) for each in content.outline.encoding.covariates])
    outline = replace(content.outline, encoding=encoding)
    withheld = set() if groups else columns
    if isinstance(content, Plan):
        if named := _split_on(content.value, withheld):
            raise DeconfoundError(
                f"This rule goes by the levels of {listing(named)}, which are groups, and a group may be a person. "
                "Save it with groups=True, or leave that column out with `using`."
            )
        return replace(content, outline=outline)
    tables = {
        key: without_unnamed(table, encoding)
        for key, table in content.tables.items()
        if not _by_level(key, table, withheld) and not _split_on(table, withheld)
    }
    return replace(content, outline=outline, tables=tables)


def _split_on(table: Table, columns: set[str]) -> list[str]:
    """Those of the columns whose levels a policy's rules name."""
    conditions = [each for rule in table.findings for each in rule.facts.get("conditions", ())]
    named = {each["column"] for each in conditions if each["kind"] == "level"}
    return sorted(name for name in named if plain(name) in columns)


def _by_level(key: str, table: Table, columns: set[str]) -> bool:
    """Does it give an effect for each level of one of the columns?"""
    question, _, argument = key.partition(": ")
    named = [term.partition(" = ")[0] for term in table.frame.get("term", ()) if " = " in term]
    if "by" in table.frame.attrs:
        named.append(table.frame.attrs["by"])
    if question == "effect_by":
        named.append(argument)
    return any(plain(name) in columns for name in named)


def without_unnamed(table: Table, encoding: Encoding) -> Table:
    """Without the lines and sentences about a level that is not to be named."""
    frame = table.frame
    labels = {f"{each.name} = {level}" for each in encoding.covariates for level in each.rare}
    if "covariate" in frame:
        lines = frame["covariate"]
    elif "column" in frame and "level" in frame:
        lines = frame["column"] + " = " + frame["level"]
    elif "group" in frame and "by" in frame.attrs:
        lines = f"{frame.attrs['by']} = " + frame["group"]
    else:
        lines = pd.Series("", frame.index)
    if not (unnamed := lines.isin(labels)).any():
        return table
    findings = [each for each in table.findings if not any(line in str(each.facts) for line in lines[unnamed])]
    return replace(table, frame=frame[~unnamed].reset_index(drop=True), findings=findings)
