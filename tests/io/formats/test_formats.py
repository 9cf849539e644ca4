"""Every format gives the run that a clean CSV file gives."""

import gzip
import json
import zipfile
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas
import pytest
import scipy.sparse
import torch
from launch import assert_close, refused, run, weights
from safetensors.torch import save_file
from samples import QUICK, X, Y, csv_text, idx, json_lines, learnt, read_hdf5, write_hdf5

SPARSE = np.where(X > 100, X, 0).astype(np.uint8)
NAMES = np.array(["apple", "fig", "pear"])[Y]
ROWS = [dict(zip("abcd", map(int, row), strict=True), label=int(y)) for row, y in zip(SPARSE, Y, strict=True)]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    (folder / "a.csv").write_text(csv_text(SPARSE))
    run(f"{QUICK} --train {folder}/a.csv --output {folder}/out")
    return weights(folder / "out")


def cells(x=SPARSE, genes="abcd"):
    obs = pandas.DataFrame({"kind": pandas.Categorical(NAMES, ["pear", "unused", "fig", "apple"])})
    return anndata.AnnData(x, obs.rename(index=str), pandas.DataFrame(index=list(genes)))


def gzipped_csv():
    Path("a").write_bytes(gzip.compress(csv_text(SPARSE).encode()))


def json_lines_in_any_key_order():
    Path("a").write_text(json_lines(dict(sorted(row.items(), reverse=i % 2)) for i, row in enumerate(ROWS)))


def indented_json_array_in_utf16():
    Path("a").write_bytes(json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode("utf-16"))


def json_with_nested_lists():
    Path("a").write_text(json_lines({"x": x.tolist(), "meta": {"y": y}} for x, y in zip(SPARSE, NAMES, strict=True)))
    return "--input x"


def lists_in_csv_cells():
    pandas.DataFrame({"x": list(SPARSE), "label": Y * 1.0}).to_csv("a")


def hdf5_with_a_user_block():
    with h5py.File("a", "w", userblock_size=1024) as file:
        file["x"], file["y"] = SPARSE.astype("f4"), NAMES.astype("S5")


def hdf5_big_endian_chunked_and_nested():
    with h5py.File("a", "w") as file:
        file.create_dataset("train/x", data=SPARSE.astype(">f2"), chunks=(7, 3), compression="gzip", shuffle=True)
        file["train/y"] = Y.astype(">u2")


def hdf5_linked_to_another_file():
    write_hdf5("b", filler=np.ones(99), x=SPARSE)
    write_hdf5("a", x=h5py.ExternalLink("b", "x"), y=Y)


def hdf5_with_a_data_set_for_each_column():
    write_hdf5("a", **dict(zip("abcd", SPARSE.T, strict=True)), label=Y)
    return "--input a,b,c,d"


def dense_anndata():
    cells().write_h5ad("a.h5ad", compression="gzip")
    Path("a.h5ad").rename("a")
    return "--label kind"


def sparse_anndata():
    cells(scipy.sparse.csr_matrix(SPARSE.astype("f4"))).write_h5ad("a.h5ad")
    Path("a.h5ad").rename("a")
    return "--label kind"


def npy(x=SPARSE, y=Y):
    np.save("a.npy", x), np.save("y.npy", y)
    Path("a.npy").rename("a")
    return "--train-labels y.npy"


def npy_big_endian():
    return npy(SPARSE.astype(">u4"), NAMES.astype(">U5"))


def npy_in_fortran_order():
    return npy(np.asfortranarray(SPARSE.astype("f8")), Y[:, None])


def gzipped_npy():
    flags = npy()
    Path("a").write_bytes(gzip.compress(Path("a").read_bytes()))
    return flags


def npz():
    with open("a", "wb") as file:
        np.savez_compressed(file, x=SPARSE, y=NAMES, unused=np.array([None]))


def scipy_npz():
    with open("a", "wb") as file:
        scipy.sparse.save_npz(file, scipy.sparse.csr_matrix(SPARSE))
    Path("y.csv").write_text("\n".join(["kind", *NAMES]))
    return "--train-labels y.csv"


def safetensors_in_bf16():
    save_file({"x": torch.tensor(SPARSE).bfloat16(), "labels": torch.tensor(Y)}, "a")


