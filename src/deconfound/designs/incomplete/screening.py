"""Which columns' blank cells hide confounding, as the fitted models tell from the rows where they are filled in.

A column that is blank in a share f of n rows, and explains R_y² of the outcome's residual variance and R_t² of the
treatment's, can bias the estimate by at most f R_y R_t sqrt(n) standard errors. That is the omitted variable's bound.
A column that bears on who has an outcome confounds in the same way, even in an experiment.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling
from deconfound.nuisance.fitting import FEWEST_MISSING
from deconfound.nuisance.swaps import Probe
from deconfound.study.encoding import Covariate

MOST_PROBED = 60  # columns, the most relevant first: each costs one prediction on some thousand rows
BY_CHANCE = 0.05  # the level at which a column is taken to bear on a model
RESPONSE_LEVEL = 0.01  # the same for who has an outcome, which is tested on the rows themselves
NEGLIGIBLE = 0.2  # a bias of this many standard errors takes a 95% interval's coverage to 94.5%
TOGETHER = 1.0  # standard errors that chance alone seldom gives the sum of the other columns' biases


@dataclass(frozen=True)
class _Hidden:
    """What one column's blanks could hide, in standard errors of the estimate."""

    covariate: Covariate
    bias: np.ndarray  # by arm, had the cells gone blank by chance
    bound: float  # for any subgroup or dose too, where the biases of the whole may cancel
    telling: bool  # does it do more than chance would in both models?
    selecting: bool  # does it bias an arm's mean through who has an outcome?


def with_blanks(covariates: list[Covariate]) -> list[Covariate]:
    """Those with both values and blanks. A group's blank is a level of its own."""
    kinds = [{feature.kind for feature in each.features} for each in covariates]
    return [c for c, own in zip(covariates, kinds, strict=True) if not c.grouping and own > {"missing"}]


def _selects(probe: Probe, filled: np.ndarray, change: np.ndarray, share: float) -> bool:
    """An arm's mean errs by  f cov(the column's part of the outcome, having an outcome) / P(having one).

    `change` is (row, arm): what the swap did to the `filled` rows' predictions, in units of root two times the noise.
    """
    everyone = probe.study.rows
    if np.sum(~everyone.observed) < FEWEST_MISSING:
        return False
    rows = everyone.only(probe.index[filled])
    in_arm = probe.study.outline.treatment.indicators(rows.t) if change.shape[1] > 1 else np.ones(change.shape)
    sizes = in_arm.sum(0).clip(1)
    rates = rows.observed @ in_arm / sizes
    terms = np.sqrt(2) * change * (rows.observed[:, None] - rates) * in_arm / sizes
    covariances = Estimates.of(terms.sum(0), terms - terms.sum(0) * in_arm / sizes, Sampling())
    biases = share * covariances.values / everyone.observed.mean() * np.sqrt(everyone.observed.sum() / len(sizes))
    return bool(np.abs(biases).max() > NEGLIGIBLE and covariances.p_all_zero() < RESPONSE_LEVEL)


def _hidden(probe: Probe, covariates: list[Covariate]) -> list[_Hidden]:
    encoding = probe.study.matrix.encoding
    count = len(probe.study.rows.t)
    found = []
    for covariate, filled, before, after in probe.swapped(covariates, MOST_PROBED, alike_in_treatment=False):
        # Two rows' values differ by twice the column's variance.
        outcome = (before[0] - after[0]) / np.sqrt(2 * probe.outcome_noise)
        treatment = (before[1] - after[1]) / np.sqrt(2 * probe.treatment_noise)
        explained = np.array([np.mean(change**2, 0).max() for change in (outcome, treatment)])
        [mark] = encoding.columns(covariate.name, "missing")
        share = encoding.features[mark].centre
        terms = len(encoding.columns(covariate.name)) - 1
        found.append(
            _Hidden(
                covariate,
                bias=share * np.sqrt(count) * np.mean(outcome * treatment, 0),
                bound=float(share * np.sqrt(count * explained.prod())),
                telling=bool(explained.min() * (1 - share) * count > chdtri(terms, BY_CHANCE)),
                selecting=_selects(probe, filled, outcome, share),
            )
        )
    return found


def confounding(probe: Probe, covariates: list[Covariate]) -> list[Covariate]:
    """Those of `covariates` that matter alone; and the faint ones too, if they matter together."""
    hidden = _hidden(probe, covariates)
    alone = [each.selecting or (each.telling and each.bound > NEGLIGIBLE) for each in hidden]
    faint = [each.bias for each, counted in zip(hidden, alone, strict=True) if not counted]
    allowed = NEGLIGIBLE if any(alone) else TOGETHER  # a false alarm costs little once a second analysis is due
    together = len(faint) > 1 and np.abs(np.sum(faint, 0)).max() > allowed
    least = NEGLIGIBLE / max(len(faint), 1) if together else np.inf
    names = {each.covariate.name for each, counted in zip(hidden, alone, strict=True) if counted or each.bound > least}
    return [each for each in covariates if each.name in names]
