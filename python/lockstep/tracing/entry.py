"""Gives a model another forward for a while. Its weights keep their names, as they would not in a wrapper."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


@contextmanager
def attribute_set(owner: object, name: str, value: object | None) -> Iterator[None]:
    """With None, the owner has no such attribute of its own."""

    def put(each: object | None) -> None:
        vars(owner).pop(name, None) if each is None else vars(owner).update({name: each})

    earlier = vars(owner).get(name)
    put(value)
    try:
        yield
    finally:
        put(earlier)


@contextmanager
def forward_replaced(
    model: nn.Module, function: Callable[..., Any], parameters: Iterable[str | inspect.Parameter]
) -> Iterator[None]:
    """`function` is given the arguments by name, and finds the model's forward as it was."""
    earlier = vars(model).get("forward")
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(each, kind) if isinstance(each, str) else each for each in parameters]
    )

    def forward(*values: object, **named: object) -> object:
        with attribute_set(model, "forward", earlier):
            return function(**signature.bind(*values, **named).arguments)

    forward.__signature__ = signature  # type: ignore[attr-defined]
    with attribute_set(model, "forward", forward):
        yield
