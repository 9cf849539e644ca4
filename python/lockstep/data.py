from collections.abc import Iterable, Mapping
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lockstep.files import PathLike, replacing


def write_data(path: PathLike, data: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
    """Writes samples as an HDF5 file that `train` reads.

    `data` maps each field's name to its rows, as a tokenizer's result does; or it yields a mapping for each sample, as
    a Hugging Face data set does. Rows may be numbers, strings, arrays of one shape, or flat lists of any length.
    """
    fields = data if isinstance(data, Mapping) else columns_of(data)
    arrays = {name: as_array(name, rows) for name, rows in fields.items()}
    lengths = {name: len(rows) for name, rows in arrays.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(f"every field needs one row for each sample, but the counts are {lengths}")
    with replacing(path) as partial, h5py.File(partial, "w") as file:
        for name, rows in arrays.items():
            file.create_dataset(name, data=rows, dtype=rows.dtype)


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
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy()
    return np.asarray(values)


def as_array(name: str, values: Any) -> NDArray[Any]:  # noqa: ANN401
    if isinstance(values, Tensor) or (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
        return plain(values)
    rows = [plain(row) for row in values]
    kinds = {row.dtype.kind for row in rows if row.size}
    even = len({row.shape for row in rows}) <= 1
    if kinds == {"U"} and even:
        return np.array([row.tolist() for row in rows], h5py.string_dtype())
    if not kinds <= set("biuf") or not (even or all(row.ndim == 1 for row in rows)):
        raise ValueError(f"{name!r} must hold strings, arrays of one shape, or flat lists of numbers, with no None")
    if even:
        return np.array(rows)
    element = np.result_type(np.uint8, *{row.dtype for row in rows if row.size})
    ragged = np.empty(len(rows), h5py.vlen_dtype(element))
    for index, row in enumerate(rows):
        ragged[index] = row.astype(element)
    return ragged
