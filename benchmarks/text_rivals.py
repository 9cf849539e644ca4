"""Times DDP on the workloads of text_workloads.py. fine_tuning.py starts it under mpirun.

An order is WORKLOAD:UPDATES:PRECISION. Its answer is the seconds of those updates, their tokens that are not padding,
and the first loss. One more update comes before them, to warm up.
"""

import json
import os
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import torch
from jobs import orders_for
from text_workloads import TEXT_WORKLOADS, Rows, padded
from torch import Tensor, distributed, nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn import functional

RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])
RANKS = int(os.environ["OMPI_COMM_WORLD_SIZE"])


class Loss(nn.Module):
    """With `labelled_only`, a language model scores only the positions that have a label."""

    def __init__(self, model: Any, labelled_only: bool) -> None:  # noqa: ANN401
        super().__init__()
        self.model, self.labelled_only = model, labelled_only

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        if not self.labelled_only or labels.dim() == 1:
            return self.model(input_ids=input_ids, attention_mask=attention_mask, labels=labels).loss
        hidden = self.model.base_model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        wanted = labels[:, 1:] != -100
        return functional.cross_entropy(self.model.lm_head(hidden[:, :-1][wanted]).float(), labels[:, 1:][wanted])


def updates_of(rows: Rows, size: int, count: int, by_length: bool) -> list[Rows]:
    """Sorted updates are taken evenly from the shortest to the longest, so that a few stand for the epoch."""
    if not by_length:
        return [rows[index * size : (index + 1) * size] for index in range(count + 1)]
    rows = sorted(rows, key=lambda row: len(row["input_ids"]))
    starts = [round((index + 0.5) * len(rows) / count - size / 2) for index in range(count)]
    return [rows[start : start + size] for start in [starts[-1], *starts]]


@cache
def prepared(rival: str, name: str) -> tuple[nn.Module, torch.optim.Optimizer]:
    module = Loss(TEXT_WORKLOADS[name].model(), labelled_only=rival == "expert")
    if rival == "compile":
        torch._dynamo.config.optimize_ddp = False  # Inductor fails on a split graph with dynamic sizes.
        module.compile(dynamic=name != "long")
    model = nn.parallel.DistributedDataParallel(
        module, gradient_as_bucket_view=True, static_graph=True, broadcast_buffers=False
    )
    settings: dict[str, Any] = {"lr": 5e-5, "weight_decay": 0, "fused": True}
    if rival == "zero":
        return model, ZeroRedundancyOptimizer(
            model.parameters(), torch.optim.AdamW, parameters_as_bucket_view=True, **settings
        )
    return model, torch.optim.AdamW(model.parameters(), **settings)


def measure(rival: str, folder: Path, name: str, count: int, precision: str) -> None:
    model, optimizer = prepared(rival, name)
    batch = TEXT_WORKLOADS[name].batch
    updates = updates_of(json.loads((folder / f"{name}.json").read_text()), batch * RANKS, count, rival == "expert")
    # Padded beforehand, so that the rivals pay for no DataLoader.
    batches = [padded(rows[RANK * batch : (RANK + 1) * batch]) for rows in updates]
    ends, losses = [], []
    for inputs in batches:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = model(**inputs)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.detach())
        ends.append(time.time())
    distributed.all_reduce(losses[0])
    if RANK == 0:
        tokens = sum(len(row["input_ids"]) for rows in updates[1:] for row in rows)
        print("result", ends[-1] - ends[0], tokens, losses[0].item() / RANKS, flush=True)


def main() -> None:
    rival, folder = sys.argv[1:]
    torch.set_num_threads(1)
    for order in orders_for(rival, folder):
        if not distributed.is_initialized():
            distributed.init_process_group("gloo")
        name, count, precision = order.split(":")
        measure(rival, Path(folder), name, int(count), precision)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
