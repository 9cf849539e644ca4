"""Input that cannot fit is refused before it is allocated, and what is kept grows with the job."""

import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
from launch import BUILD, TRAIN, assert_same_run, memory_cap, records, refused, run, summary
from samples import QUICK, json_lines, learnt, read_hdf5, write_csv, write_hdf5

SMALL = "--train a.csv --model-option hidden=2 --batch-size 2"


def capped():
    return {"prefix": memory_cap(4 << 30)}


def peak_megabytes(arguments):
    script = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(run(["-c", script, TRAIN, *arguments.split()], program=sys.executable, **capped()).split()[-1]) / 1024


def small_table(rows=20):
    write_csv("a.csv", ["a", "label"], [[i / 7, i % 2] for i in range(rows)])


@pytest.mark.parametrize(("letters", "phrase"), [(2**24 + 1, "16,777,216"), (100_000, "GB")])
def test_one_very_long_text_is_refused_by_its_line(letters, phrase):
    Path("a.csv").write_text("text,label\n" + "ab,0\nba,1\n" * 15 + "a" * letters + ",0\n")
    refused("--train a.csv --model transformer", "line 32", phrase, "--max-length", **capped())


@pytest.mark.parametrize(("token", "phrase"), [(2**24 - 1, "GB"), (2**24, "16777216 is no token id")])
def test_a_very_high_token_id_is_refused_by_its_line(token, phrase):
    Path("a.jsonl").write_text(json_lines([{"input_ids": [1, 2], "y": 0}, {"input_ids": [1, token], "y": 1}]))
    refused("--train a.jsonl --model transformer", "line 2", phrase, **capped())


def test_a_very_high_label_is_one_class():
    Path("a.csv").write_text("a,label\n0.5,0\n0.1,1\n0.2,999999\n")
    run("--train a.csv --output out", **capped())
    assert learnt("out")["outputs"] == 3


def test_virtual_data_sets_that_claim_more_rows_than_they_map_are_refused():
    write_hdf5("source.h5", x=np.ones((10, 2), "f4"), y=np.arange(10) % 2)
    with h5py.File("a.h5", "w") as file, h5py.File("source.h5") as source:
        for name, data in source.items():
            layout = h5py.VirtualLayout((2 * 10**9, *data.shape[1:]), data.dtype)
            layout[:10] = h5py.VirtualSource(data)
            file.create_virtual_dataset(name, layout)
    refused("--train a.h5", "a.h5", **capped())


@pytest.mark.parametrize(
    ("flags", "phrases"),
    [
        ("--model-option hidden=1000000,1000000", ["3.6 TB", "hidden=1000000,1000000"]),
        ("--model cnn --model-option channels=100000,100000", ["GB", "channels=100000,100000"]),
        ("--model vae --task autoencode --model-option latent=16000000", ["GB", "latent=16000000"]),
        ("--model-option hidden=1000000 --batch-size 1000", ["1,000 samples", "--batch-size"]),
        ("--model-option hidden=4900,4900 --bucket-size 1", ["--bucket-size", "at least 6KB"]),
    ],
)
def test_options_that_cannot_fit_are_refused_with_the_size(flags, phrases):
    refused(flags, *phrases, **capped())


def test_a_huge_quoted_cell_with_line_breaks_is_refused():
    Path("a.csv").write_text('text,label\nab,0\n"' + ("a" * 1023 + "\n") * 65 * 1024 + '",1\n')
    refused("--train a.csv --model transformer --max-length 8", "line 3", "64 MB", **capped())


def test_memory_follows_the_data_and_not_the_count_of_files():
    small_table(10)
    for index in range(3000):
        shutil.copy("a.csv", f"part-{index}.csv")
    assert peak_megabytes(f"--train part-*.csv {QUICK}") < peak_megabytes(f"--train a.csv {QUICK}") + 100


@pytest.mark.parametrize("task", ["classify", "multilabel"])
def test_a_prediction_to_csv_keeps_only_what_it_writes(task):
    labels = [f"c{i % 10000}" + ("|c0" if task == "multilabel" else "") for i in range(20000)]
    write_csv("a.csv", ["a", "label"], [[i / 7, label] for i, label in enumerate(labels)])
    write_csv("few.csv", ["a"], [[i / 7] for i in range(50)])
    run(f"--train a.csv --task {task} --model-option hidden=4 --lr 0.1 --max-steps 60 --output out")
    base = peak_megabytes("predict out few.csv --output few.h5")
    assert peak_megabytes("predict out a.csv --output p.csv") < base + 200
    found, written = read_hdf5("few.h5"), pandas.read_csv("p.csv", keep_default_na=False)[:50]
    if task == "classify":
        assert written["label"].tolist() == found["label_names"][found["predictions"].argmax(1)].tolist()
    else:
        assert written["labels"].tolist() == ["|".join(found["label_names"][row > 0]) for row in found["predictions"]]


def test_a_save_reads_no_earlier_checkpoint():
    small_table(2)
    flags = f"{SMALL} --keep all --output out"
    run(f"{flags} --epochs 40")
    env = {"LD_PRELOAD": str(BUILD / "tests/libfile_faults.so"), "FAULT_LOG": "log", "FAULT_LOG_READS": "1"}
    run(f"{flags} --epochs 80", env=env)
    assert 1 <= Path("log").read_text().count("step-00000001/manifest.json") <= 5


def test_a_long_log_is_stored_once_and_comes_back_whole():
    small_table(200)
    flags = f"{SMALL} --log-every 1 --keep all"
    run(f"{flags} --epochs 40 --output whole")
    sizes = [sum(file.stat().st_size for file in each.iterdir()) for each in Path("whole/checkpoints").glob("step-*")]
    assert Path("whole/metrics.jsonl").stat().st_size > 400_000 and max(sizes) < 100_000

    shutil.copytree("whole", "again")
    Path("again/metrics.jsonl").write_text("")
    run(f"{flags} --epochs 30 --resume again/checkpoints/step-00002000 --output again")
    run(f"{flags} --epochs 40 --output again")
    assert_same_run("again", "whole")

    shutil.copytree("whole/checkpoints/step-00003000", "alone")
    assert "log.journal" in run(f"{flags} --epochs 40 --resume alone --output moved")
    assert records("moved")[-1] == records("whole")[-1] and summary("moved")["steps"] == 4000


def test_a_compressed_npz_entry_over_4_gib_is_not_called_damaged():
    rows = 2**32 // 4096 + 1
    with (
        zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("x.npy", "w", force_zip64=True) as entry,
    ):
        np.lib.format.write_array_header_1_0(entry, {"descr": "|u1", "fortran_order": False, "shape": (rows, 4096)})
        for _ in range(256):
            entry.write(bytes(2**24))
        entry.write(bytes(4096))
    assert "damaged" not in run("--train a.npz --task autoencode", code=2, **capped())
