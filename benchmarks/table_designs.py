"""Simulated tables with the shapes that real ones have, each beside the estimator that an expert would pick."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit

ROWS = 1200


@dataclass(frozen=True)
class Case:
    data: pd.DataFrame  # `t`, `y`, and covariates whose names start with x
    truth: float
    expert: Callable[[], float]
    options: dict = field(default_factory=dict)
    blanks: str | None = None  # why cells are blank, as an expert would declare it
    others: dict[str, Callable] = field(default_factory=dict)  # from a result, whether another interval holds


def table(x, t, y, **others):
    return pd.DataFrame({"t": t, "y": y, **others} | {f"x{j + 1}": column for j, column in enumerate(x.T)})


def labels(codes):
    return np.char.add("g", codes.astype(str))


def regression(t, y, *terms, weight=None):
    """Least squares of y on t and these terms, over the rows that are complete."""

    def fit():
        design = np.column_stack([t, np.ones(len(t)), *terms])
        root = np.isfinite(design).all(1) * np.sqrt(1.0 if weight is None else weight)
        return np.linalg.lstsq(np.nan_to_num(design) * root[:, None], y * root)[0][0]

    return fit


def fixed_effects(data, *groupings, weights=None):
    def fit():
        import pyfixest

        terms = " + ".join(["t", *data.filter(regex=r"^x\d")])
        return pyfixest.feols(f"y ~ {terms} | {' + '.join(groupings)}", data, weights=weights).coef()["t"]

    return fit


def _grouped(rng, site):
    """Covariates, and a level for each site that moves them, the treatment and the outcome."""
    level = rng.normal(size=site.max() + 1)[site]
    x = rng.normal(size=(len(site), 3))
    x[:, 0] += 0.5 * level
    return x, level


def _sites(rng, site, name=labels, bend=0.0, **options):
    x, level = _grouped(rng, site)
    curved = bend * (np.abs(x[:, 1]) - 0.8)
    t = rng.binomial(1, expit(0.7 * level + 0.4 * x[:, 0] + curved))
    y = rng.normal(0.5 * t + 1.5 * level + x[:, 0] + 0.5 * x[:, 2] + 2 * curved)
    data = table(x, t, y, xsite=name(site))
    return Case(data, 0.5, fixed_effects(data, "xsite"), options)


def small_groups(rng):
    return _sites(rng, np.arange(ROWS) // 6)


def nonlinear_pairs(rng):
    return _sites(rng, np.arange(2000) // 2, bend=1.0)


def undeclared_uneven_groups(rng):
    sizes = 1 / np.arange(1, 121)  # Zipf's law: from hundreds of rows to one
    return _sites(rng, rng.choice(120, ROWS, p=sizes / sizes.sum()), name=lambda site: rng.permutation(900)[site])


def cluster_as_covariate(rng):
    return _sites(rng, np.arange(ROWS) // 30, cluster="xsite")


def stores_by_weeks(rng):
    store, week = np.divmod(np.arange(ROWS), 30)
    (x, size), season = _grouped(rng, store), rng.normal(size=30)[week]
    t = rng.normal(0.8 * size + 0.5 * season + 0.3 * x[:, 0], 0.5)
    y = rng.normal(-2 * t + 4 * size + 2 * season + x[:, 0] + rng.normal(0, 0.3, 40)[store] * (week - 15) / 9)
    data = table(x, t, y, xstore=store, xweek=week)
    return Case(data, -2.0, fixed_effects(data, "xstore", "xweek"), {"cluster": ["xstore", "xweek"]})


def crossed_and_nested(rng):
    room, tutor = np.arange(ROWS) // 12, rng.integers(50, size=ROWS)
    (x, level), skill, school = _grouped(rng, room), rng.normal(size=50)[tutor], rng.normal(size=25)[room // 4]
    t = rng.binomial(1, expit(0.5 * (level + skill + school) + 0.4 * x[:, 0]))
    y = rng.normal(0.5 * t + level + skill + school + x[:, 0])
    weight = rng.uniform(0.5, 2, ROWS)
    data = table(x, t, y, xroom=labels(room), xschool=labels(room // 4), xtutor=labels(tutor), w=weight)
    return Case(data, 0.5, fixed_effects(data, "xroom", "xtutor", weights="w"), {"weights": "w"})


def events_in_groups(rng):
    site = np.arange(ROWS) // 10
    x, level = _grouped(rng, site)
    t, index = rng.binomial(1, expit(0.7 * level + 0.4 * x[:, 0])), level + 0.5 * x[:, 0] - 1
    data = table(x, t, rng.binomial(1, expit(index + 0.6 * t)), xsite=labels(site))
    nodes, mass = np.polynomial.hermite_e.hermegauss(40)
    index = np.hypot(1.25, 0.5) * nodes - 1
    return Case(data, np.average(expit(index + 0.6) - expit(index), weights=mass), fixed_effects(data, "xsite"))


def effects_vary_by_group(rng):
    """Fixed effects weigh each group by the variance of its treatment, and so miss the average."""
    site = np.arange(ROWS) // 20
    x, level = _grouped(rng, site)
    t = rng.binomial(1, expit(0.7 * level - 1))
    data = table(x, t, rng.normal(t * (1 + 1.5 * level) + level + x[:, 0]), xsite=labels(site))
    return Case(data, 1.0, fixed_effects(data, "xsite"))


def _blanked(rng, chance, *, dose=False, modifier=0.0, measured=True, bend=False):
    x = rng.normal(size=(ROWS, 3)) @ np.linalg.cholesky(0.7 * np.eye(3) + 0.3).T
    main = 1.5 * (np.abs(x[:, 0]) - np.sqrt(2 / np.pi)) if bend else x[:, 0]
    absent = rng.random(ROWS) < 0.3 * (not measured)
    index = 0.8 * main * ~absent + 0.3 * x[:, 1]
    t = rng.normal(index) if dose else rng.binomial(1, expit(index))
    y = rng.normal(t * (0.5 + modifier * x[:, 1]) + main + 0.5 * x[:, 1] + 0.5 * x[:, 2])
    x[absent | (rng.random(ROWS) < chance(x, t, y)), 0] = np.nan
    return Case(table(x, t, y), 0.5, regression(t, y, x))


def blank_by_value_and_arm(rng):
    return _blanked(rng, lambda x, t, y: expit(x[:, 0] + 0.8 * t - 1.5))


def blank_by_modifier(rng):
    return _blanked(rng, lambda x, t, y: expit(1.5 * x[:, 1] - 1.2), modifier=0.7)


def never_measured(rng):
    return _blanked(rng, lambda x, t, y: 0, measured=False)


def blank_nonlinear_with_a_dose(rng):
    return _blanked(rng, lambda x, t, y: 0.3, dose=True, bend=True)


def blank_by_outcome(rng):
    """Beyond the estimator's assumption."""
    return _blanked(rng, lambda x, t, y: expit(0.5 * y - 1.1))


