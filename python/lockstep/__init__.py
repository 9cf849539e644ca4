"""Exports PyTorch models and data for Lockstep's `train`, and reads its results back."""

from lockstep.checks import ExportError
from lockstep.data import write_data
from lockstep.exporting import export
from lockstep.hub import InputError, prepare, save
from lockstep.weights import convert_weights, load, restore

__all__ = ["ExportError", "InputError", "convert_weights", "export", "load", "prepare", "restore", "save", "write_data"]
