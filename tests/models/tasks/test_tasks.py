from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from launch import assert_close, records, refused, run, summary, weights
from samples import QUICK, X, json_lines, learnt, read_hdf5, write_csv, write_hdf5
from sklearn.metrics import f1_score
from torch.nn import functional
from twins import Twin

SCALED = torch.tensor((X - X.mean(0)) / X.std(0))


def test_label_sets_come_as_columns_names_indices_or_a_matrix():
    marks = (X[:, :3] > 100).astype(int)
    names = [[name for name, mark in zip("pqr", row, strict=True) if mark] for row in marks]
    write_csv("columns", [*"abcd", *"pqr"], np.c_[X, marks])
    write_csv("names", [*"abcd", "labels"], [[*x, "|".join(y)] for x, y in zip(X, names, strict=True)])
    indices = [np.flatnonzero(row).tolist() for row in marks]
    write_csv("commas", [*"abcd", "y"], [[*x, ",".join(map(str, y))] for x, y in zip(X, indices, strict=True)])
    Path("indices").write_text(json_lines({"x": x.tolist(), "y": y} for x, y in zip(X, indices, strict=True)))
    write_hdf5("matrix", x=X, y=marks.astype(bool))
    for name in ("columns", "names", "commas", "indices", "matrix"):
        label = "--label p,q,r" if name == "columns" else ""
        run(f"{QUICK} --task multilabel --precision fp64 --train {name} --test {name} {label} --output out-{name}")
        assert_close(weights(f"out-{name}"), weights("out-columns"), 0)

    scores = Twin("out-names").perceptron("", SCALED)
    result = summary("out-names")["test"]
    assert result["loss"] == pytest.approx(
        functional.binary_cross_entropy_with_logits(scores, torch.tensor(marks * 1.0))
    )
    assert result["f1_macro"] == pytest.approx(f1_score(marks, scores > 0, average="macro", zero_division=0))
    run("predict out-names columns --output p.csv")
    chosen = ["|".join(np.array(list("pqr"))[row]) for row in (scores > 0).numpy()]
    assert list(pandas.read_csv("p.csv", keep_default_na=False).labels) == chosen
    write_hdf5("stray", x=X, y=np.where(np.arange(90).reshape(30, 3) == 7, 2, marks))
    refused("--task multilabel --train stray", "row 2", "element 1")
    refused("--task multilabel --train columns --label p,a", "line 2", "column 'a'", "from 0 to 1")


def test_the_vae_logs_its_terms_apart_and_is_the_same_on_any_rank_count():
    write_csv("a.csv", [*"abcd", "label"], [[*x, "unused"] for x in X])
    flags = "--task autoencode --model vae --model-option kl-weight=0.25 --model-option reconstruction-weight=2"
    flags += " --train a.csv --test a.csv --max-steps 10 --global-batch 12 --batch-size 4 --precision fp64"
    run(f"{flags} --output one")
    run(f"{flags} --output out", 3)
    assert_close(weights("out"), weights("one"))
    for line in records("out"):
        assert line["loss"] == pytest.approx(2 * line["reconstruction"] + line["kl"] / 4)

    mean, log_variance = Twin("out").perceptron("encoder.", SCALED).chunk(2, 1)
    normal = torch.distributions.Normal
    kl = torch.distributions.kl_divergence(normal(mean, (log_variance / 2).exp()), normal(0, 1)).sum(1).mean()
    rebuilt = Twin("out").perceptron("decoder.", mean)
    error = functional.mse_loss(rebuilt, SCALED).item()
    result = summary("out")["test"]
    assert [result["kl"], result["mse"], result["reconstruction"]] == pytest.approx([kl.item(), error, 4 * error])
    run("predict out a.csv --output p.csv")
    np.testing.assert_allclose(pandas.read_csv("p.csv")[list("abcd")], rebuilt.numpy() * X.std(0) + X.mean(0))
    refused("--model vae", "--task autoencode")


def test_eegnet_tells_frequencies_apart_with_synchronised_batch_norm():
    random = np.random.default_rng(0)
    labels = np.arange(60) % 2
    waves = np.sin(np.arange(64) * (0.5 + labels[:, None, None]) + random.uniform(0, 7, (60, 1, 1)))
    write_hdf5("a.h5", x=waves + random.normal(0, 0.3, (60, 3, 64)) + random.normal(0, 50, (60, 3, 1)), y=labels)
    flags = "--model eegnet --model-option kernel=8 --model-option dropout=0 --normalize per-sample --sync-batch-norm"
    flags += " --train a.h5 --test-fraction 0.3 --global-batch 14 --lr 0.01 --precision fp64 --optimizer sgd"
    run(f"{flags} --max-steps 6 --output one")
    run(f"{flags} --max-steps 6 --output two", 2)
    assert_close(weights("two"), weights("one"))
    run(f"{flags} --epochs 15 --optimizer adamw --precision fp32 --output out", 2)
    assert summary("out")["test"]["accuracy"] > 0.9 and learnt("out")["per_sample"]
    assert read_hdf5("out/predictions-test.h5")["predictions"].shape == (18, 2)
    refused("--model eegnet", "channels by time")
