"""What an estimator is, and what it hands back."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
import pandas as pd

from deconfound.errors import DeconfoundError
from deconfound.findings import Finding
from deconfound.inference.effects import Means
from deconfound.inference.estimates import Estimates
from deconfound.inference.scores import ArmScores, Scores
from deconfound.records import saved_as
from deconfound.study.rows import Rows
from deconfound.study.study import Roster, Study

if TYPE_CHECKING:  # a saved result has no use for what trains models
    from deconfound.nuisance.fitting import Nuisance
    from deconfound.nuisance.models import Fitted
    from deconfound.nuisance.swaps import Probe


BALANCING = "balancing_weight"  # the column of `ByRow` whose weights make each arm stand for the population

# What a study may have that an estimator may not handle: how to tell, and what to call it.
FEATURES: dict[str, tuple[Callable[[Study], object], str]] = {
    "dose": (lambda study: not study.outline.treatment.levels, "a dose, and {treatment!r} is continuous"),
    "arms": (lambda study: len(study.outline.treatment.levels) > 2, "more than two arms, as {treatment!r} has"),
    "experiment": (lambda study: study.rows.chance is not None, "a known propensity"),
    "weights": (lambda study: study.outline.spec.weights, "sampling weights"),
    "strata": (lambda study: study.outline.spec.strata, "a survey's strata"),
    "groups": (lambda study: study.rows.groups is not None, "covariates whose levels are groups"),
    "clusters": (
        lambda study: study.outline.spec.cluster or (study.rows.cluster is not None and study.rows.groups is None),
        "clusters",
    ),
    "missing outcomes": (lambda study: not study.rows.observed.all(), "missing outcomes"),
    "att": (lambda study: study.outline.spec.estimand in ("att", "atc"), "estimand={estimand!r}"),
    "overlap": (lambda study: study.outline.spec.estimand == "overlap", "estimand='overlap'"),
}


class Predictor(Protocol):
    """Answers questions about new rows, from their encoded covariates."""

    def effects(self, x: np.ndarray) -> np.ndarray:
        """The CATE: a column for each arm but the control, or one for the slope of a dose."""

    def predict(self, x: np.ndarray, t: np.ndarray) -> np.ndarray: ...


@saved_as("answer")
@dataclass(frozen=True)
class Answer:
    """The estimates, which hold no row's data."""

    means: list[Means]  # by arm, the headline's first; none if the design has no arms' means
    crude: Means | None  # the headline's with no adjustment
    steps: list[Finding]  # what was done, in order, for the methods paragraph
    findings: list[Finding] = field(default_factory=list)  # warnings that only the estimator can know of
    learners: pd.DataFrame | None = None
    record: dict[str, Any] = field(default_factory=dict)  # the design's own, which nothing else reads


@saved_as("by row")
@dataclass(frozen=True)
class ByRow:
    """What a result knows of each analysed row. It is saved only when that is asked for."""

    roster: Roster
    scores: Scores
    influence: np.ndarray  # (row, contrast): on the headline, before the rows' weights, and with a mean near 0
    columns: dict[str, np.ndarray]  # what else `Result.scores` shows. A matrix is (row, arm)
    effects: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # (row, contrast): the CATE, by all folds
    cate: np.ndarray | None = None  # the same, unshrunk and held out; NaN for a row that was not asked about
    record: Any = None  # the design's own
    as_read: Rows | None = None  # if the scores' rows had outcomes set aside, for their blank covariates

    @classmethod
    def of(cls, study: Study, scores: Scores, headline: Estimates, columns: dict[str, np.ndarray]) -> Self:
        weight = scores.rows.weight
        return cls(study.roster, scores, headline.influence * (weight.sum() / weight)[:, None], columns)

    @property
    def arm_scores(self) -> ArmScores:
        """For a question that only designs with arms answer."""
        assert isinstance(self.scores, ArmScores)
        return self.scores

    @property
    def described(self) -> Rows:
        """The rows that counts and crude figures describe."""
        return self.as_read or self.scores.rows


def _no_probe() -> None:
    return None


def _every_row(study: Study, n_jobs: int | None) -> Study:
    return study


@dataclass(frozen=True)
class Fit:
    answer: Answer
    by_row: ByRow | None = None
    predictor: Predictor | None = None
    nuisance: "Nuisance | None" = None  # if it was cross-fitted
    egm: "Fitted | None" = None  # one fold's CausalEGM, to be looked into
    probe: "Callable[[], Probe | None]" = _no_probe  # models to ask what each covariate does
    fold_effects: Callable[[int, np.ndarray], np.ndarray] | None = None  # `predictor.effects` by one fold's models
    headline: Estimates | None = None  # with each unit's influence, for several outcomes, if there is no `by_row`
    predictions: Any = None  # the design's own held-out ones, for later questions. They are never saved

    @property
    def rows(self) -> ByRow:
        """For the designs that have `Scores`."""
        assert self.by_row
        return self.by_row

    def showing(self, **columns: np.ndarray) -> Self:
        """With further columns for `Result.scores`."""
        return replace(self, by_row=replace(self.rows, columns=self.rows.columns | columns))


@dataclass(frozen=True)
class Estimator:
    """Any design that is not among those that it `handles` is refused before it is called."""

    kind: str  # in a word or two, for the summary
    fit: Callable[[Study, int | None], Fit]  # of a study and `n_jobs`
    handles: Collection[str] = ()  # of `FEATURES`. With none, it takes the ATE of two arms in independent rows
    fewest_in_arm: int = 10  # to cross-fit on
    # Columns to match exactly. Unless None, the outcome may not shape the encoding.
    exact: tuple[str, ...] | None = None
    rows_taken: Callable[[Study, int | None], Study] = _every_row
    quick_fit: Callable[[Study, int | None], Fit] | None = None  # a cheaper form of `fit`, for checks that refit

    def check(self, study: Study) -> None:
        for name, (present, words) in FEATURES.items():
            if name not in self.handles and present(study):
                what = words.format(treatment=study.outline.treatment.name, estimand=study.outline.spec.estimand)
                raise DeconfoundError(f"{self.kind.capitalize()} cannot handle {what}. Use method='auto'.")
