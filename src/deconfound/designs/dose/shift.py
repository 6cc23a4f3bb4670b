"""The mean outcome if each row's dose moved from T to d(T): a modified treatment policy.

See Díaz and van der Laan, "Population Intervention Causal Effects Based on Stochastic Interventions". With m the
outcome model plus the fit of its residuals, and a the fitted Riesz representer, the score of the change is

    m(d(T), X) - m(T, X) + a(T, X) (y - m(T, X)).
"""

import numpy as np

from deconfound.designs.dose.estimator import propensity_of
from deconfound.designs.dose.local import LocalRegression
from deconfound.designs.dose.regression import blocks_of
from deconfound.designs.dose.traces import Traces, deviations
from deconfound.fit import Fit
from deconfound.inference.dose_basis import DoseBasis
from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling
from deconfound.nuisance.shared_bias import SHARED_BIAS
from deconfound.study.study import Study


def _rise(basis: DoseBasis, t: np.ndarray, doses: np.ndarray, coef: np.ndarray) -> np.ndarray:
    return basis.evaluate(coef, basis.clip(doses)) - basis.evaluate(coef, basis.clip(t))


def shifted_means(study: Study, fit: Fit, doses: np.ndarray, n_jobs: int | None) -> Estimates:
    """The mean outcome as it is, and at a new dose for each row. Of very many rows, the traced ones stand for all."""
    nuisance = fit.nuisance
    assert nuisance
    curve = fit.answer.record["curve"]
    rows = study.rows
    fitted = fit.predictions.fitted[0]
    traces: Traces = fit.predictions.about_the_mean(rows.t)
    basis, traced = traces.basis, traces.traced
    propensity = propensity_of(study, nuisance, basis).with_precision(study, n_jobs)
    local = LocalRegression(propensity, nuisance.response, traces)
    share, population = propensity.share, traces.population(propensity.share)

    changes = np.zeros(traces.fitted.shape)
    changes[:, traced] = traces.along(basis(doses[traced]) - basis(rows.t[traced]))
    change = changes[0].copy()
    functional = np.zeros(len(local.coef))
    for some in blocks_of(len(doses)):
        moved = local.terms.at(doses[some], some) - local.terms.at(rows.t[some], some)
        change[some] += moved @ local.coef
        functional += population[some] @ moved
    weighted = local.weighted(functional)
    change -= _rise(basis, rows.t, doses, fit.answer.record["second_order"])

    observed = fitted + nuisance.response * np.nan_to_num(rows.y - fitted)
    values = [share @ observed, population @ change]
    noise = local.unshrunk(weighted) * np.sqrt(nuisance.inflation)
    influence = np.c_[share * (observed - values[0]), population * (change - values[1]) + weighted.riesz * noise]
    sampling = Sampling.of(rows)
    level_and_change = Estimates.of(values, sampling.left_out(influence, share), sampling)

    moves = deviations(nuisance.outcome, changes @ population + np.nan_to_num(rows.y - traces.fitted) @ weighted.riesz)
    # The curve's allowance for bias that the learners share is a function of the dose, which each row now moves along.
    biases = curve.coefficients.allowances.get(SHARED_BIAS, ())
    moves[SHARED_BIAS] = np.array([share @ _rise(basis, rows.t, doses, bias) for bias in biases])
    level_and_change = level_and_change.allowing({name: np.outer(each, [0, 1]) for name, each in moves.items()})
    return level_and_change.contrast([[1, 0], [1, 1]])
