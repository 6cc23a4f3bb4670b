"""Fitted models of a target, from one learner's on one fold up to their weighted average."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from deconfound.formulas import for_each_row, in_blocks
from deconfound.learners.features import Features
from deconfound.learners.sample import Average, Model

BLOCK_CELLS = 400_000  # a block stays in the processor's cache while all the models read it
FEWEST_ROWS = 2000  # of a block, or the calls would cost more than the sums


@dataclass(frozen=True)
class Fitted:
    """One learner's model for one fold, taking the encoded covariates as they are."""

    features: Features
    model: Model

    def predict(self, x: np.ndarray, treatments: np.ndarray | None = None) -> np.ndarray:
        """A model of the treatment takes no `treatments`."""
        return self.model.predict(self.features(x), np.zeros((len(x), 1)) if treatments is None else treatments)

    @property
    def averaged(self) -> bool:
        """Is the model an average of two parts?"""
        return isinstance(self.model, Average) and self.model.averaged

    def with_share(self, share: float) -> Self:
        """With this weight for the first part, if there are two."""
        return replace(self, model=self.model.with_share(share)) if isinstance(self.model, Average) else self


@dataclass(frozen=True)
class Ensemble:
    models: list[Fitted]
    weights: np.ndarray  # (model, column): one weight for each model, or one for each arm

    @classmethod
    def of(cls, folds: Sequence[Sequence[Fitted]], weights: np.ndarray) -> "Ensemble":
        """The average over folds of their learners' weighted sum."""
        used = np.flatnonzero(weights.any(1))
        return cls([fold[m] for fold in folds for m in used.tolist()], weights[np.tile(used, len(folds))] / len(folds))

    def predict(self, x: np.ndarray, treatments: np.ndarray | None = None) -> np.ndarray:
        if treatments is None:
            treatments = for_each_row(x, np.zeros(1))
        return in_blocks(self._sum, BLOCK_CELLS, FEWEST_ROWS, x, treatments)

    def _sum(self, x: np.ndarray, treatments: np.ndarray) -> np.ndarray:
        pairs = zip(self.models, self.weights, strict=True)
        return reduce(np.add, (weight * model.predict(x, treatments) for model, weight in pairs))
