"""Writes a split's samples as HDF5, some at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lockstep.hub.errors import InputError
from lockstep.hub.rows import Row
from lockstep.hub.tasks import Sample, Task

TOKENS_AT_A_TIME = 1 << 18


@dataclass
class Tally:
    samples: int = 0
    tokens: int = 0
    labels: int = 0
    longest: int = 0
    cut: int = 0
    unlabelled: int = 0
    first: Sample | None = None

    def describe(self, task: Task) -> str:
        return (
            f"{self.samples:,} samples, {self.tokens:,} tokens, {self.labels:,} labels; "
            f"{self.cut:,} {task.cut_means} at {task.max_length:,} tokens, {self.unlabelled:,} left out with no label"
        )


def append(file: h5py.File, name: str, rows: list[Any]) -> None:
    is_text = isinstance(rows[0], str)
    values = np.empty(len(rows), h5py.string_dtype() if is_text else h5py.vlen_dtype(np.int32))
    for index, row in enumerate(rows):
        values[index] = row if is_text else np.array(row, np.int32)
    if name not in file:
        file.create_dataset(name, (0,), values.dtype, maxshape=(None,), chunks=(1024,))
    start = len(file[name])
    file[name].resize((start + len(rows),))
    file[name].write_direct(values, dest_sel=np.s_[start:])


def write_split(path: Path, rows: Iterable[Row], task: Task, split: str) -> Tally:
    from tqdm import tqdm

    tally, written = Tally(), 0
    waiting: list[Sample] = []

    def flush() -> None:
        append(file, "input_ids", [sample.input_ids for sample in waiting])
        append(file, "labels", [sample.labels for sample in waiting])
        waiting.clear()

    with h5py.File(path, "w") as file, tqdm(rows, f"Tokenizing {split}", unit=" rows", disable=None) as progress:
        for sample in (sample for row in progress for sample in task.samples(row)):
            tally.cut += sample.was_cut
            if not (labels := task.counted(sample)) or not sample.input_ids:
                tally.unlabelled += 1
                continue
            if tally.tokens - written >= TOKENS_AT_A_TIME:
                flush()
                written = tally.tokens
            waiting.append(sample)
            tally.first = tally.first or sample
            tally.samples += 1
            tally.tokens += len(sample.input_ids)
            tally.labels += labels
            tally.longest = max(tally.longest, len(sample.input_ids))
        if not tally.samples:
            remedy = "Raise --max-length" if tally.cut else "Check that the rows have labels, or the assistant's turns"
            raise InputError(f"--{split} leaves no sample with a label: {tally.describe(task)}. {remedy}.")
        flush()
    return tally
