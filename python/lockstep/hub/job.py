"""The folder that `prepare` writes and `save` reads."""

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch._export.serde.serialize import deserialize_scalar_type

from lockstep.files import PathLike
from lockstep.hub.errors import InputError

ARCHIVE = "model.pt2"
#: The model's configuration and its tokenizer, and for LoRA the adapter's configuration.
PRETRAINED = "pretrained"
#: A large model's own safetensors files, and the entry of the archive that lists them.
WEIGHTS = "weights"
LINKS = "lockstep/linked_weights.json"


def add_to_archive(folder: Path, entry: str, text: str) -> None:
    with zipfile.ZipFile(folder / ARCHIVE, "a") as archive:
        archive.writestr(f"{archive.namelist()[0].partition('/')[0]}/{entry}", text)


@dataclass(frozen=True)
class Job:
    task: str
    has_lora: bool
    #: Its frozen weights are not those that the model's name loads.
    has_own_base: bool = False
    #: The archive has it too, and so have the weights of every run on that archive.
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def write(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(self), indent=1) + "\n")
        add_to_archive(folder, "lockstep/job", self.id)

    @staticmethod
    def read(folder: Path) -> "Job":
        try:
            return Job(**json.loads((folder / "job.json").read_text()))
        except (OSError, ValueError, TypeError):
            raise InputError(
                f"{str(folder)!r} holds no job. Name the folder of `lockstep prepare` with --job."
            ) from None


def archived_weights(folder: Path) -> Iterator[tuple[str, Tensor]]:
    """One at a time. torch.export.load would hold them all, and unpickle the example."""
    try:
        with zipfile.ZipFile(folder / ARCHIVE) as archive:
            top = archive.namelist()[0].partition("/")[0]
            weights, links = f"{top}/data/weights", f"{top}/{LINKS}"
            linked = json.loads(archive.read(links))["weights"] if links in archive.namelist() else {}
            for name, entry in json.loads(archive.read(f"{weights}/model_weights_config.json"))["config"].items():
                if name in linked:
                    with safe_open(folder / WEIGHTS / Path(linked[name]["file"]).name, "pt") as file:
                        yield name, file.get_tensor(linked[name]["key"])
                    continue
                meta = entry["tensor_meta"]
                stored = bytearray(archive.read(f"{weights}/{entry['path_name']}"))
                sizes, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
                values = torch.frombuffer(stored, dtype=deserialize_scalar_type(meta["dtype"]))
                yield name, values.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    except (FileNotFoundError, zipfile.BadZipFile):
        raise InputError(
            f"{str(folder)!r} has a file that is missing or damaged. Copy the job's folder again."
        ) from None


def require_new_folder(path: PathLike) -> None:
    folder = Path(path)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{str(path)!r} exists already. Remove it, or choose another --output.")


@contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """Gives a temporary folder, which becomes `path` only if all goes well."""
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.partial-{os.getpid()}")
    partial.mkdir(parents=True)
    try:
        yield partial
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
