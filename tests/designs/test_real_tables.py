"""Groups, dates and text, from end to end. Each control is the same study with the remedy out of reach."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import deconfound as dc
from benchmarks import shape_designs, table_designs
from deconfound.inference.peers import weight_bound
from deconfound.study import matrix, structure
from tests.conftest import run, within

DESIGNS = table_designs.DESIGNS | shape_designs.DESIGNS


def pooled(name, draws=4, change=lambda data: data, **options):
    """The mean error over some draws, and its standard error."""
    cases = [DESIGNS[name](np.random.default_rng(seed)) for seed in range(draws)]
    results = [run(change(case.data), **case.options | options) for case in cases]
    errors = [result.estimate - case.truth for result, case in zip(results, cases, strict=True)]
    return np.mean(errors), np.mean([result.std_error for result in results]) / np.sqrt(draws)


def unbiased(*arguments, **options):
    error, std_error = pooled(*arguments, **options)
    return within(error, 0, std_error)


@pytest.mark.parametrize(
    "name",
    [
        "small_groups",
        "undeclared_uneven_groups",
        "crossed_and_nested",
        "few_undeclared_codes",
        "weekday_season_and_hour",
    ],
)
def test_structure_is_found_undeclared(name, monkeypatch):
    assert unbiased(name)
    monkeypatch.setattr(structure, "discover", lambda *_: [])
    assert not unbiased(name)


@pytest.mark.parametrize("name", ["cluster_as_covariate", "stores_by_weeks", "events_in_groups", "telling_words"])
def test_a_cluster_a_group_or_a_text_is_adjusted_for(name):
    assert unbiased(name)
    assert not unbiased(name, covariates="x?")


def test_the_estimand_is_the_average_and_not_fixed_effects_weighted_one():
    error, std_error = pooled("effects_vary_by_group", 20)
    weighted = [table_designs.effects_vary_by_group(np.random.default_rng(seed)).data for seed in range(20)]
    within_groups = [data[["t", "y"]] - data[["t", "y"]].groupby(data["xsite"]).transform("mean") for data in weighted]
    assert within(error, 0, std_error)
    assert not within(
        np.mean([each["t"] @ each["y"] / (each["t"] @ each["t"]) for each in within_groups]), 1, std_error
    )


def sites(seed=0, rows=1800, size=6):
    rng, site = np.random.default_rng(seed), np.arange(rows) // size
    level, x = rng.normal(size=rows // size)[site], rng.normal(size=rows)
    arm = (np.c_[0 * x, 0.7 * level + 0.5 * x, -0.7 * level] + rng.gumbel(size=(rows, 3))).argmax(1)
    y = rng.normal(1.5 * level + x + np.array([0, 1, -0.5])[arm])
    return pd.DataFrame({"t": arm, "y": y, "x1": x, "xsite": table_designs.labels(site)}), rng


def test_three_arms_with_groups_blanks_and_missing_outcomes_streamed_or_held(monkeypatch, tmp_path):
    data, rng = sites(rows=3600, size=12)
    data = data.assign(x1=data["x1"].where(rng.random(3600) > 0.25), y=data["y"].where(rng.random(3600) > 0.1))
    held, blind = (run(data, control=0, covariates=c).effects[:2] for c in ("x*", "x1"))
    assert within(held["estimate"], [1, -0.5], held["std_error"])
    assert not within(blind["estimate"], [1, -0.5], held["std_error"])
    data.to_parquet(tmp_path / "data.parquet", row_group_size=500)
    monkeypatch.setattr(matrix, "HELD_CELLS", 10)
    np.testing.assert_allclose(
        run(tmp_path / "data.parquet", control=0).effects["estimate"][:2], held["estimate"], 1e-4
    )


def test_new_rows_get_their_groups_effect_and_a_new_group_gets_none():
    data = sites(size=20)[0]
    result = run(data, control=0)
    known, new = (
        np.mean((result.predict(each, data["t"]) - data["y"]) ** 2) for each in (data, data.assign(xsite="new"))
    )
    assert known < 1.2 < 2.5 < new


def test_a_cluster_that_was_left_out_and_confounds_is_named():
    data = sites(size=30)[0].query("t < 2").rename(columns={"xsite": "site"})
    left_out, matched = (" ".join(run(data, cluster="site", covariates=c).warnings) for c in ("x*", "*"))
    assert "clusters of 'site' disagree" in left_out
    assert "disagree" not in matched


def test_the_shipped_interval_covers_with_clusters_and_not_without():
    held = []
    for seed in range(40):
        rng, site = np.random.default_rng(seed), np.arange(600) // 20
        t, x = rng.permutation(30)[site] < 15, rng.normal(size=600)
        data = pd.DataFrame({"t": t, "y": rng.normal(t + x + rng.normal(size=30)[site]), "x1": x, "site": site})
        held.append([low <= 1 <= high for low, high in (run(data, cluster=c).ci for c in ("site", None))])
    clustered, control = np.mean(held, 0)
    assert clustered >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / 40) > control


def test_subgroups_of_a_clustered_constant_effect_seldom_differ():
    found = []
    for seed in range(40):
        data = sites(seed, rows=900, size=30)[0].query("t < 2")
        found.append("The effect differs" in run(data, cluster="xsite").subgroups("x1").attrs["verdict"])
    assert np.mean(found) <= 0.05 + 3 * np.sqrt(0.95 * 0.05 / 40)
    varied = data.assign(y=data["y"] + data["t"] * data["x1"])
    assert "The effect differs" in run(varied, cluster="xsite").subgroups("x1").attrs["verdict"]


def test_a_vector_is_a_block_of_covariates(simulation):
    data = simulation.data
    packed = run(data[["t", "y"]].assign(x=list(data.filter(like="x").to_numpy())))
    assert packed.estimate == pytest.approx(run(data).estimate, abs=1e-4)


def test_a_text_that_gives_the_treatment_away_is_refused():
    data = table_designs.telling_words(np.random.default_rng(0)).data
    with pytest.raises(dc.DeconfoundError, match="'xnote' gives away the treatment"):
        run(data.assign(xnote=data["xnote"] + np.where(data["t"], " prescribed", "")))


def test_the_atts_weights_keep_their_bound():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    result = run({"t": rng.random(3000) < expit(3 * x - 4), "y": rng.normal(x), "x1": x}, estimand="att")
    scores = result._analysis.rows.scores
    weights = result._analysis.rows.columns["balancing_weight"][scores.rows.t == 0]
    assert scores.bounded.any()
    assert weights.max() / weights.mean() == pytest.approx(weight_bound(scores.rows))


def test_wild_outcomes_leave_the_learners_alone():
    data = table_designs.wild_outcomes(np.random.default_rng(1)).data
    wild = data.assign(y=data["y"].mask(data.index < 3, [3000, -2000, 4000] * 400))
    calm, shaken = (run(each, method=dc.Stack(["splines"], repeats=1)) for each in (data, wild))
    assert shaken.std_error > 10 * calm.std_error
    assert np.corrcoef(calm.predict(data, 0), shaken.predict(data, 0))[0, 1] > 0.98


def test_matching_corrects_for_missing_outcomes():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=4000), rng.random(4000) < 0.5
    y = np.where(rng.random(4000) < expit(1 - x), rng.normal(t * (2 + x)), np.nan)
    kept, dropped = (
        run({"t": t, "y": y, "x1": x}, method=dc.Matching(), missing_outcome=m) for m in ("correct", "drop")
    )
    assert within(kept.estimate, 2, kept.std_error)
    assert not within(dropped.estimate, 2, dropped.std_error)


def test_matching_honours_a_grouping_or_refuses_it():
    data = sites(rows=6000, size=30)[0].query("t < 2")
    with pytest.raises(dc.DeconfoundError, match=r"'xsite'.*exact"):
        run(data, method=dc.Matching())
    result = run(data, method=dc.Matching(exact=["xsite"]))
    assert within(result.estimate, 1, result.std_error)
    assert "xsite (all levels)" in result.balance()["covariate"].tolist()


def test_a_benchmark_sees_a_nonlinear_confounder():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    t = rng.random(2000) < expit(np.abs(x[:, 0]) - 0.8)
    data = table_designs.table(x, t, rng.normal(x[:, 0] ** 2))
    bent, straight = (
        run(data, method=dc.Stack([m])).sensitivity().set_index("scenario") for m in ("splines", "linear")
    )
    assert bent["cf_y"]["as strong as x1"] > 0.9 > 0.1 > straight["cf_y"]["as strong as x1"]


def test_a_long_tailed_doses_support_has_no_holes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    t = np.round(rng.lognormal(3 + 0.6 * x, 0.7), -1) + 1
    supported = run({"t": t, "y": rng.normal(x), "x1": x}).curve()["supported"]
    assert np.abs(np.diff(np.r_[0, supported, 0])).sum() == 2


def test_two_way_clustering_agrees_with_pyfixest():
    rng, (store, week) = np.random.default_rng(0), np.divmod(np.arange(6000), 60)
    t = (rng.normal(size=100)[store] + rng.normal(size=60)[week] + rng.normal(size=6000) > 0) * 1
    y = t + rng.normal(size=100)[store] + rng.normal(size=60)[week] + rng.normal(size=6000)
    data = pd.DataFrame({"t": t, "y": y, "store": store, "week": week})
    result = run(data, covariates=[], propensity=0.5, cluster=["store", "week"], ignore=["counts"])
    # From PyFixest 0.60: feols("y ~ t", data, vcov={"CRV1": "store+week"}), with no small-sample factors and with them.
    crude = result.table2().iloc[0]
    assert (crude["estimate"], crude["std_error"]) == pytest.approx((0.787594953, 0.151176944))
    assert result.std_error == pytest.approx(0.152465, rel=0.03)
