"""A GRU forecasts the next three hours of two stations' load from the last day.

python series.py
mpirun -np 2 train --model gru.pt2 --train load.csv --label load --series station --window 24 --horizon 3 \\
    --valid-fraction 0.1 --lr 0.01 --output runs/gru
"""

import math
import random
from datetime import datetime, timedelta
from pathlib import Path

import torch
from torch import Tensor, nn

import lockstep


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(2, 16, batch_first=True), nn.Linear(16, 3)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.head(self.gru(x)[0][:, -1])
        return result


def write_load(path: str, hours: int) -> None:
    noise = random.Random(0)
    lines = ["time,station,warmth,load"]
    for hour in range(hours):
        for station, peak in (("north", 8), ("south", 14)):
            warmth = math.sin(hour / 50) + noise.gauss(0, 0.1)
            load = math.cos((hour - peak) * math.tau / 24) - 0.5 * warmth
            lines.append(f"{datetime(2024, 1, 1) + timedelta(hours=hour)},{station},{warmth:.3f},{load:.3f}")
    Path(path).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    torch.manual_seed(0)
    write_load("load.csv", 1000)
    lockstep.export(Forecaster(), torch.randn(2, 24, 2), "gru.pt2", dynamic_length=True)
