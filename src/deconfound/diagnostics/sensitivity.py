"""How strong an unmeasured confounder must be to erase the effect.

The bounds are those of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long Story Short". A
confounder that explains the share cf_y of the outcome's residual variance, and the share cf_d of the
variation in the weights, moves the estimate by at most sqrt(cf_y cf_d / (1 - cf_d)) times a scale
that the data give.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from deconfound.diagnostics.verdict import with_verdict
from deconfound.inference.effects import Linearised
from deconfound.inference.intervals import Estimate, clustered, quantile
from deconfound.table.rows import Rows


@dataclass(frozen=True)
class Exposure:
    """One effect's exposure to confounding."""

    estimate: Estimate
    noise: float
    weights: float  # the mean square of the Riesz representer
    scale_variance: float
    covariance: float  # of the estimate with the scale

    @classmethod
    def of(cls, estimate: Estimate, parts: Linearised, rows: Rows) -> Self:
        share = rows.weight / rows.weight.sum()
        seen = share * rows.observed / (share @ rows.observed)
        squares = parts.alpha_squared if share @ parts.alpha_squared > 0 else parts.alpha**2
        noise, weights = float(seen @ parts.noise), float(share @ squares)
        influence = weights * seen * (parts.noise - noise) + noise * share * (squares - weights)
        influence = np.c_[influence / (2 * np.sqrt(noise * weights) + 1e-300), share * parts.influence]
        on_scale, on_estimate = clustered(influence, rows).T
        return cls(estimate, noise, weights, float(on_scale @ on_scale), float(on_scale @ on_estimate))

    def bounds(self, cf_y: float, cf_d: float, level: float) -> dict[str, float]:
        strength, ends = np.sqrt(cf_y * cf_d / (1 - cf_d)), {}
        for name, side in (("low", -1), ("high", 1)):
            ends[name] = self.estimate.value + side * strength * np.sqrt(self.noise * self.weights)
            variance = (
                self.estimate.error**2 + strength**2 * self.scale_variance + 2 * side * strength * self.covariance
            )
            ends[f"ci_{name}"] = ends[name] + side * quantile(level, self.estimate.df) * np.sqrt(max(variance, 0))
        return {
            name: float(np.clip(ends[name], -self.estimate.limit, self.estimate.limit))
            for name in ("low", "high", "ci_low", "ci_high")
        }

    def robustness(self, level: float, prefix: str = "") -> float:
        """The least cf_y = cf_d at which the bound, or with prefix 'ci_' its interval, reaches 0."""
        end, side = ("low", 1) if self.estimate.value > 0 else ("high", -1)

        def room(share: float) -> float:
            return side * self.bounds(share, share, level)[prefix + end]

        return 0.0 if room(0) <= 0 else 1.0 if room(1 - 1e-9) > 0 else float(brentq(room, 0, 1 - 1e-9))

    def gains_over(self, short: "Exposure") -> tuple[float, float]:
        """cf_y and cf_d of a confounder as strong as the covariates that `short` was fitted without."""
        gains = np.array([short.noise / self.noise - 1, self.weights / short.weights - 1]).clip(0, 0.99)
        return float(gains[0]), float(gains[1])


def e_value(ratio: float) -> float:
    """VanderWeele and Ding's: the risk ratio with both treatment and outcome that could explain `ratio`."""
    ratio = max(ratio, 1 / ratio)
    return float(ratio + np.sqrt(ratio * (ratio - 1)))


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def sensitivity(
    exposures: dict[str, Exposure],
    scenarios: dict[str, list[tuple[str, float, float]]],
    ratios: pd.DataFrame,
    level: float,
) -> pd.DataFrame:
    """`scenarios` lists (name, cf_y, cf_d) for each contrast; `ratios` has a risk ratio for each, or no rows."""
    lines, verdicts = [], []
    for k, (contrast, exposure) in enumerate(exposures.items()):
        common = {
            "robustness_value": exposure.robustness(level),
            "robustness_value_ci": exposure.robustness(level, "ci_"),
        }
        verdict = (
            f"An unmeasured confounder would have to explain {_percent(common['robustness_value'])} of the remaining "
            "variation in both the outcome and the treatment to bring the estimate to zero"
        ) + (
            f", and {_percent(common['robustness_value_ci'])} for the interval to reach zero."
            if common["robustness_value_ci"]
            else ". The interval includes zero already."
        )
        own: list[dict[str, Any]] = [
            {"contrast": contrast, "scenario": name, "cf_y": cf_y, "cf_d": cf_d} | exposure.bounds(cf_y, cf_d, level)
            for name, cf_y, cf_d in scenarios[contrast]
        ]
        if len(own) > 1:
            worst = max(own[1:], key=lambda line: line["high"] - line["low"])
            could = "could" if worst["low"] <= 0 <= worst["high"] else "could not"
            verdict += f" One {worst['scenario']}, the strongest benchmark, {could} erase the estimate"
            widens = could != "could" and common["robustness_value_ci"] and worst["ci_low"] <= 0 <= worst["ci_high"]
            verdict += ", but could take its interval to zero." if widens else "."
        if len(ratios) and np.isfinite((ratio := ratios.iloc[k])["estimate"]):
            nearest = np.clip(1, ratio["ci_low"], ratio["ci_high"])
            common |= {"e_value": e_value(ratio["estimate"]), "e_value_ci": e_value(nearest)}
            verdict += (
                f" The E-value of the risk ratio is {common['e_value']:.2f} ({common['e_value_ci']:.2f} for its "
                "interval)."
            )
        lines += [line | common for line in own]
        verdicts.append(f"For {contrast}: {verdict}" if len(exposures) > 1 else verdict)
    return with_verdict(pd.DataFrame(lines), " ".join(verdicts))
