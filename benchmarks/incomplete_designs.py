"""Studies with blank confounders, groups or thin overlap, each with every number that should hold its truth."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from benchmarks.table_designs import Case, labels, regression, table

ROWS = 1500


def holds(lines, truth):
    return bool(((lines["ci_low"] <= truth) & (truth <= lines["ci_high"])).all())


def subgroups(column, truth):
    return lambda result: holds(result.subgroups(column), np.array(truth))


def _covariates(rng, count=2, correlation=0.0):
    mixing = np.linalg.cholesky((1 - correlation) * np.eye(count) + correlation)
    return rng.normal(size=(ROWS, count)) @ mixing.T


def _blanked(x, blank):
    shown = x.copy()
    shown[blank, 0] = np.nan
    return shown


def measured_rows_gain(rng):
    """The drug works only in those who were tested, and the others' value swayed no one."""
    x, tested = _covariates(rng), rng.random(ROWS) < 0.6
    t = rng.binomial(1, expit(x[:, 0] * tested + 0.5 * x[:, 1]))
    y = rng.normal(x[:, 0] + 0.5 * x[:, 1] - tested * t)
    shown = _blanked(x, ~tested)
    expert = regression(t, y, np.nan_to_num(shown), tested, t * (tested - tested.mean()))
    halves = {"subgroups": lambda result: holds(result.subgroups(x[:, 1] > 0), -0.6)}
    return Case(table(shown, t, y), -0.6, expert, blanks="unmeasured", others=halves)


def blank_by_age(rng):
    """The old are blank far more often, and only they gain."""
    x = _covariates(rng)
    old = x[:, 1] > 0.5
    t = rng.binomial(1, expit(0.8 * x[:, 0]))
    y = rng.normal(x[:, 0] + t * old, 0.5)
    shown = _blanked(x, rng.random(ROWS) < np.where(old, 0.7, 0.1))
    expert = regression(t, y, shown[:, 0], old, t * (old - old.mean()))
    by_age = {"subgroups": lambda result: holds(result.subgroups(old).sort_values("group"), np.array([0, 1]))}
    return Case(table(shown, t, y), 0.3085, expert, blanks="at-random", others=by_age)


def blank_by_chance(rng):
    """No one gains. The blank column confounds in one subgroup only, where indicators would show an effect."""
    x, kind = _covariates(rng), rng.integers(2, size=ROWS)
    t = rng.binomial(1, expit(x[:, 0] * kind))
    y = rng.normal(x[:, 0], 0.5)
    shown = _blanked(x, rng.random(ROWS) < 0.4)
    others = {
        "subgroups": subgroups("xkind", 0),
        "policy": lambda result: holds(result.policy("higher").value[:1], 0),
    }
    return Case(table(shown, t, y, xkind=kind), 0.0, regression(t, y, shown), blanks="at-random", others=others)


def blank_with_a_dose(rng):
    x = _covariates(rng)
    t = rng.normal(x[:, 0])
    y = rng.normal(x[:, 0] ** 2 + x[:, 0] + 0.5 * t, 0.5)
    shown = _blanked(x, rng.random(ROWS) < 0.4)
    contrast = {"contrast": lambda result: holds(result.contrast(2, 0)[:1], 1)}
    return Case(table(shown, t, y), 0.5, regression(t, y, shown, shown[:, 0] ** 2), blanks="at-random", others=contrast)


def blank_with_follow_up(rng):
    """The treatment does nothing."""
    x = _covariates(rng)
    t = rng.binomial(1, expit(x[:, 0]))
    event, leaves = rng.exponential(np.exp(-0.9 * x[:, 0])), rng.uniform(0.5, 4, ROWS)
    shown = _blanked(x, rng.random(ROWS) < 0.4)
    data = table(shown, t, (event <= leaves) * 1, years=np.minimum(event, leaves))
    mean_time = {"mean time": lambda result: holds(result.effects.query("contrast.str.contains('time difference')"), 0)}
    expert = regression(t, event <= 1, shown)  # who also knows what censoring hid
    return Case(data, 0.0, expert, blanks="at-random", others=mean_time, options={"time": "years", "horizon": 1})


