"""What is made to be shared holds no one's data."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import deconfound as dc
from tests.conftest import QUICK, run

ROWS = 613
SECRET = "zq"  # in every id, rare level and remark


@pytest.fixture(scope="module")
def people():
    rng, data = np.random.default_rng(0), dc.datasets.binary(ROWS, 4, seed=3).data
    job = np.r_[["zq astronaut", "zq bishop", "zq bishop"], rng.choice(["clerk", "nurse"], ROWS - 3)]
    return data.assign(name=[f"zq{i}@example.org" for i in range(ROWS)], x_job=job).set_axis(data.index + 7_654_000)


def cases(people):
    rng, home = np.random.default_rng(1), np.arange(ROWS) // 3
    remarks = [f"seen by zq{i} about {rng.choice(['a cough', 'the knee', 'a rash'])} this day" for i in range(ROWS)]
    return {
        "arms": (people, {}),
        "dose": (people.assign(t=people["x1"] + rng.normal(size=ROWS)), {}),
        "groups": (people.assign(x_home=[f"zq{k}" for k in home], y=people["y"] + 3 * rng.normal(size=ROWS)[home]), {}),
        "visits": (people.assign(name=[f"zq{k // 3}" for k in home]), {"cluster": "name", "covariates": "*"}),
        "text": (people.assign(x_note=remarks), {}),
        "matching": (people, {"method": dc.Matching(caliper=0.5, exact=["x_job"])}),
    }


@pytest.mark.parametrize("case", ["arms", "dose", "groups", "visits", "text", "matching"])
def test_shared_files_hold_no_id_no_rare_name_and_no_rows(people, case, tmp_path):
    data, options = cases(people)[case]
    result = run(data, id="name", **{"method": QUICK} | options)
    result.save(tmp_path / "shared"), result.save(tmp_path / "private", rows=True)
    loaded = dc.load(tmp_path / "shared")
    loaded.report(tmp_path / "report.html")
    words = [(tmp_path / "report.html").read_text("utf-8").split("base64")[0], json.dumps(result.to_dict())]
    words += [result.summary(), result.balance().to_csv(), result.subgroups("x_job").to_csv()]
    assert not any(SECRET in each for each in words)
    for name, leaks in (("shared", False), ("private", True)):
        arrays = safetensors.numpy.load_file(tmp_path / name)
        manifest = arrays.pop("manifest").tobytes().decode()
        assert (SECRET in manifest) == ("7654" in manifest.replace(".", " ").split('"range":[')[-1][:4]) == leaks
        assert any(ROWS in each.shape or ROWS // 3 + 2 in each.shape for each in arrays.values()) == leaks
    assert loaded.to_dict() == result.to_dict()
    for question in ("balance", "overlap", "sensitivity"):
        pd.testing.assert_frame_equal(getattr(loaded, question)(), getattr(result, question)())
    for question in (loaded.scores, loaded.individual_effects, lambda: loaded.subgroups(data["x1"] > 0)):
        with pytest.raises(dc.DeconfoundError, match=r"save\(path, rows=True\)"):
            question()


def test_a_shared_model_scores_common_levels_alike_and_rare_ones_as_unseen(people, tmp_path):
    result = run(people)
    result.save(tmp_path / "shared")
    before, after = (each.individual_effects(people) for each in (result, dc.load(tmp_path / "shared")))
    pd.testing.assert_frame_equal(before[3:], after[3:])
    assert after["supported"].tolist() == [False] * 3 + [True] * (ROWS - 3)
    assert result.balance()["covariate"].tolist()[-3:] == ["x_job = nurse", "x_job = clerk", "x_job = (rare levels)"]
