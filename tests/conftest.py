import numpy as np
import pytest
from hypothesis import settings

import deconfound as dc

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

QUICK = dc.Stack(["linear"], repeats=1)


def run(data, **options):
    """A fast analysis of a table with the columns t, y and x1, x2, ..."""
    return dc.estimate(data, **{"treatment": "t", "outcome": "y", "covariates": "x*", "method": QUICK} | options)


def within(estimate, truth, error, errors=3.5):
    return np.all(np.abs(np.asarray(estimate) - truth) <= errors * np.asarray(error))


@pytest.fixture(scope="session")
def simulation():
    return dc.datasets.binary(1500, 6, seed=1)


@pytest.fixture(scope="session")
def auto(simulation):
    return run(simulation.data, method="auto")


@pytest.fixture(scope="session")
def dose_simulation():
    return dc.datasets.colangelo_lee(1500, 6, seed=1)


@pytest.fixture(scope="session")
def auto_dose(dose_simulation):
    return run(dose_simulation.data, method="auto")


@pytest.fixture
def small():
    return dc.datasets.binary(300, 4, seed=2).data
