"""Words for a panel."""

from collections.abc import Callable

from deconfound.report.numbers import counted, number
from deconfound.report.phrases import OWN, series
from deconfound.report.wording import FORMATS
from deconfound.report.wording.learners import stacked

FILES = ("event_study", "cohorts", "cells", "adoption", "trends")


def _left_out(reasons: dict[str, int], rows: int, units: int, maybe_never: bool) -> str:
    words = f"Of {rows:,} rows, {sum(reasons.values()):,} were left out"
    if len(reasons) == 1:
        words += f" because {next(iter(reasons))}."
    else:
        words += f": {series([f'{count:,} because {reason}' for reason, count in reasons.items()])}."
    if units:
        words += f" The estimate says nothing of the {counted(units, 'unit')} with no period before treatment."
    if maybe_never:
        words += " If a first treated period that early stands for never, leave it blank."
    return words


def _differ(p: float, terms: int, since: float | None) -> str:
    where = "" if since is None else f" They depart most clearly at time {since:.12g}, where treatment begins at 0."
    return (
        f"The trends were not parallel before treatment ({FORMATS['p'](p)}), so the estimate may reflect them rather "
        f"than the treatment.{where} Look at the event study, adjust for what drives the trends, or allow for "
        "anticipation."
    )


def _cells(comparison: str, anticipation: int, panel: bool) -> str:
    base = "its last period before treatment"
    if anticipation:
        base += f" and before {anticipation} of anticipation"
    words = (
        f"For each cohort, first treated in one period, we set its change since {base} against that of {comparison}. "
        "We averaged these effects over the treated, with no comparison against any who were already treated "
        "(Callaway and Sant'Anna 2021)."
    )
    if panel:
        return f"{words} Each comparison used the units that were seen in both of its periods."
    return f"{words} The mix of rows was allowed to change between periods (Sant'Anna and Xu 2023)."


def _missed(drift: float, bias: float, power: float) -> str:
    return (
        f"That does not show that they were parallel: the test finds a steady drift apart {power:.0%} of the time only "
        f"once it reaches {number(drift)} in each unit of time, and such a drift would bias the estimate by "
        f"{number(bias)}."
    )


def _break(erasing: float, doubting: float, largest: float) -> str:
    words = (
        f"From one period to the next before treatment, the trends parted by at most {number(largest)}. A break of "
        f"{erasing:,.2f} times that, in each period since, would erase the effect."
    )
    if doubting > 0:
        return f"{words} The interval reaches zero at {doubting:,.2f} times."
    return f"{words} The interval includes zero with no break at all."