def no_spouse(rng):
    x, married = _covariates(rng), rng.random(ROWS) < 0.5
    t = rng.binomial(1, expit(0.8 * x[:, 0] * married + 0.3 * x[:, 1]))
    y = rng.normal(x[:, 0] * married + x[:, 1] + t)
    shown = _blanked(x, ~married)
    expert = regression(t, y, np.nan_to_num(shown), married)
    return Case(
        table(shown, t, y, xmarried=married),
        1.0,
        expert,
        blanks="unmeasured",
        others={"subgroups": subgroups("xmarried", 1)},
    )


def a_site_never_recorded_it(rng):
    x, site = _covariates(rng), rng.integers(3, size=ROWS)
    t = rng.binomial(1, expit(x[:, 0]))
    y = rng.normal(x[:, 0] + 0.5 * site + 0.5 * t)
    shown = _blanked(x, site == 2)
    data = table(shown, t, y, xsite=labels(site))
    return Case(
        data, 0.5, regression(t, y, shown, site), blanks="at-random", others={"subgroups": subgroups("xsite", 0.5)}
    )


def twenty_blank_columns(rng):
    """Only 4% of the rows are complete, so the expert is given every value."""
    x = _covariates(rng, 20, 0.1)
    t = rng.binomial(1, expit(0.15 * x.sum(1)))
    y = rng.normal(0.25 * x.sum(1) + 0.5 * t)
    shown = np.where(rng.random(x.shape) < 0.15, np.nan, x)
    return Case(table(shown, t, y), 0.5, regression(t, y, x), blanks="at-random")


