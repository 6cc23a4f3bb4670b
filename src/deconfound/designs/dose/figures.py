"""The dose-response curve, and its support."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from deconfound.analysis import Analysis
from deconfound.designs.dose import overlap
from deconfound.designs.dose.record import curve_of
from deconfound.inference.support import FEWEST_NEARBY, LEAST_COMPARABLE
from deconfound.report.figures.canvas import BLUE, GREY, canvas, label, legend, percentages
from deconfound.report.names import event_of, form_of, treatment_of
from deconfound.report.numbers import percent


def curve(analysis: Analysis) -> Figure:
    outline = analysis.outline
    level = percent(outline.spec.level)
    figure, [axes] = canvas(3.4)
    lowest = curve_of(analysis).basis.atom
    whole = analysis.table("curve")
    atom = whole[whole["dose"] == lowest]
    table = whole[whole["dose"] != lowest]
    dose = table["dose"]
    drawn: dict[str, Artist] = {}
    drawn["estimate"] = axes.plot(dose, table["estimate"].where(table["supported"]), color=BLUE, linewidth=2)[0]
    dashed = axes.plot(dose, table["estimate"], "--", color=BLUE, linewidth=1)[0]
    if not table["supported"].all():
        drawn["unsupported dose"] = dashed
    if table["ci_low"].notna().any():
        for name, ends, alpha in ((f"{level} pointwise CI", "ci", 0.3), (f"{level} simultaneous band", "band", 0.15)):
            low, high = table[f"{ends}_low"], table[f"{ends}_high"]
            drawn[name] = axes.fill_between(dose, low, high, color=BLUE, alpha=alpha, linewidth=0)
    axes.vlines(atom["dose"], atom["ci_low"], atom["ci_high"], BLUE)
    axes.plot(atom["dose"], atom["estimate"], "o", color=BLUE)
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= high])
    axes.set_ylim(low - 0.1 * (high - low), high)  # room for the doses, which must not hide the band
    bars = overlap.histogram(analysis).frame
    tallest = bars["share"][int(lowest is not None) :].max()  # a mass at the lowest dose would flatten the rest
    heights = 0.1 * (bars["share"] / tallest).clip(upper=1)
    below = axes.get_xaxis_transform()
    axes.bar(bars["low"], heights, bars["high"] - bars["low"], align="edge", color=GREY, alpha=0.45, transform=below)
    axes.set_xlabel(label(f"{treatment_of(outline)} (bars: the doses received)"))
    quantity = f"Risk of {event_of(outline)}" if form_of(analysis) else f"Mean {event_of(outline)}"
    axes.set_ylabel(label(quantity, 38) + "\nif all had the dose")
    if form_of(analysis):
        percentages(axes.yaxis)
    legend(figure, list(drawn.values()), list(drawn))
    return figure


def support(analysis: Analysis) -> Figure:
    figure, (left, right) = canvas(2.4, 2)
    table, doses = analysis.table("overlap"), analysis.table("curve")["dose"]
    table = table[table["dose"] <= doses.max() + 0.15 * np.ptp(doses)]
    for axes, column, floor in ((left, "rows_nearby", FEWEST_NEARBY), (right, "comparable", LEAST_COMPARABLE)):
        axes.plot(table["dose"], table[column], color=BLUE)
        line = axes.axhline(floor, color=GREY, linestyle="--", linewidth=0.8)
        axes.set_xlabel(label(treatment_of(analysis.outline), 26))
    left.set(ylabel="Effective rows near the dose", yscale="symlog", ylim=(0, 2 * table["rows_nearby"].max() + 30))
    right.set(ylabel="Population like those rows", ylim=(0, 1.03))
    percentages(right.yaxis)
    legend(figure, [line], ["least that counts as supported"])
    return figure
