"""Finds what exports without an error and would then train wrongly."""

import random
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves

from lockstep.example import Example

LARGEST_SIZE_TRIED = 256


class ExportError(Exception):
    """The model cannot be exported, or would not train as it does in Python."""


@dataclass
class Outcome:
    outputs: list[Tensor]
    gradients: dict[str, Tensor]
    state: dict[str, Tensor]


@contextmanager
def preserved(model: nn.Module) -> Iterator[None]:
    """Undoes what a forward pass does to the weights, the buffers and the random numbers."""

    def state() -> dict[str, Tensor]:
        return model.state_dict() | dict(model.named_buffers())

    saved = {name: value.clone() for name, value in state().items()}
    try:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            yield
    finally:
        with torch.no_grad():
            for name, value in state().items():
                value.copy_(saved[name])


def outcome_of(
    forward: Callable[[], Any], parameters: dict[str, Tensor], state: Callable[[], dict[str, Tensor]]
) -> Outcome:
    outputs = [value for value in tree_leaves(forward()) if isinstance(value, Tensor)]
    trained = {name: value for name, value in parameters.items() if value.requires_grad}
    # A fixed mixture of all outputs, as a plain sum could hide errors.
    roots = [value for value in outputs if value.requires_grad]
    gradients = {}
    if roots and trained:
        mixtures = [torch.arange(1, root.numel() + 1).cos().view(root.shape).to(root) for root in roots]
        found = torch.autograd.grad(roots, list(trained.values()), mixtures, materialize_grads=True)
        gradients = dict(zip(trained, found, strict=True))
    return Outcome(
        [value.detach() for value in outputs], gradients, {name: value.clone() for name, value in state().items()}
    )


def run_eagerly(model: nn.Module, example: Example) -> Outcome:
    with preserved(model):
        return outcome_of(
            lambda: model(**example.resized().arguments), dict(model.named_parameters()), model.state_dict
        )


def run_graph(program: ExportedProgram, model: nn.Module, example: Example) -> Outcome:
    """As `train` does: the bare graph, on weights that have no hooks, with no guard on the sizes."""
    originals = model.state_dict(keep_vars=True)
    copies = {id(value): value.detach().clone().requires_grad_(value.requires_grad) for value in originals.values()}
    state = {name: copies[id(value)] for name, value in originals.items()}
    given = iter(example.resized().arguments.values())
    arguments = [
        next(given)
        if spec.kind == InputKind.USER_INPUT
        else state.get(spec.target or "", program.constants.get(spec.target or ""))
        for spec in program.graph_signature.input_specs
    ]
    with preserved(model):
        parameters = {name: state[name] for name, _ in model.named_parameters()}
        return outcome_of(lambda: program.graph_module(*arguments), parameters, lambda: state)


def differs(actual: Tensor, expected: Tensor, scale: float = 0) -> bool:
    if actual.shape != expected.shape or not expected.is_floating_point() or not expected.numel():
        return not torch.equal(actual, expected)
    tolerance = max(1e-4, 4 * torch.finfo(expected.dtype).eps)
    size = max(scale, expected.detach().nan_to_num(0, 0, 0).abs().max().item())
    return not torch.allclose(actual, expected, rtol=0, atol=tolerance * size, equal_nan=True)


def compare(program: ExportedProgram, model: nn.Module, example: Example, expected: Outcome) -> None:
    where = f"in {'training' if model.training else 'evaluation'} mode at {example.describe()}"
    frozen = "A branch on a size or on other Python state was fixed at export. Write it with torch.cond or torch.where."
    try:
        actual = run_graph(program, model, example)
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
    for name, value in expected.state.items():
        if differs(actual.state[name], value):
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


def refuse_python_state(model: nn.Module, example: Example) -> None:
    """A cache changes in the first call alone, and a counter in each."""
    with torch.no_grad():
        run_eagerly(model, example)
        before = python_state(model)
        run_eagerly(model, example)
    for name, value in python_state(model).items():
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


def sizes_to_try(program: ExportedProgram, example: Example, longest: int | None) -> Iterator[Example]:
    """Batch 1, other sizes than the example's, and both sides of every size that export has made an assumption on."""
    bounds = [bound for span in program.range_constraints.values() for bound in (span.lower, span.upper)]
    assumed = {
        int(number)
        for text in [*map(str, bounds), *program._guards_code]
        for number in re.findall(r"(?<![\[\w'])\d+", text)
    }
    near = {size + step for size in assumed - {0, 1, 2, longest} for step in (-1, 0, 1) if size < LARGEST_SIZE_TRIED}
    length = example.length
    yield example.resized(example.batch + 1, length and max(2, length - 1))
    yield example.resized(1, length and min(length + 3, longest or length + 3))
    for size in sorted(near):
        yield example.resized(size)
        if length and size <= (longest or size):
            yield example.resized(2, size)


def check(program: ExportedProgram, model: nn.Module, example: Example, longest: int | None) -> None:
    with preserved(model):
        # A layer that starts at zero would hide the gradients of those before it.
        for each in model.parameters():
            if each.is_floating_point() and not each.any():
                each.detach().normal_(0, 0.1)
        compare(program, model, example, run_eagerly(model, example))
    for other in sizes_to_try(program, example, longest):
        try:
            expected = run_eagerly(model, other)
        except (ValueError, RuntimeError, IndexError):
            continue  # The model itself does not take this size, as batch norm does not take one sample.
        compare(program, model, other, expected)
