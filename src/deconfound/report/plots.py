"""Figures, in Okabe and Ito's colour-blind-safe palette. They bypass pyplot, and so any global state."""

from collections.abc import Callable, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from deconfound.analysis import Analysis
from deconfound.diagnostics import balance, heterogeneity, latent, overlap, sensitivity
from deconfound.diagnostics.balance import BALANCED
from deconfound.errors import require_choice
from deconfound.inference.support import FEWEST_NEARBY, LEAST_COMPARABLE
from deconfound.report import text

COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#666666"
MOST_LINES = 25
BLOCK_ROLES = {"z0": "z0: both", "z1": "z1: outcome", "z2": "z2: treatment", "z3": "z3: neither"}


def _label(name: object, most: int = 44) -> str:
    """The user's text as a label: shortened, and never read as mathematics."""
    words = " ".join(str(name).split())
    return (words if len(words) <= most else words[: most - 1] + "…").replace("$", r"\$")


def _axes(height: float = 3.4, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(7.6, height), layout="constrained")
    axes = list(figure.subplots(1, columns, squeeze=False)[0])
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _legend(figure: Figure, handles: Sequence, labels: Sequence[str]) -> None:
    figure.legend(handles, labels, loc="outside upper center", ncols=min(len(labels), 4), frameon=False, fontsize=9)


def _outcome(analysis: Analysis) -> str:
    outcome = analysis.outline.outcome
    return (
        f"risk of {_label(outcome.name)} = {_label(outcome.levels[outcome.chosen])}"
        if outcome.levels
        else _label(outcome.name)
    )


def _effect_label(analysis: Analysis) -> str:
    per = "" if analysis.outline.treatment.levels else f" per unit of {_label(analysis.outline.treatment.name)}"
    return f"Change in {_outcome(analysis)}{per}"


def _forest(
    analysis: Analysis, table: pd.DataFrame, labels: Sequence[str], marks: tuple[str, Sequence[float]] | None
) -> Figure:
    figure, [axes] = _axes(1.3 + 0.34 * len(table))
    places = -np.arange(len(table))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.hlines(places, table["ci_low"], table["ci_high"], BLUE, linewidth=2)
    handles, names = axes.plot(table["estimate"], places, "o", color=BLUE), ["estimate"]
    if table["ci_low"].notna().any():
        names = [f"estimate and {100 * analysis.outline.spec.level:g}% interval"]
    if marks:
        handles = handles + axes.plot(marks[1], places, "x", color=COLOURS[5], markersize=8)
        names = [*names, marks[0]]
    axes.set_yticks(places, [_label(label) for label in labels])
    axes.set(xlabel=_effect_label(analysis), ylim=(0.4 - len(table), 0.6))
    _legend(figure, handles, names)
    return figure


def _effects(analysis: Analysis) -> Figure:
    name, crude = analysis.outline.treatment.name, text.crude(analysis)
    labels = [f"{name}: {contrast}" for contrast in analysis.contrasts.values()]
    return _forest(
        analysis,
        analysis.effects()[: len(labels)],
        labels,
        ("without adjustment", [crude[arm] for arm in analysis.contrasts]),
    )


def _curve(analysis: Analysis) -> Figure:
    curve, level = analysis.curve(), f"{100 * analysis.outline.spec.level:g}%"
    lowest = analysis.dose_response().basis.atom
    figure, [axes] = _axes(4)
    atom, curve = curve[curve["dose"] == lowest], curve[curve["dose"] != lowest]
    dose = curve["dose"]
    drawn: dict[str, Artist] = {}
    drawn["estimate"] = axes.plot(dose, curve["estimate"].where(curve["supported"]), color=BLUE, linewidth=2)[0]
    dashed = axes.plot(dose, curve["estimate"], "--", color=BLUE, linewidth=1)[0]
    if not curve["supported"].all():
        drawn["unsupported dose"] = dashed
    if curve["ci_low"].notna().any():
        for name, ends, alpha in ((f"{level} interval", "ci", 0.28), (f"{level} simultaneous band", "band", 0.13)):
            drawn[name] = axes.fill_between(
                dose, curve[f"{ends}_low"], curve[f"{ends}_high"], color=BLUE, alpha=alpha, linewidth=0
            )
    axes.vlines(atom["dose"], atom["ci_low"], atom["ci_high"], BLUE)
    axes.plot(atom["dose"], atom["estimate"], "o", color=BLUE)
    bars = overlap.histogram(analysis).frame
    heights, below = 0.1 * bars["share"] / bars["share"].max(), axes.get_xaxis_transform()
    axes.bar(bars["low"], heights, bars["high"] - bars["low"], align="edge", color=GREY, alpha=0.3, transform=below)
    axes.set_xlabel(f"{_label(analysis.outline.treatment.name)} (grey: the doses received)")
    axes.set_ylabel(f"Mean {_outcome(analysis)} if all had this dose")
    _legend(figure, list(drawn.values()), list(drawn))
    return figure


