"""Words for matching."""

from collections.abc import Callable

SPACES = {
    "the standardised covariates": "the Euclidean distance between standardised covariates",
    "Autoencoder": "an autoencoder's code of the covariates (Ramachandra 2018)",
    "PropensityNet": "a neural network's propensity score (Ramachandra 2018)",
    "CausalEGM": "the cross-fitted confounder block of CausalEGM (Liu et al. 2024)",
    "LogisticRegression": "a propensity score from logistic regression",
}


def _matched(k: int, replace: bool, on: str) -> str:
    space = SPACES.get(on, f"the output of {on}")
    how = "with replacement and keeping ties" if replace else "greedily and without replacement"
    nearest = "nearest neighbour" if k == 1 else f"{k} nearest neighbours"
    return f"Each row of that population was matched to its {nearest} in the other arm, {how}, on {space}."


WORDS: dict[str, str | Callable[..., str]] = {
    "matched": _matched,
    "caliper": "Matches had to lie within a distance of {caliper:g} on that scale, and rows with none were dropped.",
    "matched_exactly": "Matches had to agree exactly on {names:series}.",
    "matches_corrected": "Remaining differences in the covariates were corrected by regression (Abadie and "
    "Imbens 2011).",
    "matching_variance": "Standard errors were the {variance} ones for matching (Abadie and Imbens 2006), which take "
    "the matching scale as given.",
    "pairs_variance": "Standard errors were those of the matched differences (Abadie and Imbens 2012), which take the "
    "matching scale as given.",
}
REFERENCES = {
    "Abadie and Imbens 2006": "Abadie A, Imbens GW (2006). Large sample properties of matching estimators for average "
    "treatment effects. Econometrica 74:235-267.",
    "Abadie and Imbens 2011": "Abadie A, Imbens GW (2011). Bias-corrected matching estimators for average treatment "
    "effects. Journal of Business & Economic Statistics 29:1-11.",
    "Abadie and Imbens 2012": "Abadie A, Imbens GW (2012). A martingale representation for matching estimators. "
    "Journal of the American Statistical Association 107:833-843.",
}

ELSEWHERE = dict.fromkeys(("matches", "unmatched"), "Only matching methods have matches.")
