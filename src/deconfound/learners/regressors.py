"""The stack's learners other than CausalEGM: linear, spline and tree regressions.

Each predicts a target from covariates `x` and treatment features `t`. When the target is the
treatment itself, `t` has no columns. Fitted ones answer for several `t` at once, on the logit
scale if the target is binary.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import lightgbm
import numpy as np

from deconfound import tasks
from deconfound.learners import ridge, terms
from deconfound.learners.terms import Term

SEARCH_CELLS = 5_000_000  # the term search looks at no more; its coefficients use every row
INTERACTING_COLUMNS = 400


@dataclass(frozen=True)
class Task:
    """One regression problem, its rows in random order."""

    x: np.ndarray
    t: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    binary: bool
    dose: bool
    seed: int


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
        return np.hstack([t, soft**2, soft**3])

    @classmethod
    def fit(cls, task: Task) -> Self:
        x, t = task.x, task.t
        bounds = tuple(np.quantile(t[:, 0], [0.002, 0.998]).tolist()) if task.dose else (0.0, 0.0)
        interacting = 1 if task.dose else t.shape[1]
        centre = t.mean(0)[: interacting * (interacting * x.shape[1] <= min(INTERACTING_COLUMNS, len(x) / 4))]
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


@dataclass(frozen=True)
class Splines:
    """Terms found by `terms.search`, on top of a ridge fit that catches many weak covariates."""

    terms: tuple[Term, ...]
    coef: np.ndarray
    low: np.ndarray  # squares and cubes are held flat outside the covariates' training range
    high: np.ndarray

    @classmethod
    def fit(cls, task: Task) -> Self:
        x, t = task.x, task.t
        rows = slice(max(4000, min(40_000, SEARCH_CELLS // x.shape[1])))
        columns = np.ascontiguousarray(np.hstack([x[rows], t[rows]]).T)
        found = terms.search(columns, x.shape[1], task.y[rows], task.weight[rows])
        draft = cls(tuple(found), np.empty(0), x.min(0), x.max(0))
        values = np.empty((len(found), len(x)), np.float32)
        for row, term, part in zip(values, found, draft._covariate_parts(x), strict=True):
            row[:] = part * draft._treatment_part(term, t)
        coef = ridge.fit(values.T, [x], task.y, task.weight, task.binary, t.shape[1] > 0)
        return cls(draft.terms, coef, draft.low, draft.high)

    def _covariate_parts(self, x: np.ndarray) -> Iterator[Any]:
        used = {j for term in self.terms for j, *_ in term if j < x.shape[1]}
        held = {j: x[:, j].clip(self.low[j], self.high[j]) for j in used}
        for term in self.terms:
            part: Any = 1.0
            for j, shape, at in term:
                if j in held:
                    part = part * terms.factor(held[j] if shape == terms.POWER and at > 1 else x[:, j], shape, at)
            yield part

    def _treatment_part(self, term: Term, t: np.ndarray) -> Any:
        part: Any = 1.0
        for j, shape, at in term:
            if j >= len(self.low):
                part = part * terms.factor(t[:, j - len(self.low)], shape, at)
        return part

    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        split = 1 + len(self.terms)
        slopes = {(): self.coef[0] + x @ self.coef[split:].astype(np.float32)}
        for term, coef, part in zip(self.terms, self.coef[1:split], self._covariate_parts(x), strict=True):
            own: Any = tuple(item for item in term if item[0] >= x.shape[1])
            slopes[own] = slopes.get(own, 0.0) + coef * part
        for t in treatments:
            yield np.asarray(sum(slope * self._treatment_part(own, t) for own, slope in slopes.items()))


@dataclass(frozen=True)
class Trees:
    """Boosted trees on what a smooth model leaves, stopped early on a slice of the training rows."""

    start: Linear | Splines
    text: str  # LightGBM's own format; empty if no tree helped

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.text)

    @classmethod
    def fit(cls, task: Task, start: Linear | Splines) -> Self:
        offset = next(start.predict(task.x, [task.t]))
        features, held = np.hstack([task.x, task.t]), min(len(task.y) // 6, 20_000)
        settings = {
            "objective": "binary" if task.binary else "l2",
            "learning_rate": 0.1,
            "num_leaves": int(np.clip(len(task.y) ** 0.3, 4, 48)),
            "min_data_in_leaf": int(np.clip(len(task.y) / 30, 5, 20)),
            "feature_fraction": 0.7,
            "lambda_l2": 5.0,
            "max_bin": 63,
            "bin_construct_sample_cnt": 20_000,
            "seed": task.seed,
            "num_threads": 1,
            "deterministic": True,
            "force_col_wise": True,
            "verbose": -1,
        }
        fit, check = (
            lightgbm.Dataset(features[rows], task.y[rows], weight=task.weight[rows], init_score=offset[rows])
            for rows in (slice(held, None), slice(held))
        )
        booster = lightgbm.train(
            settings,
            fit,
            500,
            valid_sets=[check],
            callbacks=[lightgbm.early_stopping(15, verbose=False), lambda _: tasks.checkpoint()],
        )
        return cls(start, booster.model_to_string() if booster.best_iteration > 2 else "")

    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        features = np.hstack([x, treatments[0]]) if self.text else x
        for t, smooth in zip(treatments, self.start.predict(x, treatments), strict=True):
            if self.text:
                features[:, x.shape[1] :] = t
                smooth = smooth + self._booster.predict(features, raw_score=True, num_threads=1)
            yield smooth
