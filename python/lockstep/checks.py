"""Finds what exports without an error and would then train wrongly."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves

from lockstep.example import Example
from lockstep.model_state import LARGE, ModelState
from lockstep.tracing.gathering import gathered_in, gathering_by
from lockstep.tracing.graphs import GraphExample

LARGEST_SIZE_TRIED = 256


class ExportError(Exception):
    """The model cannot be exported, or would not train as it does in Python."""


@dataclass
class Outcome:
    outputs: list[Tensor]
    #: Of a large gradient, only a sketch.
    gradients: dict[str, Tensor]
    #: As ModelState.preserved gives it.
    state: dict[str, Tensor]


def mixture(like: Tensor, *shape: int) -> Tensor:
    """Fixed weights for a sum, as a plain one could hide errors."""
    return torch.arange(1, math.prod(shape) + 1).cos().view(shape).to(like)


def sketch(gradient: Tensor) -> Tensor:
    """A mixture of each row and of each column, on the scale of the values themselves."""
    matrix = gradient.to_dense().reshape(len(gradient), -1)
    rows, columns = matrix.shape
    return torch.cat([matrix @ mixture(matrix, columns) / columns**0.5, mixture(matrix, rows) @ matrix / rows**0.5])


def gradients_of(outputs: list[Tensor], parameters: dict[str, Tensor]) -> dict[str, Tensor]:
    roots = [value for value in outputs if value.requires_grad]
    trained = {name: value for name, value in parameters.items() if value.requires_grad}
    if not roots or not trained:
        return {}
    sketches = {}

    def keep_sketch(name: str, gradient: Tensor | None) -> Tensor | None:
        if gradient is None:
            return None
        sketches[name] = sketch(gradient)
        return None if gradient.is_sparse else gradient.new_zeros(()).expand_as(gradient)

    with ExitStack() as hooks:
        for name, value in trained.items():
            if value.numel() >= LARGE:
                sketches[name] = value.new_zeros(len(value) + value[0].numel())
                hooks.enter_context(value.register_hook(partial(keep_sketch, name)))
        mixtures = [mixture(root, *root.shape) for root in roots]
        found = torch.autograd.grad(roots, list(trained.values()), mixtures, materialize_grads=True)
    return dict(zip(trained, found, strict=True)) | sketches


def outcome_of(forward: Callable[[], Any], parameters: dict[str, Tensor], state: ModelState) -> Outcome:
    with state.preserved() as undone:
        outputs = [value for value in tree_leaves(forward()) if isinstance(value, Tensor)]
        gradients = gradients_of(outputs, parameters) if state.model.training else {}
        outputs = [value.detach().clone() for value in outputs]
    return Outcome(outputs, gradients, undone)


def run_eagerly(state: ModelState, example: Example) -> Outcome:
    return outcome_of(lambda: state.model(**example.resized().arguments), dict(state.model.named_parameters()), state)


def run_forward(state: ModelState, example: Example) -> None:
    """With gradients on, as the model may take derivatives."""
    with state.preserved():
        state.model(**example.resized().arguments)


def run_graph(program: ExportedProgram, state: ModelState, example: Example) -> Outcome:
    """As `train` does: the bare graph, with no guard on the sizes."""
    weights = state.model.state_dict(keep_vars=True)
    given = iter(example.resized().arguments.values())
    arguments = [
        next(given)
        if spec.kind == InputKind.USER_INPUT
        else weights.get(spec.target or "", program.constants.get(spec.target or ""))
        for spec in program.graph_signature.input_specs
    ]
    return outcome_of(lambda: program.graph_module(*arguments), dict(state.model.named_parameters()), state)


def differs(actual: Tensor, expected: Tensor, scale: float = 0) -> bool:
    if actual.is_complex() and expected.is_complex():
        return differs(torch.view_as_real(actual.resolve_conj()), torch.view_as_real(expected.resolve_conj()), scale)
    if actual.shape != expected.shape or not expected.is_floating_point() or not expected.numel():
        return not torch.equal(actual, expected)
    tolerance = max(1e-4, 4 * torch.finfo(expected.dtype).eps)
    size = max(scale, expected.detach().nan_to_num(0, 0, 0).abs().max().item())
    return not torch.allclose(actual, expected, rtol=0, atol=tolerance * size, equal_nan=True)


def compare(program: ExportedProgram, state: ModelState, example: Example, expected: Outcome) -> None:
    where = f"in {'training' if state.model.training else 'evaluation'} mode at {example.describe()}"
    frozen = "A branch on a size or on other Python state was fixed at export. Write it with torch.cond or torch.where."
    try:
        actual = run_graph(program, state, example)
    except Exception as error:
        raise ExportError(f"the exported graph fails {where}, and the model does not: {error}. {frozen}") from error
    if len(actual.outputs) != len(expected.outputs) or any(map(differs, actual.outputs, expected.outputs)):
        raise ExportError(f"the exported graph gives other outputs than the model {where}. {frozen}")
    # Some gradients are zero but for rounding, so a little of the largest one is allowed in each.
    scale = 1e-2 * max((each.abs().max().item() for each in expected.gradients.values() if each.numel()), default=0)
    for name, gradient in expected.gradients.items():
        if differs(actual.gradients.get(name, torch.zeros_like(gradient)), gradient, scale):
            raise ExportError(
                f"the exported graph gives another gradient for {name!r} {where}. Export drops the backward "
                "of a custom autograd.Function, and hooks. Write the same with detach(), as in "
                "x + (x.round() - x).detach()."
            )
    for name in state.model.state_dict().keys() & (expected.state.keys() | actual.state.keys()):
        if name not in expected.state or name not in actual.state or differs(actual.state[name], expected.state[name]):
            raise ExportError(
                f"the exported graph leaves other values in {name!r} {where}. Change it in place, as with copy_()."
            )


def python_state(model: nn.Module) -> dict[str, object]:
    state: dict[str, object] = {
        "Python's random numbers": random.getstate(),
        "NumPy's random numbers": repr(np.random.get_state()),
    }
    for path, module in model.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, bool | int | float | str):
                state[f"the attribute {f'{path}.{name}'.lstrip('.')!r}"] = value
    return state


def refuse_python_state(state: ModelState, example: Example) -> None:
    """A cache changes in the first call alone, and a counter in each."""
    run_forward(state, example)
    before = python_state(state.model)
    run_forward(state, example)
    for name, value in python_state(state.model).items():
        if repr(value) != repr(before.get(name)):
            raise ExportError(
                f"each forward pass changes {name}, which export would fix at one value. "
                "Keep counters in buffers, and draw random numbers with torch."
            )


def refuse_gradient_hooks(model: nn.Module) -> None:
    hooked = [
        name for name, each in model.named_parameters() if each._backward_hooks or each._post_accumulate_grad_hooks
    ]
    hooked += [name for name, each in model.named_modules() if each._backward_hooks or each._backward_pre_hooks]
    if hooked:
        raise ExportError(
            f"{hooked[0]!r} has a hook on its gradient, which export drops. Remove it; to clip, use --clip."
        )


def refuse_unread_inputs(program: ExportedProgram) -> None:
    for node in program.graph.find_nodes(op="placeholder"):
        is_tensor_input = node.name in program.graph_signature.user_inputs and isinstance(node.meta.get("val"), Tensor)
        if is_tensor_input and all("sym_" in str(user.target) for user in node.users):
            raise ExportError(f"the model never reads its input {node.name!r}. Leave it out of the example.")


def sizes_with_other_guards(program: ExportedProgram, example: Example, longest: int | None) -> Iterator[Example]:
    """Guards are export's assumptions on sizes, as Python. This gives the least size for each way that they fail."""
    guards = [compile(code, "<guard>", "eval") for code in program._guards_code]

    def verdicts(sized: Example) -> Iterator[bool | None]:
        for guard in guards:
            try:
                yield bool(eval(guard, {"L": sized.arguments, "math": math, "torch": torch, "inf": math.inf}))
            except ArithmeticError:
                yield None

    outline = example.without_values()
    batches = [(batch, None) for batch in range(2, LARGEST_SIZE_TRIED + 1)]
    lengths = [(2, length) for length in range(2, min(longest or LARGEST_SIZE_TRIED, LARGEST_SIZE_TRIED) + 1)]
    seen = {tuple(verdicts(outline))}
    for sizes in [*batches, *(lengths if example.length else [])] if guards else []:
        if (found := tuple(verdicts(outline.resized(*sizes)))) not in seen:
            seen.add(found)
            yield example.resized(*sizes)


