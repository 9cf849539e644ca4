"""Measures what checkpoints cost beside Accelerate's save_state, and what the watchdog and the flags cost."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from jobs import ENVIRONMENT, free_port, tell_torch_its_rank
from workloads import WORKLOADS

STATE_MB = 12 * sum(parameter.numel() for parameter in WORKLOADS["wide"].model().parameters()) / 2**20


def time_accelerate(folder: str) -> None:
    """What each of the rival's ranks runs."""
    from accelerate import Accelerator

    tell_torch_its_rank()
    accelerator = Accelerator(cpu=True)
    module = WORKLOADS["wide"].model()
    model, optimizer = accelerator.prepare(module, torch.optim.AdamW(module.parameters()))
    accelerator.backward(model(torch.randn(4, 4096)).square().mean())
    optimizer.step()
    pauses = []
    for step in range(3):
        accelerator.wait_for_everyone()
        started = time.perf_counter()
        accelerator.save_state(f"{folder}/{step}")
        pauses.append(1e3 * (time.perf_counter() - started))
    accelerator.print("result", median(pauses))
    accelerator.end_training()


def measure(*program: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["mpirun", "--oversubscribe", "-np", "2", *(word.replace("FOLDER", folder) for word in program)]
        environment = {**os.environ, **ENVIRONMENT, "MASTER_PORT": str(free_port())}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(word) for word in output.rpartition("result ")[2].split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", help="the safety_bench that CMake built")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-rival", metavar="FOLDER", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_rival:
        time_accelerate(args.as_rival)
        return

    programs = {
        "rival": [sys.executable, str(Path(__file__)), "--as-rival", "FOLDER"],
        "1": [args.program, "save", "FOLDER", "1"],
        "10": [args.program, "save", "FOLDER", "10"],
        "watch": [args.program, "watch"],
    }
    rounds = [{name: measure(*program) for name, program in programs.items()} for _ in range(args.rounds)]
    middle = {
        name: [median(column) for column in zip(*(each[name] for each in rounds), strict=True)] for name in programs
    }

    (rival,) = middle["rival"]
    print(f"\nAccelerate's save_state, {STATE_MB:.0f} MiB of state: training pauses {rival:.0f} ms")
    for copies in (1, 10):
        pause, total, extra, first = middle[str(copies)]
        print(
            f"Lockstep, {copies * STATE_MB:.0f} MiB: pauses {pause:.0f} ms (the first time {first:.0f} ms),"
            f" on the disk after {total:.0f} ms; rank 0 needs {extra:.0f} MiB more,"
            f" of which its snapshot is {copies * STATE_MB / 2:.0f}"
        )
    one, ten = middle["1"], middle["10"]
    print(f"The pause is {one[0] / rival:.3f} of Accelerate's.")
    print(f"Ten times the state: the pause takes {ten[0] / one[0]:.1f}x, the whole save {ten[1] / one[1]:.1f}x.")
    update, thread, flags = middle["watch"]
    print(
        f"An mlp update takes {update:.0f} us: the watchdog's thread {thread:.2f} us, marks and flags {flags:.2f} us,",
        end=" ",
    )
    print(f"together {(thread + flags) / update:.2%}.")


if __name__ == "__main__":
    main()
