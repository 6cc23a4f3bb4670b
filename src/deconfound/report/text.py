"""A result in sentences."""

import textwrap
from dataclasses import asdict

import numpy as np
import pandas as pd
import tomli_w

from deconfound.analysis import Analysis
from deconfound.diagnostics import cautions, overlap
from deconfound.report.wording import paragraph, sentence
from deconfound.report.wording.checks import dose_range

WIDTH = 100
POPULATIONS = {
    "ate": "on average over all rows (ATE)",
    "att": "on average among the treated (ATT)",
    "atc": "on average among the untreated (ATC)",
    "overlap": "on average among rows that could have had any arm (overlap-weighted)",
}


def number(value: float, precision: float | None = None) -> str:
    """`value`, to the digits that show `precision` (its standard error, say) to two figures."""
    if not np.isfinite(value):
        return ""
    size = precision if precision is not None and 0 < precision < np.inf else abs(value) / 10 or 1
    decimals = 1 - int(np.floor(np.log10(size)))
    if decimals > 7:
        return f"{value:.{int(np.clip(np.log10(abs(value) / size + 1) + 1, 1, 14))}e}"
    return f"{value:z,.{max(decimals, 0)}f}"


def shown(table: pd.DataFrame) -> pd.DataFrame:
    """A table as text, each estimate to the digits that its standard error warrants."""

    def cell(name: str, value: object, error: float | None) -> str:
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, int | np.integer):
            return f"{value:,}"
        if not isinstance(value, float):
            return str(value)
        if np.isnan(value):
            return ""
        if name == "p_value":
            return "<0.001" if value < 0.001 else f"{value:.3f}"
        if name.startswith(("cf_", "robustness")) or name.endswith(("_share", "_weight")) or name == "comparable":
            return f"{value:.1%}"
        if name in ("before", "after") or name.startswith("score_"):
            return f"{value:z.3f}"
        if name.endswith("_loss"):
            return number(value, abs(value) / 100)
        if "rows" in name:
            return f"{value:,.0f}"
        if name == "dose":
            return f"{value:z,.12g}"
        on_scale = name in ("estimate", "std_error", "predicted", "expected") or name.endswith(("low", "high"))
        return number(value, error if on_scale else None)

    def error_of(line: dict) -> float | None:
        return line.get("std_error", (line.get("ci_high", 0) - line.get("ci_low", 0)) / 4)

    records = table.to_dict("records")
    lines = [{name: cell(str(name), value, error_of(line)) for name, value in line.items()} for line in records]
    return pd.DataFrame(lines, columns=table.columns)


def _quantity(analysis: Analysis) -> str:
    outcome = analysis.outline.outcome
    return f"the risk of {outcome.name} = {outcome.levels[outcome.chosen]}" if outcome.levels else outcome.name


def headline(analysis: Analysis) -> list[str]:
    """The answer, a sentence for each contrast."""
    outline, effects, unadjusted = analysis.outline, analysis.effects(), crude(analysis)
    treatment, level = outline.treatment, f"{100 * outline.spec.level:g}%"
    sentences = []
    joint = "simultaneous " if len(analysis.contrasts) > 1 else ""
    for k, arm in enumerate(analysis.contrasts):
        line = effects.iloc[k]
        value, low, high, raw = (
            number(v, line["std_error"]) for v in (line["estimate"], line["ci_low"], line["ci_high"], unadjusted[arm])
        )
        interval = f" ({joint}{level} interval {low} to {high})" if low else ""
        if treatment.levels:
            cause = (
                f"Having {treatment.name} = {treatment.levels[arm]} rather than {treatment.levels[treatment.chosen]}"
            )
            where = POPULATIONS[outline.spec.estimand]
            if any(each.code == "unmatched" for each in analysis.answer.findings):
                where = "on average among the rows that found a match"
        else:
            cause, where = f"One more unit of {treatment.name}", "on average over the doses received"
        plain = "the figure is" if treatment.levels else "a straight line has the slope"
        words = f"{cause} changes {_quantity(analysis)} by an estimated {value}{interval}, {where}."
        words += f" Without adjustment {plain} {raw}."
        if outline.outcome.levels and treatment.levels and low:
            ratio = effects.iloc[k + len(analysis.contrasts)]
            value, start, stop = (number(ratio[name], ratio["std_error"]) for name in ("estimate", "ci_low", "ci_high"))
            words += f" The adjusted risk ratio is {value} ({start} to {stop})." if value else ""
        if treatment.levels and line["ci_low"] <= 0 <= line["ci_high"]:
            words += " The interval includes zero, so the data are compatible with no average effect."
        sentences.append(words if treatment.levels else words + _shape(analysis))
    return sentences


