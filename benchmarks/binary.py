"""IHDP and ACIC: errors in the average and individual effects of a binary treatment."""

import numpy as np

import deconfound as dc
from benchmarks import data, runner
from benchmarks.peers import PEERS

OURS = ["auto", "egm", "autoencoder", "propensity-net"]


def measure(folder, dataset, instance, method, seed):
    study = data.binary_study(dataset, instance, folder)
    if method in PEERS:
        ate, interval, effects = PEERS[method](*data.arrays(study.data))
    else:
        try:
            result = dc.estimate(study.data, "t", "y", "*", method=method, seed=seed)
        except dc.DeconfoundError as refusal:
            return {"refused": str(refusal), "covered": False}
        ate, effects = result.estimate, result.individual_effects()["estimate"].to_numpy()
        interval = None if method == "egm-paper" else result.ci
    row = {
        "error": abs(ate - study.ate),
        "scaled_error": abs(ate - study.ate) / study.data.y.std(),
        "pehe": np.mean((effects - study.effects) ** 2),
    }
    if interval is not None:
        row |= {"covered": interval[0] <= study.ate <= interval[1], "width": interval[1] - interval[0]}
    return row


def cases(folder):
    for method in [*OURS, *PEERS]:
        for dataset, instance in data.binary_instances(folder):
            if dataset.startswith("acic2018") and method in ("autoencoder", "propensity-net"):
                continue
            yield {"dataset": dataset, "instance": instance, "method": method, "seed": 0}
    yield {"dataset": "acic2018-paper", "instance": data.PAPER_INSTANCE, "method": "egm-paper", "seed": 0}


if __name__ == "__main__":
    args = runner.parser(__doc__).parse_args()
    runner.run("binary", cases(args.data), lambda **case: measure(args.data, **case), args)
