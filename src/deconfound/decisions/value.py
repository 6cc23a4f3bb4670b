"""What an assignment of arms is worth, from the doubly robust scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from deconfound.decisions.terms import Terms
from deconfound.inference.effects import effect_row
from deconfound.inference.estimates import Estimates
from deconfound.inference.projection import Projection, indicator_basis
from deconfound.inference.sampling import Sampling, square_root
from deconfound.inference.scores import ArmScores
from deconfound.inference.spanning import spanned
from deconfound.records import saved_as
from deconfound.study.study import Outline, Roster

FEWEST_SEEN = 5  # with fewer rows of an arm in a cell, their residuals do not show its variance
ROWS_PER_STEP = 20  # of the scarcest arm, between two points of a gain curve
NO_ONE, TODAY, RANDOM = "treating no one", "current practice", "a random choice"


class Mixture(NamedTuple):
    """The population's mean of (shares * arms' outcomes).sum(1) + known."""

    shares: np.ndarray  # (row, arm)
    known: np.ndarray | float
    unsettled: np.ndarray  # (row, arm): how the shares differ between the held-out rules and the final one


class Ranking(NamedTuple):
    arm: np.ndarray  # each row's, were it to be treated
    place: np.ndarray  # the share of the rows ahead of it


def _thin_cells(scores: ArmScores, cells: np.ndarray, functionals: np.ndarray) -> np.ndarray:
    """(move, estimate): an arm's mean in a cell with n < `FEWEST_SEEN` of its rows moves by the noise over root n."""
    rows = scores.rows
    seen = np.array([np.bincount(cells, own * rows.observed) for own in scores.received.T])
    noise = np.average(scores.residual**2, weights=rows.weight * rows.observed)
    return (functionals * np.sqrt(noise * (seen < FEWEST_SEEN) / seen.clip(1))).reshape(len(functionals), -1).T


def _unstable_rules(scores: ArmScores, mixtures: list[Mixture]) -> np.ndarray:
    """(move, estimate): each fold helps to shape every other's rule, so their values are correlated.

    That adds at most the variance of the part of a rule that is noise. A rule that thresholds normal noise has a
    variance of 1/4, and differs from the one that has all K folds with the chance arccos(sqrt(1 - 1/K)) / pi.
    """
    assert scores.folds is not None
    rows = scores.rows
    differing = np.arccos(np.sqrt(1 - 1 / (scores.folds[0].max() + 1))) / np.pi
    terms = rows.weight / rows.weight.sum() * scores.residual / np.sqrt(4 * differing)
    influence = np.stack([np.einsum("ra,ra->r", each.unsettled, scores.riesz) * terms for each in mixtures], 1)
    return square_root(Estimates.of(np.zeros(len(mixtures)), influence, Sampling.of(rows)).covariance)


def _means(scores: ArmScores, cells: np.ndarray, mixtures: list[Mixture]) -> Estimates:
    """For shares that are alike within cells."""
    cells = pd.factorize(cells)[0]
    pairs = [(each.shares, each.known + np.zeros(len(cells))) for each in mixtures]
    means, functionals = Projection(scores, indicator_basis(cells)).mixture_means(pairs)
    allowances = {"thin cells": _thin_cells(scores, cells, functionals), "rules": _unstable_rules(scores, mixtures)}
    return means.without_rows().allowing(allowances)


