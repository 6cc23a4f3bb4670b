"""The diagnostics and decisions as tables for readers."""

from dataclasses import replace

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.diagnostics.missingness import missingness
from deconfound.report.blocks import SEPARATE, Row, Sheet, footnote
from deconfound.report.names import effect_of, factor_of, form_of, named, relabelled
from deconfound.report.numbers import figures_of, number, p_value, percent, with_interval
from deconfound.storage.sharing import without_unnamed

CURVE_STEPS = 10  # at which the page shows a curve; its file has all
MOST_BLANK = 10  # covariates that the page lists
MOST_SHARE = 0.99  # at which a benchmark's shares are capped
HEADINGS = {
    "std_error": "Standard error",
    "ci_low": "CI from",
    "ci_high": "to",
    "band_low": "Band from",
    "band_high": "to",
    "p_value": "p",
    "score_min": "Lowest score",
    "score_p5": "5th centile",
    "score_median": "Median",
    "score_p95": "95th centile",
    "score_max": "Highest",
    "unsupported_share": "Population with no comparable rows here",
}


def _by_contrast(analysis: Analysis, frame: pd.DataFrame, cells: list[list[str]]) -> list[Row]:
    """Under a heading for each contrast, if there are several."""
    if len(analysis.contrasts) == 1:
        return [Row(each) for each in cells]
    rows = []
    for contrast in analysis.contrasts.values():
        rows.append(Row([contrast], "head"))
        rows += [Row(cells[k], "sub") for k in np.flatnonzero(frame["contrast"] == contrast)]
    return rows


def _interval(analysis: Analysis, words: str = "Estimate") -> str:
    return f"{words} ({percent(analysis.outline.spec.level)} CI)"


def shareable_balance(analysis: Analysis) -> Table:
    return without_unnamed(analysis.ask("balance"), analysis.outline.encoding)


def balance_table(analysis: Analysis) -> Sheet:
    frame = shareable_balance(analysis).frame
    sheet = Sheet.of("balance", "Balance before and after adjustment", frame, HEADINGS)
    rows = [Row([relabelled(analysis.outline, row.cells[0]), *row.cells[1:]]) for row in sheet.rows]
    return replace(sheet, rows=rows, on_page=False)


def sensitivity_table(analysis: Analysis) -> Sheet:
    frame = analysis.table("sensitivity")
    form = form_of(analysis)
    cells = []
    error = min(each.std_error for each in analysis.estimates.values())
    beyond = False
    for line in frame.to_dict("records"):
        ends = [{"estimate": 0, "ci_low": line[f"{kind}low"], "ci_high": line[f"{kind}high"]} for kind in ("", "ci_")]
        scenario = relabelled(analysis.outline, line["scenario"]).replace("chosen strength", "of a fixed strength")
        ranges = [" to ".join(figures_of(each, form, error)[1:]) for each in ends]
        if capped := max(line["cf_y"], line["cf_d"]) >= MOST_SHARE:
            ranges = ["not informative", ""]
        shares = (f"{each:.1%}" if each < MOST_SHARE else f">{MOST_SHARE:.0%}" for each in (line["cf_y"], line["cf_d"]))
        cells.append([scenario, *shares, *ranges])
        beyond |= capped
    measured = frame[frame["scenario"] != "chosen strength"]
    reach = (measured["ci_low"] <= 0) & (measured["ci_high"] >= 0)
    notes = {
        f"{effect_of(analysis)}, if a confounder explained these shares of the remaining variation and acted in the "
        "worst direction. The fixed strength is arbitrary.": True,
        "The benchmarks are the covariates with the largest product of the shares, which are what the fitted models "
        f"lose when its values are swapped between similar rows. For {reach.sum()} of these {len(reach)} the interval "
        "holds zero.": len(reach),
        "A covariate that nearly determines the treatment or the outcome gives no useful bound.": beyond,
        SEPARATE: True,
    }
    level = percent(analysis.outline.spec.level)
    header = ["A confounder", "Share of\noutcome", "Share of\ntreatment", "Bounds", f"{level} CI"]
    rows = _by_contrast(analysis, frame, cells)
    return Sheet("sensitivity", "Bounds under unmeasured confounding", frame, header, rows, footnote(notes))


def blanks_table(analysis: Analysis) -> Sheet:
    outline = analysis.outline
    frame = missingness(analysis).frame
    form = form_of(analysis)
    rows = []
    precision = 5 if form else frame["outcome_if_not"].abs().max() / 30
    for line in frame.itertuples():
        means = (number(factor_of(analysis) * each, precision) for each in line[-2:])
        rows.append(Row([named(outline, str(line.covariate)), f"{line.blanks:,} ({line.blank_share:.1%})", *means]))
    what = "Risk, %" if form else "Mean outcome"
    header = ["Covariate", "Blank", f"{what},\nwhere blank", f"{what},\nwhere not"]
    sheet = Sheet("blanks", "Blank covariates, and the crude outcome beside them", frame, header, rows)
    note = f"The {MOST_BLANK} widest gaps of {len(rows):,}." if len(rows) > MOST_BLANK else ""
    return replace(sheet, excerpt=replace(sheet, rows=rows[:MOST_BLANK], note=note))


