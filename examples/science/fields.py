"""A Fourier neural operator learns how heat spreads on a 16 x 16 grid, and predicts on one of 32 x 32.

python fields.py
mpirun -np 2 train --model fno.pt2 --task regress --train heat.h5 --valid-fraction 0.1 --lr 0.01 --output runs/fno
train predict runs/fno fine.h5 --output fine-predictions.h5
"""

import torch
from torch import Tensor, nn

import lockstep


class Spectral(nn.Module):
    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.modes = modes
        self.weight = nn.Parameter(torch.randn(2, width, width, modes, modes, dtype=torch.cfloat) / width**2)

    def forward(self, x: Tensor) -> Tensor:
        waves = torch.fft.rfft2(x)
        mixed = torch.zeros_like(waves)
        for weight, rows in zip(self.weight, (slice(self.modes), slice(-self.modes, None)), strict=True):
            mixed[:, :, rows, : self.modes] = torch.einsum("bixy,ioxy->boxy", waves[:, :, rows, : self.modes], weight)
        result: Tensor = torch.fft.irfft2(mixed, s=x.shape[-2:])
        return result


class NeuralOperator(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.lift, self.skip, self.project = nn.Conv2d(1, width, 1), nn.Conv2d(width, width, 1), nn.Conv2d(width, 1, 1)
        self.spectral = Spectral(width, modes=4)

    def forward(self, x: Tensor) -> Tensor:
        x = self.lift(x)
        result: Tensor = self.project(nn.functional.gelu(self.spectral(x) + self.skip(x)))
        return result


def heat(count: int, side: int) -> dict[str, Tensor]:
    """Smooth temperatures, and the same a while later."""
    frequencies = torch.fft.fftfreq(side, 1 / side)[:, None] ** 2 + torch.arange(side // 2 + 1) ** 2
    waves = torch.randn(count, 1, *frequencies.shape, dtype=torch.cfloat) * (frequencies < 10) / 4
    start, later = (torch.fft.irfft2(waves * torch.exp(-time * frequencies), norm="forward") for time in (0, 0.2))
    return {"x": start, "y": later}


if __name__ == "__main__":
    torch.manual_seed(0)
    lockstep.write_data("heat.h5", heat(500, 16))
    lockstep.write_data("fine.h5", heat(20, 32))
    lockstep.export(NeuralOperator(), heat(2, 16)["x"], "fno.pt2", dynamic_sizes=True)
