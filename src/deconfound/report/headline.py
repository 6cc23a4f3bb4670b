"""The answer and its warnings, in sentences."""

import numpy as np

from deconfound.analysis import Analysis
from deconfound.diagnostics import cautions
from deconfound.report.names import factor_of, form_of, is_experiment, population_of, quantity_of, treatment_of
from deconfound.report.numbers import figures_of, number, percent, with_interval
from deconfound.report.survival import time_sentence
from deconfound.report.wording import sentence


def headline(analysis: Analysis) -> list[str]:
    """A few sentences for each contrast."""
    outline, effects, form = analysis.outline, analysis.effects().to_dict("records"), form_of(analysis)
    treatment, name, unadjusted = outline.treatment, treatment_of(outline), crude(analysis)
    kind = "simultaneous " * (len(analysis.contrasts) > 1) + percent(outline.spec.level)
    quantity, unit, sentences = "the " * bool(form) + quantity_of(outline), " percentage points" * bool(form), []
    for k, arm in enumerate(analysis.contrasts):
        line = effects[k]
        (value, low, high), raw = figures_of(line, form), figures_of(line | {"estimate": unadjusted[arm]}, form)[0]
        interval = f" ({kind} interval {low} to {high})" if low else ""
        cause, plain = f"One more unit of {name}", "a straight line has the slope"
        if treatment.levels:
            cause = f"Having {name} = {treatment.levels[arm]} rather than {treatment.levels[treatment.chosen]}"
            plain = "the figure is"
        words = f"{cause} changes {quantity} by an estimated {value}{unit}{interval}, {population_of(analysis)}."
        words += f" Without adjustment {plain} {raw}{' points' * bool(form)}." * bool(outline.encoding.covariates)
        if form and treatment.levels and low and (ratio := with_interval(effects[k + len(unadjusted)], "ratio")):
            words += f" The adjusted risk ratio is {ratio}."
        if treatment.levels and line["ci_low"] <= 0 <= line["ci_high"]:
            words += " The interval includes zero, so the data are compatible with no average effect."
        words += f" {time_sentence(analysis, arm)}" if analysis.answer.survival else ""
        sentences.append(words if treatment.levels else words + _shape(analysis))
    return sentences


def _shape(analysis: Analysis) -> str:
    """An average slope near zero can hide a curve that rises and falls."""
    curve, factor = analysis.curve().query("supported").dropna(subset="band_low"), factor_of(analysis)
    if curve.empty:
        return ""
    if curve["band_low"].max() <= curve["band_high"].min():
        return " A flat line fits inside the curve's simultaneous band."
    step = np.ptp(curve["dose"]) / 10
    low, high = (
        f"{figures_of(point, form_of(analysis))[0]}{'%' * (factor > 1)} at a dose of {number(point['dose'], step)}"
        for point in (curve.loc[curve["estimate"].idxmin()], curve.loc[curve["estimate"].idxmax()])
    )
    return f" The curve is not flat: over the supported doses it ranges from {low} to {high}."


def warnings(analysis: Analysis, *, alarms: bool) -> list[str]:
    """Those that undermine the estimate itself, or the others."""
    return [sentence(each) for each in cautions.cautions(analysis).findings if (each.code in cautions.ALARMS) == alarms]


def crude(analysis: Analysis) -> dict[int, float]:
    return {arm: each.value for arm, each in analysis.answer.crude.differences().items()}


def proviso(analysis: Analysis) -> str:
    if is_experiment(analysis):
        return (
            "This is an experiment: the effect is causal if treatment was assigned at random, with the stated chances."
        )
    return "This is a causal effect only if the covariates include every common cause of the treatment and the outcome."
