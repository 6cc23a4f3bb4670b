"""The space in which rows are matched, and the strata within which they are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from deconfound.errors import DeconfoundError
from deconfound.formulas import for_each_row, one_step, place_among
from deconfound.learners.egm.model import EGMModel
from deconfound.nuisance.models import Fitted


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

    @one_step
    def __call__(self, x: np.ndarray) -> np.ndarray:
        code = self.estimator.predict_proba(x)[:, 1:] if self.is_score else self.estimator.transform(x)
        code = np.asarray(code.toarray() if issparse(code) else code, float).reshape(len(x), -1)
        if not np.isfinite(code).all():
            raise DeconfoundError("The model to match on returned values that are not finite.")
        return code


@dataclass(frozen=True)
class Space:
    maps: list[Any]  # none for the covariates themselves; for z0, one for each fold
    is_score: bool
    measured: np.ndarray  # the columns but for level numbers, which have no distance
    exact: list[int]
    strata: np.ndarray  # the distinct values of the `exact` columns

    def columns(self, x: np.ndarray) -> np.ndarray:
        return x.take(self.measured, 1).astype(float) if len(self.measured) else for_each_row(x, np.zeros(1))

    def stratum(self, x: np.ndarray) -> np.ndarray:
        """Numbers into `strata`; -1 for a combination not seen before."""
        return place_among(self.strata, x[:, self.exact]) if self.exact else for_each_row(x, 0)

    def views(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Strata and codes under each map. Each fold's z0 has axes of its own, so folds are strata too."""
        stratum = self.stratum(x) * max(len(self.maps), 1)
        if not self.maps:
            yield stratum, self.columns(x)
        for fold, embed in enumerate(self.maps):
            yield stratum + fold, embed(x if isinstance(embed, Confounders) else self.columns(x)).astype(float)
