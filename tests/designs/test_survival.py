"""Times to an event: against textbook estimators, against known truth, and with the other features."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.optimize import brentq
from scipy.special import expit, ndtr
from scipy.stats import CensoredData, ecdf
from sklearn.linear_model import LogisticRegression

import deconfound as dc
from deconfound.designs.survival.pseudo import HeldOutHazard, pseudo_outcomes
from deconfound.designs.survival.timeline import Timeline
from deconfound.study.rows import Rows
from tests.conftest import run, within

HORIZON = 2.0
STATUSES = {"event": "relapse", "censored": "lost", "competing": "died"}


def rate(x, t):
    return 0.3 * np.exp(0.7 * x[:, 0] + 0.5 * x[:, 1] - 0.5 * t)


def cohort(rows=3000, competing=0.0, drop_out=0.3, arms=2, seed=0):
    """x1 confounds, and x2 drives both the event and dropping out. `arms=0` gives a dose."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    t = rng.binomial(arms - 1, expit(0.8 * x[:, 0])) if arms else 0.6 * x[:, 0] + rng.normal(size=rows)
    rates = np.c_[rate(x, t), drop_out * np.exp(0.8 * x[:, 1] * (t > 0)), np.full(rows, competing)]
    times = rng.exponential(size=(rows, 3)) / (rates + 1e-12)
    status = np.array(["relapse", "lost", "died"])[times.argmin(1)]
    return pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(t=t, y=status, days=times.min(1))


def risk(data, t, time=HORIZON, competing=0.0):
    own = rate(data[["x1", "x2"]].to_numpy(), t)
    return own / (own + competing) * -np.expm1(-(own + competing) * time)


def survive(data, **options):
    return run(data, **{"time": "days", "horizon": HORIZON} | STATUSES | options)


def line(result, contrast):
    return result.effects.set_index("contrast").loc[contrast, ["estimate", "std_error"]].to_numpy(float)


@pytest.fixture(scope="module")
def data():
    return cohort(6000, competing=0.15)


@pytest.fixture(scope="module")
def result(data):
    return survive(data)


@pytest.mark.parametrize("digits", [8, 1, 0])
def test_crude_curves_are_kaplan_meier_and_no_covariates_give_the_same(digits):
    data = cohort(800).assign(days=lambda d: d["days"].round(digits))  # with ties, and events at time 0
    result, times = survive(data, covariates=[], propensity=0.5), [0, 0.537, 1, 1.77, 2]
    crude, adjusted = (result.survival(times, adjusted=each).query("arm == '1'") for each in (False, True))
    own = data[data["t"] == 1]
    curve = ecdf(CensoredData.right_censored(own["days"], own["y"] == "lost")).cdf
    assert np.allclose(crude["risk"], curve.evaluate(times), atol=1e-12)
    assert crude["at_risk"].tolist() == adjusted["at_risk"].tolist() == [(own["days"] >= t).sum() for t in times]
    greenwood = (curve.confidence_interval().high.evaluate(HORIZON) - curve.evaluate(HORIZON)) / 1.959964
    assert crude["std_error"].iloc[-1] == pytest.approx(greenwood, rel=1e-5)
    assert within(adjusted["risk"], crude["risk"], crude["std_error"], 0.25)
    assert within(adjusted["risk"].iloc[-1], crude["risk"].iloc[-1], greenwood, 0.1)
    assert adjusted["std_error"].iloc[-1] == pytest.approx(greenwood, rel=0.03)
    steps = np.r_[0, curve.quantiles[curve.quantiles < HORIZON], HORIZON]
    area, (mean, std_error) = (1 - curve.evaluate(steps[:-1])) @ np.diff(steps), line(result, "restricted mean time: 1")
    assert within(mean, area, std_error, 0.1)
    assert result._analysis.answer.record["survival"].crude_time.values[
        result._analysis.outline.treatment.number_of(1)
    ] == (pytest.approx(area))


