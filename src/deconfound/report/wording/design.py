"""Words for experiments, negative controls and corrected matches."""

from collections.abc import Callable


def _mismatch(arm: str, rows: int, expected: float, everyone: bool) -> str:
    return (
        f"The arms' counts do not fit the stated propensity: {rows:,} rows{'' if everyone else ' with a high chance'} "
        f"are in the arm {arm!r}, where about {expected:,.0f} were expected (p < 0.001). If rows were lost or assigned "
        "otherwise than stated, the estimate may be biased."
    )


WORDS: dict[str, str | Callable[..., str]] = {
    "assignment_mismatch": _mismatch,
    "propensity_known": "The chances of treatment were known from the design, and were used as given.",
    "aipw_unbounded": "The estimator was augmented inverse probability weighting (Robins et al. 1994), with weights "
    "normalised in each arm.",
    "experiment_variance": "The variance was that of the influence function, corrected for leverage.",
    "matches_modelled": "Differences within matches were corrected by a cross-fitted stack of splines, trees and ridge "
    "regression, whose learners' disagreement was added to the variance.",
    "controls_failed": "A negative control failed: the treatment appears to affect {names:list}, which it cannot have "
    "caused. Some confounding remains, and may bias this estimate too.",
    "controls_passed": "No effect was found on {names:list}, which the treatment cannot have caused. That does not "
    "rule out a bias as large as the interval allows, or a confounder that leaves the negative controls alone.",
    "controls_untested": "With no standard errors there is no test. Each negative control's effect should be near 0.",
}
