import json
import os
from pathlib import Path

import datasets
import numpy as np
import pandas
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from launch import BUILD, assert_close, assert_same_run, refused, run, summary, weights
from samples import QUICK, TINY_TRANSFORMER, json_lines, learnt

pytestmark = pytest.mark.skipif(not (BUILD / "liblockstep_arrow.so").exists(), reason="built without Arrow")
FLAGS = f"{QUICK} --missing fill --test-fraction 0.2"


def table(rows=90):
    draw = np.random.default_rng(0)
    frame = pandas.DataFrame(
        {
            "mass": draw.normal(1e6, 1, rows),
            "count": draw.integers(0, 9, rows),
            "colour": draw.choice(["red", "green", "blü"], rows),
            "wet": draw.random(rows) < 0.5,
            "label": draw.choice(["cat", "dog", "eel"], rows),
        }
    )
    frame.loc[3, "mass"] = frame.loc[5, "colour"] = None
    return frame


def entries():
    return {path: path.stat().st_mtime_ns for path in Path(os.environ["LOCKSTEP_CACHE"]).glob("*-*")}


def test_one_table_gives_the_same_weights_however_it_is_saved():
    frame = table()
    frame.to_csv("t.csv", index=False)
    run(f"--train t.csv {FLAGS} --output csv")

    frame.set_axis(frame.index[::-1] * 3 + (frame.index % 2)).astype({"colour": "category"}).to_parquet("t.parquet")
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for index, packing in enumerate(["snappy", "gzip", "zstd", "brotli", "lz4", "none"]):
        part = pa.Table.from_pandas(frame[18 * index : 18 * index + 18], preserve_index=False)
        columns = part.column_names[:: -1 if index else 1]
        pq.write_table(part.select(columns), f"parts/{index}.parquet", row_group_size=7, compression=packing)
    pyarrow.feather.write_feather(frame, "t.feather")
    datasets.Dataset.from_pandas(frame).save_to_disk("saved", num_shards=3)
    frame[:40].to_csv("head.csv", index=False)
    frame[40:].to_parquet("tail.parquet")
    sources = ["t.parquet", "parts/*.parquet", "parts --in-memory 0", "t.feather", "saved", "head.csv tail.parquet"]
    for index, source in enumerate(sources):
        run(f"--train {source} {FLAGS} --output {index}")
        assert_same_run(str(index), "csv")
    assert "categories of colour: , blü, green, red" in run("inspect parts --missing fill")


@pytest.mark.parametrize("where", ["", "--in-memory 0"])
def test_lists_are_sequences_and_arrays(where):
    draw = np.random.default_rng(0)
    lengths = draw.integers(1, 7, 40)
    columns = {
        "ids": {"input_ids": [draw.integers(0, 70_000 if n == 6 else 9, n).tolist() for n in lengths]},
        "words": {"text": [draw.choice(["a", "b", "c"], n).tolist() for n in lengths]},
        "grid": {"x": draw.normal(size=(40, 3, 2)).tolist()},
        "vectors": {"x": [draw.normal(size=(n, 2)).tolist() for n in lengths]},
    }
    for name, column in columns.items():
        data = pa.table(column | {"label": lengths % 2})
        pq.write_table(data, "t.parquet", row_group_size=9)
        Path("t.jsonl").write_text(json_lines(data.to_pylist()))
        flags = f"--max-steps 2 {'' if name == 'grid' else TINY_TRANSFORMER}"
        run(f"--train t.parquet {flags} {where} --output {name}")
        run(f"--train t.jsonl {flags} --output {name}-json")
        assert_same_run(name, f"{name}-json")


