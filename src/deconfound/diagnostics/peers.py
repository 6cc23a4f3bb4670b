"""In which arms a row has peers, for the study's rows and for new ones."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from deconfound.analysis import Analysis, Table, remembered
from deconfound.inference.peers import short_of_peers
from deconfound.learners import blend
from deconfound.records import saved_as
from deconfound.table.mapping import over_rows

NEAR = 4  # a row whose held-out chance is this many times the least is not asked about again


@saved_as("row values")
@dataclass(frozen=True)
class RowValues:
    values: np.ndarray


@saved_as("peer model")
@dataclass(frozen=True)
class PeerModel:
    treatment: Any  # an ensemble
    calibration: np.ndarray
    least: np.ndarray  # by arm: at this chance and below, the arm has next to nobody

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(row, arm): has it peers there?"""
        return blend.calibrated(self.treatment.predict(x), self.calibration) > self.least


@saved_as("peers")
@dataclass(frozen=True)
class Peers(Table):
    model: PeerModel | None = None  # None if every row has peers in every arm, or if there is no telling
    own: RowValues | None = None  # its answers for the analysed rows


def peers_of(analysis: Analysis) -> Peers:
    known = analysis.source is not None or "peers" in analysis.tables
    return cast(Peers, peers(analysis)) if known else Peers()


@remembered
def peers(analysis: Analysis) -> Table:
    origin = analysis.origin("Finding peers")
    rows, nuisance, treatment = origin.study.rows, origin.fit.nuisance, analysis.outline.treatment
    if nuisance is None or not treatment.levels or rows.chance is not None:
        return Peers()
    raw = nuisance.treatment.predictions()
    calibration = blend.calibration(raw, rows.t.astype(int), rows.weight)
    chances = blend.calibrated(raw, calibration).clip(1e-9)
    short = short_of_peers(rows, chances, "ate", treatment.chosen) > 0
    if not short.any():
        return Peers()
    model = PeerModel(nuisance.treatment.ensemble(), calibration, np.where(short, chances, -1).max(0))
    own, near = np.ones(chances.shape, bool), (chances <= NEAR * model.least).any(1)
    for _, index, values in over_rows("Finding peers", origin.study.design, [(model, near)], [], analysis.n_jobs):
        own[index] = values
    return Peers(model=model, own=RowValues(own))
