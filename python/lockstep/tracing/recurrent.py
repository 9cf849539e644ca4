"""Export keeps a recurrent layer as one operator, but would fix its length while it works out the results' sizes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def results_in_outline(
    x: Tensor, state: Tensor | Sequence[Tensor], weights: Sequence[Tensor], *how: float
) -> tuple[Tensor, ...]:
    *_, bidirectional, _ = how
    states = [state] if isinstance(state, Tensor) else state
    link = weights[0].sum()  # So that the results require a gradient.
    output = x.new_zeros(*x.shape[:2], states[0].shape[-1] * (2 if bidirectional else 1))
    return output + link, *(each + link for each in states)


@contextmanager
def free_lengths() -> Iterator[None]:
    layers = [getattr(torch.ops.aten, name).input for name in ("gru", "lstm", "rnn_tanh", "rnn_relu")]
    earlier = [dict(each.py_kernels) for each in layers]
    try:
        for each in layers:
            each.py_kernels[COMPOSITE] = each.py_kernels[torch._C.DispatchKey.Autograd] = results_in_outline
            each._dispatch_cache.clear()
        yield
    finally:
        for each, kernels in zip(layers, earlier, strict=True):
            each.py_kernels.clear()
            each.py_kernels.update(kernels)
            each._dispatch_cache.clear()
