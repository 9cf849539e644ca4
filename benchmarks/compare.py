"""Compares Lockstep's update with Accelerate's, tuned DDP's, and the bare forward and backward pass."""

import argparse
import math
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import save_file
from workloads import WORKLOADS

CONTENDERS = ["accelerate", "ddp", "lockstep", "bare"]
LAUNCH = "launch"
Samples = dict[tuple[str, str], list[float]]
# For all contenders: one thread, and an allocator that keeps freed memory.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def prepare(folder: Path, names: list[str], ranks: int) -> None:
    torch.manual_seed(0)
    for name in names:
        workload = WORKLOADS[name]
        save_file(workload.model().state_dict(), folder / f"{name}-weights.safetensors")
        # Enough that no batch comes twice, as a model that has learnt its data by heart computes with denormals.
        save_file(workload.data(workload.updates * workload.batch * ranks), folder / f"{name}-data.safetensors")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@dataclass
class Result:
    milliseconds: float
    since_launch: float
    fifth_loss: float


class Job:
    """A contender that stays running, asleep between orders, so that all can take turns within seconds."""

    def __init__(self, contender: str, folder: Path, args: argparse.Namespace) -> None:
        self.contender = contender
        self.pipes = []
        for rank in range(args.ranks):
            pipe = folder / f"{contender}-{rank}"
            pipe.unlink(missing_ok=True)
            os.mkfifo(pipe)
            self.pipes.append(os.open(pipe, os.O_RDWR))
        # Gloo works on threads of its own, so its ranks are left free to take any core.
        rival = ["--bind-to", "none", sys.executable, str(Path(__file__).with_name("rivals.py"))]
        program = [str(args.program)] if contender in ("lockstep", "bare") else rival
        command = ["mpirun", "--oversubscribe", "-np", str(args.ranks), *program, contender, str(folder)]
        environment = {**os.environ, **ENVIRONMENT, "MASTER_PORT": str(free_port())}
        self.launched = time.time()
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    def measure(self, name: str, updates: int) -> Result:
        for pipe in self.pipes:
            os.write(pipe, f"{name}:{WORKLOADS[name].batch}:{updates}\n".encode())
        for line in self.process.stdout or []:
            if line.startswith("result "):
                milliseconds, first_update_ended, loss = map(float, line.split()[2:])
                return Result(milliseconds, 1e3 * (first_update_ended - self.launched), loss)
        sys.exit(f"{self.contender} failed")

    def close(self) -> None:
        for pipe in self.pipes:
            os.close(pipe)
        self.process.communicate(timeout=60)


def in_turn(index: int) -> list[str]:
    first = index % len(CONTENDERS)
    return CONTENDERS[first:] + CONTENDERS[:first]


def time_launches(folder: Path, args: argparse.Namespace, samples: Samples) -> None:
    for index in range(args.launches):
        print(f"launch {index + 1} of {args.launches}", flush=True)
        for contender in in_turn(index):
            with closing(Job(contender, folder, args)) as job:
                samples[LAUNCH, contender].append(job.measure(args.workloads[0], 5).since_launch)


def time_updates(folder: Path, args: argparse.Namespace, samples: Samples) -> None:
    with ExitStack() as stack:
        jobs = {name: stack.enter_context(closing(Job(name, folder, args))) for name in CONTENDERS}
        for job in jobs.values():
            job.measure(args.workloads[0], 5)  # Waits for it to start.
        for index, name in product(range(args.rounds), args.workloads):
            print(f"round {index + 1} of {args.rounds}: {name}", flush=True)
            results = {each: jobs[each].measure(name, WORKLOADS[name].updates) for each in in_turn(index)}
            for contender, result in results.items():
                samples[name, contender].append(result.milliseconds)
                ours = results["lockstep"].fifth_loss
                if contender != "bare" and not math.isclose(result.fifth_loss, ours, rel_tol=1e-4):
                    sys.exit(f"{name}: the fifth loss is {ours} in Lockstep but {result.fifth_loss} in {contender}")


def report(samples: Samples, rows: list[str]) -> None:
    print("\nMilliseconds: the median of the rounds, and their spread (highest - lowest) / median.\n")
    print(f"{'':8}" + "".join(f"{name:>18}" for name in CONTENDERS), end="")
    print(f"{'vs Accelerate':>15}{'vs DDP':>9}{'over bare':>11}")
    for row in rows:
        middle = {name: median(samples[row, name]) for name in CONTENDERS}
        spread = {name: (max(samples[row, name]) - min(samples[row, name])) / middle[name] for name in CONTENDERS}
        ours = middle["lockstep"]
        print(f"{row:8}" + "".join(f"{middle[name]:11.2f} ({spread[name]:4.0%})" for name in CONTENDERS), end="")
        print(f"{middle['accelerate'] / ours:14.2f}x{middle['ddp'] / ours:8.2f}x{ours / middle['bare']:10.2f}x")
    print(f"\n{LAUNCH}: from starting mpirun to the end of the first update of {rows[0]}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="the update_bench that CMake built")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--launches", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    args = parser.parse_args()

    samples: Samples = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch), args.workloads, args.ranks)
        time_launches(Path(scratch), args, samples)
        time_updates(Path(scratch), args, samples)
    report(samples, [*args.workloads, LAUNCH])


if __name__ == "__main__":
    main()
