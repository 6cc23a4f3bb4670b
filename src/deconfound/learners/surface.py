"""A quick smooth regression, for a function that only steers or describes an estimate."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from deconfound.formulas import for_each_row, regressed
from deconfound.learners.features import screen
from deconfound.learners.sample import Task
from deconfound.learners.splines import Splines

MOST_COLUMNS = 100  # beyond which the search for terms would take as long as the estimate did


@dataclass(frozen=True)
class Surface:
    """A smooth function of the covariates."""

    columns: np.ndarray
    splines: Splines | None  # None if it is constant
    centre: float
    scale: float

    @classmethod
    def fit(cls, x: np.ndarray, values: np.ndarray, weight: np.ndarray, usable: np.ndarray) -> Self:
        """To rows in random order, from the `usable` columns."""
        centre = float(np.average(values, weights=weight))
        scale = float(np.sqrt(np.average((values - centre) ** 2, weights=weight)))
        if not len(usable) or scale <= 1e-6 * abs(centre):
            return cls(usable, None, centre, 0.0)
        values = (values - centre) / scale
        weight = weight / weight.mean()
        columns = usable[screen(x.take(usable, 1), (values * weight)[:, None], MOST_COLUMNS)]
        task = Task(x.take(columns, 1), x[:, :0], values, weight, binary=False, dose=False, seed=0)
        return cls(columns, Splines.fit(task), centre, scale)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.splines is None:
            return for_each_row(x, self.centre)
        return self.centre + self.scale * regressed(self.splines, x.take(self.columns, 1), [x[:, :0]])[:, 0]
