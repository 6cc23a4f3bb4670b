"""A treatment that is an amount."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from deconfound.analysis import Analysis, Table
from deconfound.designs.account import Account
from deconfound.designs.base import OF_ROW_EFFECTS
from deconfound.designs.cross_section import CrossSection
from deconfound.designs.dose import changes, overlap
from deconfound.designs.dose.account import DoseAccount
from deconfound.designs.dose.exposure import ByDose
from deconfound.designs.dose.record import curve_of
from deconfound.fit import Answer, Fit
from deconfound.inference.curves import OWN_SLOPE
from deconfound.study.study import Study

if TYPE_CHECKING:
    from deconfound.nuisance.fitting import Nuisance
    from deconfound.nuisance.stack import Stack


class Dose(CrossSection):
    subject = "a dose"
    needs_stack = False
    exposure_type = ByDose
    account_type: ClassVar[type[Account]] = DoseAccount
    questions: ClassVar[Collection[str]] = (*OF_ROW_EFFECTS, "curve", "shift", "contrast")
    refusals: ClassVar[Mapping[str, str]] = {
        "policy": "A policy chooses between arms, and {treatment!r} is a dose. See shift()."
    }

    @classmethod
    def fit(cls, study: Study, stack: "Stack", n_jobs: int | None) -> Fit:
        from deconfound.designs.dose.estimator import fit_dose
        from deconfound.designs.doubly_robust import cross_fitted

        return fit_dose(study, cross_fitted(study, stack, n_jobs), n_jobs)

    @classmethod
    def plug_in(cls, study: Study, nuisance: "Nuisance", answer: Answer, n_jobs: int | None) -> Fit:
        from deconfound.designs.dose.estimator import plug_in_dose

        return plug_in_dose(study, nuisance, answer, n_jobs)

    def contrasts(self) -> dict[int, str]:
        return {1: self.answer.means[0].table([], self.spec.level)["contrast"][0]}

    @property
    def at_own_dose(self) -> bool:
        """Is that the headline? If not, it is the curve's slope."""
        return self.answer.means[0].quantity == OWN_SLOPE

    # The questions

    def curve(self, doses: np.ndarray | None = None) -> Table:
        curve = curve_of(self.analysis)
        return Table(curve.table(curve.support.grid() if doses is None else doses, self.spec.level))

    def table2(self) -> Table:
        """A straight line has one slope, which stands beside the headline."""
        table = super().table2()
        frame = table.frame.copy()
        frame.loc[frame["analysis"] != "adjusted", ["measure", "contrast"]] = self.contrasts()[1]
        return replace(table, frame=frame)

    def shift(self, add: float, multiply: float) -> Table:
        return changes.shift(self.analysis, changes.finite("add", add), changes.finite("multiply", multiply))

    def contrast(self, a: Any, b: Any) -> Table:
        return changes.contrast(self.analysis, changes.finite("A dose", a), changes.finite("A dose", b))

    def overlap(self) -> Table:
        return overlap.overlap(self.analysis)

    def saved_questions(self) -> Iterable[Callable[[Analysis], object]]:
        return (overlap.overlap, overlap.histogram, *super().saved_questions())