def test_aalen_johansen_and_its_jackknife_by_hand():
    data = cohort(200, competing=0.3).assign(days=lambda d: d["days"].round(1), w=np.linspace(0.5, 2, 200))
    own = data[data["t"] == 0]
    days, status = own["days"].to_numpy(), own["y"].to_numpy()

    def incidence(weight):
        total, free = 0.0, 1.0
        for day in np.unique(days[days <= 1]):
            hazard = weight * (days == day) / weight[days >= day].sum()
            total, free = total + free * hazard[status == "relapse"].sum(), free * (1 - hazard[status != "lost"].sum())
        return total

    weight = own["w"].to_numpy()
    slopes = [(incidence(weight * (1 + 1e-6 * each)) - incidence(weight)) / 1e-6 for each in np.eye(len(own))]
    found = survive(data, weights="w", horizon=1).survival([1], adjusted=False).iloc[0]
    assert [found["risk"], found["std_error"]] == pytest.approx([incidence(weight), np.linalg.norm(slopes)], rel=1e-4)


def test_risks_curves_and_time_lost_hold_the_truth_and_the_crude_do_not(data, result):
    truths = [risk(data, arm, competing=0.15).mean() for arm in (0, 1)]
    assert result.effects["contrast"][0] == "risk difference: 1 vs 0"
    assert within(result.estimate, truths[1] - truths[0], result.std_error)
    for adjusted in (True, False):
        table = result.survival(adjusted=adjusted)
        truth = [risk(data, int(each.arm), each.time, 0.15).mean() for each in table.itertuples()]
        assert ((table["band_low"] <= truth) & (truth <= table["band_high"])).all() == adjusted
    lost = np.mean([risk(data, 1, time, 0.15).mean() for time in np.linspace(0.01, 1.99, 100)]) * HORIZON
    assert within(*line(result, "time lost: 1")[[0]], lost, line(result, "time lost: 1")[1])


def test_curves_rise_within_their_limits_and_end_at_the_headline(result):
    for arm, table in result.survival(np.linspace(0, HORIZON, 333)).groupby("arm"):
        ordered = np.c_[np.zeros(333), table[["band_low", "ci_low", "risk", "ci_high", "band_high"]], np.ones(333)]
        assert (np.diff(ordered, axis=0) >= -1e-9).all()
        assert (np.diff(ordered, axis=1) >= -1e-9).all()
        end = result.effects.set_index("contrast").loc[f"risk: {arm}", ["estimate", "std_error", "ci_low", "ci_high"]]
        assert np.allclose(table[["risk", "std_error", "ci_low", "ci_high"]].iloc[-1], end.astype(float))
    for times in ([-1], [2.1], [np.nan], ["soon"]):
        with pytest.raises(dc.DeconfoundError, match=r"[Tt]ime"):
            result.survival(times)


def test_drop_out_that_depends_on_covariates_is_corrected_in_an_experiment():
    data = cohort(30_000, drop_out=0.6).assign(chance=lambda d: expit(0.8 * d["x1"]))
    for covariates, right in ((["x1", "x2"], True), (["x1"], False)):
        value, std_error = line(survive(data, covariates=covariates, propensity="chance"), "risk: 1")
        assert within(value, risk(data, 1).mean(), std_error) == right


@pytest.mark.parametrize("wrong", ["event", "censoring"])
def test_one_right_hazard_is_enough(wrong):
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(size=40_000) * [[0.8], [0], [0.8]]) * [[0.4], [0.2], [0.4]]
    rates[2] = rates[0]
    times, ones = rng.exponential(1 / rates), np.ones(40_000)
    rows = Rows(0 * ones, ones, ones, None, time=times.min(0), status=times.argmin(0))
    timeline, truth = Timeline.of(rows, 2.0), np.mean((times[0] < times[1]) & (times[0] < 2))
    for flat, right in (([0 if wrong == "event" else 2], True), ([0, 2], False)):
        periods = np.zeros(len(timeline.grid), int)
        hazards = [np.float32(ones if kind in flat else rates[kind])[None, None] for kind in range(3)]
        hazards = [HeldOutHazard(each, periods) for each in hazards]
        *_, last = pseudo_outcomes(timeline, hazards, arm=np.zeros(40_000, int), bound=1000)
        pseudo = last.values(0)
        assert within(pseudo.mean(), truth, pseudo.std() / 200) == right


