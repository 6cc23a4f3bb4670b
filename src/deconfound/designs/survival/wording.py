"""Words for a survival study."""

from collections.abc import Callable

from deconfound.report.wording.learners import stacked

EXITS = {"event": "the event", "competing": "competing events", "censoring": "censoring"}


def _hazard_stacked(of: str, learners: list[str], periods: int) -> str:
    if periods == 1:
        return stacked(f"hazard of {EXITS[of]}", learners)
    words = stacked(f"hazard of {EXITS[of]}, in {periods} periods,", learners)
    return f"{words} Hazards were not assumed to be proportional." if of == "event" else words


def _risk_curves(competing: bool) -> str:
    words = (
        f"Repeating the estimate at each time gave the risk curves and the "
        f"{'time lost' if competing else 'restricted mean time'}. Curves were made monotone by isotonic regression, "
        "and their simultaneous bands come from a Gaussian multiplier bootstrap."
    )
    if not competing:
        return f"{words} Crude curves are Kaplan-Meier estimates."
    return (
        f"Risks are cumulative incidences, with competing events left to occur (Young et al. 2020). {words} Crude "
        "curves are Aalen-Johansen estimates."
    )


def _hazard_ratio(competing: bool) -> str:
    return (
        "Each arm's incidence rate is its risk over its mean time at risk. The marginal "
        f"{'cause-specific ' if competing else ''}hazard ratio solves Cox's score equation on the adjusted curves."
    )


def _like_follow_up(time: str, status: str, listed: bool = False, blanked: bool = False) -> str:
    if blanked:
        return (
            f"The outcome {status!r} is blank just where {time!r} is short, as if censored rows had been blanked. That "
            "overstates the risk, since early events are kept and early survivors lost. For a survival study give the "
            f"status at the end of follow-up as the outcome, with time={time!r}, horizon=..."
        )
    statuses = ", event=..., censored=..." if listed else ""
    return (
        f"The outcome {time!r} looks like a follow-up time, and {status!r} like how follow-up ended. If some rows were "
        f"censored, this estimate is wrong, perhaps in sign. For a survival study say outcome={status!r}, "
        f"time={time!r}, horizon=...{statuses}"
    )


WORDS: dict[str, str | Callable[..., str]] = {
    "hazard_stacked": _hazard_stacked,
    "censoring_corrected": "Each row's follow-up was turned into a doubly robust pseudo-outcome at the horizon "
    "(Westling et al. 2024), assuming that censoring depends only on the covariates and the treatment. Censoring "
    "weights were bounded at {bound:.0f} times their arm's mean.",
    "frailties": "Each group's hazards had a gamma frailty.",
    "risk_curves": _risk_curves,
    "hazard_ratio": _hazard_ratio,
    "like_follow_up": _like_follow_up,
    "seldom_followed": "Follow-up is short for some kinds of row: {share:.0%} of the population would still be free of "
    "any event at the horizon, yet had under a {chance:.0%} chance of being followed that long. Their later risk is "
    "extrapolated. Choose an earlier horizon.",
    "followed": "{completed:,} of {rows:,} rows were followed to the horizon without an event, and {censored:,} were "
    "censored before it.",
}
ALARMS = {
    "seldom_followed": "{share:.0%} of the population were seldom followed to the horizon",
    "like_follow_up": "the outcome may be a censored time",
}
REFERENCES = {
    "Westling et al. 2024": "Westling T, Luedtke A, Gilbert PB, Carone M (2024). Inference for treatment-specific "
    "survival curves using machine learning. Journal of the American Statistical Association 119:1541-1553.",
    "Young et al. 2020": "Young JG, Stensrud MJ, Tchetgen Tchetgen EJ, Hernán MA (2020). A causal framework for "
    "classical statistical estimands in failure-time settings with competing events. Statistics in Medicine "
    "39:1199-1236.",
}
FILES = ("survival", "survival_crude", "follow_up")

ELSEWHERE = {"survival": "This is no survival study. For one, estimate with time=... and horizon=..."}
