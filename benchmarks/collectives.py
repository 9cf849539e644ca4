"""Measures the latency and bus bandwidth of Lockstep's collectives beside plain MPI's and Gloo's, as CSV."""

import argparse
import csv
import math
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from jobs import Job, in_turn, orders_for, python_program

CONTENDERS = ["lockstep", "mpi", "gloo"]
# How often each byte must cross a link, in units of (ranks - 1) / ranks; as nccl-tests counts it.
CROSSINGS = {"allreduce": 2, "reduce-scatter": 1, "all-gather": 1}
SIZES = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20, 256 << 20]


def serve_gloo(folder: str) -> None:
    import torch
    from torch import distributed

    for order in orders_for("gloo", folder):
        if not distributed.is_initialized():
            distributed.init_process_group("gloo")
        operation, size, repeats = order.split(":")
        whole = torch.zeros(int(size) // 4)
        part = torch.zeros(len(whole) // distributed.get_world_size())
        call = {
            "allreduce": partial(distributed.all_reduce, whole),
            "reduce-scatter": partial(distributed.reduce_scatter_tensor, part, whole),
            "all-gather": partial(distributed.all_gather_into_tensor, whole, part),
        }[operation]
        for count in (1 + int(repeats) // 10, int(repeats)):
            started = time.perf_counter()
            for _ in range(count):
                call()
        if distributed.get_rank() == 0:
            print("result", (time.perf_counter() - started) / count, flush=True)
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="the collectives_bench that CMake built")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--operations", nargs="+", choices=list(CROSSINGS), default=list(CROSSINGS))
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, help="in bytes")
    parser.add_argument("--scratch", help="for named pipes, so all ranks must share one kernel")
    args = parser.parse_args()

    table = csv.writer(sys.stdout, lineterminator="\n")
    columns = [f"{each}_{unit}" for each in CONTENDERS for unit in ("microseconds", "bus_gb_per_second")]
    table.writerow(["operation", "bytes", *columns, "against_mpi", "against_gloo"])
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch, ExitStack() as stack:
        programs = {
            each: python_program("collectives.py") if each == "gloo" else [str(args.program)] for each in CONTENDERS
        }
        jobs = {
            each: stack.enter_context(closing(Job(each, programs[each], Path(scratch), args.ranks)))
            for each in programs
        }
        for operation, wanted in product(args.operations, args.sizes):
            size = wanted + -wanted % (4 * args.ranks)
            # A first try says how many calls take about 30 ms.
            repeats = {each: math.ceil(0.03 / job.ask(f"{operation}:{size}:2")[0]) for each, job in jobs.items()}
            times: dict[str, list[float]] = {each: [] for each in CONTENDERS}
            for index in range(args.rounds):
                for each in in_turn(CONTENDERS, index):
                    times[each] += jobs[each].ask(f"{operation}:{size}:{repeats[each]}")
            ours, mpi, gloo = map(median, times.values())
            on_the_bus = size * CROSSINGS[operation] * (args.ranks - 1) / args.ranks
            cells = [value for seconds in (ours, mpi, gloo) for value in (1e6 * seconds, on_the_bus / seconds / 1e9)]
            table.writerow([operation, size, *(f"{value:.4g}" for value in [*cells, mpi / ours, gloo / ours])])
            sys.stdout.flush()


if __name__ == "__main__":
    serve_gloo(sys.argv[2]) if sys.argv[1:2] == ["gloo"] else main()
