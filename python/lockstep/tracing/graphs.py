"""Models of PyTorch Geometric. The exported graph takes a batch's fields as tensors, with `batch` and `ptr`."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from lockstep.example import Example
from lockstep.tracing.entry import attribute_set, forward_replaced

#: These modules size a result by int(index.max()) + 1.
COUNTING_MODULES = ["utils._scatter", "utils.num_nodes", "nn.aggr.base", "utils._to_dense_batch"]


def is_graph(value: object) -> bool:
    data = sys.modules.get("torch_geometric.data")
    if data is not None and isinstance(value, data.HeteroData):
        raise ValueError("heterogeneous graphs cannot be batched. Convert each with to_homogeneous().")
    return data is not None and isinstance(value, data.Data)


def fields_of(graphs: list[Any]) -> dict[str, Tensor]:
    batch = sys.modules["torch_geometric.data"].Batch.from_data_list(graphs)
    return {name: value.detach().clone() for name, value in batch.items() if isinstance(value, Tensor)}


@dataclass(frozen=True)
class GraphExample(Example):
    graphs: tuple[Any, ...] = ()

    @property
    def batch(self) -> int:
        return len(self.graphs)

    def free_dimensions(self, name: str) -> list[int]:
        return [self.arguments[name].dim() - 1 if "index" in name or name == "face" else 0]

    def resized(self, batch: int | None = None, length: int | None = None) -> "GraphExample":
        graphs = [self.graphs[index % self.batch] for index in range(batch or self.batch)]
        fields = fields_of(graphs)
        arguments = {name: fields[name].to(value.dtype) for name, value in self.arguments.items()}
        return replace(self, arguments=arguments, graphs=tuple(graphs))

    def part(self, begin: int, end: int) -> "GraphExample":
        return replace(self, graphs=self.graphs[begin:end]).resized()

    def describe(self) -> str:
        return f"a batch of {self.batch} graphs"


class SymbolicInt(type):
    """In the place of `int`, which export cannot follow."""

    def __call__(cls, value: Any) -> Any:
        return value.item() if isinstance(value, Tensor) else int(value)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, int)


class GraphCounting(TorchFunctionMode):
    """Takes the highest of `batch` from the size of `ptr`, so that no pass waits for a GPU. Notes what is read."""

    def __init__(self, fields: dict[str, Tensor]) -> None:
        super().__init__()
        self.fields = fields
        self.highest: list[Tensor] = []
        self.read = {"batch", "ptr"}

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        leaves = tree_leaves([args, kwargs])
        self.read |= {name for name, value in self.fields.items() if any(value is each for each in leaves)}
        if function is Tensor.item and any(args[0] is each for each in self.highest):
            return self.fields["ptr"].shape[0] - 2
        result = function(*args, **kwargs or {})
        if function in (Tensor.max, torch.max) and len(args) == 1 and not kwargs and args[0] is self.fields["batch"]:
            self.highest.append(result)
        return result


def call_on_fields(function: Callable[..., Any], fields: dict[str, Tensor]) -> tuple[object, set[str]]:
    """Returns the result, and the names of the fields that it took."""
    parameters = inspect.signature(function).parameters
    with ExitStack() as stack:
        for name in COUNTING_MODULES:
            if module := sys.modules.get(f"torch_geometric.{name}"):
                stack.enter_context(attribute_set(module, "int", SymbolicInt("int", (), {})))
        if next(iter(parameters)) in fields and (next(iter(parameters)) != "batch" or len(parameters) > 1):
            named = {name: fields[name] for name in parameters if name in fields}
            with GraphCounting(fields) as counting:
                return function(**named), counting.read | set(named)
        batch = sys.modules["torch_geometric.data"].Batch(**fields)
        batch.num_nodes, batch._num_graphs = fields["batch"].shape[0], fields["ptr"].shape[0] - 1
        with GraphCounting(fields) as counting:
            return function(batch), counting.read


@contextmanager
def taking_fields(model: nn.Module, batch: Any) -> Iterator[GraphExample]:
    graphs = batch.to_data_list() if hasattr(batch, "to_data_list") else [batch]
    fields = fields_of(graphs * 2)
    read = call_on_fields(model.forward, fields)[1]
    names = sorted(read, key=lambda name: (name in ("batch", "ptr"), list(fields).index(name)))
    with forward_replaced(model, lambda **given: call_on_fields(model.forward, given)[0], names):
        yield GraphExample({name: fields[name] for name in names}, frozenset(), graphs=tuple(graphs)).resized()


def describe_graphs(program: ExportedProgram, example: Example, outputs: list[Tensor]) -> dict[str, list[Any]]:
    """Which inputs and outputs have a row for each node, and which inputs only a loss needs."""
    nodes = len(example.arguments["batch"])
    needed, waiting = (
        set(),
        [each for each in program.graph.output_node().all_input_nodes if getattr(each.meta["val"], "ndim", 0)],
    )
    while waiting:
        if (node := waiting.pop()) not in needed and "sym_size" not in str(node.target):
            needed.add(node)
            waiting += node.all_input_nodes
    unneeded = set(example.arguments) - {node.name for node in needed}
    has_node_rows = lambda value: value.shape[:1] == (nodes,)  # noqa: E731
    return {
        "node_inputs": [name for name, value in example.tensors.items() if has_node_rows(value)],
        "node_outputs": [index for index, value in enumerate(outputs) if has_node_rows(value)],
        "targets": sorted(name for name in unneeded if len(example.arguments[name]) in (nodes, example.batch)),
    }
