"""Strategies for a treatment that changes over time. In the outline, and so in every table, they are the arms."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Census, Table
from deconfound.designs.base import Design, Drawing
from deconfound.designs.longitudinal import presentation, questions
from deconfound.designs.longitudinal.record import Record
from deconfound.diagnostics import subgroups
from deconfound.diagnostics.description import description
from deconfound.diagnostics.subgroups import Within
from deconfound.diagnostics.summaries import subgroups_of_few_levels
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.fit import Estimator, Fit
from deconfound.inference.survival import Survival, curve_table
from deconfound.io.parsing import Column
from deconfound.report import baseline, methods, parts, study
from deconfound.report.blocks import Block, Part
from deconfound.report.headline import crude_figure, effect_sentence
from deconfound.report.names import outcome_of, treatment_of
from deconfound.report.phrases import series
from deconfound.study.spec import AMOUNTS, ARMS, CODES
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack


class Longitudinal(Design):
    subject = "strategies over time"
    entry_point = "longitudinal"
    noun = "unit"
    roles: ClassVar = {"unit": CODES, "period": AMOUNTS, "eligible": ARMS}
    options = ("strategies", "step", "final")
    refusals: ClassVar = {
        "sensitivity": "sensitivity() bounds the bias at one treatment, and a strategy has one in every period.",
        "survival": "This outcome is read at the horizon, so it has no curve. See `effects`.",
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
        return replace(Census.of(study.roster, study.rows, arms=False), observed=[len(study.rows.t)])

    def __init__(self, analysis: Analysis) -> None:
        super().__init__(analysis)
        self.main_figure = "survival" if self.curves else "effects"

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
            raise self.refusal("survival")
        times = curves.times if times is None else times
        if not ((times >= 0) & (times <= curves.times[-1])).all():
            raise DeconfoundError(f"Times must lie between 0 and the horizon, {curves.times[-1]:.10g}.")
        values = curves.between(curves.adjusted if adjusted else curves.crude, times)
        # Without a step, units leave only when a period ends.
        at_risk = curves.known_at_risk(times if curves.gradual.any() else np.floor(times))
        return Table(curve_table(times, values, at_risk, strategies.levels, strategies.order))

    def adherence(self) -> Table:
        return questions.adherence(self.record)

    def overlap(self) -> Table:
        return self.adherence()

    def balance(self) -> Table:
        return questions.balance(self.record, self.outline)

    def natural_course(self) -> Table:
        return questions.natural_course(self.record, self.outline)

    def table1(self) -> Table:
        return Table(baseline.table1(questions.at_time_zero(self.analysis)))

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
        return questions.within_subgroups(self.analysis, codes, ratios=ratios)

    def subgroup_counts(self, codes: np.ndarray, arm: int) -> dict[str, np.ndarray]:
        return {}

    def scores(self) -> Table:
        return questions.scores(self.analysis)

    def saved_questions(self) -> Iterable[Callable[[Analysis], object]]:
        return (lambda analysis: description(questions.at_time_zero(analysis)), subgroups_of_few_levels)

    # The words

    def kind_of_study(self) -> str:
        return "emulated trial of strategies"

    def cause(self) -> str:
        return f"strategies for {treatment_of(self.outline)}"

    def population(self) -> str:
        return "had all units followed one strategy rather than the other"

    def headline(self) -> list[str]:
        names = self.outline.treatment.levels
        lines = self.analysis.effects().to_dict("records")
        reference = names[self.outline.treatment.chosen]
        headlines = []
        for arm, line in zip(self.contrasts(), lines, strict=False):
            sentences = [effect_sentence(self.analysis, f"The strategy “{names[arm]}”, against “{reference}”,", line)]
            if line["ci_low"] <= 0 <= line["ci_high"]:
                sentences.append("That interval includes zero, so the data are compatible with no average effect.")
            if self.outline.outcome.levels:
                risks = [100 * self.answer.means[0].values[k] for k in (arm, self.outline.treatment.chosen)]
                sentences.append(f"The risks would be {risks[0]:.1f}% and {risks[1]:.1f}%.")
            crude = crude_figure(self.analysis, arm, line)
            headlines.append(" ".join([*sentences, f"Among their followers, unadjusted, the figure is {crude}."]))
        return headlines

    def proviso(self) -> str:
        return (
            "This is a causal effect only if, in every period, the recorded history holds every common cause of the "
            "outcome and of being treated or dropping out."
        )

    def concerns(self) -> list[Table]:
        return [self.balance(), Table(findings=self._waiting())]

    def _waiting(self) -> list[Finding]:
        return [finding("grace_period", strategies=self.record.waiting)] if self.record.waiting else []

    def assumptions(self) -> list[str]:
        return presentation.assumptions(self.analysis, self.record)

    def who(self) -> list[str]:
        census = self.analysis.census
        lines = [f"The table's {census.read:,} rows gave {census.analysed:,} units."]
        lines += [f"{count:,} rows were excluded because {why}." for why, count in presentation.excluded(self.outline)]
        began = [f"{line.units:,} began on “{line.strategy}”" for line in self.follow_up.itertuples()]
        lines.append(f"At time zero {series(began)}. A unit counts for each strategy that its treatments agree with.")
        return [*lines, *(each.replace("Rows", "Units", 1) for each in study.sampling(self.analysis))]

    def aim(self, outcomes: str) -> str:
        assuming = ", assuming sequential exchangeability, positivity and consistency"
        strategies = series([f"“{name}”" for name in self.record.plans])
        return (
            f"Using observational data, we emulated a trial (Hernán and Robins 2016) of the strategies {strategies} "
            f"for {treatment_of(self.outline)}, and estimated their per-protocol effect on {outcomes}. "
            f"{methods.adjusted_for(self.outline, assuming)}"
        )

    def sample(self, analyses: list[Analysis]) -> str:
        first, *others = self.who()
        return " ".join([first, *others[: len(presentation.excluded(self.outline))]])

    def further_steps(self, shown: set[str]) -> list[Finding]:
        steps = [finding("strategies_checked")]
        if "subgroups" in shown:
            steps.append(finding("subgroups_at_time_zero", names=list(self.spec.subgroups)))
        return steps

    def for_authors(self) -> list[str]:
        return [
            *super().for_authors(),
            "Why these covariates were chosen, which confounders went unmeasured, and how it is known that each "
            "period's values came before its treatment.",
        ]

    # The summary and the report

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return super().summary_tables() | {
            "Adherence, at the start of the last period": self.record.adherence.groupby("strategy", sort=False).tail(1),
            "The natural course, beside what was observed": self.record.natural_course.tail(1),
        }

    def details(self) -> dict[str, Any]:
        tables = {name: self.analysis.table(name) for name in ("adherence", "natural_course")}
        if self.curves:
            tables["survival"] = self.analysis.table("survival")
        return tables | {"follow_up": self.follow_up}

    def flow(self, *, events: bool = True) -> pd.DataFrame:
        return presentation.flow_table(self.analysis, self.follow_up, events=events)

    def figures(self) -> dict[str, Drawing]:
        from deconfound.designs.longitudinal import figures
        from deconfound.report.figures import forest

        own: dict[str, Drawing] = {
            "adherence": figures.adherence,
            "overlap": figures.adherence,
            "balance": figures.balance,
            "subgroup_ratios": forest.subgroup_ratios,
        }
        if self.curves:
            own |= {"survival": figures.survival, "natural_course": figures.natural_course}
        return super().figures() | own

    def main_picture(self) -> Block:
        if self.curves is None:
            return super().main_picture()
        title = f"The risk of {outcome_of(self.outline)} over time, by strategy"
        note = "Crude curves, and the numbers at risk, are of those who still follow the strategy."
        return parts.picture(self.analysis, "survival", title, note=note)

    def sections(self) -> dict[str, list[Part]]:
        return {
            "The trial that is emulated": [presentation.protocol],
            "Who was analysed": [parts.flow, presentation.table1],
            "Results": [presentation.results, parts.subgroups],
            "Checks": [presentation.adherence, presentation.balance, presentation.natural_course],
            "Appendix": [parts.estimates],
        }
