"""Greedy search for the few nonlinear terms and interactions that explain a target.

A term is a product of up to three factors, each a power, hinge or step of one column. The search
alternates a cheap scan of all columns with exact forward and backward selection among the
promising terms. Few parameters mean little noise, and sane extrapolation where overlap is poor.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product

import numpy as np

from deconfound import tasks

POWER, ABOVE, BELOW, OVER, UNDER, SOFT = range(6)
Factor = tuple[int, int, float]  # column, shape, and the exponent or knot
Term = tuple[Factor, ...]
Price = Callable[[Term], float]
ROUNDS, MOST_TERMS, SCAN_WINNERS, POOL, ALL_PAIRS = 8, 80, 30, 100, 100
REFINING_PRICE = 2.0  # Akaike's, since no column is being searched for


def factor(values: np.ndarray, shape: int, at: float) -> np.ndarray:
    if shape == POWER:
        return values if at == 1 else values * values if at == 2 else values * values * values
    if shape == SOFT:
        return np.tanh(1.5 * (values - at))
    if shape in (ABOVE, BELOW):
        return np.maximum(values - at if shape == ABOVE else at - values, 0)
    return (values > at if shape == OVER else values <= at).astype(np.float32)


def _menu(column: int, values: np.ndarray, smooth: bool) -> list[Factor]:
    """The factors on offer for one column, simplest first."""
    low = float(values.min())
    if ((values == low) | (values == values.max())).all():
        return [(column, OVER, low), (column, UNDER, low)]
    knots = np.quantile(values, [0.05, 0.15, 0.25, 0.375, 0.5, 0.625, 0.75, 0.85, 0.95], method="lower")
    inner = [float(knot) for knot in np.unique(knots[::2])]
    factors = [(column, POWER, float(power)) for power in (1, 2, 3)] + [(column, SOFT, k) for k in inner]
    if not smooth:
        factors += [(column, shape, k) for shape in (ABOVE, BELOW) for k in inner]
        factors += [(column, shape, float(k)) for shape in (OVER, UNDER) for k in np.unique(knots)]
    return factors


class _Search:
    """`columns` has one row for each variable; those from `covariates` on describe the treatment."""

    def __init__(self, columns: np.ndarray, covariates: int, y: np.ndarray, weight: np.ndarray) -> None:
        self.columns, self.covariates = columns, covariates
        self.root = np.sqrt(weight / weight.mean()).astype(np.float32)
        self.y = y * self.root
        self.menu = cache(lambda j: _menu(j, columns[j, :5000], smooth=j >= covariates))
        self.price, self.reach, self.ends = cache(self._price), cache(self._reach), cache(self._ends)
        self.factor = lru_cache(10_000_000 // len(y))(lambda item: factor(columns[item[0]], *item[1:]))
        tame = columns.clip(-3, 3)
        self.probes = np.concatenate([columns, tame * tame, np.sin(2 * tame)])
        self.probes -= self.probes.mean(1, keepdims=True)
        self.squares = self.probes**2

    def values(self, terms: list[Term]) -> np.ndarray:
        out = np.empty((len(terms), len(self.y)), np.float32)
        for row, term in zip(out, terms, strict=True):
            row[:] = self.root
            for item in term:
                row *= self.factor(item)
        return out

    def _price(self, term: Term) -> float:
        """The chi-square that a term must earn: about the largest that chance gives among its kind."""
        covariates = [item for item in term if item[0] < self.covariates]
        bent = sum(len(self.menu(item[0])) > 2 and item[1:] != (POWER, 1) for item in covariates)
        mixed = 0 < len(covariates) < len(term)
        search = np.log(self.covariates + 1) * (len(covariates) > 0) * (1 + 0.6 * (len(covariates) - 1))
        return 2 * (1 + search + bent + 0.5 * mixed) + (0 if covariates else 2 * len(term))

    def _reach(self, term: Term) -> float:
        """A surcharge on an effect modifier that varies far more in the population than in one arm.

        Such a term is mostly extrapolated there, so of two that fit alike the tamer should win.
        """
        own = [item[0] for item in term if item[0] >= self.covariates]
        if not 0 < len(own) < len(term):
            return 0.0
        part = np.prod([self.factor(item) for item in term[: -len(own)]], 0)
        ratio = max(
            np.mean((part - end.mean()) ** 2) / (end.var() + 1e-12) for end in map(part.take, self.ends(own[0]))
        )
        return float(np.clip(2 * (ratio - 1), 0, 30))

    def _ends(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows in and out of an arm, or those with the lowest and the highest doses."""
        values = self.columns[column]
        low, high = np.quantile(values, [0, 1] if len(self.menu(column)) == 2 else [0.1, 0.9])
        return np.flatnonzero(values <= low), np.flatnonzero(values >= high)

    def scan(self, parents: list[Term], residual: np.ndarray) -> list[tuple[Term, int]]:
        """The parents and columns whose products correlate most with the residual."""
        values = self.values(parents)
        squares, tilted = values**2, values * residual.astype(np.float32)
        mass = squares.sum(1, keepdims=True) + 1e-9
        mean = squares @ self.probes.T / mass
        spread = squares @ self.squares.T - mass * mean**2
        score = (tilted @ self.probes.T - mean * tilted.sum(1, keepdims=True)) ** 2 / (spread + 1e-3 * mass)
        score = score.reshape(len(parents), 3, -1).max(1)
        best = [(0, j) for j in np.argsort(-score[0], kind="stable")[: SCAN_WINNERS // 2]]
        best += [divmod(k, score.shape[1]) for k in np.argsort(-score.ravel(), kind="stable")[:SCAN_WINNERS]]
        return [(parents[i], int(j)) for i, j in best]

    def project(self, terms: list[Term]) -> tuple[np.ndarray, np.ndarray]:
        """An orthonormal basis of the terms, and what they leave of the target."""
        values = self.values(terms).astype(float)
        size, axes = np.linalg.eigh(values @ values.T)
        keep = size > 1e-11 * size.max()
        basis = values.T @ (axes[:, keep] / np.sqrt(size[keep]))
        return basis.astype(np.float32), self.y - basis @ (self.y @ basis)

    def grown(self, offers: list[tuple[Term, int]], taken: list[Term], steps: bool = True) -> list[Term]:
        """The new terms that come of multiplying each parent by a factor of its column."""
        terms = (
            tuple(sorted((*parent, item)))
            for parent, j in dict.fromkeys(offers)
            if sum(item[0] < self.covariates for item in parent) < 3 and all(item[0] != j for item in parent)
            for item in self.menu(j)
            if steps or item[1] not in (OVER, UNDER)
        )
        return [term for term in dict.fromkeys(terms) if term not in taken]

    def shortlist(self, terms: list[Term], basis: np.ndarray, residual: np.ndarray, price: Price) -> list[Term]:
        """The terms that would help most if added alone to the orthonormal `basis`."""
        gains = [np.empty(0)]
        for first in range(0, len(terms), 128):
            tasks.checkpoint()
            values = self.values(terms[first : first + 128])
            size = np.einsum("ij,ij->i", values, values)
            left = size - ((values @ basis) ** 2).sum(1)
            gain = (values @ residual.astype(np.float32)) ** 2 / np.maximum(left, 1e-4 * size + 1e-9)
            values *= values / (size[:, None] + 1e-30)
            # A term that lives on a handful of rows would swing wildly on new ones.
            gains.append(np.where(np.einsum("ij,ij->i", values, values) < 0.25, gain, -np.inf))
        surplus = np.concatenate(gains) / (np.mean(residual**2) + 1e-30) - [price(term) for term in terms]
        return [terms[i] for i in np.argsort(-surplus, kind="stable")[:POOL] if surplus[i] > -np.inf]

    def select(self, fixed: list[Term], chosen: list[Term], pool: list[Term], price: Price) -> list[Term]:
        """Add and drop terms while the penalised likelihood rises, by sweeping their Gram matrix."""
        terms = [*fixed, *chosen, *pool]
        values = np.vstack([self.values(terms), self.y]).astype(float)
        values /= np.linalg.norm(values, axis=1, keepdims=True) + 1e-30
        table, inside = values @ values.T, np.zeros(len(terms), bool)
        prices = np.array([price(term) + self.reach(term) for term in terms])

        def sweep(k: int) -> None:
            pivot, line = table[k, k], table[k].copy()
            table[:] -= np.outer(line, line / pivot)
            table[k] = table[:, k] = line / abs(pivot)
            table[k, k], inside[k] = -1 / pivot, not inside[k]

        for k in range(len(fixed) + len(chosen)):
            if table[k, k] > 1e-6:
                sweep(k)
        for _ in range(3 * MOST_TERMS):
            pivots, error = np.diag(table)[:-1], max(table[-1, -1], 0) + 1e-9
            allowed = inside | ((pivots > 1e-4) & (inside.sum() < min(MOST_TERMS, len(self.y) / 8)))
            allowed[: len(fixed)] = False
            after = np.maximum(error - table[-1, :-1] ** 2 / np.where(allowed, pivots, np.inf), 1e-9)
            gain = (len(self.y) - inside.sum()) * np.log(error / after) + np.where(inside, prices, -prices)
            gain[~allowed] = 0
            if gain.max() < 0.1:
                break
            sweep(int(gain.argmax()))
        return [term for k, term in enumerate(terms) if inside[k] and k >= len(fixed)]

    def refinements(self, found: list[Term]) -> list[Term]:
        """Cheap extra terms that round out the covariates' shapes. What is left rough would still confound."""
        plain = [term for term in found if all(item[0] < self.covariates for item in term)]
        others = self.grown(_swaps(plain), found, steps=False)
        pool = self.shortlist(others, *self.project(found), lambda _: REFINING_PRICE)
        return self.select(found, [], pool, lambda _: REFINING_PRICE)


def _swaps(terms: list[Term]) -> list[tuple[Term, int]]:
    """Each term without one of its factors, and that factor's column."""
    return [(term[:k] + term[k + 1 :], term[k][0]) for term in terms for k in range(len(term))]


def search(columns: np.ndarray, covariates: int, y: np.ndarray, weight: np.ndarray) -> list[Term]:
    """Terms for predicting `y`, among them the treatment's own columns, which are always kept."""
    state = _Search(columns, covariates, y, weight)
    treatment = range(covariates, len(columns))
    fixed: list[Term] = [(), *((state.menu(j)[0],) for j in treatment)]
    arms = [(state.menu(j)[1],) for j in treatment if len(state.menu(j)) == 2]
    chosen: list[Term] = []
    tried: set[tuple[Term, int]] = set()
    for round_ in range(ROUNDS):
        basis, residual = state.project(fixed + chosen)
        if residual @ residual < 1e-10 * (state.y @ state.y) + 1e-20:
            break
        # Each chosen term offers to swap one factor, to take on another, or to meet the treatment.
        swaps = _swaps(chosen)
        parents = [*fixed, *arms, *chosen, *(parent for parent, _ in swaps)]
        parents += [(state.menu(j)[0],) for _, j in swaps]
        if round_ in (1, 2):  # products whose columns do nothing alone
            parents += [(state.menu(j)[0],) for j in range(covariates if covariates <= ALL_PAIRS else 0)]
        parents = [term for term in dict.fromkeys(parents) if len(term) < 3]
        offers = state.scan(parents, residual) + [((), j) for j in treatment]
        offers += [offer for offer in [*swaps, *product(chosen, treatment)] if offer not in tried]
        tried.update(offers)
        pool = state.shortlist(state.grown(offers, fixed + chosen), basis, residual, state.price)
        previous, chosen = chosen, state.select(fixed, chosen, pool, state.price)
        if set(chosen) == set(previous) and round_ > 0:
            break
    found = fixed + chosen
    # Refining a model of the treatment would mostly add noise to the weights.
    return found[1:] + (state.refinements(found) if treatment else [])
