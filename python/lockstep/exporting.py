import copy
import functools
import inspect
import io
import json
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from lockstep import checks
from lockstep.checks import ExportError
from lockstep.example import Example
from lockstep.files import PathLike, replacing
from lockstep.model_state import ModelState, is_narrow, widened
from lockstep.tracing.derivatives import derivatives_written_out, takes_derivatives
from lockstep.tracing.entry import forward_replaced
from lockstep.tracing.gathering import gathering_traced
from lockstep.tracing.graphs import GraphExample, describe_graphs, is_graph, taking_fields
from lockstep.tracing.recurrent import free_lengths

#: From this many parameters on, an export takes long enough to say what it is doing.
SLOW_TO_EXPORT = 20_000_000
#: By a sign in PyTorch's message.
CAUSES = {
    "pack_padded": " A packed sequence cannot be exported. Pad it, and take a mask.",
    "GuardOnDataDependent": " It takes a branch or a Python number from a tensor's values. Use torch.where, or pass "
    "the size, as in global_add_pool(x, batch, size).",
    ".numpy() is not supported": " It computes with NumPy. Use PyTorch's operators.",
    "specialized": " If the model calls len() on a batch, use .shape[0].",
}


def export(
    model: nn.Module,
    example: Any,  # noqa: ANN401
    path: PathLike,
    *,
    dynamic_length: bool | None = None,
    dynamic_sizes: bool = False,
    methods: Mapping[str, Any] | None = None,
) -> None:
    """Writes `model` as an archive for `train --model`, after checking it against eager mode.

    `example` is one batch: a tensor, a tuple of forward's arguments, a mapping of them by name, or a Batch of PyTorch
    Geometric. The first dimension of each tensor may be any size in training. With `dynamic_length` so may the second;
    by default it may for token ids. With `dynamic_sizes`, so may all that the model does not fix, as those of a grid.
    `methods` has an example for each further method or submodule that `train predict --method` is to run.

    Raises ExportError, and writes nothing, if the archive would not train as the model does. The model is left as it
    was.
    """
    if Path(path).suffix != ".pt2":
        raise ExportError(f"{str(path)!r} must end in .pt2, which is how `train` knows an exported model")
    export_like(model, model, example, Path(path), Sizes(dynamic_length, dynamic_sizes), methods or {})


class Sizes(NamedTuple):
    dynamic_length: bool | None = None
    dynamic_sizes: bool = False


def export_like(
    model: nn.Module,
    twin: nn.Module,
    example: object,
    path: Path,
    sizes: Sizes = Sizes(),  # noqa: B008
    methods: Mapping[str, object] = MappingProxyType({}),
) -> None:
    """Only `twin` is run and checked. It may be the model itself, or the same with fewer layers."""
    checks.refuse_gradient_hooks(model)
    with ExitStack() as stack:
        state = ModelState(twin, stack.enter_context(tempfile.TemporaryFile(dir=path.parent)))
        both = nn.ModuleList(dict.fromkeys([model, twin]))
        stack.enter_context(settings_for_export(both))
        # In a model that is in training mode, a layer that is not was frozen on purpose.
        if not model.training:
            both.train()
        with call_of(state, example, sizes) as call:
            widens = any(map(is_narrow, twin.parameters())) and runs_widened(state, call)
            if widens:
                stack.enter_context(widened(both))

            def program_of(given: Example) -> ExportedProgram:
                given = given.widened() if widens else given
                checked = checked_program(state, given, sizes.dynamic_length)
                return checked if twin is model else traced(model, given, sizes.dynamic_length)

            training = program_of(call)
            both.eval()
            if training.graph.find_nodes(op="call_function", target=torch.ops.lockstep.all_gather.default):
                checks.refuse_loss_that_ranks_would_change(state, call.widened() if widens else call)
            graphs = {"lockstep": with_description(program_of(call), state, call)}
        for name, own_example in methods.items():
            with method_as_forward(model, name), call_of(state, own_example, sizes) as call:
                graphs[f"lockstep/methods/{name}"] = with_description(program_of(call), state, call)
    show_progress(model, "writing the archive")
    with replacing(path) as partial, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Saving warns of its own use of deprecated classes.
        torch.export.save(training, partial)
        add_entries(partial, graphs, getattr(model, "config", None))


@contextmanager
def call_of(state: ModelState, example: object, sizes: Sizes) -> Iterator[Example]:
    with ExitStack() as stack:
        call: Example
        if is_graph(example):
            with state.preserved():
                call = stack.enter_context(taking_fields(state.model, example))
        else:
            call = replace(Example.of(state.model, example, sizes.dynamic_length), has_free_sizes=sizes.dynamic_sizes)
            refuse_odd_arguments(call)
        # Export takes a size of 1 for a constant.
        yield call.resized(max(call.batch, 2), call.length and max(call.length, 2))


