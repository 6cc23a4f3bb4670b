"""Streaming and distribution change where the work is done, and never the answer."""

import os
import pickle
import signal
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

import deconfound as dc
from deconfound import tasks
from deconfound.cli.demos import DEMOS
from deconfound.designs.dose import traces
from deconfound.nuisance import folds
from deconfound.study import matrix
from deconfound.study.loading import load_study
from deconfound.study.spec import Spec
from tests.conftest import run, within


@pytest.fixture
def folder(simulation, tmp_path):
    data = simulation.data.assign(t=simulation.data["t"].mask(simulation.data.index % 50 == 0))
    for part in range(3):
        data[500 * part : 500 * part + 500].to_parquet(tmp_path / f"part-{part}.parquet", row_group_size=200)
    return tmp_path


def test_a_streamed_table_gives_the_answer_of_a_held_one(folder, monkeypatch):
    held = run(folder)
    monkeypatch.setattr(matrix, "HELD_CELLS", 0)
    streamed = run(folder)
    assert all(part.held is None for part in streamed._analysis.source.study.matrix.parts)
    assert streamed.to_dict() == held.to_dict()
    pd.testing.assert_frame_equal(streamed.individual_effects(folder), held.individual_effects(folder))


def test_every_row_is_scored_when_only_some_train_or_are_traced(monkeypatch):
    monkeypatch.setattr(folds, "TRAINING_ROWS", 1000)
    monkeypatch.setattr(traces, "TRACED_ROWS", 1000)
    monkeypatch.setattr(matrix, "SAMPLE_CELLS", 0)
    study = dc.datasets.sun(10_000, 6)
    result = run(study.data, method=dc.Stack(["splines"]))
    curve = result.curve([0, 1, 2])
    assert result.n_used == 10_000
    assert within(curve["estimate"], study.curve(curve["dose"]), curve["std_error"])
    assert not within(curve["estimate"], study.curve(curve["dose"]) + 0.2, curve["std_error"])


def test_a_bad_value_beyond_the_sample_is_still_found(monkeypatch):
    monkeypatch.setattr(matrix, "SAMPLE_CELLS", 0)
    data = dc.datasets.binary(10_000, 4).data
    data.loc[9998, "x2"] = np.inf
    with pytest.raises(dc.DeconfoundError, match="infinite"):
        run(data)


def test_a_parquet_table_is_not_shipped_to_workers(folder):
    whole = load_study(folder, Spec("t", "y", ("x*",)), 10).matrix
    shipped, rows = pickle.dumps(whole), np.arange(whole.shape[0])
    assert len(shipped) < whole.take(rows).nbytes / 4
    np.testing.assert_array_equal(pickle.loads(shipped).take(rows), whole.take(rows))


def test_a_failure_stops_the_other_tasks():
    started, stopped = threading.Event(), threading.Event()

    def endless():
        started.set()
        try:
            while not stopped.wait(0.01):
                tasks.checkpoint()
        finally:
            stopped.set()

    with pytest.raises(ZeroDivisionError):
        list(tasks.run("", [endless, lambda: started.wait() / 0], 2))
    assert stopped.wait(30)


def test_a_dask_cluster_gives_the_local_answer_even_if_a_worker_dies(folder):
    distributed = pytest.importorskip("distributed")
    method = dc.Stack([dc.CausalEGM(steps=100, round_trip=0), "trees"])
    expected, killed = run(folder, method=method).to_dict(), []
    linear = dc.Stack(["linear"], folds=2, repeats=1)
    over_time = [
        partial(entry, dataset(400).data, **DEMOS[name].settings, method=linear)
        for name, entry, dataset in (
            ("panel", dc.did, dc.datasets.panel),
            ("history", dc.longitudinal, dc.datasets.visits),
        )
    ]
    locally = [study().estimate for study in over_time]
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client, parallel_config("dask"):
        victim = next(iter(client.run(os.getpid).values()))

        def kill_midway(stage, share):
            if stage == "Training" and share > 0.3 and not killed:
                killed.append(os.kill(victim, signal.SIGKILL))

        with tasks.reporting_to(kill_midway):
            assert run(folder, method=method).to_dict() == expected
        assert [study().estimate for study in over_time] == locally
    assert killed
