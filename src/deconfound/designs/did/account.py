"""What is said and shown of a panel."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from deconfound.analysis import Table
from deconfound.designs.account import Account, Drawing
from deconfound.designs.did import presentation
from deconfound.designs.did.record import independent
from deconfound.findings import Finding, finding
from deconfound.report import flow, parts
from deconfound.report.blocks import Block, Part
from deconfound.report.headline import crude_figure, effect_sentence
from deconfound.report.names import named, treatment_of
from deconfound.report.numbers import counted
from deconfound.report.phrases import series

if TYPE_CHECKING:
    from deconfound.designs.did.design import DifferenceInDifferences

MOST_NAMED = 15  # covariates, beyond which a sentence gives only their number


class PanelAccount(Account):
    design: "DifferenceInDifferences"
    main_figure = "event_study"

    def details(self) -> dict[str, Any]:
        tables = {name: self.analysis.table(name) for name in ("event_study", "cohorts", "cells")}
        return self.design.record["counts"] | tables

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return presentation.summary_tables(self.analysis)

    def kind_of_study(self) -> str:
        return "difference in differences"

    def cause(self) -> str:
        """A column of first treated periods names no treatment, unless it has a label."""
        name = self.outline.treatment.name
        return treatment_of(self.outline) if name in self.outline.labels else f"the treatment ({name})"

    def population(self) -> str:
        return (
            "on average over the treated units' treated periods"
            if self.design.follows_units
            else "among the treated rows"
        )

    def headline(self) -> list[str]:
        line = self.design.effects().frame.iloc[0].to_dict()
        cause = self.cause()
        words = effect_sentence(self.analysis, cause[0].upper() + cause[1:], line)
        if line["ci_low"] <= 0 <= line["ci_high"]:
            words += " That interval includes zero, so the data are compatible with no average effect."
        crude = crude_figure(self.analysis, 1, line)
        return [f"{words} Without the covariates the estimate is {crude}." if crude else words]

    @property
    def _comparison(self) -> str:
        never = self.spec.own_arguments["comparison"] == "never"
        return (
            f"{'units' if self.design.follows_units else 'groups'} that were {'never' if never else 'not yet'} treated"
        )

    @property
    def _parallel_trends(self) -> str:
        given = ", given the covariates" if self.outline.encoding.covariates else ""
        return f"without the treatment, the treated's outcome would have moved as that of {self._comparison} did{given}"

    def proviso(self) -> str:
        return f"This is a causal effect only if trends are parallel: {self._parallel_trends}."

    def concerns(self) -> list[Table]:
        return [self.design.event_study(), self.design.record.get("sensitivity", Table())]

    def assumptions(self) -> list[str]:
        anticipation = self.spec.own_arguments["anticipation"]
        early = f"more than {counted(anticipation, 'period')} " if anticipation else ""
        lines = [
            f"Parallel trends: {self._parallel_trends}. That depends on the outcome's scale: it can hold for an amount "
            "or for its logarithm, but seldom for both.",
            f"The treatment had no effect {early}before it began, and none on the untreated.",
        ]
        if self.outline.encoding.covariates:
            lines.append("Every kind of treated unit has some like it in the comparison.")
        if self.design.follows_units:
            lines.append("Whether a unit is seen in a period has nothing to do with its change, beyond the covariates.")
        else:
            lines.append("The treatment changed neither who was sampled nor their covariates.")
        these = f"{independent(self.spec).capitalize()}s"
        lines.append(f"{these} are independent: the treatment was not decided, nor shocks shared, in larger groups.")
        return lines

    @property
    def _order(self) -> str:
        """How periods that are words were put in order."""
        words = self.design.record.get("period_words")
        return f": {', then '.join(words)}" if words else ""

    def who(self) -> list[str]:
        counts, roles = self.design.record["counts"], self.spec.roles
        periods = f"{counts['periods']:,} periods ({named(self.outline, roles['period'])}{self._order})"
        cohorts = counted(counts["cohorts"], "cohort")
        if self.design.follows_units:
            words = (
                f"The analysis follows {counts['units']:,} units ({named(self.outline, roles['unit'])}) over "
                f"{periods}. Of those units, {counts['treated_units']:,} were treated, in {cohorts}, and "
                f"{counts['never_treated_units']:,} never were."
            )
        else:
            words = (
                f"The analysed rows are cross-sections in {periods}, and {counts['treated_rows']:,} of them were "
                f"treated, in {cohorts}."
            )
        return [*super().who(), words]

    def aim(self, outcomes: str) -> str:
        names = [named(self.outline, name) for name in self.outline.order]
        names = [*names] if len(names) <= MOST_NAMED else [f"{len(names):,} covariates"]
        data = "a panel" if self.design.follows_units else "repeated cross-sections"
        adjusted = f"We adjusted for {series(names)}." if self.outline.encoding.covariates else "We used no covariates."
        return (
            f"Using {data}, we estimated the effect of {self.cause()} on {outcomes}, {self.population()}, by "
            f"difference in differences. We assumed parallel trends: {self._parallel_trends}. {adjusted}"
        )

    def steps(self) -> list[Finding]:
        anticipation = self.spec.own_arguments["anticipation"]
        cells = finding(
            "did_cells", comparison=self._comparison, anticipation=anticipation, panel=self.design.follows_units
        )
        steps = [
            finding("did_confidence", **each.facts) if each.code == "confidence" else each for each in super().steps()
        ]
        return [cells, *steps]

    def further_steps(self, shown: set[str]) -> list[Finding]:
        steps = [finding("did_two_way", of="units" if self.design.follows_units else "cohorts")]
        if self.design.event_study().findings[0].code != "did_trends_untested":
            steps.append(finding("did_trends_tested"))
        if "sensitivity" in shown:
            steps.append(finding("did_break_bounded"))
        if "subgroups" in shown:
            steps.append(finding("did_subgroups", names=list(self.spec.subgroups)))
        return steps + super().further_steps(shown)

    def for_authors(self) -> list[str]:
        return [
            *super().for_authors(),
            "Why units were treated when they were, and whether that could have followed from their recent outcomes.",
            "What else changed for the treated at about the same time.",
        ]

    def flow(self, *, events: bool = True) -> pd.DataFrame:
        untreated, treated = self.analysis.census.observed
        return flow.table(self.analysis, [(flow.ARM, "Untreated rows", untreated), (flow.ARM, "Treated rows", treated)])

    def figures(self) -> dict[str, Drawing]:
        from deconfound.designs.did import figures

        own: dict[str, Drawing] = {
            "event_study": figures.event_study,
            "adoption": figures.adoption,
            "trends": figures.raw_trends,
            "sensitivity": figures.sensitivity,
        }
        return super().figures() | own

    def main_picture(self) -> Block:
        return presentation.event_study_picture(self.analysis)

    def sections(self) -> dict[str, list[Part]]:
        return {
            "Who was analysed": [parts.flow, presentation.adoption, presentation.table1],
            "Results": [presentation.results, presentation.raw_trends, parts.subgroups],
            "Checks": [presentation.earlier_trends, presentation.sensitivity, parts.negative_controls],
            "Appendix": [presentation.estimates, presentation.cells],
        }
