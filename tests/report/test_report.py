import io
import os
import pickle
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import deconfound as dc
from deconfound import files
from deconfound.diagnostics.missingness import missingness
from deconfound.report import parts
from deconfound.report.authors import to_add
from deconfound.report.blocks import Text
from deconfound.report.contents import contents
from deconfound.report.export import is_export
from tests.conftest import QUICK, run

ATTACK = "<script>document.title='run'</script>"


@pytest.fixture
def hostile(small):
    data = small.assign(t=small["t"].map({0: "=cmd()", 1: ATTACK})).rename(
        columns={"y": r"$\bad{ in $", "x1": ATTACK + "$"}
    )
    return dc.estimate(data, "t", r"$\bad{ in $", "*", control="=cmd()", method=QUICK)


def test_names_stay_text_in_plots_notebooks_and_spreadsheets(hostile, tmp_path):
    for kind in ("effects", "balance", "overlap", "sensitivity", "heterogeneity", "refute", "flow"):
        hostile.plot(kind).savefig(io.BytesIO(), format="png")  # mathtext would fail on the outcome's name
    assert "<script>" not in hostile._repr_html_()
    files.write_csv(hostile.overlap().assign(**{"=x": -1.5}), tmp_path / "table.csv")
    cells = pd.read_csv(tmp_path / "table.csv")
    assert (cells["arm"][0], cells["'=x"][0]) == ("'=cmd()", -1.5)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_the_page_in_a_browser(hostile, tmp_path):
    hostile.report(page := tmp_path / "report.html")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        "chromium",
        *flags.split(),
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = BeautifulSoup(subprocess.run(command, capture_output=True, timeout=120, check=True).stdout, "html.parser")
    assert not dom.select("script, link, iframe")
    assert ATTACK in dom.select_one(".answer").text
    assert {image["src"][:5] for image in dom.select("img")} == {"data:"}


def read(result, folder):
    result.report(folder / "report.html")
    return BeautifulSoup((folder / "report.html").read_text("utf-8"), "html.parser")


def test_the_report_of_a_dose_has_every_section_and_the_networks_last(auto_dose, tmp_path):
    page = read(auto_dose, tmp_path)
    assert [each.text for each in page.select("h2")] == ["Who was analysed", "Results", "Checks", "Methods", "Appendix"]
    assert page.select("img")[0]["alt"] == "The dose-response curve of y in t"
    assert [image["alt"][:9] for image in page.select("h2")[-1].find_all_next("img")][1:] == ["CausalEGM"] * 2


def test_a_model_saved_without_rows_gives_the_same_report_with_labels_throughout(small, tmp_path):
    data = small.assign(y=(small["y"] > 1).mask(small.index < 20), t=small["t"].mask(small.index > 295))
    labels = {"t": "Statin", "y": "Stroke", "x1": "Age", "x2": "Weight"}
    run(data, labels=labels, subgroups="x2").save(tmp_path / "model")
    page = read(dc.load(tmp_path / "model"), tmp_path)
    assert page == read(run(data, labels=labels, subgroups="x2"), tmp_path)
    figures = "".join(b64decode(image["src"].split(",")[1]).decode() for image in page.select("img"))
    words = " ".join(each.get_text(" ") for each in page.select("figure, .answer, h1")) + " ".join(
        re.findall(r">([^<]+)</text>", figures)
    )
    assert all(label in words for label in labels.values())
    assert not re.search(r"\bx[12]\b", words)
    lost = data["t"][:20].sum()
    assert all(each in figures for each in ("4: the treatment is missing", f"Outcome missing: {lost:.0f}"))


def test_what_undermines_the_answer_comes_before_it(small, tmp_path):
    page = read(run(small.assign(before=3 * small["t"] + small["x4"] ** 2), negative_controls="before"), tmp_path)
    assert page.select_one(".answer").find_previous("p").text.startswith("A negative control failed")
    note = page.select_one(".cards .note").text  # Table 2 may travel alone
    assert re.match("Caution: [^.]*a negative control failed", note)


def test_blanks_that_foretell_the_outcome_and_heaped_values_are_named(small):
    data = small.assign(x1=small["x1"].mask(small["y"] > 2), x2=small["x2"].mask(small.index % 4 == 0))
    analysis = run(data.assign(x3=(70 + small["x3"]).mask(small.index < 30, 0)))._analysis
    table = missingness(analysis)
    assert [each.facts for each in table.findings] == [{"rows": len(data.dropna()), "of": 300}, {"names": ["x1"]}]
    assert table.frame["outcome_if_blank"][0] == pytest.approx(small["y"][small["y"] > 2].mean())
    assert any(each.endswith(": x3 is 0 in 10% of the rows.") for each in to_add(analysis))


def test_an_experiment_with_no_covariates_is_not_called_observational(small, tmp_path):
    page = read(run(small.assign(t=small.index % 2), covariates=[], propensity=0.5), tmp_path).text
    assert "randomised experiment" in page
    assert not any(word in page for word in ("observational", "confounder", "Balance"))


