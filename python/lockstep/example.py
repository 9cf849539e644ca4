"""The arguments of one call of a model, and the same call at other sizes."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lockstep.model_state import is_narrow

DECODER_INPUTS = ("labels", "decoder_input_ids", "decoder_attention_mask")


@dataclass(frozen=True)
class Example:
    #: By parameter name, in the order of forward's parameters.
    arguments: dict[str, Any]
    #: The tensors whose second dimension is the sequences' length.
    sequences: frozenset[str]
    #: A decoder's tensors, which have another length.
    targets: frozenset[str] = frozenset()
    #: Every size of every tensor may change, if the model allows it.
    has_free_sizes: bool = False

    @staticmethod
    def of(model: nn.Module, given: Any, dynamic_length: bool | None) -> "Example":  # noqa: ANN401
        parameters = inspect.signature(model.forward).parameters
        if not isinstance(given, Mapping):
            given = (given,) if isinstance(given, Tensor) else tuple(given)
            given = inspect.signature(model.forward).bind(*given).arguments
        arguments = {name: given[name] for name in [*parameters, *given] if name in given}

        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        first = next(iter(tensors.values()), torch.empty(()))
        if dynamic_length is None:
            dynamic_length = first.dim() == 2 and first.dtype in (torch.int64, torch.int32)
        lengthy = {name for name, value in tensors.items() if value.dim() > 1 and value.shape[1:2] == first.shape[1:2]}
        # Several targets for each sample may be as many as the tokens by chance.
        lengthy -= {name for name in lengthy if tensors[name].is_floating_point() and tensors[name].dim() < first.dim()}
        if not dynamic_length:
            return Example(arguments, frozenset())
        has_decoder = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
        targets = {name for name in DECODER_INPUTS if has_decoder and name in tensors and tensors[name].dim() == 2}
        return Example(arguments, frozenset(lengthy - targets), frozenset(targets))

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, Tensor)}

    @property
    def batch(self) -> int:
        return len(next(iter(self.tensors.values())))

    @property
    def length(self) -> int | None:
        return next((self.arguments[name].shape[1] for name in self.sequences), None)

    def free_dimensions(self, name: str) -> list[int]:
        if self.has_free_sizes:
            return [index for index, size in enumerate(self.arguments[name].shape) if size > 1]
        return [0, 1] if name in self.sequences | self.targets else [0]

    def part(self, begin: int, end: int) -> "Example":
        return replace(self, arguments=self.arguments | {name: each[begin:end] for name, each in self.tensors.items()})

    def with_sizes(self, sizes: Mapping[tuple[str, int], int]) -> "Example":
        """Repeats or cuts each named tensor along a dimension."""
        arguments = dict(self.arguments)
        for (name, dimension), size in sizes.items():
            value = arguments[name]
            arguments[name] = value.index_select(dimension, torch.arange(size) % value.shape[dimension])
        return replace(self, arguments=arguments)

    def widened(self) -> "Example":
        wide = {name: value.float() for name, value in self.tensors.items() if is_narrow(value)}
        return replace(self, arguments=self.arguments | wide)

    def without_values(self) -> "Example":
        return replace(self, arguments=self.arguments | {name: each.to("meta") for name, each in self.tensors.items()})

    def resized(self, batch: int | None = None, length: int | None = None) -> "Example":
        """Repeats or cuts rows and tokens. Every tensor is a new one, also where the example used one twice."""
        arguments = dict(self.arguments)
        for name, value in self.tensors.items():
            value = value.detach()[torch.arange(batch or len(value)) % len(value)]
            if length and name in self.sequences:
                value = value[:, torch.arange(length) % value.shape[1]]
            if length and name in self.targets:
                value = value[:, torch.arange(max(2, length - 1)) % value.shape[1]]
            arguments[name] = value.contiguous()
        return replace(self, arguments=arguments)

    def describe(self) -> str:
        if self.has_free_sizes:
            return f"the shape {list(next(iter(self.tensors.values())).shape)}"
        return f"batch size {self.batch}" + (f" and length {self.length}" if self.length else "")
