"""Fine-tuning Hugging Face models. Their libraries are an extra, and slow to load, so they are imported on use."""

from lockstep.hub.errors import InputError
from lockstep.hub.preparing import prepare
from lockstep.hub.saving import save

__all__ = ["InputError", "prepare", "save"]
