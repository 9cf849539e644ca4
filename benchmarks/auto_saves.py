"""Measures what `--checkpoint-every auto` costs on the `wide` model, against a run that never saves."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

import numpy as np
from jobs import ENVIRONMENT, in_turn

FLAGS = """--task regress --model-option hidden=2048,2048 --normalize none --batch-size 32 --log-every 1 --keep all
    --threads 1 --device cpu"""


def measure(every: str, data: Path, args: argparse.Namespace) -> tuple[list[float], int]:
    """The seconds from each update to the next, and the count of saves before the one at the end."""
    with tempfile.TemporaryDirectory(dir=data.parent) as output:
        flags = [*FLAGS.split(), "--max-steps", str(args.updates), "--checkpoint-every", every]
        files = ["--train", str(data), "--output", output]
        command = ["mpirun", "--oversubscribe", "-np", str(args.ranks), args.train, *flags, *files]
        with subprocess.Popen(command, env=os.environ | ENVIRONMENT, stdout=subprocess.PIPE, text=True) as job:
            ends = [time.monotonic() for line in job.stdout or [] if line.startswith("step ")]
        if job.returncode or len(ends) != args.updates:
            sys.exit(f"this failed: {' '.join(command)}")
        saves = sum(int(each.name[5:13]) < args.updates for each in Path(output).glob("checkpoints/step-*"))
    return [later - earlier for earlier, later in pairwise(ends)], saves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, help="the program")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=1500)
    args = parser.parse_args()
    totals, excesses = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "wide.npz")
        x, y = np.random.default_rng(0).standard_normal((2, 2048, 4096), np.float32)
        np.savez(data, x=x, y=y)
        for index in range(args.rounds):
            for every in in_turn(["auto", "never"], index):
                seconds, saves = measure(every, data, args)
                totals[every].append(sum(seconds))
                excesses[every].append(mean(seconds) / median(seconds))
                print(f"Round {index + 1}, {every}: {sum(seconds):.1f} s, {saves} saves", flush=True)
    # The second figure is less disturbed by the machine's drift between runs.
    for name, found in (("the whole time", totals), ("the mean update over the median one", excesses)):
        print(f"By {name}, auto costs {median(found['auto']) / median(found['never']) - 1:.1%}")


if __name__ == "__main__":
    main()
