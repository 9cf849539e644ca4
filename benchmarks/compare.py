"""Compares Lockstep's update with those of PyTorch DDP and Accelerate, on one node or on scripts/test-cluster."""

import argparse
import math
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch
from jobs import Job, in_turn, megabytes_of_ranks, python_program
from safetensors.torch import save_file
from workloads import WORKLOADS

import lockstep

RIVALS = ["accelerate", "ddp", "zero", "compile"]
HELP = f"""of {", ".join(RIVALS)}, lockstep and exported. The last two take additions: lockstep+bf16 for the wire,
lockstep+reproducible, or a bucket size as in lockstep+2MB"""


class Result(NamedTuple):
    milliseconds: float
    first_update_ended: float
    fifth_loss: float
    #: That rank 0's node sent in an update.
    link_bytes: float
    #: Lockstep's alone: data, forward, backward, waiting and optimizer.
    phases: tuple[float, ...]


def prepare(folder: Path, args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    for name in args.workloads:
        workload = WORKLOADS[name]
        model = workload.model()
        save_file(model.state_dict(), folder / f"{name}-weights.safetensors")
        # Enough that no batch comes twice, as a model that has learnt its data by heart computes with denormals.
        data = workload.data(workload.updates * workload.batch * args.ranks)
        save_file(data, folder / f"{name}-data.safetensors")
        if any(each.startswith("exported") for each in args.contenders):
            lockstep.export(model, data["x"][:2], folder / f"{name}.pt2", dynamic_length=False)


def start(contender: str, folder: Path, args: argparse.Namespace, keep_freed: bool = True) -> "closing[Job]":
    program = python_program("rivals.py") if contender in RIVALS else [str(args.program)]
    return closing(Job(contender, program, folder, args.ranks, keep_freed))


def measure(job: Job, name: str, updates: int) -> Result:
    milliseconds, ended, loss, link_bytes, *phases = job.ask(f"{name}:{WORKLOADS[name].batch}:{updates}")
    return Result(milliseconds, ended, loss, link_bytes, tuple(phases))


def time_updates(folder: Path, args: argparse.Namespace) -> dict[tuple[str, str], list[Result]]:
    samples = defaultdict(list)
    with ExitStack() as stack:
        jobs = {each: stack.enter_context(start(each, folder, args)) for each in args.contenders}
        # The first order waits for a contender to start, and for torch.compile.
        for each, name in product(jobs, args.workloads):
            if each == "compile" or name == args.workloads[0]:
                measure(jobs[each], name, 5)
        for index, name in product(range(args.rounds), args.workloads):
            print(f"round {index + 1} of {args.rounds}: {name}", flush=True)
            entrants = [
                each for each in in_turn(args.contenders, index) if WORKLOADS[name].built_in or "lockstep" not in each
            ]
            results = {each: measure(jobs[each], name, args.updates or WORKLOADS[name].updates) for each in entrants}
            for each, result in results.items():
                samples[name, each].append(result)
                rounded = "bf16" in each or "bf16" in entrants[0]
                if not math.isclose(
                    result.fifth_loss, results[entrants[0]].fifth_loss, rel_tol=1e-2 if rounded else 1e-4
                ):
                    sys.exit(f"{name}: the contenders' fifth losses differ: {results}")
    return samples


def report(samples: dict[tuple[str, str], list[Result]], args: argparse.Namespace) -> None:
    print("\nThe median milliseconds of the rounds, their spread, and the speed against the faster of ddp and zero.")
    for name in args.workloads:
        times = {
            each: [one.milliseconds for one in samples[name, each]] for each in args.contenders if samples[name, each]
        }
        tuned = min((median(times[each]) for each in ("ddp", "zero") if each in times), default=math.nan)
        print(name)
        for each, all_times in times.items():
            middle, results = median(all_times), samples[name, each]
            line = f"  {each:22}{middle:9.2f} ({(max(all_times) - min(all_times)) / middle:4.0%}){tuned / middle:7.2f}x"
            if (sent := median(one.link_bytes for one in results)) > 1e5:
                line += f"  sent {sent / 1e6:.2f} MB, {8e-3 * sent / middle:.0f} Mbit/s"
            if results[0].phases:
                over = median(one.milliseconds / sum(one.phases[1:3]) for one in results)
                phases = " ".join(
                    f"{median(phase):.2f}" for phase in zip(*(one.phases for one in results), strict=True)
                )
                line += f"  {over:.3f} of forward and backward; data, forward, backward, waiting, optimizer: {phases}"
            print(line)


def compare_jobs(folder: Path, args: argparse.Namespace) -> None:
    """Each alone, as they would share the pages of LibTorch otherwise; and with the allocator as its users have it."""
    found = defaultdict(list)
    for index in range(args.launches):
        for each in in_turn(["accelerate", "lockstep"], index):
            with start(each, folder, args, keep_freed=False) as job, ThreadPoolExecutor() as pool:
                launch = measure(job, "mlp", 5).first_update_ended - job.launched
                running, peak = pool.submit(measure, job, "wide", 5), 0.0
                while wait([running], 0.05).not_done:
                    peak = max(peak, sum(megabytes_of_ranks(job.process.pid, "Pss")))
                found[each].append((launch, peak))
    for each, pairs in found.items():
        launch, peak = map(median, zip(*pairs, strict=True))
        print(f"{each}: {launch:.2f} s from mpirun to the first update's end; {peak:.0f} MB (PSS) on wide")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="the update_bench that CMake built")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--updates", type=int, help="in a round, 5 or more; by default what suits each workload")
    parser.add_argument(
        "--launches", type=int, default=3, help="for the start's time and the memory; needs mlp and wide"
    )
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", default=[*RIVALS, "lockstep", "exported"], help=HELP)
    parser.add_argument("--scratch", help="for named pipes, so all ranks must share one kernel")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        prepare(Path(scratch), args)
        report(time_updates(Path(scratch), args), args)
        if {"mlp", "wide"} <= set(args.workloads):
            compare_jobs(Path(scratch), args)


if __name__ == "__main__":
    main()