def _shape(analysis: Analysis) -> str:
    """An average slope near zero can hide a curve that rises and falls."""
    curve = analysis.curve().query("supported").dropna(subset="band_low")
    if curve.empty:
        return ""
    if curve["band_low"].max() <= curve["band_high"].min():
        return " A flat line fits inside the curve's simultaneous band."
    step = np.ptp(curve["dose"]) / 10
    low, high = (
        f"{number(point['estimate'], point['std_error'])} at a dose of {number(point['dose'], step)}"
        for point in (curve.loc[curve["estimate"].idxmin()], curve.loc[curve["estimate"].idxmax()])
    )
    return f" The curve is not flat: over the supported doses it ranges from {low} to {high}."


def warnings(analysis: Analysis, *, alarms: bool) -> list[str]:
    """Those that undermine the estimate itself, or the others."""
    return [sentence(each) for each in cautions.cautions(analysis).findings if (each.code in cautions.ALARMS) == alarms]


def crude(analysis: Analysis) -> dict[int, float]:
    return {arm: each.value for arm, each in analysis.answer.crude.differences().items()}


def who(analysis: Analysis) -> list[str]:
    outline, census, treatment = analysis.outline, analysis.census, analysis.outline.treatment
    lines = [f"{analysis.n_used:,} of {census.read:,} rows were analysed with an observed outcome."]
    lines += [f"{count:,} were excluded because {reason}." for reason, count in outline.exclusions.items()]
    if missing := census.analysed - analysis.n_used:
        lines.append(
            f"{missing:,} have a missing outcome: they are excluded from that count, but stay in the population."
        )
    if treatment.levels:
        sizes = ", ".join(f"{treatment.levels[arm]} ({census.observed[arm]:,} rows)" for arm in treatment.order)
        lines.append(f"The treatment {treatment.name} is discrete: {sizes}. The first is the control.")
    else:
        low, high = analysis.dose_response().support.doses[[0, -1]]
        lines.append(f"The treatment {treatment.name} is continuous, from {number(low)} to {number(high)}.")
    if outline.spec.weights:
        lines.append(f"Rows are weighted by {outline.spec.weights}.")
    for name, count in zip(outline.spec.clusters, census.clusters, strict=False):
        lines.append(f"Rows fall in {count:,} clusters of {name}.")
    for grouping in outline.encoding.groupings:
        lines.append(f"Each of the {len(grouping.levels):,} levels of {grouping.name} has an effect of its own.")
    return lines


def assumptions(analysis: Analysis) -> list[str]:
    outline = analysis.outline
    lines = [
        f"No unmeasured confounding: every common cause of {outline.treatment.name} and {outline.outcome.name} is "
        "among the covariates. The data cannot confirm this.",
        "The covariates were fixed before treatment: none is a consequence of the treatment or of the outcome.",
        "Overlap: every kind of row in the population could have had each treatment.",
        "One row's treatment does not affect another's outcome, and "
        + ("rows" if not analysis.census.clusters else "clusters" if outline.spec.cluster else "groups")
        + " are independent.",
    ]
    if analysis.census.analysed > analysis.n_used:
        lines.append("Whether the outcome is missing depends only on the covariates and the treatment.")
    if outline.encoding.blank:
        lines.append(
            "Whether a covariate is blank is unrelated to the outcome and to the effect, given the treatment and the "
            "covariates' true values."
        )
    return lines


