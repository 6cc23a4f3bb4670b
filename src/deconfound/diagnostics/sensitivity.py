"""How strong an unmeasured confounder must be to erase the effect.

The bounds are those of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long Story Short". A confounder that
explains the share cf_y of the outcome's residual variance s², and the share cf_d of the mean square v² of the Riesz
weights, moves the estimate by at most sqrt(cf_y cf_d / (1 - cf_d)) times the scale s v.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from deconfound.analysis import Analysis, Table, remembered
from deconfound.diagnostics.benchmarks import COLUMNS, benchmarks, gains
from deconfound.errors import DeconfoundError
from deconfound.findings import Finding, finding
from deconfound.fit import ByRow
from deconfound.inference.estimates import Covariance, Estimate, Estimates
from deconfound.inference.sampling import Sampling

CHOSEN = "chosen strength"


@dataclass(frozen=True)
class BiasBound:
    """How far unmeasured confounding could move one effect."""

    estimate: Estimate
    noise: float  # s²
    weights: float  # v²
    scale_variance: float
    covariance: float  # of the estimate with the scale

    @classmethod
    def of(cls, estimate: Estimate, by_row: ByRow, arm: int) -> Self:
        scores = by_row.scores
        rows = scores.rows
        column = scores.treated.index(arm)
        share = rows.weight / rows.weight.sum()
        seen = share * rows.observed / (share @ rows.observed)
        errors = scores.noise()
        squares = scores.riesz_square()[:, column]
        noise = float(seen @ errors)
        weights = float(share @ squares)
        influence = np.c_[share * by_row.influence[:, column], seen * (errors - noise), share * (squares - weights)]
        scale = np.sqrt(noise * weights) + 1e-300
        jacobian = [[1, 0, 0], [0, weights / (2 * scale), noise / (2 * scale)]]
        parts = Estimates.of([estimate.value, noise, weights], influence, Sampling.of(rows))
        covariance = parts.transform([estimate.value, scale], jacobian).covariance
        return cls(estimate, noise, weights, float(covariance[1, 1]), float(covariance[0, 1]))

    @property
    def _with_scale(self) -> Estimates:
        matrix = np.array([[self.estimate.std_error**2, self.covariance], [self.covariance, self.scale_variance]])
        values = np.array([self.estimate.value, np.sqrt(self.noise * self.weights)])
        return Estimates(values, Covariance(matrix, np.full(2, self.estimate.df)))

    def bounds(self, cf_y: float, cf_d: float, level: float) -> dict[str, float]:
        strength = np.sqrt(cf_y * cf_d / (1 - cf_d))
        ends = self._with_scale.contrast([[1, -strength], [1, strength]])
        limit = self.estimate.limit
        low, high = ends.values.clip(-limit, limit).tolist()
        ci_low, ci_high = np.diag(ends.intervals(level, limit)).tolist()
        return {"low": low, "high": high, "ci_low": ci_low, "ci_high": ci_high}

    def robustness(self, level: float, prefix: str = "") -> float:
        """The least cf_y = cf_d at which the bound, or with prefix 'ci_' its interval, reaches 0."""
        from scipy.optimize import brentq

        end, side = ("low", 1) if self.estimate.value > 0 else ("high", -1)

        def room(share: float) -> float:
            return side * self.bounds(share, share, level)[prefix + end]

        if room(0) <= 0:
            return 0.0
        return 1.0 if room(1 - 1e-9) > 0 else float(brentq(room, 0, 1 - 1e-9))

    def gains_over(self, short: "BiasBound") -> tuple[float, float]:
        """cf_y and cf_d of a confounder as strong as the covariates that `short` was fitted without."""
        return gains(outcome=short.noise / self.noise, weights=self.weights / short.weights)


def e_value(ratio: float) -> float:
    """VanderWeele and Ding's: the risk ratio with both treatment and outcome that could explain `ratio`."""
    ratio = max(ratio, 1 / ratio)
    return float(ratio + np.sqrt(ratio * (ratio - 1)))


