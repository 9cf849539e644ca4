"""A forward that calls autograd.grad becomes plain operators, which need no autograd to give the derivatives."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.fx.experimental._config as symbolic_shapes
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from lockstep.tracing.entry import forward_replaced


@torch.library.custom_op("lockstep::no_gradient", mutates_args=())
def no_gradient(x: Tensor) -> Tensor:
    """Marks where the model stops a gradient. Autograd's own detach() of what it saves must not stop one."""
    return x.clone()


no_gradient.register_fake(torch.empty_like)


class DerivativeWatch(TorchFunctionMode):
    seen = False

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.seen |= function is torch.autograd.grad
        return function(*args, **kwargs or {})


class StopMarking(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        stops = function in (Tensor.detach, torch.detach) or not torch.is_grad_enabled()
        if function is torch.autograd.grad:
            stops = not kwargs["create_graph"]

        def marked(each: Tensor) -> Tensor:
            is_new = each.is_floating_point() and not any(each is given for given in args)
            return no_gradient(each.detach()) if is_new else each

        return tree_map_only(Tensor, marked, result) if stops else result


def takes_derivatives(run: Callable[[], object]) -> bool:
    with DerivativeWatch() as watch:
        run()
    return watch.seen


@contextmanager
def derivatives_written_out(model: nn.Module, arguments: Mapping[str, Any]) -> Iterator[None]:
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}

    def weights() -> dict[str, Tensor]:
        return dict(model.named_parameters()) | dict(model.named_buffers())

    names = list(weights())

    def run(own: dict[str, Tensor], inputs: dict[str, Tensor]) -> object:
        with StopMarking():
            return torch.func.functional_call(model, own, (), {**arguments, **inputs})

    # Otherwise sizes that are equal in the example would be taken to be equal always.
    with symbolic_shapes.patch(use_duck_shape=False):  # type: ignore[attr-defined]
        traced = make_fx(run, tracing_mode="symbolic", _allow_non_fake_inputs=True)(weights(), tensors)
    for node in traced.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.replace_all_uses_with(node.args[0])
    for node in traced.graph.find_nodes(op="call_function", target=torch.ops.lockstep.no_gradient.default):
        node.target = torch.ops.aten.detach.default
    traced.graph.eliminate_dead_code()
    traced.recompile()

    def forward(**given: object) -> object:
        present = dict(model.named_parameters(remove_duplicate=False)) | dict(
            model.named_buffers(remove_duplicate=False)
        )
        return traced.forward({name: present[name] for name in names}, {name: given[name] for name in tensors})

    with forward_replaced(model, forward, arguments):
        yield