def test_a_survival_study_counts_real_events_and_reads_the_same_when_saved(small, tmp_path):
    data = small.assign(days=small["y"].rank(), died=small.index % 3 > 0)
    result = run(data, outcome="died", time="days", horizon=200, subgroups="x2")
    page, own = read(result, tmp_path), data[data["t"] == 1]
    assert "within 200 days" in page.select_one(".answer").text
    assert f"{(own['died'] & (own['days'] <= 200)).sum()} / {len(own)}" in " ".join(page.text.split())
    assert all(words in page.text for words in ("Restricted mean time difference", "Carone M (2024). Inference"))
    result.save(tmp_path / "model")
    assert read(dc.load(tmp_path / "model"), tmp_path) == page
    assert all(is_export(path.name) for path in result.export(tmp_path / "paper", "csv"))


def test_several_outcomes_share_what_is_the_same(small, tmp_path):
    data = small.assign(z=small["y"] > 1, w=small["y"] ** 2)
    results = run(data, outcome=["y", "z", "w"])
    captions = [each.text for each in read(results, tmp_path).select("figcaption")]
    assert [sum(words in each for each in captions) for words in ("Covariates, by", "Bounds under")] == [1, 3]
    names = {path.relative_to(tmp_path).as_posix() for path in results.export(tmp_path, "csv")}
    assert {"table1.csv", "effects.csv", "outcome_2/table2.csv"} <= names
    assert results.to_dict()["outcomes"]["z"]["estimate"] == results["z"].estimate
    assert "p_adjusted" in results.summary()


def test_printing_and_tables_need_no_matplotlib():
    code = (
        "import sys, deconfound as dc; data = dc.datasets.binary(200, 4).data;"
        "result = dc.estimate(data, 't', 'y', 'x*', method=dc.Stack(['linear'], repeats=1), n_jobs=1);"
        "print(result), result._repr_html_(); assert 'measured' not in result._analysis.tables;"
        "result.table1(); assert 'matplotlib' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""


def test_the_report_stays_short_with_two_thousand_covariates(tmp_path):
    run(dc.datasets.binary(120, 2000).data, method=dc.Stack(["linear"], folds=2, repeats=1)).report(
        tmp_path / "report.html"
    )
    page = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")
    assert len(page.select("tr")) < 80
    assert "least balanced of 2,000" in page.text


def test_numbers_are_shown_to_the_precision_of_their_error():
    from deconfound.report.numbers import number

    shown = [number(*pair) for pair in [(3.4321, 0.5), (1794.3, 671), (-0.0001, 0.5), (2.5e-9, 1e-10), (np.nan, 1)]]
    assert shown == ["3.43", "1,794", "0.00", "2.50e-09", ""]


def test_drawing_in_threads_leaves_matplotlibs_settings_alone(small):
    result, before = run(small), dict(matplotlib.rcParams)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: result.plot("flow")._repr_png_(), range(4)))
    assert dict(matplotlib.rcParams) == before


def test_a_part_that_fails_leaves_its_reason_and_one_that_does_not_apply_leaves_nothing(small, monkeypatch):
    def reasons():
        return [each.words for each in contents(analysis) if isinstance(each, Text) and "Left out here" in each.words]

    def fail(_):
        raise dc.DeconfoundError("The file has gone.")

    analysis = run(small)._analysis  # with no network, blanks or refits to tell of
    assert reasons() == []
    monkeypatch.setattr(parts, "balance", fail)
    assert reasons() == ["Left out here: The file has gone."]


def test_the_parts_of_the_variance_add_up_to_it(auto):
    [sheet] = (each for each in parts.estimates(auto._analysis) if each.name == "variance")
    assert sheet.frame["source"][0] == "sampling"
    assert len(sheet.frame) > 1
    assert np.linalg.norm(sheet.frame["std_error"]) == pytest.approx(auto.std_error)


def test_an_experiments_headline_has_the_relative_change_if_the_outcome_has_a_true_zero():
    data = dc.datasets.experiment(2000).data.rename(columns={"offered": "t", "spend": "y"})
    means = data.groupby("t")["y"].mean()
    headline = run(data, covariates=[], propensity=0.5).to_dict()["headline"]
    assert f"a relative change of +{100 * (means[1] / means[0] - 1):.1f}% (" in headline
    assert "relative" not in run(data.assign(y=data["y"] - 20), covariates=[], propensity=0.5).summary()


@pytest.mark.parametrize("method", [QUICK, dc.Matching()])
def test_a_result_can_be_pickled(small, method):
    result = run(small, method=method)
    again = pickle.loads(pickle.dumps(result))
    assert again.ci == result.ci
    pd.testing.assert_frame_equal(again.balance(), result.balance())


def test_captions_name_the_event_rather_than_its_column(small):
    data = small.assign(days=small["y"].rank(), status=np.where(small.index % 3, "relapse", "alive"))
    result = run(data, outcome="status", event="relapse", censored="alive", time="days", horizon=200)
    blocks = contents(result._analysis)
    assert blocks[0].words == "Effect of t on relapse"
    assert "the risk of relapse within 200 days" in result.to_dict()["headline"]
    assert [each.title for each in blocks if "status" in getattr(each, "title", "")] == []
