"""Words for the analyses of blank confounders."""

from collections.abc import Callable

from deconfound.errors import listing
from deconfound.report.numbers import number

CHOOSE = "The data cannot tell which is right, so every interval spans both. If you know why, blanks= chooses one."


def _both(
    names: list[str], contrast: str, at_random: float, unmeasured: float, std_error: float, points: bool, swayed: str
) -> str:
    factor, unit = (100, " points") if points else (1, "")
    first, second = (number(factor * each, factor * std_error) + unit for each in (at_random, unmeasured))
    return (
        f"The estimate{f' of {contrast}' if contrast else ''} is {first} if the blanks in {listing(names)} are values "
        f"that existed and may have swayed {swayed} (blanks='at-random'), and {second} if they were never "
        f"measured and swayed no one (blanks='unmeasured'). {CHOOSE}"
    )


def _differ(**facts: object) -> str:
    return f"The answer depends on why cells are blank. {_both(**facts)}"  # type: ignore[arg-type]


WORDS: dict[str, str | Callable[..., str]] = {
    "blanks_differ": _differ,
    "blanks_agree": _both,
    "blanks_uncorrected": "There are blank cells in {names:list}. This method does not correct for any confounding "
    "that they hide.",
    "subgroups_extrapolated": "{groups:,} of the groups have too few rows without blanks, so their effect is "
    "extrapolated from the others'. Their intervals also span the analysis that takes blanks as never measured, unless "
    "blanks= ruled that out.",
    "blanks_extrapolated": "About {share:.0%} of the population are of a kind that always has a blank in {names:list}. "
    "Taking blanks to be at random extrapolates the others' effect to them, and the interval does not allow for a "
    "difference. If the value does not exist for them, as a spouse's income for the unmarried, say "
    "blanks='unmeasured'.",
    "blanks_indicated": "Missing values of {names:series} were flagged by an indicator, and replaced by the mean or, "
    "for a category, by its levels' shares.",
    "blanks_complete_rows": "Missing values of {names:series} were taken to be missing at random. We used the outcomes "
    "of the {rows:,} rows that had those values, as a second phase of sampling, and standardised to all rows, whose "
    "missing values were imputed by predictive mean matching (van Buuren and Groothuis-Oudshoorn 2011).",
    "blanks_imputed": "Missing values of {names:series} were taken to be missing at random, and imputed once by "
    "chained equations with predictive mean matching (van Buuren and Groothuis-Oudshoorn 2011). The residual variance "
    "was multiplied by {factor:.2f}, which Rubin's rule gave for repeated imputations under a linear model.",
    "blanks_spanned": "A second analysis took the missing values of {names:series} never to have been measured, and "
    "flagged them by an indicator. Each interval spans those of both analyses, and each p-value is the larger.",
}
ALARMS = {"blanks_differ": "the answer depends on why cells are blank, and the intervals span two analyses"}
REFERENCES = {
    "van Buuren and Groothuis-Oudshoorn 2011": "van Buuren S, Groothuis-Oudshoorn K (2011). mice: Multivariate "
    "imputation by chained equations in R. Journal of Statistical Software 45(3):1-67.",
}
