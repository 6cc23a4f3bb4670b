"""The table of effects: arm means, differences, and for a binary outcome ratios."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from deconfound.inference.intervals import Estimate, degrees_of_freedom, simultaneous_level, square_root
from deconfound.records import saved_as


@saved_as("means")
@dataclass(frozen=True)
class Means:
    """The mean of one quantity under each arm, had the whole population had that arm."""

    values: np.ndarray
    covariance: np.ndarray
    df: np.ndarray  # of each arm's mean
    contrast_df: np.ndarray  # of its difference from the control
    control: int
    binary: bool  # are they risks?
    quantity: str  # as the table names it. Of a "slope", only the difference is shown

    @classmethod
    def from_influence(
        cls, values: np.ndarray, influence: np.ndarray, extra: np.ndarray, *, control: int, binary: bool
    ) -> Self:
        """`influence` is (unit, arm), and `extra` the covariance that it cannot show."""
        df = np.array([degrees_of_freedom(column) for column in influence.T])
        contrast_df = np.array([degrees_of_freedom(column - influence[:, control]) for column in influence.T])
        covariance = influence.T @ influence + extra
        return cls(
            values, covariance, df, contrast_df, control=control, binary=binary, quantity="risk" if binary else "mean"
        )

    @classmethod
    def of_slope(cls, slope: Estimate) -> Self:
        df = np.full(2, slope.df)
        return cls(
            np.array([0, slope.value]),
            np.diag([0, slope.std_error**2]),
            df,
            df,
            control=0,
            binary=False,
            quantity="slope",
        )

    @property
    def treated(self) -> list[int]:
        return [arm for arm in range(len(self.values)) if arm != self.control]

    def _contrasts(self, slope: np.ndarray) -> np.ndarray:
        """The covariance of the contrasts, on a scale with this derivative at each arm's mean."""
        gradient = np.diag(slope)[self.treated] - np.diag(slope)[self.control]
        return gradient @ self.covariance @ gradient.T

    def differences(self, values: np.ndarray | None = None, slope: np.ndarray | None = None) -> dict[int, Estimate]:
        values = self.values if values is None else values
        limit = 1.0 if self.binary and values is self.values else np.inf
        std_errors = np.sqrt(np.diag(self._contrasts(np.ones(len(values)) if slope is None else slope)).clip(0))
        return {
            arm: Estimate(
                float(values[arm] - values[self.control]), float(std_error), float(self.contrast_df[arm]), limit
            )
            for arm, std_error in zip(self.treated, std_errors, strict=True)
        }

    def table(self, levels: list[str], level: float) -> pd.DataFrame:
        """Differences first. With several arms, the intervals of one kind hold all at once."""
        return self.measures(levels, level).drop(columns=["measure", "arm"])

    def measures(self, levels: list[str], level: float, *, positive: bool = False) -> pd.DataFrame:
        """The table, with each row's `measure` and `arm`; and the ratio of means, if the outcome is `positive`."""
        if self.quantity == "slope":
            row = effect_row("average slope", self.differences()[1], level)
            return pd.DataFrame([{"measure": "average slope", "arm": 1} | row])
        risks, name = self.values.clip(1e-12, 1 - 1e-12), self.quantity
        scales = {"difference" if name == "mean" else f"{name} difference": (self.values, np.ones(len(risks)))}
        if self.binary:
            scales |= {
                "risk ratio": (np.log(risks), 1 / risks),
                "odds ratio": (logit(risks), 1 / (risks * (1 - risks))),
            }
        elif positive and (self.values > 0).all():
            scales["ratio of means" if name == "mean" else f"{name} ratio"] = np.log(self.values), 1 / self.values
        rows = []
        for kind, (values, slope) in scales.items():
            several = len(levels) > 2 and np.isfinite(self.covariance).all()
            joint = simultaneous_level(square_root(self._contrasts(slope)), level) if several else None
            for arm, estimate in sorted(self.differences(values, slope).items(), key=lambda item: levels[item[0]]):
                row = effect_row(f"{kind}: {levels[arm]} vs {levels[self.control]}", estimate, level, joint)
                if values is not self.values:
                    pair = risks[[arm, self.control]]
                    undefined = self.binary and (pair.min() < 1e-6 or (kind == "odds ratio" and pair.max() > 1 - 1e-6))
                    row = {"contrast": row["contrast"]} if undefined else from_logs(row)
                rows.append({"measure": kind, "arm": arm} | row)
        for arm in [self.control, *sorted(self.treated, key=levels.__getitem__)]:
            value, std_error = self.values[arm], np.sqrt(self.covariance[arm, arm])
            if self.binary:
                slope = risks[arm] * (1 - risks[arm])
                on_logit = Estimate(logit(risks[arm]), std_error / slope, self.df[arm])
                row = _back(effect_row(f"{name}: {levels[arm]}", on_logit, level), expit, slope)
            else:
                row = effect_row(f"{name}: {levels[arm]}", Estimate(value, std_error, self.df[arm]), level)
            rows.append({"measure": name, "arm": arm} | row | {"p_value": np.nan})
        return pd.DataFrame(rows)


def effect_row(contrast: str, estimate: Estimate, level: float, joint_level: float | None = None) -> dict[str, Any]:
    """With `joint_level`, the interval and the p-value are adjusted for being one of several."""
    low, high = estimate.interval(joint_level or level)
    tests, p_value = np.log(level) / np.log(joint_level or level), estimate.p_value
    return {
        "contrast": contrast,
        "estimate": estimate.value,
        "std_error": estimate.std_error,
        "ci_low": low,
        "ci_high": high,
        "p_value": p_value if p_value == 1 else -np.expm1(tests * np.log1p(-p_value)),
    }


def _back(row: dict[str, Any], inverse: Callable, slope: float) -> dict[str, Any]:
    """A row from the log or logit scale on the natural one."""
    ends = {name: float(inverse(row[name])) for name in row if name in ("estimate", "ci_low", "ci_high")}
    return row | ends | {"std_error": row["std_error"] * slope}


def from_logs(row: dict[str, Any]) -> dict[str, Any]:
    with np.errstate(over="ignore"):  # a ratio to almost nothing has no upper end
        return _back(row, np.exp, np.exp(row["estimate"]))


def needed_to_treat(difference: float, low: float, high: float) -> dict[str, float]:
    """The reciprocal of a risk difference: positive for one more event, and negative for one fewer.

    If the difference's interval holds zero, this one runs from `ci_low` up through infinity, and on from minus infinity
    to `ci_high` (Altman, "Confidence Intervals for the Number Needed to Treat").
    """
    with np.errstate(divide="ignore"):
        return dict(zip(("estimate", "ci_low", "ci_high"), 1 / np.array([difference, high, low]), strict=True))