def method_as_forward(model: nn.Module, name: str) -> AbstractContextManager[None]:
    method = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), model)  # type: ignore[arg-type, return-value]
    if not callable(method) or name == "forward":
        raise ExportError(f"`methods` names {name!r}, which is no further method or submodule of the model")
    parameters = inspect.signature(method.forward if isinstance(method, nn.Module) else method).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return forward_replaced(model, method, named)


def with_description(program: ExportedProgram, state: ModelState, call: Example) -> tuple[ExportedProgram, object]:
    if not isinstance(call, GraphExample):
        return program, None
    return program, describe_graphs(program, call, checks.run_eagerly(state, call).outputs)


def show_progress(model: nn.Module, stage: str) -> None:
    if sum(each.numel() for each in model.parameters()) >= SLOW_TO_EXPORT:
        print(f"Export: {stage}", file=sys.stderr, flush=True)


def runs_widened(state: ModelState, call: Example) -> bool:
    """A model whose code names its narrow type does not, and is exported in that type."""
    with widened(state.model):
        try:
            checks.run_forward(state, call.widened())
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


def traced(model: nn.Module, call: Example, dynamic_length: bool | None, derivatives: bool = False) -> ExportedProgram:
    show_progress(model, f"tracing the graph for {mode_of(model)}")
    length = (Dim.DYNAMIC if dynamic_length else Dim.AUTO)(max=longest_of(model))
    sizes = torch.export.ShapesCollection()
    arguments = call.resized().arguments
    for name in call.tensors:
        first, *others = call.free_dimensions(name)
        is_sequence = name in call.sequences | call.targets
        sizes[arguments[name]] = {first: Dim.DYNAMIC} | {
            each: length if each == 1 and is_sequence else Dim.AUTO for each in others
        }
    try:
        with ExitStack() as stack:
            if model.training:
                stack.enter_context(gathering_traced())
            if derivatives:
                stack.enter_context(derivatives_written_out(model, call.resized().arguments))
            stack.enter_context(free_lengths())
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", r"The tensor attributes? \S*_flat_weights")
            shapes = sizes.dynamic_shapes(model, (), arguments)
            return torch.export.export(model, (), arguments, dynamic_shapes=shapes)
    except Exception as error:
        hint = next((advice for sign, advice in CAUSES.items() if sign in f"{type(error).__name__}: {error}"), "")
        raise ExportError(f"torch.export cannot export the model for any batch size.{hint}\n{error}") from error


def checked_program(state: ModelState, call: Example, dynamic_length: bool | None) -> ExportedProgram:
    model = state.model
    checks.refuse_python_state(state, call)
    derivatives = takes_derivatives(lambda: checks.run_forward(state, call))
    with state.preserved():
        program = traced(model, call, dynamic_length, derivatives)
    if model.training and not isinstance(call, GraphExample):
        checks.refuse_unread_inputs(program)
    given = (
        node for node in program.graph.find_nodes(op="placeholder") if node.name in program.graph_signature.user_inputs
    )
    first = next(node.meta["val"] for node in given if isinstance(node.meta.get("val"), Tensor))
    if call.length and isinstance(first.shape[1], int):
        call = replace(
            call, sequences=frozenset(), targets=frozenset()
        )  # The model takes only this length, and the archive says so.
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


def add_entries(path: Path, graphs: Mapping[str, tuple[ExportedProgram, object]], config: object) -> None:
    """Adds each graph and its constants in its folder, with the id that pads and the classes' names.

    The weights are those of the first graph.
    """
    pad_token = getattr(config, "pad_token_id", None)
    with zipfile.ZipFile(path, "a") as archive:
        top = archive.namelist()[0].partition("/")[0]
        if pad_token is not None and pad_token >= 0:
            archive.writestr(f"{top}/lockstep/pad_token", str(pad_token))
        if names := class_names(config):
            archive.writestr(f"{top}/lockstep/classes.json", json.dumps(names))
        for folder, (program, description) in graphs.items():
            if description:
                archive.writestr(f"{top}/{folder}/graphs.json", json.dumps(description))
            whole, program = io.BytesIO(), copy.copy(program)
            program._state_dict = {name: nn.Parameter(torch.zeros(1)) for name in program.state_dict}
            torch.export.save(program, whole)
            with zipfile.ZipFile(whole) as source:
                for entry in source.namelist():
                    inner = entry.partition("/")[2]
                    if inner.startswith(("models/", "data/constants/")):
                        archive.writestr(f"{top}/{folder}/{inner}", source.read(entry))
