"""Time the training iterations of the authors' `causalegm` package. Run it in an environment of its own."""

import json
import sys
import time

import numpy as np
from CausalEGM import CausalEGM

if __name__ == "__main__":
    arrays, iterations = np.load(sys.argv[1]), int(sys.argv[2])
    settings = {
        "dataset": "benchmark", "output_dir": ".", "save_res": False, "save_model": False, "binary_treatment": False,
        "v_dim": arrays["v"].shape[1], "z_dims": [1, 1, 1, 7], "lr": 2e-4, "alpha": 1, "beta": 1, "gamma": 10,
        "g_d_freq": 5, "g_units": [64] * 5, "e_units": [64] * 5, "use_v_gan": False, "use_z_rec": True,
    } | {f"{name}_units": [64, 32, 8] for name in ("f", "h", "dz", "dv")}  # fmt: skip
    model = CausalEGM(settings, random_seed=0)
    model.evaluate = lambda data: (None, 0.0, 0.0)  # the training loop alone
    data = [arrays[name].astype("float32") for name in "xyv"]
    model.train(data, n_iter=20, verbose=0)  # traces its graphs
    start = time.perf_counter()
    model.train(data, n_iter=iterations - 1, verbose=0)
    print(json.dumps({"iteration_ms": 1000 * (time.perf_counter() - start) / iterations}))
