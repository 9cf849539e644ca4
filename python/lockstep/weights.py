import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
import xxhash
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from lockstep.files import PathLike, replacing
from lockstep.model_state import bytes_of
from lockstep.scaling import PREFIX, Scaled, scaling_of

NEWEST_FORMAT = 1
#: In a file that has only the trained weights, the digest of the others.
OMITTED = "lockstep.omitted_weights"


def restore(model: nn.Module, source: PathLike, which: str | None = None) -> nn.Module:
    """Loads the weights that `load` gives into `model`, and returns a module that predicts as `train predict` does.

    That is the model itself, unless the run scaled its inputs or targets.
    """
    weights = load(source, which)
    scaling = {name: weights.pop(name) for name in list(weights) if name.startswith(PREFIX)}
    path = locate(source, which)
    if path.is_file() and (digest := metadata_of(path).get(OMITTED)):
        frozen = {name: values for name, values in model.state_dict().items() if name not in weights}
        if digest_of(frozen) != digest:
            raise ValueError(
                f"{str(path)!r} has only the weights that were trained, and belongs to other frozen weights than "
                "this model has. Make the model as it was when it was exported."
            )
        weights |= frozen
    model.load_state_dict(weights)
    return (Scaled(model, scaling) if scaling else model).eval()


def digest_of(tensors: Mapping[str, Tensor]) -> str:
    digest = xxhash.xxh3_64()
    for name in sorted(tensors):
        digest.update(name.encode())
        values = tensors[name]
        digest.update(bytes_of((torch.view_as_real(values) if values.is_complex() else values).float().cpu()))
    return digest.hexdigest()


def load(source: PathLike, which: str | None = None) -> dict[str, Tensor]:
    """The state_dict of a run's folder, a checkpoint's folder, or a safetensors file or its index.

    `which` is "best", "last" or "ema". By default a finished run gives the weights that it tested, and a checkpoint its
    last. An unfinished run gives those of its newest checkpoint.

    If the run scaled its inputs or targets, the scaling is among the entries. The weights are wrong without it, so
    load_state_dict refuses them; use `restore`.
    """
    path = locate(source, which)
    if not path.is_file():
        return read_checkpoint(path, which or "last")
    weights = {name: values for file in files_of(path) for name, values in load_file(file).items()}
    return as_in_model(weights, metadata_of(path))


def as_in_model(weights: dict[str, Tensor], metadata: Mapping[str, Any]) -> dict[str, Tensor]:
    """Files have a complex weight as pairs of real numbers."""
    pairs = weights.keys() & metadata.get("lockstep.complex", "").split("\n")
    return weights | {name: torch.view_as_complex(weights[name]) for name in pairs} | scaling_of(metadata)


def files_of(path: Path) -> list[Path]:
    """A safetensors file itself, or the shards that an index lists."""
    if path.suffix != ".json":
        return [path]
    return [
        path.with_name(Path(name).name) for name in sorted(set(json.loads(path.read_text())["weight_map"].values()))
    ]


def locate(source: PathLike, which: str | None) -> Path:
    """The file or the checkpoint that `load` reads."""
    path = Path(source)
    if which not in (None, "best", "last", "ema") or (which and path.is_file()):
        raise ValueError(f"`which` must be 'best', 'last' or 'ema', and is for folders; it is {which!r}")
    if path.is_file() or (path / "manifest.json").exists():
        return path
    # A start takes the summary away, so weights without one are those of an earlier start.
    if (path / "summary.json").exists():
        tested = Path(json.loads((path / "summary.json").read_text())["tested_weights"]).name.partition(".")[0]
        if (index := path / f"{which or tested}.safetensors.index.json").exists():
            return index
        if not (file := path / f"{which or tested}.safetensors").exists():
            raise FileNotFoundError(f"the run in {str(path)!r} has no {file.name}. Choose other weights.")
        return file
    checkpoints = [manifest.parent for manifest in path.glob("checkpoints/step-*/manifest.json")]
    if not checkpoints:
        raise FileNotFoundError(f"{str(path)!r} holds neither a finished run nor a checkpoint. Name a file of weights.")
    return max(checkpoints, key=lambda each: read_manifest(each)["sequence"])