def blank_everywhere(rng):
    x, kind = rng.normal(size=(ROWS, 6)) @ np.linalg.cholesky(0.7 * np.eye(6) + 0.3).T, rng.integers(4, size=ROWS)
    level = np.array([-1, 0.5, -0.5, 1])[kind]
    t = rng.binomial(1, expit(0.2 * x.sum(1) + 0.5 * level))
    y = rng.normal(0.5 * t + 0.4 * x.sum(1) + level)
    x[rng.random(x.shape) < 0.15], known = np.nan, rng.random(ROWS) > 0.15
    dummies = np.where(known[:, None], np.eye(4)[kind, 1:], np.nan)
    return Case(table(x, t, y, xkind=np.where(known, labels(kind), None)), 0.5, regression(t, y, x, dummies))


def harmless_blanks(rng):
    """The expert knows that the blank columns do not confound, and leaves them out."""
    x = rng.normal(size=(ROWS, 5))
    t = rng.binomial(1, expit(0.6 * x[:, 0]))
    y = rng.normal(0.5 * t + x[:, 0] + 0.5 * x[:, 1])
    x[:, 1:][rng.random((ROWS, 4)) < 0.4] = np.nan
    return Case(table(x, t, y), 0.5, regression(t, y, x[:, 0]))


def weekday_season_and_hour(rng):
    x, when = rng.normal(size=(ROWS, 2)), pd.Timestamp("2021") + pd.to_timedelta(rng.integers(26_000, size=ROWS), "h")
    cycles = np.c_[
        when.day_of_week >= 5, np.cos(2 * np.pi * when.day_of_year / 365), (when.hour >= 9) & (when.hour < 18)
    ]
    t = rng.binomial(1, expit(cycles @ [1, 0.5, -0.8] + 0.4 * x[:, 0]))
    y = rng.normal(0.5 * t + cycles @ [1.5, 1, -1] + x[:, 0])
    return Case(table(x, t, y, xwhen=when), 0.5, regression(t, y, x, cycles))


def telling_words(rng):
    """Three words of a note are the confounder."""
    x, told = rng.normal(size=(ROWS, 2)), rng.random((ROWS, 3)) < [0.3, 0.2, 0.1]
    common = 1 / np.arange(5, 805)
    filler = np.char.add("word", rng.choice(800, (ROWS, 15), p=common / common.sum()).astype(str))
    notes = [
        " ".join([*some, *np.array(["frail", "smoker", "sepsis"])[own]]) for some, own in zip(filler, told, strict=True)
    ]
    t = rng.binomial(1, expit(told @ [1, 1, 1.5] + 0.4 * x[:, 0] - 0.7))
    y = rng.normal(0.5 * t + told @ [1.5, 1.5, 2] + x[:, 0])
    return Case(table(x, t, y, xnote=notes), 0.5, regression(t, y, x, told))


def wild_outcomes(rng):
    x = rng.normal(size=(ROWS, 3))
    t, curved = rng.binomial(1, expit(0.6 * x[:, 0] + np.abs(x[:, 1]) - 0.8)), 2 * np.abs(x[:, 1])
    y = rng.normal(0.5 * t + x[:, 0] + curved) + (rng.random(ROWS) < 0.005) * rng.normal(0, 40, ROWS)
    return Case(table(x, t, y), 0.5, regression(t, y, x, curved))


# Whether the expert's model is the true one.
RIGHT = {
    **dict.fromkeys([small_groups, undeclared_uneven_groups, cluster_as_covariate, stores_by_weeks], True),
    **dict.fromkeys([crossed_and_nested], True),
    **dict.fromkeys([events_in_groups, nonlinear_pairs, effects_vary_by_group], False),
    **dict.fromkeys([blank_by_value_and_arm, never_measured, blank_everywhere, harmless_blanks], True),
    **dict.fromkeys([blank_by_modifier, blank_nonlinear_with_a_dose], False),
    **dict.fromkeys([weekday_season_and_hour, telling_words, wild_outcomes], True),
}
DESIGNS = {design.__name__: design for design in [*RIGHT, blank_by_outcome]}
