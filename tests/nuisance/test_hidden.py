"""Confounders that no single column shows: the code, the learner in reserve, and the check for shared bias."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import deconfound as dc
from deconfound.learners.built_in import BUILT_IN, built_in
from deconfound.learners.eigenmap import Eigenmap
from deconfound.nuisance.prediction import held_out
from deconfound.nuisance.preparation import prepare
from deconfound.nuisance.shared_bias import SHARED_BIAS, _Nearby, _nearby, _second_order
from deconfound.nuisance.targets import Problem
from deconfound.study.loading import load_study
from deconfound.study.spec import Spec

LINEAR = dc.Stack(["linear"], folds=2, repeats=1)
ALARM = "missed some of the measured confounding"


def confounded(x, h, rng):
    t = rng.binomial(1, expit(h))
    return pd.DataFrame(x).add_prefix("x").assign(t=t, y=rng.normal(2 * h + t))


def estimate(data, method, **options):
    return dc.estimate(data, "t", "y", "x*", method=method, n_jobs=1, **options)


def alarmed(result):
    return any(ALARM in warning for warning in result.warnings)


@pytest.fixture(scope="module")
def change():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 4))
    h = np.abs(x[:, 1]) - 0.8
    x[:, 1] = x[:, 0] + 0.1 * x[:, 1]
    return confounded(x, 1.5 * h, rng)


def test_the_code_removes_a_bias_that_the_columns_leave(tmp_path):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(1200, 2))
    loadings = np.zeros((2, 80))
    loadings[0, :30], loadings[1, 30:60] = 1, 0.8
    data = confounded(rng.normal(z @ loadings), np.cos(2 * z[:, 0]), rng)
    stacks = (dc.Stack([dc.CausalEGM(steps=100, round_trip=weight), "splines"], folds=2) for weight in (None, 0))
    result, without = (estimate(data, stack) for stack in stacks)
    losses = result.learners.set_index("learner")["outcome_loss"]
    assert losses["splines on code"] < 0.8 * losses["splines"]
    assert abs(result.estimate - 1) < 3 * result.std_error < 0.25
    assert alarmed(without)
    assert not without.learners["learner"].str.endswith("on code").any()
    shares = result.latent().set_index("covariate")["z0"]
    assert shares[[f"x{j}" for j in range(60, 80)]].sum() < 0.02
    result.save(tmp_path / "model")
    np.testing.assert_allclose(dc.load(tmp_path / "model").predict(data[:50], 1), result.predict(data[:50], 1))
    script = "import sys, pandas, deconfound as dc; rows = pandas.DataFrame([range(80)]).add_prefix('x'); "
    script += "dc.load(sys.argv[1]).predict(rows, 1); assert not {'jax', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def of_kinds():
    rng = np.random.default_rng(0)
    kind = rng.integers(12, size=1200)
    z = rng.normal(1.5 * rng.normal(size=(12, 5))[kind], 0.4)
    return confounded(rng.normal(z @ rng.normal(size=(5, 70))), np.linspace(-1.5, 1.5, 12)[kind], rng)


@pytest.fixture
def linear_with_code(monkeypatch):
    monkeypatch.setitem(BUILT_IN, "linear", replace(built_in("linear"), encodes=True))


def test_a_time_to_an_event_gets_the_allowance_for_kinds(linear_with_code, monkeypatch):
    data = of_kinds()
    data = data.assign(days=np.exp(-data["y"]), y=1)
    wide = estimate(data, LINEAR, time="days", horizon=1)
    monkeypatch.setattr("deconfound.nuisance.unlearned.KINDS_MULTIPLE", 1.0)
    narrow = estimate(data, LINEAR, time="days", horizon=1)
    assert wide.estimate == narrow.estimate
    assert wide.std_error > narrow.std_error


def test_every_pair_of_arms_allows_for_the_second_order_terms_own_error(linear_with_code):
    data = of_kinds()
    data["t"] *= np.random.default_rng(1).integers(1, 3, len(data))  # the treated get either of two arms, by chance
    scores = estimate(data, LINEAR, treatment_type="discrete", control=0)._analysis.rows.scores
    moves = scores.biases[SHARED_BIAS][:, 0]
    against_control, between_treated = np.linalg.norm(moves @ [[-1, 0], [1, -1], [0, 1]], axis=0)
    assert between_treated > 0.5 * against_control > 0


def test_kinds_of_rows_are_adjusted_for_and_saved(tmp_path):
    data = of_kinds()
    stacks = (dc.Stack([dc.CausalEGM(steps=10, round_trip=weight), "linear"], folds=2) for weight in (None, 0))
    result, without = (estimate(data, stack) for stack in stacks)
    losses = result.learners.set_index("learner")["outcome_loss"]
    assert losses["linear on code"] < 1.3 < 2 < losses["linear"]  # the noise is 1
    assert abs(result.estimate - 1) < 3 * result.std_error < 0.4
    assert alarmed(without)
    assert not alarmed(result)
    result.save(tmp_path / "model")
    np.testing.assert_allclose(dc.load(tmp_path / "model").predict(data[:50], 1), result.predict(data[:50], 1))


def test_the_smooth_learner_is_called_in_only_where_a_pattern_remains(change, tmp_path):
    stack = dc.Stack(["linear", "smooth"], folds=2)
    result = estimate(change, stack)
    assert abs(result.estimate - 1) < 3 * result.std_error < 0.25
    assert not alarmed(result)
    result.save(tmp_path / "model")
    np.testing.assert_allclose(dc.load(tmp_path / "model").predict(change[:50], 1), result.predict(change[:50], 1))
    plain = change.assign(y=np.random.default_rng(1).normal(change["x2"]))
    assert estimate(plain, stack).learners["learner"].tolist() == ["linear", "stack"]


def test_a_few_clusters_do_not_hide_a_pattern(change):
    result = estimate(change.assign(site=np.arange(len(change)) % 8), dc.Stack(["linear", "smooth"]), cluster="site")
    assert "smooth" in result.learners["learner"].tolist()
    assert abs(result.estimate - 1) < 3 * result.std_error < 0.35


def test_the_outcome_still_calls_in_the_smooth_learner_after_a_code():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 60))
    x[:, 2:] += 2 * rng.normal(size=(2000, 1))
    data = pd.DataFrame(x).add_prefix("x").assign(t=rng.binomial(1, 0.5, 2000))
    data["y"] = rng.normal(2 * np.abs(x[:, 0] - x[:, 1]))
    problem = prepare(load_study(data, Spec.of({"treatment": "t", "outcome": "y", "covariates": "x*"})), 1).problem
    linear = built_in("linear")
    learners = [replace(linear, encodes=True), replace(linear, name="reserve", reserve=True)]
    targets = [problem.outcome(binary=False), problem.treatment()]
    outcome, _ = held_out(learners, targets, problem, (np.arange(2000) % 2)[None], rng=rng, n_jobs=1)
    assert {"linear on code", "reserve"} <= set(outcome.fit.learners)


def test_a_weak_stack_raises_the_alarm_and_its_interval_covers(change):
    result = estimate(change, LINEAR)
    assert ALARM in result.warnings[0]
    plain = np.linalg.lstsq(change.drop(columns="y").assign(constant=1), change["y"])[0][-2]
    assert plain > 1 + 4 * 0.11  # sampling errors
    assert abs(result.estimate - 1) < 0.4 * (plain - 1)
    assert result.ci[0] < 1 < result.ci[1]
    randomised = change.assign(t=np.random.default_rng(1).binomial(1, 0.5, len(change)))
    assert not alarmed(estimate(randomised, LINEAR, propensity=0.5))


def test_what_a_cluster_shares_is_noise_and_not_bias():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(40), 30)
    x = rng.normal(size=(40, 3))[cluster] + rng.normal(0, 0.01, (1200, 3))
    shared = rng.normal(size=40)[cluster]
    residual, treatment_residual = rng.normal(shared), rng.normal(shared)[:, None]

    def p_value(clusters):
        rows = Problem.of_array(x, cluster=clusters).rows
        index = rng.permutation(1200)
        nearby = _Nearby(index, _nearby(rows, index, x[index], residual, 60))
        return _second_order(rows, nearby, treatment_residual).p_all_zero()

    assert p_value(cluster) > 0.01
    assert p_value(None) < 1e-6


def test_the_second_order_term_is_that_of_a_regression_without_each_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    residual = rng.normal(np.sin(2 * x[:, 0]))
    residual -= residual.mean()
    places = x / np.sqrt(x.var(0).sum())
    distances = np.linalg.norm(places[:, None] - places[:8], axis=2)
    basis = (1 + distances) * np.exp(-distances)
    basis -= basis.mean(0)
    refits = [basis[i] @ np.linalg.lstsq(np.delete(basis, i, 0), np.delete(residual, i))[0] for i in range(200)]
    found = _nearby(Problem.of_array(x).rows, np.arange(200), x, residual, 8)
    np.testing.assert_allclose(found, refits, atol=2e-3)


def test_an_eigenmap_tells_curved_kinds_apart_and_is_not_made_of_normal_causes():
    rng = np.random.default_rng(0)
    kind = rng.integers(2, size=1400)
    angle = rng.uniform(0, 2 * np.pi, 1400)
    circle = np.c_[np.cos(angle), np.sin(angle), np.cos(2 * angle), np.sin(2 * angle)]
    rings = np.float32(rng.normal((1 + kind)[:, None] * circle, 0.1))
    eigenmap = Eigenmap.learn(rings[:1000])
    assert abs(np.corrcoef(eigenmap(rings[1000:])[:, 0], kind[1000:])[0, 1]) > 0.99  # in rows that it never saw
    assert Eigenmap.learn(np.float32(rng.normal(size=(1000, 6)))) is None


def test_a_sparse_count_is_not_taken_for_groups_because_its_zeros_vary_less():
    rng = np.random.default_rng(0)
    pixel = rng.integers(1, 256, 4000) * (rng.random(4000) < 0.15)
    t = rng.binomial(1, 0.5, 4000)
    data = pd.DataFrame({"x": pixel, "t": t, "y": rng.normal(t, 1 + (pixel > 0))})
    assert not estimate(data, LINEAR)._analysis.outline.encoding.groupings
    data["y"] += rng.normal(0, 3, 256)[pixel]
    assert estimate(data, LINEAR)._analysis.outline.encoding.groupings
