from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

#: While a model is exported or checked, the last of these does what all_gather does.
stand_ins: list[Callable[[Tensor], Tensor]] = []


def all_gather(x: Tensor) -> Tensor:
    """In a model's forward: the rows of `x` from all samples of the update, in their order and with their gradient.

    `x` has a row for each sample. In plain PyTorch, and in evaluation, this returns `x`.
    """
    return stand_ins[-1](x) if stand_ins else x


@contextmanager
def gathering_by(function: Callable[[Tensor], Tensor]) -> Iterator[None]:
    stand_ins.append(function)
    try:
        yield
    finally:
        stand_ins.pop()


@torch.library.custom_op("lockstep::all_gather", mutates_args=())
def gather_operator(x: Tensor) -> Tensor:
    return all_gather(x).clone()


@gather_operator.register_fake
def any_count_of_rows(x: Tensor) -> Tensor:
    return x.new_empty(torch.library.get_ctx().new_dynamic_size(min=1), *x.shape[1:])


gather_operator.register_autograd(lambda _, gradient: gradient)


@contextmanager
def gathering_traced() -> Iterator[None]:
    counts = []

    def traced(x: Tensor) -> Tensor:
        rows: Tensor = gather_operator(x)
        counts.append(rows.shape[0])
        torch._check(counts[-1] == counts[0])
        return rows

    with gathering_by(traced):
        yield


def gathered_in(run: Callable[[], object]) -> list[Tensor]:
    """What each call of all_gather is given."""
    given: list[Tensor] = []

    def noted(x: Tensor) -> Tensor:
        given.append(x.detach())
        return x

    with gathering_by(noted):
        run()
    return given
