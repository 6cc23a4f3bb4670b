"""The CausalEGM paper's Table 4, its latent-size sweep (Appendix D) and its reconstruction experiment (Appendix B).

A setting's three seeds train as one batched program, which suits a GPU.
"""

from dataclasses import replace

import jax
import numpy as np

from benchmarks import data, runner
from deconfound.learners import egm_training
from deconfound.learners.sample import Dose, Sample
from deconfound.nets import layers, loop

LATENT = {"hirano-imbens": (1, 1, 1, 7), "sun": (2, 2, 2, 4)}
LOSSES = {
    "gan+latent": {"covariate_gan": True},
    "gan-only": {"covariate_gan": True, "latent_reconstruction": False},
    "neither": {"latent_reconstruction": False},
}
SIZES = {
    ",".join(map(str, sizes)): {"latent_sizes": sizes}
    for sizes in [(3, 3, 3, 21), (5, 5, 5, 35), (5, 1, 1, 7), (10, 1, 1, 7)]
}


def ablation(dataset, variant):
    recipe = replace(egm_training.paper_recipe(False), **{"latent_sizes": LATENT[dataset]} | (LOSSES | SIZES)[variant])
    studies, samples = [data.dose_study(dataset, seed) for seed in range(3)], []
    for seed, (study, _) in enumerate(studies):
        t, y, *x = study.data.to_numpy().T
        samples.append(Sample(np.stack(x, 1), t, y, np.ones(len(t)), Dose.of(t), False, seed))
    errors = []
    for (study, grid), sample, model in zip(studies, samples, egm_training.fit(recipe, samples), strict=True):

        def curve(doses, x=sample.x, model=model):
            return model.outcomes(x, np.broadcast_to(doses, (len(x), len(doses)))).mean(0)

        errors.append(data.curve_errors(curve, study.curve, np.linspace(grid[0], grid[-1], 50)))
    return {name: [each[name] for each in errors] for name in errors[0]}


def _reconstruction_error(nets, v, fixed):
    code = v.__array_namespace__().concat([fixed, layers.forward(nets["E"], v, "leaky")], axis=1)
    return ((layers.forward(nets["G"], code, "leaky") - v) ** 2).sum(1).mean()


def _reconstruction_step(config, state, batch):
    loss, grads = jax.value_and_grad(_reconstruction_error)(state.params, batch["v"], batch["fixed"])
    return loop.adam(state, grads, 2e-4, (0.5, 0.9)), {"loss": loss}


def reconstruction():
    """Three of the 13 latent dimensions are fixed functions of 50 Gaussian covariates; ten are learned."""
    rng = np.random.default_rng(0)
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


def measure(dataset, variant):
    return (reconstruction() if dataset == "appendix-b" else ablation(dataset, variant)) | {
        "device": jax.default_backend()
    }


if __name__ == "__main__":
    cases = [(dataset, variant) for dataset in LATENT for variant in LOSSES]
    cases += [*(("hirano-imbens", variant) for variant in SIZES), ("appendix-b", "reconstruction")]
    runner.run("paper", [{"dataset": d, "variant": v} for d, v in cases], measure, runner.parser(__doc__).parse_args())