def _balance(analysis: Analysis) -> Figure:
    table = balance.balance(analysis).frame
    size = table[["before", "after"]].abs()
    table = table.loc[size.loc[size.max(axis=1).nlargest(MOST_LINES).index, "before"].sort_values().index]
    figure, [axes] = _axes(1.3 + 0.22 * len(table))
    places = np.arange(len(table))
    axes.axvspan(-BALANCED, BALANCED, color=GREY, alpha=0.1, linewidth=0)
    axes.axvline(0, color=GREY, linewidth=0.8)
    handles = axes.plot(table["before"], places, "x", color=ORANGE) + axes.plot(
        table["after"], places, "o", color=BLUE, markersize=5
    )
    names = table["covariate"] + (" / " + table["arm"] if "arm" in table else "")
    axes.set_yticks(places, [_label(name) for name in names], fontsize=8)
    measure = (
        "Standardised difference"
        if analysis.outline.treatment.levels
        else f"Correlation with {_label(analysis.outline.treatment.name)}"
    )
    axes.set_xlabel(measure + (f" (the {len(table)} largest of {len(size):,})" if len(size) > len(table) else ""))
    _legend(figure, handles, ["before adjustment", "after"])
    return figure


def _overlap(analysis: Analysis) -> Figure:
    treatment = analysis.outline.treatment
    if not treatment.levels:
        figure, (left, right) = _axes(2.8, 2)
        table = overlap.overlap(analysis).frame
        table = table[table["dose"] <= analysis.curve()["dose"].max() + 0.15 * np.ptp(analysis.curve()["dose"])]
        for axes, column, floor in ((left, "rows_nearby", FEWEST_NEARBY), (right, "comparable", LEAST_COMPARABLE)):
            axes.plot(table["dose"], table[column], color=BLUE)
            line = axes.axhline(floor, color=GREY, linestyle="--", linewidth=0.8)
            axes.set_xlabel(_label(treatment.name))
        left.set(ylabel="Effective rows near the dose", yscale="symlog", ylim=(0, None))
        right.set(ylabel="Population like those rows", ylim=(0, 1.03))
        right.yaxis.set_major_formatter(PercentFormatter(1))
        _legend(figure, [line], ["least that counts as supported"])
        return figure
    figure, [axes] = _axes(3)
    two, handles, bars = len(treatment.levels) == 2, [], overlap.histogram(analysis).frame
    extreme = bars["low"][0] > 0
    for (_, own), colour, style in zip(bars.groupby("arm", sort=False), cycle(COLOURS), cycle(["-", "--", ":", "-."])):
        edges = np.r_[own["low"], own["high"].iloc[-1]]
        handles.append(axes.stairs(own["share"], edges, color=colour, linestyle=style, linewidth=1.8))
    which = (
        f"{_label(treatment.name)} = {_label(treatment.levels[1 - treatment.chosen])}" if two else "the arm received"
    )
    axes.set(xlabel=f"Estimated chance of {which}", ylabel="Share of the arm")
    if extreme:
        axes.set_xscale("logit")
        ticks = [0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999]
        axes.set_xticks(ticks, [str(tick) for tick in ticks])
        axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure, handles, [_label(f"{treatment.name} = {treatment.levels[arm]}") for arm in treatment.order])
    return figure


def _sensitivity(analysis: Analysis) -> Figure:
    figure, [axes] = _axes(3.2)
    by_arm, level, handles = sensitivity.bounds_by_arm(analysis), analysis.outline.spec.level, []
    shares = np.linspace(0, np.clip(1.4 * max(each.robustness(level) for each in by_arm.values()), 0.04, 0.9), 40)
    for arm, colour in zip(analysis.contrasts, cycle(COLOURS), strict=False):
        bounds = pd.DataFrame([by_arm[arm].bounds(share, share, level) for share in shares])
        handles.append(axes.fill_between(shares, bounds["low"], bounds["high"], color=colour, alpha=0.3, linewidth=0))
        lines = axes.plot(shares, bounds[["ci_low", "ci_high"]], "--", color=colour, linewidth=1)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.set(
        xlabel="Share of remaining variation, in outcome and treatment, that a confounder explains",
        xlim=(0, shares[-1]),
    )
    axes.set_ylabel(_effect_label(analysis).replace(" per ", "\nper "))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(
        figure,
        [*handles, lines[0]],
        [*(_label(f"bounds: {name}") for name in analysis.contrasts.values()), f"{100 * level:g}% interval"],
    )
    return figure