@saved_as("policy trial")
@dataclass(frozen=True)
class Trial:
    """A policy on the study's rows."""

    roster: Roster
    scores: ArmScores
    cost: np.ndarray  # (row, arm)
    allowed: np.ndarray  # (row, arm)
    final: np.ndarray  # each row's arm
    held_out: np.ndarray  # and its arm under the rule that was learned without its fold
    alternative: ArmScores | None = None  # of the other analysis of blank confounders

    def _spanning(self, table: Callable[[ArmScores], pd.DataFrame]) -> pd.DataFrame:
        return table(self.scores) if self.alternative is None else spanned(table(self.scores), table(self.alternative))

    def value(self, arms: np.ndarray | None, outline: Outline, terms: Terms) -> pd.DataFrame:
        """An assignment against each alternative, and its own mean, all net of costs. None stands for the policy's."""
        return self._spanning(partial(self._value, arms, outline, terms))

    def _value(self, arms: np.ndarray | None, outline: Outline, terms: Terms, scores: ArmScores) -> pd.DataFrame:
        levels, weight = outline.treatment.levels, scores.rows.weight
        only = np.eye(len(levels))
        charge = -terms.sign * self.cost
        policy = only[self.held_out]
        unsettled = policy - only[self.final]
        own, moved = (policy, unsettled) if arms is None else (only[arms], np.zeros(charge.shape))

        against = {NO_ONE: Mixture(own - only[terms.control], 0, moved)}
        for arm in outline.treatment.order[1:]:
            everyone = f"treating everyone with {levels[arm]}" if len(levels) > 2 else "treating everyone"
            against[everyone] = Mixture(own - only[arm], 0, moved)
        today = (scores.received * (scores.predicted + charge)).sum(1) + scores.response * scores.residual
        against[TODAY] = Mixture(own, -today, moved)
        if terms.limited:  # a random choice's shares are the rule's own, and so vary along with them
            gap = own - np.average(own, 0, weight).round(12)
            against[RANDOM] = Mixture(gap, -gap @ np.average(scores.predicted + charge, 0, weight), moved)
        if arms is not None:
            against["the policy"] = Mixture(own - policy, 0, -unsettled)

        mixtures = [*against.values(), Mixture(own, 0, moved)]
        net = [each._replace(known=each.known + (each.shares * charge).sum(1)) for each in mixtures]
        *differences, mean = _means(scores, self.held_out if arms is None else arms * len(levels) + self.held_out, net)
        name, level = "policy" if arms is None else "rule", outline.spec.level
        lines = [
            effect_row(f"{name} vs {other}", each, level) for other, each in zip(against, differences, strict=True)
        ]
        return pd.DataFrame([*lines, effect_row(f"mean: {name}", mean, level) | {"p_value": np.nan}])

    def gain_curve(self, held_out: Ranking, final: Ranking, terms: Terms, level: float) -> pd.DataFrame:
        """`held_out` ranks each row within its fold; `final`, by the policy."""
        scarcest = (self.scores.received.T @ self.scores.rows.observed.astype(float)).min()
        steps = next((count for count in (20, 10, 5) if scarcest >= count * ROWS_PER_STEP), 2)
        table = self._spanning(partial(self._gains, held_out, final, terms, level, steps))
        shares = np.linspace(0, 1, steps + 1)
        reach = np.average(held_out.arm != terms.control, weights=self.scores.rows.weight)
        table.insert(0, "share", shares.round(2))
        return table.assign(slope=np.gradient(table["estimate"], shares), supported=shares <= reach + 0.5 / steps)

    def _gains(
        self, held_out: Ranking, final: Ranking, terms: Terms, level: float, steps: int, scores: ArmScores
    ) -> pd.DataFrame:
        weight = scores.rows.weight
        only = np.eye(self.cost.shape[1])
        step, final_step = ((each.place * steps).astype(int) for each in (held_out, final))
        moved, final_moved = (terms.sign * (only[each.arm] - only[terms.control]) for each in (held_out, final))
        spent = np.take_along_axis(self.cost, held_out.arm[:, None], 1)[:, 0]
        net = (moved * scores.predicted).sum(1) - spent
        typical = np.bincount(step, weight * net, steps + 1) / (np.bincount(step, weight, steps + 1) + 1e-300)
        mixtures = []
        for k in range(1, steps + 1):
            top = step < k
            shares = moved * top[:, None]
            # The share is fixed, so one more row ahead of the cut pushes out one at the cut.
            pushed_out = typical[k - 1 : k + 1].mean() * (top - np.average(top, weights=weight))
            mixtures.append(
                Mixture(shares, -spent * top - pushed_out, shares - final_moved * (final_step < k)[:, None])
            )
        gains = _means(scores, step * len(only) + held_out.arm, mixtures)
        return pd.DataFrame({name: np.r_[0, values] for name, values in gains.columns(level).items()})
