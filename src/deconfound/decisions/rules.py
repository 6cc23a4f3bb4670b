"""Rules that give each row an arm: by its estimated gains and the prices of the limits, or by a tree."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from deconfound.decisions.terms import Terms
from deconfound.formulas import at_arm, for_each_row, regressed
from deconfound.records import saved_as, saved_as_formula
from deconfound.study.encoding import Feature

TIE = 1e-4  # gains this close, relatively, are settled by lot. Single precision could not rank them anyway
HALVINGS = 40  # of the bracket of a budget's price, which fix it far more finely than `TIE`


class Options(NamedTuple):
    """What is open to some rows."""

    gain: np.ndarray  # (row, arm): the effect, with more being better
    cost: np.ndarray  # (row, arm)
    allowed: np.ndarray  # (row, arm); always so for the control
    lot: np.ndarray  # uniform between 0 and 1

    def only(self, wanted: np.ndarray) -> "Options":
        return Options(*(each[wanted] for each in self))


def within(values: np.ndarray, weight: np.ndarray, share: float) -> float:
    """A cut such that the values above it have as much of the weight as fits in `share`."""
    order = np.argsort(-values, kind="stable")
    count = (weight[order].cumsum() <= share * weight.sum() * (1 + 1e-12)).sum()
    ordered = np.r_[np.inf, values[order], -np.inf]
    return float(ordered[count] / 2 + ordered[count + 1] / 2)


@saved_as("policy prices")
@dataclass(frozen=True)
class Prices:
    """The Lagrange multipliers of the limits. With them, each row's best arm is a matter for that row alone, as in
    Sverdrup, Wu, Athey and Wager, "Qini Curves for Multi-Armed Treatment Rules"."""

    markup: float = 0.0  # on every cost, for the budget
    toll: float = 0.0  # on every treated row, for the share

    @classmethod
    def of(cls, options: Options, weight: np.ndarray, terms: Terms) -> "Prices":
        def tolled(markup: float) -> Prices:
            if terms.share is None:
                return cls(markup)
            best = cls(markup).merit(options, terms.control)[1] / (1 + TIE * options.lot)
            return cls(markup, max(within(best.clip(0), weight, terms.share), 0.0))

        def fits(prices: Prices) -> bool:
            spent = np.take_along_axis(options.cost, prices.arms(options, terms.control)[:, None], 1)[:, 0]
            return terms.budget is None or weight @ spent <= terms.budget * weight.sum() * (1 + 1e-12)

        if fits(free := tolled(0.0)):
            return free
        if terms.budget == 0:
            return tolled(1e100)
        ratios = options.gain / np.where(options.cost > 0, options.cost, np.inf)
        low, high = 0.0, float(np.arcsinh(ratios.max()))  # on this scale, since a cost near 0 makes a ratio huge
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            low, high = (low, middle) if fits(tolled(float(np.sinh(middle)))) else (middle, high)
        return tolled(float(np.sinh(high)))

    def merit(self, options: Options, control: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best arm but the control, and what it gains there before the toll."""
        charge = 1 + self.markup * (1 + TIE * options.lot)
        arm = np.full(len(charge), control)
        best = np.full(len(charge), -np.inf)
        for k in range(options.gain.shape[1]):
            if k != control:
                net = np.where(options.allowed[:, k], options.gain[:, k] - charge * options.cost[:, k], -np.inf)
                arm[net > best] = k
                best = np.maximum(net, best)
        return arm, best

    def arms(self, options: Options, control: int) -> np.ndarray:
        arm, best = self.merit(options, control)
        return np.where(best > self.toll * (1 + TIE * options.lot), arm, control)


