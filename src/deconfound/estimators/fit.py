"""What an estimator is, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from deconfound.findings import Finding
from deconfound.inference.curves import Curve
from deconfound.inference.effects import Means
from deconfound.inference.scores import Scores
from deconfound.inference.survival import Survival
from deconfound.records import saved_as
from deconfound.table.study import Study
from deconfound.table.survival import unsupported

if TYPE_CHECKING:  # a saved result has no use for what trains models
    from deconfound.nuisance.fitting import Nuisance
    from deconfound.nuisance.models import Fitted
    from deconfound.nuisance.swaps import Probe


class Predictor(Protocol):
    """Answers questions about new rows, from their encoded covariates."""

    def effects(self, x: np.ndarray) -> np.ndarray:
        """The CATE: a column for each arm but the control, or one for the slope of a dose."""

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray: ...


class Matches(Protocol):
    def pairs(self) -> pd.DataFrame: ...

    def unmatched(self) -> np.ndarray: ...


@saved_as("answer")
@dataclass(frozen=True)
class Answer:
    """The estimates, which hold no row's data."""

    means: list[Means]  # the headline's first
    crude: Means  # the headline's with no adjustment
    steps: list[Finding]  # what was done, in order, for the methods paragraph
    findings: list[Finding] = field(default_factory=list)  # warnings that only the estimator can know of
    curve: Curve | None = None
    learners: pd.DataFrame | None = None
    follow_up: pd.DataFrame | None = None  # by arm: rows, events, competing, censored, completed and person_time
    survival: Survival | None = None


@dataclass(frozen=True)
class Fit:
    answer: Answer
    scores: Scores
    predictor: Predictor
    effects: np.ndarray  # (row, contrast)
    matches: Matches | None = None
    nuisance: "Nuisance | None" = None  # if it was cross-fitted
    egm: "Fitted | None" = None  # one fold's CausalEGM, to be looked into
    probe: "Callable[[], Probe | None]" = lambda: None  # models to ask what each covariate does
    fold_effects: Callable[[int, np.ndarray], np.ndarray] | None = None  # `predictor.effects` by one fold's models


def _uncensored(study: Study, n_jobs: int | None) -> Study:
    if study.outline.spec.time:
        raise unsupported("This method")
    return study


@dataclass(frozen=True)
class Estimator:
    kind: str  # in a word or two, for the summary
    fit: Callable[[Study, int | None], Fit]  # of a study and `n_jobs`
    fewest_in_arm: int = 10  # to cross-fit on
    exact: tuple[str, ...] | None = (
        None  # columns to match exactly. Unless None, the outcome may not shape the encoding
    )
    population: Callable[[Study, int | None], Study] = _uncensored  # the rows as the estimator takes them
