"""Appendix B of the CausalEGM paper: how well an encoder reconstructs when part of its code is fixed."""

import jax
import numpy as np

from benchmarks import runner
from deconfound.learners.nets import layers, loop


def _reconstruction_error(nets, v, fixed):
    code = v.__array_namespace__().concat([fixed, layers.forward(nets["E"], v, "leaky")], axis=1)
    return ((layers.forward(nets["G"], code, "leaky") - v) ** 2).sum(1).mean()


def _reconstruction_step(config, state, batch):
    loss, grads = jax.value_and_grad(_reconstruction_error)(state.params, batch["v"], batch["fixed"])
    return loop.update(state, grads, loop.adamw(2e-4, (0.5, 0.9))), {"loss": loss}


def measure(seed):
    """Three of the 13 latent dimensions are fixed functions of 50 Gaussian covariates; ten are learned."""
    rng = np.random.default_rng(seed)
    sizes = np.r_[5 - np.arange(10) / 9, 0.1 - np.arange(40) / 400]
    t = rng.normal(size=(60_000, 50))
    v = (rng.uniform(-1, 1, 50) + t * np.sqrt(sizes) @ np.linalg.qr(rng.normal(size=(50, 50)))[0]).astype(np.float32)
    groups = [[7, 10], [8, *range(11, 20)], [9, *range(21, 30)]]
    fixed = np.stack([t[:, group].sum(1) / np.sqrt(len(group)) for group in groups], 1).astype(np.float32)
    nets = {"E": layers.init(rng, [50, *[64] * 5, 10]), "G": layers.init(rng, [13, *[64] * 5, 50])}
    feed = (
        {"v": v[rows], "fixed": fixed[rows]} for rows in (rng.integers(50_000, size=(1000, 32)) for _ in range(120))
    )
    states = loop.train(_reconstruction_step, None, [loop.start(nets)], [feed])
    lowest = min(float(_reconstruction_error(state.params, v[50_000:], fixed[50_000:])) for [(state, _)] in states)
    return {"held_out": lowest, "optimum": sizes[13:].sum(), "total_variance": sizes.sum()}


if __name__ == "__main__":
    runner.run("reconstruction", [{"seed": seed} for seed in range(3)], measure, runner.parser(__doc__).parse_args())
