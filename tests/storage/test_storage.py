import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import deconfound as dc
from deconfound import storage
from tests.conftest import run

SAVED = Path(__file__).parents[1] / "saved"


def assert_same(loaded, result, data, treatment):
    assert loaded.to_dict() == result.to_dict()
    np.testing.assert_array_equal(loaded.predict(data, treatment), result.predict(data, treatment))
    for name in ("balance", "overlap", "sensitivity", "individual_effects", "scores"):
        pd.testing.assert_frame_equal(getattr(loaded, name)(), getattr(result, name)(), check_exact=True)
    assert loaded.balance().attrs == result.balance().attrs


@pytest.mark.parametrize(("name", "source"), [("auto", "simulation"), ("auto_dose", "dose_simulation")])
def test_a_loaded_result_is_identical(request, tmp_path, name, source):
    result = request.getfixturevalue(name)
    result.save(tmp_path / "model")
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
    result.save(tmp_path / "model")
    loaded = dc.load(tmp_path / "model")
    assert_same(loaded, result, data, 0)
    pd.testing.assert_frame_equal(loaded.matches, result.matches)
    pd.testing.assert_frame_equal(loaded.subgroups("x5"), result.subgroups("x5"))


@pytest.mark.parametrize("name", ["arms", "dose", "matching"])
def test_files_of_format_1_still_open(name, tmp_path):
    """Never regenerate these files. They stand for what users have saved."""
    loaded, expected = dc.load(SAVED / f"v1-{name}.deconfound"), json.loads((SAVED / "v1.json").read_text())[name]
    new = pd.DataFrame({"x1": [0.5, None], "x2": [-1, 2], "x3": [0, 0.3], "x4": [1, -1], "x5": ["b", "unseen"]})
    assert [loaded.estimate, *loaded.ci, *loaded.predict(new, 1)] == pytest.approx(expected, rel=1e-4, nan_ok=True)
    loaded.report(tmp_path / "report.html")


def test_bad_files_are_clear_errors(small, tmp_path, monkeypatch):
    result, path = run(small), tmp_path / "model"
    result.save(path)
    whole = path.read_bytes()
    monkeypatch.setattr(storage, "VERSION", 3)
    newer = result._to_bytes()
    monkeypatch.undo()
    for content, message in [
        (whole[:-100], "truncated"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum"),
        (b"t,y\n1,2\n", "not a result"),
        (safetensors.numpy.save({"w": np.ones(3)}), "not a result"),
        (newer, "version 3.*Upgrade"),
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
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_the_input_is_never_overwritten(small, tmp_path):
    small.to_csv(path := tmp_path / "data.csv", index=False)
    (tmp_path / "link.html").symlink_to(path)
    result = run(path)
    for write in (lambda: result.save(path), lambda: result.report(tmp_path / "link.html")):
        with pytest.raises(dc.DeconfoundError, match="input"):
            write()
