"""Exports PyTorch models and data for Lockstep's `train`, and reads its results back."""

from lockstep.checks import ExportError
from lockstep.data import write_data
from lockstep.exporting import export
from lockstep.weights import convert_weights, load, restore

__all__ = ["ExportError", "convert_weights", "export", "load", "restore", "write_data"]
