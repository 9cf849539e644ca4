import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest
from launch import refused, run, summary
from samples import QUICK, X, Y, csv_text, idx, learnt, write_hdf5
from sklearn.preprocessing import StandardScaler

CLEAN = csv_text(X / 8)
RESAVED = {
    "bom-crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "utf-16-tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "title": ("Données,,,,\n\n" + CLEAN.replace("\n", "\n,,,,\n")).encode(),
    "quotes": ('"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"').encode(),
    "names": csv_text(X / 8, Y * 1.0, " A, B ,C,D, Label ").encode(),
    "pandas-index": csv_text(np.c_[np.arange(30), X / 8], header=",a,b,c,d,label").encode(),
    "measure-named-like-an-id": csv_text(X / 8, header="URIC_ACID,lipid_id,c,d,label").encode(),
    "row-numbers": csv_text(np.c_[np.arange(1, 31), X / 8].astype(object), header="ID,a,b,c,d,label")
    .replace(".0,", ",")
    .encode(),
    "id": csv_text(np.c_[np.arange(30), X / 8], header="id,a,b,c,d,label").encode(),
}


@pytest.mark.parametrize("kind", RESAVED)
def test_a_resaved_csv_gives_the_clean_result(kind):
    Path("a.csv").write_bytes(RESAVED[kind])
    run(f"{QUICK} --train a.csv --output out")
    scaler = StandardScaler().fit(X / 8)
    assert learnt("out")["scaling"] == {"mean": pytest.approx(scaler.mean_), "deviation": pytest.approx(scaler.scale_)}
    assert (learnt("out")["outputs"], learnt("out")["class_names"]) == (3, [])


def test_columns_are_matched_by_name_and_names_are_sorted():
    names = np.array(["pear", "apple", "fig"])[Y]
    Path("train.csv").write_text(csv_text(y=names))
    Path("test.csv").write_text(csv_text(X[:, ::-1], names, "d,c,b,a,label"))
    run(f"{QUICK} --train train.csv --valid train.csv --test test.csv --output out")
    assert learnt("out")["class_names"] == ["apple", "fig", "pear"]
    with h5py.File("out/predictions-test.h5") as test, h5py.File("out/predictions-valid.h5") as valid:
        np.testing.assert_array_equal(test["predictions"], valid["predictions"])
        assert list(test["labels"][:3]) == [2, 0, 1]