def methods_paragraph(analysis: Analysis) -> str:
    outline, dose = analysis.outline, analysis.answer.curve is not None
    spec, count = outline.spec, len(outline.encoding.covariates)
    target, where = ("the dose-response curve", "") if dose else ("the effect", f" {POPULATIONS[spec.estimand]},")
    parts = [
        f"We estimated {target} of {outline.treatment.name} on {_quantity(analysis)},{where} from {analysis.n_used:,} "
        f"observations, adjusting for {count:,} covariate{'s' * (count > 1)}.",
        paragraph(analysis.answer.steps),
    ]
    if spec.weights:
        parts.append(f"Observations were weighted by {spec.weights}.")
    if spec.cluster and analysis.has_interval:
        parts.append(f"Standard errors were clustered by {' and '.join(spec.clusters)}.")
    return " ".join([*parts, f"The analysis used deconfound {analysis.provenance.versions['deconfound']}."])


def spec_toml(analysis: Analysis, data: str | None) -> str:
    """The study as `deconfound estimate --spec` reads it."""
    given = (
        {"data": data}
        | asdict(analysis.outline.spec)
        | {"method": analysis.provenance.method, "data_sha256": analysis.outline.digest}
    )
    return tomli_w.dumps({name: value for name, value in given.items() if value not in (None, (), {})})


def curve_excerpt(analysis: Analysis) -> pd.DataFrame:
    """The curve at about ten round doses."""
    doses = analysis.curve()["dose"].to_numpy()
    steps = 10 ** np.floor(np.log10(np.ptp(doses) / 12)) * np.array([1, 2, 5, 10])
    step = steps[np.ptp(doses) / steps <= 13][0]
    return analysis.curve(step * np.arange(np.ceil(doses.min() / step), np.floor(doses.max() / step) + 1))


def summary(analysis: Analysis) -> str:
    def wrap(words: str, bullet: str = "") -> str:
        return textwrap.fill(
            words, WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False
        )

    def table(title: str, frame: pd.DataFrame) -> str:
        cells = shown(frame.dropna(axis=1, how="all"))
        first = cells.columns[0]
        width = max(len(first), cells[first].str.len().max())
        cells = cells.assign(**{first: cells[first].str.ljust(width)}).rename(columns={first: first.ljust(width)})
        return f"{title}\n" + textwrap.indent(cells.to_string(index=False), "  ")

    lead = warnings(analysis, alarms=True) + headline(analysis)
    blocks = ["\n".join(map(wrap, lead)), table("Effects", analysis.effects())]
    if analysis.answer.curve:
        where = overlap.supported_range(analysis.answer.curve.support)
        supported = f"without a gap {dose_range(where)}" if where else "nowhere"
        title = f"Mean outcome if everyone had each dose (supported {supported})"
        blocks.append(table(title, curve_excerpt(analysis).drop(columns=["band_low", "band_high"])))
    if rest := warnings(analysis, alarms=False):
        blocks.append("\n".join(["Warnings", *(wrap(warning, "  - ") for warning in rest)]))
    about = [
        *who(analysis),
        f"Method: {analysis.provenance.method} ({analysis.provenance.kind}). "
        f"Covariates: {len(analysis.outline.encoding.covariates):,}.",
    ]
    blocks.append("\n".join(["Study", *(wrap(line, "  ") for line in about)]))
    if analysis.answer.learners is not None:
        blocks.append(table("Learners (held-out loss; lower is better)", analysis.answer.learners))
    blocks.append(
        wrap(
            "This is a causal effect only if the covariates include every common cause of the treatment and the "
            "outcome."
        )
    )
    return "\n\n".join(blocks)
