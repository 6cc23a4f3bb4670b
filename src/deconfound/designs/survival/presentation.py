"""A survival study's tables: its further measures, how follow-up ended, and the risks over time."""

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis
from deconfound.inference.effects import Means
from deconfound.report.blocks import Row, Sheet
from deconfound.report.names import arm_of, event_name, moment_of, time_of, time_unit_of
from deconfound.report.numbers import figures_of, number, percent, with_interval
from deconfound.study.study import Outline

TIMES = 5  # at which the report shows the curves in a table
PER_YEAR = {"days": 365.25, "weeks": 365.25 / 7, "months": 12, "years": 1}
FURTHER_MEASURES = (
    "competing risk difference",
    "competing risk",
    "incidence rate difference",
    "incidence rate ratio",
    "incidence rate",
    "hazard ratio",
)
ENDINGS = {
    "events": "Events",
    "competing": "Competing events",
    "censored": "Censored",
    "completed": "Event-free at the end",
}


def time_label(outline: Outline) -> str:
    """For an axis or a column of times."""
    name = time_of(outline)
    unit = time_unit_of(outline)
    return f"Time, {unit}" if name.lower() == unit else name


def rate_unit(outline: Outline) -> tuple[str, float]:
    """The unit in which the report gives incidence rates, and their factor."""
    unit = time_unit_of(outline)
    if unit in PER_YEAR:
        return ", per 1,000 person-years", 1000 * PER_YEAR[unit]
    return f", per 1,000 {unit or f'units of {time_of(outline)}'}", 1000


def further_lines(means: Means, levels: list[str], level: float) -> pd.DataFrame:
    """Those of `Means.measures` that are read of a competing risk, an incidence rate or a hazard."""
    lines = means.measures(levels, level, positive=True)
    lines = lines[lines["measure"].isin(FURTHER_MEASURES)].copy()
    # A rate's interval is taken on the log scale, where it cannot pass 0. With no events there is only that end.
    rates = lines[lines["measure"] == "incidence rate"]
    positive = rates["estimate"].where(rates["estimate"] > 0)
    factor = np.exp(rates["ci_high"] / positive - 1)
    lines.loc[rates.index, "ci_low"] = (positive / factor).fillna(0)
    lines.loc[rates.index, "ci_high"] = (positive * factor).fillna(rates["ci_high"].where(rates["ci_high"] > 0))
    return lines


def follow_up_table(analysis: Analysis) -> list[Sheet]:
    outline = analysis.outline
    frame = analysis.answer.record["follow_up"]
    if frame is None:
        return []
    counts = {"rows": "Rows"} | {name: words for name, words in ENDINGS.items() if frame[name].any()}
    arms = [arm_of(outline, arm) for arm in outline.treatment.order] or ["All"]
    rows = []
    for arm, line in zip(arms, frame.to_dict("records"), strict=True):
        times = number(line["person_time"]), number(line["person_time"] / line["rows"])
        rows.append(Row([arm, *(f"{line[name]:,}" for name in counts), *times]))
    unit = f", {time_unit_of(outline)}" if time_unit_of(outline) else ""
    header = ["Arm", *counts.values(), f"Total time{unit}", f"Mean time{unit}"]
    return [Sheet("follow_up", "Follow-up, by arm", frame, header, rows, f"All up to {moment_of(outline)}.")]


def survival_table(analysis: Analysis, *, adjusted: bool) -> Sheet:
    """For readers, at the curves' times that are nearest to even steps."""
    outline = analysis.outline
    frame = analysis.table("survival", adjusted=adjusted)
    times = frame["time"].unique()
    even = times[-1] * np.arange(1, TIMES + 1) / TIMES
    nearest = times[np.abs(times - even[:, None]).argmin(1)]
    some = frame[frame["time"].isin(nearest)].rename(columns={"risk": "estimate"})
    some = some.assign(std_error=some["std_error"].max())  # the same digits in all
    rows = []
    for arm in outline.treatment.order:
        rows.append(Row([arm_of(outline, arm)], "head"))
        for line in some[some["arm"] == outline.treatment.levels[arm]].to_dict("records"):
            band = figures_of(line | {"ci_low": line["band_low"], "ci_high": line["band_high"]}, "points")[1:]
            cells = [f"{line['at_risk']:,}", with_interval(line, "points"), " to ".join(band)]
            rows.append(Row([f"{line['time']:,.6g}", *cells], "sub"))
    level = percent(outline.spec.level)
    header = [time_label(outline), "At risk", f"Risk, % ({level} CI)", f"{level} band"]
    note = (
        "An interval holds for one time. The band is simultaneous: it holds for all of an arm's times at once. "
        "Numbers at risk are unweighted."
    )
    title = f"{'Adjusted' if adjusted else 'Crude'} risk of {event_name(outline)} over time"
    return Sheet("survival" if adjusted else "survival_crude", title, frame, header, rows, note, on_page=adjusted)
