"""The spline learner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from deconfound.learners import terms
from deconfound.learners.sample import Task
from deconfound.learners.terms import Term
from deconfound.records import saved_as

# A term too faint to find in m rows leaves a bias of the order of 1 / m, against a standard error of 1 / sqrt(rows).
# So the search looks at a multiple of sqrt(rows), within these limits. Its coefficients use every row.
SEARCH_MULTIPLE, SEARCH_ROWS, SEARCH_CELLS = {"outcome": 100, "treatment": 60}, 40_000, 5_000_000


@saved_as("splines")
@dataclass(frozen=True)
class Splines:
    """Terms found by `search.search`, on top of a ridge fit that catches many weak covariates."""

    terms: tuple[Term, ...]
    coef: np.ndarray
    low: np.ndarray  # squares and cubes are held flat outside the covariates' training range
    high: np.ndarray

    @classmethod
    def fit(cls, task: Task) -> Self:
        from deconfound.learners import ridge, search  # scoring a saved model needs no SciPy

        x, t = task.x, task.t
        enough = int(SEARCH_MULTIPLE["outcome" if t.shape[1] else "treatment"] * len(x) ** 0.5)
        rows = slice(max(4000, min(enough, SEARCH_ROWS, SEARCH_CELLS // x.shape[1])))
        columns = np.ascontiguousarray(np.hstack([x[rows], t[rows]]).T)
        found = search.search(columns, x.shape[1], task.y[rows], task.weight[rows])
        draft = cls(tuple(found), np.empty(0), x.min(0), x.max(0))
        values = np.empty((len(found), len(x)), np.float32)
        for row, term, part in zip(values, found, draft._covariate_parts(x), strict=True):
            row[:] = part * draft._treatment_part(term, t)
        coef = ridge.fit(values.T, [x], task.y, task.weight, task.binary, t.shape[1] > 0)
        return cls(draft.terms, coef, draft.low, draft.high)

    def _covariate_parts(self, x: np.ndarray) -> Iterator[Any]:
        used = sorted({j for term in self.terms for j, *_ in term if j < x.shape[1]})
        columns = np.ascontiguousarray(x.take(used, 1).T)
        plain = dict(zip(used, columns, strict=True))
        held = dict(zip(used, columns.clip(self.low[used, None], self.high[used, None]), strict=True))
        for term in self.terms:
            part: Any = None
            for j, shape, at in term:
                if j in plain:
                    values = terms.factor((held if shape == terms.POWER and at > 1 else plain)[j], shape, at)
                    part = values if part is None else part * values
            yield 1.0 if part is None else part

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
