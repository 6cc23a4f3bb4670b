"""What is said of auxiliary measurements."""

from typing import TYPE_CHECKING

from deconfound.designs.arms.account import ArmsAccount
from deconfound.designs.cross_section_account import CrossSectionAccount
from deconfound.designs.dose.account import DoseAccount
from deconfound.report.names import named
from deconfound.report.phrases import series

if TYPE_CHECKING:
    from deconfound.designs.longitudinal.auxiliary import ArmsWithAuxiliaries, DoseWithAuxiliaries, WithAuxiliaries


class AuxiliariesAccount(CrossSectionAccount):
    design: "WithAuxiliaries"

    def missing_at_random(self) -> str:
        names = series([named(self.outline, name) for name in self.spec.own_roles["auxiliary"].columns])
        return f"Whether the outcome is missing depends only on the covariates, the treatment and {names}."


class ArmsWithAuxiliariesAccount(AuxiliariesAccount, ArmsAccount):
    design: "ArmsWithAuxiliaries"


class DoseWithAuxiliariesAccount(AuxiliariesAccount, DoseAccount):
    design: "DoseWithAuxiliaries"
