"""Nearest-neighbour matching between sites: groups of rows with one code, stratum and arm.

Working on sites keeps time and memory linear however many rows tie, and makes row order irrelevant.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from deconfound import tasks
from deconfound.designs.matching.index import index_of, ranked

TIE = 1e-6  # distances this close, relative to their size, differ only by rounding
QUERY_CELLS = 2_000_000  # bounds the memory of one search
SMALL_STRATUM = 64  # sites; trying them all costs less than a call to search them


@dataclass(frozen=True)
class Links:
    """Every row of site `unit` is matched to `count` rows of site `match`."""

    unit: np.ndarray
    match: np.ndarray
    distance: np.ndarray
    count: np.ndarray

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        empty = cls(np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0, int))
        return cls(*(np.concatenate([getattr(part, name) for part in [empty, *parts]]) for name in vars(empty)))

    def average(self, by_site: np.ndarray, units: int) -> np.ndarray:
        """For each of so many units, the mean over its matches; NaN if it has none."""
        found = np.bincount(self.unit, self.count, units)
        return np.bincount(self.unit, self.count * by_site[self.match], units) / np.where(found > 0, found, np.nan)

    def renumbered(self, units: np.ndarray, matches: np.ndarray) -> "Links":
        return Links(units[self.unit], matches[self.match], self.distance, self.count)


def _inside(distance: np.ndarray, sizes: np.ndarray, k: int, caliper: float, dimensions: int) -> np.ndarray:
    """Of each query's sites, nearest first, those within the caliper that hold its k nearest rows or tie with them."""
    kth = distance[np.arange(len(distance)), np.minimum((sizes.cumsum(1) < k).sum(1), distance.shape[1] - 1)]
    return distance <= np.minimum(kth + TIE * (kth + (dimensions > 1)) + 1e-12, caliper)[:, None]


