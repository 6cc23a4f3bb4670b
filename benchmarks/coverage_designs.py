"""The simulated designs of the coverage study. Each takes a random generator."""

import numpy as np
import pandas as pd
from scipy.special import expit

from deconfound.datasets import Simulation


def table(x, t, y, **others):
    return pd.DataFrame({"t": t, "y": y, **others} | {f"x{j + 1}": column for j, column in enumerate(x.T)})


def _binary(rng, x, log_odds, baseline, ate, varying=0.0, noise=None):
    """`varying` must have mean zero in the population."""
    t, effects = rng.binomial(1, expit(log_odds)), ate + varying + np.zeros(len(x))
    y = baseline + t * effects + (rng.normal(size=len(x)) if noise is None else noise)
    return Simulation(table(x, t, y), effects=effects, ate=ate)


def many_weak(rng):
    x = rng.normal(size=(1200, 100))
    return _binary(rng, x, 0.08 * x.sum(1), 0.12 * x.sum(1), 1.0)


def strong_nonlinear(rng):
    x = rng.normal(size=(1200, 10))
    a, b, c = np.sin(2 * x[:, 0]), np.abs(x[:, 1]) - 0.8, np.tanh(x[:, 2] * x[:, 3])
    return _binary(rng, x, 0.8 * a + b + 0.8 * c, 2 * a + 2 * b + 2 * c, 1.0, 0.5 * x[:, 0])


def rare_treatment(rng):
    x = rng.normal(size=(1500, 10))  # about 5% are treated
    baseline = x[:, 0] + x[:, 1] + 0.5 * x[:, 2] ** 2
    return _binary(rng, x, 0.5 * x[:, 0] + 0.4 * x[:, 1] - 3.1, baseline, 1.0, 0.3 * x[:, 0])


def poor_overlap(rng):
    x = rng.normal(size=(1200, 10))  # a quarter of the propensities lie beyond 0.05 and 0.95
    baseline = x[:, 0] + np.sin(x[:, 1]) + 0.3 * x[:, 0] ** 2
    return _binary(rng, x, 2.2 * x[:, 0] + 1.2 * x[:, 1] - 0.5, baseline, 1.0, 0.4 * x[:, 0])


def heavy_tails_no_effect(rng):
    x = rng.normal(size=(1200, 10))
    noise = rng.standard_t(2.5, len(x)) * np.exp(0.3 * x[:, 0])
    return _binary(rng, x, 0.6 * x[:, 0] - 0.5 * x[:, 1], np.exp(0.7 * x[:, 0]) - x[:, 1], 0.0, noise=noise)


def small_and_wide(rng):
    x = rng.normal(size=(300, 310))
    index = x @ (1 / np.arange(1, 311) ** 1.5)
    return _binary(rng, x, 0.8 * index, 1.5 * index, 1.0)


def linear_dose(rng):
    x = rng.normal(size=(1200, 10))
    t = rng.normal(0.5 * x[:, 0] + 0.4 * np.sin(2 * x[:, 1]))
    y = rng.normal(0.5 * t + x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * x[:, 2])
    return Simulation(table(x, t, y), curve=lambda d: 0.5 * d)


def curved_dose(rng):
    x = rng.normal(size=(1200, 10))
    t = rng.normal(0.6 * x[:, 0] + 0.3 * x[:, 1] ** 2 - 0.3)
    y = rng.normal(np.sin(1.5 * t) + 0.4 * t * x[:, 0] + x[:, 0] + 0.5 * (x[:, 1] ** 2 - 1))
    return Simulation(table(x, t, y), curve=lambda d: np.sin(1.5 * d))


def skewed_dose(rng):
    x = rng.normal(size=(1200, 10))
    t = rng.lognormal(0.4 * x[:, 0] - 0.3 * x[:, 1], 0.8)
    y = rng.normal(2 * np.log1p(t) * (1 + 0.2 * x[:, 2]) + x[:, 0] - np.tanh(x[:, 1]))
    return Simulation(table(x, t, y), curve=lambda d: 2 * np.log1p(d))


# Study designs return the table, the options that declare the design, the true values of the first
# rows of `effects`, and the options of a careless analysis that should fail.


