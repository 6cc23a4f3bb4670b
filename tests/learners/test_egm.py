import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone

import deconfound as dc
from deconfound.diagnostics.latent import losses
from tests.conftest import run, within


def arrays(table):
    return table.iloc[:, 2:].to_numpy(), table["t"].to_numpy(), table["y"].to_numpy()


def test_causal_egm_takes_raw_values_and_finds_effects(simulation):
    x, t, y = arrays(simulation.data)
    x, y = 1e6 + 50 * x, 1000 + 10 * y
    model = dc.CausalEGM().fit(x, t, y)
    assert np.mean((model.effect(x) / 10 - simulation.effects) ** 2) < 0.3 * simulation.effects.var()
    np.testing.assert_allclose(model.effect(x), model.predict(x, 1) - model.predict(x, 0))
    np.testing.assert_allclose(model.dose_response([1], x), model.predict(x, 1).mean())
    assert within(model.predict_treatment(x).mean(), t.mean(), 0.5 / np.sqrt(len(t)))
    assert model.transform(x).shape == (len(x), 16)
    assert np.abs(model.sample(200).mean(0) - 1e6).max() < 25
    assert model.history_["outcome"].iloc[-1] < model.history_["outcome"].iloc[0]
    np.testing.assert_array_equal(clone(model).fit(x, t, y).effect(x), model.effect(x))
    assert not np.array_equal(dc.CausalEGM(random_state=1).fit(x, t, y).effect(x), model.effect(x))


def test_the_published_recipe_has_all_six_networks_and_no_interval(small):
    result = run(small, method=dc.CausalEGM.paper(steps=20))
    assert np.isnan([result.std_error, *result.ci]).all()
    assert "No standard error or interval" in result.summary()
    assert result.to_dict()["std_error"] is None
    assert result.estimate == pytest.approx(result.individual_effects()["estimate"].mean())
    assert {"covariate_adversary", "latent_adversary", "latent_reconstruction"} <= set(losses(result._analysis).frame)


def test_divergence_is_an_error(small):
    with pytest.raises(dc.DeconfoundError, match="diverged"):
        dc.CausalEGM(learning_rate=1e30, steps=10, round_trip=0).fit(*arrays(small))


def test_causal_egm_refuses_nan_before_training(small):
    x, t, y = arrays(small)
    with pytest.raises(dc.DeconfoundError, match="Column 1 of X holds NaN"):
        dc.CausalEGM().fit(np.where(np.arange(4) == 1, np.nan, x), t, y)


def test_causal_egm_does_not_memorise_a_noisy_outcome():
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=(2, 2400, 50))
    t = rng.binomial(1, expit(0.5 * x[:, 0]))
    y = rng.normal(0.3 * x[:, 0] + 0.2 * t)
    tuned, loose = (dc.CausalEGM(sparsity=s).fit(x, t, y).predict(new, 0) - 0.3 * new[:, 0] for s in (None, 1.5))
    assert np.mean(tuned**2) < 0.3**2 < np.mean(loose**2)


def test_causalegm_alone_keeps_many_weak_confounders():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 150))
    t = rng.binomial(1, expit(0.07 * x.sum(1)))
    data = pd.DataFrame(x).add_prefix("x").assign(t=t, y=rng.normal(t + 0.07 * x.sum(1)))
    stacked, sparse = (run(data, method=method) for method in ("egm", dc.CausalEGM(sparsity=6.0)))
    assert within(stacked.estimate, 1, stacked.std_error)
    assert not within(sparse.estimate, 1, sparse.std_error)
    assert {row["learner"]: row["outcome_weight"] for row in stacked.to_dict()["learners"]}["egm-dense"] > 0.5


def test_causalegm_alone_finds_a_wiggly_confounder_that_one_network_misses():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 10))
    wiggle = np.sin(2 * x[:, 0])
    t = rng.normal(0.4 * wiggle + 0.5 * x[:, 1])
    data = pd.DataFrame(x).add_prefix("x").assign(t=t, y=rng.normal(0.5 * t + wiggle + x[:, 1]))
    stacked, single = (run(data, method=method) for method in ("egm", dc.CausalEGM(sparsity=3.0)))
    assert within(stacked.estimate, 0.5, stacked.std_error)
    assert not within(single.estimate, 0.5, single.std_error)
