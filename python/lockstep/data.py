from collections.abc import Iterable, Mapping
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lockstep.files import PathLike, replacing
from lockstep.tracing.graphs import is_graph


class Joined(list[NDArray[Any]]):
    """Arrays that differ in their first size. They are stored end to end, with the start of each."""


def write_data(path: PathLike, data: Mapping[str, Any] | Iterable[Any]) -> None:
    """Writes samples as an HDF5 file that `train` reads.

    `data` maps each field's name to its rows, as a tokenizer's result does; or it yields a mapping for each sample, as
    a Hugging Face data set does; or it yields PyTorch Geometric's graphs. Rows may be numbers, strings, or arrays that
    differ at most in their first size.
    """
    fields = data if isinstance(data, Mapping) else columns_of(map(as_mapping, data))
    arrays = {name: as_array(name, rows) for name, rows in fields.items()}
    lengths = {name: len(rows) for name, rows in arrays.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(f"every field needs one row for each sample, but the counts are {lengths}")
    with replacing(path) as partial, h5py.File(partial, "w") as file:
        for name, rows in arrays.items():
            if isinstance(rows, Joined):
                file[f"{name}/values"] = np.concatenate(rows)
                file[f"{name}/starts"] = np.cumsum([0, *map(len, rows)])
            else:
                file.create_dataset(name, data=rows, dtype=rows.dtype)


def as_mapping(sample: Any) -> Mapping[str, Any]:  # noqa: ANN401
    """Each field of a graph gets the dimension first along which PyTorch Geometric would join it."""
    if not is_graph(sample):
        return sample
    fields = {"num_nodes": sample.num_nodes}
    for name, value in sample.items():
        if isinstance(value, Tensor) and value.dim() > 0:
            if sample.__inc__(name, value) != (sample.num_nodes if "index" in name or name == "face" else 0):
                raise ValueError(f"{name!r} is shifted by a rule of its own in a batch. Only indices of nodes can be.")
            dimension = sample.__cat_dim__(name, value)
            value = Joined([plain(value[None] if dimension is None else value.movedim(dimension, 0))])
        fields[name] = value
    return fields


def columns_of(samples: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for index, sample in enumerate(samples):
        if index and sample.keys() != columns.keys():
            raise ValueError(f"sample {index} has the fields {list(sample)}, but the first has {list(columns)}")
        for name, value in sample.items():
            columns.setdefault(name, []).append(value)
    return columns


def plain(values: Any) -> NDArray[Any]:  # noqa: ANN401
    if isinstance(values, Tensor):
        values = values.detach().cpu().resolve_conj()
        return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy()
    return np.asarray(values)


def as_array(name: str, values: Any) -> NDArray[Any] | Joined:  # noqa: ANN401
    if isinstance(values, Tensor) or (isinstance(values, np.ndarray) and values.dtype.kind in "biufc"):
        return plain(values)
    values = list(values)
    of_graphs = any(isinstance(row, Joined) for row in values)
    rows = [row[0] if isinstance(row, Joined) else plain(row) for row in values]
    kinds = {row.dtype.kind for row in rows if row.size}
    even = len({row.shape for row in rows}) <= 1
    if kinds == {"U"} and even:
        return np.array([row.tolist() for row in rows], h5py.string_dtype())
    if not kinds <= set("biufc") or len({(row.ndim, row.shape[1:]) for row in rows}) > 1:
        raise ValueError(
            f"{name!r} must hold strings, or numbers that differ at most in their first size, with no None"
        )
    if of_graphs or (not even and (rows[0].ndim > 1 or "c" in kinds)):
        return Joined(rows)
    if even:
        return np.array(rows)
    element = np.result_type(np.uint8, *{row.dtype for row in rows if row.size})
    ragged = np.empty(len(rows), h5py.vlen_dtype(element))
    for index, row in enumerate(rows):
        ragged[index] = row.astype(element)
    return ragged
