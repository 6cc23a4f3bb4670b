"""The space in which rows are matched, and the strata within which they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.special import expit
from sklearn.base import clone, is_classifier

from deconfound.errors import DeconfoundError
from deconfound.learners import ridge
from deconfound.learners.autoencoder import Autoencoder
from deconfound.learners.egm.estimator import CausalEGM, egm_learners
from deconfound.learners.egm.model import EGMModel
from deconfound.learners.learner import seeded
from deconfound.learners.propensity_net import PropensityNet
from deconfound.learners.sample import Arms
from deconfound.nuisance.crossfit import Fitted, assign_folds, fit_members
from deconfound.nuisance.preparation import prepare
from deconfound.table.spec import Names
from deconfound.table.study import Study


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

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if is_classifier(self.estimator):
            return self.estimator.predict_proba(x)[:, 1:]
        code = self.estimator.transform(x)
        return code.toarray() if issparse(code) else np.asarray(code)


@dataclass(frozen=True)
class Space:
    maps: list[Any]  # none for the covariates themselves; for z0, one for each fold
    is_score: bool
    coded: tuple[int, ...]  # level numbers, which have no distance
    exact: list[int]
    strata: np.ndarray  # the distinct values of the `exact` columns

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
            code = np.asarray(embed(x if isinstance(embed, Confounders) else self.columns(x)), float).reshape(
                len(x), -1
            )
            if not np.isfinite(code).all():
                raise DeconfoundError("The model to match on returned values that are not finite.")
            yield stratum + fold, code


def _confounders(
    study: Study, model: CausalEGM, x: np.ndarray, n_jobs: int | None
) -> tuple[list[Confounders], np.ndarray]:
    problem, rng = prepare(study, n_jobs).problem, np.random.default_rng(study.outline.spec.seed)
    if model.latent_sizes is None:  # else a confounder could reach F and H by z1 and z2, and bypass z0
        model = clone(model).set_params(latent_sizes=(4, 0, 0, 4))
    folds = assign_folds(problem.rows, Arms(2), False, 2, rng)
    fitted = fit_members(egm_learners(model, single=True), problem, [folds != 0, folds != 1], rng, n_jobs)
    scales = [np.sqrt(Confounders(fold[0], 1.0)(x).var(0).mean()) or 1.0 for fold in fitted]
    return [Confounders(fold[0], float(scale)) for fold, scale in zip(fitted, scales, strict=True)], folds


def fit_space(
    study: Study, on: Any, exact: Sequence[str], n_jobs: int | None
) -> tuple[Space, np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """The space, and each row's covariates, stratum, code and (for z0) fold. Only z0 is shown the outcome."""
    outline, encoding = study.outline, study.outline.encoding
    if not (on is None or isinstance(on, CausalEGM) or hasattr(on, "predict_proba") or hasattr(on, "transform")):
        raise DeconfoundError(f"Cannot match on {on!r}. Give a transformer, a classifier with predict_proba, or None.")
    wanted = Names(study.source.columns).expand([exact] if isinstance(exact, str) else exact, "exact")
    columns = [
        j
        for j, feature in enumerate(encoding.features)
        if feature.column in wanted and feature.kind in ("code", "missing")
    ]
    x = study.design.take(np.arange(study.design.shape[0]))
    # Models are fitted on the rows in sorted order, and asked once about each distinct row, so
    # that neither the table's order nor rounding can set equal rows apart.
    treated = outline.rows.t != outline.treatment.chosen
    keys = np.ascontiguousarray(x + np.float32(0)).view(f"V{4 * x.shape[1]}")[:, 0]
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    space = Space([], False, encoding.coded, columns, np.unique(x[:, columns], axis=0) if columns else np.zeros((0, 0)))
    folds = None
    if isinstance(on, CausalEGM):
        maps, folds = _confounders(study, on, x, n_jobs)
        space.maps.extend(maps)
    elif on is not None:
        order, model = np.lexsort((treated, inverse)), seeded(on, outline.spec.seed)
        if isinstance(model, Autoencoder | PropensityNet):
            model.set_params(random_state=outline.spec.seed)
        model.fit(space.columns(x[order]), treated[order].astype(int))
        own = isinstance(model, Autoencoder | PropensityNet)
        space = Space(
            [model.model_ if own else ForeignMap(model)], is_classifier(model), space.coded, columns, space.strata
        )
    views, pick = list(space.views(x[first])), np.zeros(len(x), int) if folds is None else folds
    stratum, code = (np.stack(each)[pick, inverse] for each in zip(*views, strict=True))
    return space, space.columns(x), stratum, code, None if folds is None else folds[None]


def quick_propensity(x: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """A ridge logistic score, by which to judge overlap when the matching itself uses none."""
    rows = slice(None, None, 1 + x.size // 5_000_000)
    columns = np.sort(np.argsort(-np.abs((treated - treated.mean()) @ x))[:400])
    sample = x[rows][:, columns]
    coef = ridge.fit(sample[:, :0], [sample], treated[rows].astype(float), np.ones(len(sample)), True)
    return expit(coef[0] + x[:, columns] @ coef[1:])
