from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import deconfound as dc
from deconfound.learners import blend
from deconfound.learners.sample import Arms
from deconfound.nuisance.crossfit import CrossFit, Problem, cross_fit
from deconfound.nuisance.folds import assign_folds
from deconfound.nuisance.preparation import prepare
from deconfound.nuisance.stack import plan
from deconfound.nuisance.stacking import stacked
from deconfound.study.loading import load_study
from deconfound.study.rows import Rows
from deconfound.study.spec import Spec
from tests.conftest import run


def test_no_prediction_comes_from_a_model_trained_on_its_row(small):
    study = load_study(small.assign(x9=[f"level{i % 100}" for i in range(300)]), Spec("t", "y", ("x*",)), 10)
    rows, learners = study.rows, plan(dc.Stack([dc.CausalEGM(steps=100), "splines", "trees"]), study, 1)[0]
    folds = assign_folds(rows, Arms(2), False, 2, np.random.default_rng(0))
    changed = Rows(np.where(folds == 0, 1 - rows.t, rows.t), rows.y + 5 * (folds == 0), rows.weight, None)

    def held_out(rows):
        problem = replace(prepare(study, 1).problem, rows=rows)
        targets = [problem.outcome(binary=False), problem.treatment()]
        return cross_fit(learners, targets, problem, folds[None], rng=np.random.default_rng(0), n_jobs=1)

    for before, after in zip(held_out(rows), held_out(changed), strict=True):
        same = (before.held_out == after.held_out)[0].all(2)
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
    weights = blend.by_squared_error(predictions - [0.7, 0.3, 0] @ predictions, np.ones(500))
    np.testing.assert_allclose(weights, [0.7, 0.3, 0], atol=1e-4)


def test_a_curves_stack_favours_its_best_member():
    predictions = np.random.default_rng(0).normal(size=(3, 500))
    weights = blend.for_extrapolation(blend.by_squared_error(predictions - [0.75, 0.25, 0] @ predictions, np.ones(500)))
    np.testing.assert_allclose(weights, [0.9, 0.1, 0], atol=1e-4)


@pytest.mark.parametrize("arms", [2, 3])
def test_a_learner_that_runs_wild_where_an_arm_has_no_rows_loses_its_weight(arms):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    chances = np.c_[np.ones((2000, arms - 1)), np.where(x > 0, 1e-6, 1)]
    chances /= chances.sum(1, keepdims=True)
    t, truth = rng.multinomial(1, chances).argmax(1), x[:, None] + np.arange(arms)
    wild = truth + 10 * x.clip(0)[:, None] * (np.arange(arms) == arms - 1)  # and exact wherever it can be checked
    rows = Rows(t.astype(float), rng.normal(truth[np.arange(2000), t], 0.1), np.ones(2000), None)
    problem, held_out = Problem(None, rows, Arms(arms), None), np.stack([wild, rng.normal(truth, 0.05)])
    fit = CrossFit(problem.outcome(binary=False), ["wild", "rough"], {}, held_out[None])

    def error(stack):
        return abs(np.mean(stack.predictions()[:, -1] - truth[:, -1]))

    assert error(stacked(fit, problem, chances)) < 3 * 0.05 / np.sqrt(2000)
    assert error(stacked(fit, problem)) > 3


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
    with pytest.raises(dc.DeconfoundError, match=r"your own (Oracle|LogisticRegression)"):
        result.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


class Spy(Ridge):
    def fit(self, X, y, sample_weight=None):
        assert np.ptp(sample_weight) > 0
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize(
    "learner",
    [
        make_pipeline(StandardScaler(), Spy()),
        GridSearchCV(Spy(), {"alpha": [1, 2]}, cv=2, error_score="raise"),
        GridSearchCV(make_pipeline(StandardScaler(), Spy()), {"spy__alpha": [1]}, cv=2, error_score="raise"),
    ],
)
def test_sampling_weights_reach_a_wrapped_estimator(small, learner):
    method = dc.Stack(["linear"], outcome=[learner], folds=2, repeats=1)
    table = run(small.assign(w=1 + small.index % 3), weights="w", method=method).learners
    assert table["outcome_loss"][1] == pytest.approx(table["outcome_loss"][0], rel=0.3)
