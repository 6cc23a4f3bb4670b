"""CausalEGM as a scikit-learn-style estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from deconfound.errors import DeconfoundError, listing, require_amount, require_choice, require_count
from deconfound.learners.egm import training
from deconfound.learners.egm.model import EGMModel
from deconfound.learners.egm.training import Recipe
from deconfound.learners.learner import Learner
from deconfound.learners.recipes import RECIPES, TwoRecipes
from deconfound.learners.sample import Arms, Dose, Sample, each_arm
from deconfound.table.limits import MOST_ARMS, MOST_COLUMNS

# One network misses confounders that are sharply nonlinear, or many and weak, in both of its heads at once.
# Where no other learner would catch them, these do. Each multiplies the sparsity, weight decay, steps and rate.
COMPANIONS = {"egm-flexible": (1.3, 0.2, 1.6, 1), "egm-fast": (1.2, 0.2, 1.6, 2), "egm-dense": (0, 12, 0.5, 1)}
MOST_DECAY = 15.0


class CausalEGM(TwoRecipes):
    """The encoding generative model of the covariates, the treatment and the outcome.

    Every setting left at None takes the recipe's value, which under the tuned recipe depends on the
    number of rows. `round_trip` weighs the reconstruction and adversarial losses; 0 removes them.
    """

    def __init__(
        self,
        *,
        recipe: str = "tuned",
        latent_sizes: Sequence[int] | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        sparsity: float | None = None,
        round_trip: float | None = None,
        covariate_gan: bool | None = None,
        latent_reconstruction: bool | None = None,
        treatment_type: str | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.recipe = recipe
        self.latent_sizes = latent_sizes
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.sparsity = sparsity
        self.round_trip = round_trip
        self.covariate_gan = covariate_gan
        self.latent_reconstruction = latent_reconstruction
        self.treatment_type = treatment_type
        self.random_state = random_state

    def fit(self, X: ArrayLike, treatment: ArrayLike, y: ArrayLike) -> Self:
        """Fit on raw numbers. `X` may be memory-mapped; it is never copied whole."""
        trainer, x = _Trainer.of(self), _matrix(X)
        t, outcome = _vector(treatment, "treatment", len(x), numeric=False), _vector(y, "y", len(x))
        levels = np.unique(t)
        if len(x) < 10 or len(levels) < 2 or not x.shape[1]:
            raise DeconfoundError(
                "CausalEGM needs a covariate, at least 10 rows, and a treatment that is not constant."
            )
        kind = self.treatment_type or ("discrete" if len(levels) == 2 or t.dtype.kind not in "fiu" else "continuous")
        if kind == "discrete" and len(levels) > MOST_ARMS:
            raise DeconfoundError(f"The treatment has {len(levels):,} levels; the limit is {MOST_ARMS} arms.")
        coded = levels.searchsorted(t) if kind == "discrete" else _vector(t, "treatment", len(x))
        coding = Arms(len(levels)) if kind == "discrete" else Dose.of(coded)
        seed = int(np.random.default_rng(self.random_state).integers(2**31))
        binary = set(np.unique(outcome)) == {0, 1}
        [self.model_] = trainer([Sample(x, coded, outcome, np.ones(len(x)), coding, binary, seed)])
        self.levels_ = levels if kind == "discrete" else None
        self.n_features_in_ = x.shape[1]
        self._columns = list(X.columns) if isinstance(X, pd.DataFrame) else None
        some = x[:: 1 + x.size // 4_000_000]
        self._codes, self._range = self.model_.encode(some), (some.min(0), some.max(0))
        self.history_ = pd.DataFrame(self.model_.history)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The latent code: the blocks z0, z1, z2 and z3, side by side."""
        x = self._new(X)
        return self.model_.encode(x)

    def predict(self, X: ArrayLike, treatment: ArrayLike) -> np.ndarray:
        """Expected outcomes under one treatment value, or under one for each row."""
        x = self._new(X)
        return self.model_.predict(x, self._coded(treatment, len(x))[:, None])[:, 0]

    def effect(self, X: ArrayLike) -> np.ndarray:
        """Each row's effect against the first of `levels_`: a column for each arm if there are several."""
        x = self._new(X)
        if self.levels_ is None:
            raise DeconfoundError("A dose has no single effect. Use dose_response, or predict at two doses.")
        outcomes = self.model_.predict(x, each_arm(len(x), len(self.levels_)))
        effects = outcomes[:, 1:] - outcomes[:, :1]
        return effects[:, 0] if len(self.levels_) == 2 else effects

    def dose_response(self, doses: ArrayLike, X: ArrayLike) -> np.ndarray:
        """The mean prediction over the rows of `X` at each dose."""
        x, doses = self._new(X), np.atleast_1d(doses)
        return self.model_.predict(x, np.broadcast_to(self._coded(doses, len(doses)), (len(x), len(doses)))).mean(0)

    def predict_treatment(self, X: ArrayLike) -> np.ndarray:
        """The chance of the second of two arms, of each of several arms, or the typical dose."""
        x = self._new(X)
        out, coding = self.model_.treatment(x), self.model_.coding
        if isinstance(coding, Dose):
            return coding.from_target(out[:, 0])
        return out[:, 1] if coding.count == 2 else out

    def sample(self, n: int) -> np.ndarray:
        """Synthetic covariates, decoded from a normal law with the mean and covariance of the rows' codes."""
        check_is_fitted(self)
        if not self.model_.config.round_trip:
            raise DeconfoundError("This model has no decoder to sample from, because round_trip is 0.")
        rng = np.random.default_rng(self.random_state)
        centred = self._codes - self._codes.mean(0)
        root = np.linalg.qr(centred, "r") / np.sqrt(len(centred))
        return self.model_.decode(self._codes.mean(0) + rng.standard_normal((n, len(root))) @ root).clip(*self._range)

    def _new(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        if isinstance(X, pd.DataFrame) and self._columns:
            if absent := [name for name in self._columns if name not in X]:
                raise DeconfoundError(f"X lacks the columns {listing(absent)}.")
            X = X[self._columns]
        x = _matrix(X)
        if x.shape[1] != self.n_features_in_ or not np.isfinite(x.sum(dtype=float)):
            raise DeconfoundError(f"X must have {self.n_features_in_} columns of finite numbers.")
        return x

    def _coded(self, treatment: ArrayLike, rows: int) -> np.ndarray:
        values = np.full(rows, treatment) if np.ndim(treatment) == 0 else treatment
        t = _vector(values, "treatment", rows, numeric=self.levels_ is None)
        if self.levels_ is None:
            return t
        if not np.isin(t, self.levels_).all():
            raise DeconfoundError(f"The treatment must be among {listing(self.levels_)}.")
        return self.levels_.searchsorted(t)


def _matrix(X: ArrayLike) -> np.ndarray:
    x = np.asarray(X)
    try:
        x = x if x.dtype.kind in "fiub" else x.astype(float)
    except (TypeError, ValueError) as error:
        raise DeconfoundError("X must hold numbers. dc.estimate handles text and missing values.") from error
    if x.ndim != 2:
        raise DeconfoundError(f"X must be a matrix of rows by covariates. Its shape is {x.shape}.")
    return x


def _vector(values: ArrayLike, name: str, rows: int, *, numeric: bool = True) -> np.ndarray:
    array = np.asarray(values)
    if array.shape not in ((rows,), (rows, 1)):
        raise DeconfoundError(f"{name} must have one value for each of the {rows:,} rows. Its shape is {array.shape}.")
    array = _matrix(array.reshape(-1, 1))[:, 0].astype(float) if numeric else array.ravel()
    if pd.isna(array).any() or (array.dtype.kind == "f" and np.isinf(array).any()):
        raise DeconfoundError(f"{name} holds NaN or inf.")
    return array


@dataclass(frozen=True)
class _Trainer:
    paper: bool
    overrides: dict[str, Any]
    multipliers: tuple[float, float, float, float] = (1, 1, 1, 1)

    @classmethod
    def of(cls, model: CausalEGM) -> Self:
        require_choice("recipe", model.recipe, RECIPES)
        if model.treatment_type is not None:
            require_choice("treatment_type", model.treatment_type, ("discrete", "continuous"))
        given = {f.name: getattr(model, f.name) for f in fields(Recipe) if f.name in model.get_params()}
        given = {name: value for name, value in given.items() if value is not None}
        sizes = given.get("latent_sizes", (1, 1, 1, 1))
        if np.shape(sizes) != (4,):
            raise DeconfoundError("latent_sizes must be four whole numbers, for z0 to z3.")
        for block, size in enumerate(sizes):
            require_count(f"The size of z{block}", size, int(block == 0))
        for name in given.keys() - {"latent_sizes", "covariate_gan", "latent_reconstruction"}:
            (require_count if name in ("steps", "batch_size") else require_amount)(name, given[name])
        return cls(model.recipe == "paper", given)

    def __call__(self, samples: Sequence[Sample]) -> list[EGMModel]:
        first = samples[0]
        recipe = (
            training.paper_recipe(isinstance(first.coding, Arms)) if self.paper else training.tuned_recipe(len(first.y))
        )
        sparsity, decay, steps, rate = self.multipliers
        scaled: dict[str, Any] = {
            "sparsity": sparsity * recipe.sparsity,
            "weight_decay": min(decay * recipe.weight_decay, MOST_DECAY),
            "steps": 100 * round(steps * recipe.steps / 100),
            "learning_rate": rate * recipe.learning_rate,
        }
        return training.fit(replace(recipe, **scaled | self.overrides), samples)


def egm_learners(model: CausalEGM, *, single: bool = False) -> list[Learner]:
    """The model as members of a stack. Unless `single`, its companions join it, for held-out loss to weigh."""
    trainer = _Trainer.of(model)
    if trainer.paper:
        return [Learner("egm", trainer, width=2 * MOST_COLUMNS, network=True)]
    if single or {"sparsity", "weight_decay"} & set(trainer.overrides):
        return [Learner("egm", trainer, network=True)]
    companions = [Learner(name, replace(trainer, multipliers=by), network=True) for name, by in COMPANIONS.items()]
    return [Learner("egm", trainer, network=True), *companions]
