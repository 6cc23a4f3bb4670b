"""AIPW on given predictions, with no learner in the way."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from deconfound.designs.arms import predictor
from deconfound.designs.arms.aipw import aipw
from deconfound.designs.arms.predictor import Shrinkage
from deconfound.designs.arms.weights import Weights
from deconfound.inference.projection import Projection, headline
from deconfound.study.rows import Rows
from tests.conftest import within


def drawn(rng, n=400, estimand="ate"):
    """The true weights and outcome model. The average effect is 1."""
    x = rng.normal(size=n)
    chance = expit(0.5 * x)
    t = rng.binomial(1, chance)
    outcomes = np.c_[x, 1 + 1.5 * x]
    rows = Rows(t.astype(float), rng.normal(outcomes[np.arange(n), t]), np.ones(n), None)
    return Weights(rows, np.c_[1 - chance, chance], np.ones(n), estimand, 0), outcomes


def coin_flips(rows):
    return Weights(rows, np.full((len(rows.t), 2), 0.5), np.ones(len(rows.t)), "ate", 0)


def covers(weights, outcomes):
    low, high = aipw(weights, outcomes).contrasts[0].interval(0.95)
    return low <= 1 <= high


@pytest.mark.parametrize("estimand", ["ate", "att", "atc", "overlap"])
def test_estimators_match_a_plain_version(estimand):
    weights, outcomes = drawn(np.random.default_rng(0), 4000, estimand)
    t, y, e, (m0, m1) = weights.rows.t, weights.rows.y, weights.propensity[:, 1], outcomes.T
    who, on, off = {
        "ate": (np.ones(len(t)), 1 / e, 1 / (1 - e)),
        "att": (t, 1, e / (1 - e)),
        "atc": (1 - t, (1 - e) / e, 1),
        "overlap": ((t - e) ** 2, 1 - e, e),
    }[estimand]
    who, on, off = (weight / weight.sum() for weight in (who, t * on, (1 - t) * off))
    parts = [(who, m1 - m0), (on, y - m1), (-off, y - m0)]
    value = sum(weight @ values for weight, values in parts)
    influence = sum(weight * (values - abs(weight) @ values) for weight, values in parts)
    [found] = aipw(weights, outcomes).contrasts
    assert found.value == pytest.approx(value, rel=1e-12)
    assert found.std_error == pytest.approx(np.linalg.norm(influence), rel=0.005)


def test_with_pairs_it_is_the_paired_t_test():
    rng, pair = np.random.default_rng(0), np.arange(600) // 2
    t = rng.permuted(np.tile([0.0, 1.0], (300, 1)), axis=1).ravel()
    y = 3 * rng.normal(size=300)[pair] + t + rng.normal(size=600)
    rows = Rows(t, y, np.ones(600), pair, groups=pair[:, None], chance=np.full((600, 2), 0.5))
    [found], differences = aipw(coin_flips(rows), np.zeros((600, 2))).contrasts, y[t == 1] - y[t == 0]
    assert found.value == pytest.approx(differences.mean())
    assert found.std_error == pytest.approx(differences.std(ddof=1) / np.sqrt(300), rel=0.005)


def test_in_an_experiment_small_groups_count_in_full():
    """Half the rows are in groups of one or two, and only they gain from treatment."""
    rng = np.random.default_rng(1)
    sizes = np.repeat([1, 2, 20], [5000, 2500, 500])
    group = np.repeat(np.arange(len(sizes)), sizes)
    t = rng.integers(0, 2, 20_000).astype(float)
    y = rng.normal(size=len(sizes))[group] + 2 * t * (sizes[group] < 20) + rng.normal(size=20_000)
    rows = Rows(t, y, np.ones(20_000), group, groups=group[:, None], chance=np.full((20_000, 2), 0.5))
    [found] = aipw(coin_flips(rows), np.zeros((20_000, 2))).contrasts
    varying = t - (np.bincount(group, t) / sizes)[group]
    assert within(found.value, 1, found.std_error)
    assert not within(varying @ y / (varying @ t), 1, found.std_error)  # plain fixed effects


@pytest.mark.parametrize("groups", [None, np.arange(400)[:, None] // 40])
def test_the_scores_give_the_headline_again(groups):
    weights, outcomes = drawn(np.random.default_rng(2))
    found = aipw(replace(weights, rows=replace(weights.rows, groups=groups)), 0.5 * outcomes, inflation=1.1)
    [first], [again] = found.contrasts, headline(found.scores)
    assert (again.value, again.std_error) == pytest.approx((first.value, first.std_error))
    assert np.linalg.norm(found.contrasts.influence) == pytest.approx(first.std_error)
    repeated = Projection.overall(found.scores).arms_for(found.scores.predicted, found.scores.residual)
    assert repeated.covariance == pytest.approx(found.arms.covariance)


def test_coverage_over_five_hundred_replications():
    rng, held = np.random.default_rng(1), []
    for _ in range(500):
        weights, outcomes = drawn(rng)
        cases = (weights, outcomes), (weights, 0.5 * outcomes), (coin_flips(weights.rows), 0.5 * outcomes)
        held.append([covers(*case) for case in cases])
    right, robust, control = np.mean(held, 0)
    error = np.sqrt(0.95 * 0.05 / 500)
    assert within([right, robust], 0.95, error)
    assert not within(control, 0.95, error)


def test_few_clusters_are_covered_and_ignoring_them_is_not():
    rng, held, cluster = np.random.default_rng(2), [], np.repeat(np.arange(12), 25)
    t = (cluster < 5).astype(float)
    for _ in range(300):
        y = t + rng.normal(size=12)[cluster] + rng.normal(size=300)
        held.append([covers(coin_flips(Rows(t, y, np.ones(300), c)), np.zeros((300, 2))) for c in (cluster, None)])
    clustered, control = np.mean(held, 0)
    assert within(clustered, 0.95, np.sqrt(0.95 * 0.05 / 300))
    assert control < 0.6


def test_targeting_keeps_rare_risks_inside_zero_and_one():
    weights, _ = drawn(np.random.default_rng(3))
    weights = replace(weights, rows=replace(weights.rows, y=(np.arange(400) < 6).astype(float)))
    outcomes = np.where(weights.received, 0.9, 0.001)  # the plain correction overshoots
    assert (aipw(weights, outcomes).arms.values < 0).any()
    risks = aipw(weights, outcomes, binary=True).arms.values
    assert ((risks > 0) & (risks < 1)).all()


def test_an_arm_with_no_events_gets_the_exact_interval_and_widens_the_difference():
    t = np.arange(200.0) % 2
    weights = coin_flips(Rows(t, t * (np.arange(200) < 20), np.ones(200), None))
    table = aipw(weights, np.full((200, 2), 0.05), binary=True).means().table(["a", "b"], 0.95).set_index("contrast")
    assert table.loc["risk: a", ["ci_low", "ci_high"]].tolist() == pytest.approx([0, 1 - 0.025**0.01])
    assert table["std_error"].iloc[0] > 1.1 * table["std_error"]["risk: b"]


def test_one_folds_exploding_effects_are_clipped_and_all_folds_wide_ones_are_not():
    rng = np.random.default_rng(0)
    (weights, outcomes), folds = drawn(rng, 1000), np.arange(1000)[None] % 5

    def mean_effect(extra):
        moved = outcomes + np.c_[np.zeros(1000), extra * (weights.rows.t == 0)]
        clipping = Shrinkage.to_agreed_range([moved], folds, weights.rows, control=0, binary=False)
        return np.diff(clipping(moved, weights.propensity)).mean(), np.diff(moved).mean()

    clipped, raw = mean_effect(500 * (folds[0] == 0) * (rng.random(1000) < 0.1))
    assert abs(clipped - 1) < 0.1 < 2 < raw
    assert np.isclose(*mean_effect(rng.uniform(0, 500, 1000)))


def test_one_wild_row_cannot_move_the_common_effect(monkeypatch):
    weights, outcomes = drawn(np.random.default_rng(0), 1000)
    wild = replace(weights.rows, y=weights.rows.y + 1000 * (np.arange(1000) == 0))

    def effect():
        shrinkage = Shrinkage(np.zeros(2), np.ones(2), 0, False).fit(outcomes, weights.propensity, wild)
        return np.diff(shrinkage(outcomes, weights.propensity)).mean()

    std_error = weights.propensity.prod(1).sum() ** -0.5
    assert within(effect(), 1, std_error)
    monkeypatch.setattr(predictor, "_huber", lambda residual, _: residual)
    assert not within(effect(), 1, std_error)


def test_no_row_carries_much_of_a_small_arm():
    chance = np.r_[1e-4, np.full(2999, 0.1)]
    t = (np.arange(3000) % 10 == 0).astype(float)
    weights = Weights(Rows(t, np.zeros(3000), np.ones(3000), None), np.c_[1 - chance, chance], np.ones(3000), "ate", 0)
    assert weights.balancing[0] / (weights.balancing @ t) == pytest.approx(np.sqrt(600) * np.log(602) / 10 / 300)
