import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import deconfound as dc
from deconfound.designs.matching.sites import Pairing, Sites
from tests.conftest import run, within


def brute_force(x, t, y, estimand, k, corrected, robust=False):
    """Abadie and Imbens's estimator and standard error, from the full distance matrix."""
    x = x / x.std(0)
    distance = np.where(t[:, None] != t, np.linalg.norm(x[:, None] - x, axis=2), np.inf)
    asks = {"ate": t >= 0, "att": t == 1, "atc": t == 0}[estimand]
    weight = (distance <= np.sort(distance, 1)[:, [k - 1]] + 1e-9) * asks[:, None]
    weight = weight / weight.sum(1, keepdims=True).clip(1)
    used, pair = weight.sum(0), y[:, None] - y
    for arm in (0, 1) if corrected else ():
        root = np.sqrt(used * (t == arm))
        trend = x @ np.linalg.lstsq(np.c_[np.ones(len(t)), x] * root[:, None], y * root)[0][1:]
        pair = pair - (trend[:, None] - trend) * (t == arm)
    pair = pair * (2 * t - 1)[:, None]
    each = (weight * pair).sum(1)[asks]
    noise = (weight * (pair - each.mean()) ** 2).sum() / (2 * asks.sum())
    if robust:
        apart = np.where(t[:, None] == t, np.linalg.norm(x[:, None] - x, axis=2), np.inf)
        noise = 2 / 3 * (y - y[np.argsort(apart)[:, 1:3]].mean(1)) ** 2
    variance = ((each - each.mean()) ** 2).sum() + (noise * (used**2 + 2 * asks * used - (weight**2).sum(0))).sum()
    return each.mean(), np.sqrt(variance) / asks.sum()


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("k", [1, 4])
@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_against_brute_force_with_many_ties(small, estimand, k, corrected):
    data = small.assign(**small.iloc[:, 2:].round())
    result = run(data, estimand=estimand, method=dc.Matching(k=k, bias_correction=corrected, variance="homoskedastic"))
    expected = brute_force(
        data.iloc[:, 2:].to_numpy(), data["t"].to_numpy(), data["y"].to_numpy(), estimand, k, corrected
    )
    assert (result.estimate, result.std_error) == pytest.approx(expected, rel=1e-5)
    assert result.individual_effects()["estimate"][result.matches["unit"].unique()].mean() == pytest.approx(
        result.estimate
    )


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_the_robust_error_against_brute_force(small, estimand):
    result = run(small, estimand=estimand, method=dc.Matching(k=2, bias_correction=False))
    x, t, y = small.iloc[:, 2:].to_numpy(), small["t"].to_numpy(), small["y"].to_numpy()
    expected = brute_force(x, t, y, estimand, 2, corrected=False, robust=True)
    assert (result.estimate, result.std_error) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (dc.Matching(), {"control": 1}),
        (dc.Matching(k=2, variance="homoskedastic"), {"outcome": "some"}),
        (dc.Matching(replace=False, caliper=1), {"estimand": "att"}),
        (dc.Matching(exact="site"), {"outcome": "by_site"}),
    ],
)
def test_the_scores_give_the_estimate_and_its_error(small, method, options):
    site = np.arange(300) % 25
    data = small.assign(some=small["y"].mask(site < 2), site=site.astype(str), by_site=small["y"] + 5 * np.sin(site))
    result = run(data, method=method, **options)
    scores = result.scores()
    share = scores["weight"] / scores["weight"].sum()
    assert share @ scores["score"] == pytest.approx(result.estimate)
    assert np.linalg.norm(share * (scores["score"] - result.estimate)) == pytest.approx(result.std_error)


@pytest.mark.parametrize("dimensions", [1, 3, 15])
def test_without_replacement_against_brute_force(dimensions):
    rng = np.random.default_rng(0)
    code, arm, priority = rng.normal(size=(900, dimensions)), np.arange(900) % 3 == 0, rng.random(900)
    sites = Sites.of(arm, np.zeros(900), code)
    pairing = Pairing.of(sites, [1], 2, np.inf, priority)
    left, expected = list(np.flatnonzero(sites.arm == 0)), []
    for site in [*pairing.site, *pairing.site]:
        expected.append(left.pop(np.linalg.norm(sites.code[left] - sites.code[site], axis=1).argmin()))
    assert pairing.match.tolist() == expected


@st.composite
def studies(draw):
    rng, (treated, controls) = (
        np.random.default_rng(draw(st.integers(0, 99))),
        draw(st.sampled_from([(9, 9), (14, 5), (4, 15)])),
    )
    rows = treated + controls
    columns = {"x1": rng.integers(3, size=rows), "x2": rng.normal(size=rows).round(draw(st.sampled_from([0, 3])))}
    table = pd.DataFrame(
        columns | {"t": [1] * treated + [0] * controls, "y": rng.normal(size=rows), "name": rng.permutation(rows) + 100}
    )
    table["site"] = ["lonely", *rng.choice(["a", "b"], rows - 1)]
    method = dc.Matching(
        on=draw(st.sampled_from([None, PCA(1), LogisticRegression()])),
        k=draw(st.integers(1, 3)),
        replace=draw(st.booleans()),
        caliper=draw(st.sampled_from([None, 0.1, 1.5])),
        exact=draw(st.sampled_from([(), ("site",)])),
    )
    return table, method, draw(st.sampled_from([None, "name"]))


