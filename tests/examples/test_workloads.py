"""The examples on real data. LOCKSTEP_DATA names the folder that has their files."""

import os
from pathlib import Path

import anndata
import numpy as np
import pytest
from launch import ROOT, run, summary
from samples import read_hdf5

DATA = os.environ.get("LOCKSTEP_DATA")
pytestmark = [pytest.mark.skipif(not DATA, reason="LOCKSTEP_DATA is not set"), pytest.mark.timeout(700)]
CELLS = [("pbmc.h5ad", ""), ("pbmc_counts.h5ad", "--log1p")]


def train(example, file, flags=""):
    run(f"--config {ROOT}/examples/{example}.yaml --train {DATA}/{file} {flags} --output out", 2, timeout=600)
    result = summary("out")
    print(example, file, result["test"] or result["best"])
    return result


def test_dna():
    result = train("splice", "splice.csv")["test"]
    assert result["samples"] == 638 and result["accuracy"] >= 0.94 and min(result["f1_macro"], result["mcc"]) > 0.9


@pytest.mark.parametrize(("file", "flags"), CELLS)
def test_the_vae_beats_each_genes_mean(file, flags):
    result = train("pbmc-vae", file, flags)["test"]
    # In standardised units, the training cells' mean is 0.
    baseline = np.square(read_hdf5("out/predictions-test.h5")["labels"]).mean()
    run(f"predict out {DATA}/{file} --output p.h5")
    cells, rebuilt = anndata.read_h5ad(Path(DATA, file)).to_df().to_numpy(), read_hdf5("p.h5")["predictions"]
    cells, rebuilt = (np.log1p(cells), np.log1p(rebuilt)) if flags else (cells, rebuilt)
    errors = [np.square(cells - guess)[4::5].mean() for guess in (rebuilt, np.delete(cells, np.s_[4::5], 0).mean(0))]
    print("standardised baseline", baseline, "unscaled error and baseline", errors)
    assert result["mse"] < baseline and errors[0] < errors[1]


@pytest.mark.parametrize(("file", "flags"), CELLS)
def test_cell_types(file, flags):
    assert train("pbmc-cell-types", file, flags)["test"]["accuracy"] >= 0.85


def test_recommendation():
    result = train("movietweetings", "movietweetings.csv")["test"]
    assert result["samples"] == 4333 and result["hit@10"] >= 0.17 and result["ndcg@10"] >= 0.09


def test_eeg():
    result = train("eeg", "eeg_ssvep.h5")["test"]
    assert result["samples"] == 64 and result["accuracy"] >= 0.9


def test_language_model():
    assert train("shakespeare", "shakespeare.txt")["best"]["loss"] <= 1.92
