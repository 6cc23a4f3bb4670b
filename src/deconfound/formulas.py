"""Formulas: how a saved model joins its parts, as a list of array operations.

A file holds a few general parts, such as splines, trees and networks. Whatever an estimator makes of them is ordinary
NumPy code, which is saved by running it once on `Symbol`s in place of arrays and listing the steps. So the arithmetic
is written once, and a file predicts as it did however that code changes later.

Such code may use the `OPERATIONS`, and any method of a part that is marked `one_step`. It may not branch on an array,
take its `len` or assign into it. Each of those is a TypeError when the model is saved.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, partialmethod, wraps
from inspect import signature
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse, special

from deconfound.errors import DeconfoundError, listing
from deconfound.records import saved_as

F = TypeVar("F", bound=Callable[..., Any])
Step = tuple[str, list[Any], dict[str, Any]]  # an operation's name, its arguments and its keywords


@dataclass(frozen=True)
class Earlier:
    """Among a step's arguments, the result of an earlier step."""

    step: int


def _substituted(value: Any, substitute: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)([_substituted(item, substitute) for item in value])
    return substitute(value)


def _needs(value: Any) -> set[int]:
    if isinstance(value, list | tuple):
        return set().union(*map(_needs, value))
    return {value.step} if isinstance(value, Earlier) else set()


def _last_uses(steps: list[Step]) -> list[set[int]]:
    """For each step, the results that it is the last to need, whose memory can then be freed."""
    needed_later: set[int] = set()
    last = []
    for _, arguments, _ in reversed(steps):
        last.append(_needs(arguments) - needed_later)
        needed_later |= last[-1]
    return last[::-1]


def _as_argument(value: Any) -> Any:
    if isinstance(value, Symbol):
        return Earlier(value.step)
    if isinstance(value, np.floating):  # a plain number would not keep its precision
        return np.asarray(value)
    return np.dtype(value).name if isinstance(value, type) else value


class Symbol(NDArrayOperatorsMixin):
    """Stands for the result of the last of `steps`, and adds whatever is done with it to that list."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.step = len(steps) - 1

    def then(self, operation: str, /, *arguments: Any, **keywords: Any) -> "Symbol":
        if operation not in OPERATIONS or "out" in keywords:
            raise TypeError(f"A formula cannot hold {operation}, nor work in place.")
        self.steps.append((operation, _substituted(list(arguments), _as_argument), keywords))
        return Symbol(self.steps)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *arguments: Any, **keywords: Any) -> "Symbol":
        return self.then(ufunc.__name__ if method == "__call__" else method, *arguments, **keywords)

    def __array_function__(self, function: Callable, _: Any, arguments: tuple, keywords: dict) -> "Symbol":
        return self.then(function.__name__, *arguments, **keywords)

    def __getitem__(self, index: Any) -> "Symbol":
        return self.then("getitem", self, index)

    def __getattr__(self, name: str) -> Any:
        if name in _ATTRIBUTES:
            return self.then(f".{name}", self)
        if name in _METHODS:
            return partial(self.then, f".{name}", self)
        raise AttributeError(name)

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("A formula cannot depend on the values or the length of an array.")

    __array__ = __bool__ = __iter__ = __len__ = _refuse


def _steps(function: Callable[..., Any]) -> list[Step]:
    steps: list[Step] = []
    inputs = []
    for place in range(len(signature(function).parameters)):
        steps.append(("input", [place], {}))
        inputs.append(Symbol(steps))
    inputs[0].then("output", function(*inputs))
    return steps


@saved_as("formula")
@dataclass(frozen=True)
class Formula:
    """Answers to the same methods as the object that it was made of."""

    methods: dict[str, list[Step]]

    @classmethod
    def of(cls, **functions: Callable[..., Any]) -> Self:
        return cls({name: _steps(function) for name, function in functions.items()})

    def __post_init__(self) -> None:
        asked = {name for steps in self.methods.values() for name, _, _ in steps}
        if unknown := asked - {"input", *OPERATIONS}:
            raise DeconfoundError(f"The model needs {listing(sorted(unknown))}, which this release does not know.")

    def parts(self) -> list[Any]:
        """What its steps are applied to."""
        return [arguments[0] for steps in self.methods.values() for _, arguments, _ in steps]

    @cached_property
    def _spent(self) -> dict[str, list[set[int]]]:
        return {method: _last_uses(steps) for method, steps in self.methods.items()}

    def _run(self, method: str, *inputs: Any) -> Any:
        results: dict[int, Any] = {}

        def value(argument: Any) -> Any:
            return results[argument.step] if isinstance(argument, Earlier) else argument

        for number, (name, arguments, keywords) in enumerate(self.methods[method]):
            operation = inputs.__getitem__ if name == "input" else OPERATIONS[name]
            results[number] = operation(*_substituted(arguments, value), **keywords)
            for step in self._spent[method][number]:
                del results[step]
        return results[number]

    __call__ = partialmethod(_run, "__call__")
    effects = partialmethod(_run, "effects")
    predict = partialmethod(_run, "predict")


def one_step(function: F) -> F:
    """A formula calls this, and does not look inside. It takes its arguments by position."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        for each in arguments:
            if isinstance(each, Symbol):
                return each.then(function.__name__, *arguments)
        return function(*arguments)

    return cast(F, call)


