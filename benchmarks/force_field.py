"""Compares Lockstep with PyTorch Geometric under DDP on the force field of examples/science/graphs.py.

Both get the same weights and batches, and use AdamW with clipping. The rival is run with its usual loader, and with
batches that were joined beforehand. It is this script too, started under mpirun.
"""

import argparse
import json
import math
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import harmonic_mean, median

import torch
import torch.distributed as dist
from jobs import ENVIRONMENT, free_port, in_turn, python_program, tell_torch_its_rank
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

import lockstep

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/science/graphs.py"))
CONTENDERS = ["lockstep", "ddp", "ddp-joined-beforehand"]
# The first logged loss is compared. Later ones drift apart, as rounding grows.
LOG_EVERY = 10


def prepare(folder: Path, args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    model = EXAMPLE["ForceField"](args.width)
    graphs = [EXAMPLE["cluster"]() for _ in range(args.batch * args.ranks * args.updates)]
    lockstep.write_data(folder / "graphs.h5", graphs)
    lockstep.export(model, Batch.from_data_list(graphs[:3]), folder / "model.pt2")
    torch.save((model.state_dict(), graphs), folder / "rival.pt")


def be_rival(name: str, folder: Path, args: argparse.Namespace) -> None:
    """Two epochs, of which the first warms up."""
    tell_torch_its_rank()
    dist.init_process_group("gloo")
    weights, graphs = torch.load(folder / "rival.pt", weights_only=False)
    model = EXAMPLE["ForceField"](args.width)
    model.load_state_dict(weights)
    model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0, fused=True)
    own = torch.arange(len(graphs)).view(-1, args.batch)[dist.get_rank() :: args.ranks].tolist()
    loader = DataLoader(graphs, batch_sampler=own)
    batches = loader if name == "ddp" else list(loader)
    losses = []
    for _ in range(2):
        started = time.time()
        for batch in batches:
            batch.pos = batch.pos.detach()
            loss = model(batch)["loss"]
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
    speed, logged = args.updates / (time.time() - started), losses[LOG_EVERY - 1] / args.ranks
    dist.all_reduce(logged)
    if dist.get_rank() == 0:
        (folder / "result.json").write_text(json.dumps([speed, logged.item()]))
    dist.barrier()
    os._exit(0)  # Gloo's teardown can deadlock on the interpreter's lock.


def measure(contender: str, folder: Path, args: argparse.Namespace) -> tuple[float, float]:
    """Updates a second in the second epoch, and the first logged loss."""

    def launch(*words: str) -> None:
        environment = os.environ | ENVIRONMENT | {"MASTER_PORT": str(free_port())}
        command = ["mpirun", "--oversubscribe", "-np", str(args.ranks), *words]
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True, timeout=600)

    if contender != "lockstep":
        launch(*python_program("force_field.py"), *sys.argv[1:], "--rival", contender, str(folder))
        speed, loss = json.loads((folder / "result.json").read_text())
        return speed, loss
    run = Path(tempfile.mkdtemp(dir=folder))
    flags = f"""--batch-size {args.batch} --epochs 2 --log-every {LOG_EVERY} --no-shuffle --lr 1e-3 --weight-decay 0
        --checkpoint-every never --threads 1 --device cpu""".split()
    launch(args.train, "--model", f"{folder}/model.pt2", "--train", f"{folder}/graphs.h5", "--output", str(run), *flags)
    events = map(json.loads, (run / "progress.jsonl").read_text().splitlines())
    rates = [each["samples_per_second"] for each in events if each["event"] == "speed" and each["step"] > args.updates]
    loss = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])["loss"]
    return harmonic_mean(rates) / (args.batch * args.ranks), loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, help="the program")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=16, help="for each rank")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--updates", type=int, default=150, help="timed in each round")
    parser.add_argument("--rival", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rival:
        be_rival(args.rival[0], Path(args.rival[1]), args)
        return
    speeds, losses = defaultdict(list), {}
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), args)
        for index in range(args.rounds):
            for each in in_turn(CONTENDERS, index):
                speed, losses[each] = measure(each, Path(folder), args)
                speeds[each].append(speed)
    if not math.isclose(min(losses.values()), max(losses.values()), rel_tol=1e-4):
        sys.exit(f"the contenders' losses differ: {losses}")
    for each, found in speeds.items():
        lead = median(speeds["lockstep"]) / median(found)
        print(
            f"{each:22}{median(found):5.0f} updates/s ({min(found):.0f} to {max(found):.0f}); Lockstep has {lead:.2f}x"
        )


if __name__ == "__main__":
    main()
