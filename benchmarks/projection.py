"""Projects weak-scaling efficiency on CPU nodes from a run on one rank. It is a model, and no measurement.

    train --threads 1 ... --output one
    python3 projection.py one --gbit 100 --ranks-per-node 32

Each node sends (nodes - 1) / nodes of the gradient, and then as much of the weights. All of the first but one bucket
can hide behind backward, and all of the second but one bucket's pass behind the optimizer. Efficiency is the share of
an update that is left to compute. It assumes a network that does not block, ranks that keep the same pace, and spare
cycles for sending.

With `--sharding full`, every pass gathers the weights twice and reduces the gradient, a block ahead of their use. With
`node`, that stays within the node, and the gradient then crosses the link both ways with nothing to hide behind.
"""

import argparse
import json
import math
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Work:
    """Of one rank alone, in seconds."""

    forward: float
    backward: float
    optimizer: float
    bytes: float

    @staticmethod
    def of_run(folder: Path) -> "Work":
        summary = json.loads((folder / "summary.json").read_text())
        if summary["ranks"] != 1:
            raise SystemExit(f"{str(folder)!r} ran on {summary['ranks']} ranks. Name a run on one.")
        seconds = {name: value / 1e3 for name, value in summary["timing"].items() if value is not None}
        forward = seconds["data_ms"] + seconds["forward_ms"]
        return Work(forward, seconds["backward_ms"], seconds["optimizer_ms"], summary["gradient_bytes"])


def costs(work: Work, ranks: int, args: argparse.Namespace) -> dict[str, float]:
    """The seconds of an update, by cause."""
    local = min(ranks, args.ranks_per_node)
    nodes = math.ceil(ranks / local)
    buckets = math.ceil(work.bytes / (args.bucket_mb * 2**20))
    on_link = work.bytes * (nodes - 1) / nodes / (args.gbit * 1e9 / 8 * args.payload)
    optimizer = work.optimizer / (local if args.sharding == "node" else ranks)
    gradients = on_link * args.wire_share
    exposed_gradients = max(gradients / buckets, gradients - work.backward / args.accumulate * (1 - 1 / buckets))
    exposed_weights = max(on_link / buckets, on_link - optimizer * (1 - 1 / buckets))
    # For each bucket, both ways, a rank has a message to and from every other node; then the allreduce has its rounds.
    messages = 2 * buckets * (nodes - 1) * args.message_us
    rounds = 2 * math.log2(ranks) + 2 * buckets if nodes > 1 else 0
    # A node reads the gradient of each of its ranks once.
    in_memory = (local > 1) * local * work.bytes
    if args.sharding != "optimizer":
        # In each pass a rank also copies its gradient, and the node copies the weights twice.
        in_memory = args.accumulate * (in_memory + (local + 2) * work.bytes)
        exposed_gradients, exposed_weights = gradients, on_link
    if args.sharding == "full":
        in_forward, in_backward = args.accumulate * on_link, args.accumulate * (on_link + gradients)
        exposed_weights = max(in_forward / buckets, in_forward - work.forward)
        exposed_gradients = max(in_backward / buckets, in_backward - work.backward)
        messages *= 1.5 * args.accumulate
        rounds += 2 * buckets * args.accumulate * math.log2(ranks) * (nodes > 1)
    return {
        "compute": work.forward + work.backward + optimizer,
        "the link's bandwidth": exposed_gradients + exposed_weights,
        "latency": (messages + rounds * args.latency_us) / 1e6,
        "the node's memory bandwidth": in_memory / (args.memory_gb * 1e9),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="the --output of a run on one rank")
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 16, 32, 64, 128, 256, 512, 1024])
    parser.add_argument("--ranks-per-node", type=int, default=8)
    parser.add_argument("--gbit", type=float, default=100, help="what a node can send, in Gbit/s")
    parser.add_argument("--payload", type=float, default=0.956, help="the share of that which is not headers (TCP's)")
    parser.add_argument("--latency-us", type=float, default=10)
    parser.add_argument("--message-us", type=float, default=2, help="what a rank spends on sending and receiving one")
    parser.add_argument("--memory-gb", type=float, default=200, help="what a node can read, in GB/s")
    parser.add_argument("--accumulate", type=int, default=1, help="as in the run; only the last backward pass overlaps")
    parser.add_argument("--sharding", choices=["optimizer", "full", "node"], default="optimizer")
    parser.add_argument("--bucket-mb", type=float, default=8)
    parser.add_argument(
        "--bf16", dest="wire_share", action="store_const", const=0.5, default=1.0, help="as --wire bf16"
    )
    args = parser.parse_args()

    work = Work.of_run(args.run)
    print("ranks,projected_step_ms,projected_efficiency,largest_cost_beside_compute")
    for ranks in args.ranks:
        causes = costs(work, ranks, args)
        total = sum(causes.values())
        efficiency = causes.pop("compute") / total
        print(f"{ranks},{1e3 * total:.4g},{efficiency:.3f},{max(causes, key=causes.__getitem__)}")


if __name__ == "__main__":
    main()