def _blocks(queries: np.ndarray, cells: int) -> list[np.ndarray]:
    step = max(1, QUERY_CELLS // cells)
    return np.split(queries, range(step, len(queries), step))


def _links(block: np.ndarray, distance: np.ndarray, site: np.ndarray, kept: np.ndarray, sizes: np.ndarray) -> Links:
    return Links(block[np.nonzero(kept)[0]], site[kept], distance[kept], sizes[site[kept]])


def nearest(queries: np.ndarray, points: np.ndarray, sizes: np.ndarray, k: int, caliper: float) -> Links:
    """With replacement: each query's k nearest rows within the caliper, and all that tie with the kth."""
    dimensions = points.shape[1]
    varies = (points != points[0]).any(0) | (queries != points[0]).any(0)
    if 0 < varies.sum() < dimensions:  # a stratum's own columns add nothing to a distance
        queries = queries[:, varies]
        points = points[:, varies]
    index = index_of(points, len(queries))
    found = []
    pending = np.arange(len(queries))
    width = k + 1
    while len(pending):
        width, again = min(width, len(points)), []
        for block in _blocks(pending, max(40, width + points.shape[1])):
            tasks.checkpoint()
            distance, site = index.query(queries[block], width)
            inside = _inside(distance, sizes[site], k, caliper, dimensions)
            unfinished = inside[:, -1] & (width < len(points))
            found.append(_links(block, distance, site, inside & ~unfinished[:, None], sizes))
            again.append(block[unfinished])
        pending, width = np.concatenate(again), 4 * width
    return Links.join(found)


def nearest_within(
    queries: np.ndarray,
    points: np.ndarray,
    sizes: np.ndarray,
    k: int,
    caliper: float,
    strata: tuple[np.ndarray, np.ndarray],
) -> Links:
    """The same within strata: those of the queries, and those of the points, which must be sorted."""
    first = strata[1].searchsorted(strata[0])
    found = []
    count = strata[1].searchsorted(strata[0], "right") - first
    # Small strata of much the same size are searched together, and large ones one by one.
    batch = np.where(count > SMALL_STRATUM, SMALL_STRATUM + first, np.frexp(count)[1])
    order = np.flatnonzero(count)[batch[count > 0].argsort(kind="stable")]
    for askers in np.split(order, 1 + np.flatnonzero(np.diff(batch[order]))) if len(order) else ():
        places = np.arange(count[askers].max())
        if len(places) > SMALL_STRATUM:
            pool = first[askers[0]] + places
            found.append(nearest(queries[askers], points[pool], sizes[pool], k, caliper).renumbered(askers, pool))
            continue
        for block in _blocks(askers, len(places) * points.shape[1]):
            valid = places < count[block, None]
            distance, site = ranked(queries[block], points, first[block, None] + places * valid, valid)
            inside = _inside(distance, sizes[site], k, caliper, points.shape[1])
            found.append(_links(block, distance, site, inside & valid, sizes))
    return Links.join(found)


class _Line:
    """The nearest site with rows left, among sorted scores, by skipping exhausted ones."""

    def __init__(self, queries: np.ndarray, points: np.ndarray, left: list[int]) -> None:
        self.left = left
        self.queries = queries[:, 0].tolist()
        self.values = [-np.inf, *points[:, 0].tolist(), np.inf]
        self.places = points[:, 0].searchsorted(queries[:, 0]).tolist()
        self.skips = [list(range(len(self.values))) for _ in range(2)]

    def _skip(self, side: int, place: int) -> int:
        skip = self.skips[side]
        while skip[place] != place:
            skip[place] = skip[skip[place]]
            place = skip[place]
        return place

    def take(self, query: int) -> tuple[int, float]:
        value = self.queries[query]
        place = self.places[query]
        below = self._skip(0, place)
        above = self._skip(1, place + 1)
        best = below if value - self.values[below] <= self.values[above] - value else above
        return best - 1, abs(value - self.values[best])

    def exhausted(self, site: int) -> None:
        self.skips[0][site + 1] = site
        self.skips[1][site + 1] = site + 2


class _Space:
    """The same in several dimensions: search ahead in blocks, and rebuild the index as it goes stale."""

    AHEAD, WIDTH = 256, 8

    def __init__(self, queries: np.ndarray, points: np.ndarray, left: list[int]) -> None:
        self.queries = queries
        self.points = points
        self.left = left
        self._rebuild()

    def _rebuild(self) -> None:
        self.alive = np.flatnonzero(self.left)
        self.index = index_of(self.points[self.alive], len(self.queries))
        self.wasted = 0
        self.ahead: dict[int, list[tuple[int, float]]] = {}

    def _search(self, block: np.ndarray, width: int) -> dict[int, list[tuple[int, float]]]:
        distance, site = self.index.query(self.queries[block], min(width, len(self.alive)))
        pairs = zip(block.tolist(), self.alive[site].tolist(), distance.tolist(), strict=True)
        return {query: list(zip(sites, distances, strict=True)) for query, sites, distances in pairs}

    def take(self, query: int) -> tuple[int, float]:
        if self.wasted > len(self.alive):
            self._rebuild()
        if query not in self.ahead:
            self.ahead = self._search(np.arange(query, min(query + self.AHEAD, len(self.queries))), self.WIDTH)
        width = self.WIDTH
        while True:
            for site, distance in self.ahead[query]:
                if self.left[site]:
                    return site, distance
            width *= 4
            self.wasted += width
            self.ahead |= self._search(np.array([query]), width)

    def exhausted(self, site: int) -> None:
        pass


def greedy(queries: np.ndarray, points: np.ndarray, sizes: np.ndarray, k: int, caliper: float) -> Links:
    """Without replacement: in k rounds, each query in turn takes the nearest row that is left.

    One-dimensional `points` must be sorted.
    """
    left = sizes.tolist()
    remaining = int(sizes.sum())
    pool = (_Line if points.shape[1] == 1 else _Space)(queries, points, left)
    units = []
    sites = []
    distances = []
    for turn in range(k * len(queries)):
        if not remaining:
            break
        if turn % 4096 == 0:
            tasks.checkpoint()
        site, distance = pool.take(turn % len(queries))
        if distance <= caliper:
            units.append(turn % len(queries))
            sites.append(site)
            distances.append(distance)
            left[site] = left[site] - 1
            remaining = remaining - 1
            if not left[site]:
                pool.exhausted(site)
    return Links(np.array(units, int), np.array(sites, int), np.array(distances), np.ones(len(units), int))
