"""What `prepare --task image` needs to know. The images stay where they are, and `train` decodes them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lockstep.hub.classes import find_classes
from lockstep.hub.errors import InputError, listed, require_packages
from lockstep.hub.models import Pretrained, Source, loading
from lockstep.hub.rows import Reader, Row, saved_splits

IMAGE = re.compile(r"\.(jpe?g|png)\s*$", re.IGNORECASE)
PIL_BICUBIC = 3


def is_image_folder(path: Path) -> bool:
    return path.is_dir() and not (path / "state.json").exists() and not saved_splits(path)


def class_folders(path: Path) -> Iterator[Row]:
    for folder in sorted(path.iterdir()):
        is_stray = folder.name.startswith(".") or folder.name in ("__MACOSX", "@eaDir")
        if folder.is_dir() and not is_stray and any(IMAGE.search(file.name) for file in folder.rglob("*")):
            yield Row(repr(str(folder)), {"label": folder.name})


def describe_images(reader: Reader, files: list[Path], config: Pretrained) -> tuple[list[str], dict[str, str]]:
    """The classes, and for a table the settings that name its columns."""
    columns: dict[str, str] = {}

    def labels() -> Iterator[tuple[Row, str, object]]:
        for path in files:
            for row in class_folders(path) if is_image_folder(path) else reader.rows([path], "train"):
                label = row.column("label", "labels")
                if not is_image_folder(path):
                    columns.update(input=row.column("image", "img", "path", "file", "filename"), label=label)
                yield row, label, row.values[label]

    # `train` reads a table's whole numbers as class indices, so there the file's order must hold.
    found = next(labels(), None) is not None
    names = find_classes(labels(), config.id2label if found and all(map(is_image_folder, files)) else {})
    if columns and all(name.isdecimal() for name in names) and max(map(int, names)) <= 2 * len(names):
        names = [str(index) for index in range(max(map(int, names)) + 1)]
    if len(names) < 2 or {"train", "test"} <= set(names) or {"train", "val"} <= set(names):
        raise InputError(f"--train has the classes {listed(names) or 'none'}. Name a folder with a subfolder for each.")
    return names, columns


def image_processor(source: Source) -> Pretrained:
    require_packages("torchvision", extra="images")
    if not source.name:
        raise InputError("the model was not loaded by a name, so its image size is unknown. Load it from a folder.")
    return source.load("ImageProcessor")


def image_settings(processor: Pretrained, name: str) -> dict[str, Any]:
    """How the model's own evaluation brings an image to its size, as options of `train`."""
    with loading(name):
        if of_timm := getattr(processor, "data_config", None):
            size, mean, deviation = of_timm["input_size"][-1], of_timm["mean"], of_timm["std"]
            crop = "none" if of_timm.get("crop_mode") == "squash" else of_timm["crop_pct"]
            is_bicubic = of_timm["interpolation"] == "bicubic"
        else:
            size, crop = size_and_crop(processor)
            scales = getattr(processor, "do_normalize", True)
            mean, deviation = (processor.image_mean, processor.image_std) if scales else ([0] * 3, [1] * 3)
            is_bicubic = getattr(processor.resample, "value", processor.resample) in (PIL_BICUBIC, "bicubic")
    return {
        "image-size": size,
        "image-crop": crop,
        "image-filter": "bicubic" if is_bicubic else "bilinear",
        "image-mean": ",".join(map(str, mean)),
        "image-deviation": ",".join(map(str, deviation)),
    }


def size_and_crop(processor: Pretrained) -> tuple[int, float | str]:
    shorter = dict(processor.size).get("shortest_edge")
    if getattr(processor, "do_center_crop", False):
        size = dict(processor.crop_size)["height"]
        return size, min(1.0, size / shorter) if shorter else "none"
    if not shorter:
        return dict(processor.size)["height"], "none"
    # From 384 pixels on, ConvNeXt's processor, which ResNet's is too, stretches.
    share = getattr(processor, "crop_pct", None)
    return shorter, "none" if share and shorter >= 384 else share or 1.0


def split_path(path: Path, split: str) -> str:
    if not path.exists():
        raise InputError(f"{str(path)!r} does not exist. Check --{split}.")
    return str((path / saved_splits(path).get(split, "")).resolve())
