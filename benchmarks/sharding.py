"""Compares `--sharding full` with `--sharding optimizer` and with PyTorch's FSDP2: updates a second, and memory.

All train the whole of a small chat model on the same full rows, with AdamW in fp32. Memory is the peak of the ranks'
summed PSS, from the start through a save to the end.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from jobs import ALLOCATOR, ENVIRONMENT, free_port, in_turn, peak_megabytes, python_program, seconds_and_first_loss

import lockstep

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTENDERS = ["full", "optimizer", "fsdp2"]


def prepare(job: Path, length: int) -> None:
    rows = job.with_suffix(".jsonl")
    rows.write_text(json.dumps({"text": " ".join(f"{each} squared is {each**2}." for each in range(2000))}) + "\n")
    lockstep.prepare(MODEL, task="text", train=rows, max_length=length, output=job)


def flags_of(mode: str, args: argparse.Namespace) -> list[str]:
    return f"--task language-model --batch-size {args.batch} --sharding {mode} --threads 1 --device cpu".split()


def measure(contender: str, job: Path, ranks: int, args: argparse.Namespace, saves: bool) -> tuple[float, float, float]:
    """The seconds of the updates after the first, the first loss, and the memory."""
    environment = {key: value for key, value in ENVIRONMENT.items() if not saves or key not in ALLOCATOR}
    environment["MASTER_PORT"] = str(free_port())
    with tempfile.TemporaryDirectory(dir=job.parent) as output:
        if contender == "fsdp2":
            words = [str(each) for each in (job, output, args.batch, args.updates + 1, int(saves))]
            memory = peak_megabytes([*python_program("sharding_rival.py"), *words], ranks, environment)
            seconds, loss = json.loads(Path(output, "result.json").read_text())
            return seconds, loss, memory
        files = ["--model", f"{job}/model.pt2", "--train", f"{job}/train.h5", "--output", output]
        length = f"--max-steps {args.updates + 1} --checkpoint-every {args.updates if saves else 'never'}"
        flags = [*flags_of(contender, args), *f"--no-shuffle --lr 5e-5 --log-every 1 {length}".split()]
        memory = peak_megabytes([args.train, *files, *flags], ranks, environment)
        return *seconds_and_first_loss(Path(output), args.batch * ranks), memory


def compare_speed(job: Path, args: argparse.Namespace) -> None:
    speeds, losses = defaultdict(list), {}
    for index in range(args.rounds):
        for each in in_turn(CONTENDERS, index):
            seconds, losses[each], _ = measure(each, job, args.ranks, args, saves=False)
            speeds[each].append(args.updates / seconds)
            print(f"Round {index + 1}, {each}: {speeds[each][-1]:.3f} updates/s", flush=True)
    if not math.isclose(min(losses.values()), max(losses.values()), rel_tol=1e-3):
        sys.exit(f"the contenders' first losses differ: {losses}")
    for each in CONTENDERS:
        speed = median(speeds[each])
        print(f"{each:10}{speed:.3f} updates/s; full has {median(speeds['full']) / speed:.2f}x that")


def compare_memory(job: Path, args: argparse.Namespace) -> None:
    ranks = args.memory_ranks
    with tempfile.TemporaryDirectory(dir=job.parent) as output:
        bare = peak_megabytes([args.train, "--threads", "1", "--device", "cpu", "--output", output], ranks, ENVIRONMENT)
    print(f"On {ranks} ranks, whose bare processes take {bare:.0f} MB:")
    for each in CONTENDERS:
        print(f"{each:10}{measure(each, job, ranks, args, saves=True)[2]:6.0f} MB", flush=True)
        if each != "fsdp2":
            sizes = ["--ranks", str(ranks), "--max-length", str(args.length)]
            command = [args.train, "inspect", f"{job}/model.pt2", *flags_of(each, args), *sizes]
            said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            print("  estimated for a rank:", re.findall(r"--sharding \w+: (.*)", said)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, help="the program")
    parser.add_argument("--ranks", type=int, default=2, help="for the speed")
    parser.add_argument("--memory-ranks", type=int, default=4)
    parser.add_argument("--batch", type=int, default=2, help="for each rank")
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=3, help="timed in each round")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--keep", type=Path, help="a folder that keeps the job for the next call")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        job = (args.keep or Path(scratch)) / f"sharding-{args.length}"
        if not job.exists():
            prepare(job, args.length)
        if args.only != "memory":
            compare_speed(job, args)
        if args.only != "speed":
            compare_memory(job, args)


if __name__ == "__main__":
    main()