def _heterogeneity(analysis: Analysis) -> Figure:
    figure, [axes] = _axes(3.4)
    table, handles = heterogeneity.heterogeneity(analysis).frame.dropna(subset="predicted"), []
    for (_, part), colour, marker in zip(
        table.groupby("contrast", sort=False), cycle(COLOURS), cycle("os^D"), strict=False
    ):
        axes.vlines(part["predicted"], part["ci_low"], part["ci_high"], colour)
        handles += axes.plot(part["predicted"], part["estimate"], marker, color=colour)
    ends = [table["predicted"].min(), table["predicted"].max()]
    handles += axes.plot(ends, ends, "--", color=GREY, linewidth=0.8)
    axes.set(
        xlabel="Predicted effect before shrinkage, in fifths of the rows",
        ylabel=f"Held-out effect on {_outcome(analysis)}",
    )
    _legend(figure, handles, [*map(_label, analysis.contrasts.values()), "perfect calibration"])
    return figure


def _losses(analysis: Analysis) -> Figure:
    history = latent.losses(analysis).frame
    names = [name for name in ("outcome", "treatment", "covariate_reconstruction", "critics") if name in history]
    figure, panels = _axes(2.1, len(names))
    for axes, name in zip(panels, names, strict=True):
        axes.plot(history["step"], history[name], color=BLUE)
        axes.set_title(name.replace("_", " "), fontsize=9)
        axes.set_xlabel("training step", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    panels[0].set_ylabel("training loss", fontsize=8)
    return figure


def _latent(analysis: Analysis) -> Figure:
    feeds, treatment = latent.latent(analysis).frame.set_index("covariate")[:15], analysis.outline.treatment
    figure, (left, right) = _axes(3.9, 2)
    left.imshow(feeds, cmap="Blues", vmin=0, vmax=max(feeds.max(axis=None), 0.01), aspect="auto")
    left.set_xticks(range(feeds.shape[1]), [BLOCK_ROLES[block].replace(": ", "\n") for block in feeds], fontsize=8)
    left.set_yticks(range(len(feeds)), [_label(name, 24) for name in feeds.index], fontsize=8)
    for (row, column), share in np.ndenumerate(feeds.to_numpy()):
        if share >= 0.05:
            left.text(
                column,
                row,
                f"{share:.0%}",
                ha="center",
                va="center",
                fontsize=7,
                color="w" if share > 0.6 * feeds.max(axis=None) else "k",
            )
    left.set_title("Each covariate's share of a block", fontsize=9)
    spread = latent.confounder_block(analysis).frame
    right.hlines(spread.index, spread["p10"], spread["p90"], BLUE, linewidth=1)
    right.hlines(spread.index, spread["p25"], spread["p75"], BLUE, linewidth=5)
    right.plot(spread["p50"], spread.index, "|", color="w")
    right.set_yticks(spread.index, [_label(group, 16) for group in spread["group"]], fontsize=8)
    right.set(xlabel="Main direction of z0", ylabel=_label(treatment.name, 20), ylim=(-0.6, len(spread) - 0.4))
    right.set_title("Middle 50% and 80% of the rows", fontsize=9)
    return figure


PLOTS: dict[str, Callable[[Analysis], Figure]] = {
    "effects": _effects,
    "curve": _curve,
    "balance": _balance,
    "overlap": _overlap,
    "sensitivity": _sensitivity,
    "heterogeneity": _heterogeneity,
    "losses": _losses,
    "latent": _latent,
}


def plot(analysis: Analysis, kind: str | None, table: pd.DataFrame | None = None) -> Figure:
    """`table` is that of `refute` or `subgroups`, for those two kinds."""
    kind = kind or ("effects" if analysis.outline.treatment.levels else "curve")
    require_choice("kind of plot", kind, [*PLOTS, "refute", "subgroups"])
    if table is None:
        return PLOTS[kind](analysis)
    labels = table["check"] if kind == "refute" else table.attrs["by"] + " = " + table["group"]
    labels = labels + " / " + table["contrast"] if len(analysis.contrasts) > 1 else labels
    return _forest(analysis, table, list(labels), ("expected", list(table["expected"])) if kind == "refute" else None)
