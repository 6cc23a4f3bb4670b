"""CausalEGM as a scikit-learn-style estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from deconfound.errors import DeconfoundError, listing, require_amount, require_choice, require_count
from deconfound.io.limits import MOST_ARMS, MOST_COLUMNS
from deconfound.learners.code import Code, learning_rows
from deconfound.learners.egm.model import EGMModel, TreatmentHead
from deconfound.learners.egm.recipe import Recipe, paper_recipe, tuned_recipe
from deconfound.learners.features import Features, targets_of
from deconfound.learners.learner import BOTH, Learner
from deconfound.learners.nets.device import start_jax
from deconfound.learners.recipes import RECIPES, TwoRecipes
from deconfound.learners.sample import Arms, Dose, Sample, Unconditional, each_arm
from deconfound.learners.scaling import Scaler, row_blocks


class CausalEGM(TwoRecipes):
    """The encoding generative model of the covariates, the treatment and the outcome.

    See Liu, Chen and Wong, "CausalEGM: a general causal inference framework by encoding generative modeling".
    A setting left at None takes the recipe's value, which under the tuned recipe depends on the number of rows.
    Its own methods give plug-in estimates. For an interval, pass it to `estimate` as the `method`.

    Args:
        recipe: "tuned", or "paper" for the published one.
        anchor: Whether to fit splines first, let them guide the encoder, and average their predictions with
            the networks'. The tuned recipe does.
        latent_sizes: Of the blocks z0 (read by both heads), z1 (the outcome's), z2 (the treatment's) and z3.
        steps: Of training.
        batch_size: Rows in each step.
        learning_rate: Adam's, at its peak.
        weight_decay: AdamW's.
        sparsity: The strength of the group lasso on the encoder's inputs.
        round_trip: The weight of the reconstruction and adversarial losses; 0 removes them, and with them the
            code that a wide table's covariates generate.
        covariate_gan: Whether a critic judges decoded covariates, besides the one that judges codes.
        latent_reconstruction: Whether a decoded code must encode back to itself.
        treatment_type: "discrete" or "continuous". By default text and two values are discrete.
        random_state: The seed.

    Attributes:
        levels_: The arms in order, or None for a dose.
        code_size_: How many shared causes of the covariates the encoder reads; 0 if it reads the columns themselves.
        history_: The training losses, by step.
        network_weights_: The networks' weight beside the anchor, for "outcome" and "treatment".

    Examples:
        >>> import deconfound as dc
        >>> study = dc.datasets.binary(1000, 4)
        >>> x = study.data.filter(regex="^x")
        >>> model = dc.CausalEGM().fit(x, study.data["t"], study.data["y"])
        >>> bool(abs(model.effect(x).mean() - study.ate) < 0.3)
        True
    """

    def __init__(
        self,
        *,
        recipe: str = "tuned",
        anchor: bool | None = None,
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
        self.anchor = anchor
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
        """Fit on raw numbers.

        Args:
            X: Finite numbers, rows by covariates: an array, or a pandas or polars data frame. An array may be
                memory-mapped; a large one is never copied whole.
            treatment: Each row's arm or dose.
            y: Each row's outcome. One that holds just 0 and 1 is fitted as a risk.

        Returns:
            This estimator.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(300, 4).data
            >>> x = data.filter(regex="^x")
            >>> model = dc.CausalEGM().fit(x, data["t"], data["y"])
            >>> model.levels_.tolist()
            [0, 1]
        """
        trainer = _Trainer.of(self, BOTH)
        x = _matrix(X)
        t = _vector(treatment, "treatment", len(x), numeric=False)
        outcome = _vector(y, "y", len(x))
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
        sample = Sample(x, coded, outcome, np.ones(len(x)), coding=coding, binary=binary, seed=seed)
        self._view, self.model_ = trainer.on_raw_values(sample)
        self.levels_ = levels if kind == "discrete" else None
        self.n_features_in_ = x.shape[1]
        self._columns = _names(X)
        some = x[:: 1 + x.size // 4_000_000]
        self._codes = self.model_.encode(_seen(self._view, some))
        self._range = (some.min(0), some.max(0))
        self.code_size_ = len(self._view.code.scale) if self._view and self._view.code else 0
        self.history_ = pd.DataFrame(self.model_.history)
        self.network_weights_ = dict.fromkeys(BOTH, 1.0) | self.model_.network_weights
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Encode rows.

        Args:
            X: Rows with the covariates that `fit` saw. A data frame's are found by name.

        Returns:
            Each row's latent code: the blocks z0, z1, z2 and z3, side by side.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(300, 4).data
            >>> x = data.filter(regex="^x")
            >>> model = dc.CausalEGM().fit(x, data["t"], data["y"])
            >>> model.transform(x).shape
            (300, 16)
        """
        x = self._new(X)
        return self.model_.encode(x)

    def predict(self, X: ArrayLike, treatment: ArrayLike) -> np.ndarray:
        """Predict outcomes under a treatment.

        Args:
            X: Rows with the covariates that `fit` saw. A data frame's are found by name.
            treatment: One arm or dose, or one for each row.

        Returns:
            Each row's expected outcome.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(300, 4).data
            >>> x = data.filter(regex="^x")
            >>> model = dc.CausalEGM().fit(x, data["t"], data["y"])
            >>> model.predict(x, 1).shape
            (300,)
        """
        x = self._new(X)
        return self.model_.predict(x, self._coded(treatment, len(x))[:, None])[:, 0]

    def effect(self, X: ArrayLike) -> np.ndarray:
        """Conditional average treatment effects (CATE), against the first of `levels_`.

        Args:
            X: Rows with the covariates that `fit` saw. A data frame's are found by name.

        Returns:
            Each row's effect, with a column for each later arm if there are several.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(300, 4).data
            >>> x = data.filter(regex="^x")
            >>> model = dc.CausalEGM().fit(x, data["t"], data["y"])
            >>> model.effect(x).shape
            (300,)
        """
        x = self._new(X)
        if self.levels_ is None:
            raise DeconfoundError("A dose has no single effect. Use dose_response, or predict at two doses.")
        outcomes = self.model_.predict(x, each_arm(len(x), len(self.levels_)))
        effects = outcomes[:, 1:] - outcomes[:, :1]
        return effects[:, 0] if len(self.levels_) == 2 else effects

    def dose_response(self, doses: ArrayLike, X: ArrayLike) -> np.ndarray:
        """The average dose-response curve.

        Args:
            doses: Where to evaluate it. Arms serve too.
            X: Rows with the covariates that `fit` saw. A data frame's are found by name.

        Returns:
            The mean prediction over the rows of `X` at each dose.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(300, 4).data
            >>> x = data.filter(regex="^x")
            >>> model = dc.CausalEGM().fit(x, data["t"], data["y"])
            >>> model.dose_response([0, 1], x).shape
            (2,)
        """
        x = self._new(X)
        doses = np.atleast_1d(doses)
        return self.model_.predict(x, np.broadcast_to(self._coded(doses, len(doses)), (len(x), len(doses)))).mean(0)

    def predict_treatment(self, X: ArrayLike) -> np.ndarray:
        """Predict the treatment from the covariates.

        Args:
            X: Rows with the covariates that `fit` saw. A data frame's are found by name.

        Returns:
            Each row's chance of the second of two arms, of each of several arms, or its median dose.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(300, 4).data
            >>> x = data.filter(regex="^x")
            >>> model = dc.CausalEGM().fit(x, data["t"], data["y"])
            >>> model.predict_treatment(x).shape
            (300,)
        """
        x = self._new(X)
        out = self.model_.treatment(x)
        coding = self.model_.coding
        if isinstance(coding, Dose):
            return coding.from_target(out[:, 0])
        return out[:, 1] if out.shape[1] == 2 else out

    def sample(self, n: int) -> np.ndarray:
        """Synthetic covariates, decoded from a normal law with the mean and covariance of the rows' codes.

        Args:
            n: How many rows to draw.

        Returns:
            An array of `n` rows by covariates, within the ranges that `fit` saw.

        Examples:
            >>> import deconfound as dc
            >>> data = dc.datasets.binary(300, 4).data
            >>> x = data.filter(regex="^x")
            >>> model = dc.CausalEGM().fit(x, data["t"], data["y"])
            >>> model.sample(5).shape
            (5, 4)
        """
        check_is_fitted(self)
        if not self.model_.config.round_trip:
            raise DeconfoundError("This model has no decoder to sample from, because round_trip is 0.")
        rng = np.random.default_rng(self.random_state)
        centred = self._codes - self._codes.mean(0)
        root = np.linalg.qr(centred, "r") / np.sqrt(len(centred))
        decoded = self.model_.decode(self._codes.mean(0) + rng.standard_normal((n, len(root))) @ root)
        if self._view is None or self._view.code is None:
            return decoded.clip(*self._range)
        drawn = np.tile(self._range[0].astype(float), (n, 1))
        drawn[:, self._view.code.columns] = self._view.code.generate(decoded[:, : self.code_size_], rng)
        return drawn.clip(*self._range)

    def _new(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        if self._columns and (names := _names(X)) and names != self._columns:
            if absent := set(self._columns) - set(names):
                raise DeconfoundError(f"X lacks the columns {listing(sorted(absent, key=str))}.")
            X = X[self._columns]  # type: ignore[index, call-overload]
        x = _matrix(X)
        if x.shape[1] != self.n_features_in_ or not np.isfinite(x.sum(dtype=float)):
            raise DeconfoundError(f"X must have {self.n_features_in_} columns of finite numbers.")
        return _seen(self._view, x)

    def _coded(self, treatment: ArrayLike, rows: int) -> np.ndarray:
        values = np.full(rows, treatment) if np.ndim(treatment) == 0 else treatment
        t = _vector(values, "treatment", rows, numeric=self.levels_ is None)
        if self.levels_ is None:
            return t
        if not np.isin(t, self.levels_).all():
            raise DeconfoundError(f"The treatment must be among {listing(self.levels_)}.")
        return self.levels_.searchsorted(t)


def _names(X: ArrayLike) -> list[Any]:
    """A data frame's columns, be it of pandas or of polars."""
    return list(getattr(X, "columns", ()))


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
    roles: tuple[str, ...]

    @classmethod
    def of(cls, model: CausalEGM, roles: tuple[str, ...]) -> Self:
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
        for name in given.keys() - {"anchor", "latent_sizes", "covariate_gan", "latent_reconstruction"}:
            (require_count if name in ("steps", "batch_size") else require_amount)(name, given[name])
        return cls(model.recipe == "paper", given, roles)

    def recipe(self, sample: Sample) -> Recipe:
        if self.paper:
            return replace(paper_recipe(isinstance(sample.coding, Arms)), **self.overrides)
        return replace(tuned_recipe(len(sample.y), dose=isinstance(sample.coding, Dose)), **self.overrides)

    @property
    def encodes(self) -> bool:
        """Does it try a code of the covariates? The published recipe's round trip is all in its networks."""
        return not self.paper and self.overrides.get("round_trip") != 0

    def __call__(self, samples: Sequence[Sample]) -> list[EGMModel]:
        start_jax()
        from deconfound.learners.egm import training

        first = samples[0]
        if any(each.x.shape[1] != first.x.shape[1] for each in samples):  # only like shapes train as one program
            return [model for each in samples for model in self([each])]
        roles = ("outcome",) if isinstance(first.coding, Unconditional) else self.roles
        return training.fit(self.recipe(first), samples, roles)

    def on_raw_values(self, sample: Sample) -> tuple[Features | None, EGMModel]:
        """A model of the columns, or else of a view through their code if that predicts held-out rows better."""
        start_jax()
        from deconfound.learners.egm import training

        recipe = self.recipe(sample)
        view = _view(sample) if self.encodes else None
        model, error = training.fit_raw(recipe, sample, self.roles, judged=view is not None)
        if view is None:
            return None, model
        on_code, its_error = training.fit_raw(recipe, replace(sample, x=_seen(view, sample.x)), self.roles, judged=True)
        return (view, on_code) if its_error < error else (None, model)


def _view(sample: Sample) -> Features | None:
    """The columns' code, if they share causes; and beside it, those that bear on treatment or outcome beyond it."""
    rows, columns = sample.x.shape
    scaler = Scaler.of(sample.x, soften=True)
    some = sample.rows(np.sort(np.random.default_rng(0).permutation(rows)[: learning_rows(columns)]))
    if (code := Code.learn(some.x, np.arange(columns))) is None:
        return None
    code = code.with_kinds(np.random.default_rng(0).permutation(some.x))
    return Features((), [], None, scaler=scaler, code=code).screened(some.x, partial(targets_of, some))[0]


def _seen(view: Features | None, x: np.ndarray) -> np.ndarray:
    return x if view is None else np.concatenate([view(x[rows]) for rows in row_blocks(x)])


def egm_learner(model: CausalEGM, roles: tuple[str, ...] = BOTH) -> Learner:
    """The model as a learner of a stack."""
    trainer = _Trainer.of(model, roles)
    learner = Learner("egm", trainer, roles, network=True, treatment_head=TreatmentHead)
    if trainer.paper:
        return replace(learner, width=2 * MOST_COLUMNS)
    return replace(learner, encodes=trainer.encodes)
