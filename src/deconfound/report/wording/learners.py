"""Words for the learners, and for how they were fitted."""

from collections.abc import Callable
from functools import partial

from deconfound.report.phrases import OWN, series

LEARNERS = {
    "egm": "CausalEGM networks (Liu et al. 2024)",
    "splines": "adaptively selected splines",
    "trees": "gradient-boosted trees (Ke et al. 2017)",
    "linear": "ridge regression",
    "smooth": "Gaussian-process regression in a learned metric (Radhakrishnan et al. 2024)",
}


def stacked(target: str, learners: list[str]) -> str:
    plain = [name.removesuffix(" on code") for name in learners]
    names = list(dict.fromkeys(LEARNERS.get(name.split("-")[0], name) for name in plain))
    if len(learners) == 1:
        return f"The {target} was modelled by {series(names)}."
    views = ", fitted both to the covariates and to a latent code of them" if plain != learners else ""
    return f"The {target} was modelled by a stack (van der Laan et al. 2007) of {series(names)}{views}."


WORDS: dict[str, str | Callable[..., str]] = {
    "outcome_stacked": partial(stacked, "outcome"),
    "treatment_stacked": partial(stacked, "treatment"),
    "cross_fitted": "Each row's predictions came from models fitted without it, by {folds}-fold cross-fitting "
    "(Chernozhukov et al. 2018).",
    "split_repeated": "Predictions were averaged over {repeats} random splits into folds.",
    "shared_bias": "The models missed some of the measured confounding: among similar rows, their errors in the "
    "treatment and in the outcome go together ({p:p}). The estimate has been corrected for the bias that this shows, "
    "and the interval widened for what it may not show. More rows, covariates that state the confounder more "
    "directly, or a richer stack would narrow it.",
    "second_order": "Similar rows' errors in the two models went together, so the estimate was corrected by a "
    "second-order term (Robins et al. 2008), and its interval widened in proportion to that term.",
    "second_order_on_code": "The estimate was corrected by a second-order term (Robins et al. 2008) on a kernel basis "
    "of the covariates' principal components. Its interval allows for confounding that the outcome's model had too "
    "few rows to learn.",
    "latent": "The shared block z0 draws most on {leaders:names}. The outcome network also reads z1 and the treatment "
    "network z2; nothing forces a confounder into z0, so these shares describe the model and do not identify "
    "confounders.",
}
ALARMS = {"shared_bias": "the models missed some measured confounding, so some bias may remain"}
REFERENCES = {
    "Robins et al. 2008": "Robins J, Li L, Tchetgen E, van der Vaart A (2008). Higher order influence functions and "
    "minimax estimation of nonlinear functionals. In Probability and Statistics: Essays in Honor of David A. "
    "Freedman, IMS Collections 2:335-421.",
    "Radhakrishnan et al. 2024": "Radhakrishnan A, Beaglehole D, Pandit P, Belkin M (2024). Mechanism for feature "
    "learning in neural networks and backpropagation-free machine learning models. Science 383:1461-1467.",
}
TERMS = {
    "latent code": "The posterior mode of a few normal causes, which generate each covariate by a normal, Bernoulli or "
    "Poisson likelihood. It was learned from the covariates alone. Where rows lay in clumps, the leading eigenvectors "
    "of their nearest-neighbour graph were added. Learners saw it beside the covariates that bore on the treatment or "
    "the outcome beyond it.",
    "stack": "A weighted mean of the learners' predictions, with the non-negative weights that minimise held-out loss. "
    "For a dose, the outcome's weights are then squared and rescaled.",
    "adaptively selected splines": "A greedy search for powers, hinges and steps of the covariates and their products, "
    "each admitted if it explains more than the best of its kind would by chance; with ridge regression on all "
    "columns, and trees on what is left." + OWN,
}
