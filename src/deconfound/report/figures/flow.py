"""The flow diagram."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from deconfound.analysis import Analysis
from deconfound.report.figures.canvas import SMALL, WIDTH, Plot, label
from deconfound.report.flow import ANALYSED, ARM, EXCLUDED, READ

# In inches:
LINE = 0.15
PAD = 0.14
GAP = 0.24
LETTER = 0.066
ABREAST = 3  # more arms than this stand one under another


def flow_diagram(analysis: Analysis, events: bool = True) -> Figure:
    table = analysis.account.flow(events=events)
    figure = Plot()
    axes = figure.add_axes((0, 0, 1, 1))

    def box(lines: list[str], centre: float, top: float, width: float, fill: str = "white") -> float:
        words = "\n".join(label(line, int((width - 0.1) / LETTER), 3) for line in lines)
        height = PAD + LINE * (words.count("\n") + 1)
        axes.add_patch(
            Rectangle((centre - width / 2, top), width, height, facecolor=fill, edgecolor="k", linewidth=0.7)
        )
        axes.text(centre, top + height / 2, words, ha="center", va="center", fontsize=SMALL, linespacing=1.3)
        return top + height

    def arrow(*points: tuple[float, float]) -> None:
        style: dict[str, Any] = {"arrowstyle": "-|>", "color": "k", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 0}
        axes.plot(*np.array(points[:-1]).T, color="k", linewidth=0.7)
        axes.annotate("", points[-1], points[-2], arrowprops=style)

    counts = table.groupby("stage")["rows"].sum()
    middle = WIDTH / 2
    start = box([f"{READ}: {counts[READ]:,}"], middle, 0.05, 2.0)
    excluded = table[table["stage"] == EXCLUDED]
    reasons = [f"{each.rows:,}: {each.detail}" for each in excluded.itertuples()]
    end = box([f"{EXCLUDED}: {counts.get(EXCLUDED, 0):,}", *reasons], middle + 1.3, start + GAP / 2, 2.0)
    arrow((middle, (start + GAP / 2 + end) / 2), (middle + 0.3, (start + GAP / 2 + end) / 2))
    arrow((middle, start), (middle, end + GAP / 2))
    start = bottom = box([f"{ANALYSED}: {counts[ANALYSED]:,}"], middle, end + GAP / 2, 2.0, "#e8eff5")
    arms = [part for _, part in table[len(excluded) + 2 :].groupby("detail", sort=False)]
    for k, part in enumerate(arms):
        lines = [f"{each.detail if each.stage == ARM else each.stage}: {each.rows:,}" for each in part.itertuples()]
        if len(arms) > ABREAST:
            top = bottom + GAP / 2
            bottom = box(lines, middle + 1.3, top, 2.0)
            arrow((middle, start), (middle, (top + bottom) / 2), (middle + 0.3, (top + bottom) / 2))
            continue
        centre = WIDTH * (k + 0.5) / len(arms)
        width = min(WIDTH / len(arms) - 0.12, 2.0)
        arrow((middle, start), (middle, start + GAP / 2), (centre, start + GAP / 2), (centre, start + 1.3 * GAP))
        bottom = max(bottom, box(lines, centre, start + 1.3 * GAP, width))
    figure.set_size_inches(WIDTH, bottom + 0.05)
    axes.set(xlim=(0, WIDTH), ylim=(bottom + 0.05, 0))
    axes.set_axis_off()
    return figure
