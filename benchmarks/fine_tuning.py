"""Compares `train` with PyTorch DDP on fine-tuning: tokens a second, and the share of the cores' peak.

`ddp` and `zero` pad each batch to its longest row, and `compile` adds torch.compile. They get the batches that Lockstep
gets. `expert` sorts the samples by length, and scores only labelled positions.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

import torch
from jobs import ENVIRONMENT, Job, in_turn, python_program, seconds_and_first_loss
from text_workloads import TEXT_WORKLOADS, Rows, padded

import lockstep

RIVALS = ["ddp", "expert", "zero", "compile"]
#: Each holds up to 8 GB while it waits for its turn.
RIVALS_AT_A_TIME = 2


def useful_flops_a_token(model: Any, rows: Rows) -> float:  # noqa: ANN401
    """Of the matrix products with weights: the body's for each token, and an output layer's for each label."""
    embeddings = {id(each.weight) for each in model.modules() if isinstance(each, torch.nn.Embedding)}
    body = sum(each.numel() for each in model.base_model.parameters() if id(each) not in embeddings)
    head = model.lm_head.weight.numel() if hasattr(model, "lm_head") else 0
    labels = sum(label != -100 for row in rows for label in row["labels"]) if head else 0
    return 6 * (body + head * labels / sum(len(row["input_ids"]) for row in rows))


def peak_gflops() -> float:
    """The best that one core shows in a large product, by either of PyTorch's libraries."""
    torch.set_num_threads(1)
    matrix, best = torch.randn(1536, 1536), math.inf
    for index in range(20):
        started = time.time()
        matrix @ matrix if index % 2 else torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], "")
        best = min(best, time.time() - started)
    return 2e-9 * len(matrix) ** 3 / best


def prepare(name: str, folder: Path, data: Path) -> tuple[Rows, float]:
    workload = TEXT_WORKLOADS[name]
    model, rows = workload.model(), workload.rows(data)
    (folder / f"{name}.json").write_text(json.dumps(rows))
    lockstep.write_data(folder / f"{name}.h5", {key: [row[key] for row in rows] for key in rows[0]})
    if not (folder / f"{name}.pt2").exists():
        example = {key: values[:, -8:] if values.dim() > 1 else values for key, values in padded(rows[:1] * 2).items()}
        lockstep.export(model, example, folder / f"{name}.pt2")
    return rows, useful_flops_a_token(model, rows)


def run_train(name: str, folder: Path, args: argparse.Namespace, more: str = "", **environment: str) -> dict[str, Any]:
    """Returns the summary, with the seconds of the updates after the first, and the first loss."""
    workload = TEXT_WORKLOADS[name]
    flags = f"""--task {workload.task} --batch-size {workload.batch} --no-shuffle --lr 5e-5 --threads 1 --device cpu
        --precision {args.precision} --max-steps {args.updates + 1} --log-every 1 --checkpoint-every never {more}"""
    with tempfile.TemporaryDirectory(dir=folder) as output:
        files = ["--model", f"{folder}/{name}.pt2", "--train", f"{folder}/{name}.h5", "--output", output]
        command = ["mpirun", "--oversubscribe", "-np", str(args.ranks), args.train, *files, *flags.split()]
        subprocess.run(command, env={**os.environ, **ENVIRONMENT, **environment}, check=True, stdout=subprocess.DEVNULL)
        seconds, loss = seconds_and_first_loss(Path(output), workload.batch * args.ranks)
        return json.loads(Path(output, "summary.json").read_text()) | {"seconds": seconds, "loss": loss}


def compare(name: str, folder: Path, args: argparse.Namespace) -> None:
    rows, flops = prepare(name, folder, args.data)
    for first in range(0, max(len(args.rivals), 1), RIVALS_AT_A_TIME):
        take_turns(args.rivals[first : first + RIVALS_AT_A_TIME], name, rows, flops, folder, args)


def take_turns(rivals: list[str], name: str, rows: Rows, flops: float, folder: Path, args: argparse.Namespace) -> None:
    size = TEXT_WORKLOADS[name].batch * args.ranks
    own_tokens = sum(len(row["input_ids"]) for row in rows[size : size * (args.updates + 1)])
    order, speeds, first_losses = f"{name}:{args.updates}:{args.precision}", defaultdict(list), dict[str, float]()
    with ExitStack() as stack:
        program = python_program("text_rivals.py")
        jobs = {each: stack.enter_context(closing(Job(each, program, folder, args.ranks))) for each in rivals}
        # DDP rebuilds its buckets in its second update, and torch.compile must have met these shapes.
        for each, job in jobs.items():
            first_losses[each] = job.ask(order if each == "compile" else f"{name}:1:{args.precision}")[2]
        for index in range(args.rounds):
            for each in in_turn([*jobs, "lockstep"], index):
                if each in jobs:
                    seconds, tokens, _ = jobs[each].ask(order)
                else:
                    result = run_train(name, folder, args)
                    seconds, tokens, first_losses[each] = result["seconds"], own_tokens, result["loss"]
                speeds[each].append(tokens / seconds)
            print(f"{name}, round {index + 1}:", {each: round(found[-1]) for each, found in speeds.items()}, flush=True)
    # Dropout draws differ, and the expert has other batches.
    if any(
        not math.isclose(loss, first_losses["lockstep"], rel_tol=0.1)
        for each, loss in first_losses.items()
        if each != "expert"
    ):
        sys.exit(f"{name}: the contenders' first losses differ: {first_losses}")
    for each, found in speeds.items():
        share = median(found) * flops / (1e9 * args.peak_gflops * args.ranks)
        ratio, spread = median(speeds["lockstep"]) / median(found), (max(found) - min(found)) / median(found)
        print(f"  {each:9}{median(found):6.0f} tokens/s ({spread:3.0%}), {share:3.0%} of the peak; lead {ratio:.2f}x")


def compare_memory(name: str, folder: Path, args: argparse.Namespace) -> None:
    """What a rank holds beyond a run on rows of two tokens, with an allocator that keeps nothing."""
    prepare(name, folder, args.data)
    plain = {"MALLOC_MMAP_MAX_": "1000000", "MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "65536"}
    peaks = {passes: run_train(name, folder, args, f"--passes {passes}", **plain) for passes in ("all", "none")}
    rows = [
        {"input_ids": [5, 6], "labels": [5, 6] if TEXT_WORKLOADS[name].task != "classify" else index % 2}
        for index in range(256)
    ]
    lockstep.write_data(folder / f"{name}.h5", {key: [row[key] for row in rows] for key in rows[0]})
    least = run_train(name, folder, args, **plain)["memory"]["peak_rank_mb"]
    for passes, result in peaks.items():
        print(f"{name} with --passes {passes}: {result['memory']['peak_rank_mb'] - least:.0f} MB of activations")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True, help="the program")
    parser.add_argument("--data", type=Path, required=True, help="a folder with sms_spam.csv and shakespeare.txt")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--updates", type=int, default=3, help="timed in each round")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--workloads", nargs="+", choices=list(TEXT_WORKLOADS), default=list(TEXT_WORKLOADS))
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=RIVALS)
    parser.add_argument("--peak-gflops", type=float, help="of one core; by default measured in fp32")
    parser.add_argument("--memory", action="store_true", help="measure the activations' memory, and not the speed")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the exported models for the next call")
    args = parser.parse_args()
    args.peak_gflops = args.peak_gflops or peak_gflops()
    print(f"One core's peak: {args.peak_gflops:.0f} GFLOPS")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.workloads:
            (compare_memory if args.memory else compare)(name, args.keep or Path(scratch), args)


if __name__ == "__main__":
    main()
