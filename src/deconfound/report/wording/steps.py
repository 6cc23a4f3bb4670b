"""Words for the steps that were recorded, of which the methods paragraphs are made. See `references` for citing."""

from collections.abc import Callable, Sequence
from functools import partial

LEARNERS = {
    "egm": "CausalEGM networks (Liu et al. 2022)",
    "splines": "adaptively selected splines",
    "trees": "gradient-boosted trees (Ke et al. 2017)",
    "linear": "ridge regression",
}
SPACES = {
    "the standardised covariates": "the Euclidean distance between standardised covariates",
    "Autoencoder": "an autoencoder's code of the covariates (Ramachandra 2018)",
    "PropensityNet": "a neural network's propensity score (Ramachandra 2018)",
    "CausalEGM": "the cross-fitted confounder block of CausalEGM (Liu et al. 2022)",
    "LogisticRegression": "a propensity score from logistic regression",
}


def series(names: Sequence[str]) -> str:
    joint = "; " if any("," in name for name in names) else ", "
    return joint.join(names[:-1]) + " and " * (len(names) > 1) + "".join(names[-1:])


def _stacked(target: str, learners: list[str]) -> str:
    names = list(dict.fromkeys(LEARNERS.get(name.split("-")[0], name) for name in learners))
    if len(learners) == 1:
        return f"The {target} was modelled by {series(names)}."
    return f"The {target} was modelled by a stack (van der Laan et al. 2007) of {series(names)}."


def _matched(k: int, replace: bool, on: str) -> str:
    space = SPACES.get(on, f"the output of {on}")
    how = "with replacement and keeping ties" if replace else "greedily and without replacement"
    nearest = "nearest neighbour" if k == 1 else f"{k} nearest neighbours"
    return f"Each row of that population was matched to its {nearest} in the other arm, {how}, on {space}."


def _influence_variance(inflation: float, drift: bool) -> str:
    terms = ["the spread of the estimate across the outcome models"]
    terms += ["an allowance for extrapolation to rows that lack comparable ones"] * drift
    inflated = f" The residual variance was multiplied by {inflation:.2f} to allow for the number of covariates."
    return (
        f"The variance was that of the influence function, corrected for leverage, plus {series(terms)}."
        + inflated * bool(inflation >= 1.005)
    )


def _regression(logistic: bool, standardised: bool) -> str:
    return (
        f"For comparison we give the crude estimate, and that of a {'logistic' if logistic else 'linear'} regression "
        "on the treatment and the covariates' main effects among rows with an outcome"
        f"{', standardised to the same population' * standardised}, both with sandwich standard errors."
    )


def _overlap_checked(share: float, scarce: int, sizes: list[float]) -> str:
    return (
        f"We judged a row to lack comparable rows in an arm if it would weigh over {scarce} times that arm's mean; "
        f"{share:.0%} of the target population did. The arms' effective sizes, the control first, were "
        f"{series([f'{size:,.0f}' for size in sizes])}."
    )


def _balance_checked(arms: bool, largest: float) -> str:
    measure = "standardised differences (Austin and Stuart 2015)" if arms else "correlations with the dose"
    return f"We checked balance by {measure}; the largest after adjustment was {largest:.2f}."


def _sensitivity_bounded(e_value: bool) -> str:
    return (
        "We bounded the bias from unmeasured confounding, with the strongest covariates as benchmarks (Chernozhukov et "
        f"al. 2022){', and computed the E-value (VanderWeele and Ding 2017)' * e_value}."
    )


def _clustered(names: list[str]) -> str:
    return f"Standard errors were clustered by {series(names)}{' (Cameron et al. 2011)' * (len(names) > 1)}."


