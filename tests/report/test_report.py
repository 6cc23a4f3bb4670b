import io
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import deconfound as dc
from deconfound import files
from tests.conftest import QUICK, run

ATTACK = "<script>document.title='run'</script>"


@pytest.fixture
def hostile(small):
    data = small.assign(t=small["t"].map({0: "=cmd()", 1: ATTACK})).rename(
        columns={"y": r"$\bad{ in $", "x1": ATTACK + "$"}
    )
    return dc.estimate(data, "t", r"$\bad{ in $", "*", control="=cmd()", method=QUICK)


def test_names_stay_text_in_plots_notebooks_and_spreadsheets(hostile, tmp_path):
    for kind in ("effects", "balance", "overlap", "sensitivity", "heterogeneity", "refute"):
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


def test_the_report_of_a_dose_has_every_section(auto_dose, tmp_path):
    auto_dose.report(tmp_path / "report.html")
    page = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")
    assert [heading.text for heading in page.select("h2")] == [
        "Dose-response curve",
        "Who was analysed",
        "Diagnostics",
        "Models",
        "Assumptions",
        "Methods",
        "Reproducing this analysis",
    ]
    assert len(page.select("img")) == 7


def test_the_report_stays_short_with_two_thousand_covariates(tmp_path):
    run(dc.datasets.binary(120, 2000).data, method=dc.Stack(["linear"], folds=2, repeats=1)).report(
        tmp_path / "report.html"
    )
    page = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")
    assert len(page.select("tr")) < 80
    assert "least balanced of 2,000" in page.text


def test_numbers_are_shown_to_the_precision_of_their_error():
    from deconfound.report.text import number

    shown = [number(*pair) for pair in [(3.4321, 0.5), (1794.3, 671), (-0.0001, 0.5), (2.5e-9, 1e-10), (np.nan, 1)]]
    assert shown == ["3.43", "1,794", "0.00", "2.50e-09", ""]
