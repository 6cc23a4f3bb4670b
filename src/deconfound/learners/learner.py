"""The learners of a stack behind one interface: fit on samples, and get a `Model` for each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from deconfound.formulas import by_column, expit, regressed
from deconfound.learners.sample import Coding, Dose, Model, Sample, Task

BOTH = ("outcome", "treatment")


@dataclass(frozen=True)
class Learner:
    name: str
    fit: Callable[[Sequence[Sample]], Sequence[Model]]
    roles: tuple[str, ...] = BOTH  # of the targets that it serves
    width: int = 400  # wider tables are screened to this many columns
    network: bool = False  # on an accelerator, its folds train at once
    reserve: bool = False  # is it called in only where the others leave a pattern in the residuals?
    encodes: bool = False  # does it bring a code of the covariates, on which all the learners may then be tried?
    needs_labels: bool = False  # a classifier, whose target must be 0 or 1
    # If its model of the outcome learns the treatment on the way: how to get the model of that.
    treatment_head: Callable[[Any], Model] | None = None


class Regressor(Protocol):
    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterable[np.ndarray]: ...


@dataclass(frozen=True)
class Regression:
    """A regressor as a `Model`: in the target's own units, and never far outside its range."""

    regressor: Regressor
    coding: Coding
    binary: bool
    centre: float
    scale: float
    bounds: tuple[float, float]

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        raw = regressed(self.regressor, x, by_column(self.coding.features, treatments))
        return expit(raw) if self.binary else self.centre + self.scale * raw.astype(float).clip(*self.bounds)


@dataclass(frozen=True)
class OneAgainstRest:
    """The chance of each arm, from a model for each. Two arms need only the second's."""

    models: list[Model]

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        chances = np.concatenate([model.predict(x, treatments) for model in self.models], 1).astype(float)
        if len(self.models) == 1:
            chances = np.concatenate([1 - chances, chances], 1)
        chances = chances.clip(1e-12)
        return chances / chances.sum(1, keepdims=True)


@dataclass(frozen=True)
class Constant:
    chances: np.ndarray  # of each arm; or one value, whatever the treatment

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        return np.zeros_like(treatments, float) + self.chances


@dataclass(frozen=True)
class Regressing:
    """Makes a learner's `fit` of a function from a `Task` to a `Regressor`."""

    fit: Callable[[Task], Regressor]

    def __call__(self, samples: Sequence[Sample]) -> list[Regression]:
        return [self._one(sample) for sample in samples]

    def _one(self, sample: Sample) -> Regression:
        coding = sample.coding
        seen = ~np.isnan(sample.y)
        known = sample if seen.all() else sample.rows(seen)
        centre, scale = (0.0, 1.0) if sample.binary else (known.y.mean(), known.y.std() or 1.0)
        y = np.float32((known.y - centre) / scale).astype(float)  # rounding makes the units irrelevant
        task = Task(
            known.x,
            coding.features(known.t),
            y,
            known.weight,
            binary=sample.binary,
            dose=isinstance(coding, Dose),
            seed=sample.seed,
            cluster=known.cluster,
            shared=sample.shared,
        )
        bounds = (float(y.min() - np.ptp(y)), float(y.max() + np.ptp(y)))
        return Regression(self.fit(task), coding, sample.binary, float(centre), float(scale), bounds)
