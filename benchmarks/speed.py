"""Whole-process times of every feature, beside peers in the same run. Run it on a quiet machine.

Caches are warm: a short program runs up to three times, and its best time counts. `--quick` runs only the work that
has a target, in four or five minutes.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import deconfound as dc
from benchmarks import runner, scale
from benchmarks.processes import deconfound, timed
from benchmarks.speed_tables import TABLES, WRITERS
from deconfound.cli.demos import DEMOS

ROLES = ["--treatment", "t", "--outcome", "y", "--covariates", "*"]
REPEAT_SECONDS = 7
OLD = "0.2.0"  # the release that --old-python has
# Each program starts so. `step` times one call in a running process, and `say` adds to the result.
START = """
import atexit, json, sys, time, warnings
warnings.simplefilter("ignore")
path, said = sys.argv[1], {}
say = said.update
atexit.register(lambda: print("\\n" + json.dumps(said)))
def step(name, call, times=1):
    runs = []
    for _ in range(times):
        start = time.perf_counter(), time.process_time()
        call()
        runs.append({"seconds": time.perf_counter() - start[0], "cpu_seconds": time.process_time() - start[1]})
    said.setdefault("steps", {})[name] = min(runs, key=lambda run: run["seconds"])
"""
ESTIMATE = "import deconfound as dc; r = dc.estimate(path, 't', 'y', '*', {})\n"
ARRAYS = "import pandas; from benchmarks import data, peers; x, t, y = data.arrays(pandas.read_csv(path))\n"
NEW_ROWS = """
import pandas
rows = pandas.read_csv(path).drop(columns=["t", "y"]).sample(100_000, replace=True, random_state=0)
step("one row", lambda: r.individual_effects(rows[:1]), 20)
step("100,000 rows", lambda: r.individual_effects(rows), 2)
"""
CLUSTER = (
    "import distributed, joblib; "
    "client = distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None); "
    "joblib.parallel_config('dask')"
)
TWO_FITS = """
def fit():
    import deconfound as dc
    say(estimate=dc.{call}.estimate)
def first():
    global client
    {start}
    fit()
