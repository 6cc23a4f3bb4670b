"""The questions that a panel answers, and its words."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import pandas as pd
import pyarrow as pa

from deconfound.analysis import Census, NotApplicable, Table
from deconfound.designs.base import Design, Drawing
from deconfound.designs.did import presentation
from deconfound.designs.did.record import EFFECT, Record, independent
from deconfound.errors import DeconfoundError, require_choice, require_count
from deconfound.findings import Finding, finding
from deconfound.fit import Estimator, Fit
from deconfound.inference.estimates import Estimate
from deconfound.io.parsing import Column
from deconfound.report import flow, parts
from deconfound.report.blocks import Block, Part
from deconfound.report.headline import crude_figure, effect_sentence
from deconfound.report.names import named, treatment_of
from deconfound.report.numbers import counted
from deconfound.report.phrases import series
from deconfound.study.spec import AMOUNTS, CODES, Spec
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack

MOST_NAMED = 15  # covariates, beyond which a sentence gives only their number


class DifferenceInDifferences(Design):
    subject = "a panel"
    entry_point = "did"
    roles: ClassVar = {"period": AMOUNTS, "unit": CODES}
    options = ("start", "comparison", "anticipation")
    main_figure = "event_study"
    refusals: ClassVar = {
        "balance": "A panel's cohorts need not be alike, only have parallel trends. See event_study(), and table1().",
        "overlap": "A panel's overlap is checked in each cohort and period, and `warnings` says if it is poor.",
        "heterogeneity": "For how a panel's effect varies, see cohorts(), event_study() and subgroups().",
        "refute": "A panel's placebos are its periods before treatment. See event_study(), and sensitivity().",
    }

    @classmethod
    def spec_of(cls, arguments: dict[str, Any]) -> Spec:
        require_choice("comparison", arguments["comparison"], ("not-yet", "never"))
        require_count("anticipation", arguments["anticipation"], 0)
        spec = super().spec_of(arguments)
        for role, own in spec.own_roles.items():
            if len(own.columns) > 1:
                raise DeconfoundError(f"{role} takes one column. Combine {series(own.columns)} into one first.")
        if spec.missing_outcome == "correct":
            raise DeconfoundError(
                "A panel's blank outcome counts as a period in which the unit was not seen, so there is nothing to "
                "correct. Leave missing_outcome out."
            )
        return spec

    @classmethod
    def load(cls, data: Any, specs: list[Spec], estimator: Estimator) -> list[Study]:
        from deconfound.designs.did.loading import load

        studies: list[Study] = list(load(data, specs))
        pa.default_memory_pool().release_unused()  # the table's columns, which are larger than all that follows
        return studies

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        from deconfound.designs.did.estimator import fit_panel
        from deconfound.designs.did.loading import PanelStudy

        assert isinstance(study, PanelStudy)
        return fit_panel(study, stack, n_jobs)

    @classmethod
    def census(cls, study: Study) -> Census:
        from deconfound.designs.did.loading import PanelStudy

        assert isinstance(study, PanelStudy)
        census = super().census(study)
        return census if census.clusters else replace(census, clusters=[len(study.first_rows)])

    @property
    def record(self) -> Record:
        return cast(Record, self.answer.record)

    @property
    def follows_units(self) -> bool:
        """Or else the rows are repeated cross-sections."""
        return "unit" in self.spec.own_roles

    # The numbers

    def contrasts(self) -> dict[int, str]:
        return {1: EFFECT}

    def estimates(self) -> dict[int, Estimate]:
        return {1: self.record["headline"][0]}

    def effects(self) -> Table:
        return self.record["effects"]

    def crude(self) -> dict[int, float]:
        estimates = self.table2().frame.set_index("analysis")["estimate"]
        return {1: float(estimates["crude"])} if "crude" in estimates else {}

    def table1(self) -> Table:
        return self.record["table1"]

    def table2(self) -> Table:
        return self.record["table2"]

    def event_study(self) -> Table:
        return self.record["event_study"]

    def cohorts(self) -> Table:
        return self.record["cohorts"]

    def cells(self) -> Table:
        return self.record["cells"]

    def sensitivity(self, **strength: Any) -> Table:
        if strength:
            raise DeconfoundError("A panel's sensitivity() is to a break in the trends, so it takes no arguments.")
        if "sensitivity" not in self.record:
            raise NotApplicable(
                "sensitivity() measures a break in the trends against earlier ones, which takes two periods before "
                f"treatment, in two treated {independent(self.spec)}s or more."
            )
        return self.record["sensitivity"]

    def subgroups(self, name: str, values: Column | None = None) -> Table:
        from deconfound.designs.did.subgroups import by_name, by_values

        return by_name(self.analysis, name) if values is None else by_values(self.analysis, name, values)

    def scores(self) -> Table:
        """A line for each unit, named by its first analysed row."""
        from deconfound.designs.did.loading import PanelStudy

        if (origin := self.analysis.source) is None:
            raise DeconfoundError("A panel's scores are never saved. Keep the table itself, or estimate again.")
        study, headline = origin.study, origin.fit.headline
        assert isinstance(study, PanelStudy)
        assert headline is not None
        influence = headline.influence[:, 0]
        score = headline.values[0] + len(influence) * (influence - influence.mean())
        return Table(pd.DataFrame({"row": study.roster.labels()[study.first_rows], "score": score}))

    def details(self) -> dict[str, Any]:
        tables = {name: self.analysis.table(name) for name in ("event_study", "cohorts", "cells")}
        return self.record["counts"] | tables

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return presentation.summary_tables(self.analysis)

    def cautions(self) -> list[Finding]:
        return [
            finding("did_few", noun=independent(self.spec), **each.facts) if each.code == "few_clusters" else each
            for each in super().cautions()
        ]

    # The words

    def kind_of_study(self) -> str:
        return "difference in differences"

    def cause(self) -> str:
        """A column of first treated periods names no treatment, unless it has a label."""
        name = self.outline.treatment.name
        return treatment_of(self.outline) if name in self.outline.labels else f"the treatment ({name})"

    def population(self) -> str:
        return "on average over the treated units' treated periods" if self.follows_units else "among the treated rows"

    def headline(self) -> list[str]:
        line = self.effects().frame.iloc[0].to_dict()
        cause = self.cause()
        words = effect_sentence(self.analysis, cause[0].upper() + cause[1:], line)
        if line["ci_low"] <= 0 <= line["ci_high"]:
            words += " That interval includes zero, so the data are compatible with no average effect."
        crude = crude_figure(self.analysis, 1, line)
        return [f"{words} Without the covariates the estimate is {crude}." if crude else words]

    @property
    def _comparison(self) -> str:
        never = self.spec.own_arguments["comparison"] == "never"
        return f"{'units' if self.follows_units else 'groups'} that were {'never' if never else 'not yet'} treated"

    @property
    def _parallel_trends(self) -> str:
        given = ", given the covariates" if self.outline.encoding.covariates else ""
        return f"without the treatment, the treated's outcome would have moved as that of {self._comparison} did{given}"

    def proviso(self) -> str:
        return f"This is a causal effect only if trends are parallel: {self._parallel_trends}."

    def concerns(self) -> list[Table]:
        return [self.event_study(), self.record.get("sensitivity", Table())]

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
        if self.follows_units:
            lines.append("Whether a unit is seen in a period has nothing to do with its change, beyond the covariates.")
        else:
            lines.append("The treatment changed neither who was sampled nor their covariates.")
        these = f"{independent(self.spec).capitalize()}s"
        lines.append(f"{these} are independent: the treatment was not decided, nor shocks shared, in larger groups.")
        return lines

    @property
    def _order(self) -> str:
        """How periods that are words were put in order."""
        words = self.record.get("period_words")
        return f": {', then '.join(words)}" if words else ""

    def who(self) -> list[str]:
        counts, roles = self.record["counts"], self.spec.roles
        periods = f"{counts['periods']:,} periods ({named(self.outline, roles['period'])}{self._order})"
        cohorts = counted(counts["cohorts"], "cohort")
        if self.follows_units:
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
        data = "a panel" if self.follows_units else "repeated cross-sections"
        adjusted = f"We adjusted for {series(names)}." if self.outline.encoding.covariates else "We used no covariates."
        return (
            f"Using {data}, we estimated the effect of {self.cause()} on {outcomes}, {self.population()}, by "
            f"difference in differences. We assumed parallel trends: {self._parallel_trends}. {adjusted}"
        )

    def steps(self) -> list[Finding]:
        anticipation = self.spec.own_arguments["anticipation"]
        cells = finding("did_cells", comparison=self._comparison, anticipation=anticipation, panel=self.follows_units)
        steps = [
            finding("did_confidence", **each.facts) if each.code == "confidence" else each for each in super().steps()
        ]
        return [cells, *steps]

    def further_steps(self, shown: set[str]) -> list[Finding]:
        steps = [finding("did_two_way", of="units" if self.follows_units else "cohorts")]
        if self.event_study().findings[0].code != "did_trends_untested":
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

    # The report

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
