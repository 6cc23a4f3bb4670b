"""The answer and its warnings, in sentences."""

from collections.abc import Mapping
from typing import Any

from deconfound.analysis import Analysis
from deconfound.diagnostics.cautions import cautions
from deconfound.findings import Finding
from deconfound.report.names import form_of, labelled, quantity_of
from deconfound.report.numbers import figures_of, percent
from deconfound.report.wording import in_brief, is_alarm, sentence

# Any other warning may tell the user what to pass, and must spell a column as the data do.
WITHOUT_ADVICE = {"arm_absent", "controls_failed", "outcomes_corrected", "outcomes_reweighted"}


def effect_sentence(analysis: Analysis, cause: str, line: Mapping[Any, Any]) -> str:
    """What `cause` changes, by one line of `effects`."""
    outline = analysis.outline
    form = form_of(analysis)
    value, low, high = figures_of(line, form)
    change = f"{value} percentage points" if form else value
    if low:
        kind = "simultaneous " if len(analysis.contrasts) > 1 else ""
        change += f" ({kind}{percent(outline.spec.level)} interval {low} to {high})"
    quantity = f"the {quantity_of(outline)}" if form else quantity_of(outline)
    return f"{cause} changes {quantity} by an estimated {change}, {analysis.account.population()}."


def crude_figure(analysis: Analysis, arm: int, line: Mapping[Any, Any]) -> str:
    """To the digits of the adjusted `line`. Empty if nothing was adjusted for."""
    crude = analysis.design.crude()
    form = form_of(analysis)
    if arm not in crude or not analysis.outline.encoding.covariates:
        return ""
    value = figures_of({**line, "estimate": crude[arm]}, form)[0]
    return f"{value} points" if form else value


def gravest_first(analysis: Analysis) -> list[Finding]:
    return sorted(cautions(analysis).findings, key=lambda each: not is_alarm(each))


def warnings(analysis: Analysis, *, alarms: bool, labels: bool = False) -> list[str]:
    """Those that undermine the estimate itself, or the others."""
    found = [each for each in cautions(analysis).findings if is_alarm(each) == alarms]
    return [sentence(labelled(analysis.outline, e) if labels and e.code in WITHOUT_ADVICE else e) for e in found]


def caution(analysis: Analysis) -> str:
    """For the foot of each table and figure of results, which may be read without the first screen."""
    briefs = filter(None, map(in_brief, filter(is_alarm, cautions(analysis).findings)))
    words = "; ".join(dict.fromkeys(briefs))
    return f"Caution: {words}." if words else ""
