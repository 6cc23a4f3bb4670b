"""The diagnostics and decisions as tables for readers."""

from dataclasses import replace

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis
from deconfound.diagnostics import balance, heterogeneity, latent, overlap, sensitivity
from deconfound.report.blocks import Row, Sheet, footnote
from deconfound.report.names import effect_of, form_of, named, relabelled
from deconfound.report.numbers import figures_of, p_value, percent, with_interval

CURVE_STEPS = 10
HEADINGS = {
    "std_error": "Standard error",
    "ci_low": "CI from",
    "ci_high": "to",
    "band_low": "Band from",
    "band_high": "to",
    "p_value": "p",
    "score_min": "Lowest chance",
    "score_p5": "5th centile",
    "score_median": "Median",
    "score_p95": "95th centile",
    "score_max": "Highest",
    "unsupported_share": "Without peers",
}


def _by_contrast(analysis: Analysis, frame: pd.DataFrame, cells: list[list[str]]) -> list[Row]:
    """Under a heading for each contrast, if there are several."""
    if len(analysis.contrasts) == 1:
        return [Row(each) for each in cells]
    return [
        row
        for contrast in analysis.contrasts.values()
        for row in [Row([contrast], "head")]
        + [Row(cells[k], "sub") for k in np.flatnonzero(frame["contrast"] == contrast)]
    ]


def _interval(analysis: Analysis, words: str = "Estimate") -> str:
    return f"{words} ({percent(analysis.outline.spec.level)} CI)"


def overlap_table(analysis: Analysis) -> Sheet:
    arms = len(analysis.outline.treatment.levels)
    note = (
        f"Chances are those of {'the treated arm' if arms == 2 else 'the arm received'}. Effective rows: how "
        "many equally "
        "weighted rows would be as precise. Without peers: the share of the population with almost no comparable row "
        "in this arm."
    )
    title, frame = f"Overlap, by {'arm' if arms else 'dose'}", overlap.overlap(analysis).frame
    shown = frame.drop(columns=["events", "censored", "completed"], errors="ignore")  # follow-up has its own table
    return replace(Sheet.of("overlap", title, shown, HEADINGS, note=note * bool(arms), on_page=bool(arms)), frame=frame)


def balance_table(analysis: Analysis) -> Sheet:
    frame = balance.balance(analysis).frame
    sheet = Sheet.of("balance", "Balance before and after adjustment", frame, HEADINGS)
    rows = [Row([relabelled(analysis.outline, row.cells[0]), *row.cells[1:]]) for row in sheet.rows]
    return replace(sheet, rows=rows, on_page=False)


def sensitivity_table(analysis: Analysis) -> Sheet:
    frame, form, cells = sensitivity.sensitivity(analysis).frame, form_of(analysis), []
    error = min(each.std_error for each in analysis.estimates.values())
    for line in frame.to_dict("records"):
        ends = [{"estimate": 0, "ci_low": line[f"{kind}low"], "ci_high": line[f"{kind}high"]} for kind in ("", "ci_")]
        scenario = relabelled(analysis.outline, line["scenario"]).replace("chosen strength", "of a fixed strength")
        ranges = [" to ".join(figures_of(each, form, error)[1:]) for each in ends]
        cells.append([scenario, f"{line['cf_y']:.1%}", f"{line['cf_d']:.1%}", *ranges])
    header = ["A confounder", "Share of\noutcome", "Share of\ntreatment", "Bounds"]
    note = (
        f"{effect_of(analysis)}, if a confounder explained these shares of the remaining variation and acted in the "
        "worst direction. A covariate's shares are what the fitted models lose when its values are swapped between "
        "similar rows. Each interval holds on its own."
    )
    header, rows = [*header, f"{percent(analysis.outline.spec.level)} CI"], _by_contrast(analysis, frame, cells)
    return Sheet("sensitivity", "Bounds under unmeasured confounding", frame, header, rows, note)


