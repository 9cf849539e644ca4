import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml

from lockstep.files import PathLike
from lockstep.hub import images
from lockstep.hub.classes import find_classes
from lockstep.hub.errors import InputError, listed, require_packages
from lockstep.hub.job import new_folder, require_new_folder
from lockstep.hub.model_writer import Adapters, ModelWriter
from lockstep.hub.models import Pretrained, Source, pad_token_of
from lockstep.hub.rows import Reader, saved_splits
from lockstep.hub.settings import settings_for, settings_for_images
from lockstep.hub.tasks import TASKS, Images, Sample, Task
from lockstep.hub.tokenizing import write_split

Files = PathLike | Sequence[PathLike]
USUAL_MAX_LENGTH = 2048


def prepare(
    model: PathLike | torch.nn.Module,
    *,
    task: str,
    train: Files,
    output: PathLike,
    valid: Files = (),
    test: Files = (),
    max_length: int | None = None,
    lora: int | None = None,
    lora_alpha: float | None = None,
    lora_targets: Sequence[str] | None = None,
    keys: Mapping[str, str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    seed: int = 42,
    link_weights: bool | None = None,
    trust_remote_code: bool = False,
    tokenizer: Pretrained = None,
) -> None:
    """Writes a job for `train`: the exported model, the tokenized data and the settings.

    `model` is a name on the hub, a folder, or a model of Transformers or PEFT, which is left as it is. The other
    arguments are the flags of `lockstep prepare`. Raises InputError or ExportError, and then writes nothing.
    """
    require_packages("transformers")
    kind = task_named(task, keys or {})
    refuse_odd_lora(model, lora, lora_alpha, lora_targets)
    require_new_folder(output)
    reader, splits = Reader(encoding, delimiter, keys or {}), splits_of(train, valid, test)
    source = Source(model, trust_remote_code)
    source.config()  # A name that cannot be loaded is refused before anything is written.
    source.refuse_unfit_model(kind)
    adapters = None if lora is None else Adapters(lora, lora_alpha or 2 * lora, lora_targets)
    with new_folder(output) as folder, torch.random.fork_rng():
        writer = ModelWriter(folder, task, source, adapters, link_weights, seed)
        if kind is Images:
            if max_length is not None or tokenizer is not None:
                raise InputError("--max-length and a tokenizer have no effect with --task image. Drop them.")
            settings = write_image_job(writer, reader, splits)
        else:
            tokenizer = source.tokenizer(kind, tokenizer)
            chosen = kind(tokenizer, length_limit(max_length, source.config(), tokenizer))
            settings = write_text_job(writer, reader, splits, chosen)
        (folder / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    print(f"To train:\n  mpirun -np 2 train --config {shlex.quote(str(Path(output, 'config.yaml')))} --output RUN")


def write_text_job(writer: ModelWriter, reader: Reader, splits: dict[str, list[Path]], task: Task) -> dict[str, Any]:
    if task.has_classes:
        task.classes = classes_in(reader, splits["train"], task, writer.source.config())
    tallies = {
        split: write_split(writer.folder / f"{split}.h5", reader.rows(files, split), task, split)
        for split, files in splits.items()
    }
    first = tallies["train"].first
    assert first is not None
    print(f"The first sample, with what counts in [[ ]]:\n{readable(task.show(first))}")
    for split, tally in tallies.items():
        print(f"{split}: {tally.describe(task)}", flush=True)
    model = writer.write(task, example_of(first, task.max_length), task.tokenizer)
    pad_token = getattr(model.config, "pad_token_id", None)
    pad_token = pad_token_of(task.tokenizer) if pad_token is None else pad_token
    return settings_for(task, tallies, pad_token, hasattr(model, "peft_config"), writer.seed)


def write_image_job(writer: ModelWriter, reader: Reader, splits: dict[str, list[Path]]) -> dict[str, Any]:
    paths = {split: [images.split_path(path, split) for path in files] for split, files in splits.items()}
    classes, settings = images.describe_images(reader, splits["train"], writer.source.config())
    task = Images(None, 0)
    task.classes = {name: index for index, name in enumerate(classes)}
    processor = images.image_processor(writer.source)
    fit = images.image_settings(processor, writer.source.name)
    size = fit["image-size"]
    print(readable(f"{len(classes)} classes: {listed(classes)}. Images are brought to {size} by {size} pixels."))
    pixels = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    model = writer.write(task, {"pixel_values": pixels, "labels": torch.tensor([0, 1])}, processor)
    settings |= {name: value for name in ("encoding", "delimiter") if (value := getattr(reader, name))}
    return settings_for_images(paths, hasattr(model, "peft_config"), writer.seed) | settings | fit


def task_named(name: str, keys: Mapping[str, str]) -> type[Task]:
    if name not in TASKS:
        raise InputError(f"--task {name!r} is unknown. Choose from {listed(TASKS)}.")
    if unknown := [key for key in keys if key not in TASKS[name].keys]:
        raise InputError(f"--key: --task {name} has no {unknown[0]!r}. Its keys are {listed(TASKS[name].keys)}.")
    return TASKS[name]


def refuse_odd_lora(model: object, rank: int | None, alpha: float | None, targets: Sequence[str] | None) -> None:
    if rank is None and (alpha is not None or targets is not None):
        raise InputError("--lora-alpha and --lora-targets have no effect without --lora. Add that, or drop them.")
    if rank is not None and not (1 <= rank <= 4096 and (alpha is None or alpha > 0)):
        raise InputError("--lora must be from 1 to 4,096, and --lora-alpha above 0.")
    if rank is not None and hasattr(model, "peft_config"):
        raise InputError("the model has adapters already. Drop `lora`, and those are trained.")


def splits_of(train: Files, valid: Files, test: Files) -> dict[str, list[Path]]:
    """A folder from Datasets may bring its own validation split. Its test split is often unlabelled, and is left."""
    splits = {
        split: [Path(each) for each in ([files] if isinstance(files, str | os.PathLike) else files)]
        for split, files in (("train", train), ("valid", valid), ("test", test))
    }
    splits["valid"] = splits["valid"] or [path for path in splits["train"] if "valid" in saved_splits(path)]
    return {split: files for split, files in splits.items() if files}


def length_limit(asked: int | None, config: Pretrained, tokenizer: Pretrained) -> int:
    """RoBERTa has two positions more than it takes tokens. T5's limit is only its tokenizer's advice."""
    positions = getattr(config, "max_position_embeddings", None)
    advised = tokenizer.model_max_length
    most = advised if positions == advised + 2 else positions
    if asked is None:
        return int(min(advised, most or advised, USUAL_MAX_LENGTH))
    least = max(4, tokenizer.num_special_tokens_to_add() + 1)
    if not least <= asked <= (most or asked):
        raise InputError(
            f"--max-length must be {f'from {least} to {most}' if most else f'at least {least}'} for this model."
        )
    return asked


def classes_in(reader: Reader, files: list[Path], task: Task, config: Pretrained) -> dict[str, int]:
    labelled = ((row, *task.labels(row)) for row in reader.rows(files, "train"))
    names = find_classes(((row, column, each) for row, column, values in labelled for each in values), config.id2label)
    if len(names) < 2:
        raise InputError(f"--train has only the class {listed(names)}. Check the labels, and --key.")
    return {name: index for index, name in enumerate(names)}


def readable(text: str, most: int = 1500) -> str:
    """A row must not steer the terminal."""
    text = text if len(text) <= most else f"{text[: most // 2]} (...) {text[-most // 2 :]}"
    shown = "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)
    return "\n".join(f"  {line}" for line in shown.split("\n"))


def example_of(sample: Sample, max_length: int) -> dict[str, torch.Tensor]:
    """Two short rows, of which one is padded, so that the export's checks see a mask at work."""
    length = min(8, max_length)
    ids = torch.tensor([(sample.input_ids * length)[-length:]] * 2)
    mask = torch.ones_like(ids)
    mask[1, -1] = 0
    if isinstance(sample.labels, str):
        return {"input_ids": ids, "attention_mask": mask, "labels": torch.tensor([0, 1])}
    labels = torch.tensor([([label for label in sample.labels if label >= 0] * length)[-length:]] * 2)
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}
