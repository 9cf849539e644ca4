"""Compares `train` with PyTorch on one GPU in bf16: tokens a second and model FLOP utilisation.

A contender's time is its median update, and then the median of the rounds. Each round is printed as it ends.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import torch
from jobs import in_turn
from torch import Tensor, nn
from torch.nn import functional
from workloads import Gpt, Mlp

CONTENDERS = ["lockstep", "eager", "compile", "reduce-overhead"]


@dataclass
class Case:
    model: Callable[[], nn.Module]
    x: Tensor
    y: Tensor
    batch: int
    flags: str
    #: Of attention, for each token, in forward and backward.
    attention_flops: float = 0


def cases(args: argparse.Namespace) -> dict[str, Case]:
    layers, width, heads, length, vocabulary = (1, 32, 2, 16, 64) if args.tiny else (12, 768, 12, 1024, 50304)
    ids = torch.randint(vocabulary, (args.updates * args.sequences, length + 1))
    options = {"layers": layers, "width": width, "heads": heads, "vocabulary": vocabulary}
    flags = "".join(f" --model-option {key}={value}" for key, value in options.items())
    samples = 20 * args.updates * args.samples
    return {
        "mlp": Case(
            lambda: Mlp(784, 256, 256, 10),
            torch.randn(samples, 784),
            torch.randint(10, (samples,)),
            args.samples,
            "--normalize none",
        ),
        "gpt2-124m": Case(
            lambda: Gpt(layers, width, heads, length, vocabulary, tied=True),
            ids[:, :-1],
            ids[:, 1:],
            args.sequences,
            f"--task language-model{flags}",
            attention_flops=12 * layers * width * length,
        ),
    }


def with_lockstep(case: Case, args: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        per_token = case.y.dim() > 1
        fields = {"x": torch.cat([case.x, case.y[:, -1:]], 1)} if per_token else {"x": case.x, "y": case.y}
        np.savez(f"{scratch}/data.npz", allow_pickle=False, **{name: values.numpy() for name, values in fields.items()})
        flags = f"{case.flags} --device {args.device} --precision bf16 --epochs 1"
        flags += f" --batch-size {case.batch} --in-memory 1GB --checkpoint-every never --log-level warning"
        subprocess.run(
            [args.train, "--train", f"{scratch}/data.npz", "--output", f"{scratch}/run", *flags.split()], check=True
        )
        return float(json.loads(Path(scratch, "run", "summary.json").read_text())["timing"]["step_ms"]) / 1e3


def pytorch_timer(case: Case, args: argparse.Namespace, contender: str) -> Callable[[], float]:
    """The batches are on the device beforehand, and the host waits for it only at the end."""
    model = case.model().to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0, fused=True)

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        with torch.autocast(args.device, torch.bfloat16):
            return functional.cross_entropy(model(x).flatten(0, -2), y.flatten())

    mode = "default" if contender == "compile" else contender
    forward = loss_of if contender == "eager" else torch.compile(loss_of, dynamic=False, mode=mode)
    batches = list(
        zip(*(each.contiguous().to(args.device).split(case.batch) for each in (case.x, case.y)), strict=True)
    )

    def median_update() -> float:
        ends, events = [], []
        for x, y in batches:
            optimizer.zero_grad()
            forward(x, y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            if args.device == "cpu":
                ends.append(time.perf_counter())
            else:
                events.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
        if events:
            events[-1].synchronize()
            ends = [events[0].elapsed_time(each) / 1e3 for each in events]
        return median(later - earlier for earlier, later in pairwise(ends))

    return median_update


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", default="build/train", help="the program")
    parser.add_argument("--peak-tflops", type=float, default=989, help="the GPU's, for dense bf16 (an H100 SXM's)")
    parser.add_argument("--sequences", type=int, default=16, help="in an update of GPT-2")
    parser.add_argument(
        "--samples", type=int, default=256, help="in an update of the mlp, where each counts as a token"
    )
    parser.add_argument("--updates", type=int, default=30, help="of GPT-2 in a round; the mlp makes 20 times as many")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--device", default="cuda", help="cpu only tries the script")
    parser.add_argument("--tiny", action="store_true", help="a toy in place of GPT-2, to try the script")
    args = parser.parse_args()

    print("workload,contender,milliseconds,tokens_per_second,flop_utilisation")
    failures = []
    for name, case in cases(args).items():
        times: dict[str, list[float]] = {each: [] for each in args.contenders}
        timers = {
            each: partial(with_lockstep, case, args) if each == "lockstep" else pytorch_timer(case, args, each)
            for each in args.contenders
        }
        for index in range(args.rounds):
            for each in [each for each in in_turn(args.contenders, index) if each in times]:
                try:
                    times[each].append(timers[each]())
                except Exception:  # The host is had for minutes, so the others go on.
                    traceback.print_exc()
                    failures.append(f"{each} on {name}")
                    del times[each]
                    continue
                print(f"{name} {each} round {index + 1}: {1e3 * times[each][-1]:.4g} ms", file=sys.stderr, flush=True)
                torch.cuda.empty_cache()
        # Six operations for each weight and token; positions are only looked up.
        weights = sum(each.numel() for key, each in case.model().named_parameters() if key != "places.weight")
        for each, seconds in times.items():
            rate = case.y[: case.batch].numel() / median(seconds)
            share = rate * (6 * weights + case.attention_flops) / (args.peak_tflops * 1e12)
            print(f"{name},{each},{1e3 * median(seconds):.4g},{rate:.0f},{share:.4g}", flush=True)
    if failures:
        sys.exit(f"these failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