def metadata_of(path: Path) -> dict[str, Any]:
    """Of a safetensors file, or of a checkpoint's weights."""
    if path.is_dir():
        return {key.removeprefix("trainer/metadata/"): each for key, each in read_manifest(path)["values"].items()}
    with safe_open(files_of(path)[0], "pt") as file:
        return file.metadata() or {}


def read_manifest(checkpoint: Path) -> dict[str, Any]:
    text = (checkpoint / "manifest.json").read_bytes()
    manifest: dict[str, Any] = json.loads(text)
    if manifest["format_version"] > NEWEST_FORMAT:
        raise ValueError(f"{str(checkpoint)!r} has format version {manifest['format_version']}. Upgrade this package.")
    if xxhash.xxh3_64_hexdigest(text.replace(manifest["checksum"].encode(), b"0" * 16, 1)) != manifest["checksum"]:
        raise ValueError(f"the manifest of {str(checkpoint)!r} is damaged. Use another checkpoint.")
    return manifest


def read_part(checkpoint: Path, manifest: dict[str, Any], prefix: str) -> dict[str, Tensor]:
    tensors = {}
    for index, shard in enumerate(manifest["shards"]):
        wanted = {
            name: each
            for name, each in manifest["tensors"].items()
            if name.startswith(prefix) and each["shard"] == index
        }
        if not wanted:
            continue
        path = checkpoint / Path(shard["file"]).name
        if xxhash.xxh3_64_hexdigest(np.memmap(path, mode="r").data) != shard["xxh3"]:
            raise ValueError(f"{str(path)!r} is damaged. Use another checkpoint.")
        with h5py.File(path, "r", locking=False) as file:
            for name, each in wanted.items():
                stored = torch.from_numpy(np.array(file[name][()]))
                tensors[name.removeprefix(prefix)] = stored.view(getattr(torch, each["dtype"]))
    return tensors


def read_checkpoint(checkpoint: Path, which: str) -> dict[str, Tensor]:
    manifest = read_manifest(checkpoint)
    if which == "ema":
        raise ValueError(
            "a checkpoint has only part of the averaged weights. Load them from the run once it has ended."
        )
    weights = read_part(checkpoint, manifest, "best/model/" if which == "best" else "model/")
    if not weights:
        raise ValueError(f"{str(checkpoint)!r} has no {which} weights. Choose others with `which`.")
    # The best model has no copy of frozen weights.
    if any(name.startswith("model/") and name.removeprefix("model/") not in weights for name in manifest["tensors"]):
        weights = read_part(checkpoint, manifest, "model/") | weights
    return as_in_model(weights, metadata_of(checkpoint))


def convert_weights(source: PathLike, target: PathLike) -> None:
    """Turns a state_dict from torch.save into a safetensors file for `--init-from`. Only tensors are unpickled."""
    saved = torch.load(source, map_location="cpu", weights_only=True)
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(saved, Mapping) and isinstance(saved.get(key), Mapping):
            saved = saved[key]
    if not isinstance(saved, Mapping) or not saved or not all(isinstance(each, Tensor) for each in saved.values()):
        raise ValueError(f"{str(source)!r} holds no state_dict. Save one with torch.save(model.state_dict(), ...).")
    # DistributedDataParallel and torch.compile put these before every name.
    for prefix in ("module.", "_orig_mod.", "module."):
        if all(name.startswith(prefix) for name in saved):
            saved = {name.removeprefix(prefix): values for name, values in saved.items()}
    saved = {name: torch.view_as_real(each) if each.is_complex() else each for name, each in saved.items()}
    with replacing(target) as partial:
        save_file(
            {name: each.detach().clone(memory_format=torch.contiguous_format) for name, each in saved.items()}, partial
        )
