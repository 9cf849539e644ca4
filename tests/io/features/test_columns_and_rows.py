"""Which columns are inputs, which rows there are, and which are held out."""

import json
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas
import pytest
import scipy.sparse
from launch import assert_close, refused, run, summary, weights
from samples import QUICK, TINY_TRANSFORMER, csv_text, json_lines, learnt, read_hdf5, write_csv, write_hdf5

NOISE = np.random.default_rng(0).normal(size=(200, 2))
HALVES = np.arange(200) // 100
TINY = f"{TINY_TRANSFORMER} --max-steps 2"


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sample", np.arange(200)),
        ("No", np.arange(200) + 1),
        ("X", np.arange(200)),
        ("patient_id", np.arange(200) // 4),
        ("dose", 5 * np.arange(200)),
    ],
)
def test_a_column_that_may_be_an_id_gets_a_question_in_any_order(name, values, shuffled):
    frame = pandas.DataFrame({name: values, "a": NOISE[:, 0], "label": HALVES})
    (frame.sample(frac=1, random_state=0) if shuffled else frame).to_csv("a.csv", index=False)
    refused("--train a.csv", f"'{name}'", "--ignore", "--input")
    run(f"--train a.csv --ignore {name} {QUICK} --output without")
    run(f"--train a.csv --input all {QUICK} --output with")
    assert (learnt("without")["inputs"], learnt("with")["inputs"]) == (["a"], [name, "a"])


def test_two_columns_that_may_be_the_label_get_a_question():
    Path("a.csv").write_text(csv_text(header="x,y,z,w,target"))
    refused("--train a.csv", "'y'", "'target'", "--label")


def test_a_label_file_with_its_index_in_another_order_is_refused():
    frame = pandas.DataFrame({"a": NOISE[:, 0], "label": HALVES})
    frame[["a"]].to_csv("X.csv")
    frame[["label"]].sample(frac=1, random_state=0).to_csv("y.csv")
    refused("--train X.csv --train-labels y.csv", "y.csv")
    frame[["label"]].to_csv("y.csv")
    run(f"--train X.csv --train-labels y.csv {QUICK}")


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_quotation_across_rows_gets_a_question(delimiter):
    texts = [f"sentence {'ab'[row % 2]}" for row in range(100)]
    texts[9], texts[39] = '"it begins here', 'and it ends here"'
    Path("a.txt").write_text("".join(f"{text}{delimiter}{i % 2}\n" for i, text in enumerate(texts)))
    Path("a.csv").write_text(f"text{delimiter}label\n" + Path("a.txt").read_text())
    refused(f"--train a.csv {TINY}", "line 11", "--quotes")
    assert "100 training" in run(f"--train a.csv {TINY} --quotes no")
    assert "70 training" in run(f"--train a.csv {TINY} --quotes yes")


def test_hdf5_rows_that_were_never_written_are_refused():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (600, 2), "f4", chunks=(100, 2))[:200] = NOISE
        file["y"] = np.arange(600) % 2
    refused("--train a.h5", "never written")


def cells(matrix, **more):
    labels = pandas.Categorical(np.where(HALVES, "NA", "T"))
    return anndata.AnnData(matrix, obs=pandas.DataFrame({"label": labels}, index=map(str, range(200))), **more)


def test_anndata_by_columns_reads_as_by_rows_and_has_a_category_named_na():
    counts = np.random.default_rng(0).poisson(0.5, (200, 5)).astype("f4")
    for layout in ("csr", "csc"):
        cells(getattr(scipy.sparse, f"{layout}_matrix")(counts)).write_h5ad(f"{layout}.h5ad")
        run(f"--train {layout}.h5ad --label obs/label {QUICK} --output {layout}")
    assert_close(weights("csc"), weights("csr"), 0)
    assert learnt("csc")["class_names"] == ["NA", "T"]