def heterogeneity_table(analysis: Analysis) -> Sheet:
    frame, cells = heterogeneity.heterogeneity(analysis).frame, []
    for line in frame.to_dict("records"):
        form = "" if line["quantity"] == "calibration slope" else form_of(analysis)
        line["std_error"] = frame["std_error"][frame["quantity"].str[:5] == line["quantity"][:5]].median()
        predicted = figures_of(line | {"estimate": line["predicted"]}, form)[0]
        cells.append([line["quantity"].capitalize(), predicted, with_interval(line, form), p_value(line["p_value"])])
    note = (
        f"{effect_of(analysis)}. The calibration slope is 0 if predicted differences are noise and 1 if they "
        "are right. "
        "The rank-weighted effect is the gain from treating first those predicted to have the largest effect. Both "
        "tests are one-sided, and each interval holds on its own. Rows count as far as they have comparable rows under "
        "another treatment, so the fifths need not average to the headline."
    )
    header, rows = ["", "Predicted", _interval(analysis, "Held out"), "p"], _by_contrast(analysis, frame, cells)
    return Sheet("heterogeneity", "Predicted effects against held-out rows", frame, header, rows, note)


def _passed(line: dict) -> str:
    return {True: "yes", False: "no", None: ""}[line.get("passed")]


def refute_table(analysis: Analysis) -> Sheet:
    frame, form, cells = analysis.tables["refute"].frame, form_of(analysis), []
    for line in frame.to_dict("records"):
        expected = figures_of(line | {"estimate": line["expected"]}, form)[0]
        cells.append([line["check"].capitalize(), with_interval(line, form), expected, _passed(line)])
    header, rows = ["Refit", _interval(analysis), "Expected", "Passed"], _by_contrast(analysis, frame, cells)
    return Sheet(
        "refute",
        "Refits on altered data",
        frame,
        header,
        rows,
        f"{effect_of(analysis)}. Each interval holds on its own.",
    )


def controls_table(analysis: Analysis) -> Sheet:
    frame = analysis.tables["negative_controls"].frame
    cells = [
        [named(analysis.outline, line["outcome"]), with_interval(line), p_value(line["p_value"]), _passed(line)]
        for line in frame.to_dict("records")
    ]
    header, rows = (
        ["Outcome", _interval(analysis, "Adjusted effect"), "p", "Passed"],
        _by_contrast(analysis, frame, cells),
    )
    note = "In each outcome's own units; for a two-valued one, a proportion. Intervals and p-values are simultaneous."
    return Sheet("negative_controls", "Effects on negative controls", frame, header, rows, note)


def latent_table(analysis: Analysis) -> Sheet:
    return Sheet.of(
        "latent", "Each covariate's share of a latent block", latent.latent(analysis).frame, {}, on_page=False
    )


def learner_table(analysis: Analysis, learners: pd.DataFrame) -> Sheet:
    loss = "log loss" if analysis.outline.treatment.levels else "squared error of its normal score"
    note = (
        f"Losses are on held-out rows, and lower is better: squared error for the outcome; for the treatment, {loss}."
    )
    return Sheet.of("learners", "The learners and their weights", learners, HEADINGS, note=note)


def effects_table(analysis: Analysis) -> Sheet:
    joint = "Contrasts' intervals and p-values are simultaneous over the arms."
    note = joint if len(analysis.contrasts) > 1 else "Each interval holds on its own."
    return Sheet.of("effects", "Adjusted estimates, with standard errors", analysis.effects(), HEADINGS, note=note)


def decision_table(analysis: Analysis, name: str, title: str, frame: pd.DataFrame) -> Sheet:
    """A curve is shown at some of its points."""
    lines = frame.drop(columns="slope", errors="ignore")
    if "slope" in frame and frame["slope"].notna().any():
        step = frame.groupby("contrast").cumcount().to_numpy() if "contrast" in frame else np.arange(len(frame))
        lines = lines[step % (step.max() // CURVE_STEPS or 1) == 0]
    first = frame.columns[0]
    headings = HEADINGS | {first: analysis.outline.labels.get(first, first)}
    notes = {
        "Risks are proportions.": form_of(analysis),
        "Each interval holds on its own.": True,
        "The band is simultaneous: it holds for all supported points at once.": "band_low" in frame,
    }
    return replace(Sheet.of(name, title, lines, headings, note=footnote(notes)), frame=frame)
