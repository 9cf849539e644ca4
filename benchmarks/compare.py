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
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import save_file
from workloads import WORKLOADS

CONTENDERS = ["accelerate", "ddp", "lockstep", "bare"]
LAUNCH = "launch"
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


def run(contender: str, folder: Path, args: argparse.Namespace) -> tuple[dict[str, float], dict[str, float]]:
    """Milliseconds for each workload and for the launch, and each workload's fifth loss."""
    native = contender in ("lockstep", "bare")
    program = [str(args.program)] if native else [sys.executable, str(Path(__file__).with_name("rivals.py"))]
    # Gloo works on threads of its own, which do better when they are free to take any core.
    binding = [] if native else ["--bind-to", "none"]
    specs = [f"{name}:{WORKLOADS[name].batch}:{WORKLOADS[name].updates}" for name in args.workloads]
    command = ["mpirun", "--oversubscribe", *binding, "-np", str(args.ranks), *program, contender, str(folder), *specs]
    environment = {**os.environ, **ENVIRONMENT, "MASTER_PORT": str(free_port())}
    launched = time.time()
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=1800, check=False)
    if finished.returncode != 0:
        sys.exit(f"{contender} failed:\n{finished.stdout}{finished.stderr}")

    times: dict[str, float] = {}
    losses = {}
    for line in finished.stdout.splitlines():
        if line.startswith("result "):
            _, name, milliseconds, first_update_ended, loss = line.split()
            times[name] = float(milliseconds)
            times.setdefault(LAUNCH, 1e3 * (float(first_update_ended) - launched))
            losses[name] = float(loss)
    return times, losses


def require_same_training(losses: dict[str, dict[str, float]]) -> None:
    for rival in ("accelerate", "ddp"):
        for name, loss in losses["lockstep"].items():
            if not math.isclose(loss, losses[rival][name], rel_tol=1e-4):
                sys.exit(f"{name}: the fifth loss is {loss} in Lockstep but {losses[rival][name]} in {rival}")


def report(samples: dict[tuple[str, str], list[float]], rows: list[str]) -> None:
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
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    args = parser.parse_args()

    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch), args.workloads, args.ranks)
        for index in range(args.rounds):
            print(f"round {index + 1} of {args.rounds}", flush=True)
            losses = {}
            turn = index % len(CONTENDERS)
            for contender in CONTENDERS[turn:] + CONTENDERS[:turn]:
                times, losses[contender] = run(contender, Path(scratch), args)
                for row, milliseconds in times.items():
                    samples[row, contender].append(milliseconds)
            require_same_training(losses)
    report(samples, [*args.workloads, LAUNCH])


if __name__ == "__main__":
    main()