def test_a_data_frame_in_obsm_is_a_field():
    frame = pandas.DataFrame(NOISE, columns=["p", "q"], index=map(str, range(200)))
    cells(np.zeros((200, 1), "f4"), obsm={"proteins": frame}).write_h5ad("a.h5ad")
    run(f"--train a.h5ad --input obsm/proteins --label obs/label {QUICK} --output out")
    assert learnt("out")["scaling"]["mean"] == pytest.approx(NOISE.mean(0))


def test_the_scores_say_how_many_held_out_rows_also_occur_in_training():
    write_csv("a.csv", ["a", "b", "label"], [[*row, label] for row, label in zip(NOISE, HALVES, strict=True)] * 3)
    assert "600 of them also in training" in run(f"--train a.csv --test ./a.csv {QUICK}")
    run(f"--train a.csv --test-fraction 0.5 --split tail {QUICK} --output tail")
    assert summary("tail")["test"]["also_in_training"] == 300
    write_hdf5("a.h5", x=NOISE, y=HALVES)
    run(f"--train a.h5 --test-fraction 0.5 {QUICK} --output apart")
    assert "also_in_training" not in summary("apart")["test"]


def test_held_out_rows_stay_held_out_from_run_to_run():
    write_hdf5("a.h5", x=NOISE, y=NOISE[:, 0])
    flags = f"--train a.h5 --task regress --test-fraction 0.2 {QUICK}"
    run(f"{flags} --output 1")
    run(f"{flags} --seed 2 --init-from 1/last.safetensors --output 2")
    run(f"{flags} --seed 3 --init-from 2/last.safetensors --init-partial --output 3")
    first, second, third = (read_hdf5(f"{folder}/predictions-test.h5")["labels"].tolist() for folder in "123")
    assert first == second == third


def test_items_that_users_come_back_to_are_ranked():
    write_csv("a.csv", ["user", "item", "time"], [[user, (user + t) % 3, t] for user in range(20) for t in range(12)])
    run(f"--train a.csv --task next-item {TINY} --output out")
    assert summary("out")["test"]["hit@10"] == 1


def test_tags_for_a_row_longer_than_the_model_takes_are_refused():
    Path("a.jsonl").write_text(json_lines({"x": ["a", "b"] * 25, "y": ["p", "q"] * 25} for _ in range(4)))
    Path("long.jsonl").write_text(json_lines([{"x": ["a", "b"] * 75}] * 2))
    run(f"--train a.jsonl --task tag {TINY} --output out")
    refused("predict out long.jsonl --output p.csv", "line 1", "150 tokens", "at most 50")


def test_a_longer_test_row_is_not_cut():
    Path("a.jsonl").write_text(json_lines({"text": "ab", "y": i % 2} for i in range(4)))
    Path("b.jsonl").write_text(json_lines({"text": "abab", "y": i % 2} for i in range(4)))
    assert "warning" not in run(f"--train a.jsonl --test b.jsonl {TINY} --output out")
    assert learnt("out")["max_length"] == 4


def test_the_order_of_the_columns_is_stated_and_a_trained_model_goes_by_their_names():
    frame = pandas.DataFrame({"a": NOISE[:, 0], "b": NOISE[:, 1], "label": HALVES})
    frame.to_csv("ab.csv", index=False)
    frame[["label", "b", "a"]].to_csv("ba.csv", index=False)
    assert "a, b, in this order" in run(f"--train ab.csv {QUICK} --output ab")
    assert "b, a, in this order" in run(f"--train ba.csv {QUICK}")
    run(f"--train ba.csv --input a,b {QUICK} --output ba")
    assert_close(weights("ba"), weights("ab"), 0)


def test_a_list_nested_too_deeply_is_refused():
    write_csv("a.csv", ["x", "label"], [["[" * 9 + json.dumps(i) + "]" * 9, i % 2] for i in range(4)])
    refused("--train a.csv", "line 2", "8 deep")
