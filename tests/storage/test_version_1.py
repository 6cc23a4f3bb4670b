"""Files that release 0.1.0 saved, with what it answered. Never regenerate them: they stand for what users have."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import deconfound as dc

SAVED = Path(__file__).parents[1] / "saved"
ANSWERS = json.loads((SAVED / "v1-answers.json").read_text())
NEW = pd.DataFrame({"x1": [0.5, None], "x2": [-1, 2], "x3": [0, 0.3], "x4": [1, -1], "x5": ["b", "s3"]})
QUESTIONS = {
    "curve": lambda result: result.curve([0.1, 0.5]),
    "new_effects": lambda result: result.individual_effects(NEW),
    "subgroups": lambda result: result.subgroups("x5"),
}


def ask(result, question):
    answer = QUESTIONS[question](result) if question in QUESTIONS else getattr(result, question)
    return answer() if callable(answer) else answer


@pytest.mark.parametrize("name", ANSWERS)
def test_every_method_and_design_opens_whole_and_saves_again(name, tmp_path):
    loaded, expected = dc.load(SAVED / f"v1-{name}.deconfound"), dict(ANSWERS[name])
    loaded.save(tmp_path / "again", rows=True)
    warnings, predictions = expected.pop("warnings"), expected.pop("predict")
    for result in (loaded, dc.load(tmp_path / "again")):
        assert result.warnings[: len(warnings)] == warnings
        assert ["should be refitted" in each for each in result.warnings[len(warnings) :]] == [True] * (
            name == "egm-risk"
        )
        np.testing.assert_allclose(result.predict(NEW, "low" if name == "design" else 1), predictions, rtol=1e-5)
        for question, table in expected.items():
            found, saved = ask(result, question)[:3][table["columns"]], pd.DataFrame(**table)
            saved = saved.astype(dict.fromkeys(found.select_dtypes(float), float))
            pd.testing.assert_frame_equal(found, saved, check_dtype=False, rtol=1e-4, atol=1e-6, obj=question)


def test_what_was_asked_before_saving_is_still_answered():
    loaded = dc.load(SAVED / "v1-design.deconfound")
    assert len(loaded.refute()) == 10
    assert loaded.sensitivity(benchmark="x1")["scenario"].tolist() == ["chosen strength", "as strong as x1"] * 2
    assert loaded.subgroups(np.arange(120) // 60)["estimate"].notna().any()


@pytest.mark.parametrize("name", ["arms", "dose", "matching"])
def test_a_report_is_made_of_them(name, tmp_path):
    loaded, expected = dc.load(SAVED / f"v1-{name}.deconfound"), json.loads((SAVED / "v1.json").read_text())[name]
    new = NEW.assign(x5=["b", "unseen"])
    assert [loaded.estimate, *loaded.ci, *loaded.predict(new, 1)] == pytest.approx(expected, rel=1e-4, nan_ok=True)
    loaded.report(tmp_path / "report.html")
    assert "Methods" in (tmp_path / "report.html").read_text("utf-8")


def test_its_rare_levels_are_kept_until_it_is_shared(tmp_path):
    loaded = dc.load(SAVED / "v1-levels.deconfound")
    loaded.save(tmp_path / "shared"), loaded.report(tmp_path / "report.html")
    assert loaded.balance()["covariate"].str.startswith("x5 = s").sum() == 14
    assert not re.search(rb"x5 = s\d", (tmp_path / "shared").read_bytes() + (tmp_path / "report.html").read_bytes())
