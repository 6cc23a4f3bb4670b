"""Abadie and Imbens's sampling error, from "Large Sample Properties of Matching Estimators for Average Treatment
Effects", as terms for `Estimates`.

With w a row's weight in the population, K and K' its uses as a match, and s² the variance of its noise,

    V = [ sum of w² (Y_i(1) - Y_i(0) - effect)²  +  sum of (K² - K' + 2 w K) s² ] / (sum of w)².

The first sum treats the pairs as independent. The second adds the noise that is repeated when a match is used again.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deconfound.designs.matching.matched import Matched
from deconfound.designs.matching.neighbours import Links, nearest
from deconfound.designs.matching.sites import Sites
from deconfound.inference.estimates import Estimates
from deconfound.inference.sampling import Sampling

NOISE_NEIGHBOURS = 2  # in a row's own arm, as in Stata's teffects nnmatch


def local_differences(sites: Sites, *columns: np.ndarray) -> list[np.ndarray]:
    """sqrt(J / (J + 1)) (Y_i - the mean of its J nearest rows in its own arm), whose square estimates s²."""
    found = []
    for arm in (0, 1):
        pool = np.flatnonzero(sites.arm == arm)
        points = sites.code[pool]
        found.append(nearest(points, points, sites.size[pool], NOISE_NEIGHBOURS + 1, np.inf).renumbered(pool, pool))
    links = Links.join(found)
    others = np.bincount(links.unit, links.count)[sites.of_row] - 1
    differences = []
    for values in columns:
        total = np.bincount(links.unit, links.count * sites.mean(values)[links.match])[sites.of_row]
        differences.append(np.sqrt(others / (others + 1)) * (values - (total - values) / others))
    return differences


def pooled_noise(matched: Matched) -> float:
    """One s² for all rows: half the mean squared deviation of the single pairs' differences."""
    pairing = matched.pairing
    differences = matched.outcomes[:, 1] - matched.outcomes[:, 0]
    between = matched.population @ (differences - np.average(differences, weights=matched.population)) ** 2
    residual = matched.residual - matched.residual.mean()
    among_matches = pairing.mean_of_matches(residual**2) - pairing.mean_of_matches(residual) ** 2
    return float((between + pairing.size @ np.nan_to_num(among_matches)) / (2 * matched.population.sum()))


@dataclass(frozen=True)
class SamplingError:
    matched: Matched
    noise: np.ndarray  # s²
    correcting: np.ndarray  # what fitting the bias correction adds to each row's weight
    inflation: float = 1.0  # of all the noise's part in V, for covariates that were imputed

    @cached_property
    def _deviations(self) -> np.ndarray:
        """(row, arm): the terms of the first sum, before they are squared."""
        matched = self.matched
        return np.sqrt(matched.target * matched.rows.weight)[:, None] * (matched.outcomes - matched.means)

    @cached_property
    def _repeated(self) -> np.ndarray:
        """(row, arm): the terms of the second sum, and what averaging over a site's tied rows hid from the first."""
        matched = self.matched
        uses, squares = matched.uses(), matched.uses(2)
        factor = np.maximum(uses**2 - squares, 0) + 2 * matched.target * uses
        if matched.pairing.splits:  # a row that is taken from a site counts as a fair draw from it
            factor += squares * (1 - 1 / matched.sites.size[matched.sites.of_row])
        factor += (self.inflation - 1) * (matched.target + uses) ** 2
        imputed = matched.target * matched.rows.weight * matched.spread_in_site
        return np.where(matched.received, (factor * self.noise)[:, None], imputed[:, None])

    @property
    def _of_correction(self) -> np.ndarray:
        """By arm: the sum of ((b + c)² - b²) s², where the correction adds c to the weights b."""
        weight = self.matched.balancing * self.matched.rows.weight
        return np.bincount(self.matched.arm, self.correcting * (self.correcting + 2 * weight) * self.noise, 2).clip(0)

    @cached_property
    def _taking_part(self) -> np.ndarray:
        return self.matched.balancing > 0

    @cached_property
    def _sizes(self) -> np.ndarray:
        """The root of each row's whole part in the effect's variance."""
        return np.sqrt(np.diff(self._deviations)[:, 0] ** 2 + self._repeated.sum(1))

    def arms(self) -> Estimates:
        """The arms' means. Every term of V is an independent unit, but for the degrees of freedom a row is one."""
        variances = np.vstack([self._repeated, self._of_correction])
        noises = [np.outer(np.sqrt(column), unit) for column, unit in zip(variances.T, np.eye(2), strict=True)]
        terms = np.vstack([self._deviations, *noises]) / self.matched.target.sum()
        arms = Estimates.of(self.matched.means, terms, Sampling()).without_rows()
        df = Sampling().degrees_of_freedom(self._sizes[self._taking_part, None])
        return replace(arms, error=replace(arms.error.summed, df=np.repeat(df, 2)))

    def influence(self, local: np.ndarray) -> np.ndarray:
        """Each row's part in the error of arm 1's mean less arm 0's. They sum to 0, and their squares to V.

        Matching has no influence function with that variance. So a row gets the size of its own terms of V, and the
        sign of its term in the linear form of Otsu and Rai, "Bootstrap Inference of Matching Estimators for Average
        Treatment Effects". Its `local` difference stands for its noise there.
        """
        matched = self.matched
        linear = np.diff(self._deviations)[:, 0] + np.where(matched.arm == 1, 1, -1) * matched.uses() * local
        influence = np.where(linear < 0, -self._sizes, self._sizes)
        influence -= influence.sum() * self._sizes**2 / (self._sizes @ self._sizes + 1e-300)
        return influence * self.arms().contrast([-1, 1]).std_errors[0] / (np.linalg.norm(influence) + 1e-300)
