"""Exports PyTorch models and data for Lockstep's `train`, and reads its results back."""

from lockstep.checks import ExportError
from lockstep.data import write_data
from lockstep.exporting import export
from lockstep.hub import InputError, prepare, save
from lockstep.tracing.gathering import all_gather
from lockstep.weights import convert_weights, load, restore

__all__ = [
    "ExportError",
    "InputError",
    "all_gather",
    "convert_weights",
    "export",
    "load",
    "prepare",
    "restore",
    "save",
    "write_data",
]
