"""Files as people save them give the clean file's study, or a message that names the cause."""

import gzip
import lzma
import os
import uuid
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deconfound as dc
from deconfound.io import parsing
from deconfound.report.wording import sentence
from deconfound.study.loading import load_study
from deconfound.study.spec import Spec

SPEC = Spec("t", "y", ("age", "city", "day"))


@pytest.fixture
def clean():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"t": rng.integers(2, size=60), "y": rng.normal(size=60).round(4), "age": rng.normal(50, 9, 60).round(1)}
    )
    table["city"] = rng.choice(["Zürich", "Malmö", "Oslo"], 60)
    table["day"] = pd.Timestamp("2020-01-13") + pd.to_timedelta(rng.integers(400, size=60), "D")
    table.loc[[3, 8], "age"] = np.nan
    return table


def digest(data, spec=SPEC):
    return load_study(data, spec, 10).outline.digest


TEXT = {
    "plain": lambda d: d.to_csv(index=False).encode(),
    "tabs": lambda d: d.to_csv(index=False, sep="\t").encode(),
    "decimal commas": lambda d: d.to_csv(index=False, sep=";", decimal=",").encode(),
    "bom and crlf": lambda d: d.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"),
    "windows-1252": lambda d: d.to_csv(index=False).encode("cp1252"),
    "utf-16": lambda d: d.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "titles": lambda d: ("Export, 2020\n\nWard 3,,,,\n" + d.to_csv(index=False)).encode(),
    "blank rows": lambda d: d.to_csv(index=False).replace("\n", "\n\n,,,,\n \n", 9).encode(),
    "case and spaces": lambda d: d.to_csv(index=False).replace("age", " AGE ").replace("Oslo", " oslo ", 3).encode(),
    "decomposed accent": lambda d: (
        d.to_csv(index=False).replace("ö", "o\u0308", 1).replace("Oslo", "Oslo.", 1).encode()
    ),
    "n/a": lambda d: d.to_csv(index=False, na_rep="N/A").encode(),
    "dash": lambda d: d.to_csv(index=False, na_rep="-").encode(),
    "yes and no": lambda d: d.assign(t=d["t"].map({0: "NO", 1: "Yes"})).to_csv(index=False).encode(),
    "day first": lambda d: d.to_csv(index=False, date_format="%d/%m/%Y").encode(),
    "month first": lambda d: d.to_csv(index=False, date_format="%m/%d/%y").encode(),
    "month names": lambda d: d.to_csv(index=False, date_format="%d %b %Y").encode(),
    "long dates": lambda d: d.to_csv(index=False, date_format="%A, %B %d, %Y").encode(),
    "sas dates": lambda d: d.to_csv(index=False, date_format="%d%b%Y:%H:%M:%S").encode(),
    "zoned dates": lambda d: d.to_csv(index=False, date_format="%Y-%m-%dT%H:%M+09:00").encode(),
    "row names": lambda d: d.to_csv(sep=" ", index_label=False, na_rep="NA").encode(),
    "final delimiter": lambda d: d.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1).encode(),
    "notes of several lines": lambda d: (
        d.assign(note='a\n1, 2, "e", f, g, h\n3, b, c, d, e, f').to_csv(index=False).encode()
    ),
}


@pytest.mark.parametrize("variant", TEXT)
def test_text_files(clean, tmp_path, variant):
    (tmp_path / "data1.csv").write_text("decoy")
    (path := tmp_path / "data[1].csv").write_bytes(TEXT[variant](clean))
    assert digest(path) == digest(clean)


