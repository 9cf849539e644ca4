from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from launch import assert_close, assert_same_run, refused, run, weights
from samples import QUICK, learnt, write_hdf5
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn
from twins import Twin

import lockstep


def table(rows=120):
    draw = np.random.default_rng(0)
    frame = pandas.DataFrame(
        {
            "island": draw.choice(["Dream", "Biscoe", "Torgersen"], rows),
            "mass": draw.normal(4000, 500, rows),
            "sex": draw.choice(["male", "female", None], rows),
            "year": draw.choice([2007, 2008], rows),
            "bill": draw.normal(40, 5, rows),
            "label": draw.choice(["a", "b"], rows),
        }
    )
    frame.loc[[0, 7], "mass"] = np.nan
    frame.loc[rows - 1, ["bill", "island"]] = np.nan, "Unseen"
    return frame


def test_a_table_becomes_what_scikit_learn_makes_of_it():
    frame = table()
    frame.to_csv("t.csv", index=False, na_rep="NA")
    flags = "--test-fraction 0.25 --split tail --precision fp64 --max-steps 5 --model-option hidden=4"
    said = run(f"--train t.csv --missing fill --categorical year {flags} --output out", 3)
    assert "in 1 row, 'island' has a category that the training rows lack, such as 'Unseen'" in said

    words = frame.assign(sex=frame["sex"].fillna(""))
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["mass", "bill"]),
        (MissingIndicator(error_on_new=False), ["mass", "bill"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["island", "sex", "year"]),
    ).fit(words[:90])
    x = encoder.transform(words)
    write_hdf5("t.h5", x=x, y=(frame["label"] == "b").to_numpy(int))
    run(f"--train t.h5 --normalize none {flags} --output plain", 3)
    assert_close(weights("out"), weights("plain"))

    frame.assign(note=[f"=row {row}" for row in frame.index]).iloc[:, ::-1].to_csv("new.csv", index=False)
    assert "'Unseen'" in run("predict out new.csv --ignore note --output p.csv", 2)
    expected = Twin("out").perceptron("", torch.tensor(x))
    predicted = pandas.read_csv("p.csv")
    np.testing.assert_allclose(predicted["p_b"], expected.softmax(1)[:, 1], atol=1e-9)
    assert predicted["note"][5] == "'=row 5"

    class Mlp(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(x.shape[1], 4), nn.Linear(4, 2)]).double()

        def forward(self, x):
            return self.layers[1](self.layers[0](x).relu())

    raw = torch.tensor(np.hstack([frame[["mass", "bill"]], x[:, 3:]]))
    torch.testing.assert_close(lockstep.restore(Mlp(), "out")(raw), expected)


def test_many_categories_are_embedded_and_resume_exactly():
    draw = np.random.default_rng(0)
    frame = pandas.DataFrame({"town": draw.integers(0, 50, 600), "wet": draw.choice(["yes", "no"], 600)})
    frame = frame.assign(label=frame["town"] % 2, town=[f"town {each}" for each in frame["town"]])
    frame.to_csv("t.csv", index=False)
    flags = "--train t.csv --model-option hidden=8 --model-option embedding=3 --lr 0.03 --global-batch 60"
    run(f"{flags} --epochs 8 --output whole", 2)
    run(f"{flags} --epochs 3 --output out", 2)
    run(f"{flags} --epochs 8 --output out", 2)
    assert_close(weights("out"), weights("whole"), 0)
    embedding = weights("out")["embeddings.0.weight"]
    assert embedding.shape == (51, 3) and not embedding[0].any() and weights("out")["layers.0.weight"].shape == (8, 5)
    run("predict out t.csv --output p.csv")
    assert (pandas.read_csv("p.csv")["label"] == frame["label"]).all()

    frame[frame["town"] != "town 0"].to_csv("fewer.csv", index=False)
    run(f"{flags.replace('t.csv', 'fewer.csv')} --max-steps 0 --init-from out --init-partial --output again")
    assert learnt("again")["categories"] == learnt("out")["categories"]


def test_spellings_of_one_category_are_one():
    frame = table().dropna()
    frame.replace("Dream", "Drëam").to_csv("clean.csv", index=False)
    run(f"--train clean.csv {QUICK} --output clean")
    odd = frame.assign(island=[[each, f" {each} "][row % 2] for row, each in enumerate(frame["island"])])
    odd.replace({"Dream": "Drëam", " Dream ": "Dre\u0308am"}).to_csv("odd.csv", index=False)
    run(f"--train odd.csv {QUICK} --output odd")
    assert_same_run("odd", "clean")

    frame.assign(sex=["Male", "male.", "\uff4dale", *frame["sex"][3:]]).to_csv("cased.csv", index=False)
    refused("--train cased.csv", "'Male' and 'male.'", "--label-case")
    run(f"--train cased.csv {QUICK} --label-case ignore --output cased")
    assert learnt("cased")["categories"][1]["names"] == ["female", "male"]


@pytest.mark.parametrize(
    ("cell", "phrase"),
    [
        (lambda row: f"2024-03-{row % 9 + 1:02}", "dates or times"),
        (lambda row: f"{row % 9 + 1}/3/24 12:30", "dates or times"),
        (lambda row: f"the {row}th penguin was seen", "free text"),
        (lambda row: f"{row % 30} kg", "numbers with a unit"),
        (lambda row: f"${row % 30}.50", "numbers with a unit"),
        (lambda row: "unknown" if row % 4 else row / 8, "numbers, but as text or among words"),
        (lambda row: "unknown" if row == 9 else row % 5, "line 11, column 'odd': 'unknown' is not a number"),
        (lambda row: f"{row}.jpg", "names of images"),
    ],
)
def test_words_that_are_no_categories_get_a_message(cell, phrase):
    frame = table()
    frame.assign(odd=[cell(row) for row in frame.index]).to_csv("t.csv", index=False)
    refused("--train t.csv --missing fill", phrase, "--ignore", "--categorical")
    run(f"--train t.csv --missing fill --categorical odd {QUICK} --output out")
    assert learnt("out")["categories"][-1]["input"] == 5


def test_what_takes_no_categories_or_fills_says_so():
    table().to_csv("t.csv", index=False)
    refused("--train t.csv --ignore mass,bill", "column 'sex' is empty", "--missing fill")
    refused("--train t.csv --missing drop --task autoencode", "'island' holds categories")
    refused("--train t.csv --missing drop --model transformer", "'island' holds categories")
    refused("--train t.csv --categorical label", "which is no input")
    run(f"--train t.csv {QUICK} --missing drop --output out")
    refused("predict out t.csv --missing fill --output p.csv", "--missing")
    assert not Path("p.csv").exists()