def other_grids(program: ExportedProgram, example: Example) -> Iterator[Example]:
    """Larger by one, which changes what is even, and twice as large; in all free sizes at once, and in each."""
    free: dict[object, list[tuple[str, int]]] = {}
    for node in program.graph.find_nodes(op="placeholder") if example.has_free_sizes else []:
        for dimension, size in enumerate(node.meta["val"].shape if node.name in example.tensors else []):
            if dimension and not isinstance(size, int):
                free.setdefault(str(size), []).append((node.name, dimension))
    for places in [[each for alike in free.values() for each in alike], *free.values()] if free else []:
        sizes = {(name, dimension): example.arguments[name].shape[dimension] for name, dimension in places}
        yield example.with_sizes({place: size + 1 for place, size in sizes.items()})
        yield example.with_sizes({place: 2 * size for place, size in sizes.items()})


def refuse_loss_that_ranks_would_change(state: ModelState, example: Example) -> None:
    """Two ranks' losses, each on its part of a batch and with all rows gathered, must average to the whole's."""
    whole = example.resized(5)
    gathered = gathered_in(lambda: run_forward(state, whole))
    if any(each.shape[:1] != (whole.batch,) for each in gathered):
        raise ExportError("lockstep.all_gather needs a tensor with a row for each sample. Pool it first.")

    def loss_of(begin: int, end: int) -> Tensor:
        remaining = iter(gathered)
        with gathering_by(lambda _: next(remaining)):
            outputs = run_eagerly(state, whole.part(begin, end)).outputs
        return torch.tensor([each.item() for each in outputs if each.dim() == 0][:1])

    if gathered and differs(0.4 * loss_of(0, 2) + 0.6 * loss_of(2, 5), loss_of(0, 5)):
        raise ExportError(
            "on several ranks the model's loss would not be that of the whole batch. Gather all that the loss "
            "compares, as in all_gather(a) @ all_gather(b).T, and number the rows by that result's size."
        )


