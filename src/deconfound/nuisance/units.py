"""The outcome's scale for learners."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from deconfound.study.rows import Rows


@dataclass(frozen=True)
class Units:
    """The outcome as learners see it. Its origin, unit and direction then cannot affect a fit."""

    centre: float
    scale: float

    @classmethod
    def of(cls, y: np.ndarray, binary: bool) -> Self:
        if binary:
            return cls(0.0, 1.0)
        y = y[~np.isnan(y)]
        skew = np.mean(((y - y.mean()) / y.std()) ** 3)
        return cls(float(y.mean()), float(y.std() * (-1 if skew < -1e-6 else 1)))

    def reduce(self, rows: Rows) -> Rows:
        return replace(rows, y=np.float32((rows.y - self.centre) / self.scale).astype(float))

    def restore(self, values: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * values.astype(float, copy=False)
