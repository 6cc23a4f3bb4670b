"""Words for strategies over time, and for auxiliary measurements."""

from collections.abc import Callable

from deconfound.errors import listing
from deconfound.report.numbers import counted
from deconfound.report.phrases import OWN, series
from deconfound.report.wording.learners import stacked


def _history_summarised(final: bool) -> str:
    changing = "time-varying covariate, and the outcome so far," if final else "time-varying covariate"
    return (
        f"In each period a unit's history was summarised: each {changing} by its present, previous, mean and baseline "
        "values, and the treatment by its last two values, its baseline, its total and its duration. Blanks took the "
        "last recorded value, together with its age."
    )


def _history_models(learners: list[str], final: bool, dropout: bool, competing: bool) -> str:
    pooled = ["the treatment (separately by the previous arm)"]
    if dropout:
        pooled.append("drop-out")
    if not final:
        pooled.append("the hazards of the event and of competing events" if competing else "the event's hazard")
    return f"{stacked('outcome', learners)} Such stacks, pooled over periods, modelled {series(pooled)}."


def _units_cross_fitted(folds: int, repeats: int) -> str:
    again = f", and the split was repeated {repeats} times" if repeats > 1 else ""
    return f"All models were cross-fitted in {folds} folds of whole units (Chernozhukov et al. 2018){again}."


def _ltmle(bound: float, binary: bool) -> str:
    floor = ", and a variance of events no smaller than the outcome's model expects" if binary else ""
    return (
        "Each strategy was evaluated by longitudinal targeted minimum loss-based estimation (van der Laan and Gruber "
        "2012): from the horizon backwards, a stack regressed each period's predictions on the history before it, and "
        f"a {'logistic' if binary else 'linear'} fluctuation targeted them, with inverse probability weights for "
        f"treatment and drop-out that were normalised, and bounded at {bound:.0f} times their mean. Standard errors "
        f"come from the influence function, with a correction for leverage{floor}."
    )


def _strategy_curves(competing: bool) -> str:
    incidences = "Risks are cumulative incidences, with competing events left to occur. " if competing else ""
    return (
        f"{incidences}Risks by earlier times were targeted in the same way, from a projection on the predicted hazard "
        "and the predicted risk at the horizon. Curves were made monotone by isotonic regression, and their "
        "simultaneous bands come from a Gaussian multiplier bootstrap."
    )


def _natural_course(estimate: float, observed: float, binary: bool, differ: bool) -> str:
    form = ".1%" if binary else ".4g"
    words = f"The natural course gives {estimate:{form}} at the horizon, and {observed:{form}} was observed."
    if not differ:
        return f"{words} They agree, as they should unless drop-out is informative."
    return (
        f"{words} That lies outside its interval. Either those who dropped out differ from those who stayed, which the "
        "estimates allow for, or the models of drop-out are wrong."
    )


def _auxiliaries(names: list[str], stages: int, least: float) -> str:
    staged = f" Drop-out was taken in {stages} stages, as blanks in them showed." if stages > 1 else ""
    return (
        "Missing outcomes were replaced by a doubly robust pseudo-outcome (Robins et al. 1994), from cross-fitted "
        f"stacks for the outcome and for its being observed, given the covariates, the treatment and later "
        "measurements "
        f"({series(names)}) that were used for nothing else.{staged} Chances of being observed were kept above "
        f"{least:.0%}."
    )


def _grace_period(strategies: list[str]) -> str:
    return (
        f"Under {listing(strategies)}, treatment is set after periods in which it was left as it would naturally be. "
        "Such a grace period needs stronger assumptions (Young et al. 2014): that people would choose in those periods "
        "just as they did, though they knew of the strategy; and that the history holds the common causes of one "
        "period's treatment and of later ones, as well as of the treatment and the outcome."
    )


def _coarse_step(
    *,
    step: float,
    changes: int,
    inside: int,
    events: int,
    time_share: float,
    event_share: float,
    advised: float,
    enough: bool,
) -> str:
    lost = f"up to {time_share:.0%} of an arm's time counts under another arm"
    if events:
        lost += (
            f", as {'does' if events == 1 else 'do'} {counted(events, 'event')} (up to {event_share:.0%} of an arm's)"
        )
    remedy = "Use a shorter step, with an earlier horizon to allow it."
    if enough:
        remedy = f"Use a shorter step, as in step={advised:.10g}, and lengthen any strategy's list of periods to match."
    return (
        f"Periods of length {step:.10g} are too long for this treatment: {inside:,} of its {changes:,} changes up to "
        f"the horizon fall inside a period, and count only from the next. So {lost}. That biases the estimate. {remedy}"
    )


def _few_strategy_events(strategy: str, events: int, final: bool) -> str:
    cases = counted(events, "case") + " of the rarer outcome" if final else counted(events, "event")
    return (
        f"The followers of the strategy {strategy!r} have {cases} in all, so its risk and ratios are unreliable: "
        "one more or fewer could move them far."
    )


