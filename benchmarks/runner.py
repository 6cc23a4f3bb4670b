"""Run a table's cases one by one, appending each result to a file, so that a run can resume."""

import argparse
import json
import subprocess
import time
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, help="folder of the public data sets")
    options.add_argument("--results", type=Path, default=RESULTS, help="folder of the result files")
    options.add_argument("--only", nargs="+", default=[], metavar="KEY=A,B", help="run just these cases")
    options.add_argument("--shard", default="0/1", metavar="I/N", help="run every Nth case, from the Ith")
    return options


def commit():
    git = subprocess.run(
        ["git", "-C", RESULTS.parent, "describe", "--always", "--dirty"], capture_output=True, text=True
    )
    return git.stdout.strip() or None


def read(table, folder=RESULTS):
    path = folder / f"{table}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(table, cases, measure, args):
    """Call `measure(**case)` for every case that the table's file does not hold yet."""
    wanted = {key: values.split(",") for key, values in (item.split("=") for item in args.only)}
    cases = [case for case in cases if all(str(case.get(key)) in wanted[key] for key in wanted)]
    index, count = map(int, args.shard.split("/"))
    args.results.mkdir(exist_ok=True)
    made_by = commit()
    done = read(table, args.results)
    for case in cases[index::count]:
        if any(case.items() <= row.items() for row in done):
            continue
        start = time.perf_counter()
        row = case | measure(**case)
        row.setdefault("seconds", time.perf_counter() - start)
        row["commit"] = made_by
        line = json.dumps(row, default=lambda value: value.tolist())
        line = json.dumps(json.loads(line, parse_float=lambda text: float(f"{float(text):.7g}")))
        with (args.results / f"{table}.jsonl").open("a") as file:
            file.write(line + "\n")
        print(line[:240], flush=True)
