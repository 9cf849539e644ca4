"""Two towers learn to match two views of one thing, each against all others in the global batch.

python towers.py
mpirun -np 3 train --model towers.pt2 --train pairs.h5 --valid-fraction 0.1 --global-batch 50 --output runs/towers
train predict runs/towers pairs.h5 --method embed_spectrum --output vectors.h5
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

import lockstep


class Towers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.shapes, self.spectra = (nn.Sequential(nn.Linear(n, 32), nn.GELU(), nn.Linear(32, 8)) for n in (12, 20))
        self.log_scale = nn.Parameter(torch.tensor(2.0))

    def embed_spectrum(self, spectrum: Tensor) -> Tensor:
        return functional.normalize(self.spectra(spectrum))

    def forward(self, shape: Tensor, spectrum: Tensor) -> Tensor:
        left = lockstep.all_gather(functional.normalize(self.shapes(shape)))
        scores = self.log_scale.exp() * left @ lockstep.all_gather(self.embed_spectrum(spectrum)).T
        own = torch.arange(scores.shape[0])
        return (functional.cross_entropy(scores, own) + functional.cross_entropy(scores.T, own)) / 2


def pairs(count: int) -> dict[str, Tensor]:
    things = torch.randn(count, 6)
    return {"shape": things @ torch.randn(6, 12), "spectrum": (things @ torch.randn(6, 20)).tanh()}


if __name__ == "__main__":
    torch.manual_seed(0)
    lockstep.write_data("pairs.h5", pairs(1000))
    lockstep.export(Towers(), pairs(4), "towers.pt2", methods={"embed_spectrum": pairs(4)["spectrum"]})
