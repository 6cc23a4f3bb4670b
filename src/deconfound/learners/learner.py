"""The learners of a stack behind one interface: fit on samples, get a `Model` for each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy.special import expit, logit
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from deconfound.learners.linear import Linear
from deconfound.learners.sample import Arms, Dose, Model, Sample, Task
from deconfound.learners.splines import Splines
from deconfound.learners.trees import Trees

BOTH = ("outcome", "treatment")


class Regression(Protocol):
    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterator[np.ndarray]: ...


@dataclass(frozen=True)
class Learner:
    name: str
    fit: Callable[[Sequence[Sample]], Sequence[Model]]
    roles: tuple[str, ...] = BOTH
    width: int = 400  # wider tables are screened to this many columns
    network: bool = False  # a CausalEGM, whose folds an accelerator can train at once


@dataclass(frozen=True)
class Regressions:
    """Separate regressions for the outcome and for the treatment, as one `Model`."""

    outcome: Regression | None
    arms: list[Regression]  # for a dose, one; for two arms, the second against the first
    coding: Arms | Dose
    binary: bool
    centre: float
    scale: float
    bounds: tuple[float, float]

    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        assert self.outcome is not None
        raw = np.stack(list(self.outcome.predict(x, [self.coding.features(t) for t in treatments.T])), 1)
        return expit(raw) if self.binary else self.centre + self.scale * raw.astype(float).clip(*self.bounds)

    def treatment(self, x: np.ndarray) -> np.ndarray:
        raw = np.stack([next(model.predict(x, [x[:, :0]])) for model in self.arms], 1).astype(float)
        if isinstance(self.coding, Dose):
            return raw.clip(-4, 4)
        chances = expit(np.c_[-raw, raw] if self.coding.count == 2 else raw).clip(1e-12)
        return chances / chances.sum(1, keepdims=True)


@dataclass(frozen=True)
class _FitRegressions:
    fit: Callable[[Task], Regression]
    roles: tuple[str, ...]

    def __call__(self, samples: Sequence[Sample]) -> list[Regressions]:
        return [self._one(sample) for sample in samples]

    def _one(self, sample: Sample) -> Regressions:
        coding, seen = sample.coding, ~np.isnan(sample.y)
        known, dose = sample if seen.all() else sample.rows(seen), isinstance(coding, Dose)
        centre, scale = (0.0, 1.0) if sample.binary else (known.y.mean(), known.y.std() or 1.0)
        y = np.float32((known.y - centre) / scale).astype(float)  # rounding makes the units irrelevant
        outcome, arms = None, []
        if "outcome" in self.roles:
            outcome = self.fit(
                Task(known.x, coding.features(known.t), y, known.weight, sample.binary, dose, sample.seed)
            )
        if "treatment" in self.roles:
            targets = coding.target(sample.t).T.astype(float)
            arms = [
                self.fit(Task(sample.x, sample.x[:, :0], target, sample.weight, not dose, False, sample.seed))
                for target in targets[len(targets) == 2 :]
            ]
        bounds = (float(y.min() - np.ptp(y)), float(y.max() + np.ptp(y)))
        return Regressions(outcome, arms, coding, sample.binary, float(centre), float(scale), bounds)


def _splines(task: Task) -> Regression:
    return Trees.fit(task, Splines.fit(task))


def _trees(task: Task) -> Regression:
    return Trees.fit(task, Linear.fit(task))


BUILT_IN: dict[str, tuple[Callable[[Task], Regression], int]] = {
    "splines": (_splines, 400),
    "trees": (_trees, 400),
    "linear": (Linear.fit, 1000),
}


def built_in(name: str, roles: tuple[str, ...] = BOTH) -> Learner:
    fit, width = BUILT_IN[name]
    return Learner(name, _FitRegressions(fit, roles), roles, width)


@dataclass(frozen=True)
class Foreign:
    """A user's scikit-learn estimator. It sees the covariates and then the treatment's features."""

    estimator: Any
    binary: bool = False

    def fit(self, task: Task) -> "Foreign":
        estimator = seeded(self.estimator, task.seed)
        weighted = np.ptp(task.weight) > 0 and has_fit_parameter(estimator, "sample_weight")
        estimator.fit(np.hstack([task.x, task.t]), task.y, **({"sample_weight": task.weight} if weighted else {}))
        return replace(self, estimator=estimator, binary=task.binary)

    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        for t in treatments:
            features, model = np.hstack([x, t]), self.estimator
            values = model.predict_proba(features)[:, -1] if is_classifier(model) else np.ravel(model.predict(features))
            yield logit(values.astype(float).clip(1e-6, 1 - 1e-6)) if self.binary else values


def seeded(estimator: Any, seed: int) -> Any:
    """A fresh copy, with the study's seed wherever the user left `random_state` open."""
    copy = clone(estimator)
    return copy.set_params(
        **{k: seed for k, v in copy.get_params().items() if k.endswith("random_state") and v is None}
    )


def foreign(name: str, estimator: Any, role: str) -> Learner:
    return Learner(name, _FitRegressions(Foreign(estimator).fit, (role,)), (role,), 10_000)
