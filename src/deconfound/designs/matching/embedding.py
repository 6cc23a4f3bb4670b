"""Fit the space in which rows are matched."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import clone, is_classifier

from deconfound.designs.matching.space import Confounders, ForeignMap, Space
from deconfound.errors import DeconfoundError
from deconfound.io.names import Names
from deconfound.learners import ridge
from deconfound.learners.autoencoder import Autoencoder
from deconfound.learners.egm.estimator import CausalEGM, egm_learner
from deconfound.learners.foreign import seeded
from deconfound.learners.propensity_net import PropensityNet
from deconfound.learners.sample import Arms
from deconfound.nuisance.folds import assign_folds
from deconfound.nuisance.prediction import held_out
from deconfound.nuisance.preparation import prepare
from deconfound.study.study import Study


def _confounders(
    study: Study, model: CausalEGM, x: np.ndarray, n_jobs: int | None
) -> tuple[list[Confounders], np.ndarray]:
    problem = prepare(study, n_jobs).problem
    rng = np.random.default_rng(study.outline.spec.seed)
    if model.latent_sizes is None:  # else a confounder could reach F and H by z1 and z2, and bypass z0
        model = clone(model).set_params(latent_sizes=(4, 0, 0, 4))
    folds = assign_folds(problem.rows, Arms(2), False, 2, rng)
    target = problem.outcome(binary=bool(study.outline.outcome.levels))
    [stack] = held_out([egm_learner(model, ("outcome",))], [target], problem, folds[None], rng=rng, n_jobs=n_jobs)
    best = stack.losses[:-1].argmin()  # on the columns, or on their code
    fitted = [fold[best] for fold in stack.fit.models.values()]
    scales = [np.sqrt(Confounders(each, 1.0)(x).var(0).mean()) or 1.0 for each in fitted]
    return [Confounders(each, float(scale)) for each, scale in zip(fitted, scales, strict=True)], folds


def distinct_rows(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each kind of row, in an order that depends on their values alone; and each row's kind."""
    keys = np.ascontiguousarray(x + np.float32(0)).view(f"V{4 * x.shape[1]}")[:, 0]
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def fit_space(
    study: Study, on: Any, exact: Sequence[str], n_jobs: int | None
) -> tuple[Space, np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """The space, and each row's covariates, stratum, code and (for z0) fold. Only z0 is shown the outcome."""
    outline = study.outline
    encoding = study.outline.encoding
    if not (on is None or isinstance(on, CausalEGM) or hasattr(on, "predict_proba") or hasattr(on, "transform")):
        raise DeconfoundError(f"Cannot match on {on!r}. Give a transformer, a classifier with predict_proba, or None.")
    wanted = Names(study.source.columns).expand(exact, "exact")
    columns = [
        j
        for j, feature in enumerate(encoding.features)
        if feature.column in wanted and feature.kind in ("code", "missing")
    ]
    x = study.matrix.take(np.arange(study.matrix.shape[0]))
    # Models are fitted on the rows in sorted order, and asked once about each distinct row, so
    # that neither the table's order nor rounding can set equal rows apart.
    treated = study.rows.t != outline.treatment.chosen
    first, inverse = distinct_rows(x)
    measured = np.delete(np.arange(x.shape[1]), encoding.coded)
    space = Space([], False, measured, columns, np.unique(x[:, columns], axis=0) if columns else np.zeros((0, 0)))
    folds = None
    if isinstance(on, CausalEGM):
        maps, folds = _confounders(study, on, x, n_jobs)
        space = replace(space, maps=maps)
    elif on is not None:
        order = np.lexsort((treated, inverse))
        model = seeded(on, outline.spec.seed)
        if isinstance(model, Autoencoder | PropensityNet):
            model.set_params(random_state=outline.spec.seed)
        model.fit(space.columns(x[order]), treated[order].astype(int))
        own = isinstance(model, Autoencoder | PropensityNet)
        embed = model.model_ if own else ForeignMap(model, is_classifier(model))
        space = replace(space, maps=[embed], is_score=is_classifier(model))
    views = list(space.views(x[first]))
    pick = np.zeros(len(x), int) if folds is None else folds
    stratum, code = (np.stack(each)[pick, inverse] for each in zip(*views, strict=True))
    return space, space.columns(x), stratum, code, None if folds is None else folds[None]


def quick_propensity(x: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """A ridge logistic score, by which to judge overlap when the matching itself uses none."""
    rows = slice(None, None, 1 + x.size // 5_000_000)
    columns = np.sort(np.argsort(-np.abs((treated - treated.mean()) @ x))[:400])
    sample = x[rows][:, columns]
    coef = ridge.fit(sample[:, :0], [sample], treated[rows].astype(float), np.ones(len(sample)), True)
    return expit(coef[0] + x[:, columns] @ coef[1:])
