"""The one training loop: a pure step function, scanned over a chunk of batches at a time.

Batches, noise and schedules are made on the host. The compiled program thus depends on neither the
number of rows nor the length of training, all folds share it, and the data may be memory-mapped.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from deconfound.errors import DeconfoundError, require_count
from deconfound.learners.nets.layers import Array

Tree = Any
Batch = dict[str, Array]
Step = Callable[[Any, Tree, Batch], tuple[Tree, dict[str, Array]]]
# Folds, not products, share the cores; and small networks gain nothing from a higher level.
CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_cpu_multi_thread_eigen": False}
# Compiles a second or two sooner, and runs up to a fifth slower.
SHORT_RUN_OPTIONS = {"xla_cpu_use_fusion_emitters": False}
_first_call = threading.Lock()


class Trained(NamedTuple):
    """Parameters, and the optimiser's two running means as flat vectors (these compile fastest)."""

    params: Tree
    first: Array
    second: Array
    count: Array


def start(params: Tree) -> Trained:
    zeros = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(params)), np.float32)
    return Trained(params, zeros, zeros, np.zeros((), np.float32))


def adam(state: Trained, grads: Tree, rate: Array, betas: tuple[float, float], decay: Array = 0.0) -> Trained:
    """One step of Adam with decoupled weight decay."""
    flat, unflatten = ravel_pytree(state.params)
    grad, count = ravel_pytree(grads)[0], state.count + 1
    first = betas[0] * state.first + (1 - betas[0]) * grad
    second = betas[1] * state.second + (1 - betas[1]) * grad**2
    size = rate * jnp.sqrt(1 - betas[1] ** count) / (1 - betas[0] ** count)
    flat = flat * (1 - rate * decay) - size * first * jax.lax.rsqrt(second + 1e-14)
    return Trained(unflatten(flat), first, second, count)


def adadelta(state: Trained, grads: Tree, rate: Array) -> Trained:
    flat, unflatten = ravel_pytree(state.params)
    grad = ravel_pytree(grads)[0]
    second = 0.95 * state.second + 0.05 * grad**2
    change = grad * jnp.sqrt((state.first + 1e-6) / (second + 1e-6))
    return Trained(unflatten(flat - rate * change), 0.95 * state.first + 0.05 * change**2, second, state.count)


def shrink_rows(weights: Array, amount: Array, relief: float = 0.0) -> Array:
    """The group lasso's proximal step, gentler on rows that are already large, and more so with `relief`."""
    norm = jnp.sqrt((weights**2).sum(1, keepdims=True) + 1e-20)
    return weights * jnp.maximum(1 - amount / ((1 + 2 * norm + relief * norm**2) * norm), 0)


def warm_cosine(steps: int) -> np.ndarray:
    """Multipliers of the learning rate: a short warm-up, then cosine decay."""
    done = (np.arange(steps) + 1) / steps
    return (np.minimum(done / 0.05, 1) * (0.505 + 0.495 * np.cos(np.pi * done))).astype(np.float32)


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


@cache
def _quick_options(long: bool) -> dict[str, Any]:
    """Those of the options that this version of XLA knows."""
    options = {}
    for name, value in (CPU_OPTIONS if long else CPU_OPTIONS | SHORT_RUN_OPTIONS).items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda x: x).lower(0.0).compile({name: value})
            options[name] = value
    return {} if on_accelerator() else options


@cache
def _compiled(step: Step, config: Hashable, batched: bool, long: bool) -> Callable[[Tree, Batch], Any]:
    def chunk(state: Tree, batches: Batch) -> Any:
        # GPUs would otherwise multiply at a lower precision than prediction uses.
        with jax.default_matmul_precision("float32"):
            return jax.lax.scan(lambda state, batch: step(config, state, batch), state, batches)

    return jax.jit(jax.vmap(chunk) if batched else chunk, compiler_options=_quick_options(long))


def train(
    step: Step, config: Hashable, states: Sequence[Tree], feeds: Sequence[Iterator[Batch]], *, long: bool = False
) -> Iterator[list[tuple[Tree, dict[str, float]]]]:
    """Train the models in lockstep. After each chunk, yield each one's state and mean losses."""
    batched = len(states) > 1
    with _first_call:
        run = _compiled(step, config, batched, long)

    def join(trees: Sequence[Tree]) -> Tree:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *trees) if batched else trees[0]

    state, warm = jax.device_put(join(states)), False
    for batches in zip(*feeds, strict=True):
        if not warm:
            with _first_call:  # or threads that start together would each compile
                run.lower(state, join(batches)).compile()  # type: ignore[attr-defined]
            warm = True
        state, losses = run(state, join(batches))
        members = [jax.device_get((state, losses))]
        _require_finite(members[0][1])
        if batched:
            members = [jax.tree.map(itemgetter(i), members[0]) for i in range(len(states))]
        yield [(one, {name: float(value.mean()) for name, value in log.items()}) for one, log in members]
    _require_finite(jax.device_get(state))


def _require_finite(tree: Tree) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise DeconfoundError("Training diverged: a loss or a weight is no longer finite. Lower learning_rate.")


def train_one(step: Step, config: Hashable, params: Tree, feed: Iterator[Batch]) -> Tree:
    """The parameters at the end of training a single network."""
    for [(state, _)] in train(step, config, [start(params)], [feed]):
        params = state.params
    return params


def whole_chunks(steps: int | None, default: float, chunk: int) -> int:
    if steps is not None:
        require_count("steps", steps)
    return chunk * int(np.ceil((steps or default) / chunk))