@pytest.mark.parametrize(
    ("split", "held_out"),
    [("every-nth", [4, 9, 14, 19, 24, 29]), ("tail", range(24, 30)), ("group:g", [0, 1, 2, 3, 4, 5])],
)
def test_rows_are_held_out_and_never_fitted(split, held_out):
    Path("a.csv").write_text(csv_text(np.c_[X, 9 - np.arange(30) // 6], np.arange(30), "a,b,c,d,g,y"))
    run(f"{QUICK} --train a.csv --input a,b,c,d --task regress --test-fraction 0.2 --split {split} --output out")
    with h5py.File("out/predictions-test.h5") as file:
        assert list(file["labels"][:, 0]) == list(held_out)
    assert learnt("out")["scaling"]["mean"] == pytest.approx(np.delete(X, held_out, 0).mean(0))


def test_weights_bring_their_scaling_with_them():
    Path("a.csv").write_text(csv_text())
    Path("other.csv").write_text(csv_text(X * 3.0))
    run(f"{QUICK} --train a.csv --test a.csv --output first")
    run(f"{QUICK} --train other.csv --test a.csv --init-from first/last.safetensors --max-steps 0 --output second")
    assert summary("second")["test"]["loss"] == summary("first")["test"]["loss"]


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("a,b,label\n1,2,0\n3,1\n4,5,1\n", ["line 3", "2 fields", "header has 3"]),
        ("a,label\n1,2,0\n3,4,1\n", ["line 2", "3 fields"]),
        ("a,label\n1,0\n\n2,-1\n", ["line 4", "'-1'", "out of range"]),
        ("a,label\n1,0\n2,-2\n", ["line 3", "out of range"]),
        ("a,label\n1,0\n,1\n", ["line 3", "column 'a'", "--missing"]),
        ("a,label\n1,0\n\x1b[2J,1\n", ["line 3", "'\\x1b[2J' is not a number"]),
        ('a,label\n1,0\n"2,1\n3,0\n', ["line 3", "quotation mark"]),
        ("a;label\n1,234;0\n2,500;1\n", ["line 2", "--decimal"]),
        ("5.1,3.5,setosa\n4.9,3.0,virginica\n", ["line 1", "--header no"]),
        ("a,label\n1,cat\n2,NA\n3,dog\n", ["line 3", "--missing drop"]),
        ("a;label\n0,5;950\n0,7;1.250\n", ["line 3", "--decimal"]),
        ("a;label\n1.210;0\n2.500;1\n", ["line 2", "--decimal"]),
        ("a,label\nAC,cat\nGT,null\n", ["line 3", "--missing drop"]),
        ("a,label\nAC,cat\nNA,dog\n", ["line 3", "--missing drop"]),
        ("a,label\nAC,cat\na,label\nGT,dog\n", ["line 3", "repeats the header"]),
        ("a,a,label\n1,2,0\n", ["two columns"]),
        ("a,lable\n1,0\n", ["'lable'", "--label"]),
        ("a,label\n", ["no rows"]),
        ("", ["empty"]),
    ],
)
def test_a_bad_csv_is_refused_with_its_place(text, phrases):
    Path("bad.csv").write_text(text)
    refused("--train bad.csv", "bad.csv", *phrases)
    assert not Path("runs").exists()


def test_other_bad_files_are_refused():
    Path("a.csv").write_text(csv_text())
    Path("higher.csv").write_text(csv_text(y=Y + 1))
    refused("--train a.csv --test higher.csv", "higher.csv", "line 4", "from 0 to 2")
    Path("cut-images-idx2").write_bytes(idx(X)[:-1])
    refused("--train cut-images-idx2", "30 x 4")
    Path("cut.gz").write_bytes(gzip.compress(csv_text().encode())[:-20])
    refused("--train cut.gz", "cut short")
    with h5py.File("a.h5", "w") as file:
        file["x"], file["y"] = X, Y[:-1]
    refused("--train a.h5", "30 rows", "29 labels")
    Path("cut.h5").write_bytes(Path("a.h5").read_bytes()[:900])
    refused("--train cut.h5", "cut.h5", "HDF5")
    refused("--train a.csv --init-from a.csv", "safetensors")
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource("a.h5", "x", X.shape)
    with h5py.File("index.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
        file["y"] = Y
    refused("--train index.h5 --decimal comma", "for CSV files")
    Path("a.h5").unlink()
    refused("--train index.h5", "'a.h5' is missing")


def test_a_stray_byte_does_not_turn_utf8_into_windows_1252():
    Path("a.csv").write_bytes("a,label\n1,café\n2,thé\n".encode() + b"3,th\xe9\n")
    refused("--train a.csv", "line 4", "UTF-8")


def test_an_input_never_stands_in_for_a_missing_label():
    Path("a.csv").write_text(csv_text(header="w,x,y,z,label"))
    Path("b.csv").write_text(csv_text(X[:, :3], header="w,x,y,z"))
    refused("--task regress --train a.csv --test b.csv", "b.csv", "lacks the label")
    run(f"{QUICK} --task autoencode --train b.csv --output out")
    assert learnt("out")["inputs"] == list("wxyz")


def test_a_file_of_labels_wins_and_must_be_in_step():
    Path("a.csv").write_text(csv_text(np.c_[5000 + 3 * np.arange(30), X[:, :2]], Y % 2, "sample,x,y,label"))
    Path("one.csv").write_text("\n".join(["kind", *map(str, 2 * (Y % 2) - 1)]))
    run(f"{QUICK} --train a.csv --train-labels one.csv --ignore sample --output out")
    assert (learnt("out")["inputs"], learnt("out")["class_names"]) == (["x", "y"], ["-1", "1"])
    Path("two.csv").write_text(csv_text(5000 + 3 * np.arange(30)[::-1, None], header="sample,kind"))
    refused("--train a.csv --train-labels two.csv", "two.csv', line 2", "same order")


def test_a_label_that_is_spelt_another_way_once_is_pointed_out():
    Path("a.csv").write_text(csv_text(y=["cat", "dog"] * 14 + ["cat", "dgo"]))
    assert "line 31, column 'label': the label 'dgo' occurs only here" in run(f"{QUICK} --train a.csv --output out")
    Path("a.jsonl").write_text('// Exported today\n{"a": 1, "label": 0}\n')
    refused("--train a.jsonl", "line 1", "does not start a row")


def test_a_cell_of_only_spaces_is_text():
    Path("a.jsonl").write_text('{"text": " ", "label": 0}\n{"text": "ab", "label": 1}\n{"text": "  ", "label": 1}\n')
    run(f"{QUICK} --train a.jsonl --output out")
    assert {" ", "a", "b"} <= set(learnt("out")["vocabulary"])


def test_each_file_of_a_pair_is_read_by_its_own_format():
    Path("a.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in X[:, :2]))
    np.save("x.npy", X)
    np.save("y.npy", np.eye(3, dtype=int)[Y])
    run(f"{QUICK} --task multilabel --train a.csv --train-labels y.npy --output out")
    assert learnt("out")["outputs"] == 3
    refused("--task multilabel --train x.npy --train-labels y.npy --delimiter ';'", "for CSV files")


def test_an_event_needs_one_user():
    Path("a.jsonl").write_text('{"user": [1, 2], "item": 1, "time": 1}\n{"user": [], "item": 2, "time": 2}\n')
    refused("--task next-item --train a.jsonl --input user,item,time", "a.jsonl", "'user'")


def test_a_virtual_data_set_moves_with_its_folder_and_needs_its_parts():
    Path("old").mkdir()
    write_hdf5("old/part.h5", x=X)
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[:] = h5py.VirtualSource(Path("old/part.h5").resolve(), "x", X.shape)
    with h5py.File("old/index.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
        file["y"] = Y
    Path("old").rename("new")
    run(f"{QUICK} --train new/index.h5 --output out")
    np.testing.assert_allclose(learnt("out")["scaling"]["mean"], X.mean(0))
    write_hdf5("new/part.h5", renamed=X)
    refused("--train new/index.h5", "'x' in", "is missing")


def test_a_filter_that_hdf5_lacks_is_named():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=np.zeros((30, 400)), compression="lzf")
        file["y"] = Y
    refused("--train a.h5", "'lzf'", "gzip")
