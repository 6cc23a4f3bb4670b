"""The tables that the speed benchmark times, as a rule with the columns `t` and `y`; and the file formats."""

import numpy as np
import pandas as pd
import pyreadstat
from scipy.special import expit

from benchmarks import data
from deconfound import datasets


def binary(rows, columns):
    return datasets.binary(rows, columns).data


def with_levels(table, **counts):
    """With columns of text whose levels move the treatment and the outcome."""
    rng, table = np.random.default_rng(1), table.copy()
    for name, count in counts.items():
        level, lift = rng.integers(count, size=len(table)), rng.normal(size=count)
        table[name] = np.char.add(f"{name} ", np.arange(count).astype(str))[level]
        table["t"] = np.where(rng.random(len(table)) < 0.3, rng.binomial(1, expit(lift[level])), table["t"])
        table["y"] += lift[level]
    return table


def text(rows):
    rng, table = np.random.default_rng(1), binary(rows, 10)
    words = np.array(["".join(letters) for letters in rng.choice(list("abcdefghiklmnoprstu"), (20_000, 6))])
    numbers = rng.zipf(1.2, (rows, 60)) % len(words)
    numbers[:, 0] = np.where(table.x1 > 0, 500, 501)
    return table.drop(columns="x1").assign(notes=[" ".join(row) for row in words[numbers]])


def survival(rows):
    rng, table = np.random.default_rng(1), binary(rows, 10)
    event, lost = rng.exponential(np.exp(0.3 * table.y)), rng.exponential(3 * np.exp(0.3 * table.x2))
    return table.assign(y=(event < lost).astype(int), days=np.ceil(365 * np.minimum(event, lost)))


def blanks(rows):
    table = binary(rows, 20)
    table.iloc[:, 1:] = table.iloc[:, 1:].mask(np.random.default_rng(1).random((rows, 21)) < 0.1)
    return table


def arms(rows):
    table = binary(rows, 20)
    return table.assign(t=table.t * np.random.default_rng(1).integers(1, 5, rows))


TABLES = {
    "1,500 x 9": lambda _: binary(1500, 9),
    "ACIC 2016": lambda folder: data.binary_study("acic2016", "1", folder).data,
    "100,000 x 50": lambda _: binary(100_000, 50),
    "3,000 x 600": lambda _: binary(3000, 600),
    "Hirano-Imbens": lambda _: datasets.hirano_imbens().data,
    "100,000 x 20": lambda _: binary(100_000, 20),
    "20,000 x 20": lambda _: binary(20_000, 20),
    "20,000 x 20, a dose": lambda _: datasets.sun(20_000, 20).data,
    "100,000 in 40 strata": lambda _: with_levels(binary(100_000, 5), site=40),
    "100,000 in 5,000 strata": lambda _: with_levels(binary(100_000, 5), site=5000),
    "2,000 x 5,000": lambda _: binary(2000, 5000),
    "50,000 with many levels": lambda _: with_levels(binary(50_000, 10), region=30, job=300, town=3000),
    "1,000,000 x 10": lambda _: binary(1_000_000, 10),
    "1,000,000 in 100,000 groups": lambda _: with_levels(binary(1_000_000, 10), site=100_000),
    "20,000 with text": lambda _: text(20_000),
    "20,000 with survival times": lambda _: survival(20_000),
    "20,000 with blanks": lambda _: blanks(20_000),
    "20,000 in five arms": lambda _: arms(20_000),
    "small experiment": lambda _: datasets.experiment(2000).data,
    "large experiment": lambda _: datasets.experiment(1_000_000).data,
    "small panel": lambda _: datasets.panel(500).data,
    "large panel": lambda _: datasets.panel(125_000).data,
    "small history": lambda _: datasets.visits(1000).data,
    "large history": lambda _: datasets.visits(100_000).data,
    "small wide": lambda _: datasets.wide(2000, 300).data,
    "large wide": lambda _: datasets.wide(20_000, 1500).data,
}
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False, float_format="%.6g"),
    "csv.gz": lambda table, path: table.to_csv(path, index=False, float_format="%.6g"),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "dta": lambda table, path: table.to_stata(path, write_index=False),
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
    "xlsx": lambda table, path: table.to_excel(path, index=False),
}