def heterogeneity_table(analysis: Analysis) -> Sheet:
    frame = analysis.table("heterogeneity")
    cells = []
    for line in frame.to_dict("records"):
        form = "" if line["quantity"] == "calibration slope" else form_of(analysis)
        line["std_error"] = frame["std_error"][frame["quantity"].str[:5] == line["quantity"][:5]].median()
        predicted = figures_of(line | {"estimate": line["predicted"]}, form)[0]
        cells.append([line["quantity"].capitalize(), predicted, with_interval(line, form), p_value(line["p_value"])])
    note = (
        "The calibration slope is 0 if predicted differences are noise, and 1 if they are right. The other lines: "
        f"{effect_of(analysis)}. The rank-weighted effect is how far the effect in the rows with the highest "
        "predictions exceeds the average. Both tests are one-sided. Rows count as far as they have comparable rows "
        f"under another treatment, so the fifths need not average to the headline. {SEPARATE}"
    )
    header = ["", "Predicted, before shrinkage", _interval(analysis, "Held out"), "p"]
    rows = _by_contrast(analysis, frame, cells)
    return Sheet("heterogeneity", "Predicted effects against held-out rows", frame, header, rows, note)


def _passed(line: dict) -> str:
    return {True: "yes", False: "no", None: ""}[line.get("passed")]


def refute_table(analysis: Analysis) -> Sheet:
    frame = analysis.tables["refute"].frame
    form = form_of(analysis)
    cells = []
    for line in frame.to_dict("records"):
        expected = figures_of(line | {"estimate": line["expected"]}, form)[0]
        cells.append([line["check"].capitalize(), with_interval(line, form), expected, _passed(line)])
    header = ["Refit", _interval(analysis), "Expected", "Passed"]
    rows = _by_contrast(analysis, frame, cells)
    return Sheet("refute", "Refits on altered data", frame, header, rows, f"{effect_of(analysis)}. {SEPARATE}")


def controls_table(analysis: Analysis) -> Sheet:
    frame = analysis.tables["negative_controls"].frame
    cells = [
        [named(analysis.outline, line["outcome"]), with_interval(line), p_value(line["p_value"]), _passed(line)]
        for line in frame.to_dict("records")
    ]
    header = ["Outcome", _interval(analysis, "Adjusted effect"), "p", "Passed"]
    rows = _by_contrast(analysis, frame, cells)
    note = "In each outcome's own units; for a two-valued one, a proportion. Intervals and p-values are simultaneous."
    return Sheet("negative_controls", "Effects on negative controls", frame, header, rows, note)


def latent_table(analysis: Analysis) -> Sheet:
    return Sheet.of("latent", "Each covariate's share of a latent block", analysis.table("latent"), {}, on_page=False)


def learner_table(analysis: Analysis, learners: pd.DataFrame) -> Sheet:
    losses = list(learners.filter(like="_loss"))
    tried = {
        weight: learners[weight].where(learners[loss].notna())
        for loss in losses
        if (weight := loss.replace("_loss", "_weight")) in learners
    }
    encoded = learners["learner"].str.endswith(" on code").any()
    notes = {
        "Losses are on held-out rows, and compare the learners within a column: lower is better.": losses,
        f"The treatment's is the {analysis.exposure.loss}.": "treatment_loss" in losses,
        "An empty cell is a learner that was not tried. egm is CausalEGM, and linear is ridge regression.": True,
        "A learner “on code” saw a few causes that were learned from the covariates.": encoded,
    }
    title = "The learners and their weights"
    return replace(
        Sheet.of("learners", title, learners.assign(**tried), HEADINGS, note=footnote(notes)), frame=learners
    )


def effects_table(analysis: Analysis) -> Sheet:
    notes = {
        "Risks are proportions. A ratio's standard error is on its own scale, and its interval from the log scale.": (
            form_of(analysis)
        ),
        "Contrasts' intervals and p-values are simultaneous over the arms.": len(analysis.contrasts) > 1,
        SEPARATE: len(analysis.contrasts) == 1,
    }
    title = "Adjusted estimates, with standard errors"
    return Sheet.of("effects", title, analysis.effects(), HEADINGS, note=footnote(notes))


def variance_table(analysis: Analysis) -> Sheet:
    parts = analysis.design.variance_parts()
    arms = list(analysis.estimates)
    total = np.sum(list(parts.values()), 0) + 1e-300
    lines = [
        (contrast, source, np.sqrt(variances[k]), variances[k] / total[k])
        for arm, contrast in analysis.contrasts.items()
        for k in [arms.index(arm)]
        for source, variances in parts.items()
    ]
    frame = pd.DataFrame(lines, columns=["contrast", "source", "std_error", "variance_share"])
    factor = factor_of(analysis)
    cells = [
        [line.source.capitalize(), number(factor * line.std_error), f"{line.variance_share:.0%}"]
        for line in frame.itertuples()
    ]
    note = (
        f"{effect_of(analysis)}. The squares of the parts add up to that of the standard error. Any part other than "
        "sampling is an allowance for a bias that the rows cannot show."
    )
    header = ["Source", "Standard error", "Share of the variance"]
    rows = _by_contrast(analysis, frame, cells)
    return Sheet("variance", "What the standard error is made of", frame, header, rows, note)


def decision_table(analysis: Analysis, name: str, title: str, frame: pd.DataFrame) -> Sheet:
    """A curve is shown at some of its points."""
    lines = frame.drop(columns="slope", errors="ignore")
    if "slope" in frame and frame["slope"].notna().any():
        step = frame.groupby("contrast").cumcount().to_numpy() if "contrast" in frame else np.arange(len(frame))
        lines = lines[step % (step.max() // CURVE_STEPS or 1) == 0]
    if "term" in lines:
        lines = lines.assign(term=[relabelled(analysis.outline, each) for each in lines["term"]])
    first = frame.columns[0]
    headings = HEADINGS | ({first: named(analysis.outline, first)} if name.startswith("effect_by") else {})
    notes = {
        "Risks are proportions.": form_of(analysis),
        SEPARATE: True,
        "The band is simultaneous: it holds for all supported points at once.": "band_low" in frame,
    }
    return replace(Sheet.of(name, title, lines, headings, note=footnote(notes)), frame=frame)
