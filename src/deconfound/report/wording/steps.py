"""Words for the steps that an estimator recorded, of which the methods paragraph is made."""

from collections.abc import Callable
from functools import partial

LEARNERS = {
    "egm": "CausalEGM networks",
    "splines": "adaptively selected splines",
    "trees": "gradient-boosted trees",
    "linear": "ridge regression",
}


def _stacked(target: str, learners: list[str]) -> str:
    names = dict.fromkeys(LEARNERS.get(name.split("-")[0], name) for name in learners)
    stacking = ", combined by stacking on held-out loss" * (len(learners) > 1)
    return f"The {target} was modelled with {', '.join(names)}{stacking}."


def _matched(k: int, replace: bool, on: str) -> str:
    how = "with" if replace else "without"
    return f"We matched each unit to its {k} nearest in the other arm, {how} replacement, on {on}."


def _influence_variance(inflation: float, drift: bool) -> str:
    return (
        f"Standard errors come from the influence function, with the residuals' variance multiplied by {inflation:.2f} "
        "for the number of covariates. They include the disagreement between learners"
        + " and an allowance for extrapolation" * drift
        + "."
    )


WORDS: dict[str, str | Callable[..., str]] = {
    "outcome_stacked": partial(_stacked, "outcome"),
    "treatment_stacked": partial(_stacked, "treatment"),
    "cross_fitted": "All predictions were held out, by {folds}-fold cross-fitting.",
    "split_repeated": "The split into folds was repeated {repeats} times.",
    "response_weighted": "Missing outcomes were handled by inverse weighting, assuming that they were missing at "
    "random.",
    "propensity_calibrated": "Propensity scores were calibrated by logistic regression.",
    "aipw": "The estimator was augmented inverse probability weighting (AIPW), with weights normalised in each arm and "
    "bounded at {bound:.0f} times their mean.",
    "targeted": "Predicted risks were targeted on the log-odds scale.",
    "curve_corrected": "The averaged predictions were corrected by a penalised spline regression of held-out "
    "residuals on the dose and its expected value.",
    "band": "The simultaneous band comes from a Gaussian multiplier bootstrap.",
    "blanks_flagged": "Missing covariate values were replaced by the mean and flagged by an indicator.",
    "blanks_regressed": "The effect was regressed on the confounding that they were predicted to hide, and read at "
    "none.",
    "fixed_effects": "The correction had fixed effects for {names:names}.",
    "influence_variance": _influence_variance,
    "plug_in": "We fitted CausalEGM with its published settings and averaged its predictions. No interval is "
    "available.",
    "matched": _matched,
    "caliper": "Matches had to lie within a caliper of {caliper:g}.",
    "matched_exactly": "They had to agree exactly on {names:names}.",
    "matches_corrected": "Remaining differences were corrected by regression.",
    "matching_variance": "Standard errors are those of Abadie and Imbens ({variance}).",
}