def sizes_to_try(program: ExportedProgram, example: Example, longest: int | None) -> Iterator[Example]:
    """Batch 1, other sizes than the example's, and those for which an assumption of export does not hold."""
    length = example.length
    yield example.resized(example.batch + 1, length and max(2, length - 1))
    yield example.resized(1, length and min(length + 3, longest or length + 3))
    if isinstance(example, GraphExample):
        return
    yield from other_grids(program, example)
    spans = program.range_constraints.values()
    bounds = {int(bound) for span in spans for bound in (span.lower, span.upper) if 2 < bound < LARGEST_SIZE_TRIED}
    for size in sorted({bound + step for bound in bounds if bound != longest for step in (-1, 0, 1)}):
        yield example.resized(size)
        if length and size <= (longest or size):
            yield example.resized(2, size)
    yield from sizes_with_other_guards(program, example, longest)


def check(program: ExportedProgram, state: ModelState, example: Example, longest: int | None) -> None:
    with state.preserved():
        # A layer that starts at zero would hide the gradients of those before it.
        for each in state.model.parameters():
            if each.is_floating_point() and not each.any():
                each.detach().normal_(0, 0.1)
        compare(program, state, example, run_eagerly(state, example))
    for other in sizes_to_try(program, example, longest):
        try:
            expected = run_eagerly(state, other)
        except (ValueError, RuntimeError, IndexError, AssertionError):
            continue  # The model itself does not take this size, as batch norm does not take one sample.
        compare(program, state, other, expected)
