"""A graph network learns the energies of clusters of 3 to 60 atoms, and the forces as the energy's gradient.

python graphs.py
mpirun -np 2 train --model forces.pt2 --train clusters.h5 --valid-fraction 0.1 --batch-size 16 --output runs/forces
"""

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import global_add_pool
from torch_geometric.utils import scatter

import lockstep


class ForceField(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.elements = nn.Embedding(3, width)
        self.filter = nn.Sequential(nn.Linear(8, width), nn.SiLU(), nn.Linear(width, width))
        self.readout = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, data: Batch) -> dict[str, Tensor]:
        positions, (source, target) = data.pos.requires_grad_(), data.edge_index
        distances = (positions[source] - positions[target]).norm(dim=1, keepdim=True)
        bumps = torch.exp(-4 * (distances - torch.linspace(0, 2, 8, dtype=distances.dtype)) ** 2)
        atoms = self.elements(data.z)
        atoms = atoms + scatter(atoms[source] * self.filter(bumps), target, dim_size=atoms.shape[0])
        energy = global_add_pool(self.readout(atoms), data.batch).squeeze(1)
        forces = -torch.autograd.grad(energy.sum(), positions, create_graph=self.training)[0]
        loss = nn.functional.mse_loss(energy, data.y) + nn.functional.mse_loss(forces, data.forces)
        return {"loss": loss, "energy": energy, "forces": forces}


def cluster() -> Data:
    count = int(torch.randint(3, 61, ()))
    positions = (torch.rand(count, 3) * count ** (1 / 3)).requires_grad_()
    edges = ((torch.cdist(positions, positions) < 1.3) & ~torch.eye(count, dtype=torch.bool)).nonzero().T
    energy = 0.05 * torch.exp(-(positions[edges[0]] - positions[edges[1]]).square().sum(1)).sum()
    forces = -torch.autograd.grad(energy, positions)[0]
    return Data(
        z=torch.randint(3, (count,)), pos=positions.detach(), edge_index=edges, y=energy.detach()[None], forces=forces
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    clusters = [cluster() for _ in range(500)]
    lockstep.write_data("clusters.h5", clusters)
    lockstep.export(ForceField(), Batch.from_data_list(clusters[:3]), "forces.pt2")
