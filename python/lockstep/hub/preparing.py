import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
import yaml

from lockstep.checks import ExportError
from lockstep.exporting import export_like
from lockstep.files import PathLike
from lockstep.hub import linking
from lockstep.hub.classes import find_classes
from lockstep.hub.errors import InputError, first_line, listed, require_packages
from lockstep.hub.job import ARCHIVE, PRETRAINED, Job, new_folder, require_new_folder
from lockstep.hub.models import Pretrained, Source, pad_token_of, refuse_sight_of_the_future, with_lora
from lockstep.hub.rows import Reader, saved_splits
from lockstep.hub.settings import settings_for
from lockstep.hub.tasks import TASKS, CausalTask, Sample, Task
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
    config = source.config()
    source.refuse_unfit_model(kind)
    tokenizer = source.tokenizer(kind, tokenizer)
    chosen = kind(tokenizer, length_limit(max_length, config, tokenizer))
    if kind.has_classes:
        chosen.classes = classes_in(reader, splits["train"], chosen, config)

    with new_folder(output) as folder, torch.random.fork_rng():
        tallies = {
            split: write_split(folder / f"{split}.h5", reader.rows(files, split), chosen, split)
            for split, files in splits.items()
        }
        first = tallies["train"].first
        assert first is not None
        print(f"The first sample, with what counts in [[ ]]:\n{readable(chosen.show(first))}")
        for split, tally in tallies.items():
            print(f"{split}: {tally.describe(chosen)}", flush=True)

        torch.manual_seed(seed)
        opened = open_model(source, chosen, lora is not None, link_weights)
        loaded, twin = opened.model, opened.twin
        if opened.new_weights:
            print(f"New weights, which start at random: {listed(opened.new_weights, 4)}")
        example = example_of(first, chosen.max_length)
        if isinstance(chosen, CausalTask):
            refuse_sight_of_the_future(twin, example["input_ids"][:1])
        if lora is not None:
            how = (chosen, opened.new_weights, lora, lora_alpha or 2 * lora, lora_targets)
            loaded = with_lora(loaded, *how)
            twin = with_lora(twin, *how) if opened.places else loaded
        has_lora = hasattr(loaded, "peft_config")
        try:
            export_like(loaded, twin, example, folder / ARCHIVE, None)
        except ExportError as error:
            raise ExportError(
                f"PyTorch cannot export this kind of model for --task {task}. Choose another. ({first_line(error)})"
            ) from error
        if opened.places:
            linking.add_links(folder, loaded, opened.places)
        write_description(folder / PRETRAINED, loaded, tokenizer)
        Job(task, has_lora, has_lora and source.has_own_base(chosen, loaded)).write(folder)
        pad_token = getattr(loaded.config, "pad_token_id", None)
        settings = settings_for(
            chosen, tallies, pad_token_of(tokenizer) if pad_token is None else pad_token, has_lora, seed
        )
        (folder / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    print(f"To train:\n  mpirun -np 2 train --config {shlex.quote(str(Path(output, 'config.yaml')))} --output RUN")


@dataclass(frozen=True)
class Opened:
    model: Pretrained
    #: What can be run in its place.
    twin: Pretrained
    new_weights: list[str]
    #: Where its hollow weights are.
    places: dict[torch.Tensor, linking.Stored]


def open_model(source: Source, task: Task, keep_type: bool, link_weights: bool | None) -> Opened:
    stored = {} if source.is_loaded or link_weights is False else linking.stored_weights(source)
    if link_weights or linking.is_large(stored):
        try:
            if not stored:
                raise linking.UnlinkableError("it comes from no safetensors files")
            twin, new_weights = source.with_head(task, keep_type, **linking.depths_of(source.config(), most=2))
            model, places = linking.hollow_model(source, task, twin, new_weights, stored)
            return Opened(model, twin, new_weights, places)
        except linking.UnlinkableError as reason:
            if link_weights:
                raise InputError(f"--link-weights cannot cover this model, as {reason}. Drop it.") from None
            print(f"The whole model is loaded, as {reason}.", flush=True)
    model, new_weights = source.with_head(task, keep_type)
    return Opened(model, model, new_weights, {})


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


def write_description(folder: Path, model: Pretrained, tokenizer: Pretrained) -> None:
    model.config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if model.can_generate():
        model.generation_config.to_json_file(folder / "generation_config.json")
    if hasattr(model, "peft_config"):
        model.active_peft_config.save_pretrained(folder)
