"""What a study's columns and quantities are called in sentences, tables and figures."""

import re
from typing import Any

from deconfound.analysis import Analysis
from deconfound.findings import Finding
from deconfound.study.study import Outline

UNITS = r"\b(hours|days|weeks|months|years|periods)\b"
YES = ("1", "yes", "true", "y")
NO = ("0", "no", "false", "n")
BENCHMARK = "as strong as "
NAMING = {"name", "names", "treatment", "scenario", "leaders", "before", "after"}  # facts that name columns


def printable(text: object) -> str:
    """On one line, and without the control characters that XML forbids."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]", " ", str(text)).split())


def named(outline: Outline, column: str) -> str:
    return outline.labels.get(column, column)


def relabelled(outline: Outline, words: str) -> str:
    """For a column's name, alone or as in "sex = F", "age (missing)" and "as strong as age"."""
    if words.startswith(BENCHMARK):
        return BENCHMARK + relabelled(outline, words.removeprefix(BENCHMARK))
    ends = [len(words), *reversed([each.start() for each in re.finditer(r" = | \(", words)])]
    end = next((end for end in ends if words[:end] in outline.labels), None)
    return words if end is None else outline.labels[words[:end]] + words[end:]


def labelled(outline: Outline, finding: Finding) -> Finding:
    """With the columns' labels in place of their names."""

    def shown(fact: Any) -> Any:
        if isinstance(fact, list):
            return [shown(each) for each in fact]
        return relabelled(outline, fact) if isinstance(fact, str) else fact

    facts = {name: shown(fact) if name in NAMING else fact for name, fact in finding.facts.items()}
    return Finding(finding.code, facts)


def treatment_of(outline: Outline) -> str:
    return named(outline, outline.treatment.name)


def _event_level(outline: Outline) -> str:
    return outline.outcome.levels[outline.outcome.chosen] if outline.outcome.levels else ""


def _is_status(outline: Outline) -> bool:
    """Is the outcome a status over time whose level, such as "relapse", says more than its column's name?"""
    words = _event_level(outline).replace(" or ", "")
    timed = outline.spec.horizon and not outline.spec.own_arguments.get("final")
    return bool(timed and any(map(str.isalpha, words)) and words.lower() not in (*YES, *NO))


def outcome_of(outline: Outline) -> str:
    return _event_level(outline) if _is_status(outline) else named(outline, outline.outcome.name)


def event_name(outline: Outline) -> str:
    """The outcome, with the level that counts. An event in time, or an outcome with a label, needs no "= 1"."""
    level = _event_level(outline)
    evident = level.lower() in YES and (outline.spec.horizon or outline.outcome.name in outline.spec.labels)
    return outcome_of(outline) if not level or evident or _is_status(outline) else f"{outcome_of(outline)} = {level}"


def event_of(outline: Outline) -> str:
    """With its time, if it has one."""
    if not outline.spec.horizon:
        return event_name(outline)
    unit = time_unit_of(outline)
    if not outline.outcome.levels or outline.spec.own_arguments.get("final"):
        preposition = "after" if unit == "periods" else "at"
    else:
        preposition = "within" if unit else "up to"
    return f"{event_name(outline)} {preposition} {moment_of(outline)}"


def time_of(outline: Outline) -> str:
    if "time" in outline.own:  # a design that counts time in its own way
        return outline.own["time"].name
    return named(outline, outline.spec.time) if isinstance(outline.spec.time, str) else "Days"


def time_unit_of(outline: Outline) -> str:
    """Days between dates, or the unit that the times' name tells, or else nothing."""
    found = re.search(UNITS, time_of(outline).replace("_", " ").lower())
    return found[0] if found else ""


def moment_of(outline: Outline) -> str:
    """The horizon, as in "52 weeks"; or if its unit is not known, "time 120" or "futime = 120"."""
    horizon = f"{outline.spec.horizon:,.10g}"
    unit = time_unit_of(outline)
    unit = unit.removesuffix("s") if horizon == "1" else unit
    if unit:
        return f"{horizon} {unit}"
    return f"time {horizon}" if time_of(outline).lower() == "time" else f"{time_of(outline)} = {horizon}"


def quantity_of(outline: Outline) -> str:
    return f"risk of {event_of(outline)}" if outline.outcome.levels else event_of(outline)


def arm_of(outline: Outline, arm: int) -> str:
    """An arm's level, after the treatment's name if the level alone would say nothing."""
    levels = outline.treatment.levels
    bare = all(re.fullmatch(r"[-\d.,]+|yes|no|true|false|[yn]", level.lower()) for level in levels)
    return f"{treatment_of(outline)} = {levels[arm]}" if bare else levels[arm]


def form_of(analysis: Analysis) -> str:
    """How its differences are shown, as `numbers.figures_of` takes it."""
    return "points" if analysis.outline.outcome.levels else ""


def factor_of(analysis: Analysis) -> int:
    return 100 if form_of(analysis) else 1


def effect_of(analysis: Analysis) -> str:
    return analysis.account.effect_label()
