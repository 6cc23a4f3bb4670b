"""A dose's average slope and its curve."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import deconfound as dc
from deconfound.designs.dose import curve, local, regression, traces
from deconfound.designs.dose.estimator import propensity_of
from deconfound.inference.dose_basis import DoseBasis
from tests.conftest import run, within

SMOOTH = dc.Stack(["splines", "linear"], folds=3, repeats=1)
BLIND = dc.Stack([], outcome=[DummyRegressor()], treatment=[LinearRegression()], folds=2, repeats=1)


def study(dose, mean, rows=2000, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x1", "x2"])
    data["t"] = dose(data, rng)
    return data.assign(y=mean(data, data["t"]) + noise * rng.normal(size=rows))


def confounded(data, rng):
    return rng.normal(0.6 * data["x1"])


def holds(line, truth):
    return within(line["estimate"], truth, line["std_error"])


@pytest.fixture(scope="module")
def panel():
    data = study(confounded, lambda d, t: np.sin(t) + d["x1"] + 0.3 * t * d["x2"], rows=1200)
    level = np.random.default_rng(1).normal(size=150)[data.index // 8]
    data = data.assign(x_site=[f"s{k // 8}" for k in data.index], t=data["t"] + level, y=data["y"] + level)
    return data.assign(w=np.random.default_rng(2).uniform(0.5, 2, len(data)))


def test_the_slope_and_the_curve_are_those_of_their_equations(panel, monkeypatch):
    monkeypatch.setattr(regression, "SMOOTHING", np.array([10.0]))
    monkeypatch.setattr(curve, "MODIFICATION", np.array([5.0]))
    monkeypatch.setattr(curve, "SMOOTHED", 0.0)
    monkeypatch.setattr(regression.Regression, "_design_effect", lambda *_: 1.0)
    result = run(panel, weights="w")
    origin = result._analysis.source
    nuisance, basis, everyone = origin.fit.nuisance, origin.fit.answer.record["curve"].basis, np.arange(len(panel))
    propensity = propensity_of(origin.study, nuisance, basis)
    t, y, x = panel["t"].to_numpy(), panel["y"].to_numpy(), origin.study.matrix.take(everyone)
    share = panel["w"].to_numpy() / panel["w"].sum()
    weight = share * (t == basis.clip(t))
    weight *= weight.sum() / (weight @ weight)

    def model(doses):
        return nuisance.units.restore(nuisance.outcome.predict(x, everyone, doses + 0 * t)[:, 0])

    own_curves = np.stack([model(dose) for dose in basis.points], 1) @ basis.fit.T
    mean_curve = own_curves.mean(0)

    def smoothed(doses):
        return (basis(doses + 0 * t) * own_curves).sum(1)

    def fitted(terms, ridge, residual):
        """The residuals' regression, with a dummy for each group, as a function of the doses."""
        dummies = pd.get_dummies(panel["x_site"]).to_numpy(float)
        z = np.c_[terms(t), dummies]
        penalty = np.diag(np.r_[np.zeros(basis.size), ridge, np.zeros(150)])
        penalty[: basis.size, : basis.size] = 10 * basis.roughness
        coef = np.linalg.lstsq(z.T * weight @ z + penalty, z.T * weight @ residual)[0]
        return lambda doses: smoothed(doses) + np.c_[terms(doses + 0 * t), dummies] @ coef

    e, (p1, p2, p3), by_group = propensity.expected, propensity.polynomials.T, propensity.group_precision
    by_row = propensity.with_precision(origin.study, 1).precision
    scale = local.Scale.of(basis.clip(t))
    dummies_and_e = np.c_[pd.get_dummies(panel["x_site"]).to_numpy(float), e] * np.sqrt(share)[:, None]
    on_scale = dummies_and_e @ np.linalg.lstsq(dummies_and_e, scale(basis.clip(t)) * np.sqrt(share))[0] / np.sqrt(share)

    def local_terms(doses):
        u = (scale(doses) - on_scale) / np.sqrt(share @ (scale(basis.clip(t)) - on_scale) ** 2)
        by_power = [e, p1, p2, p3, by_row], [1, p1, p2, by_row, by_group], [1, p1, by_row], [1]
        return np.column_stack([basis(doses), *(g * u**p for p, factors in enumerate(by_power) for g in factors)])

    others = pd.DataFrame(local_terms(t)[:, basis.size :])
    means = others.mul(weight, axis=0).groupby(panel["x_site"]).transform("sum")
    means = means.div(pd.Series(weight).groupby(panel["x_site"]).transform("sum"), axis=0)
    squares = np.average((others - means + np.average(others, 0, weight)) ** 2, 0, weight)
    mean = fitted(local_terms, np.r_[1e-3, [2] * 13] * squares + 1e-6, y - smoothed(t) + basis(t) @ mean_curve)
    slopes = (mean(t + 0.01) - mean(t - 0.01)) / 0.02 - basis.slopes(t) @ mean_curve
    assert result.estimate == pytest.approx(share @ slopes, abs=0.05 * result.std_error)
    assert result.estimate != pytest.approx(
        share @ (smoothed(t + 0.01) - smoothed(t - 0.01)) / 0.02, abs=0.1 * result.std_error
    )

    def curve_terms(doses):
        s = basis(doses) @ propensity.score_coef
        spread, spread_by_e, by_group_by_e = (each - share @ each for each in (by_row**2, by_row * e, by_group * e))
        steadied = [p2, p3, by_row, spread, spread_by_e, by_group * s, by_group_by_e]
        modifying = [p1 * s, p2 * s, p1 * (s**2 - 1) / 2, (by_row - share @ by_row) * s, spread * s]
        return np.column_stack([basis(doses), p1, *steadied, *modifying])

    mean = fitted(curve_terms, [1e-3] + [1] * 7 + [5] * 5, y - model(t))
    rise = result.contrast(1, -1).iloc[0]
    assert rise["estimate"] == pytest.approx(share @ (mean(1) - mean(-1)), abs=0.05 * rise["std_error"])


