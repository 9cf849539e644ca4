"""Times an update of tuned DDP or of Accelerate. compare.py starts it under mpirun.

Each rank reads orders, WORKLOAD:BATCH:UPDATES, from its own pipe in the folder. For each, rank 0 prints: result, the
workload, the median milliseconds, when the first update ended, and the fifth loss.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, distributed, nn
from torch.nn import functional
from workloads import WORKLOADS

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
RANKS = int(os.environ["OMPI_COMM_WORLD_SIZE"])
Step = Callable[[Tensor, Tensor], Tensor]


def loss_of(scores: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(scores.flatten(0, -2), labels.flatten())


def tuned_ddp(module: nn.Module) -> Step:
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True, static_graph=True)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, weight_decay=0, fused=True)

    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        return loss.detach()

    return step


def accelerate(module: nn.Module) -> Step:
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model, optimizer = accelerator.prepare(module, torch.optim.AdamW(module.parameters(), weight_decay=0))

    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return step


def measure(prepare: Callable[[nn.Module], Step], folder: Path, name: str, batch: int, updates: int) -> None:
    module = WORKLOADS[name].model()
    module.load_state_dict(load_file(folder / f"{name}-weights.safetensors"))
    data = load_file(folder / f"{name}-data.safetensors")
    # Cut beforehand, so that the rivals pay for no DataLoader.
    batches = list(zip(data["x"].split(batch), data["y"].split(batch), strict=True))[RANK::RANKS]
    step = prepare(module)

    ends = [time.time()]
    losses = []
    for update in range(updates):
        losses.append(step(*batches[update % len(batches)]))
        ends.append(time.time())
    distributed.all_reduce(losses[4])
    times = [ends[i] - ends[i - 1] for i in range(len(ends) // 5 + 1, len(ends))]
    if RANK == 0:
        print("result", name, 1e3 * statistics.median(times), ends[1], losses[4].item() / RANKS, flush=True)


def main() -> None:
    rival, folder = sys.argv[1:]
    os.environ.update(RANK=str(RANK), WORLD_SIZE=str(RANKS), LOCAL_RANK=str(RANK), LOCAL_WORLD_SIZE=str(RANKS))
    torch.set_num_threads(1)
    with Path(folder, f"{rival}-{RANK}").open() as orders:
        for order in orders:
            name, batch, updates = order.split(":")
            measure({"ddp": tuned_ddp, "accelerate": accelerate}[rival], Path(folder), name, int(batch), int(updates))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
