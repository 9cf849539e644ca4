"""PyTorch's FSDP2 on a job of `lockstep prepare`, started on the meta device. sharding.py starts it under mpirun."""

import json
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import torch
import torch.distributed as dist
import transformers
from jobs import tell_torch_its_rank
from safetensors import safe_open
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_tensor


def sharded_model(job: Path) -> torch.nn.Module:
    config = transformers.AutoConfig.from_pretrained(job / "pretrained", use_cache=False)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in [*model.model.layers, model]:
        fully_shard(module, mesh=mesh)
    model.to_empty(device="cpu")
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    with safe_open(job / "weights/model.safetensors", "pt") as file, torch.no_grad():
        for name, weight in model.named_parameters():
            weight.copy_(distribute_tensor(file.get_tensor(name).float(), mesh, weight.placements, src_data_rank=None))
    trainable: torch.nn.Module = model.train()
    return trainable


def main() -> None:
    job, output = map(Path, sys.argv[1:3])
    batch, updates, saves = map(int, sys.argv[3:])
    tell_torch_its_rank()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    model, rank, ranks = sharded_model(job), dist.get_rank(), dist.get_world_size()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0, fused=True)
    with h5py.File(job / "train.h5", locking=False) as file:
        rows = torch.tensor(np.stack(file["input_ids"][: batch * ranks * updates]), dtype=torch.int64)
    ends, losses = [], []
    for ids in rows.split(batch)[rank::ranks]:
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach() / ranks)
        ends.append(time.time())
    dist.all_reduce(losses[0])
    if saves:
        save(dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True)), checkpoint_id=output)
    if rank == 0:
        (output / "result.json").write_text(json.dumps([ends[-1] - ends[0], losses[0].item()]))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
