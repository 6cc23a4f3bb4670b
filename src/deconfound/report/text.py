"""A result in sentences."""

import textwrap
from dataclasses import asdict

import numpy as np
import pandas as pd
import tomli_w

from deconfound.analysis import Findings
from deconfound.diagnostics.overlap import supported_range
from deconfound.estimators.dose.correction import Curve

WIDTH = 100
POPULATIONS = {
    "ate": "on average over all rows (ATE)",
    "att": "on average among the treated (ATT)",
    "atc": "on average among the untreated (ATC)",
    "overlap": "on average among rows that could have had any arm (overlap-weighted)",
}
LEARNERS = {
    "egm": "CausalEGM networks",
    "splines": "adaptively selected splines",
    "trees": "gradient-boosted trees",
    "linear": "ridge regression",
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


def _quantity(found: Findings) -> str:
    outcome = found.outline.outcome
    return f"the risk of {outcome.name} = {outcome.levels[outcome.chosen]}" if outcome.levels else outcome.name


def headline(found: Findings) -> list[str]:
    """The answer, a sentence for each contrast, led by any warning that the data cannot support it."""
    outline, effects, crude = found.outline, found.effects(), found.crude()
    treatment, level = outline.treatment, f"{100 * outline.spec.level:g}%"
    sentences = [found.warnings[0]] if found.warnings and found.warnings[0].startswith("Poor overlap") else []
    joint = "simultaneous " if len(found.contrasts) > 1 else ""
    for k, arm in enumerate(found.contrasts):
        line = effects.iloc[k]
        value, low, high, raw = (
            number(v, line["std_error"]) for v in (line["estimate"], line["ci_low"], line["ci_high"], crude[arm])
        )
        interval = f" ({joint}{level} interval {low} to {high})" if low else ""
        if treatment.levels:
            cause = (
                f"Having {treatment.name} = {treatment.levels[arm]} rather than {treatment.levels[treatment.chosen]}"
            )
            where = POPULATIONS[outline.spec.estimand]
            if any("found no match" in note for note in found.fit.notes):
                where = "on average among the rows that found a match"
        else:
            cause, where = f"One more unit of {treatment.name}", "on average over the doses received"
        plain = "the figure is" if treatment.levels else "a straight line has the slope"
        sentence = f"{cause} changes {_quantity(found)} by an estimated {value}{interval}, {where}."
        sentence += f" Without adjustment {plain} {raw}."
        if outline.outcome.levels and treatment.levels and low:
            ratio = effects.iloc[k + len(found.contrasts)]
            value, start, stop = (number(ratio[name], ratio["std_error"]) for name in ("estimate", "ci_low", "ci_high"))
            sentence += f" The adjusted risk ratio is {value} ({start} to {stop})." if value else ""
        if treatment.levels and line["ci_low"] <= 0 <= line["ci_high"]:
            sentence += " The interval includes zero, so the data are compatible with no average effect."
        sentences.append(sentence if treatment.levels else sentence + _shape(found))
    return sentences


def _shape(found: Findings) -> str:
    """An average slope near zero can hide a curve that rises and falls."""
    curve = found.curve().query("supported").dropna(subset="band_low")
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


def who(found: Findings) -> list[str]:
    outline = found.outline
    rows, treatment = outline.rows, outline.treatment
    lines = [f"{found.n_used:,} of {len(outline.included):,} rows were analysed with an observed outcome."]
    lines += [f"{count:,} were excluded because {reason}." for reason, count in outline.exclusions.items()]
    if missing := len(rows.t) - found.n_used:
        lines.append(
            f"{missing:,} have a missing outcome: they are excluded from that count, but stay in the population."
        )
    if treatment.levels:
        counts = np.bincount(rows.t[rows.observed].astype(int))
        sizes = ", ".join(f"{treatment.levels[arm]} ({counts[arm]:,} rows)" for arm in treatment.order)
        lines.append(f"The treatment {treatment.name} is discrete: {sizes}. The first is the control.")
    else:
        lines.append(
            f"The treatment {treatment.name} is continuous, from {number(rows.t.min())} to {number(rows.t.max())}."
        )
    if outline.spec.weights:
        lines.append(f"Rows are weighted by {outline.spec.weights}.")
    for name, cluster in zip(outline.spec.clusters, (rows.cluster, rows.crossing), strict=False):
        lines += [] if cluster is None else [f"Rows fall in {cluster.max() + 1:,} clusters of {name}."]
    for grouping in outline.encoding.groupings:
        lines.append(f"Each of the {len(grouping.levels):,} levels of {grouping.name} has an effect of its own.")
    return lines


def assumptions(found: Findings) -> list[str]:
    outline = found.outline
    lines = [
        f"No unmeasured confounding: every common cause of {outline.treatment.name} and {outline.outcome.name} is "
        "among the covariates. The data cannot confirm this.",
        "The covariates were fixed before treatment: none is a consequence of the treatment or of the outcome.",
        "Overlap: every kind of row in the population could have had each treatment.",
        "One row's treatment does not affect another's outcome, and "
        + ("rows" if outline.rows.cluster is None else "clusters" if outline.spec.cluster else "groups")
        + " are independent.",
    ]
    if not outline.rows.observed.all():
        lines.append("Whether the outcome is missing depends only on the covariates and the treatment.")
    if any(feature.kind == "missing" for feature in outline.encoding.features):
        lines.append(
            "Whether a covariate is blank is unrelated to the outcome and to the effect, given the treatment and the "
            "covariates' true values."
        )
    return lines


def methods_paragraph(found: Findings) -> str:
    outline, fit, details = found.outline, found.fit, found.method.details
    spec, count = outline.spec, len(outline.encoding.covariates)
    target = "the dose-response curve" if isinstance(fit.answer, Curve) else "the effect"
    where = "" if isinstance(fit.answer, Curve) else f" {POPULATIONS[spec.estimand]},"
    parts = [
        f"We estimated {target} of {outline.treatment.name} on {_quantity(found)},{where} from {found.n_used:,} "
        f"observations, adjusting for {count:,} covariate{'s' * (count > 1)}."
    ]
    if found.method.kind == "plug-in":
        parts.append(
            "We fitted CausalEGM with its published settings and averaged its predictions. No interval is available."
        )
    elif found.method.kind == "matching":
        parts.append(
            f"We matched each unit to its {details['k']} nearest in the other arm, "
            f"{'with' if details['replace'] else 'without'} replacement, on {details['on']}"
            + (f", within a caliper of {details['caliper']:g}" if details["caliper"] is not None else "")
            + (f", and exactly on {', '.join(details['exact'])}" if details["exact"] else "")
            + (", with a regression correction for remaining differences" if details["bias_correction"] else "")
            + f". Standard errors are those of Abadie and Imbens ({details['variance']})."
        )
    elif fit.learners is not None and fit.folds is not None:
        names = dict.fromkeys(LEARNERS.get(name.split("-")[0], name) for name in fit.learners["learner"][:-1])
        parts.append(
            f"The outcome and the treatment were modelled with {', '.join(names)}, combined by stacking on held-out "
            f"loss, with {len(np.unique(fit.folds))}-fold cross-fitting"
            + (f" repeated {len(fit.folds)} times." if len(fit.folds) > 1 else ".")
        )
        parts.append(
            "The averaged predictions were corrected by a penalised spline regression of held-out residuals on the "
            "dose and its expected value. The simultaneous band comes from a Gaussian multiplier bootstrap."
            if isinstance(fit.answer, Curve)
            else "The estimator was augmented inverse probability weighting with calibrated, bounded and normalised "
            "weights."
        )
        parts.append("Standard errors come from the influence function, and include disagreement between learners.")
        if not outline.rows.observed.all():
            parts.append(
                "Missing outcomes were handled by inverse weighting, assuming that they were missing at random."
            )
    if any(feature.kind == "missing" for feature in outline.encoding.features):
        parts.append("Missing covariate values were replaced by the mean and flagged by an indicator.")
        if found.method.kind != "plug-in":
            parts.append(
                "The effect was regressed on the confounding that they were predicted to hide, and read at none."
            )
    if (groupings := [each.name for each in outline.encoding.groupings]) and found.method.kind == "doubly robust":
        parts.append(f"The correction had fixed effects for {', '.join(groupings)}.")
    if spec.weights:
        parts.append(f"Observations were weighted by {spec.weights}.")
    if spec.cluster and found.method.kind != "plug-in":
        parts.append(f"Standard errors were clustered by {' and '.join(spec.clusters)}.")
    return " ".join([*parts, f"The analysis used deconfound {found.versions['deconfound']}."])


def spec_toml(found: Findings, data: str | None) -> str:
    """The study as `deconfound estimate --spec` reads it."""
    given = (
        {"data": data} | asdict(found.outline.spec) | {"method": found.method.name, "data_sha256": found.outline.digest}
    )
    return tomli_w.dumps({name: value for name, value in given.items() if value is not None and value != ()})


def curve_excerpt(found: Findings) -> pd.DataFrame:
    """The curve at about ten round doses."""
    doses = found.curve()["dose"].to_numpy()
    steps = 10 ** np.floor(np.log10(np.ptp(doses) / 12)) * np.array([1, 2, 5, 10])
    step = steps[np.ptp(doses) / steps <= 13][0]
    return found.curve(step * np.arange(np.ceil(doses.min() / step), np.floor(doses.max() / step) + 1))


def summary(found: Findings) -> str:
    def wrap(sentence: str, bullet: str = "") -> str:
        return textwrap.fill(
            sentence, WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet), break_on_hyphens=False
        )

    def table(title: str, frame: pd.DataFrame) -> str:
        cells = shown(frame.dropna(axis=1, how="all"))
        first = cells.columns[0]
        width = max(len(first), cells[first].str.len().max())
        cells = cells.assign(**{first: cells[first].str.ljust(width)}).rename(columns={first: first.ljust(width)})
        return f"{title}\n" + textwrap.indent(cells.to_string(index=False), "  ")

    lead = headline(found)
    blocks = ["\n".join(map(wrap, lead)), table("Effects", found.effects())]
    if isinstance(found.fit.answer, Curve):
        where = supported_range(found.fit.answer.support)
        title = f"Mean outcome if everyone had each dose (supported {'without a gap ' + where if where else 'nowhere'})"
        blocks.append(table(title, curve_excerpt(found).drop(columns=["band_low", "band_high"])))
    if rest := [warning for warning in found.warnings if warning not in lead]:
        blocks.append("\n".join(["Warnings", *(wrap(warning, "  - ") for warning in rest)]))
    about = [
        *who(found),
        f"Method: {found.method.name} ({found.method.kind}). Covariates: {len(found.outline.encoding.covariates):,}.",
    ]
    blocks.append("\n".join(["Study", *(wrap(line, "  ") for line in about)]))
    if found.fit.learners is not None:
        blocks.append(table("Learners (held-out loss; lower is better)", found.fit.learners))
    blocks.append(
        wrap(
            "This is a causal effect only if the covariates include every common cause of the treatment and the "
            "outcome."
        )
    )
    return "\n\n".join(blocks)
