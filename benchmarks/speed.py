"""Whole-process times, compilation included, beside peers in the same run. Run it on a quiet machine."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import deconfound as dc
from benchmarks import data, runner, scale
from benchmarks.processes import deconfound, timed
from benchmarks.real import NHEFS

ROLES = ["--treatment", "t", "--outcome", "y", "--covariates", "*"]
PEER = (
    "import sys, pandas; from benchmarks import data, peers; "
    "peers.PEERS[sys.argv[1]](*data.arrays(pandas.read_csv(sys.argv[2])))"
)


def hirano_imbens(args, scratch):
    table = dc.datasets.hirano_imbens().data
    table.to_parquet(scratch / "data.parquet")
    x, t, y = table.iloc[:, 2:].to_numpy(), table["t"].to_numpy(), table["y"].to_numpy()
    row = {"ours": timed(deconfound("estimate", scratch / "data.parquet", *ROLES))["seconds"]}
    for _ in range(2):  # the first fit compiles
        start = time.perf_counter()
        dc.CausalEGM.paper(steps=args.iterations).fit(x, t, y)
        row["paper_iteration_ms"] = 1000 * (time.perf_counter() - start) / args.iterations
    if args.authors_python:
        np.savez(scratch / "data.npz", x=t[:, None], y=y[:, None], v=x)
        script = Path(__file__).with_name("authors.py")
        theirs = timed([args.authors_python, "-P", script, scratch / "data.npz", args.iterations])
        row["authors_iteration_ms"] = theirs["iteration_ms"]
    return row


def acic2016(args, scratch):
    data.binary_study("acic2016", "1", args.data).data.to_csv(scratch / "data.csv", index=False)
    cache, command = {"XDG_CACHE_HOME": str(scratch)}, deconfound("estimate", scratch / "data.csv", *ROLES)
    forest, bcf = ([args.peers_python, "-c", PEER, peer, scratch / "data.csv"] for peer in ("causal-forest", "bcf"))
    timed(command, **cache)
    rounds = [[timed(command), timed(command, **cache), timed(forest)] for _ in range(3)]  # these times are close
    medians = np.median([[run["seconds"] for run in runs] for runs in rounds], 0)
    return dict(zip(["ours", "ours_again", "causal-forest"], medians, strict=True)) | {"bcf": timed(bcf)["seconds"]}


def nhefs(args, scratch):
    command = deconfound("estimate", args.data / "nhefs/NHEFS.csv", "--treatment", "qsmk", "--outcome", "wt82_71")
    command += ["--covariates", ",".join(NHEFS), "--out", scratch / "out", "--force"]
    return {name: timed(command, XDG_CACHE_HOME=str(scratch))["seconds"] for name in ("ours", "ours_again")}


def interrupt(args, scratch):
    """Press Ctrl-C at several stages of a million-row analysis."""
    scale.write(scratch / "data", "binary", 1_000_000, 100, 0)
    (temporary := scratch / "tmp").mkdir()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    command, delays = deconfound("estimate", scratch / "data", *ROLES, "--out", temporary / "out"), []
    for wait in (0.5, 1.5, 3, 5, 8, 13, 21, 34):
        child = subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)})
        time.sleep(wait)
        workers, start = psutil.Process(child.pid).children(recursive=True), time.perf_counter()
        child.send_signal(signal.SIGINT)
        if child.wait() != 130 or any(worker.is_running() for worker in workers) or any(temporary.iterdir()):
            raise RuntimeError(f"Ctrl-C after {wait} s did not stop cleanly")
        delays.append(time.perf_counter() - start)
    return {"delays": delays}


WORK = {"hirano-imbens": hirano_imbens, "acic2016": acic2016, "nhefs": nhefs, "interrupt": interrupt}

if __name__ == "__main__":
    options = runner.parser(__doc__)
    options.add_argument("--authors-python", help="a Python with the causalegm package")
    options.add_argument("--peers-python", default=sys.executable, help="a Python with EconML and stochtree")
    options.add_argument("--iterations", type=int, default=3000, help="of the published recipe, to time")
    args = options.parse_args()

    def measure(work):
        with tempfile.TemporaryDirectory() as scratch:
            return WORK[work](args, Path(scratch))

    runner.run("speed", [{"work": work} for work in WORK], measure, args)
