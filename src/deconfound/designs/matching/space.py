"""The space in which rows are matched, and the strata within which they are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from deconfound.errors import DeconfoundError
from deconfound.learners.egm.model import EGMModel
from deconfound.nuisance.models import Fitted
from deconfound.records import saved_as, saved_as_formula


@saved_as_formula("__call__")
@dataclass(frozen=True)
class Confounders:
    """The block z0 of one fold's CausalEGM, scaled to unit variance on average."""

    fitted: Fitted
    scale: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        model = self.fitted.model
        assert isinstance(model, EGMModel)
        return model.encode(self.fitted.features(x))[:, : model.config.latent[0]] / self.scale


@dataclass(frozen=True)
class ForeignMap:
    estimator: Any
    is_score: bool

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.is_score:
            return self.estimator.predict_proba(x)[:, 1:]
        code = self.estimator.transform(x)
        return code.toarray() if issparse(code) else np.asarray(code)


@saved_as("matching space")
@dataclass(frozen=True)
class Space:
    maps: list[Any]  # none for the covariates themselves; for z0, one for each fold
    is_score: bool
    coded: tuple[int, ...]  # level numbers, which have no distance
    exact: list[int]
    strata: np.ndarray  # the distinct values of the `exact` columns
    by_fold: bool = False  # are the maps the folds' z0? Those read every column

    def columns(self, x: np.ndarray) -> np.ndarray:
        x = np.delete(x, self.coded, axis=1) if self.coded else x
        return x.astype(float) if x.shape[1] else np.zeros((len(x), 1))

    def stratum(self, x: np.ndarray) -> np.ndarray:
        """Numbers into `strata`; -1 for a combination not seen before."""
        if not self.exact:
            return np.zeros(len(x), int)
        return pd.MultiIndex.from_arrays(self.strata.T).get_indexer(pd.MultiIndex.from_arrays(x[:, self.exact].T))

    def views(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Strata and codes under each map. Each fold's z0 has axes of its own, so folds are strata too."""
        stratum = self.stratum(x) * max(len(self.maps), 1)
        if not self.maps:
            yield stratum, self.columns(x)
        for fold, embed in enumerate(self.maps):
            code = np.asarray(embed(x if self.by_fold else self.columns(x)), float).reshape(len(x), -1)
            if not np.isfinite(code).all():
                raise DeconfoundError("The model to match on returned values that are not finite.")
            yield stratum + fold, code
