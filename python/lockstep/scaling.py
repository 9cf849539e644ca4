"""What `train` does to a model's inputs and targets, for the model to do in PyTorch."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

# The name says what to do when load_state_dict reports these keys as unexpected.
PREFIX = "use_lockstep_restore."


def scaling_of(metadata: Mapping[str, Any]) -> dict[str, Tensor]:
    """The entries that `load` adds to a state_dict; none for a run that scaled nothing."""
    learnt = json.loads(metadata.get("lockstep.preprocessing", "{}"))
    entries = {name: torch.tensor(True) for name in ("log1p", "per_sample") if learnt.get(name)}
    for side, key in (("input", "scaling"), ("target", "target_scaling")):
        for name, values in learnt.get(key, {}).items():
            if values:
                entries[f"{side}_{name}"] = torch.tensor(values, dtype=torch.float64)
    if learnt.get("fill"):
        entries["fill"] = torch.tensor(learnt["fill"], dtype=torch.float64)
        entries["marked"] = torch.tensor(learnt.get("marked", []), dtype=torch.int64)
    if entries and learnt.get("categories"):
        widths = (1 if each["embedded"] else len(each["names"]) for each in learnt["categories"])
        entries["categories"] = torch.tensor(sum(widths))
    if entries and (learnt.get("max_length") or learnt.get("window")):
        entries["sequences"] = torch.tensor(True)
    return {PREFIX + name: values for name, values in entries.items()}


class Scaled(nn.Module):
    """Scales a model's first input as its run did, and gives its regression targets back in the file's units."""

    def __init__(self, model: nn.Module, scaling: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.model = model
        # No buffers, which a conversion of the model's type would round.
        self.scaling = {name.removeprefix(PREFIX): values for name, values in scaling.items()}

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        """Of a table with categories, `x` has the numbers and then the categories, which are left as they are."""
        width = x.shape[-1] - int(self.scaling.get("categories", 0))
        values = x[..., :width].double()
        values, beside = values.log1p() if "log1p" in self.scaling else values, [x[..., width:].double()]
        if "fill" in self.scaling:
            beside.insert(0, (~values.isfinite())[..., self.scaling["marked"]].double())
            values = values.where(values.isfinite(), self.scaling["fill"].to(x.device))
        if "per_sample" in self.scaling:
            deviation, mean = torch.std_mean(values, -1, correction=0, keepdim=True)
            values = (values - mean) / deviation.where(deviation > 0, 1)
        if "input_mean" in self.scaling:
            runs, mean, deviation = self.runs("input", values.flatten(0, 1) if "sequences" in self.scaling else values)
            values = ((runs - mean) / deviation).view(values.shape)
        values = torch.cat([values, *beside], -1)
        output = self.model(values.to(next(self.model.parameters()).dtype), *args, **kwargs)
        if "target_mean" not in self.scaling:
            return output
        runs, mean, deviation = self.runs("target", output.double().view(-1, len(self.scaling["target_mean"])))
        return (runs * deviation + mean).view(output.shape)

    def runs(self, side: str, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row as runs of values that share a mean and a deviation."""
        mean, deviation = (self.scaling[f"{side}_{name}"].to(rows.device)[:, None] for name in ("mean", "deviation"))
        return rows.reshape(len(rows), len(mean), -1), mean, deviation
