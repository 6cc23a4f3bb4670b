"""Figures, by kind, and as the bytes of a file."""

import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from deconfound.report.figures import checks, curve, flow, forest, networks, survival
from deconfound.report.figures.canvas import SETTINGS

KINDS: dict[str, Callable[..., Figure]] = {
    "effects": forest.effects,
    "curve": curve.curve,
    "survival": survival.plot,
    "flow": flow.flow_diagram,
    "balance": checks.love_plot,
    "overlap": checks.overlap_plot,
    "sensitivity": checks.sensitivity_plot,
    "heterogeneity": checks.calibration_plot,
    "losses": networks.losses,
    "latent": networks.blocks,
    "refute": forest.refits,
    "subgroups": forest.subgroups,
    "subgroup_ratios": partial(forest.subgroups, scale="ratio"),
    "outcomes": forest.outcomes,
}
# Text stays text, which journals ask for; and with no date, the same figure gives the same bytes.
SAVING: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "deconfound", "pdf.fonttype": 42, "savefig.dpi": 300}
METADATA: dict[str, dict] = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}, "png": {}}


def figure(kind: str, *arguments: Any) -> Figure:
    with matplotlib.rc_context(SETTINGS):
        return KINDS[kind](*arguments)


def rendered(drawn: Figure, form: str) -> bytes:
    with matplotlib.rc_context(SETTINGS | SAVING), warnings.catch_warnings():
        if form == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's own fonts draw the text
        drawn.savefig(buffer := io.BytesIO(), format=form, metadata=METADATA[form])
    return buffer.getvalue()