step("from a cold start", first)
step("again", fit)
"""
MATCHES = "import zlib; say(matches=zlib.crc32(r.matches[['unit', 'match']].to_numpy('int64').tobytes()))"
QUESTIONS = {
    "diagnostics": "balance() overlap() sensitivity() heterogeneity() subgroups('x1') latent() scores()",
    "decisions": "individual_effects() effect_by('x1') best_linear(['x1','x4']) policy('higher',cost=1) "
    "policy('higher',cost=1,depth=2) policy('higher',share=0.2).gain_curve()",
    "outputs": "summary() to_dict() table1() plot() report(path+'.html') export(path+'.export') save(path+'.model')",
    "dose": "curve() shift(add=0.5) contrast(1,0) balance() overlap() individual_effects() report(path+'.html')",
}


class Bench:
    def __init__(self, args, scratch):
        self.args, self.scratch, self.file = args, scratch, cache(self._file)

    def _file(self, table, suffix="csv"):
        path = self.scratch / f"{list(TABLES).index(table)}.{suffix}"
        WRITERS[suffix](TABLES[table](self.args.data), path)
        return path

    def run(self, command, once=False, limit=None):
        runs = []
        while not runs or (not once and len(runs) < 3 and sum(run["seconds"] for run in runs) < REPEAT_SECONDS):
            runs.append(timed(command, limit, XDG_CACHE_HOME=str(self.scratch)))
        return min(runs, key=lambda run: run["seconds"])

    def python(self, code, path, python=sys.executable, **options):
        return self.run([python, "-c", START + code, path], **options)

    def ours_and_old(self, code, path, **options):
        """`RELEASE` in the code keeps their files apart."""
        pythons = {"ours": sys.executable} | ({OLD: self.args.old_python} if self.args.old_python else {})
        return {
            name: self.python(code.replace("RELEASE", name), path, each, **options) for name, each in pythons.items()
        }

    def peer(self, code, path, **options):
        row = self.python(ARRAYS + code, path, self.args.peers_python, limit=self.args.limit, **options)
        if row.get("gave_out") and row["seconds"] < self.args.limit:
            raise RuntimeError("A peer failed. --peers-python needs DoubleML and EconML.")
        return row


def fit(table, bench):
    """Beside DoubleML: as a whole script, and in a warm process that already holds the table."""
    path = bench.file(table)
    warm = "import pandas, deconfound as dc; table = pandas.read_csv(path)\n"
    warm += "step('warm', lambda: dc.estimate(table, 't', 'y', '*').ci, 2)"
    steps = bench.python(warm, path, once=True)["steps"]  # this also fills the compilation cache
    # DoubleML compiles nothing, so once it is imported its first fit is a warm one.
    peer = "import doubleml, lightgbm; step('warm', lambda: peers.doubleml(x, t, y))"
    return {
        "ours": bench.python(ESTIMATE.format("") + "r.ci", path) | {"steps": steps, "whole": True},
        "DoubleML": bench.peer(peer, path),
    }


def refits(bench):
    code = "".join(f"step({call!r}, lambda: r.{call})\n" for call in ("sensitivity(benchmark='x1')", "refute()"))
    path = bench.file("20,000 x 20", "parquet")
    bench.ours_and_old(ESTIMATE.format("") + code, path, once=True)  # fills the compilation cache
    return bench.ours_and_old(ESTIMATE.format("") + code, path, once=True)


def curve(bench):
    path, code = bench.file("Hirano-Imbens", "parquet"), ESTIMATE.format("") + "r.curve()"
    bench.python(code, path, once=True)
    return bench.ours_and_old(code, path)


def new_rows(bench):
    path, code = bench.file("ACIC 2016"), ESTIMATE.format("") + "r.save(path + '.RELEASE')" + NEW_ROWS
    forest = "model = peers.forest(x, t, y, True); step('one row', lambda: model.effect(x[:1]), 20)"
    return bench.ours_and_old(code, path, once=True) | {"EconML": bench.peer(forest, path, once=True)}


def new_rows_of(table, bench):
    return bench.ours_and_old(ESTIMATE.format("") + NEW_ROWS, bench.file(table), once=True)


def saved(bench):
    path = bench.file("ACIC 2016")
    if not Path(f"{path}.ours").exists():
        bench.ours_and_old(ESTIMATE.format("") + "r.save(path + '.RELEASE')", path, once=True)
    code = "import pandas, deconfound as dc; row = pandas.read_csv(path, nrows=1)\n"
    code += "dc.load(path + '.RELEASE').individual_effects(row)"
    return bench.ours_and_old(code, path)


def matching(table, exact, bench):
    code = ESTIMATE.format(f"method=dc.Matching(exact={exact})") + MATCHES
    return bench.ours_and_old(code, bench.file(table, "parquet"), once=True)


def feature(table, options, bench):
    return {"ours": bench.python(ESTIMATE.format(options) + "r.summary()", bench.file(table, "parquet"))}


def _call(demo):
    return f"{DEMOS[demo].command}(path, **{DEMOS[demo].settings!r})"


def dask(table, call, bench):
    """Two worker processes on this machine, beside threads."""
    path = bench.file(table, "parquet")
    bench.python(f"import deconfound as dc; dc.{call}", path, once=True)  # fills the compilation cache
    return {
        "ours": bench.python(TWO_FITS.format(start=CLUSTER, call=call) + "client.close()", path, once=True),
        "threads": bench.python(TWO_FITS.format(start="", call=call), path, once=True),
    }


def design(demo, size, bench):
    """A demo's study at another size: in a warm process, and from the command line."""
    path = bench.file(f"{size} {demo}", "parquet")
    code = f"import deconfound as dc; step('warm', lambda: dc.{_call(demo)}.summary(), 2)"
    steps = bench.python(code, path, once=True)["steps"]
    words = [DEMOS[demo].command, path]
    for name, value in DEMOS[demo].settings.items():
        words += [f"--{name}", ",".join(value) if isinstance(value, list) else value]
    return {"ours": {"steps": steps | {"command line": bench.run(deconfound(*words))}}}