@given(studies())
def test_what_users_expect_of_matches(study):
    table, method, id = study
    try:
        result = run(table, method=method, estimand="att", id=id)
    except dc.DeconfoundError as error:
        assert method.caliper is not None, error  # noqa: PT017 (only a caliper may leave too few matches)
        return
    rows, pairs = table.set_index(id) if id else table, result.matches
    units, matches = rows.loc[pairs["unit"]], rows.loc[pairs["match"]]
    assert (units["t"] == 1).all()
    assert (matches["t"] == 0).all()
    assert sorted([*pairs["unit"].unique(), *result.unmatched]) == sorted(rows.index[rows["t"] == 1])
    assert bool(result.unmatched) == any("changes the population" in warning for warning in result.warnings)
    assert pairs.groupby("unit")["weight"].sum().to_numpy() == pytest.approx(1)
    assert (pairs["distance"] <= (method.caliper or np.inf)).all()
    assert not method.exact or (units["site"].to_numpy() == matches["site"].to_numpy()).all()
    assert method.replace or pairs["match"].is_unique
    if method.caliper is None and not method.exact:
        assert (
            (pairs.groupby("unit").size() >= method.k).all()
            if method.replace
            else len(pairs) == min(method.k * table["t"].sum(), (1 - table["t"]).sum())
        )
    shuffled = run(table.sample(frac=1, random_state=0), method=method, estimand="att", id=id)
    assert (shuffled.estimate, shuffled.std_error) == pytest.approx((result.estimate, result.std_error), abs=1e-6)
    assert id is None or set(shuffled.matches[["unit", "match"]].itertuples(index=False)) == set(
        pairs[["unit", "match"]].itertuples(index=False)
    )


def test_robust_intervals_cover_under_uneven_noise_and_reuse():
    rng, held = np.random.default_rng(0), []
    for _ in range(150):
        x = rng.normal(size=300)
        t = rng.binomial(1, 1 / (1 + np.exp(-x)))
        data = pd.DataFrame({"x": x, "t": t, "y": rng.normal(x + t, np.exp(0.3 * x))})
        result = run(data, method=dc.Matching(), estimand="att")
        as_if_independent = result.individual_effects()["estimate"][t == 1].sem()
        held.append([result.ci[0] <= 1 <= result.ci[1], abs(result.estimate - 1) <= 1.96 * as_if_independent])
    robust, control = np.mean(held, 0)
    assert within(robust, 0.95, np.sqrt(0.95 * 0.05 / 150))
    assert not within(control, 0.95, np.sqrt(0.95 * 0.05 / 150))


def test_a_table_of_ties_needs_no_table_of_pairs():
    rng = np.random.default_rng(0)
    x, t = rng.integers(2, size=60_000), rng.integers(2, size=60_000)
    data = pd.DataFrame({"x": x, "t": t, "y": rng.normal(x + t)})
    result, cells = run(data, method=dc.Matching()), data.groupby(["x", "t"])["y"].mean().unstack()
    assert result.estimate == pytest.approx((cells[1] - cells[0])[x].mean())
    assert result.std_error == pytest.approx(2 / np.sqrt(60_000), rel=0.02)
    with pytest.raises(dc.DeconfoundError, match="So many rows tie"):
        _ = result.matches


@pytest.mark.parametrize("method", ["autoencoder", "propensity-net"])
def test_networks_match_without_the_outcome_or_the_row_order(small, method):
    data = small.assign(name=np.arange(300))
    result = run(data, method=method, id="name")
    assert within(result.estimate, 1, result.std_error)
    steps = {step.code for step in result._analysis.answer.steps}
    assert "matches_modelled" in steps
    assert ("matches_corrected" in steps) == (method == "propensity-net")  # only a score leaves covariates far apart
    other = run(data.assign(y=data["y"].to_numpy()[::-1]).sample(frac=1, random_state=0), method=method, id="name")
    pd.testing.assert_frame_equal(
        *(r.matches.sort_values(["unit", "match"], ignore_index=True) for r in (result, other))
    )


def test_on_z0_a_rows_outcome_does_not_shape_its_matches(small):
    method = dc.Matching(dc.CausalEGM(steps=100))
    result = run(small, method=method)
    own_fold = result.scores()["fold"] == 0
    y = small["y"].copy()
    y[own_fold] = y[own_fold].to_numpy()[::-1]
    before, after = (r.matches.set_index("unit")["match"] for r in (result, run(small.assign(y=y), method=method)))
    assert (before == after)[own_fold].all()
    assert not (before == after)[~own_fold].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment": "x1", "covariates": "x2"}, "a dose"),
        ({"weights": "w"}, "sampling weights"),
        ({"cluster": "c"}, "clusters"),
        ({"estimand": "overlap"}, "overlap"),
        ({"method": dc.Matching(replace=False)}, "cannot estimate the ATE"),
        ({"method": dc.Matching(k=0)}, "k must be"),
    ],
)
def test_what_matching_cannot_honour_is_refused(small, options, message):
    with pytest.raises(dc.DeconfoundError, match=message):
        run(small.assign(w=1.0, c=np.arange(300) // 10), **{"method": "autoencoder"} | options)


def test_an_outcome_model_mends_what_distant_neighbours_leave(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 12))
    t = rng.random(2000) < 1 / (1 + np.exp(1 - 1.2 * np.abs(x[:, 0])))
    data = pd.DataFrame(x).add_prefix("x").assign(t=t, y=rng.normal(t + x[:, 0] ** 2))
    model, linear = (
        run(data, method=dc.Matching(dc.Autoencoder(2, steps=100), bias_correction=b)) for b in (True, "linear")
    )
    assert within([model.estimate, model.individual_effects(data)["estimate"].mean()], 1, model.std_error)
    assert not within(linear.estimate, 1, linear.std_error)
