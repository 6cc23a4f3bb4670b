"""A study once it has been estimated: what a result holds, and what diagnostics and the report read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self

import numpy as np
import pandas as pd

from deconfound.errors import DeconfoundError
from deconfound.findings import Finding
from deconfound.fit import Answer, ByRow, Estimator, Fit, Predictor
from deconfound.inference.estimates import Estimate
from deconfound.inference.spanning import has_intervals, spanned, weaker
from deconfound.records import saved_as
from deconfound.registry import design_for
from deconfound.study.rows import Rows
from deconfound.study.study import Outline, Roster, Study

if TYPE_CHECKING:
    from deconfound.designs.account import Account
    from deconfound.designs.base import Design
    from deconfound.diagnostics.exposure import Exposure

P = ParamSpec("P")
ASKED_ONCE = {"refute", "table2"}  # a check of the first analysis alone; a table that spans its adjusted lines itself


class NotApplicable(DeconfoundError):
    """The question has no meaning for this result, so its report leaves it out."""


@saved_as("table")
@dataclass(frozen=True)
class Table:
    """The answer to a question, and what it shows."""

    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    findings: list[Finding] = field(default_factory=list)


@saved_as("census")
@dataclass(frozen=True)
class Census:
    """How many rows there were."""

    read: int
    analysed: int
    observed: list[int]  # those with an outcome, in each arm; a dose has one count
    clusters: list[int]  # in each clustering

    @classmethod
    def of(cls, roster: Roster, rows: Rows, arm: np.ndarray) -> Self:
        observed = np.bincount(arm[rows.observed]).tolist()
        clusters = [int(each.max()) + 1 for each in (rows.cluster, rows.crossing) if each is not None]
        return cls(len(roster.included), len(rows.t), observed, clusters)


@saved_as("provenance")
@dataclass(frozen=True)
class Provenance:
    method: str  # as it would be passed: a name, or an object's repr
    kind: str  # of the estimator
    file: str | None  # the name of the data file, without its folder
    versions: dict[str, str]


@dataclass(frozen=True)
class Origin:
    """The data and the estimator, which an analysis has only in the process that made it."""

    study: Study
    estimator: Estimator
    fit: Fit
    path: Path | None
    as_read: Study | None = None  # if `study` had its blank covariates filled in

    @property
    def described(self) -> Study:
        """The study that Table 1 and its like describe."""
        return self.as_read or self.study


@saved_as("analysis")
@dataclass(frozen=True)
class Analysis:
    outline: Outline
    census: Census
    provenance: Provenance
    answer: Answer
    model: Predictor | None  # None if it is made of rows, and was saved without them
    rows: ByRow | None  # None if saved without them, or if the design has no `Scores`
    tables: dict[str, Table] = field(default_factory=dict)  # the questions answered so far
    alternative: "Analysis | None" = None  # under the other reason for blank confounders; intervals span both
    # Not saved:
    source: Origin | None = None
    n_jobs: int | None = None

    @classmethod
    def of(cls, origin: Origin, provenance: Provenance, n_jobs: int | None) -> Self:
        study, fit = origin.study, origin.fit
        design = design_of(study.outline, provenance.kind)
        return cls(
            outline=study.outline,
            census=design.census(study),
            provenance=provenance,
            answer=fit.answer,
            model=fit.predictor,
            rows=fit.by_row,
            source=origin,
            n_jobs=n_jobs,
        )

    @property
    def design(self) -> "Design":
        return design_of(self.outline, self.provenance.kind)(self)

    @property
    def exposure(self) -> "Exposure":
        return self.design.exposure_type(self.outline)

    @property
    def account(self) -> "Account":
        return self.design.account_type(self.design)

    def ask(self, question: str, *arguments: Any, **options: Any) -> Table:
        """Put one of the design's questions. Every table that a user or the report gets comes this way."""
        self.design.require(question)
        if question in ASKED_ONCE:
            return getattr(self.design, question)(*arguments, **options)
        return self.answered(lambda analysis: getattr(analysis.design, question)(*arguments, **options))

    def answered(self, question: "Callable[[Analysis], Table]") -> Table:
        """With intervals that span the alternative analysis's, if there is one."""
        first = question(self)
        if self.alternative is None or not has_intervals(first.frame):
            return first
        second = question(self.alternative)
        return Table(spanned(first.frame, second.frame), weaker(first.findings, second.findings))

    def table(self, question: str, *arguments: Any, **options: Any) -> pd.DataFrame:
        return self.ask(question, *arguments, **options).frame

    def by_row(self, question: str) -> ByRow:
        if self.rows is None:
            raise _needs_rows(question)
        return self.rows

    def predictor(self) -> Predictor:
        self.design.require("predict")
        if self.model is None:
            raise _needs_rows("Scoring new rows by this method")
        return self.model

    def origin(self, question: str) -> Origin:
        if self.source is None:
            raise NotApplicable(
                f"{question} needs the data, which a saved result does not hold. Ask before saving, or estimate again."
            )
        return self.source

    @property
    def n_used(self) -> int:
        return sum(self.census.observed)

    @property
    def estimates(self) -> dict[int, Estimate]:
        """The headline's contrasts, by arm."""
        return self.design.estimates()

    @property
    def contrasts(self) -> dict[int, str]:
        """The name of each arm's contrast with the control, in the order shown. A dose's slope is arm 1."""
        return self.design.contrasts()

    @property
    def has_interval(self) -> bool:
        return not any(np.isnan(each.std_error) for each in self.estimates.values())

    def require_interval(self, question: str) -> None:
        if not self.has_interval:
            raise NotApplicable(f"{question} needs a standard error, which this method lacks. Use method='auto'.")

    def effects(self) -> pd.DataFrame:
        return self.table("effects")


def design_of(outline: Outline, kind: str = "") -> "type[Design]":
    """`kind` is the estimator's."""
    return design_for(outline.spec.arguments(), kind=kind, dose=not outline.treatment.levels)


def _needs_rows(question: str) -> NotApplicable:
    return NotApplicable(f"{question} needs values row by row, which a result holds after save(path, rows=True).")


def remembered(question: Callable[Concatenate[Analysis, P], Table]) -> Callable[Concatenate[Analysis, P], Table]:
    """Compute a table when it is first asked for, and keep it, also when saved. Its key is the function's name and
    the arguments, which must be plain text or numbers."""

    @wraps(question)
    def ask(analysis: Analysis, /, *args: P.args, **kwargs: P.kwargs) -> Table:
        key = ": ".join(map(str, (question.__name__, *args, *kwargs.values())))
        if key not in analysis.tables:
            analysis.tables[key] = question(analysis, *args, **kwargs)
        return analysis.tables[key]

    return ask
