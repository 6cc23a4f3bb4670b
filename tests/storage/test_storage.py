import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.linear_model import LogisticRegression

import deconfound as dc
from deconfound.records import KINDS
from deconfound.storage import file, schema
from tests.conftest import run


def assert_same(loaded, result, data, treatment):
    assert loaded.to_dict() == result.to_dict()
    np.testing.assert_array_equal(loaded.predict(data, treatment), result.predict(data, treatment))
    for name in ("balance", "overlap", "sensitivity", "individual_effects", "scores"):
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(result, name)(), check_exact=True)
    assert loaded.balance().attrs == result.balance().attrs


@pytest.mark.parametrize(("name", "source"), [("auto", "simulation"), ("auto_dose", "dose_simulation")])
def test_a_loaded_result_is_identical(request, tmp_path, name, source):
    result = request.getfixturevalue(name)
    result.save(tmp_path / "model", rows=True)
    loaded = dc.load(tmp_path / "model")
    assert_same(loaded, result, request.getfixturevalue(source).data[:50], 1)
    pd.testing.assert_frame_equal(loaded.heterogeneity(), result.heterogeneity())
    with pytest.raises(dc.DeconfoundError, match="needs the data"):
        loaded.refute()


def test_a_loaded_matching_keeps_its_ids_index_and_subgroups(small, tmp_path):
    data = small.assign(name=[f"p{i}" for i in range(300)], x5=["f", "m"] * 150).set_index(
        pd.date_range("2020", periods=300, freq="h").to_numpy()
    )
    result = run(data, method=dc.Matching(dc.Autoencoder(2, steps=100), exact=["x5"]), id="name")
    result.save(tmp_path / "model", rows=True)
    loaded = dc.load(tmp_path / "model")
    assert_same(loaded, result, data, 0)
    pd.testing.assert_frame_equal(loaded.matches, result.matches)
    pd.testing.assert_frame_equal(loaded.subgroups("x5"), result.subgroups("x5"))


def test_the_schema_describes_every_record_and_nothing_else():
    described = {kind: list(entry["fields"]) for kind, entry in schema.kinds().items()}
    held = {kind: [field.name for field in fields(schema.holder(kind))] for kind in described}
    held["analysis"] = held["analysis"][:-2]  # its data and its `n_jobs` stay in the process
    assert described == held
    assert {kind: f"deconfound.{entry['home']}" for kind, entry in schema.kinds().items()} == {
        kind: holder.__module__ for kind, holder in KINDS.items()
    }


def test_the_manual_lists_every_kind():
    manual = (Path(__file__).parents[2] / "docs" / "saving.md").read_text("utf-8")
    table = manual.partition("| Records of |")[2].partition("\n\n")[0]
    assert sorted(re.findall("`(.+?)`", table)) == sorted(schema.kinds())


def test_matching_on_a_users_model_is_saved_only_without_its_rows(small, tmp_path):
    result = run(small, method=dc.Matching(LogisticRegression()))
    result.save(tmp_path / "model")
    assert dc.load(tmp_path / "model").to_dict() == result.to_dict()
    with pytest.raises(dc.DeconfoundError, match="your own LogisticRegression"):
        result.save(tmp_path / "model", rows=True)


def test_opening_and_scoring_import_no_trainer_and_no_plotting(auto, tmp_path):
    auto.save(tmp_path / "model")
    code = (
        "import sys, deconfound as dc; result = dc.load(sys.argv[1]); row = {f'x{j}': [0.0] for j in range(1, 7)};"
        "result.individual_effects(row), result.predict(row, 1), result.summary();"
        "print(*{'jax', 'matplotlib', 'sklearn', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"], text=True).split() == []


def test_bad_files_are_clear_errors(small, tmp_path, monkeypatch):
    result, path = run(small), tmp_path / "model"
    result.save(path)
    whole = path.read_bytes()
    monkeypatch.setattr(file, "VERSION", 4)
    newer = result._to_bytes(rows=False)
    monkeypatch.undo()
    for content, message in [
        (whole[:-100], "truncated"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (b"t,y\n1,2\n", "not a result"),
        (safetensors.numpy.save({"w": np.ones(3)}), "not a result"),
        (newer, "version 4.*Upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(dc.DeconfoundError, match=message):
            dc.load(path)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_file_whole(small, tmp_path, monkeypatch, failure):
    def fail(_):
        raise failure

    (path := tmp_path / "model").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((dc.DeconfoundError, KeyboardInterrupt)):
        run(small).save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_the_input_is_never_overwritten(small, tmp_path):
    small.to_csv(path := tmp_path / "data.csv", index=False)
    (tmp_path / "link.html").symlink_to(path)
    result = run(path)
    for write in (lambda: result.save(path), lambda: result.report(tmp_path / "link.html")):
        with pytest.raises(dc.DeconfoundError, match="input"):
            write()
