"""What held-out residuals still hold: the patterns that the learners have missed, if there are any."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from deconfound.learners import patterns
from deconfound.learners.code import components, learning_rows
from deconfound.nuisance.targets import Problem

FEWEST_ROWS = 100  # half of which could show no pattern


@dataclass(frozen=True)
class Found:
    """The patterns that half of the rows showed in some columns, as the other half bears them out."""

    rows: np.ndarray  # the other half
    x: np.ndarray  # their values in those columns
    axes: dict[str, np.ndarray]  # this and the next two are by the kind of pattern
    indices: dict[str, np.ndarray]
    deviates: dict[str, float]


@dataclass(frozen=True)
class Remainder:
    """Some rows, in random order and in two halves that share no cluster, whose residuals are to be scanned."""

    problem: Problem
    index: np.ndarray
    second: np.ndarray  # marks the second half
    allowed: Sequence[int] | None  # the matrix's columns that may be used, if not all

    @classmethod
    def of(cls, problem: Problem, known: np.ndarray, allowed: Sequence[int] | None) -> Self:
        rng = np.random.default_rng(0)
        index = rng.permutation(np.flatnonzero(known))[: learning_rows(problem.matrix.shape[1])]
        cluster = problem.rows.cluster
        unit = np.arange(len(index)) if cluster is None else rng.permutation(cluster.max() + 1)[cluster[index]]
        return cls(problem, index, unit % 2 == 1, allowed)

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.problem.matrix.take(self.index)

    @cached_property
    def columns(self) -> np.ndarray:
        """The rows as learners see them."""
        return self.problem.features.screened(self.matrix, None, self.allowed)[1]

    @cached_property
    def components(self) -> np.ndarray:
        """The rows' leading principal components, if their columns share causes."""
        return components(self.matrix.take(self.problem.measured(self.allowed), 1))

    def scan(self, x: np.ndarray, values: np.ndarray, residual: np.ndarray, *, swapped: bool = False) -> Found | None:
        """Learn from the first half, and judge by the second. `x` is `columns` or `components`."""
        judged = self.second != swapped
        if len(self.index) < FEWEST_ROWS or judged.all() or not judged.any() or not x.shape[1]:
            return None
        values = values[self.index]
        residual = residual[self.index]
        columns = patterns.smooth_columns(x[~judged], values[~judged], residual[~judged])
        if not len(columns):
            return None
        x = x[:, columns]
        found = patterns.scan(x[~judged], residual[~judged])
        rows = self.index[judged]
        cluster = self.problem.rows.cluster
        indices = {kind: each.predict(x[judged]) for kind, each in found.items()}
        deviates = {
            kind: patterns.deviate(index, residual[judged], None if cluster is None else cluster[rows])
            for kind, index in indices.items()
        }
        return Found(rows, x[judged], {kind: each.axes for kind, each in found.items()}, indices, deviates)
