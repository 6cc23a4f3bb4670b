"""The linear learner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from deconfound.learners.sample import Task
from deconfound.records import saved_as

INTERACTING_COLUMNS = 400  # the most products with the treatment
OUTLYING = 0.002  # the share of doses at each end beyond which their square and cube are held flat


def _usual_range(t: np.ndarray) -> tuple[float, float]:
    """Of the softened dose, without an atom, which a third feature marks."""
    others = t[t[:, 2] == 0] if t.shape[1] > 2 and not t[:, 2].all() else t
    low, high = np.quantile(others[:, 0], [OUTLYING, 1 - OUTLYING])
    return float(low), float(high)


@saved_as("ridge")
@dataclass(frozen=True)
class Linear:
    """Ridge regression on the covariates and on their products with the treatment."""

    coef: np.ndarray
    centre: np.ndarray  # of the treatment features that interact
    dose: bool
    bounds: tuple[float, float]  # of the softened dose

    @staticmethod
    def _own(t: np.ndarray, dose: bool, bounds: tuple[float, float]) -> np.ndarray:
        if not dose:
            return t
        soft = t[:, :1].clip(*bounds)
        return np.hstack([t, soft**2, soft**2 * soft])  # NumPy's third power is fifty times as slow

    @classmethod
    def fit(cls, task: Task) -> Self:
        from deconfound.learners import ridge  # scoring a saved model needs no SciPy

        x = task.x
        t = task.t
        bounds = _usual_range(t) if task.dose else (0.0, 0.0)
        interacting = 1 if task.dose else t.shape[1]
        if interacting * x.shape[1] > min(INTERACTING_COLUMNS, len(x) / 4):
            interacting = 0
        centre = t.mean(0)[:interacting]
        products = [x * (t[:, [j]] - value) for j, value in enumerate(centre)]
        coef = ridge.fit(
            cls._own(t, task.dose, bounds), [x, *products], task.y, task.weight, task.binary, t.shape[1] > 0
        )
        return cls(coef, centre, task.dose, bounds)

    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        split = len(self.coef) - x.shape[1] * (1 + len(self.centre))
        slopes = x @ self.coef[split:].reshape(-1, x.shape[1]).T.astype(np.float32)
        for t in treatments:
            varying = (slopes[:, 1:] * (t[:, : len(self.centre)] - self.centre)).sum(1)
            yield (self.coef[0] + self._own(t, self.dose, self.bounds) @ self.coef[1:split] + slopes[:, 0] + varying)
