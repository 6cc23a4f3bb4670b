"""What every learner is given, and what its fitted model must answer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import numpy as np
from scipy.special import ndtr, ndtri

from deconfound.formulas import for_each_row

T = TypeVar("T")
ATOM_SHARE, ATOM_ROWS = 0.05, 20  # if zero is the dose of this share, or of this many, it may sit off the curve
FEWEST_DOSES = 10  # with no more distinct ones, each dose is an atom
FAR_SHARE = 0.001  # of the doses at each end, other than an atom, that share one normal score


def robust_scale(values: np.ndarray) -> float:
    """The interquartile range in standard deviations, or failing that the mean deviation."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    return float(max((high - low) / 1.349, 0.25 * np.abs(values - middle).mean()) or 1.0)


class Coding(Protocol):
    """How learners see the treatment that a target is conditioned on."""

    def features(self, t: np.ndarray) -> np.ndarray: ...

    def target(self, t: np.ndarray) -> np.ndarray:
        """What a model of the treatment predicts."""


@dataclass(frozen=True)
class Unconditional:
    """For a target that is predicted from the covariates alone."""

    def features(self, t: np.ndarray) -> np.ndarray:
        return for_each_row(t, np.zeros(0, np.float32))

    def target(self, t: np.ndarray) -> np.ndarray:
        return self.features(t)


@dataclass(frozen=True)
class Arms:
    """A treatment coded 0, 1, ... `count - 1`."""

    count: int

    def features(self, t: np.ndarray) -> np.ndarray:
        return self.target(t)[:, 1:]

    def target(self, t: np.ndarray) -> np.ndarray:
        return (t[:, None] == np.arange(self.count)).astype(np.float32)


@dataclass(frozen=True)
class Dose:
    """The scales on which learners see a continuous treatment."""

    centre: float
    scale: float
    values: np.ndarray  # distinct quantiles
    ranks: np.ndarray  # the share of rows below each, counting half of any ties
    atom: float | None

    @classmethod
    def of(cls, t: np.ndarray) -> Self:
        """With an atom, the scales are those of the other doses, however few they are."""
        ordered = np.sort(t)
        distinct = 1 + np.count_nonzero(np.diff(ordered))
        has_atom = ordered[0] == 0 and np.sum(t == 0) >= min(ATOM_SHARE * len(t), ATOM_ROWS) and distinct > FEWEST_DOSES
        others = ordered[ordered > 0] if has_atom else ordered
        values = np.unique(np.r_[ordered[0], np.quantile(others, np.linspace(0, 1, 201), method="nearest")])
        ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (2 * len(t))
        return cls(float(np.median(others)), robust_scale(others), values, ranks, 0.0 if has_atom else None)

    def linear(self, t: np.ndarray) -> np.ndarray:
        return (t - self.centre) / self.scale

    def features(self, t: np.ndarray) -> np.ndarray:
        """The dose with its tails drawn in, the dose itself, and whether it is the atom."""
        columns = [2 * np.arcsinh(self.linear(t) / 2), self.linear(t)]
        return np.stack(columns if self.atom is None else [*columns, t == self.atom], 1).astype(np.float32)

    def logarithmic(self, t: np.ndarray) -> np.ndarray:
        """Much like the log of the dose above the lowest, the scale on which many doses act."""
        return np.arcsinh((t - self.values[0]) / (self.values[1 + len(self.values) // 11] - self.values[0])) - 2

    def target(self, t: np.ndarray) -> np.ndarray:
        """Normal scores, which no outlying dose can dominate."""
        others = 1 if self.atom is None else 1 - 2 * self.ranks[0]
        scores = np.interp(t, self.values, ndtri(self.ranks.clip(FAR_SHARE, 1 - FAR_SHARE * others)))
        return scores.astype(np.float32)[:, None]

    def from_target(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(ndtr(scores), self.ranks, self.values)


@dataclass(frozen=True)
class Sample:
    """Training rows for one target, `y`, which is NaN where it is unknown."""

    x: np.ndarray
    t: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    coding: Any  # a `Coding`
    binary: bool
    seed: int
    cluster: np.ndarray | None = None  # each row's independent unit, if rows are not
    shared: dict[Any, Any] = field(default_factory=dict)  # among the learners that get these very rows and target

    def rows(self, index: np.ndarray | slice) -> Self:
        by_row = {name: getattr(self, name) for name in ("x", "t", "y", "weight", "cluster")}
        return replace(self, shared={}, **{name: each[index] for name, each in by_row.items() if each is not None})


@dataclass(frozen=True)
class Task:
    """One regression of `y` on covariates `x` and treatment features `t`, its rows in random order.

    When the target is the treatment itself, `t` has no columns. A fitted regression answers for several `t` at once,
    on the logit scale if the target is binary.
    """

    x: np.ndarray
    t: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    binary: bool
    dose: bool
    seed: int
    cluster: np.ndarray | None = None  # each row's independent unit, if rows are not
    shared: dict[Any, Any] = field(default_factory=dict)

    def first(self, count: int) -> "Task":
        """At most this many rows."""
        if len(self.y) <= count:
            return self
        by_row = {name: getattr(self, name) for name in ("x", "t", "y", "weight", "cluster")}
        return replace(self, shared={}, **{name: each[:count] for name, each in by_row.items() if each is not None})

    def once(self, fit: Callable[["Task"], T]) -> T:
        """A fit that several learners start from. It must not depend on the seed."""
        if fit not in self.shared:
            self.shared[fit] = fit(self)
        return self.shared[fit]


def each_arm(rows: int, arms: int) -> np.ndarray:
    return np.broadcast_to(np.arange(arms), (rows, arms))


class Model(Protocol):
    def predict(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        """The target's expected values, of the shape of `treatments`: one row for each of `x`, any columns."""


@runtime_checkable
class Average(Model, Protocol):
    """A model that may be a weighted average of two parts, whose weights are best left to held-out rows."""

    @property
    def averaged(self) -> bool: ...

    def with_share(self, share: float) -> "Average":
        """With this weight for the first part."""
