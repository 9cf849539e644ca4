"""Exports a large model without loading it. The job gets its safetensors files, and the archive says what is where."""

import copy
import json
import math
import os
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash
from safetensors import safe_open
from torch import Tensor, nn

from lockstep.hub.job import LINKS, WEIGHTS, add_to_archive
from lockstep.hub.models import Pretrained, Source, loading, modules_of_new
from lockstep.hub.tasks import Task
from lockstep.model_state import hollow_like

LARGE_MODEL = 100_000_000
DEPTHS = ("num_hidden_layers", "num_decoder_layers", "decoder_layers")


class UnlinkableError(Exception):
    """The files do not hold the weights as the model has them."""


@dataclass(frozen=True)
class Stored:
    file: Path
    key: str
    shape: tuple[int, ...]

    def read(self) -> Tensor:
        with safe_open(self.file, "pt") as file:
            values: Tensor = file.get_tensor(self.key)
        return values


def stored_weights(source: Source) -> dict[str, Stored]:
    """Empty unless the model has safetensors files. It downloads them."""
    from transformers.utils import cached_file

    names = ["model.safetensors"]
    with suppress(OSError):
        index = Path(cached_file(source.name, "model.safetensors.index.json") or "")
        names = sorted(set(json.loads(index.read_text())["weight_map"].values()))
    try:
        files = [Path(cached_file(source.name, name) or "") for name in names]
    except OSError:
        return {}
    stored: dict[str, Stored] = {}
    for path in files:
        with loading(source.name), safe_open(path, "pt") as file:
            stored |= {key: Stored(path, key, tuple(file.get_slice(key).get_shape())) for key in file.keys()}  # noqa: SIM118
    return stored


def is_large(stored: dict[str, Stored]) -> bool:
    return sum(math.prod(each.shape) for each in stored.values()) >= LARGE_MODEL


def depths_of(config: Pretrained, most: int | None = None) -> dict[str, object]:
    """The settings that give a model its layers, or at most so many."""
    counts = {name: getattr(config, name) for name in DEPTHS if isinstance(getattr(config, name, None), int)}
    if not counts:
        raise UnlinkableError("its configuration gives no count of layers")
    depths: dict[str, object] = {name: min(count, most or count) for name, count in counts.items()}
    return depths | ({"layer_types": config.layer_types[:most]} if getattr(config, "layer_types", None) else {})


def without_memory(source: Source, task: Task, config: Pretrained) -> Pretrained:
    """Its parameters are on the meta device. Its buffers have their values, as those are often in no file."""
    import transformers

    def to_meta(_: nn.Module, __: str, values: nn.Parameter) -> nn.Parameter:
        return values if values.is_meta else nn.Parameter(values.to("meta"), values.requires_grad)

    hook = nn.modules.module.register_module_parameter_registration_hook(to_meta)  # type: ignore[arg-type]
    with hook, loading(source.name):
        kind = getattr(transformers, f"AutoModelFor{task.head}")
        return kind.from_config(config, trust_remote_code=source.trust_remote_code)


def place_of(names: list[str], like: Tensor, prefix: str, stored: dict[str, Stored]) -> Stored | None:
    """Under any of a weight's names, with or without that of the model's body, or as old files call a norm's."""
    keys = [key for name in names for key in (name, name.removeprefix(f"{prefix}."), f"{prefix}.{name}")]
    keys += [
        key.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta") for key in keys
    ]
    return next((stored[key] for key in keys if key in stored and stored[key].shape == like.shape), None)


def hollow_model(
    source: Source, task: Task, twin: Pretrained, new_weights: list[str], stored: dict[str, Stored]
) -> tuple[Pretrained, dict[Tensor, Stored]]:
    """The whole model, and where the values of its hollow weights are.

    `twin` has its first layers, as Transformers has loaded them. It gives the ties, the types and the new weights, and
    it proves that the files are read rightly.
    """
    config = copy.deepcopy(twin.config)
    config.update(depths_of(source.config()))
    model, loaded = without_memory(source, task, config), twin.state_dict(keep_vars=True)
    prefix, new = model.base_model_prefix, tuple(f"{name}." for name in modules_of_new(twin, new_weights))
    names_of: dict[Tensor, list[str]] = defaultdict(list)
    for name, values in model.state_dict(keep_vars=True).items():
        names_of[loaded.get(name, values)].append(name)

    places: dict[Tensor, Stored] = {}
    for values, names in names_of.items():
        is_loaded = names[0] in loaded
        place = None if any(name.startswith(new) for name in names) else place_of(names, values, prefix, stored)
        if place and is_loaded and not place.read().to(values.dtype).equal(values):
            raise UnlinkableError(f"Transformers changes {place.key!r} as it loads it")
        if not place and values.is_meta:
            raise UnlinkableError(f"its files lack {names[0]!r}")
        if place and isinstance(values, nn.Parameter):
            hollow = hollow_like(values, values.dtype if is_loaded else twin.dtype)
            weight: Tensor = nn.Parameter(hollow, values.requires_grad)
            places[weight] = place
        else:
            weight = place.read().to(values.dtype) if place else copy.deepcopy(values)
        for module, _, attribute in (name.rpartition(".") for name in names):
            setattr(model.get_submodule(module), attribute, weight)
    model.name_or_path = twin.name_or_path
    if model.can_generate():
        model.generation_config = twin.generation_config
    return model.train(), places


def digest_of_file(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while part := file.read(1 << 24):
            digest.update(part)
    return digest.hexdigest()


def add_links(folder: Path, model: nn.Module, places: dict[Tensor, Stored]) -> None:
    """The files' digests are in the archive so that other weights make another model of it."""
    weights = {name: places[each] for name, each in model.named_parameters(remove_duplicate=False) if each in places}
    files = sorted({place.file for place in weights.values()})
    (folder / WEIGHTS).mkdir()
    for file in files:
        try:
            os.link(file.resolve(), folder / WEIGHTS / file.name)
        except OSError:
            shutil.copyfile(file, folder / WEIGHTS / file.name)
    listing = {
        "files": {file.name: digest_of_file(file) for file in files},
        "weights": {name: {"file": place.file.name, "key": place.key} for name, place in weights.items()},
    }
    add_to_archive(folder, LINKS, json.dumps(listing))
