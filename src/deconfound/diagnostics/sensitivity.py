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

from deconfound.analysis import Analysis, Table, remembered
from deconfound.diagnostics.benchmarks import benchmarks
from deconfound.errors import DeconfoundError
from deconfound.findings import finding
from deconfound.inference.intervals import Estimate, clustered, quantile
from deconfound.inference.scores import Scores


@dataclass(frozen=True)
class BiasBound:
    """How far unmeasured confounding could move one effect."""

    estimate: Estimate
    noise: float
    weights: float  # the mean square of the Riesz representer
    scale_variance: float
    covariance: float  # of the estimate with the scale

    @classmethod
    def of(cls, estimate: Estimate, scores: Scores, arm: int) -> Self:
        rows, column = scores.rows, scores.treated.index(arm)
        share, squares = rows.weight / rows.weight.sum(), scores.riesz_square[:, column]
        seen = share * rows.observed / (share @ rows.observed)
        if share @ squares <= 0:  # as the orthogonal form can be, with extreme weights
            squares = ((scores.riesz[:, arm] - scores.riesz[:, scores.control]) / (share @ scores.population)) ** 2
        noise, weights = float(seen @ scores.noise), float(share @ squares)
        influence = weights * seen * (scores.noise - noise) + noise * share * (squares - weights)
        influence = np.c_[influence / (2 * np.sqrt(noise * weights) + 1e-300), share * scores.influence[:, column]]
        on_scale, on_estimate = clustered(influence, rows).T
        return cls(estimate, noise, weights, float(on_scale @ on_scale), float(on_scale @ on_estimate))

    def bounds(self, cf_y: float, cf_d: float, level: float) -> dict[str, float]:
        strength, ends = np.sqrt(cf_y * cf_d / (1 - cf_d)), {}
        for name, side in (("low", -1), ("high", 1)):
            ends[name] = self.estimate.value + side * strength * np.sqrt(self.noise * self.weights)
            variance = (
                self.estimate.std_error**2 + strength**2 * self.scale_variance + 2 * side * strength * self.covariance
            )
            ends[f"ci_{name}"] = ends[name] + side * quantile(level, self.estimate.df) * np.sqrt(max(variance, 0))
        return {
            name: float(np.clip(ends[name], -self.estimate.limit, self.estimate.limit))
            for name in ("low", "high", "ci_low", "ci_high")
        }

    def robustness(self, level: float, prefix: str = "") -> float:
        """The least cf_y = cf_d at which the bound, or with prefix 'ci_' its interval, reaches 0."""
        from scipy.optimize import brentq

        end, side = ("low", 1) if self.estimate.value > 0 else ("high", -1)

        def room(share: float) -> float:
            return side * self.bounds(share, share, level)[prefix + end]

        return 0.0 if room(0) <= 0 else 1.0 if room(1 - 1e-9) > 0 else float(brentq(room, 0, 1 - 1e-9))

    def gains_over(self, short: "BiasBound") -> tuple[float, float]:
        """cf_y and cf_d of a confounder as strong as the covariates that `short` was fitted without."""
        gains = np.array([short.noise / self.noise - 1, self.weights / short.weights - 1]).clip(0, 0.99)
        return float(gains[0]), float(gains[1])


def e_value(ratio: float) -> float:
    """VanderWeele and Ding's: the risk ratio with both treatment and outcome that could explain `ratio`."""
    ratio = max(ratio, 1 / ratio)
    return float(ratio + np.sqrt(ratio * (ratio - 1)))


@remembered
def bias_bounds(analysis: Analysis) -> Table:
    """The few numbers, for each arm, from which the bounds follow at any strength."""
    analysis.require_interval("Sensitivity analysis")
    scores = analysis.by_row("Sensitivity analysis").scores
    lines = [vars(BiasBound.of(each, scores, arm)) | {"arm": arm} for arm, each in analysis.estimates.items()]
    return Table(pd.DataFrame(lines).drop(columns="estimate"))


def bounds_by_arm(analysis: Analysis) -> dict[int, BiasBound]:
    parts = bias_bounds(analysis).frame.set_index("arm")
    return {arm: BiasBound(estimate, **parts.loc[arm].to_dict()) for arm, estimate in analysis.estimates.items()}


def sensitivity(
    analysis: Analysis, cf_y: float = 0.03, cf_d: float = 0.03, strengths: pd.DataFrame | None = None
) -> Table:
    """`strengths` has `covariate, cf_y, cf_d`, and an `arm` if they differ by arm. By default, the strongest's."""
    bounds, level, effects = bounds_by_arm(analysis), analysis.outline.spec.level, analysis.effects()
    if not (0 <= cf_y < 1 and 0 <= cf_d < 1):
        raise DeconfoundError("cf_y and cf_d are shares of variance: 0 or more, and below 1.")
    strengths = benchmarks(analysis).frame if strengths is None else strengths
    ratios, lines, findings = effects[effects["contrast"].str.startswith("risk ratio")], [], []
    for k, (arm, contrast) in enumerate(analysis.contrasts.items()):
        bound, named = bounds[arm], strengths[strengths["arm"] == arm] if "arm" in strengths else strengths
        value, for_interval = bound.robustness(level), bound.robustness(level, "ci_")
        common = {"robustness_value": value, "robustness_value_ci": for_interval}
        findings += [finding("for_contrast", contrast=contrast)] * (len(bounds) > 1)
        findings.append(finding("robustness", value=value, for_interval=for_interval))
        scenarios = [(f"as strong as {each.covariate}", each.cf_y, each.cf_d) for each in named.itertuples()]
        own: list[dict[str, Any]] = [
            {"contrast": contrast, "scenario": name, "cf_y": y, "cf_d": d} | bound.bounds(y, d, level)
            for name, y, d in [("chosen strength", cf_y, cf_d), *scenarios]
        ]
        if scenarios:
            worst = max(own[1:], key=lambda line: line["high"] - line["low"])
            erases, widens = (worst[f"{kind}low"] <= 0 <= worst[f"{kind}high"] for kind in ("", "ci_"))
            code = "benchmark_erases" if erases else "benchmark_widens" if widens and for_interval else "benchmark_weak"
            findings.append(finding(code, scenario=worst["scenario"]))
        if len(ratios) and np.isfinite((ratio := ratios.iloc[k])["estimate"]):
            values = e_value(ratio["estimate"]), e_value(np.clip(1, ratio["ci_low"], ratio["ci_high"]))
            common |= {"e_value": values[0], "e_value_ci": values[1]}
            findings.append(finding("e_value", value=values[0], for_interval=values[1]))
        lines += [line | common for line in own]
    return Table(pd.DataFrame(lines), findings)
