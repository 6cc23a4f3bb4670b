"""A model's own code, saved as a list of array operations."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import deconfound as dc
from deconfound.formulas import Formula, for_each_row, in_blocks, sum_of_lines
from deconfound.learners.scaling import Scaler
from deconfound.records import saved_as_formula
from deconfound.storage import file
from tests.saved.freeze import LINEAR, NETWORK, people

X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)


@saved_as_formula("effects", "predict")
@dataclass(frozen=True)
class Toy:
    scaler: Scaler

    def _block(self, x):
        return np.tanh(self.scaler(x))[..., 1:] * np.float64(0.1)

    def effects(self, x):
        return in_blocks(self._block, 21, 1, x) + for_each_row(x, np.arange(2))

    def predict(self, x, t):
        return self.effects(x).sum(1).clip(0) * t.astype(np.float32)


def reopened(model, path):
    path.write_bytes(file.to_bytes(model, rows=False))
    return file.read(path)


def test_it_answers_as_its_model_did_however_often_it_is_saved(tmp_path):
    toy = Toy(Scaler.of(X, soften=True))
    once = reopened(toy, tmp_path / "model")
    assert (tmp_path / "model").read_bytes().count(b'"kind":"scaler"') == 1  # which both methods use
    for loaded in (once, reopened(once, tmp_path / "model")):
        assert isinstance(loaded, Formula)
        np.testing.assert_array_equal(loaded.effects(X), toy.effects(X), strict=True)
        np.testing.assert_array_equal(loaded.predict(X[:7], X[:7, 0]), toy.predict(X[:7], X[:7, 0]), strict=True)


@pytest.mark.parametrize(
    "function",
    [len, list, np.asarray, np.sort, lambda x: x if x.max() > 0 else -x, lambda x: np.add(x, 1, out=x), X.__getitem__],
)
def test_code_that_a_formula_cannot_follow_is_an_error(function):
    with pytest.raises(TypeError, match="formula"):
        Formula.of(effects=lambda x: function(x))


def test_a_file_that_asks_for_any_other_operation_is_refused(tmp_path):
    formula = Formula.of(effects=lambda x: x + 1)
    formula.methods["effects"][1] = ("save", ["anywhere", 1], {})
    with pytest.raises(dc.DeconfoundError, match="'save', which this release does not know"):
        reopened(formula, tmp_path / "model")


@pytest.mark.parametrize("place", [-1, 3])
def test_a_formula_cannot_read_beyond_a_table(place):
    formula = Formula.of(effects=lambda places: sum_of_lines(np.eye(3), places))
    assert formula.effects(np.array([[0, 2]])).tolist() == [[1, 0, 1]]
    with pytest.raises(ValueError, match="must be"):
        formula.effects(np.array([[0, place]]))


FOLLOW_UP = {"outcome": "status", "time": "time", "horizon": 1, "event": "died", "censored": "left"}
STUDIES = {
    "risk of three arms": {"treatment": "arm", "outcome": "high", "treatment_type": "discrete", "control": 0},
    "poor overlap": {"treatment": "sharp"},
    "experiment": {"propensity": 0.5, "ignore": ["balance"]},
    "dose in groups": {"treatment": "amount", "outcome": "y_site", "covariates": ["x*", "site"]},
    "competing events": FOLLOW_UP | {"competing": "other"},
    "survival by dose": FOLLOW_UP | {"treatment": "dose", "competing": "other"},
    "exact matches": {"method": dc.Matching(exact="x4", bias_correction="model")},
    "matches on z0": {"method": dc.Matching(on=NETWORK, bias_correction="linear")},
}


@pytest.mark.parametrize("name", STUDIES)
def test_every_predictor_is_saved_exactly(name, tmp_path):
    data = people()
    arguments = {"treatment": "t", "outcome": "y", "covariates": "x*", "method": LINEAR} | STUDIES[name]
    result = dc.estimate(data, n_jobs=1, **arguments)
    result.save(tmp_path / "model", rows=True)
    loaded = dc.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(data, 1), result.predict(data, 1))
    pd.testing.assert_frame_equal(loaded.individual_effects(data), result.individual_effects(data), check_exact=True)
