"""What a method hands back, whichever method it is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from deconfound.estimators.aipw.correction import ArmScores
from deconfound.estimators.dose.correction import Curve, DoseScores
from deconfound.estimators.matching.matched import Matched
from deconfound.inference.effects import ArmMeans
from deconfound.nuisance.crossfit import Fitted, over_rows
from deconfound.table.design import Design


class Predictor(Protocol):
    def effects(self, x: np.ndarray) -> np.ndarray:
        """A column for each arm but the control, or one for the slope of a dose."""

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Fit:
    scores: ArmScores | DoseScores | Matched
    answer: ArmMeans | Curve
    predictor: Predictor
    effects: np.ndarray  # (row, contrast)
    held_out_effects: np.ndarray | None = None  # unshrunk, from models that never saw the row
    folds: np.ndarray | None = None  # (repeat, row)
    learners: pd.DataFrame | None = None
    egm: Fitted | None = None  # one fold's CausalEGM, to be looked into
    notes: list[str] = field(default_factory=list)  # warnings that only the method can know of
    probe: Any = None  # the fitted models, to be asked what each covariate does


def for_all_rows(
    stage: str, design: Design, function: Callable[..., np.ndarray], width: int, n_jobs: int | None, *extras: np.ndarray
) -> np.ndarray:
    out = np.empty((design.shape[0], width))
    halves = 2 if len(design.parts) == 1 and design.parts[0].held is not None and len(out) > 2000 else 1
    jobs = [(function, np.arange(len(out)) * halves // max(len(out), 1) == half) for half in range(halves)]
    for _, index, values in over_rows(stage, design, jobs, extras, n_jobs):
        out[index] = values.reshape(len(index), width)
    return out
