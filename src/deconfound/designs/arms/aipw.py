"""Augmented inverse probability weighting (AIPW): held-out predictions m_a and Riesz weights r_a become `Scores`, and

    mean_a = average of m_a over the population  +  average of r_a (y - m_a).

See Robins, Rotnitzky and Zhao, "Estimation of Regression Coefficients When Some Regressors Are Not Always Observed".
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from deconfound.designs.arms.weights import Weights
from deconfound.fit import BALANCING
from deconfound.inference.effects import WITHOUT_EVENTS, Means, unseen_risk
from deconfound.inference.estimates import Estimates, effective_size
from deconfound.inference.groups import FixedEffects, response_by_arm
from deconfound.inference.peers import short_of_peers
from deconfound.inference.projection import Projection
from deconfound.inference.sampling import square_root
from deconfound.inference.scores import ArmScores
from deconfound.nuisance.shared_bias import SHARED_BIAS, SharedBias
from deconfound.study.rows import Rows

EXTRAPOLATION = "extrapolation"  # the allowance's name
# How far an extrapolated effect is typically off, in standard deviations of the rows' effects: a judgement. It does not
# shrink with the rows as the sampling error does, so it decides only in large studies.
EXTRAPOLATION_BIAS = 0.1
MOST_OF_ROOM = 0.5  # of a risk's way to 0 or 1, which a linear correction could otherwise pass


@dataclass(frozen=True)
class AIPW:
    """One outcome's estimate."""

    weights: Weights
    scores: ArmScores
    arms: Estimates  # their means, with the rows' influence
    projection: Projection  # which gave them, and can do so for another outcome
    bias: SharedBias | None = None
    second_order: np.ndarray | float = 0.0  # what was taken for it from each arm's mean, though not in the projection

    def less(self, bias: SharedBias) -> "AIPW":
        """Corrected for a bias of the contrasts, and allowing for the rest of it. Subgroups and the like follow."""
        correction = self._by_arm(bias.correction)
        if self.scores.binary:
            room = np.where(correction > 0, self.arms.values, 1 - self.arms.values).clip(0)
            correction *= min(MOST_OF_ROOM * (room / (np.abs(correction) + 1e-100)).min(), 1)
        moves = np.array([self._by_arm(move) for move in bias.allowance])
        biases = self.scores.biases | {SHARED_BIAS: moves[:, None]}
        scores = replace(self.scores, predicted=self.scores.predicted - correction, biases=biases)
        arms = replace(self.arms, values=self.arms.values - correction).allowing({SHARED_BIAS: moves})
        return replace(self, scores=scores, arms=arms, bias=bias, second_order=correction)

    def _by_arm(self, of_contrasts: np.ndarray) -> np.ndarray:
        """The mean of what was observed has no bias, so the arms share that of their contrasts."""
        move = np.insert(of_contrasts, self.scores.control, 0)
        return move - move @ np.average(self.weights.received, 0, self.weights.rows.weight)

    @property
    def outcomes(self) -> np.ndarray:
        """(row, arm): the corrected predictions, whose means over the population are the estimates."""
        return self.projection.fitted.deviation + self.arms.values

    @property
    def contrasts(self) -> Estimates:
        identity = np.eye(len(self.arms))
        return self.arms.contrast(identity[self.scores.treated] - identity[self.scores.control])

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """For `Result.scores`: the weights, the predictions and the propensity as it was used."""
        weights = self.weights
        propensity = np.maximum(weights.propensity, weights.floor) if weights.estimand == "ate" else weights.propensity
        return {BALANCING: weights.balancing, "outcome": self.projection.scores.predicted, "propensity": propensity}

    def means(self) -> Means:
        sizes = effective_sizes(self.weights) if self.scores.binary else None
        return Means.of(self.arms, control=self.scores.control, binary=self.scores.binary, sizes=sizes)


def effective_sizes(weights: Weights) -> np.ndarray:
    return np.array([effective_size((weights.rows.weight * weights.balancing)[own]) for own in weights.received.T])


def targeted(weights: Weights, risks: np.ndarray) -> np.ndarray:
    """Shift each arm's log-odds until its correction is zero, so that its mean lies within 0 and 1.

    This is the targeting step of van der Laan and Rubin, "Targeted Maximum Likelihood Learning".
    """
    rows = weights.rows
    arm = rows.t.astype(int)
    weight = rows.weight * weights.balancing
    log_odds = logit(risks.astype(float).clip(1e-6, 1 - 1e-6))
    own = weights.own(log_odds)
    events = np.bincount(arm, weight * np.nan_to_num(rows.y))
    shift = np.zeros(len(events))
    for _ in range(25):
        risk = expit(own + shift[arm])
        slope = np.bincount(arm, weight * risk * (1 - risk)) + 1e-12
        step = ((events - np.bincount(arm, weight * risk)) / slope).clip(-1, 1)
        shift += step
        if np.abs(step).max() < 1e-9:
            break
    return expit(log_odds + shift)