WORDS: dict[str, str | Callable[..., str]] = {
    # Recorded by an estimator
    "outcome_stacked": partial(_stacked, "outcome"),
    "treatment_stacked": partial(_stacked, "treatment"),
    "cross_fitted": "Each row's predictions came from models fitted without it, by {folds}-fold cross-fitting "
    "(Chernozhukov et al. 2018).",
    "split_repeated": "Predictions were averaged over {repeats} random splits into folds.",
    "response_weighted": "Rows with an outcome were weighted by the inverse of their estimated chance of having one, "
    "which assumes that outcomes were missing at random.",
    "propensity_calibrated": "Propensity scores were recalibrated by logistic regression.",
    "aipw": "Predicted effects were shrunk towards a common effect, as far as held-out rows did not confirm their "
    "variation. The estimator was augmented inverse probability weighting (Robins et al. 1994), with weights "
    "normalised in each arm and bounded at {bound:.0f} times their mean.",
    "targeted": "To keep risks within 0 and 1, its correction was applied on the log-odds scale, as a targeted "
    "maximum likelihood update (Gruber and van der Laan 2010).",
    "curve_corrected": "The predicted curves were averaged over the rows, and corrected by a penalised spline "
    "regression of the held-out residuals on the dose and its expected value.",
    "band": "The curve's simultaneous band comes from a Gaussian multiplier bootstrap.",
    "blanks_flagged": "Missing covariate values were flagged by an indicator, and replaced by the mean or, for a "
    "category, by its levels' shares.",
    "blanks_regressed": "To reduce the confounding that missing covariates leave, we predicted how much each row's "
    "blanks hide, regressed the effect on that amount, and took its value where nothing is hidden.",
    "fixed_effects": "Each level of {names:series} had a fixed effect.",
    "influence_variance": _influence_variance,
    "plug_in": "We fitted one CausalEGM network (Liu et al. 2022) to all rows, with its published settings, and "
    "averaged its predictions. This estimator has no standard error.",
    "matched": _matched,
    "caliper": "Matches had to lie within a distance of {caliper:g} on that scale, and rows with none were dropped.",
    "matched_exactly": "Matches had to agree exactly on {names:series}.",
    "matches_corrected": "Remaining differences in the covariates were corrected by regression (Abadie and "
    "Imbens 2011).",
    "matching_variance": "Standard errors were the {variance} ones for matching (Abadie and Imbens 2006), which take "
    "the matching scale as given.",
    # Known from the study
    "reweighted": "The rows with an outcome were weighted to stand for those without, which assumes that outcomes were "
    "missing at random.",
    "sampling_weights": "Rows were weighted by {name}.",
    "clustered": _clustered,
    "confidence": "Intervals are two-sided, at {level}, from Student's t with Satterthwaite's degrees of freedom.",
    "arms_jointly": "Those of the contrasts, and their p-values, are simultaneous over the arms, by the distribution "
    "of the largest statistic.",
    "outcomes_jointly": "We also give intervals and p-values that are simultaneous over all outcomes, by the "
    "distribution of the largest statistic.",
    # What the report adds
    "regression": _regression,
    "risk_scales": "The primary measure is the risk difference. Risk ratios and odds ratios are marginal, with "
    "intervals from the log scale; those of risks are from the log-odds scale. The number needed to treat is the "
    "reciprocal of the risk difference, as are the ends of its interval (Altman 1998).",
    "overlap_checked": _overlap_checked,
    "balance_checked": _balance_checked,
    "subgroups_projected": "Effects in subgroups of {names:series} came from the same fit, by averaging its scores "
    "within each (Semenova and Chernozhukov 2021), with Šidák intervals and a Wald test of interaction. Any number "
    "with over ten values was cut at its quartiles.",
    "sensitivity_bounded": _sensitivity_bounded,
    "controls_checked": "We repeated the analysis for {names:series}, as a negative control (Lipsitch et al. 2010).",
    "heterogeneity_tested": "We tested whether the effect varies between rows by regressing held-out scores on "
    "predicted effects, and by the rank-weighted average effect (Yadlowsky et al. 2021).",
    "modifier_smoothed": "To show how the effect varies with a covariate, we projected the scores on a spline or the "
    "levels of it (Semenova and Chernozhukov 2021).",
    "modifiers_regressed": "The best linear summary of the effect is the regression of the scores on the chosen "
    "columns (Semenova and Chernozhukov 2021).",
    "policy_valued": "The policy was valued by the scores of held-out rows.",
    "refitted": "We refitted the method with a shuffled treatment, with a random covariate, and on subsets of rows.",
    "software": "The analysis used deconfound {version}, with the random seed {seed}.",
}