def groups(bench):
    """Beside the same table without them. A first run compiles."""
    paths = [bench.file(table, "parquet") for table in ("1,000,000 in 100,000 groups", "1,000,000 x 10")]
    runs = [[bench.python(ESTIMATE.format("") + "r.summary()", path) for path in paths] for _ in range(2)]
    return dict(zip(("ours", "without groups"), runs[-1], strict=True))


def questions(table, kind, bench):
    code = "".join(f"step({call!r}, lambda: r.{call})\n" for call in QUESTIONS[kind].split())
    return {"ours": bench.python(ESTIMATE.format("") + code, bench.file(table, "parquet"), once=True)}


def reading(suffix, bench):
    """Reading and checking the file, as a step; then the cheapest analysis."""
    code = "import deconfound as dc; inspect = dc.inspect; step('inspect', lambda: inspect(path))\n"
    path = bench.file("20,000 x 20" if suffix == "xlsx" else "100,000 x 20", suffix)
    return {"ours": bench.python(code + ESTIMATE.format("method=dc.Stack(['linear'])"), path)}


def command_line(table, bench):
    path, out = bench.file(table), bench.scratch / "out"
    commands = {
        "--help": ["--help"],
        "inspect": ["inspect", path],
        "estimate": ["estimate", path, *ROLES],
        "estimate --out": ["estimate", path, *ROLES, "--out", out, "--force"],
        "predict": ["predict", out, path, "--out", bench.scratch / "predicted.csv", "--force"],
    }
    return {"ours": {"steps": {name: bench.run(deconfound(*words)) for name, words in commands.items()}}}


def published_recipe(bench):
    """One iteration of the paper's training, beside the authors' package."""
    table, steps = TABLES["Hirano-Imbens"](None), bench.args.iterations
    x, t, y = table.iloc[:, 2:].to_numpy(), table["t"].to_numpy(), table["y"].to_numpy()
    for _ in range(2):  # the first fit compiles
        start = time.perf_counter()
        dc.CausalEGM.paper(steps=steps).fit(x, t, y)
        row = {"ours": {"seconds": (time.perf_counter() - start) / steps}}
    if bench.args.authors_python:
        np.savez(path := bench.scratch / "data.npz", x=t[:, None], y=y[:, None], v=x)
        theirs = timed([bench.args.authors_python, "-P", Path(__file__).with_name("authors.py"), path, steps])
        row["the authors'"] = {"seconds": theirs["iteration_ms"] / 1000}
    return row


def interrupt(bench):
    """The longest wait after Ctrl-C, over several stages of a million-row analysis."""
    scale.write(bench.scratch / "data", "binary", 1_000_000, 100, 0)
    (temporary := bench.scratch / "tmp").mkdir()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    command, delays = deconfound("estimate", bench.scratch / "data", *ROLES, "--out", temporary / "out"), []
    for wait in (0.5, 1, 2, 3, 5, 8):
        child = subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)})
        time.sleep(wait)
        workers, start = psutil.Process(child.pid).children(recursive=True), time.perf_counter()
        child.send_signal(signal.SIGINT)
        if child.wait() != 130 or any(worker.is_running() for worker in workers) or any(temporary.iterdir()):
            raise RuntimeError(f"Ctrl-C after {wait} s did not stop cleanly")
        delays.append(time.perf_counter() - start)
    return {"ours": {"seconds": max(delays)}}


