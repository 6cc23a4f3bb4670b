"""An instrument. The study holds it in the treatment's place, so balance, overlap and `propensity` concern it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table
from deconfound.designs.arms.design import Arms
from deconfound.designs.base import OF_ROW_EFFECTS
from deconfound.designs.cross_section import CrossSection
from deconfound.designs.dose.exposure import ByDose
from deconfound.designs.instrument import presentation
from deconfound.designs.instrument.account import ContinuousInstrumentAccount, InstrumentAccount
from deconfound.diagnostics.subgroups import Within, on_subgroups
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.fit import Answer, Estimator, Fit
from deconfound.inference.effects import effect_row
from deconfound.inference.estimates import Estimate, Estimates
from deconfound.inference.ratios import fieller_row, quotients
from deconfound.io.names import plain
from deconfound.io.parsing import Column
from deconfound.study.roles import Variable
from deconfound.study.spec import ASSIGNMENT, Spec
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.stack import Stack

WEAK = 10  # the first stage's F below which a standard error misleads, by Staiger and Stock's rule of thumb
NO_FIRST_STAGE = 1e-6  # of the whole study's: a subgroup's that is smaller is rounding error
NO_ROWS = "An instrument gives the effect among those whom it moves, and the data do not say who they are."


class Instrumented(CrossSection):
    """What both kinds of instrument share."""

    subject = "an instrument"
    roles: ClassVar = {"instrument": ASSIGNMENT}
    needs_stack = True
    refusals: ClassVar = {
        **dict.fromkeys(OF_ROW_EFFECTS, NO_ROWS),
        **dict.fromkeys(("regression", "ratios", "subgroup_ratios"), "An instrument gives only a difference."),
        "heterogeneity": f"{NO_ROWS} subgroups() gives that effect by any column.",
        **dict.fromkeys(("curve", "shift", "contrast"), "An instrument gives one effect or slope. See `effects`."),
        "sensitivity": "The effect is zero just when the instrument's own effect is. For its sensitivity to a "
        "confounder, estimate with the instrument as the treatment.",
        "refute": "A shuffled instrument moves nobody, so it tests nothing. Use negative_controls instead.",
    }

    @classmethod
    def spec_of(cls, arguments: dict[str, Any]) -> Spec:
        spec = super().spec_of(arguments)
        if spec.time is not None:
            raise DeconfoundError(
                "time= cannot be combined with an instrument. With the instrument as the treatment, a survival study "
                "gives its own effect."
            )
        if len(spec.own_roles["instrument"].columns) > 1:
            raise DeconfoundError("instrument takes one column. Estimate with each in turn.")
        return spec

    @classmethod
    def prepare(cls, study: Study, estimator: Estimator, n_jobs: int | None) -> Study:
        study = super().prepare(study, estimator, n_jobs)
        outline = study.outline
        instrument = outline.treatment
        treatment = outline.own["treatment"]
        if len(instrument.levels) > 2:
            raise DeconfoundError(
                f"The instrument {instrument.name!r} has {len(instrument.levels)} levels. Give it two, or an amount."
            )
        if instrument.name == treatment.name:
            raise DeconfoundError(f"{treatment.name!r} cannot be its own instrument. Leave `instrument` out.")
        if len(treatment.levels) > 2:
            raise DeconfoundError(
                f"One instrument cannot tell apart the {len(treatment.levels)} arms of {treatment.name!r}. Give the "
                "treatment two arms, or if it is an amount say treatment_type='continuous'."
            )
        if np.ptp(study.rows.own["treatment"][study.rows.observed]) == 0:
            raise DeconfoundError(f"The treatment {treatment.name!r} is constant in the rows that can be analysed.")
        if treatment.levels and instrument.levels:
            return study
        if outline.spec.estimand != "ate":
            raise DeconfoundError(f"An instrument that is an amount takes no estimand, and {instrument.name!r} is one.")
        if instrument.levels:  # the partially linear slope has overlap weights
            return replace(study, outline=replace(outline, spec=replace(outline.spec, estimand="overlap")))
        return study

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        from deconfound.designs.instrument.estimator import fit_instrument

        return fit_instrument(study, stack, n_jobs)

    def described_as(self, other: Answer) -> Answer:
        unadjusted = {name: other.record[name] for name in ("crude", "as_treated")}
        return replace(self.answer, record=self.answer.record | unadjusted)

    @property
    def treatment(self) -> Variable:
        return self.outline.own["treatment"]

    @property
    def has_compliers(self) -> bool:
        return bool(self.treatment.levels and self.outline.treatment.levels)

    @property
    def pair(self) -> Estimates:
        """The instrument's effects on the outcome and on the treatment."""
        return self.answer.record["adjusted"]

    @property
    def strength(self) -> float:
        """The first stage's F statistic."""
        first_stage = self.pair[1]
        return (first_stage.value / (first_stage.std_error + 1e-100)) ** 2

    @property
    def _arm(self) -> int:
        instrument = self.outline.treatment
        return instrument.order[1] if instrument.levels else 1

    # The numbers

    def contrasts(self) -> dict[int, str]:
        if self.has_compliers:
            return {self._arm: f"effect among compliers: {presentation.against(self.treatment)}"}
        return {self._arm: "partially linear slope"}

    def estimates(self) -> dict[int, Estimate]:
        return {self._arm: self.pair.ratio(0, 1)[0]}

    def _lines(self, pair: Estimates) -> pd.DataFrame:
        level = self.spec.level
        instrument = self.outline.treatment
        arms = f": {presentation.against(instrument)}" if instrument.levels else ""
        return pd.DataFrame(
            [
                fieller_row(self.contrasts()[self._arm], pair, level),
                effect_row(f"first stage{arms}", pair[1], level),
                effect_row(f"instrument's own effect{arms}", pair[0], level),
            ]
        )

    def effects(self) -> Table:
        return Table(self._lines(self.pair))

    def joint_effects(self, joint_level: float) -> Table:
        return Table(pd.DataFrame([fieller_row(self.contrasts()[self._arm], self.pair, self.spec.level, joint_level)]))

    def confidence_set(self) -> list[tuple[float, float]]:
        """Where blanks were analysed in two ways, a bounded set spans both, and an unbounded one is their union."""
        analyses = filter(None, (self.analysis, self.analysis.alternative))
        first, *others = sorted(
            piece for each in analyses for piece in each.answer.record["adjusted"].ratio_set(0, 1, self.spec.level)
        )
        pieces = [first]
        for low, high in others:
            if low <= pieces[-1][1] or np.isfinite([pieces[-1][0], high]).all():
                pieces[-1] = pieces[-1][0], max(high, pieces[-1][1])
            else:
                pieces.append((low, high))
        return pieces

    def crude(self) -> dict[int, float]:
        return {self._arm: self.answer.record["crude"].ratio(0, 1)[0].value}

    def variance_parts(self) -> dict[str, np.ndarray]:
        return self.pair.ratio(0, 1).variance_parts()

    def cautions(self) -> list[Finding]:
        weak = finding("weak_instrument", name=self.outline.treatment.name, strength=self.strength)
        return [weak, *super().cautions()] if self.strength < WEAK else super().cautions()

    # The questions

    def table1_weights(self) -> dict[str, np.ndarray]:
        """A covariate's mean among compliers is its mean weighted by the first stage's scores (Abadie, "Semiparametric
        instrumental variable estimation of treatment response models"). A weak instrument leaves only noise."""
        if not self.has_compliers or self.strength < WEAK:
            return {}
        _, scores = self.analysis.by_row("Table 1").record
        by_arm = scores.population[:, None] * scores.predicted + scores.riesz * scores.residual[:, None]
        return {"Compliers": np.sign(self.pair.values[1]) * (by_arm[:, self._arm] - by_arm[:, scores.control])}

    def table2(self) -> Table:
        tables = {name: self._lines(self.answer.record[name]) for name in ("crude", "adjusted")}
        naive = effect_row("regression on the treatment alone", self.answer.record["as_treated"][0], self.spec.level)
        tables[presentation.AS_TREATED] = pd.DataFrame([naive])
        return Table(pd.concat(tables, names=["analysis"]).reset_index(0).reset_index(drop=True))

    def subgroups(self, name: str, values: Column | None = None) -> Table:
        if values is None and plain(name) == plain(self.treatment.name):
            raise DeconfoundError("Subgroups must be fixed before the instrument, so not by the treatment.")
        return super().subgroups(name, values)

    def subgroup_contrasts(self, codes: np.ndarray, *, ratios: bool) -> Iterator[Within]:
        projections = [on_subgroups(scores, codes) for scores in self.analysis.by_row("subgroups()").record]
        if not all(projections):
            return
        outcome, treatment = (projection.contrast(self._arm, at) for projection, _, at in filter(None, projections))
        _, groups, _ = next(filter(None, projections))
        # A subgroup whose treatment the instrument never moves has no compliers, and so no effect among them.
        moved = np.abs(treatment.values) > NO_FIRST_STAGE * np.abs(self.pair.values[1])
        outcome = outcome.take(moved)
        treatment = treatment.take(moved)

        def lines(joint: float) -> list[dict[str, Any]]:
            pairs = (Estimates.stack([outcome.take([k]), treatment.take([k])]) for k in range(len(outcome)))
            return [fieller_row("", pair, self.spec.level, joint) for pair in pairs]

        if moved.any():
            yield Within("difference", self._arm, groups[moved], quotients(outcome, treatment), lines)


class Instrument(Instrumented, Arms):
    """One with two values."""

    account_type = InstrumentAccount


class ByAmountOfInstrument(ByDose):
    largest_imbalance = "instrument_correlation"
    amount = "instrument"

    def balance_checked(self, largest: float) -> Finding:
        return replace(super().balance_checked(largest), code="instrument_balance_checked")


class ContinuousInstrument(Instrumented):
    exposure_type = ByAmountOfInstrument
    account_type = ContinuousInstrumentAccount

    def overlap(self) -> Table:
        return presentation.instrument_left(self.analysis)

    def saved_questions(self) -> Iterable[Callable[[Analysis], object]]:
        return (presentation.instrument_left, *super().saved_questions())
