import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import deconfound as dc
from tests.conftest import run

SMOOTH = dc.Stack(["splines", "linear"], folds=3, repeats=1)


def study(effect, rows=3000, seed=0):
    """x1 confounds. `tau` is each row's true effect, and no covariate."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x1", "x2", "x3"])
    data["x_kind"] = rng.choice(["a", "b", "c"], rows)
    data["t"] = (rng.random(rows) < expit(0.7 * data["x1"])).astype(int)
    data["tau"] = effect(data)
    return data.assign(y=data["x1"] + data["t"] * data["tau"] + rng.normal(size=rows))


def line(table, name):
    return table.set_index(table.columns[0]).loc[name]


@pytest.fixture(scope="package")
def varied():
    data = study(lambda d: d["x2"] + (d["x_kind"] == "a"))
    return data, run(data, method=SMOOTH)


@pytest.fixture(scope="package")
def constant():
    data = study(lambda d: 0.5, rows=1500, seed=1)
    return data, run(data)


@pytest.fixture(scope="package")
def offers():
    """An experiment: a letter works where x1 is high, and a call where x2 is."""
    rng, data = np.random.default_rng(2), study(lambda d: 0, seed=2).drop(columns="tau")
    data["t"] = rng.choice(["none", "letter", "call"], len(data))
    gains = pd.DataFrame({"none": 0, "letter": data["x1"], "call": 1 + data["x2"]})
    data["y"] = data["x3"] + picked(gains, data["t"]) + rng.normal(size=len(data))
    return data, gains, run(data, control="none", propensity=dict.fromkeys(gains, 1 / 3))


def picked(table, columns):
    return table.to_numpy()[np.arange(len(table)), table.columns.get_indexer(columns)]