def randomised_in_pairs(rng):
    pair, x = np.arange(ROWS) // 2, _covariates(rng)
    t = rng.permuted(np.tile([0, 1], (ROWS // 2, 1)), axis=1).ravel()
    y = rng.normal(3 * rng.normal(size=ROWS // 2)[pair] + 0.5 * t)
    data = table(x, t, y, xpair=labels(pair))
    return Case(data, 0.5, regression(t, y), options={"propensity": 0.5})


def _missing_by_site(rng, **options):
    """Sites of eight, whose level moves the effect and the chance of an outcome. The expert sees every outcome."""
    site, x, t = np.arange(2 * ROWS) // 8, rng.normal(size=(2 * ROWS, 1)), rng.integers(2, size=2 * ROWS)
    level = rng.normal(size=site.max() + 1)[site]
    y = rng.normal(level + t * (1 + level), 0.5)
    seen = rng.random(len(y)) < expit(0.7 + level)
    return Case(
        table(x, t, np.where(seen, y, np.nan), xsite=labels(site)), 1.0, regression(t, y, level), options=options
    )


def outcomes_missing_by_site(rng):
    return _missing_by_site(rng)


def the_same_in_an_experiment(rng):
    return _missing_by_site(rng, propensity=0.5)


def _missing_by_site_and_arm(rng, size):
    """Where a site's level is high the treatment does more, the treated stay and the controls leave."""
    site = np.arange(4 * ROWS) // size
    x = rng.normal(size=(len(site), 1))
    t = rng.binomial(1, 0.3, len(site))
    level = rng.normal(size=site.max() + 1)[site]
    y = rng.normal(level + t * (1 + level))
    seen = rng.random(len(y)) < expit(1 + level * (2 * t - 1))
    data = table(x, t, np.where(seen, y, np.nan), xsite=labels(site))
    return Case(data, 1.0, regression(t, y, level), {"propensity": 0.3})


def missing_by_arm_in_large_sites(rng):
    return _missing_by_site_and_arm(rng, 40)


def missing_by_arm_in_sites_of_four(rng):
    warned = {"warning": lambda result: any("never observed" in each for each in result.warnings)}
    return replace(_missing_by_site_and_arm(rng, 4), others=warned)


def drop_out_by_arm_in_sites_of_four(rng):
    """The treatment does nothing, and the expert knows what censoring hid."""
    site = np.arange(2 * ROWS) // 4
    x = rng.normal(size=(len(site), 1))
    t = rng.integers(2, size=len(site))
    level = rng.normal(size=site.max() + 1)[site]
    event = rng.exponential(np.exp(-0.7 * level))
    leaves = rng.exponential(1.5 * np.exp(-level * (2 * t - 1)))
    data = table(x, t, (event <= leaves) * 1, years=np.minimum(event, leaves), xsite=labels(site))
    return Case(data, 0.0, regression(t, event <= 1, level), {"time": "years", "horizon": 1, "propensity": 0.5})


def a_blank_column_decides_who_responds(rng):
    """An experiment, so the column confounds nothing else. The expert sees every outcome."""
    x = rng.normal(size=(4 * ROWS, 2))
    t = rng.integers(2, size=len(x))
    y = rng.normal(x[:, 0] + t * (1 + x[:, 0]))
    seen = rng.random(len(x)) < expit(1 + x[:, 0])
    data = table(_blanked(x, rng.random(len(x)) < 0.4), t, np.where(seen, y, np.nan))
    return Case(data, 1.0, regression(t, y, x), {"propensity": 0.5}, blanks="at-random")


def _holds_without(allowance, truth):
    def check(result):
        variance = sum(part for name, part in result._analysis.design.variance_parts().items() if name != allowance)
        return bool(abs(result.estimate - truth) <= (result.ci[1] - result.estimate) * variance**0.5 / result.std_error)

    return check


def a_rising_effect_beyond_the_treated(rng):
    """Nobody with x1 over 1 is treated, and there the effect rises less. The rows are many, so that bias shows."""
    x = rng.normal(size=(8 * ROWS, 2))
    t = rng.binomial(1, expit(0.5 * x[:, 1]) * (x[:, 0] < 1))
    y = rng.normal(x.sum(1) + t * (1 + x.sum(1) - 0.5 * (x[:, 0] - 1).clip(0)), 0.5)
    truth = 1 - 0.5 * 0.08332  # which is the mean of (x1 - 1)+
    without = {"without the allowance for extrapolation": _holds_without("extrapolation", truth)}
    return Case(table(x, t, y), truth, regression(t, y, x, t[:, None] * x), others=without)


def a_slope_for_each_site(rng):
    site, x = np.arange(ROWS) // 50, _covariates(rng)
    level, slope = rng.normal(size=(2, site.max() + 1))[:, site]
    t = rng.binomial(1, expit(0.3 * level + 0.5 * slope * x[:, 0]))
    y = rng.normal(level + slope * x[:, 0])
    sites = site[:, None] == np.unique(site)
    return Case(table(x, t, y, xsite=labels(site)), 0.0, regression(t, y, sites[:, 1:], sites * x[:, :1]))


def a_few_are_never_treated(rng):
    """No interval can be sure of the truth here, so the headline should say why."""
    x, frail = _covariates(rng), rng.random(ROWS) < 0.09
    t = rng.binomial(1, expit(0.5 * x[:, 0]) * ~frail)
    y = rng.normal(x[:, 0] + t * (1 - 2 * frail))
    warned = {"warning": lambda result: any(each.startswith("Poor overlap") for each in result.warnings)}
    return Case(table(x, t, y, xfrail=frail), 0.82, regression(t, y, x, frail), others=warned)


DESIGNS = {
    design.__name__: design
    for design in [
        *(measured_rows_gain, blank_by_age, blank_by_chance, blank_with_a_dose, blank_with_follow_up, no_spouse),
        *(a_site_never_recorded_it, twenty_blank_columns, randomised_in_pairs, outcomes_missing_by_site),
        *(the_same_in_an_experiment, a_slope_for_each_site, a_few_are_never_treated),
        *(missing_by_arm_in_large_sites, missing_by_arm_in_sites_of_four, drop_out_by_arm_in_sites_of_four),
        *(a_blank_column_decides_who_responds, a_rising_effect_beyond_the_treated),
    ]
}
