"""Leaves a model as it was found, without a second copy of it in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import torch
import xxhash
from torch import Tensor, nn

LARGE = 1 << 16


def bytes_of(values: Tensor) -> memoryview:
    return values.detach().reshape(-1).view(torch.uint8).numpy().data


def is_large(values: Tensor) -> bool:
    is_plain = type(values) in (Tensor, nn.Parameter) and values.layout == torch.strided and not values.is_quantized
    return is_plain and values.is_cpu and values.is_contiguous() and values.numel() >= LARGE


class ModelState:
    """Keeps each value that a large tensor has had in the file `spill`, once, and knows it by its digest."""

    def __init__(self, model: nn.Module, spill: IO[bytes]) -> None:
        self.model, self.spill = model, spill
        self.offsets: dict[bytes, int] = {}

    def tensors(self) -> dict[str, Tensor]:
        return self.model.state_dict() | dict(self.model.named_buffers())

    def snapshot(self) -> dict[str, Tensor | bytes]:
        """A copy of each small tensor, and the digest of each large one."""
        taken: dict[str, Tensor | bytes] = {}
        for name, values in self.tensors().items():
            taken[name] = kept = xxhash.xxh3_128_digest(bytes_of(values)) if is_large(values) else values.clone()
            if isinstance(kept, bytes) and kept not in self.offsets:
                self.offsets[kept] = self.spill.seek(0, 2)
                self.spill.write(bytes_of(values))
        return taken

    @contextmanager
    def preserved(self) -> Iterator[dict[str, Tensor]]:
        """Undoes what a forward pass does to the weights, the buffers and the random numbers.

        Afterwards, what it gave holds the values that were undone: of every small tensor, and of large ones that
        had changed.
        """
        before = self.snapshot()
        undone: dict[str, Tensor] = {}
        try:
            with torch.random.fork_rng():
                torch.manual_seed(0)
                yield undone
        finally:
            repairs = []
            for name, values in self.tensors().items():
                kept = before[name]
                if isinstance(kept, Tensor) or xxhash.xxh3_128_digest(bytes_of(values)) != kept:
                    undone[name] = values.detach().clone()
                    repairs.append((values, kept))
            for values, kept in repairs:
                values.detach().copy_(kept if isinstance(kept, Tensor) else self.spilt(kept, like=values))

    def spilt(self, digest: bytes, like: Tensor) -> Tensor:
        self.spill.seek(self.offsets[digest])
        return torch.frombuffer(bytearray(self.spill.read(like.nbytes)), dtype=like.dtype).view(like.shape)


def is_narrow(values: Tensor) -> bool:
    return values.dtype in (torch.bfloat16, torch.float16)


def is_hollow(values: Tensor) -> bool:
    """One number that stands for all the values of a weight that was not loaded."""
    return values.numel() > 1 and not any(values.stride())


def hollow_like(values: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros((), dtype=dtype).expand(values.shape)


@contextmanager
def widened(model: nn.Module) -> Iterator[None]:
    """For a while, weights and buffers in bf16 or fp16 are in fp32, in which `train` computes."""

    def tensors() -> dict[str, Tensor]:
        return dict(model.named_parameters()) | dict(model.named_buffers())

    narrow = {name: values.data for name, values in tensors().items() if is_narrow(values)}
    try:
        for name, values in tensors().items():
            if name in narrow:
                values.data = hollow_like(values, torch.float32) if is_hollow(values) else narrow[name].float()
        yield
    finally:
        for name, values in tensors().items():
            if name in narrow:
                values.data = narrow[name]
