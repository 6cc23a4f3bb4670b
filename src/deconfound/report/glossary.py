"""Definitions of what the methods paragraphs only name, by the words that name it."""

OWN = " This step is deconfound's own."
TERMS = {
    "stack": "A weighted mean of the learners' predictions, with the non-negative weights that minimise held-out loss. "
    "For a dose, the outcome's weights are then squared and rescaled.",
    "adaptively selected splines": "A greedy search for powers, hinges and steps of the covariates and their products, "
    "each admitted if it explains more than the best of its kind would by chance; with ridge regression on all "
    "columns, and trees on what is left." + OWN,
    "shrunk towards a common effect": "Each row's predicted effect is moved towards the average, by as much as a "
    "regression of held-out outcomes fails to confirm that the effects vary. The weighted residuals are added "
    "afterwards, so the estimator stays doubly robust." + OWN,
    "bounded at": "The bound on a weight is √n log(n) / 10 times its arm's mean, and at least 5 times. Here n is the "
    "effective number of rows.",
    "where nothing is hidden": "For each row, the fitted models give the bias that its blank cells would cause "
    "had they "
    "gone blank by chance. The effect is allowed a linear trend in that amount, and is read at zero. This is an "
    "extrapolation if few rows are complete." + OWN,
    "corrected for leverage": "Each row's or cluster's influence is divided by one less its share of its arm's weight, "
    "as in a jackknife.",
    "spread of the estimate across the outcome models": "The variance of the estimate when each learner in turn "
    "stands in for the stack, under the stack's weights, and across any repeated splits." + OWN,
    "allowance for extrapolation": "The square of: the share of rows that lack comparable rows, times a tenth of the "
    "standard deviation of the predicted effects. The tenth is a judgement from simulations." + OWN,
    "residual variance was multiplied": "By one plus the number of covariate columns over the number of rows, and at "
    "most by 1.7, for confounding too faint to be learned." + OWN,
    "Satterthwaite": "The degrees of freedom are few when a few rows or clusters make up most of the variance.",
    "scores": "A row's score is its term in the estimator: its predicted effect, plus its weighted residual.",
}


def defined(text: str) -> list[str]:
    return [f"“{words}”: {meaning}" for words, meaning in TERMS.items() if f" {words}" in text]