def aipw(
    weights: Weights,
    predicted: np.ndarray,
    *,
    binary: bool = False,
    inflation: float = 1.0,
    learners: np.ndarray | None = None,
) -> AIPW:
    """From the (row, arm) held-out predictions, in the outcome's units.

    `learners` is (learner, row, arm): each one's deviation from `predicted`, times the root of its stacking weight.
    Without them the propensity is taken to be right, as in an experiment, and only missing outcomes can bias.
    """
    rows = weights.rows
    predicted = targeted(weights, predicted) if binary else predicted
    residual = np.nan_to_num(rows.y - weights.own(predicted))
    scores = ArmScores(
        rows=rows,
        control=weights.control,
        binary=binary,
        population=weights.population,
        predicted=predicted,
        riesz=weights.instruments(),
        residual=residual,
        received=weights.received,
        response=weights.response,
        propensity=weights.propensity,
        bounded=weights.bounded,
        inflation=inflation,
    )
    if rows.groups is not None:
        scores = _for_groups_that_lack_an_arm(scores, experiment=learners is None)
    if learners is not None:
        deviations = {"learners": learners} | scores.deviations
        scores = replace(scores, deviations=deviations, biases={EXTRAPOLATION: _extrapolation(weights, predicted)})
    projection = Projection.overall(scores)
    arms = projection.arms()
    if binary:
        arms = arms.allowing({WITHOUT_EVENTS: _without_events(weights, arms.values)})
    return AIPW(weights, _within_groups(weights, scores, projection), arms, projection)


def _within_groups(weights: Weights, scores: ArmScores, projection: Projection) -> ArmScores:
    """With the groups' effects among the predictions, and the weights that the residuals have in the end."""
    rows = scores.rows
    group_effects = projection.fitted.group_effects
    residual = (scores.residual - group_effects) * rows.observed
    riesz = np.stack([projection.riesz(arm[:, None]) for arm in np.eye(len(projection.coef))], 1)
    riesz *= (rows.weight @ scores.population / rows.weight)[:, None]
    return replace(
        scores,
        predicted=scores.predicted + group_effects[:, None],
        riesz=riesz,
        residual=residual,
        orthogonal_square=weights.orthogonal_square(riesz),
    )


def _extrapolation(weights: Weights, predicted: np.ndarray) -> np.ndarray:
    """(move, row, arm): how far each arm's predictions may be off where it has no peers. All learners miss alike."""
    rows = weights.rows
    others = (predicted.sum(1, keepdims=True) - predicted) / (predicted.shape[1] - 1)
    spread = np.sqrt([np.cov(effect, aweights=rows.weight, ddof=0) for effect in (predicted - others).T])
    lacking = short_of_peers(rows, weights.propensity, weights.estimand, weights.control) > 0
    return (np.eye(len(spread))[:, None] * lacking * EXTRAPOLATION_BIAS * spread).astype(np.float32)


def _group_means(rows: Rows, columns: list[np.ndarray]) -> list[np.ndarray]:
    """Of each column, about their mean; but for those that are alike in all groups."""
    means = map(FixedEffects(rows.groups, rows.weight).fitted, columns)
    return [each - each.mean() for each in means if np.ptp(each) > 1e-6]


def _slopes(scores: ArmScores, arm: int, shares: list[np.ndarray]) -> Estimates:
    """Of the arm's residual effect in these values of the rows' groups."""
    residuals_alone = replace(scores, predicted=np.zeros(scores.predicted.shape))
    basis = np.column_stack([np.ones(len(scores.residual)), *shares])
    return Projection(residuals_alone, basis).contrast(arm, np.eye(len(shares) + 1)[1:])


def _for_groups_that_lack_an_arm(scores: ArmScores, *, experiment: bool) -> ArmScores:
    """Their effect is extrapolated, and they are the extremes of a group's shares in the arm and with an outcome.

    So each arm's prediction may move by the residual effect's trend with either share, unless chance set the arms. The
    slope's root mean square is taken, and what the other groups cannot correct of that move remains.

    Where response differs by group and arm, the trend with a group's surplus of outcomes in each arm is no mere
    possibility. It is added to the predictions, as in a pattern-mixture model, and allowed for as well.
    """
    rows = scores.rows
    received = scores.received.astype(float)
    surplus = received * (rows.observed[:, None] - rows.observed @ received / received.sum(0))
    selective = response_by_arm(rows, rows.observed).any()
    trends = np.zeros(scores.predicted.shape)
    moves = []
    for arm in scores.treated:
        own = np.eye(len(scores.treated) + 1)[arm]
        for share in () if experiment else _group_means(rows, [received[:, arm], rows.observed.astype(float)]):
            [slope] = _slopes(scores, arm, [share])
            moves.append(np.outer(np.hypot(slope.value, slope.std_error) * share, own))
        if selective and (shares := _group_means(rows, [surplus[:, arm], surplus[:, scores.control]])):
            slopes = _slopes(scores, arm, shares)
            trends[:, arm] = slopes.values @ shares
            moves += [np.outer(each @ shares, own) for each in (slopes.values, *square_root(slopes.covariance))]
    return replace(
        scores,
        predicted=scores.predicted + trends,
        residual=scores.residual - (trends * received).sum(1) * rows.observed,
        deviations={"groups that lack an arm": np.array(moves, np.float32)} if moves else {},
    )


def _without_events(weights: Weights, risks: np.ndarray) -> np.ndarray:
    """(move, arm)"""
    return np.diag([unseen_risk(risk, size) for risk, size in zip(risks, effective_sizes(weights), strict=True)])