def reference_pseudo_outcomes(days, status, relative, horizon):
    """Rubin and van der Laan's, for whole days. `relative` has each row's relative hazard of each kind of exit."""
    grid, rows = np.arange(1, horizon + 1), len(days)
    hazard = np.zeros((3, horizon + 1, rows))
    for kind, day in np.ndindex(3, horizon):
        at_risk = (days > day + 1) | ((days == day + 1) & (status >= kind))
        exits = np.sum((days == day + 1) & (status == kind))
        own = relative[kind]
        factor = brentq(lambda b, own=own[at_risk], exits=exits: -np.expm1(-b * own).sum() - exits, 0, 50)
        hazard[kind, day + 1] = -np.expm1(-factor * own)
    event, competing, censoring = hazard
    uncensored = np.cumprod(1 - censoring, 0)
    found = []
    for cause, first in enumerate([event, (1 - event) * competing]):
        pseudo = (status == cause) * (days <= horizon) / uncensored[days.clip(max=horizon) - 1, np.arange(rows)]
        for day in grid[:-1]:
            free = np.cumprod(np.r_[np.ones((1, rows)), ((1 - event) * (1 - competing))[day + 1 : -1]], 0)
            later_risk = (free * first[day + 1 :]).sum(0)
            censored = (days == day) & (status == 2)
            martingale = censored - ((days > day) | censored) * censoring[day]
            pseudo = pseudo + later_risk * martingale / uncensored[day]
        found.append(pseudo)
    return found


def test_pseudo_outcomes_follow_their_equation():
    rng = np.random.default_rng(0)
    relative = np.exp(0.5 * rng.normal(size=(3, 400)))
    times = np.ceil(rng.exponential(8 / relative))
    days, status, ones = times.min(0).astype(int), times.argmin(0), np.ones(400)
    timeline = Timeline.of(Rows(0 * ones, ones, ones, None, time=days * 1.0, status=status), 5.0)
    hazards = [HeldOutHazard(np.float32(each)[None, None], np.zeros(len(timeline.grid), int)) for each in relative]
    *_, last = pseudo_outcomes(timeline, hazards, arm=np.zeros(400, int), bound=1000)
    for given, right in ((relative, True), (relative[::-1], False)):
        expected = reference_pseudo_outcomes(days, status, given, 5)
        assert np.allclose([last.values(0), last.values(1)], expected, atol=0.02) == right


def weighted_cox(days, event, t, weight):
    """The hazard ratio that maximises the weighted partial likelihood."""
    order = np.argsort(-days)
    event, t, weight = event[order], t[order], weight[order]

    def score(ratio):
        share = np.cumsum(weight * t * ratio) / np.cumsum(weight * ratio**t)
        return weight * event @ (t - share)

    return brentq(score, 0.01, 100)


