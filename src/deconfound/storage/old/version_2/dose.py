"""A curve, which held a square root of its covariance and a copy of its average slope."""

from typing import Any

import numpy as np
import pandas as pd

from deconfound.storage.old.records import Old
from deconfound.storage.old.version_2 import today


def _curve(old: Old) -> Any:
    error = today("covariance", matrix=old.root @ old.root.T, df=np.full(len(old.coef), old.df))
    coefficients = today("estimates", values=old.coef, error=error)
    support = old.support
    by_dose = pd.DataFrame({"dose": support.doses, "rows_nearby": support.nearby, "comparable": support.comparable})
    kept = old.without("coef", "root", "df", "slope", "support")
    return today("curve", **kept, coefficients=coefficients, support_by_dose=by_dose)


CONVERTERS = {"curve": _curve}
