"""Who is matched with whom. Rows that tie exactly are one site, so time is linear and their order cannot matter."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from deconfound.designs.matching.neighbours import Links, greedy, nearest_within
from deconfound.formulas import one_step
from deconfound.records import saved_as


@saved_as("sites")
@dataclass(frozen=True)
class Sites:
    """Distinct (arm, stratum, code) combinations, in sorted order."""

    arm: np.ndarray
    stratum: np.ndarray
    code: np.ndarray
    size: np.ndarray
    of_row: np.ndarray
    rank: np.ndarray | None = None  # by row: which of a site's rows stands for it first, if not the earliest

    @classmethod
    def of(cls, arm: np.ndarray, stratum: np.ndarray, code: np.ndarray, rank: np.ndarray | None = None) -> Self:
        keys = np.column_stack([arm, stratum, code]).astype(float)
        order = np.lexsort(keys.T[::-1])
        keys = keys[order]
        starts = np.r_[True, (keys[1:] != keys[:-1]).any(1)]
        of_row = np.empty(len(keys), int)
        of_row[order] = starts.cumsum() - 1
        keys = keys[starts]
        return cls(keys[:, 0].astype(int), keys[:, 1].astype(int), keys[:, 2:], np.bincount(of_row), of_row, rank)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_row, values) / self.size

    @cached_property
    def listed(self) -> np.ndarray:
        """The rows, site by site."""
        return np.argsort(self.of_row, kind="stable") if self.rank is None else np.lexsort((self.rank, self.of_row))

    @property
    def starts(self) -> np.ndarray:
        """Where each site's rows begin in that list."""
        return self.size.cumsum() - self.size

    def pools(self, arm: int, stratum: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each stratum that `arm` occurs in: who among the askers is in it, and its sites."""
        own = np.flatnonzero(self.arm == arm)
        strata = self.stratum[own]
        pools = []
        for value, askers in pd.Series(stratum).groupby(stratum).indices.items():
            pool = own[strata.searchsorted(value) : strata.searchsorted(value, "right")]
            if len(pool):
                pools.append((askers, pool))
        return pools

    def search(self, arm: int, stratum: np.ndarray, code: np.ndarray, k: int, caliper: float) -> Links:
        """Link each asker to its nearest sites of `arm`, with replacement."""
        own = np.flatnonzero(self.arm == arm)
        links = nearest_within(code, self.code[own], self.size[own], k, caliper, (stratum, self.stratum[own]))
        return replace(links, match=own[links.match])

    @one_step
    def mean_of_nearest(
        self, by_site: np.ndarray, arm: int, stratum: np.ndarray, code: np.ndarray, limits: tuple[int, float]
    ) -> np.ndarray:
        """For each asker, given k and the caliper; NaN for one with no match."""
        return self.search(arm, stratum, code, *limits).average(by_site, len(code))


@saved_as("matches")
@dataclass(frozen=True)
class Pairing(Links):
    """Links from teams to sites. A team is a site, or without replacement a single one of its rows."""

    sites: Sites
    site: np.ndarray  # of each team
    size: np.ndarray  # rows in each team

    @classmethod
    def of(cls, sites: Sites, arms: list[int], k: int, caliper: float, priority: np.ndarray | None) -> Self:
        """Match the rows of `arms`. With a `priority` for each site, highest first and without replacement."""
        askers = np.flatnonzero(np.isin(sites.arm, arms))
        if priority is None:
            parts = []
            for arm in arms:
                teams = np.flatnonzero(sites.arm[askers] == arm)
                found = sites.search(1 - arm, sites.stratum[askers[teams]], sites.code[askers[teams]], k, caliper)
                parts.append(replace(found, unit=teams[found.unit]))
            return cls(**vars(Links.join(parts)), sites=sites, site=askers, size=sites.size[askers])
        askers = askers[np.argsort(-priority[askers], kind="stable")]
        askers = np.repeat(askers, sites.size[askers])
        parts = [
            greedy(sites.code[askers[teams]], sites.code[pool], sites.size[pool], k, caliper).renumbered(teams, pool)
            for teams, pool in sites.pools(1 - arms[0], sites.stratum[askers])
        ]
        return cls(**vars(Links.join(parts)), sites=sites, site=askers, size=np.ones(len(askers), int))

    @cached_property
    def found(self) -> np.ndarray:
        """How many matches each row of each team has."""
        return np.bincount(self.unit, self.count, len(self.site))

    @property
    def splits(self) -> bool:
        """Do links take single rows of a site, rather than all of them?"""
        return bool((self.count < self.sites.size[self.match]).any())

    def mean_of_matches(self, by_row: np.ndarray) -> np.ndarray:
        """For each team; NaN if it has none."""
        return self.average(self.sites.mean(by_row), len(self.site))

    def usage(self, counted: np.ndarray, power: int = 1) -> np.ndarray:
        """For a row of each site, the sum of its weights as a match, each raised to `power`."""
        flow = counted[self.unit] * self.count / self.found[self.unit] ** power
        return np.bincount(self.match, flow, len(self.sites.size)) / self.sites.size