def zipped_on_a_mac(table, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/._data.csv", b"\0\5")
        archive.writestr("data.csv", table.to_csv(index=False))


WRITERS = {
    "data.zip": zipped_on_a_mac,
    "data.csv.xz": lambda d, path: path.write_bytes(lzma.compress(d.to_csv(index=False).encode())),
    "data.feather": lambda d, path: pl.from_pandas(d).write_ipc(path),
    "views.parquet": lambda d, path: pq.write_table(pa.table(pl.from_pandas(d)), path),
    "data.csv.gz": lambda d, path: path.write_bytes(gzip.compress(d.to_csv(index=False).encode())),
    "data.parquet": lambda d, path: d.to_parquet(path),
    "data.xlsx": lambda d, path: d.to_excel(path, index=False, startrow=2),
    "data.dta": lambda d, path: d.to_stata(path, write_index=False, version=118),
    "data.sav": lambda d, path: pyreadstat.write_sav(d, str(path)),
    "data.xpt": lambda d, path: pyreadstat.write_xport(d, str(path)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats(clean, tmp_path, name):
    if name == "views.parquet":
        pytest.importorskip("pyarrow", "21", "earlier releases cannot write views")
    WRITERS[name](clean, tmp_path / name)
    assert digest(tmp_path / name) == digest(clean)


def test_frames_and_parquet_folders(clean, tmp_path):
    for part in range(12):
        clean[5 * part : 5 * part + 5].to_parquet(tmp_path / f"part-{part}.parquet")
    for data in (
        pl.from_pandas(clean),
        pl.from_pandas(clean).cast({"city": pl.Categorical}),
        pl.from_pandas(clean).lazy(),
        clean.to_dict("list"),
        clean.assign(day=clean["day"].dt.to_period("D")),
        pa.table(clean),
        clean.astype({"city": "category", "age": object}),
        tmp_path,
    ):
        assert digest(data) == digest(clean)


def test_a_spreadsheet_keeps_tiny_numbers(clean, tmp_path):
    clean["age"] *= 1e-12
    clean.to_excel(tmp_path / "data.xlsx", index=False)
    x, expected = (load_study(data, SPEC, 10).matrix.take(np.arange(60)) for data in (tmp_path / "data.xlsx", clean))
    np.testing.assert_allclose(x, expected, atol=1e-6)


def test_value_labels_name_the_arms_and_mark_refusals(clean, tmp_path):
    labels = {"t": {0: "Placebo", 1: "Drug"}, "age": {999: "Refused"}}
    pyreadstat.write_sav(clean.fillna({"age": 999}), str(tmp_path / "data.sav"), variable_value_labels=labels)
    outline = load_study(tmp_path / "data.sav", SPEC, 10).outline
    assert outline.treatment.levels[outline.treatment.chosen] == "Placebo"
    assert outline.digest == digest(clean)


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("gbk", ["北京", "上海", "广州"]),
        ("shift_jis", ["東京", "大阪", "名古屋"]),
        ("cp1251", ["Москва", "Казань", "Омск"]),
        ("cp1252", ["é", "£5", "µg"]),
        ("cp1252", ["Größe", "Süß", "Köln"]),
    ],
)
def test_legacy_encodings(clean, tmp_path, encoding, cities):
    clean.assign(city=cities * 20).to_csv(tmp_path / "data.csv", index=False, encoding=encoding)
    assert set(load_study(tmp_path / "data.csv", SPEC).outline.encoding.covariates[1].levels) == set(cities)


def test_a_transport_file_in_a_western_encoding(clean, tmp_path):
    pyreadstat.write_xport(clean.assign(city=["Z~rich", "Oslo"] * 30), str(path := tmp_path / "data.xpt"))
    path.write_bytes(path.read_bytes().replace(b"Z~rich", "Zürich".encode("latin-1")))
    assert load_study(path, SPEC).outline.encoding.covariates[1].levels == ["Oslo", "Zürich"]


def test_odd_columns_are_ignored_if_unused_and_else_read_or_named(clean, tmp_path):
    odd = pl.from_pandas(clean).with_columns(
        wide=pl.Series(range(60)).cast(pl.Int128) // 6, blob=pl.Series([bytes([255, k // 6]) for k in range(60)])
    )
    pq.write_table(pa.table(clean).append_column("blob", pa.array(odd["blob"].to_list())), tmp_path / "data.parquet")
    for data, name in ((odd, "wide"), (odd, "blob"), (tmp_path / "data.parquet", "blob")):
        assert digest(data) == digest(clean)
        assert load_study(data, Spec("t", "y", ("age",), cluster=name)).rows.cluster.max() == 9
    far = clean.assign(seen=[1.0, 9e6] * 30)
    pyreadstat.write_dta(far, str(path := tmp_path / "data.dta"), variable_format={"seen": "%td"})
    assert digest(path) == digest(clean)
    with pytest.raises(dc.DeconfoundError, match=r"'seen' cannot be read.*exclude=\['seen'\]"):
        digest(path, Spec("t", "y", ("*",)))


def test_an_unknown_time_zone_matters_only_in_a_column_that_is_used(clean, tmp_path):
    table = pa.table(clean).append_column("period", pa.array(np.arange(60) % 3, pa.timestamp("s", "Mars/Olympus")))
    pq.write_table(table, tmp_path / "data.parquet")
    for data in (table, tmp_path / "data.parquet"):
        assert digest(data) == digest(clean)
        for spec in (Spec("t", "y", ("period",)), Spec("t", "y", ("age",), cluster="period")):
            with pytest.raises(dc.DeconfoundError, match=r"'period' cannot be read: its time zone 'Mars/Olympus'"):
                digest(data, spec)


@pytest.mark.parametrize(("suffix", "write"), [("parquet", "write_parquet"), ("feather", "write_ipc")])
def test_a_file_with_128_bit_integers_opens(clean, suffix, write, tmp_path):
    wide = pl.Series(range(60)).cast(pl.Int128) // 6
    odd = pl.from_pandas(clean).with_columns(wide=wide).with_columns(nested=pl.concat_list("wide"))
    try:
        getattr(odd, write)(path := tmp_path / f"data.{suffix}")
    except pl.exceptions.ComputeError:
        pytest.skip("this release of polars cannot write them")
    assert digest(path) == digest(clean)
    assert load_study(path, Spec("t", "y", ("age",), cluster="wide")).rows.cluster.max() == 9
    with pytest.raises(dc.DeconfoundError, match=r"'nested' cannot be read.*exclude=\['nested'\]"):
        digest(path, Spec("t", "y", ("nested",)))


def test_sparks_far_dates_are_asked_about(clean, tmp_path):
    days = clean["day"].astype("datetime64[us]").mask(clean.index < 9, np.datetime64("9999-12-31", "us"))
    clean.assign(day=days).to_parquet(tmp_path / "data.parquet", use_deprecated_int96_timestamps=True)
    with pytest.raises(dc.DeconfoundError, match="9999-12-31"):
        digest(tmp_path / "data.parquet")


@pytest.mark.parametrize("log", ["_delta_log/1.json", "metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
def test_a_versioned_table_is_not_read_as_plain_parquet(clean, tmp_path, log):
    for path in (part := tmp_path / "table/data/part.parquet", tmp_path / "table" / log):
        path.parent.mkdir(parents=True)
        path.touch()
    clean.to_parquet(part)
    for folder in (tmp_path, tmp_path / "table", part.parent):
        with pytest.raises(dc.DeconfoundError, match="its own library"):
            digest(folder)
    assert digest(part) == digest(clean)


def test_a_study_owns_its_frame(clean):
    study, ages = load_study(clean, SPEC), clean["age"].to_numpy(copy=True)
    clean.loc[:, "age"] = 0.0
    np.testing.assert_array_equal(study.source.column("age").to_numpy(), ages)


def test_the_check_of_memory_knows_the_processs_own_limit(clean, monkeypatch):
    if not hasattr(psutil.Process, "rlimit"):
        pytest.skip("this system has no such limit")
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (10**6, 10**6))
    with pytest.raises(dc.DeconfoundError, match="GB is free"):
        digest(clean)


def test_the_authors_npz_layout(small, tmp_path):
    np.savez(tmp_path / "data.npz", x=small[["t"]], y=small[["y"]], v=small.iloc[:, 2:])
    assert digest(tmp_path / "data.npz", Spec("x", "y", ("v*",))) == digest(small, Spec("t", "y", ("x*",)))


def with_quotes(table, *rows):
    return table.assign(note=np.where(table.index.isin(rows), "~", "ok")).to_csv(index=False).replace("~", '"')


UNCLEAR = {
    "could be 1234 or 1.234": lambda d: d.assign(age=["1,234", "987"] * 30).to_csv(index=False),
    "2 columns are called 'age'": lambda d: pd.concat([d, d["age"]], axis=1).to_csv(index=False),
    "Line 63 .* has 6 fields": lambda d: d.to_csv(index=False) + "\n1,2,3,Oslo,2020-01-01,extra\n",
    "'age' looks numeric but holds 'old'": lambda d: d.assign(age=["old", *d["age"][1:]]).to_csv(index=False),
    "'age' looks numeric but holds '0 lb', '1 kg'": lambda d: d.assign(
        age=[f"{a} {'kg' if a % 2 else 'lb'}" for a in range(60)]
    ).to_csv(index=False),
    "day or the month first": lambda d: d.assign(day=["01/02/2024", "03/04/2024"] * 30).to_csv(index=False),
    "'1.091' could be 1091": lambda d: d.assign(age=["1.091", "475"] * 30).to_csv(index=False),
    "'2.091' could be 2091": lambda d: d.assign(y=["2.091", "1.475"] * 30, age=range(60)).to_csv(index=False, sep=";"),
    "holds '100/60'": lambda d: d.assign(age=[f"{100 + a}/60" for a in range(60)]).to_csv(index=False),
    "their century": lambda d: d.assign(day=["03/29/68", "07/18/85"] * 30).to_csv(index=False),
    "day or the year first": lambda d: d.to_csv(index=False, date_format="%y/%m/%d"),
    "Line 12 .* quotation mark": lambda d: with_quotes(d, 10),
    "Line 22 .* quotation mark": lambda d: with_quotes(d, 20, 40),
    "Line 32 .* quotation mark": lambda d: with_quotes(d, 30, 31),
    "is empty": lambda d: "\n",
    "no rows": lambda d: d[:0].to_csv(index=False),
}


@pytest.mark.parametrize("message", UNCLEAR)
def test_what_is_ambiguous_is_named(clean, tmp_path, message):
    (tmp_path / "data.csv").write_text(UNCLEAR[message](clean), "utf-8")
    with pytest.raises(dc.DeconfoundError, match=message):
        digest(tmp_path / "data.csv")


@pytest.mark.parametrize("name", [*WRITERS, "data.npz", "data.sas7bdat"])
def test_a_damaged_file_is_a_clear_error(tmp_path, name):
    (tmp_path / name).write_bytes(b"not what its name says")
    with pytest.raises(dc.DeconfoundError, match="Cannot read"):
        digest(tmp_path / name)


@pytest.mark.parametrize("name", ["data.csv.gz", "data.csv.xz"])
@pytest.mark.parametrize("damage", [lambda b: b[:-40], lambda b: b[:30] + bytes(50) + b[80:]])
def test_a_file_damaged_within_is_a_clear_error(clean, tmp_path, name, damage):
    WRITERS[name](clean, path := tmp_path / name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(dc.DeconfoundError, match="Cannot read"):
        digest(path)


def test_a_file_without_permission_is_a_clear_error(tmp_path, monkeypatch):
    def denied(*_, **__):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(dc.DeconfoundError, match="Permission denied"):  # noqa: PT012
        patch.setattr(os, "stat", denied)
        digest(tmp_path)


def test_partitions_keep_their_codes_and_a_part_may_not_lack_a_column(clean, tmp_path):
    data, spec = clean.assign(site=np.repeat(["01", "1"], 30)), Spec("t", "y", ("*",))
    pl.from_pandas(data).write_parquet(tmp_path / "polars", partition_by="site")
    data.to_parquet(tmp_path / "pandas", partition_cols="site")
    assert digest(tmp_path / "polars", spec) == digest(tmp_path / "pandas", spec) == digest(data, spec)
    clean.drop(columns="age").to_parquet(tmp_path / "pandas" / "site=01" / "0.parquet")
    with pytest.raises(dc.DeconfoundError, match="lacks 'age'"):
        digest(tmp_path / "pandas", spec)


def test_intervals_and_uuids(clean, tmp_path):
    data = clean.assign(city=pd.qcut(clean["age"], 3), key=[uuid.UUID(int=k) for k in range(60)])
    study = load_study(data, Spec("t", "y", ("city",), id="key"), 10)
    assert sorted(study.outline.encoding.covariates[0].levels) == sorted(map(str, data["city"].cat.categories))
    assert len(set(study.roster.ids)) == 60
    data.drop(columns="key").astype({"city": "interval"}).to_parquet(tmp_path / "data.parquet")
    assert len(load_study(tmp_path / "data.parquet", SPEC, 10).outline.encoding.covariates[1].levels) == 3


def test_a_workbook_is_read_as_it_is_seen(clean, tmp_path):
    data = clean.assign(city=np.repeat(["1.1", "1.10", "1.2"], 20))
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as writer:
        data.assign(y=0).to_excel(writer, sheet_name="old", index=False)
        data.to_excel(writer, sheet_name="new", index=False, startrow=2, startcol=1)
    book = openpyxl.load_workbook(path)
    book["old"].sheet_state, book["new"]["D7"] = "hidden", "#DIV/0!"
    for top in (4, 24, 44):
        book["new"].merge_cells(f"E{top}:E{top + 19}")
    book.save(path)
    spec = Spec("t", "y", SPEC.covariates, categorical=("city",))
    outline = load_study(path, spec, 10).outline
    assert outline.digest == digest(data, spec)
    assert sorted(outline.encoding.covariates[1].levels) == ["1.1", "1.10", "1.2"]
    assert "1 cells of 'age' hold the spreadsheet errors '#DIV/0!'" in sentence(outline.findings[0])


@given(
    st.lists(st.floats(-1e12, 1e12).map(lambda v: round(v, 2)), min_size=1), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_grouped_numbers_read_back(values, marks):
    column = pa.array([f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values])
    assert parsing.numbers("v", column, parsing.styles_of(pa.table({"v": column}), ())["v"]).tolist() == values
