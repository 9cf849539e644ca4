"""Gives a model its head and its adapters, and writes it into a job."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from lockstep.checks import ExportError
from lockstep.exporting import export_like
from lockstep.hub import linking
from lockstep.hub.errors import InputError, first_line, listed
from lockstep.hub.job import ARCHIVE, PRETRAINED, Job
from lockstep.hub.models import Pretrained, Source, refuse_sight_of_the_future, with_lora
from lockstep.hub.tasks import CausalTask, Task


class Adapters(NamedTuple):
    rank: int
    alpha: float
    targets: Sequence[str] | None


@dataclass(frozen=True)
class ModelWriter:
    folder: Path
    task_name: str
    source: Source
    adapters: Adapters | None
    link_weights: bool | None
    seed: int

    def write(self, task: Task, example: dict[str, torch.Tensor], processor: Pretrained) -> Pretrained:
        """The `processor` is the tokenizer, or that of images. Returns the model as it was exported."""
        torch.manual_seed(self.seed)
        opened = open_model(self.source, task, self.adapters is not None, self.link_weights)
        model, twin = opened.model, opened.twin
        if opened.new_weights:
            print(f"New weights, which start at random: {listed(opened.new_weights, 4)}")
        if isinstance(task, CausalTask):
            refuse_sight_of_the_future(twin, example["input_ids"][:1])
        if self.adapters is not None:
            model = with_lora(model, task, opened.new_weights, *self.adapters)
            twin = with_lora(twin, task, opened.new_weights, *self.adapters) if opened.places else model
        try:
            export_like(model, twin, example, self.folder / ARCHIVE)
        except ExportError as error:
            raise ExportError(
                f"PyTorch cannot export this kind of model for --task {self.task_name}. Choose another. "
                f"({first_line(error)})"
            ) from error
        if opened.places:
            linking.add_links(self.folder, model, opened.places)
        write_description(self.folder / PRETRAINED, model, processor)
        has_lora = hasattr(model, "peft_config")
        Job(self.task_name, has_lora, has_lora and self.source.has_own_base(task, model)).write(self.folder)
        return model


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


def write_description(folder: Path, model: Pretrained, processor: Pretrained) -> None:
    model.config.save_pretrained(folder)
    processor.save_pretrained(folder)
    if model.can_generate():
        model.generation_config.to_json_file(folder / "generation_config.json")
    if hasattr(model, "peft_config"):
        model.active_peft_config.save_pretrained(folder)
