"""Difference in differences, and the questions that a panel answers."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import pandas as pd
import pyarrow as pa

from deconfound.analysis import Census, NotApplicable, Table
from deconfound.designs.arms.exposure import ByArm
from deconfound.designs.base import Design
from deconfound.designs.did.account import PanelAccount
from deconfound.designs.did.record import EFFECT, Record, independent
from deconfound.errors import DeconfoundError, require_choice, require_count
from deconfound.findings import Finding, finding
from deconfound.fit import Estimator, Fit
from deconfound.inference.estimates import Estimate
from deconfound.io.parsing import Column
from deconfound.report.phrases import series
from deconfound.study.spec import AMOUNTS, CODES, Spec
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack


class DifferenceInDifferences(Design):
    subject = "a panel"
    entry_point = "did"
    roles: ClassVar = {"period": AMOUNTS, "unit": CODES}
    options = ("start", "comparison", "anticipation")
    exposure_type = ByArm
    account_type = PanelAccount
    questions = ("table1", "table2", "event_study", "cohorts", "cells", "sensitivity", "subgroups", "scores")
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

    def cautions(self) -> list[Finding]:
        return [
            finding("did_few", noun=independent(self.spec), **each.facts) if each.code == "few_clusters" else each
            for each in super().cautions()
        ]
