"""Several outcomes of one study, with the level at which their intervals hold together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.findings import finding
from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling
from deconfound.records import saved_as
from deconfound.study.study import Study


@saved_as("several outcomes")
@dataclass(frozen=True)
class Family:
    analyses: dict[str, Analysis]
    joint_level: float  # of each headline contrast's interval, for all to hold at the study's level

    @classmethod
    def of(cls, analyses: dict[str, Analysis], whole: Study) -> Self:
        """`whole` has every row that any of the analyses has."""
        level = whole.outline.spec.level
        alone = sum(len(each.contrasts) for each in analyses.values()) == 1
        if alone or not all(each.has_interval for each in analyses.values()):
            return cls(analyses, level)
        parts = []
        for analysis in analyses.values():
            by_row = analysis.by_row("Joint intervals")
            influence = np.zeros((len(whole.roster.included), by_row.influence.shape[1]))
            influence[by_row.roster.included] = by_row.scores.rows.weight[:, None] * by_row.influence
            parts.append(influence[whole.roster.included])
        influence = np.hstack(parts)
        errors = Estimates.of(np.zeros(influence.shape[1]), influence, Sampling.of(whole.rows))
        return cls(analyses, errors.studentised().band_level(level))

    def contrasts(self) -> pd.DataFrame:
        """Every headline contrast, with its interval and p-value adjusted for being one of all."""
        tables = {name: each.table("joint_effects", self.joint_level) for name, each in self.analyses.items()}
        return pd.concat(tables, names=["outcome"]).reset_index(0).reset_index(drop=True)

    def effects(self) -> pd.DataFrame:
        """Each outcome's table of effects. The band, which holds for all, is given for the headline contrasts."""
        tables = {name: analysis.effects() for name, analysis in self.analyses.items()}
        renamed = {"ci_low": "band_low", "ci_high": "band_high", "p_value": "p_adjusted"}
        for name, joint in self.contrasts().groupby("outcome", sort=False):
            tables[name] = tables[name].join(joint.reset_index()[list(renamed)].rename(columns=renamed))
        return pd.concat(tables, names=["outcome"]).reset_index(0).reset_index(drop=True)

    def as_negative_controls(self) -> Table:
        """Outcomes that the treatment cannot have caused should show no effect (Lipsitch, Tchetgen Tchetgen and Cohen,
        "Negative Controls: A Tool for Detecting Confounding and Bias in Observational Studies")."""
        table = self.contrasts()
        if table["std_error"].isna().any():
            return Table(table, [finding("controls_untested")])
        table["passed"] = table["p_value"] >= 1 - next(iter(self.analyses.values())).outline.spec.level
        if failed := table["outcome"][~table["passed"]].unique().tolist():
            return Table(table, [finding("controls_failed", names=failed)])
        return Table(table, [finding("controls_passed", names=list(self.analyses))])
