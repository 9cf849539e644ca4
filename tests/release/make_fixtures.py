"""Writes the archive that test_release.py opens. Run it with a release's own `train` and Python package:

LOCKSTEP_BUILD=RELEASE/build PYTHONPATH=RELEASE/python:tests/support python tests/release/make_fixtures.py NAME.tar.xz
"""

import os
import re
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from launch import run
from samples import write_csv

import lockstep

COMMON = "--precision fp64 --global-batch 8 --valid-fraction 0.2 --log-every 1 --threads 1"
SMALL = "--model-option hidden=4"
# Each has something whose default has changed since.
RUNS = {
    "classes": f"--train classes.csv {SMALL} --ema-decay 0.9 --ema-after 1",
    "targets": f"--train targets.csv --task regress {SMALL}",
    "latin": "--train latin.csv --model transformer --model-option layers=1 --model-option width=4",
    "batch-norm": f"--train images.npz --model cnn {SMALL} --model-option channels=2 --model-option batch-norm=true",
    "checked": "--train numbers.csv --model checked.pt2",
    "plain": "--train numbers.csv --model plain.pt2",
    "started": f"--train classes.csv {SMALL} --init-from classes/last.safetensors --seed 7",
}


def ranks_of(name):
    return 2 if name == "batch-norm" else 1


def data_of(name):
    return RUNS[name].split()[1]


def write_inputs():
    random = np.random.default_rng(0)
    x = random.normal(size=(40, 2)).round(3)
    names = random.choice(["cat", "Cat", "dog"], 40)
    write_csv("classes.csv", ["dose", "a", "b", "label"], zip(range(0, 200, 5), *x.T, names, strict=True))
    write_csv("targets.csv", ["a", "b", "y"], zip(*x.T, [-100, *(300 + x[1:, 0])], strict=True))
    write_csv("numbers.csv", ["a", "b", "y"], zip(*x.T, np.arange(40) % 3, strict=True))
    rows = [f"{random.choice(['café', 'thé vert', 'eau'])},{index % 2}" for index in range(40)]
    Path("latin.csv").write_bytes("\n".join(["text,label", *rows, ""]).encode("cp1252"))
    np.savez("images.npz", x=random.integers(9, size=(40, 4, 4), dtype=np.uint8), y=np.arange(40) % 2)

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 3))
    lockstep.export(model, torch.zeros(2, 2), "checked.pt2")
    sizes = [{0: torch.export.Dim.DYNAMIC}]
    torch.export.save(torch.export.export(model, (torch.zeros(2, 2),), dynamic_shapes=sizes), "plain.pt2")
    for path in ("checked.pt2", "plain.pt2"):  # Their stack traces name this host's folders.
        with zipfile.ZipFile(path) as archive:
            entries = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in entries.items():
                archive.writestr(name, re.sub(rb'File \\"/[^"]*/', rb'File \\"', content))


def main():
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_inputs()
        for name, flags in RUNS.items():
            run(f"{flags} {COMMON} --max-steps 5 --keep 1 --output {name}", ranks_of(name))
            run(f"predict {name} {data_of(name)} --output {name}.h5")
            run(f"{flags} {COMMON} --max-steps 10 --checkpoint-every never --output {name}-longer", ranks_of(name))
        with tarfile.open(target, "w:xz") as archive:
            archive.add(".", filter=lambda entry: None if entry.name.endswith(("run.log", ".partial")) else entry)


if __name__ == "__main__":
    main()
