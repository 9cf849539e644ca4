"""Times an update of DDP, in one of three settings, or of Accelerate. compare.py starts it under mpirun.

An order is WORKLOAD:BATCH:UPDATES, and its answer the fields of compare.py's Result.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from jobs import bytes_sent, orders_for
from safetensors.torch import load_file
from torch import Tensor, distributed, nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn import functional
from workloads import WORKLOADS

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
RANKS = int(os.environ["OMPI_COMM_WORLD_SIZE"])
Step = Callable[[Tensor, Tensor], Tensor]


def loss_of(scores: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(scores.flatten(0, -2), labels.flatten())


def tuned_ddp(module: nn.Module, sharded: bool = False, compiled: bool = False) -> Step:
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    if compiled:
        module.compile(dynamic=False)
    model = nn.parallel.DistributedDataParallel(
        module, gradient_as_bucket_view=True, static_graph=True, broadcast_buffers=False
    )
    parameters = list(model.parameters())
    optimizer: torch.optim.Optimizer = torch.optim.AdamW(parameters, weight_decay=0, fused=True)
    if sharded:
        optimizer = ZeroRedundancyOptimizer(
            parameters, torch.optim.AdamW, parameters_as_bucket_view=True, weight_decay=0, fused=True
        )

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

    sent_before = bytes_sent()
    ends = [time.time()]
    losses = []
    for update in range(updates):
        losses.append(step(*batches[update % len(batches)]))
        ends.append(time.time())
    distributed.all_reduce(losses[4])
    sent = (bytes_sent() - sent_before) / updates
    times = [ends[i] - ends[i - 1] for i in range(len(ends) // 5 + 1, len(ends))]
    if RANK == 0:
        print("result", 1e3 * statistics.median(times), ends[1], losses[4].item() / RANKS, sent, flush=True)


def main() -> None:
    rival, folder = sys.argv[1:]
    settings: dict[str, Callable[[nn.Module], Step]] = {
        "accelerate": accelerate,
        "ddp": tuned_ddp,
        "zero": partial(tuned_ddp, sharded=True),
        "compile": partial(tuned_ddp, compiled=True),
    }
    torch.set_num_threads(1)
    for order in orders_for(rival, folder):
        name, batch, updates = order.split(":")
        measure(settings[rival], Path(folder), name, int(batch), int(updates))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
