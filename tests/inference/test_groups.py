import numpy as np
import pytest
from scipy.special import expit

from deconfound.inference.groups import recalibrated


@pytest.mark.parametrize("levels", [[600], [100, 30]])
def test_chances_add_up_to_each_groups_count_even_where_a_row_is_a_surprise(levels):
    rng = np.random.default_rng(0)
    groups, index = rng.integers(levels, size=(1200, len(levels))), 3 * rng.normal(size=1200)
    event = rng.binomial(1, expit(index + rng.normal(size=levels[0])[groups[:, 0]])).astype(float)
    chance = recalibrated(groups, np.ones(1200), index, event)
    assert np.where(event, chance, 1 - chance).min() < 0.03
    for level in groups.T:
        assert np.abs(np.bincount(level, event - chance)).max() < 1e-3