def _periods_unbalanced(*, count: int, limit: float, name: str, size: float, strategy: str, time: float) -> str:
    return (
        f"After weighting, a strategy's followers still differ from those they stand for in {counted(count, 'check')} "
        f"of a covariate in a period: by over {limit} standard deviations, and by more than chance would explain. The "
        f"worst is {name}, by {size:.2f}, under {strategy!r} at time {time:.6g}. There the estimate leans on the "
        "outcome's models."
    )


WORDS: dict[str, str | Callable[..., str]] = {
    "history_summarised": _history_summarised,
    "history_models": _history_models,
    "units_cross_fitted": _units_cross_fitted,
    "ltmle": _ltmle,
    "strategy_curves": _strategy_curves,
    "strategies_checked": "We counted each strategy's followers and their effective number in every period, checked "
    "the covariates' balance period by period (Jackson 2016), and compared the natural course with what was observed.",
    "subgroups_at_time_zero": "Effects in subgroups by {names:series}, at time zero, are means of the units' doubly "
    "robust scores.",
    "grace_period": _grace_period,
    "adherence": "In the last period {followers:,} units still follow {strategy!r}. Together with any who followed it "
    "until an earlier event, and allowing for unequal weights, they are worth {effective_size:,.0f} units.",
    "coarse_step": _coarse_step,
    "few_strategy_events": _few_strategy_events,
    "few_followers": "Those who follow the strategy {strategy!r}, to the horizon or until an event, are worth only "
    "{effective:.0f} equally weighted units, so its interval may be too narrow. "
    "Choose an earlier horizon, or a strategy that is nearer to practice.",
    "strategy_unsupported": "Under the strategy {strategy!r}, {share:.0%} of the population would meet a history in "
    "which next to nobody follows it, or stays in the study. Their outcomes are extrapolated. See adherence(), and "
    "choose an earlier horizon or a strategy that is nearer to practice.",
    "periods_balanced": "After weighting, every covariate's difference in every period is within {limit} standard "
    "deviations, or within what chance would explain. "
    "The mean difference falls from {mean_before:.3f} to {mean_after:.3f}.",
    "periods_unbalanced": _periods_unbalanced,
    "natural_course": _natural_course,
    "treatment_carried": "The treatment is blank in {rows:,} rows, which took their unit's last one. If a blank means "
    "untreated, write that arm there.",
    "values_carried": "In {share:.0%} of the periods after time zero, some covariate had no new value. The last was "
    "carried forward, with its age. That is right if the treatment, too, was decided without a newer one.",
    "measured_at_events": "Every period with an event has new values of covariates, though only {share:.0%} of all "
    "periods do. Values that were taken because of an event bias the estimate. If these were, blank the covariates in "
    "the events' rows, or give each row a start and a stop.",
    "auxiliaries": _auxiliaries,
    "outcomes_completed": "The outcome {name!r} is missing in {rows:,} rows. The estimate corrects for that, assuming "
    "that whether it is missing depends only on the covariates, the treatment and {names:list}.",
    "auxiliaries_unused": "No outcome is missing, so the auxiliary columns were not used.",
    "seldom_observed": "Given their auxiliary values, {share:.0%} of the rows had under a {chance:.0%} chance that "
    "their outcome would be observed. Their outcomes are extrapolated.",
}
ALARMS = {
    "coarse_step": "the periods are too long for the changes of treatment",
    "few_strategy_events": "the followers of {strategy!r} have few events",
    "few_followers": "few units follow {strategy!r}",
    "strategy_unsupported": "{share:.0%} of the population could hardly follow {strategy!r}",
    "measured_at_events": "covariates may have been measured because of events",
    "seldom_observed": "{share:.0%} of the rows were of a kind that is seldom observed",
}
FILES = ("protocol", "adherence", "natural_course")
CONCERNS = {"periods_unbalanced", "grace_period"}
REFERENCES = {
    "Hernán and Robins 2016": "Hernán MA, Robins JM (2016). Using big data to emulate a target trial when a randomized "
    "trial is not available. American Journal of Epidemiology 183:758-764.",
    "Jackson 2016": "Jackson JW (2016). Diagnostics for confounding of time-varying and other joint exposures. "
    "Epidemiology 27:859-869.",
    "van der Laan and Gruber 2012": "van der Laan MJ, Gruber S (2012). Targeted minimum loss based estimation of "
    "causal effects of multiple time point interventions. International Journal of Biostatistics 8(1), article 9.",
    "Young et al. 2014": "Young JG, Hernán MA, Robins JM (2014). Identification, estimation and approximation of risk "
    "under interventions that depend on the natural value of treatment using observational data. Epidemiologic "
    "Methods 3:1-19.",
}
TERMS = {
    "variance of events": "rare events often miss the few units with heavy weights, whose variance then does not show. "
    f"Any shortfall from the model's own variance is added as an allowance.{OWN}",
    "projection on the predicted hazard": "the risks by times before the horizon are regressed on two of the stack's "
    f"predictions, so that a period costs one fit of the stack, and not one for each later time.{OWN}",
}

ELSEWHERE = dict.fromkeys(
    ("adherence", "natural_course"),
    "Only a study of histories, from deconfound.longitudinal, has strategies to follow.",
)
