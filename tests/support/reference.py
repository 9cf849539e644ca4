"""The oracle: one process of plain PyTorch, working on each whole global batch at once."""

import h5py
import torch
from safetensors.torch import save_file
from torch import nn

SAMPLES = 103
GLOBAL_BATCH = 24  # Leaves a last update of 7 samples.
FLAGS = f"""--train data.h5 --init-from start.safetensors --model-option hidden=9,7 --normalize none --no-shuffle
    --global-batch {GLOBAL_BATCH} --batch-size 4 --log-every 1 --bucket-size 256"""


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(6, 9), nn.Linear(9, 7), nn.Linear(7, 3)])

    def forward(self, x):
        return self.layers[2](self.layers[1](self.layers[0](x).relu()).relu())


class Reference:
    """Writes the files that FLAGS names, and trains on the same."""

    def __init__(self, dtype=torch.float64):
        torch.manual_seed(0)
        self.x = torch.randn(SAMPLES, 6, dtype=dtype)
        self.y = self.x[:, :3].argmax(1)
        self.model = Mlp().to(dtype)
        self.log = []
        save_file(self.model.state_dict(), "start.safetensors")
        with h5py.File("data.h5", "w") as file:
            file["x"], file["y"] = self.x.numpy(), self.y.numpy()

    def groups(self):
        parameters = list(self.model.parameters())
        return [
            {"params": [p for p in parameters if p.dim() >= 2]},
            {"params": [p for p in parameters if p.dim() < 2], "weight_decay": 0},
        ]

    def train(self, optimizer, updates, clip=1.0, after_update=None):
        batches = list(zip(self.x.split(GLOBAL_BATCH), self.y.split(GLOBAL_BATCH), strict=True))
        for update in range(updates):
            x, y = batches[update % len(batches)]
            self.model.zero_grad()
            loss = nn.functional.cross_entropy(self.model(x), y)
            loss.backward()
            norm = nn.utils.clip_grad_norm_(self.model.parameters(), clip)
            self.log.append({"loss": loss.item(), "grad_norm": norm.item(), "lr": optimizer.param_groups[0]["lr"]})
            optimizer.step()
            if after_update:
                after_update()
        return self.weights()

    def weights(self):
        return {name: tensor.numpy().copy() for name, tensor in self.model.state_dict().items()}


def seed_micro_batch(update, index, seed=42):
    """Seeds PyTorch as Lockstep does for that micro-batch of training."""

    def mix(bits):
        bits = (bits + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    derived = mix(seed)
    for step in (3, 0, update, index):
        derived = mix(derived ^ step)
    torch.manual_seed(derived)
