"""Nearest-neighbour matching between sites: groups of rows with one code, stratum and arm.

Working on sites keeps time and memory linear however many rows tie, and makes row order irrelevant.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from deconfound import tasks

TIE = 1e-6  # distances this close, relative to their size, differ only by rounding
QUERY_CELLS = 2_000_000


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

    def renumbered(self, units: np.ndarray, matches: np.ndarray) -> "Links":
        return Links(units[self.unit], matches[self.match], self.distance, self.count)


class _Index:
    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        # Trees stop paying in many dimensions; scikit-learn then searches in blocks.
        self.tree = KDTree(points) if points.shape[1] <= 12 else NearestNeighbors(algorithm="brute").fit(points)

    def query(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.tree, KDTree):
            distance, index = self.tree.query(queries, k, workers=-1 if len(queries) > 1000 else 1)
            return distance.reshape(-1, k), index.reshape(-1, k)
        index = self.tree.kneighbors(queries, k, return_distance=False)
        # Its distances come from dot products, too coarse to tell ties.
        distance = np.linalg.norm(self.points[index] - queries[:, None], axis=2)
        order = np.argsort(distance, axis=1, kind="stable")
        return np.take_along_axis(distance, order, 1), np.take_along_axis(index, order, 1)


def _slack(distance: np.ndarray, dimensions: int) -> np.ndarray:
    return distance + TIE * (distance + (dimensions > 1)) + 1e-12


def nearest(queries: np.ndarray, points: np.ndarray, sizes: np.ndarray, k: int, caliper: float) -> Links:
    """With replacement: each query's k nearest rows within the caliper, and all that tie with the kth."""
    index, found, pending, width = _Index(points), [], np.arange(len(queries)), k + 1
    while len(pending):
        width, again = min(width, len(points)), []
        step = max(1, min(20_000, QUERY_CELLS // (width * points.shape[1])))
        for block in np.split(pending, range(step, len(pending), step)):
            tasks.checkpoint()
            distance, site = index.query(queries[block], width)
            kth = np.minimum((sizes[site].cumsum(1) < k).sum(1), width - 1)
            radius = np.minimum(_slack(distance[np.arange(len(block)), kth], points.shape[1]), caliper)
            inside = distance <= radius[:, None]
            unfinished = inside[:, -1] & (width < len(points))
            row, column = np.nonzero(inside & ~unfinished[:, None])
            found.append(Links(block[row], site[row, column], distance[row, column], sizes[site[row, column]]))
            again.append(block[unfinished])
        pending, width = np.concatenate(again), 4 * width
    return Links.join(found)


class _Line:
    """The nearest site with rows left, among sorted scores, by skipping exhausted ones."""

    def __init__(self, queries: np.ndarray, points: np.ndarray, left: list[int]) -> None:
        self.left, self.queries = left, queries[:, 0].tolist()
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
        value, place = self.queries[query], self.places[query]
        below, above = self._skip(0, place), self._skip(1, place + 1)
        best = below if value - self.values[below] <= self.values[above] - value else above
        return best - 1, abs(value - self.values[best])

    def exhausted(self, site: int) -> None:
        self.skips[0][site + 1], self.skips[1][site + 1] = site, site + 2


class _Space:
    """The same in several dimensions: search ahead in blocks, and rebuild the index as it goes stale."""

    AHEAD, WIDTH = 256, 8

    def __init__(self, queries: np.ndarray, points: np.ndarray, left: list[int]) -> None:
        self.queries, self.points, self.left = queries, points, left
        self._rebuild()

    def _rebuild(self) -> None:
        self.alive = np.flatnonzero(self.left)
        self.index, self.wasted = _Index(self.points[self.alive]), 0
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
    left, remaining = sizes.tolist(), int(sizes.sum())
    pool = (_Line if points.shape[1] == 1 else _Space)(queries, points, left)
    units, sites, distances = [], [], []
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
            left[site], remaining = left[site] - 1, remaining - 1
            if not left[site]:
                pool.exhausted(site)
    return Links(np.array(units, int), np.array(sites, int), np.array(distances), np.ones(len(units), int))
