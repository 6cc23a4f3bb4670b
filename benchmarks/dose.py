"""Dose-response curves: the CausalEGM paper's Tables 1, 3 and 4, and its latent sizes (Appendix D)."""

import numpy as np

import deconfound as dc
from benchmarks import data, runner
from benchmarks.baselines import BASELINES

SEEDS = range(5)  # the defaults were tuned on seeds from 100 up
PAPER_LATENT = {"sun": (2, 2, 2, 4), "colangelo-lee": (5, 5, 5, 5)}
LOSSES = {
    "gan+latent": {"covariate_gan": True},
    "gan-only": {"covariate_gan": True, "latent_reconstruction": False},
    "neither": {"latent_reconstruction": False},
}
SIZES = {
    "-".join(map(str, sizes)): {"latent_sizes": sizes}
    for sizes in [(3, 3, 3, 21), (5, 5, 5, 35), (5, 1, 1, 7), (10, 1, 1, 7)]
}
VARIANTS = {"default": {}, "no-round-trip": {"round_trip": 0}} | LOSSES | SIZES


def configured(method, dataset, variant):
    settings = VARIANTS[variant]
    if method == "egm-paper":
        return dc.CausalEGM.paper(**{"latent_sizes": PAPER_LATENT.get(dataset)} | settings)
    return dc.CausalEGM(**settings) if method == "egm" else method


def measure(folder, dataset, method, variant, seed):
    study, grid = data.dose_study(dataset, seed, folder)
    row = {}
    if method in BASELINES:
        curve = BASELINES[method](*data.arrays(study.data))
    else:
        result = dc.estimate(study.data, "t", "y", "*", method=configured(method, dataset, variant), seed=seed)

        def curve(doses):
            return result.curve(doses)["estimate"].to_numpy()

        table = result.curve(grid).query("supported")
        truth = study.curve(table["dose"])
        if method != "egm-paper":
            row["band_covered"] = ((table["band_low"] <= truth) & (truth <= table["band_high"])).all()
    observed = data.curve_errors(curve, study.curve, study.data["t"].to_numpy())
    row |= data.curve_errors(curve, study.curve, grid) | {f"observed_{name}": value for name, value in observed.items()}
    return row | {"curve": curve(np.linspace(grid[0], grid[-1], 21))}


def cases():
    def block(datasets, method, variant, seeds):
        return [{"dataset": d, "method": method, "variant": variant, "seed": s} for d in datasets for s in seeds]

    for method in ("auto", "egm", "egm-paper", *BASELINES):
        yield from block(data.DOSE_SETS, method, "default", SEEDS)
    yield from block(data.DOSE_SETS, "egm-paper", "no-round-trip", SEEDS[:3])
    for variant in LOSSES:
        yield from block(data.DOSE_SETS[:2], "egm-paper", variant, SEEDS[:3])
    for variant in SIZES:
        yield from block(data.DOSE_SETS[:1], "egm-paper", variant, SEEDS[:3])


if __name__ == "__main__":
    args = runner.parser(__doc__).parse_args()
    runner.run("dose", list(cases()), lambda **case: measure(args.data, **case), args)
