"""The matching estimator of Abadie and Imbens, "Bias-Corrected Matching Estimators for Average Treatment Effects".

A row keeps its own outcome. In the other arm it gets the mean over its matches j, corrected by a trend m:

    Y_i(a) = m_a(X_i) + mean of (Y_j - m_a(X_j)).

An arm's mean is the weighted mean of Y_i(a) over the rows that found a match.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deconfound.designs.matching.sites import Pairing, Sites
from deconfound.study.rows import Rows


@dataclass(frozen=True)
class Matched:
    """A matched study. The rows of one site share its part in it equally."""

    rows: Rows
    pairing: Pairing
    trend: np.ndarray  # (row, arm): m, which is 0 with no bias correction

    @property
    def sites(self) -> Sites:
        return self.pairing.sites

    @cached_property
    def arm(self) -> np.ndarray:
        return self.rows.t.astype(int)

    @cached_property
    def received(self) -> np.ndarray:
        """(row, arm)."""
        return np.eye(2, dtype=bool)[self.arm]

    @cached_property
    def residual(self) -> np.ndarray:
        return self.rows.y - self.trend[self.received]

    @cached_property
    def _matched_in_team(self) -> np.ndarray:
        return self.pairing.size * (self.pairing.found > 0)

    @cached_property
    def _matched_in_site(self) -> np.ndarray:
        return np.bincount(self.pairing.site, self._matched_in_team, len(self.sites.size))

    def _site_mean(self, by_team: np.ndarray) -> np.ndarray:
        """Over each site's matched rows."""
        total = np.bincount(self.pairing.site, self._matched_in_team * by_team, len(self.sites.size))
        return total / self._matched_in_site.clip(1)

    @cached_property
    def _borrowed(self) -> np.ndarray:
        """For each team, its matches' mean residual."""
        return np.nan_to_num(self.pairing.mean_of_matches(self.residual))

    @cached_property
    def population(self) -> np.ndarray:
        """The share of each row's site that asked for a match and found one."""
        return (self._matched_in_site / self.sites.size)[self.sites.of_row]

    @cached_property
    def outcomes(self) -> np.ndarray:
        """(row, arm): Y_i(a)."""
        imputed = self.trend + self._site_mean(self._borrowed)[self.sites.of_row, None]
        return np.where(self.received, self.rows.y[:, None], imputed)

    @property
    def spread_in_site(self) -> np.ndarray:
        """The variance of the imputed outcome among a site's rows, which without replacement have different matches."""
        deviation = self._borrowed - self._site_mean(self._borrowed)[self.pairing.site]
        return self._site_mean(deviation**2)[self.sites.of_row]

    def uses(self, power: int = 1) -> np.ndarray:
        """K_i: the sum of a row's weights as a match, each times the weight of the row that it serves.

        With a `power` of 2 it is K'_i, the sum of their squares.
        """
        asking = self.pairing.size * self.sites.mean(self.rows.weight**power)[self.pairing.site]
        return self.pairing.usage(asking, power)[self.sites.of_row]

    @cached_property
    def target(self) -> np.ndarray:
        """Each row's weight in the estimand's population."""
        return self.population * self.rows.weight

    @cached_property
    def balancing(self) -> np.ndarray:
        """Matching as weighting (Lin, Ding and Han, "Estimation Based on Nearest Neighbor Matching: From Density Ratio
        to Average Treatment Effect")."""
        return self.population + self.uses() / self.rows.weight

    @property
    def means(self) -> np.ndarray:
        return np.average(self.outcomes, 0, self.target)