def test_the_headline_has_one_standard_error(panel):
    result = run(panel, weights="w")
    intercept, scores = result.best_linear([]).iloc[0], result.scores()
    assert (intercept["estimate"], intercept["std_error"]) == pytest.approx((result.estimate, result.std_error))
    assert np.average(scores["score"], weights=scores["weight"]) == pytest.approx(result.estimate)
    terms = (scores["score"] - result.estimate) * scores["weight"] / scores["weight"].sum()
    assert np.linalg.norm(terms.groupby(panel["x_site"]).sum()) == pytest.approx(result.std_error, rel=1e-3)


def test_the_headline_is_the_slope_at_each_rows_own_dose():
    """The curve is flat, but those who respond most get most."""
    data = study(lambda d, rng: rng.normal(d["x1"]), lambda d, t: d["x1"] * t**2 / 2)
    result = run(data, method=SMOOTH)
    own, of_curve = result.effects.to_dict("records")
    assert (own["contrast"], of_curve["contrast"]) == ("average slope at own dose", "average slope of the curve")
    assert holds(own, 1)
    assert holds(of_curve, 0)
    assert not holds(own, 0)
    far = data["x1"].abs() > 1
    assert holds(result.subgroups(far).iloc[1], (data["x1"][far] ** 2).mean())
    rows = result.individual_effects()["estimate"]
    assert rows.mean() == pytest.approx(result.estimate)
    assert rows.corr(data["x1"] ** 2) > 0.95


def test_both_hold_even_if_the_outcome_model_ignores_everything():
    data = study(confounded, lambda d, t: np.sin(t) + 2 * d["x1"])
    result = run(data, method=BLIND)
    assert holds(result.effects.iloc[0], np.cos(data["t"]).mean())
    table = result.curve(np.linspace(-1.5, 1.5, 7))
    assert holds(table, np.sin(table["dose"]))
    assert not holds(run(data.assign(x1=data["x2"] ** 2), method=BLIND).effects.iloc[0], np.cos(data["t"]).mean())


def test_the_spline_gains_knots_only_where_the_data_need_them():
    steep = run(study(confounded, lambda d, t: d["x1"] + np.tanh(8 * (t - 0.3)), 20_000, noise=0.5))
    table = steep.curve([0.2, 0.4, 1.5])
    assert holds(table, np.tanh(8 * (table["dose"] - 0.3)))
    assert table["std_error"].max() < 0.05
    gentle = run(study(confounded, lambda d, t: d["x1"] + np.tanh(t), 20_000, noise=0.5))
    assert len(gentle._analysis.answer.record["curve"].basis.grid) == 25


