"""The strengths of covariates that `sensitivity` finds without refitting."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import deconfound as dc
from tests.conftest import run


@pytest.mark.parametrize("dose", [False, True])
def test_default_benchmarks_agree_with_refits(dose):
    """x3 confounds most, but x2 tells nearly all of it, so a model without it loses little."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["x1", "x2"])
    data["x3"] = data["x2"] ** 2 + 0.2 * rng.normal(size=3000)
    index = 0.6 * data["x3"] + 0.5 * data["x1"] - 0.6
    data["t"] = rng.normal(index) if dose else (rng.random(3000) < expit(index)) * 1
    data["y"] = data["x3"] + 0.5 * data["x1"] + rng.normal(size=3000)
    result = run(data, method=dc.Stack(["splines"], folds=2, repeats=1))
    default, refitted = (
        np.sqrt(table.set_index("scenario")[["cf_y", "cf_d"]].prod(axis=1))
        for table in (result.sensitivity(), result.sensitivity(benchmark=["x1", "x3"]))
    )
    assert default["as strong as x1"] == pytest.approx(refitted["as strong as x1"], rel=0.3)
    assert default["as strong as x3"] == pytest.approx(refitted["as strong as x3"], abs=0.04)
    assert default["as strong as x3"] < 0.4 * default["as strong as x1"]


def test_a_large_tables_refits_in_two_folds_agree_with_those_in_five(monkeypatch):
    data = dc.datasets.binary(10_000, 4).data
    found = []
    for fewest in (10_000, np.inf):
        monkeypatch.setattr("deconfound.diagnostics.refits.HALVED_BENCHMARK_ROWS", fewest)
        table = run(data, method=dc.Stack(["linear"], folds=5)).sensitivity(benchmark=["x2", "x3"])
        found.append(table[["cf_y", "cf_d"]].to_numpy())
    assert found[0] == pytest.approx(found[1], abs=0.01)
    assert not np.array_equal(*found)