def test_large_data_is_converted_and_checked_once():
    values = np.random.default_rng(0).normal(size=(70_000, 128)).astype("f4")
    frame = pandas.DataFrame(values).add_prefix("c").assign(label=np.arange(len(values)) % 2)
    frame.to_parquet("t.parquet", compression="none")
    flags = "--train t.parquet --model-option hidden=4 --global-batch 8 --batch-size 4 --reproducible"
    run(f"{flags} --max-steps 4 --output memory")
    assert not entries()

    said = run(f"{flags} --max-steps 2 --in-memory 1MB --output out", 3)
    assert said.count("Converting 70,000 rows") == said.count("Checking 70,000 rows") == 1
    before = entries()
    said = run(f"{flags} --max-steps 4 --in-memory 1MB --output out", 2)
    assert "resuming" in said and "Converting" not in said and "Checking" not in said and entries() == before
    assert_close(weights("out"), weights("memory"), 0)
    np.testing.assert_allclose(learnt("out")["scaling"]["deviation"], values.std(0, dtype="f8"), rtol=1e-12)
    assert all(path.stat().st_mode & 0o077 == 0 for path in before)

    stamp = os.stat("t.parquet")
    frame.loc[60_000, "c7"] += 1
    frame.to_parquet("t.parquet", compression="none")
    os.utime("t.parquet", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    refused(f"{flags} --max-steps 6 --in-memory 1MB --output out", "the content of the training data")
    assert sum(path.stat().st_size > values.nbytes for path in entries()) == 1


def test_nodes_share_the_check_and_name_its_faults(cluster):
    values = np.random.default_rng(0).normal(size=(100_000, 128)).astype("f4")
    values[99_000, 5] = np.nan
    pandas.DataFrame(values).add_prefix("c").assign(label=np.arange(len(values)) % 2).to_parquet("t.parquet")
    flags = f"--train t.parquet {QUICK} --in-memory 0"
    refused(f"{flags} --output out", "row 99000", "'c5'", ranks=3, prefix=cluster)
    run(f"{flags} --missing fill --output out", 3, prefix=cluster)
    np.testing.assert_allclose(learnt("out")["fill"], np.nanmean(values, 0, dtype="f8"), rtol=1e-9)
    assert learnt("out")["marked"] == [5]


def test_what_cannot_be_read_is_named():
    frame = table()
    frame.to_parquet("t.parquet")
    refused("--train t.parquet", "'t.parquet', row 3", "'mass'", "--missing fill")
    Path("file").touch()
    refused(f"--train t.parquet {FLAGS} --in-memory 0 --cache file/cache", "--cache")
    whole = Path("t.parquet").read_bytes()
    Path("cut.parquet").write_bytes(whole[:-20])
    refused("--train cut.parquet", "'cut.parquet' is damaged or cut short")
    frame.drop(columns="count").to_parquet("other.parquet")
    refused("--train t.parquet other.parquet", "'other.parquet' lacks the field 'count'")
    frame.assign(when=pandas.date_range("2024-01-01", periods=len(frame))).to_parquet("dated.parquet")
    refused("--train dated.parquet", "'when'", "dates", "--ignore")
    frame.assign(number=np.arange(len(frame))).to_parquet("numbered.parquet")
    refused("--train numbered.parquet", "'number' may be an id")
    frame.to_parquet("partitioned", partition_cols=["wet"])
    refused("--train partitioned", "is partitioned")
    rows = datasets.Dataset.from_pandas(frame)
    datasets.DatasetDict({"train": rows, "test": rows}).save_to_disk("both")
    refused("--train both", "--train both/train")
    run(f"--train both/train --test both/test {QUICK} --missing drop --output out")
    assert summary("out")["test"]["also_in_training"] == 88
    Path("both/train/state.json").write_text(json.dumps({}))
    refused("--train both/train", "state.json' is damaged")


def test_damaged_files_never_crash():
    pq.write_table(pa.Table.from_pandas(table()), "t.parquet", compression="none")
    pyarrow.feather.write_feather(table(), "t.feather", compression="uncompressed")
    draw = np.random.default_rng(0)
    for name in ["t.parquet", "t.feather"] * 8:
        damaged = np.frombuffer(Path(name).read_bytes(), np.uint8).copy()
        damaged[draw.integers(8, len(damaged), 6)] = draw.integers(0, 256, 6)
        Path("damaged").write_bytes(damaged.tobytes())
        run("inspect damaged --missing fill", code=(0, 2))
