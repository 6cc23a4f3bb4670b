"""A time to an event, under a treatment with arms or a dose."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from deconfound.analysis import Table
from deconfound.designs.arms.design import Arms
from deconfound.designs.cross_section import CrossSection
from deconfound.designs.dose.design import Dose
from deconfound.designs.survival import presentation
from deconfound.designs.survival.account import ArmsSurvivalAccount, DoseSurvivalAccount
from deconfound.designs.survival.follow_up import at_risk, crude_sizes
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.fit import Answer, Estimator, Fit
from deconfound.inference.aalen_johansen import AalenJohansen
from deconfound.inference.effects import Means
from deconfound.inference.estimates import Estimates
from deconfound.inference.survival import Survival, curve_table, risk_curves
from deconfound.study.rows import Rows
from deconfound.study.spec import Spec
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack


class FollowUp(CrossSection):
    """What censoring adds to either kind of treatment."""

    subject = "a survival study"
    needs_stack = True
    refusals: ClassVar[Mapping[str, str]] = {"regression": "A plain regression cannot allow for censoring."}

    @classmethod
    def for_negative_control(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """It is an ordinary outcome, with no follow-up."""
        untimed = {"time": None, "horizon": None, "event": None, "censored": (), "competing": ()}
        return super().for_negative_control(arguments) | untimed

    @classmethod
    def load(cls, data: Any, specs: list[Spec], estimator: Estimator) -> list[Study]:
        if sum(spec.time is not None for spec in specs) > 1:
            raise DeconfoundError("A survival study has one outcome. Estimate each on its own.")
        return super().load(data, specs, estimator)

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        from deconfound.designs.survival.estimator import fit_survival

        return fit_survival(study, stack, n_jobs)

    @property
    def follow_up(self) -> pd.DataFrame:
        """By arm: rows, events, competing, censored, completed and person_time."""
        return self.answer.record["follow_up"]

    def described_as(self, other: Answer) -> Answer:
        answer = super().described_as(other)
        return replace(answer, record=answer.record | {"follow_up": other.record["follow_up"]})

    def overlap(self) -> Table:
        totals = {name: int(self.follow_up[name].sum()) for name in ("completed", "censored", "rows")}
        table = super().overlap()
        return Table(table.frame, [*table.findings, finding("followed", **totals)])


class DoseSurvival(FollowUp, Dose):
    refusals: ClassVar = {
        "survival": "A dose has no arms to follow over time. curve() gives the risk at the horizon at each dose."
    }
    account_type = DoseSurvivalAccount


class ArmsSurvival(FollowUp, Arms):
    questions = ("survival",)
    account_type = ArmsSurvivalAccount

    @property
    def curves(self) -> Survival:
        return self.answer.record["survival"]

    def described_as(self, other: Answer) -> Answer:
        answer = super().described_as(other)
        survival = replace(other.record["survival"], adjusted=self.curves.adjusted)
        return replace(answer, record=answer.record | {"survival": survival, "crude": other.record["crude"]})

    def overlap(self) -> Table:
        table = super().overlap()
        endings = {name: self.follow_up[name] for name in ("events", "censored", "completed")}
        return Table(table.frame.assign(**endings), table.findings)

    def crude_means(self) -> list[Means]:
        return [*super().crude_means(), self.curves.crude_time]

    def _further(self, analysis: str) -> list[pd.DataFrame]:
        """The "crude" or "adjusted" lines of the competing risk, the incidence rates and the hazard ratio."""
        found = self.answer.record.get(analysis, [])
        return [presentation.further_lines(means, self.outline.treatment.levels, self.spec.level) for means in found]

    def effects(self) -> Table:
        further = (lines.drop(columns=["measure", "arm"]) for lines in self._further("adjusted"))
        return Table(pd.concat([super().effects().frame, *further], ignore_index=True))

    def table2(self) -> Table:
        table = super().table2().frame
        blocks = []
        for analysis, own in table.groupby("analysis", sort=False):
            blocks += [own, *(lines.assign(analysis=analysis) for lines in self._further(str(analysis)))]
        return Table(pd.concat(blocks, ignore_index=True))

    def survival(self, times: np.ndarray | None = None, *, adjusted: bool = True) -> Table:
        curves = self.curves
        treatment = self.outline.treatment
        times = curves.times if times is None else times
        if not ((times >= 0) & (times <= curves.times[-1])).all():
            raise DeconfoundError(f"Times must lie between 0 and the horizon, {curves.times[-1]:.10g}.")
        values = curves.between(curves.adjusted if adjusted else curves.crude, times)
        counts = curves.known_at_risk(times)
        if self.analysis.rows and not np.isin(times, curves.times).all():  # the rows tell what lies between
            rows = self.analysis.rows.described
            counts = at_risk(times, rows, len(treatment.levels))
            if not adjusted:
                values = self._crude_at(times, rows)
        return Table(curve_table(times, values, counts, treatment.levels, treatment.order))

    def _crude_at(self, times: np.ndarray, rows: Rows) -> np.ndarray:
        arms = len(self.outline.treatment.levels)
        every = np.union1d(self.curves.times, times)
        risks = Estimates.stack_lean(map(AalenJohansen(rows, arms).risk, every))
        return risk_curves(risks, crude_sizes(every, rows, arms), self.spec.level)[:, every.searchsorted(times)]