@pytest.mark.parametrize("odds", [-1, -4, 4])
def test_with_a_mass_at_zero_the_slope_is_over_the_positive_doses(odds):
    def dose(data, rng):
        return (rng.random(len(data)) < expit(odds + data["x1"])) * rng.lognormal(0.5 * data["x2"], 0.5)

    result = run(study(dose, lambda d, t: 2 * (t > 0) + 0.5 * t + d["x1"] + d["x2"], 10_000))
    assert holds(result.effects.iloc[0], 0.5)
    assert result.std_error < 0.3
    assert holds(result.contrast(1, 0).iloc[0], 2.5)
    assert "among rows with a positive dose" in " ".join(result.summary().split())


def test_a_heap_at_the_highest_dose_costs_little_precision():
    data = study(
        lambda d, rng: np.minimum(rng.normal(35 + 4 * d["x1"], 8), 40), lambda d, t: d["x1"] + t**2 / 500, 8000
    )
    result = run(data)
    assert holds(result.effects.iloc[0], data["t"].mean() / 250)
    assert result.std_error < 0.02


@pytest.mark.parametrize("standard", [0.85, 0.985])
def test_a_dose_that_most_rows_share_leaves_an_honest_slope(standard):
    """The slope is then nearly all at one dose, where a learner's wiggle would decide it."""

    def dose(data, rng):
        return np.where(rng.random(len(data)) < standard, 5, rng.normal(5 + 0.5 * data["x1"]))

    assert all(holds(run(study(dose, lambda d, t: t + d["x1"], seed=seed)).effects.iloc[0], 1) for seed in range(3))


def test_a_confounder_may_act_through_the_doses_spread():
    data = study(
        lambda d, rng: rng.normal(0, np.exp(0.4 * d["x2"])), lambda d, t: 0.5 * t + np.exp(0.8 * d["x2"]), 8000
    )
    result = run(data, method=BLIND)
    assert holds(result.contrast(2, 0).iloc[0], 1)
    assert holds(result.shift(multiply=0.9).iloc[0], 0)
    assert not holds(run(data.assign(x2=data["x1"] ** 2), method=BLIND).contrast(2, 0).iloc[0], 1)


def test_rows_in_blocks_and_a_traced_sample_give_the_same_answer(panel, monkeypatch):
    whole = run(panel).effects
    monkeypatch.setattr(regression, "BLOCK", 500)
    pd.testing.assert_frame_equal(run(panel).effects, whole, rtol=1e-5)
    monkeypatch.setattr(traces, "TRACED_ROWS", 600)
    sampled = run(panel).effects
    assert within(sampled["estimate"], whole["estimate"], whole["std_error"], 1)


def test_one_wild_dose_does_not_bend_the_curve():
    data = study(lambda d, rng: rng.exponential(size=len(d)), lambda d, t: d["x1"] + np.log1p(t), rows=3000)
    data.loc[0, "t"] = 1e4
    calm, wild = (run(data.assign(y=np.r_[y, data["y"][1:]]), method=BLIND).contrast(2, 0.5) for y in (0, 9))
    assert wild["estimate"][0] == pytest.approx(calm["estimate"][0], abs=0.02 * calm["std_error"][0])
    assert holds(calm.iloc[0], np.log(2))


def test_the_dose_basis_holds_cubics_and_their_slopes():
    t = np.random.default_rng(5).exponential(size=500)
    doses = np.linspace(0.1, 3, 7)
    for basis in (DoseBasis.of(t, None), DoseBasis.of(t, 0.0).split([2, 5])):
        coef = basis.fit @ basis.points**3
        np.testing.assert_allclose(basis(doses) @ coef, doses**3, atol=1e-3)
        np.testing.assert_allclose(basis.slopes(doses) @ coef, 3 * doses**2, atol=1e-2)
        np.testing.assert_allclose(basis.evaluate(coef, doses - 0.1), basis(doses - 0.1) @ coef, atol=1e-12)
