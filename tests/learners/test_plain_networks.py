import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

import deconfound as dc


@pytest.mark.parametrize("estimator", [dc.Autoencoder(2, steps=100), dc.PropensityNet(steps=100)], ids=repr)
def test_scikit_learn_conventions(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_the_papers_propensity_net_has_382_parameters(small):
    assert dc.PropensityNet.paper(steps=100).fit(small[["x1", "x2"]], small["t"]).n_parameters_ == 382


def test_propensity_net_learns_a_bend_and_ignores_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 5))
    chance = expit(x[:, 0] ** 2 - 1)
    t = rng.binomial(1, chance)
    errors = [
        np.abs(m.fit(x, t).predict_proba(x)[:, 1] - chance).mean() for m in (dc.PropensityNet(), LogisticRegression())
    ]
    assert errors[0] < 0.4 * errors[1]
    assert dc.PropensityNet().fit(x, rng.permutation(t)).predict_proba(x)[:, 1].std() < 0.05


def test_the_autoencoder_finds_the_dimension_and_keeps_unstructured_columns():
    rng = np.random.default_rng(0)
    noise, angles = rng.normal(size=(800, 20)), np.linspace(0, 3, 20)
    assert (
        dc.Autoencoder().fit(rng.normal(size=(800, 2)) @ [np.sin(angles), np.cos(angles)] + 0.5 * noise).code_size_ == 2
    )
    assert dc.Autoencoder().fit(noise).code_size_ == 20
