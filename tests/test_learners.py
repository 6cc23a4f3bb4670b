from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

import deconfound as dc
from deconfound.analysis.preparation import prepare
from deconfound.learners import blend, ridge, terms
from deconfound.learners.crossfit import assign_folds, cross_fit
from deconfound.learners.regressors import Splines, Task
from deconfound.learners.sample import Arms
from deconfound.learners.stack import members_of
from deconfound.table.rows import Rows
from deconfound.table.spec import Spec
from deconfound.table.study import load_study
from tests.conftest import run, within


def arrays(table):
    return table.iloc[:, 2:].to_numpy(), table["t"].to_numpy(), table["y"].to_numpy()


def test_causal_egm_takes_raw_values_and_finds_effects(simulation):
    x, t, y = arrays(simulation.data)
    x, y = 1e6 + 50 * x, 1000 + 10 * y
    model = dc.CausalEGM().fit(x, t, y)
    assert np.mean((model.effect(x) / 10 - simulation.effects) ** 2) < 0.3 * simulation.effects.var()
    np.testing.assert_allclose(model.effect(x), model.predict(x, 1) - model.predict(x, 0))
    np.testing.assert_allclose(model.dose_response([1], x), model.predict(x, 1).mean())
    assert within(model.predict_treatment(x).mean(), t.mean(), 0.5 / np.sqrt(len(t)))
    assert model.transform(x).shape == (len(x), 16)
    assert np.abs(model.sample(200).mean(0) - 1e6).max() < 25
    assert model.history_["outcome"].iloc[-1] < model.history_["outcome"].iloc[0]
    np.testing.assert_array_equal(clone(model).fit(x, t, y).effect(x), model.effect(x))
    assert not np.array_equal(dc.CausalEGM(random_state=1).fit(x, t, y).effect(x), model.effect(x))


def test_the_published_recipe_has_all_six_networks_and_no_interval(small):
    result = run(small, method=dc.CausalEGM.paper(steps=20))
    assert np.isnan([result.std_error, *result.ci]).all()
    assert "No standard error or interval" in result.summary()
    assert result.to_dict()["std_error"] is None
    assert result.estimate == pytest.approx(result.individual_effects()["estimate"].mean())
    assert {"covariate_adversary", "latent_adversary", "latent_reconstruction"} <= set(result._findings.latent.history)


def test_divergence_is_an_error(small):
    with pytest.raises(dc.DeconfoundError, match="diverged"):
        dc.CausalEGM(learning_rate=1e30, steps=10, round_trip=0).fit(*arrays(small))


def test_causal_egm_refuses_nan_before_training(small):
    x, t, y = arrays(small)
    with pytest.raises(dc.DeconfoundError, match="Column 1 of X holds NaN"):
        dc.CausalEGM().fit(np.where(np.arange(4) == 1, np.nan, x), t, y)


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


def test_logistic_ridge_converges_for_a_rare_well_predicted_class():
    rng = np.random.default_rng(0)
    x = np.c_[rng.random(20_000) < 0.03, rng.normal(size=20_000)]
    y = rng.binomial(1, expit(-7 + x @ [6.5, 1]))
    coef = ridge.fit(x[:, :0], [x], y.astype(float), np.ones(len(y)), True)
    assert within(coef, [-7, 6.5, 1], [0.25, 0.25, 0.1])


def test_stacking_weights_recover_a_known_mixture():
    predictions = np.random.default_rng(0).normal(size=(3, 500))
    weights = blend.by_squared_error(predictions, [0.7, 0.3, 0] @ predictions, np.ones(500))
    np.testing.assert_allclose(weights, [0.7, 0.3, 0], atol=1e-4)


def test_a_curves_stack_favours_its_best_member():
    predictions = np.random.default_rng(0).normal(size=(3, 500))
    weights = blend.for_extrapolation(predictions, [0.75, 0.25, 0] @ predictions, np.ones(500))
    np.testing.assert_allclose(weights, [0.9, 0.1, 0], atol=1e-4)


def test_of_two_modifiers_that_fit_alike_the_one_that_extrapolates_less_is_chosen(monkeypatch):
    def modifiers():
        rng, found = np.random.default_rng(0), []
        for _ in range(10):
            tame, t = rng.normal(size=1000), np.arange(1000) % 2
            wild = tame + np.where(t, 0.01, 2) * rng.normal(size=1000)  # the same column, but only in the treated
            y = rng.normal(t * tame)
            chosen = terms.search(np.float32([tame, wild, t]), 2, y, np.ones(1000))
            found.append(any(term[0][0] == 1 and term[-1][0] == 2 for term in chosen))
        return sum(found)

    assert modifiers() == 0
    monkeypatch.setattr(terms._Search, "_reach", lambda *_: 0)
    assert modifiers() > 1


def test_refining_the_shapes_leaves_less_of_a_confounder(monkeypatch):
    def errors():
        rng, out, t = np.random.default_rng(0), [], np.float32(np.arange(1000) % 2)[:, None]
        for _ in range(20):
            x, new = rng.normal(size=(2, 1000, 100)).astype(np.float32)
            task = Task(x, t, rng.normal(2 * np.sin(2 * x[:, 0])), np.ones(1000), False, False, 0)
            [fitted] = Splines.fit(task).predict(new, [t])
            out.append(np.median(np.abs(fitted - 2 * np.sin(2 * new[:, 0]))))
        return np.array(out)

    refined = errors()
    monkeypatch.setattr(terms, "REFINING_PRICE", np.inf)
    gain = errors() - refined
    assert gain.mean() > 2 * gain.std() / np.sqrt(20)


def test_causal_egm_does_not_memorise_a_noisy_outcome():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 2400, 50))
    t = rng.binomial(1, expit(0.5 * x[:, 0]))
    y = rng.normal(0.3 * x[:, 0] + 0.2 * t)
    tuned, loose = (dc.CausalEGM(sparsity=s).fit(x, t, y).predict(new, 0) - 0.3 * new[:, 0] for s in (None, 1.5))
    assert np.mean(tuned**2) < 0.3**2 < np.mean(loose**2)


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


@pytest.mark.parametrize("estimator", [dc.Autoencoder(2, steps=100), dc.PropensityNet(steps=100)], ids=repr)
def test_scikit_learn_conventions(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_the_papers_propensity_net_has_382_parameters(small):
    assert dc.PropensityNet.paper(steps=100).fit(small[["x1", "x2"]], small["t"]).n_parameters_ == 382


def test_propensity_net_learns_a_bend_and_ignores_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 5))
    chance = expit(x[:, 0] ** 2 - 1)
    t = rng.binomial(1, chance)
    errors = [
        np.abs(m.fit(x, t).predict_proba(x)[:, 1] - chance).mean() for m in (dc.PropensityNet(), LogisticRegression())
    ]
    assert errors[0] < 0.4 * errors[1]
    assert dc.PropensityNet().fit(x, rng.permutation(t)).predict_proba(x)[:, 1].std() < 0.05


def test_the_autoencoder_finds_the_dimension_and_keeps_unstructured_columns():
    rng = np.random.default_rng(0)
    noise, angles = rng.normal(size=(800, 20)), np.linspace(0, 3, 20)
    assert (
        dc.Autoencoder().fit(rng.normal(size=(800, 2)) @ [np.sin(angles), np.cos(angles)] + 0.5 * noise).code_size_ == 2
    )
    assert dc.Autoencoder().fit(noise).code_size_ == 20
