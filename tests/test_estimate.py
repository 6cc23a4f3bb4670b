"""Whole analyses: answers, study designs, invariances and errors."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import deconfound as dc
from deconfound.io import limits
from tests.conftest import run, within

SPLINES = dc.Stack(["splines"], repeats=1)


def test_the_default_finds_the_effect_that_the_crude_contrast_misses(auto, simulation):
    assert within(auto.estimate, 1, auto.std_error)
    assert not within(auto.to_dict()["crude"]["1 vs 0"], 1, auto.std_error)
    effects = auto.individual_effects()["estimate"]
    assert np.mean((effects - simulation.effects) ** 2) < 0.2 * simulation.effects.var()
    assert effects.mean() == pytest.approx(auto.estimate)
    assert all(name in auto.summary() for name in ("egm", "splines", "trees", "linear"))
    json.dumps(auto.to_dict(), allow_nan=False)


def test_new_rows_need_only_their_covariates_in_any_order(auto, simulation):
    new = simulation.data.iloc[10:20, :1:-1].assign(extra="text")
    expected = auto.individual_effects().iloc[10:20]
    pd.testing.assert_frame_equal(auto.individual_effects(new), expected, atol=1e-4)
    np.testing.assert_allclose(auto.predict(new, 1) - auto.predict(new, 0), expected["estimate"], atol=1e-4)
    assert auto.individual_effects(new[:0]).empty


def test_the_curve_its_band_and_its_slope(auto_dose, dose_simulation):
    curve = auto_dose.curve([-1, 0, 1, 30])
    inside, truth = curve[:3], dose_simulation.curve(curve["dose"][:3])
    assert within(inside["estimate"], truth, inside["std_error"])
    assert not within(inside["estimate"], 1.2 * inside["dose"], inside["std_error"])
    assert curve["supported"].tolist() == [True, True, True, False]
    assert (inside["band_low"] < inside["ci_low"]).all()
    assert inside["slope"].tolist() == pytest.approx(
        ((auto_dose.curve(inside["dose"] + 1e-6).estimate - inside["estimate"]) / 1e-6).tolist(), rel=1e-4
    )
    assert within(auto_dose.predict(dose_simulation.data, 1).mean(), inside["estimate"][2], inside["std_error"][2], 1)


def test_questions_that_do_not_apply_are_errors(auto, auto_dose):
    for question in (auto.curve, lambda: auto.matches, lambda: auto.plot("curve"), lambda: auto_dose.plot("pie")):
        with pytest.raises(dc.DeconfoundError):
            question()


def test_a_dose_with_a_mass_at_zero_may_jump_there():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    t = rng.binomial(1, expit(0.5 * x)) * rng.uniform(0.1, 3, 2000)
    curve = run(pd.DataFrame({"t": t, "y": rng.normal(2 * (t > 0) + t + x), "x": x}), method=SPLINES).curve([0, 0.5, 2])
    assert within(curve["estimate"], [0, 2.5, 4], curve["std_error"])
    assert not within(curve["estimate"], [2, 2.5, 4], curve["std_error"])


def test_three_arms_have_simultaneous_intervals(small):
    t = np.random.default_rng(0).choice(["none", "low", "high"], 300)
    data = small.assign(t=t, y=small["y"] + 3 * (t == "high"))
    result = run(data, control="None")
    effects = result.effects.set_index("contrast")[:2]
    assert list(effects.index) == ["difference: high vs none", "difference: low vs none"]
    assert within(effects["estimate"], [3, 0], effects["std_error"])
    assert ((effects["ci_high"] - effects["estimate"]) / effects["std_error"] > 2.15).all()
    assert result.individual_effects().filter(like="estimate").mean().to_dict() == pytest.approx(
        dict(zip(["estimate_high", "estimate_low"], effects["estimate"], strict=True))
    )
    with pytest.raises(dc.DeconfoundError, match="no single estimate"):
        _ = result.estimate


def test_a_binary_outcome_has_risks_and_ratios(simulation):
    data = simulation.data.assign(y=np.where(simulation.data["y"] > 3, "Yes", "No"))
    result = run(data)
    values = result.effects.set_index("contrast")["estimate"]
    low, high = values["risk: 0"], values["risk: 1"]
    assert values[:3].tolist() == pytest.approx([high - low, high / low, high / (1 - high) / (low / (1 - low))])
    assert 0 < result.predict(data, 0).min() < result.predict(data, 1).max() < 1
    assert run(data, event="No").estimate == pytest.approx(-result.estimate, abs=1e-3)


@pytest.mark.parametrize("design", ["weights", "missing"])
def test_unrepresentative_rows_are_corrected_for(design):
    data = dc.datasets.binary(6000, 4, seed=3).data
    chance = 0.15 + 0.8 * expit(4 * data["x4"])
    seen = np.random.default_rng(0).random(6000) < chance
    careless = run(data[seen], method=SPLINES)
    if design == "weights":
        result = run(data.assign(w=1 / chance)[seen], weights="w", method=SPLINES)
    else:
        result = run(data.assign(y=data["y"].where(seen)), method=SPLINES)
        assert "corrects for that" in result.summary().replace("\n   ", "")
    assert result.n_used == seen.sum()
    assert within(result.estimate, 1, result.std_error)
    assert not within(careless.estimate, 1, careless.std_error)


def test_a_confounder_with_hundreds_of_levels_is_adjusted_for():
    rng = np.random.default_rng(0)
    site = rng.integers(200, size=6000)
    level = rng.normal(size=200)[site]
    t = rng.binomial(1, expit(level))
    data = pd.DataFrame(
        {"t": t, "y": rng.normal(t + level), "x1": [f"s{k}" for k in site], "x2": rng.normal(size=6000)}
    )
    result, control = run(data), run(data, exclude="x1")
    assert within(result.estimate, 1, result.std_error)
    assert not within(control.estimate, 1, control.std_error)
    assert np.isfinite(result.predict(data[:2].assign(x1=["unseen", None]), 1)).all()


def test_an_extrapolated_effect_gets_a_warning_and_a_wider_interval(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    t = rng.binomial(1, expit(8 * x[:, 0] + 2) / 2)  # next to nobody with x1 below -0.7 is treated
    effects = 1 + 5 * x[:, 1] - 2 * np.maximum(-1 - x[:, 0], 0)
    data = pd.DataFrame({"t": t, "y": rng.normal(t * effects, 0.3), "x1": x[:, 0], "x2": x[:, 1]})
    wide, treated = run(data, method=SPLINES), run(data, method=SPLINES, estimand="att")
    assert wide.overlap()["unsupported_share"][1] == pytest.approx(np.mean(x[:, 0] < -0.7), abs=0.05)
    assert [any("Poor overlap" in text for text in r.warnings) for r in (wide, treated)] == [True, False]
    assert within(wide.estimate, effects.mean(), wide.std_error, 2)
    monkeypatch.setattr("deconfound.designs.arms.aipw.EXTRAPOLATION_BIAS", 0)
    assert wide.std_error > 1.5 * run(data, method=SPLINES).std_error
    assert treated.std_error == run(data, method=SPLINES, estimand="att").std_error


def test_excluded_rows_are_counted_and_keep_their_place(small):
    data = small.set_axis(range(900, 600, -1)).astype(float)
    data.iloc[:3, 0], data.iloc[3:5, 1], data.iloc[5:30, 2] = np.nan, np.nan, np.nan
    result = run(data)
    effects = result.individual_effects()
    assert (result.n_used, result.to_dict()["excluded"]) == (295, {"the treatment is missing": 3})
    assert effects.index.equals(data.index)
    assert effects["estimate"].isna().tolist() == [True] * 5 + [False] * 295


def test_the_answer_changes_only_as_it_should(simulation, auto):
    data = simulation.data
    moved = data.assign(
        y=7 - 4 * data["y"], t=data["t"].map({0: "b", 1: "a"}), x1=data["x1"] * -1e-9, x2=data["x2"] * 1e9 + 1e9, w=3.7
    )
    moved = moved.iloc[:, ::-1]
    untouched = moved.copy(deep=True)
    result = run(moved, method="auto", control="a", weights="w", n_jobs=1)
    assert (result.estimate, result.std_error) == pytest.approx((4 * auto.estimate, 4 * auto.std_error), rel=1e-4)
    pd.testing.assert_frame_equal(moved, untouched)


def test_values_near_a_billion_lose_nothing(small, dose_simulation):
    assert run(small.assign(x1=small["x1"] + 1e9, y=small["y"] + 1e9)).estimate == pytest.approx(
        run(small).estimate, abs=1e-5
    )
    data = dose_simulation.data
    assert run(data.assign(t=1e9 + 100 * data["t"])).estimate == pytest.approx(run(data).estimate / 100, rel=1e-4)


@pytest.mark.parametrize("wild", [9999, -1e12])
def test_one_wild_value_does_not_hide_a_confounder(simulation, wild):
    data = simulation.data
    clean, result = run(data), run(data.assign(x1=np.r_[wild, data["x1"][1:]]))
    assert within(result.estimate, clean.estimate, clean.std_error, 1)
    assert not within(run(data, exclude="x1").estimate, clean.estimate, clean.std_error)
    assert "'x1'" in result.warnings[-1]


BAD = [
    ({}, {"covariates": ["x1", "xx2"]}, "no column 'xx2'.*Did you mean 'x2'"),
    ({}, {"covariates": ["x1", "t"]}, "'t' is the treatment"),
    ({}, {"covariates": ["x1", "y"]}, "'y' is the outcome"),
    ({}, {"covariates": "z*"}, "No column matches"),
    ({}, {"estimand": "late"}, "Unknown estimand"),
    ({}, {"method": "forest"}, "Unknown method"),
    ({}, {"level": 95}, "between 0 and 1"),
    ({"t": 1}, {}, "constant treatment"),
    ({"x2": np.r_[np.inf, np.arange(299.0)]}, {}, "'x2' holds an infinite"),
    ({"t": np.arange(300) < 4}, {}, "Too few rows in an arm"),
    ({"t": ["RHC", "No RHC"] * 150}, {}, "control='No RHC'"),
    ({"t": [1, 2, 3] * 100}, {}, "separate arms or amounts of a dose"),
    ({"y": ["dead", "alive"] * 150}, {}, "event="),
    ({"w": np.r_[-1, np.ones(299)]}, {"weights": "w"}, "negative or missing"),
    ({"c": [0, 1, 2] * 100}, {"cluster": "c"}, "Too few clusters"),
    ({"i": [0, 1, 2] * 100}, {"id": "i"}, "repeats"),
    ({"x9": lambda d: d["t"].map({0: "u", 1: "v"})}, {}, r"'x9' gives away the treatment.*exclude=\['x9'\]"),
    ({"x9": lambda d: 2.2 * d["y"]}, {}, "'x9' gives away the outcome"),
    ({"t": lambda d: d["x1"] > 0}, {}, "do not overlap"),
]


@pytest.mark.parametrize(("columns", "options", "message"), BAD)
def test_bad_input_is_refused_before_training(small, monkeypatch, columns, options, message):
    monkeypatch.setattr("deconfound.nuisance.fitting.fit_nuisance", None)
    with pytest.raises(dc.DeconfoundError, match=message):
        run(small.assign(**columns), **options)


def test_a_job_past_the_limits_is_refused_with_its_need(small, monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 50_000)
    with pytest.raises(dc.DeconfoundError, match=r"needs about .* GB"):
        run(small)
    monkeypatch.setattr(limits, "MOST_ROWS", 100)
    with pytest.raises(dc.DeconfoundError, match="the limit is 100"):
        run(small)


def test_identifiers_are_named(small, caplog):
    result = run(small.assign(x8=np.arange(300), x9=[f"p{i}" for i in range(300)]))
    assert all(f"'{name}'" in text for name in ("x8", "x9") for text in (caplog.text, " ".join(result.warnings)))


def test_importing_loads_nothing_heavy():
    code = "import sys, deconfound.cli; assert not {'jax', 'numpy', 'pandas'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
