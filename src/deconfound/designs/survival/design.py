"""A time to an event, under a treatment with arms or a dose."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from deconfound.analysis import Table
from deconfound.designs.arms.design import Arms
from deconfound.designs.base import Drawing
from deconfound.designs.cross_section import CrossSection
from deconfound.designs.dose.design import Dose
from deconfound.designs.survival import presentation
from deconfound.designs.survival.follow_up import at_risk, crude_sizes
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.fit import Answer, Fit
from deconfound.inference.aalen_johansen import AalenJohansen
from deconfound.inference.effects import Means
from deconfound.inference.estimates import Estimates
from deconfound.inference.survival import Survival, curve_table, risk_curves
from deconfound.report import parts
from deconfound.report.blocks import Block
from deconfound.report.names import event_name, event_of, time_unit_of, treatment_of
from deconfound.report.numbers import figures_of, with_interval
from deconfound.study.rows import Rows
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack


class FollowUp(CrossSection):
    """What censoring adds to either kind of treatment."""

    subject = "a survival study"
    needs_stack = True
    has_plain_regression = False

    @classmethod
    def for_negative_control(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """It is an ordinary outcome, with no follow-up."""
        untimed = {"time": None, "horizon": None, "event": None, "censored": (), "competing": ()}
        return super().for_negative_control(arguments) | untimed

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

    def assumptions(self) -> list[str]:
        censoring = (
            "Censoring depends only on the covariates and the treatment, and every kind of row could have been "
            "followed to the horizon."
        )
        return [*super().assumptions(), censoring]

    def what_happened(self) -> list[str]:
        total = self.follow_up.sum(numeric_only=True).astype(int)
        competing = f"{total['competing']:,} had a competing event, " if total["competing"] else ""
        endings = (
            f"By the horizon, {total['events']:,} had the event, {competing}{total['censored']:,} were censored, and "
            f"{total['completed']:,} were still followed without one."
        )
        return [*super().what_happened(), endings]

    def details(self) -> dict[str, Any]:
        return super().details() | {"follow_up": self.follow_up}

    def stages(self, *, events: bool) -> dict[str, np.ndarray]:
        by_number = self.follow_up.iloc[np.argsort(self.outline.treatment.order or [0])]
        endings = {words: by_number[name].to_numpy() for name, words in presentation.ENDINGS.items()}
        return super().stages(events=False) | {words: counts for words, counts in endings.items() if counts.any()}

    def table2_notes(self) -> list[str]:
        return ["Crude: with no covariates, allowing for censoring."]


class DoseSurvival(FollowUp, Dose):
    refusals: ClassVar = {
        "survival": "A dose has no arms to follow over time. curve() gives the risk at the horizon at each dose."
    }

    def results(self) -> list[Block]:
        return [*super().results(), *presentation.follow_up_table(self.analysis)]


class ArmsSurvival(FollowUp, Arms):
    main_figure = "survival"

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

    def sentences(self, arm: int, line: dict[Any, Any]) -> list[str]:
        lines = {each["contrast"]: each for each in self.analysis.effects().to_dict("records")}
        contrast = self.contrasts()[arm]
        quantity = self.answer.means[1].quantity
        value, low, high = figures_of(lines[f"{quantity} difference: {contrast}"])
        change = f"{value} {time_unit_of(self.outline)}".rstrip()
        what = "lost to" if quantity == "time lost" else "free of"
        sentences = super().sentences(arm, line)
        sentences.append(f"The mean time {what} the event until then changes by {change} ({low} to {high}).")
        if ratio := lines.get(f"hazard ratio: {contrast}"):
            sentences.append(f"The marginal hazard ratio is {with_interval(ratio, 'ratio')}.")
        if competing := lines.get(f"competing risk difference: {contrast}"):
            value, low, high = figures_of(competing, "points")
            sentences.append(f"The risk of a competing event changes by {value} points ({low} to {high}).")
        return sentences

    def measure_format(self, measure: str) -> tuple[str, str, float]:
        if measure in ("incidence rate", "incidence rate difference"):
            return "", *presentation.rate_unit(self.outline)
        return super().measure_format(measure)

    def details(self) -> dict[str, Any]:
        return super().details() | {"survival": self.analysis.table("survival")}

    def main_picture(self) -> Block:
        title = f"The risk of {event_name(self.outline)} over time, by {treatment_of(self.outline)}"
        note = f"Adjusted risks are {self.population()}. Numbers at risk are unweighted."
        return parts.picture(self.analysis, "survival", title, note=note)

    def table2_notes(self) -> list[str]:
        notes = [f"Events and risks are of {event_of(self.outline)}, and times are up to then."]
        if "adjusted" in self.answer.record:
            notes.append(
                "A crude incidence rate is events over the time observed; an adjusted one is what that would be with "
                "no censoring. The hazard ratio summarises the whole curves, and is an average if they are not "
                "proportional."
            )
        return [*super().table2_notes(), *notes]

    def results(self) -> list[Block]:
        curves = [presentation.survival_table(self.analysis, adjusted=each) for each in (True, False)]
        own = parts.cautioned(self.analysis, [parts.forest(self.analysis), *curves])
        return [*super().results(), *own, *presentation.follow_up_table(self.analysis)]

    def figures(self) -> dict[str, Drawing]:
        from deconfound.designs.survival.figures import plot

        return super().figures() | {"survival": plot}
