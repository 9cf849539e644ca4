import copy
import io
import json
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from lockstep import checks
from lockstep.checks import ExportError
from lockstep.example import Example
from lockstep.files import PathLike, replacing
from lockstep.model_state import ModelState, is_narrow, widened

#: From this many parameters on, an export takes long enough to say what it is doing.
SLOW_TO_EXPORT = 20_000_000


def export(model: nn.Module, example: Any, path: PathLike, *, dynamic_length: bool | None = None) -> None:  # noqa: ANN401
    """Writes `model` as an archive for `train --model`, after checking it against eager mode.

    `example` is one batch: a tensor, a tuple of forward's arguments, or a mapping of them by name. The first dimension
    of each tensor may be any size in training. With `dynamic_length` so may the second; by default it may for token
    ids.

    Raises ExportError, and writes nothing, if the archive would not train as the model does. The model is left as it
    was.
    """
    if Path(path).suffix != ".pt2":
        raise ExportError(f"{str(path)!r} must end in .pt2, which is how `train` knows an exported model")
    export_like(model, model, example, Path(path), dynamic_length)


def export_like(model: nn.Module, twin: nn.Module, example: object, path: Path, dynamic_length: bool | None) -> None:
    """Only `twin` is run and checked. It may be the model itself, or the same with fewer layers."""
    call = Example.of(model, example, dynamic_length)
    refuse_odd_arguments(call)
    checks.refuse_gradient_hooks(model)

    # Export takes a size of 1 for a constant.
    call = call.resized(max(call.batch, 2), call.length and max(call.length, 2))
    with ExitStack() as stack:
        state = ModelState(twin, stack.enter_context(tempfile.TemporaryFile(dir=path.parent)))
        both = nn.ModuleList(dict.fromkeys([model, twin]))
        stack.enter_context(settings_for_export(both))
        if any(map(is_narrow, twin.parameters())) and runs_widened(state, call):
            stack.enter_context(widened(both))
            call = call.widened()

        def program_of_model() -> ExportedProgram:
            checked = checked_program(state, call, dynamic_length)
            return checked if twin is model else traced(model, call, dynamic_length)

        # In a model that is in training mode, a layer that is not was frozen on purpose.
        if not model.training:
            both.train()
        training = program_of_model()
        both.eval()
        evaluation = program_of_model()
    show_progress(model, "writing the archive")
    with replacing(path) as partial, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Saving warns of its own use of deprecated classes.
        torch.export.save(training, partial)
        add_evaluation(partial, evaluation, getattr(model, "config", None))


def show_progress(model: nn.Module, stage: str) -> None:
    if sum(each.numel() for each in model.parameters()) >= SLOW_TO_EXPORT:
        print(f"Export: {stage}", file=sys.stderr, flush=True)


def runs_widened(state: ModelState, call: Example) -> bool:
    """A model whose code names its narrow type does not, and is exported in that type."""
    with widened(state.model), torch.no_grad():
        try:
            checks.run_eagerly(state, call.widened())
        except RuntimeError:
            return False
    return True


@contextmanager
def settings_for_export(model: nn.Module) -> Iterator[None]:
    """Switches off Transformers' cache, which is no tensor. Afterwards that and each module's mode are restored."""
    modes = {module: module.training for module in model.modules()}
    configs = [each.config for each in model.modules() if getattr(getattr(each, "config", None), "use_cache", False)]
    try:
        for config in configs:
            config.use_cache = False  # type: ignore[union-attr]
        yield
    finally:
        for config in configs:
            config.use_cache = True  # type: ignore[union-attr]
        for module, mode in modes.items():
            module.training = mode


def refuse_odd_arguments(call: Example) -> None:
    for name, value in call.arguments.items():
        if isinstance(value, Tensor) and (value.dim() == 0 or len(value) != call.batch):
            raise ExportError(
                f"the example's {name!r} does not have a row for each sample. Make it a buffer of the model."
            )
        if not isinstance(value, Tensor | bool | str | None):
            raise ExportError(
                f"the example's {name!r} is a {type(value).__name__}, which export would fix at this one value. "
                "Pass a tensor with a row for each sample, or make it an attribute of the model."
            )
    if not call.tensors:
        raise ExportError("the example has no tensor. Pass a batch of the model's inputs.")


def longest_of(model: nn.Module) -> int | None:
    return getattr(getattr(model, "config", None), "max_position_embeddings", None)


def mode_of(model: nn.Module) -> str:
    return "training" if model.training else "evaluation"


def traced(model: nn.Module, call: Example, dynamic_length: bool | None) -> ExportedProgram:
    show_progress(model, f"tracing the graph for {mode_of(model)}")
    length = (Dim.DYNAMIC if dynamic_length else Dim.AUTO)(max=longest_of(model))
    sizes = torch.export.ShapesCollection()
    arguments = call.resized().arguments
    for name in call.tensors:
        sizes[arguments[name]] = {0: Dim.DYNAMIC} | ({1: length} if name in call.sequences | call.targets else {})
    try:
        return torch.export.export(model, (), arguments, dynamic_shapes=sizes.dynamic_shapes(model, (), arguments))
    except Exception as error:
        hint = " If the model calls len() on a batch, use .shape[0]." if "specialized" in str(error) else ""
        raise ExportError(f"torch.export cannot export the model for any batch size.{hint}\n{error}") from error


def checked_program(state: ModelState, call: Example, dynamic_length: bool | None) -> ExportedProgram:
    model = state.model
    checks.refuse_python_state(state, call)
    with state.preserved():
        program = traced(model, call, dynamic_length)
    if model.training:
        checks.refuse_unread_inputs(program)
    given = (
        node for node in program.graph.find_nodes(op="placeholder") if node.name in program.graph_signature.user_inputs
    )
    first = next(node.meta["val"] for node in given if isinstance(node.meta.get("val"), Tensor))
    if call.length and isinstance(first.shape[1], int):
        call = Example(call.arguments, frozenset())  # The model takes only this length, and the archive says so.
    show_progress(model, f"comparing the graph for {mode_of(model)} with the model")
    checks.check(program, state, call, longest_of(model))
    return program


def class_names(config: object) -> list[str]:
    """Transformers makes up LABEL_0, LABEL_1 and so on where a model names none."""
    names = getattr(config, "id2label", None) or {}
    if all(name == f"LABEL_{index}" for index, name in names.items()):
        names = {index: name for name, index in (getattr(config, "label2id", None) or {}).items()}
    if all(name == f"LABEL_{index}" for index, name in names.items()) or set(names) != set(range(len(names))):
        return []
    return [str(names[index]) for index in range(len(names))]


def add_evaluation(path: Path, program: ExportedProgram, config: object) -> None:
    """Adds the graph and its constants under lockstep/, with the id that pads and the classes' names.

    The weights are those of the first graph.
    """
    pad_token = getattr(config, "pad_token_id", None)
    whole, program = io.BytesIO(), copy.copy(program)
    program._state_dict = {name: nn.Parameter(torch.zeros(1)) for name in program.state_dict}
    torch.export.save(program, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "a") as archive:
        top = archive.namelist()[0].partition("/")[0]
        if pad_token is not None and pad_token >= 0:
            archive.writestr(f"{top}/lockstep/pad_token", str(pad_token))
        if names := class_names(config):
            archive.writestr(f"{top}/lockstep/classes.json", json.dumps(names))
        for entry in source.namelist():
            inner = entry.partition("/")[2]
            if inner.startswith(("models/", "data/constants/")):
                archive.writestr(f"{top}/lockstep/{inner}", source.read(entry))