def gzipped_idx():
    Path("a").write_bytes(gzip.compress(idx(SPARSE)))
    Path("y").write_bytes(idx(Y.astype(">i4"), 0x0C))
    return "--train-labels y"


def several_files_of_several_formats():
    Path("a").write_text(csv_text(SPARSE[:7], Y[:7]))
    Path("part-1").write_text(json_lines(ROWS[7:8]))
    Path("part-2").write_text(csv_text(SPARSE[8:, ::-1], Y[8:], "D,C,B,A,label"))
    return "--train 'part-*'"


def several_arrays():
    write_hdf5("a", x=SPARSE[:11], y=Y[:11])
    np.savez("b.npz", x=SPARSE[11:].astype("f8"), y=Y[11:] * 1.0)
    return "b.npz"


WRITERS = [
    *(gzipped_csv, json_lines_in_any_key_order, indented_json_array_in_utf16, json_with_nested_lists),
    *(lists_in_csv_cells, hdf5_with_a_user_block, hdf5_big_endian_chunked_and_nested, hdf5_linked_to_another_file),
    *(hdf5_with_a_data_set_for_each_column, dense_anndata, sparse_anndata, npy, npy_big_endian, npy_in_fortran_order),
    *(gzipped_npy, npz, scipy_npz, safetensors_in_bf16, gzipped_idx, several_files_of_several_formats, several_arrays),
]


@pytest.mark.parametrize("write", WRITERS)
def test_a_format_is_known_by_its_content_and_read_as_needed(write, clean):
    run(f"{QUICK} --in-memory 0 --output out --train a {write() or ''}")
    assert_close(weights("out"), clean, 0)


@pytest.mark.parametrize("write", [sparse_anndata, hdf5_big_endian_chunked_and_nested, several_arrays])
def test_ranks_share_the_data_and_resume_wherever_it_is_kept(write):
    flags = f"--train a {write() or ''} --global-batch 8 --batch-size 3 --precision fp64 --model-option hidden=4"
    run(f"{flags} --max-steps 9 --output one")
    run(f"{flags} --max-steps 5 --in-memory 0 --output three", 3)
    assert "step 5" in run(f"{flags} --max-steps 9 --output three", 2).replace("update 5", "step 5")
    assert_close(weights("three"), weights("one"))


def test_each_node_reads_for_its_ranks(cluster):
    flags = f"{QUICK} --train a {npy()} --global-batch 12 --batch-size 3 --precision fp64"
    run(f"{flags} --output one")
    run(f"{flags} --output nodes", 4, prefix=cluster)
    assert_close(weights("nodes"), weights("one"))


def test_genes_are_matched_by_name():
    cells().write_h5ad("a.h5ad")
    cells(scipy.sparse.csr_matrix(np.c_[SPARSE[:, ::-1], Y]), "dcbae").write_h5ad("b.h5ad")
    run(f"{QUICK} --label kind --train a.h5ad --valid a.h5ad --test b.h5ad --log1p --output out")
    valid, test = (read_hdf5(f"out/predictions-{split}.h5")["predictions"] for split in ("valid", "test"))
    np.testing.assert_array_equal(valid, test)
    assert learnt("out")["scaling"]["mean"] == pytest.approx(np.log1p(SPARSE * 1.0).mean(0))
    cells(genes="abcz").write_h5ad("c.h5ad")
    refused("--label kind --train a.h5ad --test c.h5ad", "c.h5ad", "lacks the column 'd'")
    refused("--label kind --train a.h5ad b.h5ad", "b.h5ad", "other columns")