@saved_as_formula("effects")
@dataclass(frozen=True)
class Reduced:
    """The estimated effects, as far as a few columns can tell them."""

    columns: np.ndarray
    models: list[Any]  # a regressor for each contrast, or None where the effect does not vary
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, effects: np.ndarray, weight: np.ndarray, columns: np.ndarray) -> Self:
        """`x` has just those columns, and its rows in random order."""
        from deconfound.learners.sample import Task
        from deconfound.learners.splines import Splines
        from deconfound.learners.trees import Trees

        centre = np.average(effects, 0, weight)
        scale = effects.std(0)
        models = []
        for values, middle, spread in zip(effects.T, centre, scale, strict=True):
            task = Task(x, x[:, :0], (values - middle) / (spread or 1), weight, binary=False, dose=False, seed=0)
            models.append(Trees.fit(task, Splines.fit(task)) if spread > TIE * abs(middle) else None)
        return cls(columns, models, centre, scale)

    def of_columns(self, x: np.ndarray) -> np.ndarray:
        values = [regressed(model, x, [x[:, :0]])[:, 0] if model else for_each_row(x, 0.0) for model in self.models]
        return self.centre + self.scale * np.stack(values, 1)

    def effects(self, x: np.ndarray) -> np.ndarray:
        return self.of_columns(x.take(self.columns, 1))


@dataclass(frozen=True)
class Split:
    feature: Feature
    cut: float  # in the column's own units. A value up to it goes to the low side
    dated: bool = False

    @property
    def edge(self) -> np.float32:
        """The cut, encoded just as a row with that value is, on a scale that rises with the value."""
        return np.float32((self.cut - self.feature.centre) / abs(self.feature.scale))

    def low(self, encoded: np.ndarray) -> np.ndarray:
        return encoded * np.float32(np.sign(self.feature.scale)) <= self.edge


@dataclass(frozen=True)
class Tree:
    """A split with a tree on either side; or a leaf, in which rows take the arms in order of their lots."""

    split: Split | None = None
    sides: "tuple[Tree, ...]" = ()  # the low one first
    ends: np.ndarray | None = None  # by arm: the lots up to which rows take it

    @property
    def chances(self) -> dict[int, float]:
        """Of the arms that a leaf gives."""
        return {arm: each for arm, each in enumerate(np.diff(np.r_[0, self.ends]).tolist()) if each > 0}

    def leaves(self, path: tuple[tuple[Split, bool], ...] = ()) -> Iterator[tuple["Tree", tuple]]:
        """Each, with the splits that lead to it and whether it lies on their low side."""
        if self.split is None:
            yield self, path
            return
        for side, low in zip(self.sides, (True, False), strict=True):
            yield from side.leaves((*path, (self.split, low)))

    def features(self) -> list[Feature]:
        """That it splits on."""
        return list(dict.fromkeys(split.feature for _, path in self.leaves() for split, _ in path))

    def leaf_of(self, x: np.ndarray, features: list[Feature]) -> np.ndarray:
        """Each row's place among the leaves. `features` are the columns of `x`."""
        if self.split is None:
            return for_each_row(x, 0)
        low, high = self.sides
        is_low = self.split.low(x[:, features.index(self.split.feature)])
        return np.where(is_low, low.leaf_of(x, features), len(list(low.leaves())) + high.leaf_of(x, features))

    def with_ends(self, ends: Iterator[np.ndarray]) -> "Tree":
        """With these for its leaves, and without any split that then changes nothing."""
        if self.split is None:
            return Tree(ends=next(ends))
        low, high = (side.with_ends(ends) for side in self.sides)
        alike = low.ends is not None and high.ends is not None and np.array_equal(low.ends, high.ends)
        return low if alike else Tree(self.split, (low, high))

    def leaf_ends(self) -> np.ndarray:
        """(leaf, arm)"""
        return np.array([leaf.ends for leaf, _ in self.leaves()])


@saved_as_formula("__call__")
@dataclass(frozen=True)
class LeafFinder:
    tree: Tree
    features: list[Feature]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.tree.leaf_of(x, self.features)


def by_lot(ends: np.ndarray, allowed: np.ndarray, lot: np.ndarray, control: int) -> np.ndarray:
    """Each row's arm, from its leaf's `ends`."""
    arm = (ends <= lot[:, None]).sum(1)
    return np.where(at_arm(allowed, arm), arm, control)
