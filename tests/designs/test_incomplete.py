"""Blank confounders, missing outcomes and thin overlap. Each control is the study with its remedy out of reach."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import deconfound as dc
from benchmarks import incomplete_designs, table_designs
from deconfound.designs import group_slopes
from deconfound.designs.incomplete import analyses, imputation, screening
from deconfound.inference.groups import response_by_arm
from deconfound.inference.spanning import spanned
from tests.conftest import run, within

SPLINES = dc.Stack(["splines"], folds=2, repeats=1)


def drawn(name, monkeypatch, rows=6000):
    monkeypatch.setattr(incomplete_designs, "ROWS", rows)
    return incomplete_designs.DESIGNS[name](np.random.default_rng(0))


def near(result, truth):
    return within(result.estimate, truth, result.std_error)


@pytest.mark.parametrize(
    "name", ["measured_rows_gain", "blank_by_age", "blank_with_a_dose", "blank_with_follow_up", "twenty_blank_columns"]
)
def test_the_declared_reason_gives_the_truth_and_the_default_spans_both(name, monkeypatch):
    case = drawn(name, monkeypatch, 12_000 if name == "twenty_blank_columns" else 8000)
    options = case.options | ({"method": SPLINES} if name in ("blank_by_age", "blank_with_a_dose") else {})
    both = {reason: run(case.data, blanks=reason, **options) for reason in ("at-random", "unmeasured")}
    assert [near(result, case.truth) for result in both.values()] == [reason == case.blanks for reason in both]

    default = run(case.data, **options)
    assert (default.estimate, default.std_error) == (both["at-random"].estimate, both["at-random"].std_error)
    ends = np.array([each.ci for each in both.values()])
    assert default.ci == pytest.approx((ends.min(), ends.max()))
    assert default.p_value == max(each.p_value for each in both.values())
    assert "depends on why cells are blank" in default.summary()[:100]
    assert (default.n_used, len(default.scores())) == (len(case.data), len(case.data))


@pytest.fixture(scope="module")
def by_chance():
    with pytest.MonkeyPatch.context() as monkeypatch:
        data = drawn("blank_by_chance", monkeypatch).data
    return data, run(data, method=SPLINES), run(data, method=SPLINES, blanks="unmeasured")


def test_cells_blank_by_chance_invent_no_subgroup_and_no_policy(by_chance):
    _, default, control = by_chance
    found, invented = default.subgroups("xkind"), control.subgroups("xkind")
    assert incomplete_designs.holds(found, 0)
    assert "The effect differs" not in found.attrs["verdict"]
    assert "The effect differs" in invented.attrs["verdict"]
    assert found["ci_high"].max() == invented["ci_high"].max()
    assert incomplete_designs.holds(default.policy("higher").value[:1], 0)
    assert not incomplete_designs.holds(control.policy("higher").value[:1], 0)


def test_the_table_is_described_as_it_was_read(by_chance):
    data, default, indicated = by_chance
    shown = ["variable", "level", "0", "1"]
    pd.testing.assert_frame_equal(default.table1()[shown], indicated.table1()[shown])
    crude = [each.table2().query("analysis != 'adjusted'") for each in (default, indicated)]
    pd.testing.assert_frame_equal(*crude)
    own, new = default.individual_effects()["estimate"], default.individual_effects(data)["estimate"]
    np.testing.assert_allclose(own, new, atol=1e-5)


def test_a_saved_result_still_spans_both(by_chance, tmp_path):
    _, default, _ = by_chance
    default.save(tmp_path / "model")
    loaded = dc.load(tmp_path / "model")
    assert loaded.ci == default.ci
    pd.testing.assert_frame_equal(loaded.subgroups("xkind"), default.subgroups("xkind"))
    loaded.report(tmp_path / "report.html")
    assert "never to have been measured" in (tmp_path / "report.html").read_text("utf-8")


def test_each_column_may_have_its_own_reason(by_chance):
    data, default, indicated = by_chance
    assert run(data, method=SPLINES, blanks={"x1": "unmeasured"}).ci == indicated.ci
    assert run(data, method=SPLINES, blanks={"x2": "unmeasured"}).ci == default.ci


@pytest.mark.parametrize(("name", "column"), [("no_spouse", "xmarried"), ("a_site_never_recorded_it", "xsite")])
def test_blanks_that_other_columns_determine_are_extrapolated_over(name, column, monkeypatch):
    case = drawn(name, monkeypatch)
    result = run(case.data)
    assert near(result, case.truth)
    assert result.std_error < 0.05
    assert "always has a blank" in " ".join(result.warnings)
    found = result.subgroups(column)
    assert within(found["estimate"], case.truth, found["std_error"])
    assert "extrapolated" in found.attrs["verdict"]


def test_blanks_that_do_not_confound_need_no_second_analysis():
    data = table_designs.harmless_blanks(np.random.default_rng(0)).data
    result = run(data)
    assert result.ci == run(data, blanks="unmeasured").ci
    assert result.std_error < 1.05 * run(data, covariates="x1").std_error


def test_matching_keeps_its_rows_and_imputes(monkeypatch):
    case = drawn("a_site_never_recorded_it", monkeypatch, 4000)
    data = case.data.drop(columns="xsite").assign(y=case.data["y"] - 0.5 * case.data["xsite"].str[1].astype(int))
    assert near(run(data, method=dc.Matching()), 0.5)
    assert not near(run(data, method=dc.Matching(), blanks="unmeasured"), 0.5)


def test_curves_on_other_points_are_spanned_between_them():
    first = pd.DataFrame({"arm": list("aabb"), "time": [1.0, 2, 1, 2], "ci_low": 0.0, "ci_high": [1.0, 1, 9, 9]})
    second = pd.DataFrame({"arm": list("aabb"), "time": [0.0, 4, 0, 4], "ci_low": 1.0, "ci_high": [0.0, 8, 0, 8]})
    assert spanned(first, second)[["ci_low", "ci_high"]].to_numpy().tolist() == [[0, 2], [0, 4], [0, 9], [0, 9]]


def test_rows_that_are_never_treated_are_named_as_far_as_they_could_move_the_answer(monkeypatch):
    data = drawn("a_few_are_never_treated", monkeypatch, 10_000).data
    assert "xfrail = True lack peers" in " ".join(run(data).warnings)
    few = data[~data["xfrail"] | (data.index < 500)]
    assert not any("overlap" in each for each in run(few).warnings)


def test_a_kind_whose_outcome_is_never_seen_is_named_above_the_headline(simulation):
    data = simulation.data
    cut_off = run(data.assign(y=data["y"].mask(data["x1"] > data["x1"].quantile(0.8))))
    by_chance = run(data.assign(y=data["y"].mask(data.index % 5 == 0)))
    assert "outcome is never observed" in " ".join(cut_off.summary().partition("Having")[0].split())
    assert "never observed" not in by_chance.summary()


@pytest.mark.parametrize("name", ["outcomes_missing_by_site", "the_same_in_an_experiment"])
def test_groups_are_in_the_response_model(name, monkeypatch):
    case = drawn(name, monkeypatch, 3000)
    assert near(run(case.data, **case.options), 1)
    assert not near(run(case.data, missing_outcome="drop", **case.options), 1)


def test_groups_get_slopes_only_where_they_differ(monkeypatch):
    data = drawn("a_slope_for_each_site", monkeypatch).data
    assert near(run(data), 0)
    alike = run(table_designs.small_groups(np.random.default_rng(0)).data)
    assert alike._analysis.rows.scores.rows.slopes is None
    monkeypatch.setattr(group_slopes, "PLAINLY", np.inf)
    assert not near(run(data), 0)


def test_imputation_compares_rows_within_groups(monkeypatch):
    rng, site = np.random.default_rng(0), np.arange(6000) // 20
    level, x = rng.normal(size=300)[site], rng.normal(size=(6000, 4))
    t = rng.binomial(1, expit(level + 0.4 * x.sum(1)))
    y = rng.normal(t + 3 * level + 0.7 * x.sum(1))
    data = table_designs.table(np.where(rng.random(x.shape) < 0.3, np.nan, x), t, y, xsite=table_designs.labels(site))
    assert near(run(data), 1)
    monkeypatch.setattr(imputation, "_group_means", lambda groups, values, known: values[:, :0])
    assert not near(run(data), 1)


def test_a_confounder_that_two_clusters_recorded_does_not_rest_on_those_two(simulation):
    data = simulation.data.assign(site=np.arange(1500) // 50)
    result = run(data.assign(x1=data["x1"].where(data["site"] < 2)), cluster="site")
    assert result._analysis.rows.scores.rows.observed.all()


def test_between_opposite_signs_no_confounder_is_needed():
    first = pd.DataFrame({"low": [-3.0], "high": -1.0, "ci_low": -4.0, "robustness_value": 0.2, "e_value": 2.0})
    found = spanned(first, first.assign(low=1.0, high=3.0)).iloc[0]
    assert found[["low", "high", "robustness_value", "e_value"]].tolist() == [-3, 3, 0, 1]


def test_a_value_that_only_survivors_were_asked_for_is_imputed(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12_000, 1))
    t = rng.binomial(1, expit(x[:, 0]))
    risks = expit(0.4 * x + [-1, 0])
    died = rng.binomial(1, risks[np.arange(len(t)), t])
    data = table_designs.table(np.where(rng.random(x.shape) < 0.3 + 0.6 * died[:, None], np.nan, x), t, died)
    assert near(run(data), np.diff(risks).mean())
    monkeypatch.setattr(imputation, "WIDEST_GAP", np.inf)
    assert not near(run(data), np.diff(risks).mean())


def test_faint_confounders_are_filled_in_beside_a_plain_one(monkeypatch):
    tables = [table_designs.blank_everywhere(np.random.default_rng(seed)).data for seed in range(3)]
    counts = []

    def counted(probe, covariates):
        found = screening.confounding(probe, covariates)
        counts.append(len(found))
        return found

    monkeypatch.setattr(analyses, "confounding", counted)
    for data in tables:
        run(data, blanks="at-random")
    assert np.mean(counts) >= 6  # of seven, fewer than half of which are beyond chance alone


def test_a_mostly_blank_confounder_does_not_cost_most_of_the_outcomes(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 2))
    t = rng.binomial(1, expit(0.3 * x.sum(1)))
    y = rng.normal(0.5 * t + 0.3 * x.sum(1))
    x[rng.random(len(x)) < 0.88, 0] = np.nan
    data = table_designs.table(x, t, y)
    result = run(data)
    assert near(result, 0.5)
    monkeypatch.setattr(analyses, "DEAREST", np.inf)
    assert run(data).std_error > 1.5 * result.std_error


def test_the_allowance_for_extrapolation_decides_in_a_large_study(monkeypatch):
    case = drawn("a_rising_effect_beyond_the_treated", monkeypatch, 5000)
    result = run(case.data, method=SPLINES)
    [holds_without] = case.others.values()
    assert result.ci[0] < case.truth < result.ci[1]
    assert not holds_without(result)


@pytest.mark.parametrize("name", ["missing_by_arm_in_large_sites", "missing_by_arm_in_sites_of_four"])
def test_response_may_differ_by_site_and_arm(name, monkeypatch):
    case = drawn(name, monkeypatch, 15_000)
    result = run(case.data, **case.options)
    monkeypatch.setattr("deconfound.inference.groups.RESPONSE_LEVEL", 0)
    control = run(case.data, **case.options)
    assert within(result.estimate, case.truth, result.std_error, 2)
    assert not within(control.estimate, case.truth, control.std_error, 2)
    assert ("never observed" in result.warnings[0]) == name.endswith("four")


def test_response_by_site_alone_is_not_taken_to_differ_by_arm(monkeypatch):
    rows = run(drawn("outcomes_missing_by_site", monkeypatch).data)._analysis.rows.scores.rows
    assert not response_by_arm(rows, rows.observed).any()


def test_a_blank_column_that_decides_who_responds_is_analysed_as_a_confounder(monkeypatch):
    case = drawn("a_blank_column_decides_who_responds", monkeypatch)
    result = run(case.data, **case.options)
    assert near(result, case.truth)
    assert "may have swayed who has an outcome" in result.warnings[0]
    assert not near(run(case.data, blanks="unmeasured", **case.options), case.truth)
    by_chance = case.data.assign(y=case.data["y"].fillna(0).mask(case.data.index % 4 == 0))
    assert run(by_chance, **case.options)._analysis.alternative is None


def test_an_experiments_learners_do_not_extrapolate_in_a_groups_share_treated():
    """In this draw, splines that saw that share gave the sites with no treated row an effect of 8."""
    name = "missing_by_arm_in_sites_of_four"
    case = incomplete_designs.DESIGNS[name](np.random.default_rng([82, *name.encode()]))
    result = run(case.data, method=dc.Stack(["splines", "linear"]), seed=82, **case.options)
    assert near(result, case.truth)