def test_inspect_shows_how_a_file_will_be_read():
    Path("a.csv").write_text("id;dna;kind\n" + "".join(f"s{i};{'ACGT'[i % 3 :]};{NAMES[i]}\n" for i in range(30)))
    output = run("inspect a.csv --label kind", 2)
    for fact in ("delimiter ';'", "dna: 30 rows of text", "inputs: dna", "apple, fig, pear", "'id' identifies"):
        assert output.count(fact) == 1
    assert "training would stop" in run("inspect a.csv")
    sparse_anndata()
    assert "X: 30 rows of numbers, shape [4], sparse" in run("inspect a")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ('{"a": 1, "y": 0}\n\n{"a": NaN, "y": 1}\n', ["line 3", "column 'a'", "--missing"]),
        ('{"a": 1, "y": 0}\n{"y": 1}\n', ["line 2", "column 'a'", "--missing"]),
        ('{"a": 1, "y": 0}\n{"a": 1, "a": 2, "y": 1}\n', ["line 2", "twice"]),
        ('{"a": 1, "y": 0}\n{"a": 1 "y": 1}\n', ["line 2", "not valid JSON"]),
        ('[{"a": 1, "y": 0},\n{"a": 1, "y": 1}', ["line 2", "ends too soon"]),
        ('{"x": [1, 2], "y": 0}\n{"x": [1], "y": 1}\n', ["line 2", "1 value", "--max-length"]),
        ('{"a": {"0": 1, "1": 2}, "y": 0}', ["one row", "records"]),
        ('{"x": ' + "[" * 100_000, ["line 1", "16 deep"]),
        ('{"x": "' + "a" * (65 << 20) + '"}', ["line 1", "64 MB"]),
        ("a,label\n1,0\n" + "1" * (65 << 20), ["line 3", "64 MB"]),
        ("PAR1\x15\x04", ["damaged or cut short"]),
    ],
    ids=range(11),
)
def test_bad_text_is_refused_with_its_place(text, phrases):
    Path("bad").write_text(text)
    refused("--train bad", "'bad'", *phrases)


def test_files_that_claim_too_much_are_refused():
    flags = npy(np.zeros((30, 1000), "u1"))
    Path("a").write_bytes(Path("a").read_bytes().replace(b"(30, 1000), }     ", b"(30, 100000000), }"))
    refused(f"--train a {flags}", "30 x 100000000")
    refused(f"--train a {npy(np.array([None] * 30))}", "pickled")
    with zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(80 << 20))
        archive.write("y.npy")
    refused("--train bomb.npz", "'x.npy'", "200 times")
    Path("bomb.gz").write_bytes(gzip.compress(b"1," * (40 << 20)))
    refused("--train bomb.gz", "200 times")
    with h5py.File("hollow.h5", "w") as file:
        file["y"] = Y
        file.create_dataset("x", (30, 1 << 30), "f4", chunks=(1, 16))[0, 0] = 1
        file.create_dataset("unwritten", (30, 2), "f4")
    refused("--train hollow.h5", "'x'", "never written")
    refused("--train hollow.h5 --input unwritten", "never written")


def test_damaged_arrays_are_refused_before_training():
    flags = sparse_anndata()
    with h5py.File("a", "r+") as file:
        file["X/indices"][-1] = 4
    refused(f"--train a {flags}", "row 29", "column 4 of 4")
    write_hdf5("c.h5", x=np.where(np.arange(120).reshape(30, 4) == 42, np.nan, X), y=Y)
    refused("--train c.h5 --in-memory 0", "row 10", "element 2", "--missing", ranks=2)
    write_hdf5("d.h5", x=X[:9], y=Y[:10]), write_hdf5("e.h5", x=X[:10], y=Y[:9])
    refused("--train d.h5 e.h5", "d.h5", "10 rows")


def test_a_npy_file_from_python_2(clean):
    np.save("x.npy", SPARSE)
    np.save("y.npy", Y)
    Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(b"(30, 4), }  ", b"(30L, 4L), }"))
    assert b"30L" in Path("x.npy").read_bytes()
    run(f"{QUICK} --train x.npy --train-labels y.npy --output out")
    assert_close(weights("out"), clean, 0)


def test_safetensors_with_shared_bytes_or_float8_are_refused():
    save_file({"a": torch.zeros(1), "b": torch.zeros(1)}, "a.safetensors")
    Path("a.safetensors").write_bytes(Path("a.safetensors").read_bytes().replace(b"[4,8]", b"[0,4]"))
    refused("inspect a.safetensors", "overlap")
    save_file({"a": torch.zeros(1, dtype=torch.float8_e4m3fn)}, "a.safetensors")
    refused("inspect a.safetensors", "F8_E4M3", "Convert it")
