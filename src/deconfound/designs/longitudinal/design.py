"""Strategies for a treatment that changes over time. In the outline, and so in every table, they are the arms."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Census, NotApplicable, Table
from deconfound.designs.arms.exposure import ByArm
from deconfound.designs.base import Design
from deconfound.designs.longitudinal import questions as checks
from deconfound.designs.longitudinal.account import LongitudinalAccount
from deconfound.designs.longitudinal.record import Record
from deconfound.diagnostics import subgroups
from deconfound.diagnostics.description import description
from deconfound.diagnostics.subgroups import Within
from deconfound.diagnostics.summaries import subgroups_of_few_levels
from deconfound.errors import DeconfoundError
from deconfound.fit import Estimator, Fit
from deconfound.inference.survival import Survival, curve_table
from deconfound.io.parsing import Column
from deconfound.report import baseline
from deconfound.study.spec import AMOUNTS, ARMS, CODES
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack


class Longitudinal(Design):
    subject = "strategies over time"
    entry_point = "longitudinal"
    roles: ClassVar = {"unit": CODES, "period": AMOUNTS, "eligible": ARMS}
    options = ("strategies", "step", "final")
    exposure_type = ByArm  # at time zero
    account_type = LongitudinalAccount
    questions = (
        *("table1", "table2", "survival", "subgroups", "subgroup_ratios", "scores"),
        *("adherence", "overlap", "balance", "natural_course"),
    )
    refusals: ClassVar = {
        "sensitivity": "sensitivity() bounds the bias at one treatment, and a strategy has one in every period.",
    }

    @classmethod
    def load(cls, data: Any, specs: list[Any], estimator: Estimator) -> list[Study]:
        from deconfound.designs.longitudinal.loading import load_cohort

        return [load_cohort(data, spec) for spec in specs]

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        from deconfound.designs.longitudinal.estimator import fit_strategies
        from deconfound.designs.longitudinal.loading import CohortStudy

        assert isinstance(study, CohortStudy)
        return fit_strategies(study, stack, n_jobs)

    @classmethod
    def census(cls, study: Study) -> Census:
        """Every unit counts, however long it was followed."""
        return replace(
            Census.of(study.roster, study.rows, np.zeros(len(study.rows.t), int)), observed=[len(study.rows.t)]
        )

    @property
    def record(self) -> Record:
        return self.answer.record["strategies"]

    @property
    def curves(self) -> Survival | None:
        """None if the outcome is read at the horizon."""
        return self.answer.record["survival"]

    @property
    def follow_up(self) -> pd.DataFrame:
        return self.answer.record["follow_up"]

    # The questions

    def survival(self, times: np.ndarray | None = None, *, adjusted: bool = True) -> Table:
        curves = self.curves
        strategies = self.outline.treatment
        if curves is None:
            raise NotApplicable("This outcome is read at the horizon, so it has no curve. See `effects`.")
        times = curves.times if times is None else times
        if not ((times >= 0) & (times <= curves.times[-1])).all():
            raise DeconfoundError(f"Times must lie between 0 and the horizon, {curves.times[-1]:.10g}.")
        values = curves.between(curves.adjusted if adjusted else curves.crude, times)
        # Without a step, units leave only when a period ends.
        at_risk = curves.known_at_risk(times if curves.gradual.any() else np.floor(times))
        return Table(curve_table(times, values, at_risk, strategies.levels, strategies.order))

    def adherence(self) -> Table:
        return checks.adherence(self.record)

    def overlap(self) -> Table:
        return self.adherence()

    def balance(self) -> Table:
        return checks.balance(self.record, self.outline)

    def natural_course(self) -> Table:
        return checks.natural_course(self.record, self.outline)

    def table1(self) -> Table:
        return Table(baseline.table1(checks.at_time_zero(self.analysis)))

    def table2(self) -> Table:
        assert self.answer.crude
        crude = [self.answer.crude, *([self.curves.crude_time] if self.curves else [])]
        tables = {
            name: pd.concat(each.measures(self.outline.treatment.levels, self.spec.level) for each in means)
            for name, means in {"crude": crude[: len(self.answer.means)], "adjusted": self.answer.means}.items()
        }
        return Table(pd.concat(tables, names=["analysis"]).reset_index(0).reset_index(drop=True))

    def subgroups(self, name: str, values: Column | None = None) -> Table:
        """By the values at each unit's time zero."""
        if values is None:
            return subgroups.by_name(self.analysis, name)
        return subgroups.by_values(self.analysis, name, values)

    def subgroup_contrasts(self, codes: np.ndarray, *, ratios: bool) -> Iterator[Within]:
        return checks.within_subgroups(self.analysis, codes, ratios=ratios)

    def scores(self) -> Table:
        return checks.scores(self.analysis)

    def saved_questions(self) -> Iterable[Callable[[Analysis], object]]:
        return (lambda analysis: description(checks.at_time_zero(analysis)), subgroups_of_few_levels)
