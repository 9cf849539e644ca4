"""Measures what the loss of a node costs under `train supervise`, with its default settings. It needs root.

A small model loses rank 0's node and another in each way, under mpirun and under Slurm, and must end with an unbroken
run's bits. DistilGPT-2 then loses five nodes at random moments.
"""

import argparse
import json
import os
import random
import tempfile
import time
from pathlib import Path

from launch import assert_same_run, run, summary
from nodes import FAULTS, NODES, inside_cluster, lose_and_regain, supervised

SMALL = "--model-option hidden=256 --model-option dropout=0.1 --batch-size 8 --reproducible --log-every 10 --threads 1"
LARGE = """--model job/model.pt2 --train job/train.h5 --task language-model --batch-size 2 --lr 5e-5 --log-every 1
    --threads 1"""


def lose(flags, losses):
    with supervised(f"{flags} --max-steps 99999999") as job:
        for node, fault, pause in losses:
            time.sleep(pause)
            print(f"{node}, {fault}: training again after {lose_and_regain(job, node, fault, 400):.1f} s", flush=True)


def print_restarts(output):
    for each in summary(output)["restarts"]:
        parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in each["seconds"].items())
        print(f"  {each['cause']}: {sum(each['seconds'].values()):.1f} s ({parts}); {each['updates_lost']} updates")


def small(slurm):
    output = "slurm" if slurm else "mpirun"
    losses = [(node, fault, 1) for fault in FAULTS for node in NODES[:2]]
    print(f"Under {output}:\n{inside_cluster(lose, f'{SMALL} --output {output}', losses, slurm=slurm, timeout=900)}")
    print_restarts(output)
    length = f"--max-steps {summary(output)['steps'] + 1}"
    run(f"{SMALL} {length} --output {output}")
    run(f"{SMALL} {length} --global-batch 24 --checkpoint-every never --output whole-{output}", timeout=900)
    assert_same_run(output, f"whole-{output}")
    print("the unbroken run's bits", flush=True)


def large():
    import lockstep

    Path("rows.jsonl").write_text(json.dumps({"text": " ".join(f"{n} squared is {n**2}." for n in range(9000))}) + "\n")
    lockstep.prepare("distilbert/distilgpt2", task="text", train="rows.jsonl", max_length=64, output="job")
    chance = random.Random(1)
    losses = [(NODES[index % 3], FAULTS[index // 2], chance.uniform(0, 45)) for index in range(5)]
    print(f"DistilGPT-2:\n{inside_cluster(lose, f'{LARGE} --output large', losses, timeout=3000)}")
    print_restarts("large")


if __name__ == "__main__":
    parts = {"mpirun": lambda: small(False), "slurm": lambda: small(True), "distilgpt2": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in [only] if only else parts:
            parts[name]()
