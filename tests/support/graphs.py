"""Exported graphs on batches as they are given, with no loader in between."""

import torch
from launch import BUILD, run
from safetensors.torch import load_file, save_file
from torch.export import Dim


def export(model, example):
    sizes = {name: dict.fromkeys(range(min(values.dim(), 2)), Dim.AUTO) for name, values in example.items()}
    torch.export.save(torch.export.export(model.train(), (), example, dynamic_shapes=sizes), "m.pt2")


def run_graph(setting, cases):
    """Returns what the passes say of themselves, and each case's outputs and gradients."""
    for index, case in enumerate(cases):
        save_file({name: values.clone() for name, values in case.items()}, f"{index}.case")
    files = [f"{index}.case" for index in range(len(cases))]
    said = run(["m.pt2", setting, *files], program=BUILD / "tests/run_graph", env={"OMP_NUM_THREADS": "1"})
    return dict(line.split(": ", 1) for line in said.splitlines()), [load_file(f"{file}.out") for file in files]


def eager(model, case, outputs=False, second=False):
    results = dict(model(**{name: values.clone() for name, values in case.items()}))
    parameters = dict(model.named_parameters())
    found = torch.autograd.grad(results["loss"], parameters.values(), allow_unused=True, create_graph=second)
    if second:
        squares = sum(each.square().sum() for each in found if each is not None)
        found = torch.autograd.grad(squares, parameters.values(), allow_unused=True)
    gradients = {name: each for name, each in zip(parameters, found, strict=True) if each is not None}
    return (results if outputs else {"loss": results["loss"]}) | gradients


def assert_same(actual, expected, tolerance=2e-5):
    """Within a share of the largest value, so that no small gradient can be lost whole."""
    largest = max(values.detach().nan_to_num().abs().max().item() for values in expected.values())
    for name, values in expected.items():
        allowed = tolerance * (values.detach().nan_to_num().abs().max().item() + 0.02 * largest)
        torch.testing.assert_close(
            actual[name],
            values.detach(),
            rtol=0,
            atol=allowed,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )


def assert_as_eager(model, cases, setting="all", tolerance=2e-5):
    said, found = run_graph(setting, cases)
    for case, actual in zip(cases, found, strict=True):
        assert_same(actual, eager(model, case, "+outputs" in setting, "+second" in setting), tolerance)
    return said