QUICK = {
    **{table: partial(fit, table) for table in ("1,500 x 9", "ACIC 2016", "100,000 x 50", "3,000 x 600")},
    "refits": refits,
    "million-dask": partial(dask, "1,000,000 x 10", "estimate(path, 't', 'y', '*')"),
}
WORK = QUICK | {
    **{f"{demo}-dask": partial(dask, f"large {demo}", _call(demo)) for demo in ("panel", "history")},
    **{
        f"{size}-{demo}": partial(design, demo, size)
        for demo in ("experiment", "panel", "history", "wide")
        for size in ("small", "large")
    },
    "hirano-imbens": curve,
    "new-rows": new_rows,
    "saved": saved,
    "matching": partial(matching, "100,000 x 20", []),
    "matching-40-strata": partial(matching, "100,000 in 40 strata", ["site"]),
    "matching-5000-strata": partial(matching, "100,000 in 5,000 strata", ["site"]),
    "new-rows-tall": partial(new_rows_of, "100,000 x 50"),
    "wide": partial(feature, "2,000 x 5,000", ""),
    "levels": partial(feature, "50,000 with many levels", ""),
    "million-groups": groups,
    "text": partial(feature, "20,000 with text", ""),
    "survival": partial(feature, "20,000 with survival times", "time='days', horizon=365"),
    "blanks": partial(feature, "20,000 with blanks", ""),
    "arms": partial(feature, "20,000 in five arms", "control=0, treatment_type='discrete'"),
    **{name: partial(feature, "20,000 x 20", f"method={name!r}") for name in ("egm", "autoencoder", "propensity-net")},
    **{f"read-{suffix}": partial(reading, suffix) for suffix in WRITERS},
    **{kind: partial(questions, "20,000 x 20", kind) for kind in ("diagnostics", "decisions", "outputs")},
    "dose-questions": partial(questions, "20,000 x 20, a dose", "dose"),
    "command-line-small": partial(command_line, "1,500 x 9"),
    "command-line-tall": partial(command_line, "100,000 x 20"),
    "published-recipe": published_recipe,
    "interrupt": interrupt,
}


def with_ratios(programs):
    """Each peer gains `ratio`, our time over its own, for the whole process and for each step."""
    ours = programs["ours"]
    for theirs in (each for name, each in programs.items() if name != "ours"):
        theirs["ratio"] = ours["seconds"] / theirs["seconds"]
        for name, step in theirs.get("steps", {}).items():
            step["ratio"] = ours["steps"][name]["seconds"] / step["seconds"]
        assert ours.get("estimate") == theirs.get("estimate"), "a cluster changed the estimate"
    return {"programs": programs}


def _beside(name, ours, peer):
    over, under = ("over ", "under ") if "gave_out" in peer else ("", "")
    text = f"{name} {over}{peer['seconds']:.3g} s ({under}{peer['ratio']:.2f})"
    if "matches" in ours:
        text += ", the same matches" if ours["matches"] == peer["matches"] else ", other matches"
    return text


def table(rows):
    """A line for each work, or for each of its steps."""
    lines = {}
    for row in rows:
        (_, ours), *peers = row["programs"].items()
        parts = {None: ours} if "steps" not in ours or "whole" in ours else {}
        for step, own in (parts | ours.get("steps", {})).items():
            others = {name: peer.get("steps", {}).get(step) if step else peer for name, peer in peers}
            beside = [_beside(name, own, peer) for name, peer in others.items() if peer]
            cells = {"seconds": own["seconds"], "CPU seconds": own.get("cpu_seconds"), "GB": own.get("gigabytes")}
            lines[f"{row['work']}: {step}" if step else row["work"]] = cells | {"peers (our share)": "; ".join(beside)}
    return lines


if __name__ == "__main__":
    options = runner.parser(__doc__)
    options.add_argument("--quick", action="store_true")
    options.add_argument("--old-python", help=f"a Python with release {OLD}")
    options.add_argument("--peers-python", default=sys.executable, help="a Python with DoubleML and EconML")
    options.add_argument("--authors-python", help="a Python with the causalegm package")
    options.add_argument("--iterations", type=int, default=3000, help="of the published recipe, to time")
    options.add_argument("--limit", type=float, default=90, help="seconds after which a peer is stopped")
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench, cases = Bench(args, Path(scratch)), [{"work": work} for work in (QUICK if args.quick else WORK)]
        runner.run("speed", cases, lambda work: with_ratios(WORK[work](bench)), args)
    print(pd.DataFrame.from_dict(table(runner.read("speed", args.results)), "index").round(3).to_string(na_rep=""))
