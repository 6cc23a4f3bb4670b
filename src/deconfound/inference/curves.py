"""A dose-response curve, with its pointwise intervals and its simultaneous band."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from deconfound.inference.dose_basis import DoseBasis
from deconfound.inference.intervals import Estimate, quantile, simultaneous_level
from deconfound.inference.support import Support
from deconfound.records import saved_as


@saved_as("curve")
@dataclass(frozen=True)
class Curve:
    basis: DoseBasis
    coef: np.ndarray
    correction: np.ndarray  # the part of `coef` that the residuals gave
    root: np.ndarray  # of the covariance of `coef`
    df: float
    slope: Estimate
    support: Support
    binary: bool

    def table(self, doses: np.ndarray, level: float) -> pd.DataFrame:
        values = self.basis(doses)
        estimate, std_error = values @ self.coef, np.linalg.norm(values @ self.root, axis=1)
        joint = level
        if np.isfinite(self.root).all():
            everywhere = self.support.grid()
            joint = simultaneous_level(self.basis(everywhere[self.support(everywhere)]) @ self.root, level)
        margin, band = (quantile(each, self.df) * std_error for each in (level, joint))
        low, high = (0, 1) if self.binary else (-np.inf, np.inf)
        return pd.DataFrame(
            {
                "dose": doses,
                "estimate": estimate.clip(low, high),
                "std_error": std_error,
                "ci_low": (estimate - margin).clip(low, high),
                "ci_high": (estimate + margin).clip(low, high),
                "band_low": (estimate - band).clip(low, high),
                "band_high": (estimate + band).clip(low, high),
                "slope": np.where(doses == self.basis.atom, np.nan, self.basis.slopes(doses) @ self.coef),
                "supported": self.support(doses),
            }
        )
