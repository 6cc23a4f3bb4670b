"""A correction for the bias that learners share reaches every number that a result gives."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from deconfound.findings import finding
from deconfound.nuisance.shared_bias import SharedBias
from tests.conftest import run

BIAS = 0.05
RNG = np.random.default_rng(0)
X, NOISE, Z = RNG.normal(size=(3, 1000))
ARM = (RNG.random(1000) < expit(X)) * 1
DATA = pd.DataFrame({"t": ARM, "y": ARM + X + NOISE, "x1": X, "half": Z > 0})


@pytest.fixture
def with_and_without(monkeypatch):
    def both(data, **options):
        for size in (0.0, BIAS):
            found = SharedBias(np.full(1, size), np.full((1, 1), size), steps=[finding("second_order")])
            for home in ("arms.estimator", "dose.curve", "instrument.partially_linear"):
                monkeypatch.setattr(f"deconfound.designs.{home}.shared_bias", lambda *_, found=found: found)
            yield run(data, **options)

    return both


def test_arms(with_and_without):
    plain, corrected = with_and_without(DATA)
    assert corrected.estimate == pytest.approx(plain.estimate - BIAS)
    assert corrected.scores()["score"].mean() == pytest.approx(corrected.estimate)
    halves = [each.subgroups("half")["estimate"].to_numpy() for each in (plain, corrected)]
    assert halves[1] == pytest.approx(halves[0] - BIAS)


def test_a_rare_risk_stays_above_zero(with_and_without):
    plain, corrected = with_and_without(DATA.assign(y=(NOISE > 2.1) * 1))
    risks = [each._analysis.answer.means[0].values for each in (plain, corrected)]
    assert (risks[1] / risks[0]).min() == pytest.approx(0.5)


def test_survival_curves_end_at_the_headline(with_and_without):
    data = DATA.assign(y=1, days=np.ceil(100 * np.exp(NOISE - X / 2)))
    plain, corrected = with_and_without(data, time="days", horizon=100)
    assert corrected.estimate == pytest.approx(plain.estimate - BIAS)
    assert np.diff(corrected.survival([100])["risk"]) == pytest.approx(corrected.estimate, abs=1e-5)


def test_a_doses_slope_curve_and_shift_move_alike(with_and_without):
    dose = X + Z
    plain, corrected = with_and_without(DATA.assign(t=dose, y=dose + X + NOISE))
    per_unit = pytest.approx(-BIAS / dose.std(), rel=0.15)  # the bias is per unit of the normal score
    assert corrected.estimate - plain.estimate == per_unit
    assert corrected.contrast(0.5, -0.5)["estimate"][0] - plain.contrast(0.5, -0.5)["estimate"][0] == per_unit
    assert 5 * (corrected.shift(add=0.2)["estimate"][0] - plain.shift(add=0.2)["estimate"][0]) == per_unit


def test_both_stages_of_an_instrument(with_and_without):
    dose = X + Z + RNG.normal(size=1000)
    plain, corrected = with_and_without(DATA.assign(t=dose, y=dose + NOISE, z=Z), instrument="z")
    stages = [each.effects["estimate"].to_numpy()[1:] for each in (plain, corrected)]
    assert stages[1] == pytest.approx(stages[0] - BIAS)
