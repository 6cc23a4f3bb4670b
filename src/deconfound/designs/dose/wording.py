"""Words for a dose."""

from collections.abc import Callable

from deconfound.report.phrases import dose_range


def _poor_support(share: float, doses: list[float]) -> str:
    return (
        f"Poor overlap: {share:.0%} of rows had a dose that few comparable rows had, so much of the curve, and its "
        "average slope, rest on extrapolation. "
        + (f"The data support doses {dose_range(doses)}." if doses else "No dose is well supported.")
    )


def _support(doses: list[float]) -> str:
    return (
        f"The data support doses {dose_range(doses) if doses else 'at the lowest only'}: each has at least 20 rows "
        "near it, of kinds that cover at least half of the population."
    )


def _slope_corrected(positive: bool) -> str:
    return (
        f"The predicted slopes at the rows' own doses were averaged{' over the positive doses' if positive else ''}, "
        "and corrected by the held-out residuals, with weights fitted by Riesz regression."
    )


WORDS: dict[str, str | Callable[..., str]] = {
    "slope_corrected": _slope_corrected,
    "curve_corrected": "The predicted curves were averaged over the rows, and corrected by a penalised spline "
    "regression of the held-out residuals on the dose and its expected value.",
    "band": "The curve's simultaneous band comes from a Gaussian multiplier bootstrap.",
    "support": _support,
    "poor_support": _poor_support,
}
ALARMS = {"poor_support": "{share:.0%} of the rows had a dose that few comparable rows had"}
FILES = ("curve",)

ELSEWHERE = dict.fromkeys(("curve", "shift"), "Treatment {treatment!r} is discrete, so it has no curve. See `effects`.")
