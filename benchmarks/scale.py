"""Error, coverage, time and memory as rows and columns grow, with peers beside them until they give out."""

import json
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pandas as pd

import deconfound as dc
from benchmarks import data, runner
from benchmarks.peers import CURVES, PEERS
from benchmarks.processes import timed

GRID = np.linspace(0, 3, 61)
PEER_LIMIT = 120  # seconds


def write(path, design, rows, columns, seed):
    """A folder of Parquet files, made a part at a time."""
    path.mkdir()
    size = min(rows, 100_000)
    for part in range(rows // size):
        table = getattr(dc.datasets, design)(size, columns, 1000 * seed + part).data
        table.astype("float32").to_parquet(path / f"part-{part}.parquet", compression=None, use_dictionary=False)


def fit(method, design, path):
    """Runs in the child process."""
    truth = getattr(dc.datasets, design)(10, 10)
    if method in PEERS:
        x, t, y = data.arrays(pd.read_parquet(path))
        if design == "hirano_imbens":
            return {"error": data.curve_errors(CURVES[method](x, t, y), truth.curve, GRID)["rmse"]}
        ate, (low, high), _ = PEERS[method](x, t, y)
        return {"error": abs(ate - truth.ate), "covered": bool(low <= truth.ate <= high)}
    result = dc.estimate(path, "t", "y", "*", method=method)
    if design == "hirano_imbens":
        return {"error": np.sqrt(np.mean((result.curve(GRID)["estimate"] - truth.curve(GRID)) ** 2))}
    row = {"error": abs(result.estimate - truth.ate), "std_error": result.std_error, "n_used": result.n_used}
    return row | {"covered": result.ci[0] <= truth.ate <= result.ci[1]}


def mapped(path):
    """Runs in the child process: `CausalEGM` on a memory-mapped matrix, watching the memory that is not the file."""
    import psutil

    x, peak, done = np.load(path, mmap_mode="r"), [0], threading.Event()

    def watch():
        while not done.wait(0.05):
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    rng, confounders = np.random.default_rng(0), x[:, :3].astype(float)
    t = rng.exponential(1 / (confounders[:, 0] + confounders[:, 1]))
    rate = confounders[:, 0] + confounders[:, 2]
    model = dc.CausalEGM().fit(x, t, rng.normal(t + rate * np.exp(-t * rate)))
    error = model.dose_response(GRID, x) - dc.datasets.hirano_imbens(10, 10).curve(GRID)
    done.set()
    return {"error": np.sqrt(np.mean(error**2)), "gigabytes": peak[0] / 1e9}


def measure(args, design, rows, columns, method, seed):
    for row in runner.read("scale", args.results):  # a peer that gave out on less is not tried on more
        less = row["rows"] * row["columns"] < rows * columns
        if (row["design"], row["method"]) == (design, method) and less and "gave_out" in row:
            return {"gave_out": True, "seconds": None}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "data"
        if method == "mapped":
            path, rng = path.with_suffix(".npy"), np.random.default_rng(seed)
            matrix = np.lib.format.open_memmap(path, "w+", np.float32, (rows, columns))
            for first in range(0, rows, 1000):
                rng.standard_exponential(out=matrix[first : first + 1000], dtype=np.float32)
            del matrix
        else:
            write(path, design, rows, columns, seed)
        python, limit = (args.peers_python, PEER_LIMIT) if method in PEERS else (sys.executable, None)
        return timed([python, "-m", "benchmarks.scale", "--child", method, design, path], limit)


def cases():
    sizes = [("binary", 10**power, 100, 3) for power in range(3, 7)]
    sizes += [("hirano_imbens", 10_000, columns, draws) for columns, draws in {50: 3, 1000: 2, 10_000: 1}.items()]
    plan = [(*size, "auto") for size in sizes]
    plan += [("binary", 5_000_000, 177, 1, "auto"), ("hirano_imbens", 50_000, 50_000, 1, "mapped")]
    plan += [(d, n, p, 3 if n * p < 10**6 else 1, method) for method in CURVES for d, n, p, _ in sizes]
    return [
        {"design": design, "rows": rows, "columns": columns, "method": method, "seed": seed}
        for design, rows, columns, draws, method in plan
        for seed in range(draws)
    ]


if __name__ == "__main__" and sys.argv[1:2] == ["--child"]:
    method, design, path = sys.argv[2:]
    print(json.dumps(mapped(path) if method == "mapped" else fit(method, design, path)))
elif __name__ == "__main__":
    options = runner.parser(__doc__)
    options.add_argument("--peers-python", default=sys.executable, help="a Python with EconML and DoubleML")
    args = options.parse_args()
    runner.run("scale", cases(), lambda **case: measure(args, **case), args)