WORDS: dict[str, str | Callable[..., str]] = {
    # Warnings
    "did_left_out": _left_out,
    "did_few": "There are only {clusters} {noun}s. The interval has a small-sample correction, but is approximate.",
    "did_starts_between": "Some starts in {name!r} fall between two periods, and count from the later one. If the "
    "earlier period was partly treated, say anticipation=1, or the effect is understated.",
    "did_poor_overlap": "Poor overlap: {share:.0%} of the treated have hardly any comparison with covariates like "
    "theirs, so their trends are extrapolated. Leave out any covariate that all but says who was treated.",
    "did_levels_pooled": "Only the common levels of {name!r} were adjusted for. Units are compared within the levels "
    "of one category at most, and only if most of the treated have comparisons there.",
    "did_levels_unmatched": "{share:.0%} of the treated are in levels of {name!r} with hardly any comparison. Those "
    "levels were pooled, and so are not adjusted for.",
    "did_blank_before": "Most units have no value of {names:list} from before treatment, so little or nothing was "
    "adjusted for there. Later values are never used, since the treatment may have moved them.",
    # Checks
    "did_trends_differ": _differ,
    "did_trends_alike": "No difference in trends was found before treatment ({p:p}).",
    "did_trends_missed": _missed,
    "did_trends_untested": "Earlier trends cannot be checked: that takes two periods before treatment, in two treated "
    "{noun}s or more.",
    "did_lone_clusters": "Lines that rest on one treated {noun} have no interval: {lines:,} of them.",
    "did_break": _break,
    "did_no_break": "Before treatment the trends were exactly parallel, so there is no earlier break to measure by.",
    "did_fragile": "So the finding is fragile: a break in the trends no larger than those before treatment "
    "({doubting:.2f} times the largest) would bring its interval to zero.",
    "did_subgroups_small": "Subgroups with too few treated units, or too few to compare, have no estimate: {groups:,} "
    "of them.",
    # Methods
    "did_cells": _cells,
    "did_blanks": "A blank covariate took the unit's last known value, if it had one, and was otherwise marked by an "
    "indicator.",
    "did_covariates_change": "Covariates that change over time were taken from before treatment: for the learners, "
    "from before any unit's; and for each comparison's regression, from the earlier of its two periods.",
    "did_outcome_stacked": lambda learners: stacked("untreated outcome's course", learners),
    "did_treatment_stacked": lambda learners: stacked("chance of each cohort", learners),
    "did_tuned": "Each comparison was doubly robust (Sant'Anna and Zhao 2020), with a balancing regression on the "
    "covariates and the predictions.",
    "did_confidence": "Intervals are two-sided, at {level}, from the influence functions, with a correction for "
    "leverage and Student's t for few clusters (Bell and McCaffrey 2002). Bands hold for a whole table at once.",
    "did_two_way": "For comparison we give a regression on fixed effects for periods and {of}, which is biased if "
    "effects change over time (Goodman-Bacon 2021).",
    "did_trends_tested": "We tested the periods before treatment jointly, and worked out what drift that test could "
    "have missed (Roth 2022).",
    "did_break_bounded": "We bounded the effect under breaks in the trends, relative to the largest earlier one "
    "(Rambachan and Roth 2023).",
    "did_subgroups": "In subgroups by {names:series}, the treated were compared with their own subgroup's untreated.",
}
ALARMS = {"did_trends_differ": "the trends were not parallel before treatment", "did_poor_overlap": "poor overlap"}
CONCERNS = ("did_trends_untested", "did_fragile")
TERMS = {
    "balancing regression": "All cohorts and periods share the learners' models. In each comparison, a weighted ridge "
    "regression of their residuals makes the two sides alike in the mean of each covariate and prediction." + OWN,
}
REFERENCES = {
    "Bell and McCaffrey 2002": "Bell RM, McCaffrey DF (2002). Bias reduction in standard errors for linear regression "
    "with multi-stage samples. Survey Methodology 28:169-181.",
    "Callaway and Sant'Anna 2021": "Callaway B, Sant'Anna PHC (2021). Difference-in-differences with multiple time "
    "periods. Journal of Econometrics 225:200-230.",
    "Goodman-Bacon 2021": "Goodman-Bacon A (2021). Difference-in-differences with variation in treatment timing. "
    "Journal of Econometrics 225:254-277.",
    "Rambachan and Roth 2023": "Rambachan A, Roth J (2023). A more credible approach to parallel trends. Review of "
    "Economic Studies 90:2555-2591.",
    "Roth 2022": "Roth J (2022). Pretest with caution: event-study estimates after testing for parallel trends. "
    "American Economic Review: Insights 4:305-322.",
    "Sant'Anna and Xu 2023": "Sant'Anna PHC, Xu Q (2023). Difference-in-differences with compositional changes. "
    "arXiv:2304.13925.",
    "Sant'Anna and Zhao 2020": "Sant'Anna PHC, Zhao J (2020). Doubly robust difference-in-differences estimators. "
    "Journal of Econometrics 219:101-122.",
}

ELSEWHERE = dict.fromkeys(
    ("event_study", "cohorts", "cells"), "Only a panel, from deconfound.did, has cohorts and times since treatment."
)
