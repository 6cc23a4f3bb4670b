"""The tree learner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import lightgbm
import numpy as np

from deconfound import tasks
from deconfound.learners.linear import Linear
from deconfound.learners.sample import Task
from deconfound.learners.splines import Splines
from deconfound.records import saved_as


@saved_as("trees")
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
