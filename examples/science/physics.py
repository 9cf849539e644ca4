"""A physics-informed network solves u'' = -sin(x), with u = 0 at 0 and at pi. It needs no labels.

python physics.py
mpirun -np 2 train --model pinn.pt2 --train points.h5 --valid-fraction 0.1 --lr 0.01 --output runs/pinn
"""

import torch
from torch import Tensor, nn

import lockstep


class Solution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        x.requires_grad_()
        u = x * (torch.pi - x) * self.net(x)
        (slope,) = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return {"loss": (curvature + x.sin()).square().mean(), "u": u}


if __name__ == "__main__":
    torch.manual_seed(0)
    points = torch.rand(1000, 1) * torch.pi
    lockstep.write_data("points.h5", {"x": points})
    lockstep.export(Solution(), points[:4], "pinn.pt2")
