import doubleml
import numpy as np
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor

from tests.conftest import QUICK, run


def test_doubleml_reaches_the_same_estimate_and_bounds_from_the_scores(auto, simulation):
    scores = auto.scores()
    data = doubleml.DoubleMLData(simulation.data, "y", "t")
    model = doubleml.DoubleMLIRM(data, DummyRegressor(), DummyClassifier(), normalize_ipw=True)
    names = {"ml_g0": "outcome_0", "ml_g1": "outcome_1", "ml_m": "propensity_1"}
    model.fit(external_predictions={"t": {theirs: scores[[ours]].to_numpy() for theirs, ours in names.items()}})
    assert model.coef[0] == pytest.approx(auto.estimate, rel=1e-6)
    assert model.se[0] == pytest.approx(auto.std_error, rel=0.03)
    assert scores["score"].mean() == pytest.approx(auto.estimate)

    theirs, ours = (
        model.sensitivity_analysis(cf_y=0.1, cf_d=0.05, level=0.975).sensitivity_params,
        auto.sensitivity(0.1, 0.05).iloc[0],
    )
    assert np.ravel(list(theirs["theta"].values())) == pytest.approx([ours["low"], ours["high"]], rel=3e-3)
    assert np.ravel(list(theirs["ci"].values())) == pytest.approx([ours["ci_low"], ours["ci_high"]], rel=0.01)
    assert theirs["rv"][0] == pytest.approx(ours["robustness_value"], rel=0.01)


def test_dowhy_uses_the_estimate_and_its_own_interval(small):
    dowhy = pytest.importorskip("dowhy")
    model = dowhy.CausalModel(small, "t", "y", common_causes=["x1", "x2", "x3", "x4"])
    estimand = model.identify_effect(proceed_when_unidentifiable=True)
    found = model.estimate_effect(
        estimand,
        "backdoor.deconfound.dowhy.DeconfoundEstimator",
        target_units="att",
        confidence_intervals=True,
        method_params={"options": {"method": QUICK}, "fit_params": {"unused": 1}},
    )
    later = model.estimate_effect(estimand, "backdoor.deconfound.dowhy.DeconfoundEstimator", fit_estimator=False)
    assert later.get_standard_error() == run(small).std_error != found.get_standard_error()
    assert found.get_standard_error(num_simulations=5) == found.get_standard_error()
    assert (found.get_confidence_intervals(num_simulations=5) == found.get_confidence_intervals()).all()
    assert found.test_stat_significance(num_null_simulations=5) == found.test_stat_significance()
    expected = run(small, estimand="att")
    assert (found.value, found.get_standard_error()) == (expected.estimate, expected.std_error)
    assert tuple(found.get_confidence_intervals()) == expected.ci
    assert found.test_stat_significance()["p_value"] == expected.effects["p_value"][0]
    subset = model.refute_estimate(
        estimand, found, "data_subset_refuter", num_simulations=3, random_state=np.random.RandomState(0)
    )
    assert 0 < abs(subset.new_effect - found.value) < 3 * expected.std_error
