"""What is said and shown of strategies over time."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.designs.account import Account, Drawing
from deconfound.designs.longitudinal import presentation
from deconfound.findings import Finding, finding
from deconfound.report import methods, parts, study
from deconfound.report.blocks import Block, Part
from deconfound.report.headline import crude_figure, effect_sentence
from deconfound.report.names import outcome_of, treatment_of
from deconfound.report.phrases import series

if TYPE_CHECKING:
    from deconfound.designs.longitudinal.design import Longitudinal


class LongitudinalAccount(Account):
    design: "Longitudinal"
    noun = "unit"

    def __init__(self, design: "Longitudinal") -> None:
        super().__init__(design)
        self.main_figure = "survival" if design.curves else "effects"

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
        for arm, line in zip(self.design.contrasts(), lines, strict=False):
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
        return [self.design.balance(), Table(findings=self._waiting())]

    def _waiting(self) -> list[Finding]:
        waiting = self.design.record["waiting"]
        return [finding("grace_period", strategies=waiting)] if waiting else []

    def assumptions(self) -> list[str]:
        return presentation.assumptions(self.analysis, self.design.record)

    def who(self) -> list[str]:
        census = self.analysis.census
        lines = [f"The table's {census.read:,} rows gave {census.analysed:,} units."]
        lines += [f"{count:,} rows were excluded because {why}." for why, count in presentation.excluded(self.outline)]
        began = [f"{line.units:,} began on “{line.strategy}”" for line in self.design.follow_up.itertuples()]
        lines.append(f"At time zero {series(began)}. A unit counts for each strategy that its treatments agree with.")
        return [*lines, *(each.replace("Rows", "Units", 1) for each in study.sampling(self.analysis))]

    def aim(self, outcomes: str) -> str:
        assuming = ", assuming sequential exchangeability, positivity and consistency"
        strategies = series([f"“{name}”" for name in self.design.record["plans"]])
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

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        record = self.design.record
        return super().summary_tables() | {
            "Adherence, at the start of the last period": record["adherence"].groupby("strategy", sort=False).tail(1),
            "The natural course, beside what was observed": record["natural_course"].tail(1),
        }

    def details(self) -> dict[str, Any]:
        tables = {name: self.analysis.table(name) for name in ("adherence", "natural_course")}
        if self.design.curves:
            tables["survival"] = self.analysis.table("survival")
        return tables | {"follow_up": self.design.follow_up}

    def flow(self, *, events: bool = True) -> pd.DataFrame:
        return presentation.flow_table(self.analysis, self.design.follow_up, events=events)

    def figures(self) -> dict[str, Drawing]:
        from deconfound.designs.longitudinal import figures
        from deconfound.report.figures import forest

        own: dict[str, Drawing] = {
            "adherence": figures.adherence,
            "overlap": figures.adherence,
            "balance": figures.balance,
            "subgroup_ratios": forest.subgroup_ratios,
        }
        if self.design.curves:
            own |= {"survival": figures.survival, "natural_course": figures.natural_course}
        return super().figures() | own

    def main_picture(self) -> Block:
        if self.design.curves is None:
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
