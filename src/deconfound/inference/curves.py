"""A dose-response curve, with its pointwise intervals and its simultaneous band."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfound.inference.dose_basis import DoseBasis
from deconfound.inference.estimates import Estimates
from deconfound.inference.support import Support
from deconfound.records import saved_as

OWN_SLOPE, CURVE_SLOPE = "average slope at own dose", "average slope of the curve"  # the rows of `effects`
DOSES_AT_ONCE = 500  # whose covariance is formed


@saved_as("curve")
@dataclass(frozen=True)
class Curve:
    basis: DoseBasis
    coefficients: Estimates
    correction: np.ndarray  # the part of their values that the residuals gave
    support_by_dose: pd.DataFrame
    binary: bool

    @property
    def support(self) -> Support:
        return Support(self.support_by_dose, self.basis.atom)

    def at(self, doses: np.ndarray) -> Estimates:
        return self.coefficients.contrast(self.basis(doses))

    def _band_level(self, level: float) -> float:
        """For all the supported doses at once."""
        doses = self.support.grid()
        return self.coefficients.band_level(level, self.basis(doses[self.support(doses)]))

    def table(self, doses: np.ndarray, level: float) -> pd.DataFrame:
        band_level = self._band_level(level)
        blocks = np.array_split(doses, 1 + len(doses) // DOSES_AT_ONCE)
        table = pd.concat([pd.DataFrame(self.at(some).columns(level, band_level)) for some in blocks])
        if self.binary:
            table = table.clip(0, 1).assign(std_error=table["std_error"])
        table.insert(0, "dose", doses)
        slopes = self.basis.slopes(doses) @ self.coefficients.values
        table["slope"] = np.where(doses == self.basis.atom, np.nan, slopes)
        table["supported"] = self.support(doses)
        return table.reset_index(drop=True)