def test_the_hazard_ratio_is_a_weighted_cox_models_and_rates_are_events_over_time():
    """Time is stretched so that the marginal hazards are 0.5 and 0.25, although x1 confounds."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 6000))
    chance = expit(x)
    t = rng.binomial(1, chance)
    until = -np.log(ndtr(0.6 * x + 0.8 * noise)) / (0.5 - 0.25 * t)
    days = np.minimum(until, rng.exponential(6, 6000))
    result = run(pd.DataFrame({"x1": x, "t": t, "days": days, "y": (until == days) * 1}), time="days", horizon=3)
    event = (until == days) & (days <= 3)
    ratio, std_error = line(result, "hazard ratio: 1 vs 0")
    assert within(ratio, 0.5, std_error)
    assert within(ratio, weighted_cox(days, event, t, 1 / np.where(t, chance, 1 - chance)), std_error, 1.5)
    for arm in (0, 1):
        rate, std_error = line(result, f"incidence rate: {arm}")
        assert within(rate, 0.5 - 0.25 * arm, std_error)
    crude = result.table2().query("analysis == 'crude'").set_index("contrast")
    ratio, std_error = crude.loc["hazard ratio: 1 vs 0", ["estimate", "std_error"]]
    assert within(ratio, weighted_cox(days, event, t, np.ones(6000)), std_error, 1)
    assert not within(ratio, 0.5, std_error)
    rate, std_error = crude.loc["incidence rate: 1", ["estimate", "std_error"]]
    assert rate == pytest.approx(event @ t / (days.clip(max=3) @ t))
    assert std_error == pytest.approx(rate / np.sqrt(event @ t), rel=0.05)


def test_the_competing_risk_is_that_of_the_study_with_the_events_swapped(data, result):
    swapped = survive(data, event="died", competing="relapse")
    for name in ("risk: 0", "risk difference: 1 vs 0"):
        (value, std_error), expected = line(result, f"competing {name}"), line(swapped, name)
        assert within(value, expected[0], std_error, 0.3)
        assert std_error == pytest.approx(expected[1], rel=0.05)


def test_a_negative_control_is_an_ordinary_outcome():
    data = cohort(1500)
    data["before"] = data["x1"] + np.random.default_rng(1).normal(size=1500)
    for covariates, passed in ((["x1", "x2"], True), (["x2"], False)):
        table = survive(data, covariates=covariates, negative_controls="before").to_dict()["negative_controls"]
        assert table["effects"][0]["passed"] == passed


def test_with_no_censoring_the_pseudo_outcome_is_the_event():
    data = cohort(1500, drop_out=0).assign(y=1)
    result = run(data, time="days", horizon=HORIZON)
    assert np.array_equal(result.scores()["pseudo_outcome"], data["days"] <= HORIZON)
    plain = run(data.assign(y=data["days"].clip(upper=HORIZON)))
    assert within(line(result, "restricted mean time difference: 1 vs 0")[0], plain.estimate, plain.std_error, 0.7)


@pytest.mark.parametrize("estimand", ["att", "atc", "overlap"])
def test_estimands(data, estimand):
    chance = expit(0.8 * data["x1"])
    weight = {"att": chance, "atc": 1 - chance, "overlap": chance * (1 - chance)}[estimand]
    middle = survive(data, estimand=estimand).survival([1]).iloc[0]
    assert within(middle["risk"], np.average(risk(data, 0, 1, 0.15), weights=weight), middle["std_error"])
    assert estimand == "overlap" or not within(middle["risk"], risk(data, 0, 1, 0.15).mean(), middle["std_error"])


def test_three_arms_with_weights_and_missing_statuses():
    data, rng = cohort(6000, arms=3), np.random.default_rng(1)
    weight = np.exp(0.5 * data["x2"])
    data = data.assign(w=weight, y=data["y"].mask(rng.random(6000) < 0.3 * expit(data["x1"])))
    table = survive(data, control=0, weights="w").survival([1, 2])
    for weights, right in ((weight, True), (None, False)):
        truth = [np.average(risk(data, int(each.arm), each.time), weights=weights) for each in table.itertuples()]
        assert within(table["risk"], truth, table["std_error"]) == right


def test_copies_of_a_row_in_one_cluster_add_no_precision():
    data = cohort(700).reset_index(names="person")
    once, thrice = survive(data), survive(pd.concat([data] * 3), cluster="person")
    for adjusted in (True, False):
        ratio = (
            thrice.survival([1], adjusted=adjusted)["std_error"] / once.survival([1], adjusted=adjusted)["std_error"]
        )
        assert np.allclose(ratio, 1, atol=0.15)


def test_small_sites_that_confound():
    rng = np.random.default_rng(0)
    site = np.arange(4000) // 10
    level = rng.normal(size=400)[site]
    t, days = (
        rng.binomial(1, expit(level)),
        rng.exponential(size=(2, 4000)) / [0.3 * np.exp(0.7 * level), 0.2 + 0 * level],
    )
    data = pd.DataFrame({"t": t, "days": days.min(0), "y": 1 - days.argmin(0), "x1": rng.normal(size=4000)})
    for table, right in ((data.assign(x_site=[f"s{k}" for k in site]), True), (data, False)):
        result = run(table, time="days", horizon=HORIZON)
        value, std_error = line(result, "restricted mean time difference: 1 vs 0")
        assert within(result.estimate, 0, result.std_error) == within(value, 0, std_error) == right


def test_small_sites_that_lose_their_sickest_rows():
    rng, site = np.random.default_rng(0), np.arange(12_000) // 8
    level, t = np.exp(rng.normal(size=1500))[site], rng.binomial(1, 0.5, 12_000)
    days, truth = rng.exponential(size=(2, 12_000)) / (0.3 * level), np.mean(-np.expm1(-0.3 * level * HORIZON))
    data = pd.DataFrame({"t": t, "days": days.min(0), "y": 1 - days.argmin(0), "x1": rng.normal(size=12_000)})
    for table, right in ((data.assign(x_site=[f"s{k}" for k in site]), True), (data, False)):
        risks = run(table, time="days", horizon=HORIZON, propensity=0.5).survival([HORIZON])["risk"]
        assert within(risks.mean(), truth, 0.007) == right  # the standard error, for these very sites


def test_two_clusterings_and_an_arm_with_no_event():
    data, rng = cohort(800), np.random.default_rng(0)
    data = data.assign(
        y=data["y"].mask(data["t"] == 1, "lost"), a=rng.integers(20, size=800), b=rng.integers(30, size=800)
    )
    data["chance"] = expit(0.8 * data["x1"])
    result = survive(data, cluster=["a", "b"], propensity="chance")
    end, effects = result.survival().iloc[-1], result.effects.set_index("contrast")
    assert [end["risk"], end["ci_high"]] == pytest.approx([0, effects.loc["risk: 1", "ci_high"]], abs=1e-6)
    assert 1 < end["ci_high"] / (1 - 0.025 ** (1 / end["at_risk"])) < 1.5  # the exact limit, widened by the weights
    assert effects.loc["incidence rate: 1", ["estimate", "ci_low"]].tolist() == [0, 0]
    assert "hazard ratio: 1 vs 0" not in effects.index


def test_an_arm_in_which_all_have_the_event_keeps_its_standard_errors_before_the_horizon():
    data = cohort(800, drop_out=0)
    data["days"] = data["days"].mask(data["t"] == 1, np.random.default_rng(0).random(800))
    result, count = survive(data, method=dc.Stack(["linear", "trees"], folds=2)), data["t"].sum()
    assert 0.9 < line(result, "restricted mean time: 1")[1] / np.sqrt(1 / 12 / count) < 1.4
    assert 0.98 < result.survival([HORIZON])["ci_low"][1] < 1


def test_blanks_in_the_confounder_are_corrected_at_every_time():
    data = cohort(20_000)
    blank, truth = np.arange(20_000) % 5 < 2, risk(data, 1, 1).mean() - risk(data, 0, 1).mean()
    for filler, right in ((np.nan, True), (0.0, False)):
        result = survive(data.assign(x1=data["x1"].mask(blank, filler)))
        table = result.survival([1])
        assert table["at_risk"].sum() == (data["days"] >= 1).sum()  # though the incomplete rows were set aside
        assert ("blanks=" in " ".join(result.warnings)) == right
        assert within(np.diff(table["risk"]), truth, np.linalg.norm(table["std_error"]), 3) == right


def test_a_dose_gives_the_risk_at_the_horizon(tmp_path):
    data = cohort(4000, arms=0)
    result = survive(data)
    curve = result.curve([-1, 0, 1])
    assert within(curve["estimate"], [risk(data, dose).mean() for dose in (-1, 0, 1)], curve["std_error"])
    assert not within(result.to_dict()["effects"][0]["estimate"], 0, result.std_error)
    with pytest.raises(dc.DeconfoundError, match=r"curve\(\)"):
        result.survival()
    result.save(tmp_path / "dose")
    assert np.array_equal(dc.load(tmp_path / "dose").predict(data[:5], 1), result.predict(data[:5], 1))


def test_rows_are_predicted_and_every_diagnostic_answers(data, result):
    assert np.abs(result.predict(data, 1) - risk(data, 1, competing=0.15)).mean() < 0.03
    effects = risk(data, 1, competing=0.15) - risk(data, 0, competing=0.15)
    assert np.abs(result.individual_effects()["estimate"] - effects).mean() < 0.04
    assert result.balance()["after"].abs().max() < 0.1 < result.balance()["before"].abs().max()
    assert result.sensitivity()["e_value"][0] > 1.5
    assert result.overlap()["events"].sum() == ((data["y"] == "relapse") & (data["days"] <= HORIZON)).sum()
    assert len(result.subgroups("x1")) == 4
    assert len(result.heterogeneity()) == 7
    assert survive(data[:800]).refute()["passed"].all()


def test_a_saved_result_answers_at_any_time_and_holds_nobodys(data, result, tmp_path):
    result.save(tmp_path / "shared")
    loaded, times = dc.load(tmp_path / "shared"), [0.25, 0.777, 1.5]
    pd.testing.assert_frame_equal(loaded.survival(), result.survival())
    pd.testing.assert_frame_equal(loaded.survival([0.25, 1.5]), result.survival([0.25, 1.5]))
    assert np.array_equal(loaded.survival(times)["risk"], result.survival(times)["risk"])
    assert loaded.survival(times)["at_risk"].isna().tolist() == [False, True, False] * 2
    assert np.array_equal(loaded.predict(data[:9], 0), result.predict(data[:9], 0))
    assert json.dumps(loaded.to_dict()) == json.dumps(result.to_dict())
    arrays = safetensors.numpy.load_file(tmp_path / "shared").values()
    assert not any(len(data) in each.shape or np.isin(data["days"], each).any() for each in arrays)


def test_kinds_of_row_that_are_never_followed_to_the_horizon_are_pointed_out(result):
    data = cohort(2000, drop_out=0)
    end = np.where(data["x3"] > 0.5, np.random.default_rng(0).random(2000), 9)
    short = survive(data.assign(days=np.minimum(data["days"], end), y=data["y"].mask(end < data["days"], "lost")))
    assert ["earlier horizon" in " ".join(each.warnings) for each in (short, result)] == [True, False]


def test_those_with_a_competing_event_do_not_count_as_still_free_of_the_event():
    data = cohort(3000, drop_out=0, competing=0.4)
    end = np.where(data["x3"] > 0, np.random.default_rng(0).random(3000), 9)
    data["x3"] = data["x3"] > 0
    short = survive(data.assign(days=np.minimum(data["days"], end), y=data["y"].mask(end < data["days"], "lost")))
    [stated] = re.findall(r"(\d+)% of the population would still be free", " ".join(short.warnings))
    assert abs(int(stated) / 100 - np.mean((data["x3"] > 0) & (data["days"] > HORIZON))) < 0.04


def test_causalegm_and_a_users_learner_model_the_hazards():
    data, own = cohort(800), LogisticRegression()
    for method in (
        dc.Stack([dc.CausalEGM(steps=50)], folds=2, repeats=1),
        dc.Stack([], outcome=[own], treatment=[own]),
    ):
        result = survive(data, method=method)
        assert within(result.estimate, np.mean(risk(data, 1) - risk(data, 0)), result.std_error)
        assert result.learners["censoring_weight"][0] == 1
    assert survive(data, method=dc.Stack(["egm", "linear"], folds=2, repeats=1)).latent()["covariate"].size == 3


def test_a_streamed_file_gives_the_same_curves(tmp_path, monkeypatch):
    cohort(600, competing=0.2).to_parquet(tmp_path / "cohort.parquet")
    held = survive(tmp_path / "cohort.parquet").survival()
    monkeypatch.setattr("deconfound.study.matrix.HELD_CELLS", 0)
    pd.testing.assert_frame_equal(survive(tmp_path / "cohort.parquet").survival(), held)


def test_the_hazards_count_in_the_check_of_memory(monkeypatch):
    needs = []
    monkeypatch.setattr("deconfound.nuisance.stack.check_memory", lambda need, _: needs.append(need))
    data = cohort(300)
    survive(data, n_jobs=1)
    run(data.assign(y=data["y"] == "lost"), n_jobs=1)
    assert needs[0] - needs[1] > 300 * 3 * 8 * 4  # three hazards in eight periods, in single precision