@remembered
def bias_bounds(analysis: Analysis) -> Table:
    """The few numbers, for each arm, from which the bounds follow at any strength."""
    analysis.require_interval("Sensitivity analysis")
    by_row = analysis.by_row("Sensitivity analysis")
    lines = [vars(BiasBound.of(each, by_row, arm)) | {"arm": arm} for arm, each in analysis.estimates.items()]
    return Table(pd.DataFrame(lines).drop(columns="estimate"))


def bounds_by_arm(analysis: Analysis) -> dict[int, BiasBound]:
    parts = bias_bounds(analysis).frame.set_index("arm")
    return {arm: BiasBound(estimate, **parts.loc[arm].to_dict()) for arm, estimate in analysis.estimates.items()}


def _benchmark_verdict(lines: list[dict[str, Any]], *, significant: bool) -> Finding:
    worst = max(lines, key=lambda line: line["high"] - line["low"])
    if worst["low"] <= 0 <= worst["high"]:
        return finding("benchmark_erases", scenario=worst["scenario"])
    if significant and worst["ci_low"] <= 0 <= worst["ci_high"]:
        return finding("benchmark_widens", scenario=worst["scenario"])
    return finding("benchmark_weak", scenario=worst["scenario"])


def _of_contrast(bound: BiasBound, scenarios: list[tuple[str, float, float]], ratio: Any, level: float) -> Table:
    """The first scenario is the chosen one. `ratio` is the risk ratio's line of `effects`, or None."""
    lines = [{"scenario": name, "cf_y": y, "cf_d": d} | bound.bounds(y, d, level) for name, y, d in scenarios]
    value = bound.robustness(level)
    for_interval = bound.robustness(level, "ci_")
    table = pd.DataFrame(lines).assign(robustness_value=value, robustness_value_ci=for_interval)
    findings = [finding("robustness", value=value, for_interval=for_interval)]
    if lines[1:]:
        findings.append(_benchmark_verdict(lines[1:], significant=for_interval > 0))
    if ratio is not None and np.isfinite(ratio["estimate"]):
        value = e_value(ratio["estimate"])
        for_interval = e_value(np.clip(1, ratio["ci_low"], ratio["ci_high"]))
        table = table.assign(e_value=value, e_value_ci=for_interval)
        findings.append(finding("e_value", value=value, for_interval=for_interval))
    return Table(table, findings)


def sensitivity(
    analysis: Analysis, cf_y: float = 0.03, cf_d: float = 0.03, strengths: pd.DataFrame | None = None
) -> Table:
    """`strengths` has `covariate, cf_y, cf_d`, and an `arm` if they differ by arm. By default, the strongest's."""
    bounds = bounds_by_arm(analysis)
    if not (0 <= cf_y < 1 and 0 <= cf_d < 1):
        raise DeconfoundError("cf_y and cf_d are shares of variance: 0 or more, and below 1.")
    strengths = benchmarks(analysis).frame if strengths is None else strengths
    effects = analysis.effects()
    ratios = effects[effects["contrast"].str.startswith("risk ratio")].to_dict("records")
    frames, findings = [], []
    for k, (arm, contrast) in enumerate(analysis.contrasts.items()):
        named = strengths[strengths["arm"] == arm] if "arm" in strengths else strengths
        scenarios = [(CHOSEN, cf_y, cf_d)]
        scenarios += [(f"as strong as {name}", y, d) for name, y, d in named[COLUMNS].to_numpy().tolist()]
        table = _of_contrast(bounds[arm], scenarios, ratios[k] if ratios else None, analysis.outline.spec.level)
        table.frame.insert(0, "contrast", contrast)
        frames.append(table.frame)
        if len(bounds) > 1:
            findings.append(finding("for_contrast", contrast=contrast))
        findings += table.findings
    return Table(pd.concat(frames, ignore_index=True), findings)
