"""Inside a CausalEGM: its losses and its latent blocks."""

import numpy as np
from matplotlib.figure import Figure

from deconfound.analysis import Analysis
from deconfound.diagnostics import latent
from deconfound.report.figures.canvas import BLUE, SMALL, canvas, label
from deconfound.report.names import named

ROLES = {"z0": "both", "z1": "outcome", "z2": "treatment", "z3": "neither"}


def losses(analysis: Analysis) -> Figure:
    history = latent.losses(analysis).frame
    names = [name for name in ("outcome", "treatment", "covariate_reconstruction", "critics") if name in history]
    figure, panels = canvas(1.9, len(names))
    for axes, name in zip(panels, names, strict=True):
        axes.plot(history["step"], history[name], color=BLUE)
        axes.set_title(name.replace("_", "\n"), fontsize=SMALL)
        axes.locator_params("x", nbins=2)
    panels[0].set_ylabel("Training loss")
    figure.supxlabel("Training step", fontsize=SMALL + 1)
    return figure


def blocks(analysis: Analysis) -> Figure:
    outline, feeds = analysis.outline, latent.latent(analysis).frame.set_index("covariate")[:15]
    (figure, (left, right)), most = canvas(3.6, 2, (3, 2)), feeds.max(axis=None)
    left.imshow(feeds, cmap="Blues", vmin=0, vmax=max(most, 0.01), aspect="auto")
    left.set_xticks(range(feeds.shape[1]), [f"{block}: {ROLES[block]}" for block in feeds], rotation=40, ha="right")
    left.set_yticks(range(len(feeds)), [label(named(outline, name), 26, 1) for name in feeds.index])
    for (row, column), share in np.ndenumerate(feeds.to_numpy()):
        if share >= 0.05:
            colour = "w" if share > 0.6 * most else "k"
            left.text(column, row, f"{share:.0%}", ha="center", va="center", fontsize=SMALL - 1, color=colour)
    left.set_title("Each covariate's\nshare of a block", fontsize=SMALL)
    spread = latent.confounder_block(analysis).frame
    right.hlines(spread.index, spread["p10"], spread["p90"], BLUE, linewidth=1)
    right.hlines(spread.index, spread["p25"], spread["p75"], BLUE, linewidth=5)
    right.plot(spread["p50"], spread.index, "|", color="w")
    right.set_yticks(spread.index, [label(group, 8) for group in spread["group"]])
    right.set(xlabel="Main direction\nof z0", ylim=(-0.6, len(spread) - 0.4))
    right.set_title("Middle 50% and\n80%, by treatment", fontsize=SMALL)
    return figure
