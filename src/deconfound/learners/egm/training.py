"""CausalEGM's two recipes as settings of one fit, and the model that results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from deconfound import tasks
from deconfound.learners.egm import network
from deconfound.learners.egm.model import Config, EGMModel, Nets
from deconfound.learners.nets import layers, loop
from deconfound.learners.sample import Arms, Dose, Sample
from deconfound.learners.scaling import Scaler

CHUNK_CELLS = 4_000_000  # covariate values sent to the compiled loop at a time


@dataclass(frozen=True)
class Recipe:
    paper: bool
    latent_sizes: tuple[int, ...]
    encoder: tuple[int, ...]  # hidden widths of E, and of G
    heads: tuple[int, ...]  # of F and H
    critics: tuple[int, ...]
    steps: int
    batch_size: int
    round_trip_rows: int
    critic_steps: int
    learning_rate: float
    weight_decay: float
    sparsity: float  # strength of the group lasso on the encoder's inputs
    pooling: float  # penalty on the spread of individual effects
    round_trip: float
    covariate_gan: bool
    latent_reconstruction: bool


def paper_recipe(discrete: bool) -> Recipe:
    return Recipe(
        paper=True,
        latent_sizes=(3, 6, 3, 6) if discrete else (1, 1, 1, 7),
        encoder=(64,) * 5,
        heads=(64, 32, 8),
        critics=(64, 32, 8),
        steps=30_000,
        batch_size=32,
        round_trip_rows=32,
        critic_steps=5,
        learning_rate=2e-4,
        weight_decay=0.0,
        sparsity=0.0,
        pooling=0.0,
        round_trip=1.0,
        covariate_gan=discrete,
        latent_reconstruction=True,
    )


def tuned_recipe(rows: int) -> Recipe:
    return Recipe(
        paper=False,
        latent_sizes=(4, 4, 4, 4),
        encoder=(48, 48),
        heads=(32, 32),
        critics=(32,),
        steps=int(100 * np.clip(round(4 + np.sqrt(rows) / 6), 6, 100)),
        batch_size=128 if rows < 10_000 else 256 if rows < 100_000 else 512,
        round_trip_rows=16,
        critic_steps=1,
        learning_rate=7e-3,
        weight_decay=min(800 / rows, 3.0),
        sparsity=3.0,
        pooling=0.5 / rows**0.5,
        round_trip=0.005,
        covariate_gan=False,
        latent_reconstruction=True,
    )


def _untrained(recipe: Recipe, sample: Sample, rng: np.random.Generator) -> tuple[EGMModel, Nets]:
    coding, seen = sample.coding, ~np.isnan(sample.y)
    y, slope = sample.y[seen], 0.0
    if sample.binary:
        centre, scale = logit((y.sum() + 0.5) / (len(y) + 1)), 1.0
    else:
        if isinstance(coding, Dose):
            dose = coding.linear(sample.t[seen])
            slope = np.cov(dose, y, ddof=0)[0, 1] / (dose.var() or 1.0)
            y = y - slope * dose
        centre, scale = y.mean(), y.std() or 1.0
    config = Config(
        latent=tuple(recipe.latent_sizes),
        discrete=isinstance(coding, Arms),
        binary=sample.binary,
        activation="leaky" if recipe.paper else "silu",
        likelihood=not recipe.paper,
        round_trip=float(recipe.round_trip),
        covariate_gan=recipe.covariate_gan,
        latent_reconstruction=recipe.latent_reconstruction,
        betas=(0.5, 0.9) if recipe.paper else (0.9, 0.99),
    )
    scaler = Scaler.of(sample.x, soften=not recipe.paper)
    model = EGMModel(config, {}, scaler, coding, float(centre), float(scale), float(slope), {}, not recipe.paper)

    columns, inputs = sample.x.shape[1], model.inputs(sample.t[:1]).shape[1]
    (z0, z1, z2, _), latent = recipe.latent_sizes, sum(recipe.latent_sizes)
    init = layers.init if recipe.paper else layers.init_with_shortcut
    nets = {
        "E": init(rng, [columns, *recipe.encoder, latent]),
        "F": init(rng, [z0 + z1 + inputs, *recipe.heads, 1 if recipe.paper else 1 + inputs]),
        "H": init(rng, [z0 + z2, *recipe.heads, coding.count - 1 if isinstance(coding, Arms) else 1]),
    }
    if not recipe.paper:
        nets["E"][0]["w"] *= 0.3  # most inputs are expected to be noise
    critics = {}
    if recipe.round_trip:
        nets["G"] = layers.init(rng, [latent, *(recipe.encoder if recipe.paper else recipe.heads[:1]), columns])
        for name, size in {"z": latent, **({"v": columns} if recipe.covariate_gan else {})}.items():
            critics[name] = layers.init(rng, [size, *recipe.critics, 1], normalised=recipe.paper)
    return replace(model, nets=nets), critics


def _chunk_steps(recipe: Recipe, columns: int) -> int:
    cells = (recipe.batch_size + recipe.critic_steps * recipe.round_trip_rows) * columns
    fitting = [size for size in range(1, 101) if 100 % size == 0 and recipe.steps % size == 0]
    return max(size for size in fitting if size == 1 or size * cells <= CHUNK_CELLS)


def _feed(
    recipe: Recipe, sample: Sample, rows: np.ndarray, model: EGMModel, rng: np.random.Generator
) -> Iterator[loop.Batch]:
    columns = sample.x.shape[1]
    seen, weight, coding = ~np.isnan(sample.y), sample.weight / sample.weight.mean(), sample.coding
    by_row = {
        "t": model.inputs(sample.t),
        "target": coding.target(sample.t),
        "y": np.where(seen, sample.y if sample.binary else (sample.y - model.offset(sample.t)) / model.y_scale, 0),
        "offset": model.offset(sample.t),
        "weight": weight,
        "y_weight": weight * seen / np.mean(weight * seen),
    }
    by_row = {name: values.astype(np.float32) for name, values in by_row.items()}
    ones = np.ones(recipe.steps, np.float32)
    by_step = {
        "rate": recipe.learning_rate * (ones if recipe.paper else loop.warm_cosine(recipe.steps)),
        "shrink": recipe.sparsity * np.minimum(ones.cumsum() / (0.2 * recipe.steps), 1),
        "decay": recipe.weight_decay * ones,
        "pooling": recipe.pooling * ones,
    }
    scaled = model.scaler.lookup(sample.x)
    chunk, latent = _chunk_steps(recipe, columns), sum(recipe.latent_sizes)
    critic_shape = (chunk, recipe.critic_steps, recipe.round_trip_rows)
    for first in range(0, recipe.steps, chunk):
        tasks.checkpoint()
        index = rng.choice(rows, (chunk, recipe.batch_size))
        batch = {name: values[index] for name, values in by_row.items()} | {"v": scaled(index)}
        batch |= {name: values[first : first + chunk] for name, values in by_step.items()}
        if recipe.round_trip:
            batch["noise"] = rng.standard_normal((chunk, recipe.round_trip_rows, latent), np.float32)
            batch["critic_v"] = scaled(rng.choice(rows, critic_shape))
            batch["critic_noise"] = rng.standard_normal((*critic_shape, latent), np.float32)
            batch["mix"] = rng.random((*critic_shape, 1), np.float32)
        yield batch


def _outcome_error(model: EGMModel, sample: Sample) -> float:
    return float(np.mean((model.predict(sample.x, sample.t[:, None])[:, 0] - sample.y) ** 2))


def fit(recipe: Recipe, samples: Sequence[Sample]) -> list[EGMModel]:
    """One model for each sample. Several samples, of equal width, train as one batched program."""
    recipe = replace(recipe, round_trip_rows=min(recipe.round_trip_rows, recipe.batch_size))
    models, states, feeds, held_out = [], [], [], []
    for sample in samples:
        rng = np.random.default_rng(sample.seed)
        model, critics = _untrained(recipe, sample, rng)
        models.append(model)
        states.append(network.State(loop.start(model.nets), loop.start(critics)))
        # Training error would pick the checkpoint that overfits most, so some rows are kept back.
        seen = rng.permutation(np.flatnonzero(~np.isnan(sample.y)))
        held = seen[: min(1 + len(seen) // 10, 5000) * recipe.paper]
        held_out.append(sample.rows(held))
        feeds.append(_feed(recipe, sample, np.delete(np.arange(len(sample.y)), held), model, rng))
    chunk = _chunk_steps(recipe, samples[0].x.shape[1])
    logs: list[list[dict[str, float]]] = [[] for _ in samples]
    lowest = [np.inf] * len(samples)
    for number, members in enumerate(loop.train(network.step, models[0].config, states, feeds, long=recipe.paper), 1):
        done = number * chunk
        tasks.report("Training CausalEGM", done / recipe.steps)
        for i, (state, losses) in enumerate(members):
            logs[i].append({"step": done, **losses})
            # The paper keeps its best checkpoint; the tuned schedule anneals, so its last is its best.
            if done == recipe.steps or (recipe.paper and done % 500 == 0):
                candidate = replace(models[i], nets=state.model.params)
                error = _outcome_error(candidate, held_out[i]) if recipe.paper else 0.0
                if error <= lowest[i]:
                    models[i], lowest[i] = candidate, error
    return [
        replace(model, history={name: np.array([row[name] for row in log]) for name in log[0]})
        for model, log in zip(models, logs, strict=True)
    ]
