"""Measures strong and weak scaling, and writes scaling.csv and scaling.svg. It needs only Python's own library.

In a Slurm allocation it starts the runs with srun, and otherwise with mpirun. What follows `--` goes to `train`, and
should name your own model and data; without it, an mlp learns random images.
"""

import argparse
import csv
import json
import os
import random
import shlex
import struct
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

import plot

PHASES = ["step_ms", "data_ms", "forward_ms", "backward_ms", "waiting_ms", "optimizer_ms"]


def random_images(folder: Path, samples: int) -> list[str]:
    images = folder / "random-images-idx3"
    images.write_bytes(struct.pack(">4I", 0x803, samples, 28, 28) + random.randbytes(784 * samples))
    (folder / "random-labels-idx1").write_bytes(
        struct.pack(">2I", 0x801, samples) + bytes(random.choices(range(10), k=samples))
    )
    return ["--train", str(images), "--model-option", "hidden=1024,1024"]


def physical_cores() -> int:
    topologies = (
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in os.sched_getaffinity(0)
    )
    return len({each.read_text() if each.exists() else each for each in topologies})


def launcher(args: argparse.Namespace, ranks: int) -> list[str]:
    if args.launcher:
        return [*shlex.split(args.launcher), str(ranks)]
    if "SLURM_JOB_ID" not in os.environ:
        return ["mpirun", "--map-by", f"slot:PE={args.threads}", "-np", str(ranks)]
    # Nodes are filled one by one, as a job of that size would have them.
    nodes = -(-ranks * int(os.environ["SLURM_JOB_NUM_NODES"]) // int(os.environ["SLURM_NTASKS"]))
    return ["srun", "--mpi=pmix", f"--cpus-per-task={args.threads}", f"--nodes={nodes}", f"--ntasks={ranks}"]


def measure(args: argparse.Namespace, ranks: int, global_batch: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=args.output) as scratch:
        fixed = f"--threads {args.threads} --max-steps {args.updates} --global-batch {global_batch} --drop-last"
        fixed += " --checkpoint-every never --log-level warning"
        command = [*launcher(args, ranks), args.train, *args.flags, *fixed.split(), "--output", f"{scratch}/run"]
        if subprocess.run(command, check=False).returncode:
            sys.exit(f"this failed: {shlex.join(command)}")
        summary = json.loads(Path(scratch, "run", "summary.json").read_text())
    return {"nodes": summary["nodes"], **{name: summary["timing"][name] for name in ["samples_per_second", *PHASES]}}


def write(args: argparse.Namespace, runs: dict[tuple[str, int, int], list[dict[str, float]]]) -> None:
    throughput: plot.Lines = {"strong": [], "weak": []}
    efficiency: plot.Lines = {"strong": [], "weak": []}
    with (args.output / "scaling.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["scaling", "ranks", "global_batch", "efficiency", "nodes", "samples_per_second", *PHASES])
        for (kind, ranks, batch), rounds in runs.items():
            middle = {name: median(each[name] for each in rounds) for name in rounds[0]}
            throughput[kind].append((ranks, middle["samples_per_second"]))
            first_ranks, first_rate = throughput[kind][0]
            share = middle["samples_per_second"] / ranks / (first_rate / first_ranks)
            efficiency[kind].append((ranks, 100 * share))
            table.writerow([kind, ranks, batch, *(f"{value:.6g}" for value in [share, *middle.values()])])
    (args.output / "scaling.svg").write_text(
        plot.side_by_side({"Samples a second": throughput, "Efficiency, %": efficiency})
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", default="train", help="the program")
    parser.add_argument("--ranks", type=int, nargs="+", help="by default the powers of two that fit")
    parser.add_argument("--threads", type=int, default=int(os.environ.get("SLURM_CPUS_PER_TASK", 1)))
    parser.add_argument(
        "--batch-size", type=int, default=64, help="for each rank; in strong scaling, at the most ranks"
    )
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--launcher", help="a command that the rank count is added to, as in 'mpirun --hostfile hosts -np'"
    )
    parser.add_argument("--output", type=Path, default=Path("scaling"), help="a folder that all nodes see")
    parser.add_argument("flags", nargs="*", help="for train")
    args = parser.parse_args()
    if (args.output / "scaling.csv").exists():
        parser.error(f"{str(args.output)!r} holds earlier results. Choose another --output.")

    if "SLURM_JOB_ID" in os.environ and "SLURM_NTASKS" not in os.environ and not args.launcher:
        parser.error("the allocation has no task count. Give it --ntasks, or pass --launcher.")

    most = int(os.environ.get("SLURM_NTASKS", max(1, physical_cores() // args.threads)))
    args.ranks = args.ranks or [2**power for power in range(most.bit_length())]
    args.output.mkdir(parents=True, exist_ok=True)
    largest = args.batch_size * max(args.ranks)
    batches = {"strong": lambda _: largest, "weak": lambda ranks: args.batch_size * ranks}
    runs: dict[tuple[str, int, int], list[dict[str, float]]] = {
        (kind, ranks, batches[kind](ranks)): [] for kind, ranks in product(batches, sorted(args.ranks))
    }
    with tempfile.TemporaryDirectory(dir=args.output) as scratch:
        args.flags = args.flags or random_images(Path(scratch), max(20_000, largest))
        for _, (kind, ranks, batch) in product(range(args.rounds), runs):
            runs[kind, ranks, batch].append(measure(args, ranks, batch))
    write(args, runs)
    print((args.output / "scaling.csv").read_text(), end="")


if __name__ == "__main__":
    main()
