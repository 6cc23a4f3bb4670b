import numpy as np
import pandas as pd
import pytest

import deconfound as dc
from tests.conftest import run, within
from tests.decisions.conftest import SMOOTH


def doses(outcome, rows=3000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x1", "x2", "x3"])
    data["t"] = data["x1"] + rng.normal(size=rows)
    return data.assign(y=outcome(data, data["t"]) + rng.normal(size=rows))


def close(table, truth):
    return within(table["estimate"][0], truth, table["std_error"][0])


@pytest.fixture(scope="module")
def steeper():
    """Rows with high doses respond more, and the average curve is a line of slope 1."""
    return run(doses(lambda d, t: d["x1"] + t * (1 + d["x1"])), method=SMOOTH)


def test_each_row_moves_from_its_own_dose(steeper):
    table = steeper.shift(multiply=1.2)
    assert close(table, 0.2)
    assert not close(table, 0.0)  # which a move along the average curve would give
    assert close(steeper.shift(add=-0.5), -0.5)
    assert table.columns.tolist() == steeper.effects.columns.tolist()


def test_the_weights_mend_a_wrong_model_of_the_outcome():
    def outcome(data, t):
        return data["x1"] ** 3 + t * data["x1"] ** 2

    assert close(run(doses(outcome)).shift(add=0.3), 0.3)


def test_blank_confounders_are_corrected_for():
    data = doses(lambda d, t: 2 * d["x1"] + t)
    table = run(data.assign(x1=data["x1"].where(np.arange(len(data)) % 3 > 0))).shift(add=0.5)
    assert close(table, 0.5)
    assert table["std_error"][0] < 0.04  # uncorrected, it would be 0.25 too high


def test_a_far_shift_says_how_many_rows_it_takes_beyond_their_peers(steeper):
    near, far = steeper.shift(add=0.1), steeper.shift(add=3)
    assert near.attrs["beyond"] < 0.03 < 0.5 < far.attrs["beyond"]
    assert "extrapolation" in far.attrs["verdict"]
    assert "extrapolation" not in near.attrs["verdict"]


def test_a_contrast_is_read_off_the_curve_even_when_saved(steeper, tmp_path):
    steeper.save(tmp_path / "model")
    loaded = dc.load(tmp_path / "model")
    table = loaded.contrast(1, -1)
    assert table["estimate"][0] == pytest.approx(np.diff(steeper.curve([-1, 1])["estimate"])[0])
    assert close(table, 2)
    assert "extrapolation" in loaded.contrast(9, 0).attrs["verdict"]
    with pytest.raises(dc.DeconfoundError, match="needs the data"):
        loaded.shift(add=0.123)


def test_questions_that_do_not_apply_are_refused(steeper, constant):
    for ask in (steeper.shift, lambda: steeper.shift(add=np.nan), lambda: steeper.policy("higher")):
        with pytest.raises(dc.DeconfoundError):
            ask()
    with pytest.raises(dc.DeconfoundError, match="discrete"):
        constant[1].shift(add=1)


def test_a_shift_in_a_survival_study_allows_for_censoring():
    data, rng = doses(lambda d, t: 0), np.random.default_rng(1)

    def rate(t):
        return np.exp(0.4 * t + 0.3 * data["x1"] - 0.5)

    event, lost = rng.exponential(1 / rate(data["t"])), rng.exponential(1, len(data))
    table = run(data.assign(y=event < lost, time=np.minimum(event, lost)), time="time", horizon=1).shift(add=0.5)
    today, moved = (1 - np.exp(-rate(data["t"] + add)).mean() for add in (0, 0.5))
    assert close(table, moved - today)
    assert close(table[table["contrast"] == "risk: as observed"].reset_index(), today)
    assert not close(
        table[table["contrast"] == "risk: as observed"].reset_index(), ((event < lost) & (event < 1)).mean()
    )
