"""In which arms a row has peers, for the study's rows and for new ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfound.analysis import Analysis, Table, remembered
from deconfound.diagnostics.row_models import RowModel, row_model
from deconfound.formulas import for_each_row
from deconfound.inference.peers import short_of_peers
from deconfound.learners import blend
from deconfound.records import saved_as_formula
from deconfound.study.mapping import over_rows
from deconfound.study.matrix import Matrix

NEAR = 4  # a row whose held-out chance is this many times the least is not asked about again
EXPECTED = 12  # rows of an arm. Where it has none of that many, chance (e^-12) is no reason, even among 1,000 columns


@saved_as_formula("__call__")
@dataclass(frozen=True)
class PeerModel:
    treatment: Any  # an ensemble
    calibration: np.ndarray
    least: np.ndarray  # by arm: at this chance and below, the arm has next to nobody
    edges: list[tuple[int, int, int, float]]  # arm, column, side and value: beyond it, the arm has nobody at all

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(row, arm): has it peers there?"""
        return self.inside(x) & (blend.calibrated(self.treatment.predict(x), self.calibration) > self.least)

    def inside(self, x: np.ndarray) -> np.ndarray:
        inside = for_each_row(x, np.ones(len(self.least), bool))
        for arm, column, side, value in self.edges:
            other_arms = np.arange(len(self.least)) != arm
            inside = inside & (other_arms | (side * x[:, [column]] <= value))
        return inside


def peers_of(analysis: Analysis) -> RowModel:
    """It has no `PeerModel` if every row has peers in every arm, or if there is no telling."""
    return row_model(peers, analysis)


def _edges(design: Matrix, t: np.ndarray, arms: int) -> list[tuple[int, int, int, float]]:
    """Where one column rules an arm out, as a criterion for eligibility does. A model's chances only near 0 there."""
    ends = np.full((arms, 2, design.shape[1]), -np.inf, np.float32)
    for rows, x in design.blocks():
        for arm in np.unique(t[rows]):
            own = x[t[rows] == arm]
            ends[arm] = np.maximum(ends[arm], [-own.min(0), own.max(0)])
    beyond, nearest = np.zeros(ends.shape), np.full(ends.shape, np.inf)
    for _, x in design.blocks():
        for arm, k in np.ndindex(arms, 2):
            values = x if k else -x
            outside = values > ends[arm, k]
            beyond[arm, k] += outside.sum(0)
            nearest[arm, k] = np.minimum(nearest[arm, k], values.min(0, where=outside, initial=np.inf))
    beyond[:, :, list(design.encoding.coded)] = 0
    found = np.argwhere(beyond * (np.bincount(t) / len(t))[:, None, None] >= EXPECTED).tolist()
    middle = (ends + nearest) / 2  # which is no row's own value
    return [(arm, j, 2 * k - 1, round(float(middle[arm, k, j]), 4)) for arm, k, j in found]


@remembered
def peers(analysis: Analysis) -> Table:
    origin = analysis.origin("Finding peers")
    rows, nuisance, treatment = origin.study.rows, origin.fit.nuisance, analysis.outline.treatment
    if nuisance is None or "policy" not in analysis.design.questions or rows.chance is not None:
        return RowModel()
    raw = nuisance.treatment.predictions()
    calibration = blend.calibration(raw, rows.t.astype(int), rows.weight)
    chances = blend.calibrated(raw, calibration).clip(1e-9)
    short = short_of_peers(rows, chances, "ate", treatment.chosen) > 0
    design = origin.study.matrix
    edges = _edges(design, rows.t.astype(int), len(treatment.levels))
    if not (short.any() or edges):
        return RowModel()
    model = PeerModel(nuisance.treatment.ensemble(), calibration, np.where(short, chances, -1).max(0), edges)
    own = np.concatenate([model.inside(x) for _, x in design.blocks()])
    near = (own & (chances <= NEAR * model.least)).any(1)
    for _, index, values in over_rows("Finding peers", design, [(model, near)], [], analysis.n_jobs):
        own[index] = values
    return RowModel(model=model, own=own)
