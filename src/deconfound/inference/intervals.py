"""From each row's influence on an estimate to standard errors, intervals and bands."""

from dataclasses import dataclass

import numpy as np
from scipy import special

DRAWS = 20_000


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float
    df: float

    def interval(self, level: float) -> tuple[float, float]:
        margin = quantile(level, self.df) * self.error
        return float(self.value - margin), float(self.value + margin)

    @property
    def p_value(self) -> float:
        return float(2 * special.stdtr(self.df, -abs(self.value) / max(self.error, 1e-300)))


def quantile(level: float, df: float) -> float:
    return float(special.stdtrit(df, 0.5 + level / 2))


def by_cluster(values: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """Sum rows within clusters, which are the independent units."""
    if cluster is None:
        return values
    if values.ndim == 1:
        return np.bincount(cluster, values)
    return np.stack([np.bincount(cluster, column) for column in values.T], 1)


def jackknifed(influence: np.ndarray, share: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """Each unit's influence as if it had been left out: the correction for few or dominant units.

    `share` is each row's part of the weighted mean that `influence` belongs to.
    """
    return by_cluster(influence, cluster) / np.maximum(1 - by_cluster(share, cluster), 0.2)


def degrees_of_freedom(influence: np.ndarray) -> float:
    """Satterthwaite's: few when a handful of units make up the variance."""
    squares = (influence / (np.abs(influence).max() + 1e-300)) ** 2
    spread = ((squares - squares.mean()) ** 2).sum()
    return float(np.clip(2 * squares.sum() ** 2 / (spread + 1e-300), 3, max(len(influence) - 2, 3)))


def summarise(value: float, influence: np.ndarray, extra_variance: float = 0.0) -> Estimate:
    """`influence` has one entry for each independent unit, and sums to the estimate's error."""
    return Estimate(float(value), float(np.sqrt(influence @ influence + extra_variance)), degrees_of_freedom(influence))


def weighted_mean(values: np.ndarray, weight: np.ndarray, cluster: np.ndarray | None) -> tuple[float, np.ndarray]:
    """A mean and its influence."""
    share = weight / weight.sum()
    mean = float(share @ values)
    return mean, jackknifed(share * (values - mean), share, cluster)


def simultaneous_level(root: np.ndarray, level: float) -> float:
    """The pointwise level at which all intervals hold together with probability `level`.

    The estimates' errors are `root @ z` for standard normal z, which is the law that a Gaussian
    multiplier bootstrap draws from. The draws are fixed, so the answer is too.
    """
    if len(root) < 2:
        return level
    unit = root / (np.linalg.norm(root, axis=1, keepdims=True) + 1e-300)
    largest = np.abs(np.random.default_rng(0).standard_normal((DRAWS, root.shape[1])) @ unit.T).max(1)
    return max(level, float(2 * special.ndtr(np.quantile(largest, level)) - 1))


def square_root(covariance: np.ndarray) -> np.ndarray:
    size, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(size.clip(0)) @ axes.T


def effective_size(weight: np.ndarray) -> float:
    return float(weight.sum() ** 2 / (weight @ weight + 1e-300))