def clusters(rng):
    site = np.repeat(np.arange(30), 40)
    x = rng.normal(size=(1200, 5))
    x[:, 0] = rng.normal(size=30)[site]
    t = (rng.random(30)[site] < expit(0.5 * x[:, 0])).astype(int)  # whole sites are treated
    y = rng.normal(t + x[:, 0] + np.sin(x[:, 1]) + rng.normal(0, 0.7, 30)[site])
    return table(x, t, y, site=site), {"cluster": "site"}, [1.0], {}


def weights(rng):
    x = rng.normal(size=(2400, 5))
    chance = 0.15 + 0.7 * expit(2 * x[:, 2])  # of being sampled, greater where the effect is
    t = rng.binomial(1, expit(0.6 * x[:, 0] - 0.5 * x[:, 1]))
    y = rng.normal(x[:, 0] - np.sin(x[:, 1]) + t * (1 + x[:, 2]))
    return table(x, t, y, w=1 / chance)[rng.random(2400) < chance], {"weights": "w"}, [1.0], {}


def three_arms(rng):
    x = rng.normal(size=(1200, 5))
    arm = (np.c_[0 * x[:, 0], 0.6 * x[:, 0], -0.6 * x[:, 1]] + rng.gumbel(size=(1200, 3))).argmax(1)
    y = rng.normal(x[:, 0] - np.sin(x[:, 1]) + (arm == 1) * (1 + 0.5 * x[:, 2]) - 0.5 * (arm == 2))
    return table(x, np.array(["a", "b", "c"])[arm], y), {"control": "a"}, [1.0, -0.5], None


def rare_outcome(rng):
    x = rng.normal(size=(2000, 5))  # about 4% have the event
    t = rng.binomial(1, expit(0.6 * x[:, 0] - 0.5 * x[:, 1]))
    y = rng.binomial(1, expit(-3.8 + 0.6 * x[:, 0] - 0.4 * x[:, 1] + 0.6 * t))
    nodes, mass = np.polynomial.hermite_e.hermegauss(40)
    low, high = (np.average(expit(-3.8 + np.hypot(0.6, 0.4) * nodes + b), weights=mass) for b in (0, 0.6))
    return table(x, t, y), {}, [high - low, high / low, high / (1 - high) / (low / (1 - low))], None


def missing_outcomes(rng):
    x = rng.normal(size=(1200, 5))
    t = rng.binomial(1, expit(0.6 * x[:, 0] - 0.5 * x[:, 1]))
    y = rng.normal(x[:, 0] - np.sin(x[:, 1]) + t * (1 + x[:, 2]))
    y[rng.random(1200) > expit(1 + x[:, 2] - 0.5 * t)] = np.nan
    return table(x, t, y), {}, [1.0], {"missing_outcome": "drop"}


# Checks return a simulation, and the (cf_y, cf_d) of any confounder that it hides.


def strong_heterogeneity(rng):
    x = rng.normal(size=(1200, 10))
    return _binary(rng, x, 0.6 * x[:, 0] - 0.5 * x[:, 1], x[:, 0] - np.sin(x[:, 1]), 1.0, x[:, 2]), None


def hidden_confounder(rng):
    x, hidden = rng.normal(size=(1200, 10)), rng.normal(size=1200)
    study = _binary(rng, x, 0.5 * x[:, 0] + 0.6 * hidden, x[:, 0] + 0.5 * hidden, 1.0)
    chance = expit(0.5 * rng.normal(size=(2000, 1)) + 0.6 * rng.normal(size=(1, 2000)))
    long, short = (np.mean(1 / (p * (1 - p))) for p in (chance, chance.mean(1)))
    return study, (0.25 / 1.25, 1 - short / long)


def _by_name(*designs):
    return {design.__name__: design for design in designs}


BINARY = _by_name(heavy_tails_no_effect, many_weak, strong_nonlinear, rare_treatment, poor_overlap, small_and_wide)
DOSE = _by_name(linear_dose, curved_dose, skewed_dose)
STUDIES = _by_name(clusters, weights, three_arms, rare_outcome, missing_outcomes)
CHECKS = _by_name(strong_heterogeneity, hidden_confounder)
