"""Standardise covariates for a network, without ever copying a large matrix whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from deconfound.errors import DeconfoundError
from deconfound.formulas import one_step
from deconfound.records import saved_as

BLOCK_CELLS = 4_000_000
SOFT_LIMIT = 4.0  # standard deviations beyond which values grow only logarithmically


def row_blocks(x: np.ndarray, cells: int = BLOCK_CELLS) -> Iterator[slice]:
    size = max(1, cells // max(1, x.shape[1]))
    return (slice(first, first + size) for first in range(0, max(1, len(x)), size))


@saved_as("scaler")
@dataclass(frozen=True)
class Scaler:
    mean: np.ndarray
    scale: np.ndarray
    soften: bool

    @classmethod
    def of(cls, x: np.ndarray, *, soften: bool) -> Self:
        origin = x[0].astype(float)  # shifting first keeps the variance of values near 1e9 exact
        total = np.zeros_like(origin)
        squares = np.zeros_like(origin)
        for block in row_blocks(x):
            shifted = x[block] - origin
            total += shifted.sum(0)
            squares += np.einsum("ij,ij->j", shifted, shifted)
        if not np.isfinite(squares).all():
            column = np.flatnonzero(~np.isfinite(squares))[0]
            raise DeconfoundError(
                f"Column {column} of X holds NaN or inf. dc.estimate handles missing covariate values."
            )
        spread = np.sqrt(np.maximum(squares / len(x) - (total / len(x)) ** 2, 0))
        return cls(origin + total / len(x), np.where(spread > 0, spread, 1.0), soften)

    @one_step
    def __call__(self, x: np.ndarray) -> np.ndarray:
        precision = np.result_type(x.dtype, np.float32)
        out = (x - self.mean.astype(precision)) * (1 / self.scale).astype(precision)
        out = out.astype(np.float32, order="C", copy=False)
        if self.soften:
            flat = out.reshape(-1)
            far = np.flatnonzero(np.abs(flat) > SOFT_LIMIT)
            flat[far] = np.sign(flat[far]) * (SOFT_LIMIT + np.log1p(np.abs(flat[far]) - SOFT_LIMIT))
        return out

    def inverse(self, z: np.ndarray) -> np.ndarray:
        if self.soften:
            z = z.clip(-SOFT_LIMIT, SOFT_LIMIT) + np.sign(z) * np.expm1((np.abs(z) - SOFT_LIMIT).clip(0))
        return self.mean + self.scale * z
