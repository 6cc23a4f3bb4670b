"""What a change of dose would do: each row moved from its own dose, or everyone from one dose to another."""

from dataclasses import replace
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table, remembered
from deconfound.designs.dose.record import curve_of
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.inference.effects import Means

FEWEST_PEERS, MOST_BINS = 100, 50  # a row's peers are its bin of the expected dose
TOLERATED = 0.05  # of the rows beyond their peers' doses; even a slight shift takes each set of peers' extremes there


def finite(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not isfinite(value):
        raise DeconfoundError(f"{name} must be a finite number. It is {value!r}.")
    return float(value)


@remembered
def contrast(analysis: Analysis, a: float, b: float) -> Table:
    curve = curve_of(analysis)
    analysis.require_interval("contrast()")
    doses = np.array([b, a])
    means = Means.of(curve.at(doses), control=0, binary=curve.binary)
    table = means.table([f"{dose:.10g}" for dose in doses], analysis.outline.spec.level)
    lacking = [f"{dose:g}" for dose in doses[~curve.support(doses)]]
    return Table(table, [finding("doses_unsupported", doses=lacking)] if lacking else [])


def _beyond(t: np.ndarray, doses: np.ndarray, expected: np.ndarray, weight: np.ndarray) -> float:
    """The share of rows whose new dose is outside those of the rows with about their expected dose."""
    count = int(np.clip(len(doses) // FEWEST_PEERS, 1, MOST_BINS))
    edges = np.quantile(expected, np.linspace(0, 1, count + 1)[1:-1])
    peers = pd.Series(t).groupby(edges.searchsorted(expected))
    return float(np.average((doses < peers.transform("min")) | (doses > peers.transform("max")), weights=weight))


def shift_name(name: str, add: float, multiply: float) -> str:
    if multiply != 1:
        name += f" * {multiply:.10g}"
    if add != 0 or multiply == 1:
        name += f" {'-' if add < 0 else '+'} {abs(add):.10g}"
    return name


@remembered
def shift(analysis: Analysis, add: float, multiply: float) -> Table:
    from deconfound.designs.dose.shift import shifted_means  # a saved result has no use for what trains models

    curve, outline = curve_of(analysis), analysis.outline
    analysis.require_interval("shift()")
    origin = analysis.origin("shift()")
    nuisance = origin.fit.nuisance
    rows = analysis.by_row("shift()").scores.rows
    if nuisance is None:
        raise DeconfoundError("shift() needs held-out models of the outcome. Use method='auto'.")
    doses = rows.t * multiply + add
    both = shifted_means(replace(origin.study, rows=rows), origin.fit, doses, analysis.n_jobs)
    names = ["as observed", shift_name(outline.treatment.name, add, multiply)]
    table = Means.of(both, control=0, binary=curve.binary).table(names, outline.spec.level)
    beyond = _beyond(rows.t, doses, nuisance.treatment.predictions()[:, 0], rows.weight)
    table.attrs["beyond"] = beyond
    findings = [finding("shift_beyond", share=beyond)]
    if beyond > TOLERATED:
        findings.append(finding("shift_extrapolates"))
    return Table(table, findings)
