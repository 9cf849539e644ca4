"""A short seeded run. For a long one, set LOCKSTEP_FUZZ to a seed and a count of rounds, as in "7 20000"."""

import json
import os
from pathlib import Path

import numpy as np
import scipy.sparse
from launch import BUILD, run
from safetensors.numpy import save_file
from samples import X, Y, csv_text, idx, json_lines


def test_damaged_files_are_read_or_refused():
    tagged = [{"sequence": "ACGé"[: 2 + i % 3], "label": "xyxy"[: 2 + i % 3]} for i in range(6)]
    padded = [{"input_ids": [3, 4 + i, 5, 0], "attention_mask": [1, 1, i % 2, 0], "y": i % 2} for i in range(6)]
    texts = {
        "numbers.csv": csv_text(X[:8] / 8, Y[:8]),
        "saved.csv": 'Title;;\r\n\r\nid;text;label\r\n1;"a ""b""\r\nc";x|y\r\n2;déjà vu;y\r\n3;e;x\r\n',
        "lists.csv": "x,label\n" + "\"[[1, 2], [3, 4.5]]\",\"['a', 'b']\"\n\"[[5 6]]\",['a']\n" * 3,
        "events.tsv": "user\titem\ttime\n" + "".join(f"u{i % 2}\t{i % 5}\t2024-01-{10 + i} 10:00\n" for i in range(12)),
        "tagged.jsonl": json_lines(tagged),
        "padded.json": json.dumps(padded, indent=1),
        "prose.txt": "To be, or not to be.\r\nThat is the question\n" * 3,
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    Path("images.idx").write_bytes(idx(X[:4].astype(">i2"), 0x0B))
    np.save("ids.npy", X[:4].astype(">u2"))
    np.save("fortran.npy", np.asfortranarray(X[:4] / 8))
    np.save("text.npy", np.array(["déjà", "vu", "again"]))
    np.savez("both.npz", x=X[:4], y=Y[:4])
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_matrix(X[:4] % 2), compressed=False)
    save_file({"x": X[:4].astype("f2"), "y": Y[:4]}, "both.safetensors")

    samples = sorted(os.listdir())
    arguments = [*os.environ.get("LOCKSTEP_FUZZ", "1 350").split(), *samples]
    environment = {"ASAN_OPTIONS": "detect_leaks=0", "OMP_NUM_THREADS": "1"}
    output = run(arguments, program=BUILD / "tests" / "fuzz_readers", env=environment, timeout=None)
    read = dict(line.split() for line in output.splitlines())
    assert list(read) == samples
    assert all(int(count) > 0 for count in read.values()), f"some sample never got past its parser: {read}"
