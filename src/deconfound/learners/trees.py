"""The tree learner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from deconfound import tasks
from deconfound.learners.forest import Forest
from deconfound.learners.linear import Linear
from deconfound.learners.sample import Task
from deconfound.learners.splines import Splines
from deconfound.records import saved_as

MOST_TREES = 300  # a budget; as a rule early stopping comes first
FEWEST_COLUMNS = 15  # that the trees see, however little they promise
MOST_COLUMNS = 64  # where more promise, they measure the same few causes, or each adds too little for a split
FEWEST_CLUSTERS = 20  # with fewer, a sixth of them would be too few to stop by
SCREEN_ROWS = 20_000  # which show any column that trees could use
FEWEST_ROWS = 12  # two leaves of five rows, and two rows to stop by


def _promising(task: Task) -> np.ndarray:
    """The covariates that move the target, or what a linear fit leaves of it, or that residual's size.

    The last gives away columns that act only in a product. LightGBM's time grows with the columns that it is shown.
    """
    x = task.x[:SCREEN_ROWS]
    y = task.y[:SCREEN_ROWS]
    if x.shape[1] <= FEWEST_COLUMNS:
        return np.arange(x.shape[1])
    [fitted] = task.once(Linear.fit).predict(x, [task.t[:SCREEN_ROWS]])
    residual = y - (0.5 + 0.5 * np.tanh(fitted / 2) if task.binary else fitted)
    targets = np.array([y, residual, np.abs(residual)], np.float32)
    targets -= targets.mean(1, keepdims=True)
    targets /= targets.std(1, keepdims=True) + 1e-12
    tame = x.clip(-3, 3)
    score = np.zeros(x.shape[1])
    for _ in ("line", "bend"):
        tame -= tame.mean(0)
        score = np.maximum(score, ((targets @ tame) ** 2).max(0) / (np.einsum("ij,ij->j", tame, tame) + 1e-6))
        tame *= tame
    count = np.count_nonzero(score > 4 + np.log(x.shape[1]))  # a lenient chi-square: a few noise columns pass
    return np.sort(np.argsort(-score, kind="stable")[: np.clip(count, FEWEST_COLUMNS, MOST_COLUMNS)])


def _held_out(task: Task) -> np.ndarray:
    """About a sixth of the rows: in whole clusters, or trees that only memorise those would seem to help."""
    held = np.arange(len(task.y)) < min(len(task.y) // 6, 10_000)
    if task.cluster is None or len(clusters := np.unique(task.cluster)) < FEWEST_CLUSTERS:
        return held
    some = np.random.default_rng(0).choice(clusters, 1 + int(held.mean() * len(clusters)), replace=False)
    whole = np.isin(task.cluster, some)
    return whole if whole.mean() < 0.5 else held


def _objective(task: Task) -> str:
    """LightGBM's "binary" would take any positive share for a 1."""
    if not task.binary:
        return "l2"
    return "binary" if np.isin(task.y, (0, 1)).all() else "cross_entropy"


def _settings(task: Task) -> dict[str, Any]:
    return {
        "objective": _objective(task),
        "learning_rate": float(np.clip(0.1 * (len(task.y) / 1000) ** 0.25, 0.1, 0.25)),
        "num_leaves": int(np.clip(len(task.y) ** 0.3, 4, 32)),
        "min_data_in_leaf": int(np.clip(len(task.y) / 30, 5, 20)),
        "feature_fraction": 0.7,
        "lambda_l2": 5.0,
        "max_bin": 63,
        "bin_construct_sample_cnt": 5000,
        "num_threads": 1,
        "deterministic": True,
        "force_row_wise": True,
        "verbose": -1,
    }


def _binned(task: Task) -> tuple[np.ndarray, np.ndarray, Any, Any]:
    """The columns, the held-out rows, and LightGBM's two data sets, which cost as much as the trees do."""
    from lightgbm import Dataset

    columns = _promising(task)
    held = _held_out(task)
    features = np.hstack([task.x.take(columns, 1), task.t])
    fit, check = (
        Dataset(features[rows], task.y[rows], weight=task.weight[rows], params=_settings(task))
        for rows in (~held, held)
    )
    return columns, held, fit.construct(), check.set_reference(fit).construct()


@saved_as("trees")
@dataclass(frozen=True)
class Trees:
    """Boosted trees on what a smooth model leaves, stopped early on a slice of the training rows."""

    start: Linear | Splines
    text: str  # LightGBM's own format; empty if no tree helped
    columns: np.ndarray | None = None  # the covariates that the trees see; None for all

    @classmethod
    def fit(cls, task: Task, start: Linear | Splines) -> Self:
        if len(task.y) < FEWEST_ROWS:
            return cls(start, "")
        import lightgbm  # it brings scikit-learn, which scoring a saved model does not need

        [offset] = start.predict(task.x, [task.t])
        columns, held, fit, check = task.once(_binned)
        booster = lightgbm.Booster(
            _settings(task) | {"feature_fraction_seed": task.seed}, fit.set_init_score(offset[~held])
        )
        booster.add_valid(check.set_init_score(offset[held]), "check")
        best = 0
        least = booster.eval_valid()[0][2]
        for count in range(1, MOST_TREES + 1):
            tasks.checkpoint()
            booster.update()
            if (loss := booster.eval_valid()[0][2]) < least:
                best = count
                least = loss
            elif count - best >= min(5 + best // 3, 15):
                break
        return cls(start, booster.model_to_string(best) if best > 2 else "", columns)

    @cached_property
    def _forests(self) -> dict[int, Forest]:
        """By the number of covariates, which the record does not hold."""
        return {}

    def predict(self, x: np.ndarray, treatments: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        smooth = self.start.predict(x, treatments)
        if not self.text:
            return smooth
        x = x if self.columns is None else x.take(self.columns, 1)
        if x.shape[1] not in self._forests:
            self._forests[x.shape[1]] = Forest.parse(self.text, x.shape[1])
        return map(np.add, smooth, self._forests[x.shape[1]](x, treatments))
