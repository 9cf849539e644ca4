"""Small data files, and what a run made of them."""

import csv
import json
import struct

import h5py
import numpy as np
from safetensors import safe_open

X = np.random.default_rng(0).integers(0, 200, (30, 4)).astype(np.uint8)
Y = np.arange(30) % 3
QUICK = "--max-steps 2 --model-option hidden=4 --checkpoint-every never"
TINY_TRANSFORMER = "--model transformer --model-option layers=1 --model-option width=16 --model-option heads=2"


def csv_text(x=X, y=Y, header="a,b,c,d,label"):
    return "\n".join([header, *(",".join(map(str, [*row, label])) for row, label in zip(x, y, strict=True))]) + "\n"


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def idx(values, code=0x08):
    return struct.pack(f">HBB{values.ndim}I", 0, code, values.ndim, *values.shape) + values.tobytes()


def write_hdf5(path, **fields):
    with h5py.File(path, "w") as file:
        file.update(fields)


def read_hdf5(path):
    with h5py.File(path) as file:
        return {name: (data.asstr() if data.dtype == object else data)[()] for name, data in file.items()}


def write_csv(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def learnt(folder):
    with safe_open(f"{folder}/last.safetensors", "np") as file:
        return json.loads(file.metadata()["lockstep.preprocessing"])