@one_step
def for_each_row(x: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """The same values for every row of `x`."""
    return np.broadcast_to(values, (len(x), *np.shape(values)))


@one_step
def at_arm(by_arm: np.ndarray, t: np.ndarray) -> np.ndarray:
    """From (row, arm), each row's entry for its arm `t`."""
    return by_arm[np.arange(len(t)), t.astype(int)]


@one_step
def in_blocks(function: Callable[..., np.ndarray], cells: int, fewest: int, *arrays: np.ndarray) -> np.ndarray:
    """A method, applied to so many cells of the first array at a time, or else to the `fewest` rows."""
    size = max(fewest, cells // max(arrays[0].shape[1], 1))
    firsts = range(0, max(len(arrays[0]), 1), size)
    return np.concatenate([function(*(each[first : first + size] for each in arrays)) for first in firsts])


@one_step
def by_column(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> list[np.ndarray]:
    """A method, applied to each column."""
    return [function(column) for column in values.T]


@one_step
def regressed(regressor: Any, x: np.ndarray, treatments: Sequence[np.ndarray]) -> np.ndarray:
    """(row, treatment): what a regressor predicts, given the features of each treatment."""
    return np.stack(list(regressor.predict(x, treatments)), 1)


@one_step
def softmax(logits: np.ndarray) -> np.ndarray:
    return special.softmax(logits, axis=1)


@one_step
def place_among(known: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The number of each row among some distinct ones, or -1."""
    return pd.MultiIndex.from_arrays(known.T).get_indexer(pd.MultiIndex.from_arrays(rows.T))


def indicators(places: np.ndarray, count: int) -> sparse.csr_array:
    """(row, `count`), with a 1 at each of a row's `places`."""
    pointers = np.arange(len(places) + 1) * places.shape[1]
    matrix = sparse.csr_array((np.ones(places.size), places.ravel(), pointers), (len(places), count))
    matrix.check_format()  # SciPy's products trust the places, which may come from a file
    return matrix


@one_step
def sum_of_lines(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each row, the sum of the table's lines at its `places`."""
    return indicators(places, len(table)) @ table


# SciPy's own refuse a symbol if SCIPY_ARRAY_API is set.
expit = one_step(special.expit)
logit = one_step(special.logit)


def _method(name: str, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(owner, name)(*arguments, **keywords)


# All that a file can ask for. Once a format is released, none of these may change its meaning.
_ATTRIBUTES = ("T", "shape")
_METHODS = ("astype", "clip", "max", "mean", "reshape", "round", "sum", "take")
_OF_PARTS = ("__call__", "evaluate", "mean_of_nearest", "sum_of_levels")
_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(np.add, np.subtract, np.multiply, np.divide, np.negative, np.power, np.sqrt, np.matmul, np.rint),
    *(np.exp, np.log, np.sin, np.cos, np.tanh, np.arcsinh, expit, logit),
    *(np.equal, np.not_equal, np.greater, np.less_equal, np.bitwise_and, np.bitwise_or, np.where),
    *(np.concatenate, np.stack, np.delete, np.insert, np.diff, np.cumprod, np.interp, np.searchsorted),
    *(np.zeros_like, np.tensordot),
    *(operator.getitem, for_each_row, at_arm, in_blocks, by_column, regressed, softmax, place_among, sum_of_lines),
)
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in _FUNCTIONS},
    **{f".{name}": operator.attrgetter(name) for name in _ATTRIBUTES},
    **{f".{name}": partial(_method, name) for name in _METHODS},
    **{name: partial(_method, name) for name in _OF_PARTS},
    "output": lambda value: value,
}
