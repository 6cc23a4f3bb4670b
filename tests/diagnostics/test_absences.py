import numpy as np
import pytest

import deconfound as dc
from tests.conftest import run


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (lambda barred, rng: ~barred * rng.integers(1, 3, 900), "x_own below 1 lack peers: they are 33%"),
        (lambda barred, rng: np.where(barred, 90, rng.choice([50, 60, np.nan], 900)), "x_own above 60 lack"),
        (lambda barred, rng: np.where(barred, "old", rng.choice(["young", "middle"], 900)), "x_own = old lack"),
    ],
)
def test_rows_that_one_covariate_bars_from_an_arm_are_named(values, words):
    data, barred = dc.datasets.binary(900, 4).data, np.arange(900) % 3 == 0
    data = data.assign(x_own=values(barred, np.random.default_rng(0)))
    assert "lack peers" not in run(data).overlap().attrs["verdict"]
    verdict = run(data.assign(t=data["t"] * ~barred)).overlap().attrs["verdict"]
    assert words in verdict
    assert "none has t = 1" in verdict
