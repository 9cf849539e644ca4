"""Compares `train` with Transformers' Trainer and PEFT on LoRA for a chat model: tokens a second, and memory.

Both get the same batches of a job from `lockstep prepare`. Memory is the peak of the ranks' summed PSS.
"""

import argparse
import json
import math
import sys
import tempfile
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import median

import h5py
from jobs import ALLOCATOR, ENVIRONMENT, free_port, in_turn, peak_megabytes, python_program, seconds_and_first_loss

import lockstep

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def prepare(job: Path, data: Path) -> None:
    """A speech is the user's turn, and the next one the answer."""
    speeches = (data / "shakespeare.txt").read_text(encoding="utf-8").split("\n\n")[:513]
    rows = job.with_suffix(".jsonl")
    rows.write_text("".join(json.dumps({"prompt": a, "completion": b}) + "\n" for a, b in pairwise(speeches)))
    lockstep.prepare(MODEL, task="chat", train=rows, valid=rows, lora=8, max_length=256, output=job)


def measure(contender: str, job: Path, args: argparse.Namespace, keep_freed: bool) -> tuple[float, float, float]:
    """The seconds of the updates after the first, the first loss, and the memory."""
    environment = {key: value for key, value in ENVIRONMENT.items() if keep_freed or key not in ALLOCATOR}
    environment["MASTER_PORT"] = str(free_port())
    with tempfile.TemporaryDirectory(dir=job.parent) as output:
        if contender == "trainer":
            words = [str(each) for each in (job, output, args.batch, args.updates + 1, args.precision)]
            memory = peak_megabytes([*python_program("lora_rival.py"), *words], args.ranks, environment)
            seconds, loss = json.loads(Path(output, "result.json").read_text())
            return seconds, loss, memory
        flags = f"""--task language-model --batch-size {args.batch} --no-shuffle --lr 3e-4 --threads 1 --device cpu
            --precision {args.precision} --max-steps {args.updates + 1} --log-every 1 --save-weights trained"""
        files = ["--model", f"{job}/model.pt2", "--train", f"{job}/train.h5", "--output", output]
        memory = peak_megabytes([args.train, *files, *flags.split()], args.ranks, environment)
        return *seconds_and_first_loss(Path(output), args.batch * args.ranks), memory


def compare(job: Path, args: argparse.Namespace) -> None:
    size = args.batch * args.ranks
    with h5py.File(job / "train.h5") as file:
        tokens = sum(map(len, file["input_ids"][size : size * (args.updates + 1)]))
    contenders, speeds, losses = ["lockstep", "trainer"], defaultdict(list), {}
    for index in range(args.rounds):
        for each in in_turn(contenders, index):
            seconds, losses[each], _ = measure(each, job, args, keep_freed=True)
            speeds[each].append(tokens / seconds)
            print(f"Round {index + 1}, {each}: {tokens / seconds:.1f} tokens/s", flush=True)
    if not math.isclose(losses["lockstep"], losses["trainer"], rel_tol=1e-3 if args.precision == "fp32" else 0.03):
        sys.exit(f"the contenders' first losses differ: {losses}")
    memory = {each: measure(each, job, args, keep_freed=False)[2] for each in contenders}
    for each in contenders:
        print(f"{each:9}{median(speeds[each]):6.1f} tokens/s, {memory[each]:6.0f} MB")
    lead, share = median(speeds["lockstep"]) / median(speeds["trainer"]), memory["lockstep"] / memory["trainer"]
    print(f"{lead:.2f}x the speed, in {share:.2f} of the memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, help="the program")
    parser.add_argument("--data", type=Path, required=True, help="a folder with shakespeare.txt")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=8, help="for each rank; the Trainer's default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=3, help="timed in each round")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the job for the next call")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        job = (args.keep or Path(scratch)) / "lora"
        if not job.exists():
            prepare(job, args.data)
        compare(job, args)


if __name__ == "__main__":
    main()
