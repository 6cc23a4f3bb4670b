"""What a dose's result holds besides its slopes."""

from deconfound.analysis import Analysis
from deconfound.inference.curves import Curve


def curve_of(analysis: Analysis) -> Curve:
    return analysis.answer.record["curve"]
