from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression

import deconfound as dc
from deconfound.learners import blend
from deconfound.learners.sample import Arms
from deconfound.nuisance.crossfit import assign_folds, cross_fit
from deconfound.nuisance.preparation import prepare
from deconfound.nuisance.stack import members_of
from deconfound.table.rows import Rows
from deconfound.table.spec import Spec
from deconfound.table.study import load_study
from tests.conftest import run


def test_no_prediction_comes_from_a_model_trained_on_its_row(small):
    study = load_study(small.assign(x9=[f"level{i % 100}" for i in range(300)]), Spec("t", "y", ("x*",)), 10)
    rows, members = (
        study.outline.rows,
        members_of(dc.Stack([dc.CausalEGM(steps=100, sparsity=1), "splines", "trees"]), True, False),
    )
    folds = assign_folds(rows, Arms(2), False, 2, np.random.default_rng(0))
    changed = Rows(np.where(folds == 0, 1 - rows.t, rows.t), rows.y + 5 * (folds == 0), rows.weight, None)
    before, after = (
        cross_fit(members, replace(prepare(study, 1).problem, rows=r), folds[None], np.random.default_rng(0), 1)
        for r in (rows, changed)
    )
    for name in ("outcome", "treatment"):
        same = (getattr(before, name) == getattr(after, name))[0].all(2)
        same = same[before.serving(name)]
        assert same[:, folds == 0].all()
        assert not same[:, folds == 1].all(1).any()


def test_folds_keep_clusters_whole_and_arms_even():
    cluster = np.repeat(np.arange(40), 5)
    rows = Rows((cluster < 10).astype(float), np.zeros(200), np.ones(200), cluster)
    folds = assign_folds(rows, Arms(2), False, 5, np.random.default_rng(0))
    assert (pd.Series(folds).groupby(cluster).nunique() == 1).all()
    assert np.bincount(folds[rows.t == 1]).tolist() == [10] * 5


def test_stacking_weights_recover_a_known_mixture():
    predictions = np.random.default_rng(0).normal(size=(3, 500))
    weights = blend.by_squared_error(predictions, [0.7, 0.3, 0] @ predictions, np.ones(500))
    np.testing.assert_allclose(weights, [0.7, 0.3, 0], atol=1e-4)


def test_a_curves_stack_favours_its_best_member():
    predictions = np.random.default_rng(0).normal(size=(3, 500))
    weights = blend.for_extrapolation(predictions, [0.75, 0.25, 0] @ predictions, np.ones(500))
    np.testing.assert_allclose(weights, [0.9, 0.1, 0], atol=1e-4)


class Oracle(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.coef_ = np.linalg.lstsq(self._terms(X), y)[0]
        return self

    def predict(self, X):
        return self._terms(X) @ self.coef_

    def _terms(self, X):
        return np.c_[np.ones(len(X)), X, X**2, X * X[:, -1:], np.tanh(2 * X) * X[:, -1:]]


def test_a_users_learner_joins_the_stack_but_cannot_be_saved(simulation, tmp_path):
    result = run(simulation.data, method=dc.Stack(["linear"], outcome=[Oracle()], treatment=[LogisticRegression()]))
    table = result.learners.set_index("learner")
    assert table["outcome_weight"]["Oracle"] > 0.8
    assert np.isnan(table["outcome_loss"]["LogisticRegression"])
    with pytest.raises(dc.DeconfoundError, match="your own Oracle"):
        result.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
