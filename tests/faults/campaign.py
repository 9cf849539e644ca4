"""Kills, freezes and signals random ranks at random moments, and restarts the job after each. Then it kills, freezes
and cuts off whole nodes under `train supervise`.

It fails if a job hangs or leaves a process, if a restart does not go on from the newest checkpoint that was ever
published, or if a run ends with other bits or another log than the unbroken one. The seed fixes the faults; where they
land depends on timing.
"""

import argparse
import collections
import contextlib
import os
import random
import re
import shutil
import signal
import tempfile
import time
from pathlib import Path

import nodes
from jobs import Job, descendants, published_steps, wait_until
from launch import assert_close, assert_same_run, can_make_namespaces, run, summary, weights

# It saves so often that a good share of the faults land in a save.
MLP = "--model-option hidden=64 --max-steps 2000"
TRANSFORMER = """--model transformer --model-option layers=2 --model-option width=16 --model-option heads=2
    --bucket-size 4KB --max-steps 200"""
FLAGS = """--model-option dropout=0.2 --global-batch 60 --batch-size 10
    --schedule cosine --warmup 50 --ema-decay 0.99 --valid-fraction 0.1 --eval-every 50 --checkpoint-every 20 --keep 1
    --shard-size 32KB --log-every 5 --stall-timeout 1s"""
FAULTS = [signal.SIGKILL] * 4 + [signal.SIGSTOP] * 2 + [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT]
RANKS = 3
ON_NODES = """--model-option hidden=64 --model-option dropout=0.2 --global-batch 60 --batch-size 10 --ema-decay 0.99
    --valid-fraction 0.1 --eval-every 50 --checkpoint-every 20 --keep 1 --shard-size 32KB --log-every 5 --reproducible
    --threads 1 --silence-timeout 2s"""
# The supervisor waits ever longer for a node that keeps failing.
LOSSES_IN_A_JOB = 5


def disturb(job, chance):
    """Returns the name of the fault, or None if the job finished first."""
    number, rank, delay = chance.choice(FAULTS), chance.randrange(RANKS), chance.uniform(0, 0.4)
    if number != signal.SIGSTOP and chance.random() < 0.15:
        wait_until(lambda: job.pid_of(rank))
        delay *= 4  # From the launch, so it may land while the checkpoint is being loaded.
    else:
        wait_until(lambda: "Length:" in job.output or job.process.poll() is not None)
    time.sleep(delay)
    pid = job.pid_of(rank)
    if pid is None or "Finished" in job.output:
        return None
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
        # A rank that has left MPI has no one to miss it.
        if number == signal.SIGSTOP and (time.sleep(0.05) or "Finished" in job.output):
            os.kill(pid, signal.SIGCONT)
        return number.name
    return None


def lose_nodes(count, seed):
    chance = random.Random(seed)
    with nodes.supervised(f"{ON_NODES} --max-steps 99999999 --output supervised") as job:
        for _ in range(count):
            time.sleep(chance.uniform(0, 0.5))
            nodes.lose_and_regain(job, chance.choice(nodes.NODES), chance.choice(nodes.FAULTS))
    assert "checksum" not in job.output and "is missing" not in job.output, job.output


def campaign_on_nodes(count, chance):
    for done in range(0, count, LOSSES_IN_A_JOB):
        nodes.inside_cluster(lose_nodes, min(LOSSES_IN_A_JOB, count - done), chance.random())
    length = f"--max-steps {summary('supervised')['steps'] + 1}"
    for output in ("supervised", "unsupervised"):
        run(f"{ON_NODES} {length} --checkpoint-every never --output {output}", timeout=900)
    assert_same_run("supervised", "unsupervised")
    print(f"{count} nodes lost and taken back, with the unbroken run's bits")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=950, help="of single ranks")
    parser.add_argument("--node-losses", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sharding", choices=["optimizer", "full"], default="optimizer")
    args = parser.parse_args()
    flags = f"{FLAGS} {MLP if args.sharding == 'optimizer' else TRANSFORMER} --sharding {args.sharding}"
    chance = random.Random(args.seed)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # If it were ignored here, the ranks would inherit that.
    os.environ.update(OMPI_MCA_odls_base_sigkill_timeout="0")  # No grace for the other ranks.
    folder = tempfile.mkdtemp(prefix="lockstep-faults-")
    os.chdir(folder)
    print(f"working in {folder}, which stays if anything fails", flush=True)
    run(f"{flags} --output whole", RANKS)

    faults = collections.Counter()
    runs = in_a_save = 0
    while faults.total() < args.faults:
        runs += 1
        output, newest, status = f"run-{runs}", 0, None
        while status != 0:
            backend = chance.choice(["mpi", "shared-memory"])
            with Job(f"{flags} --backend {backend} --output {output}", RANKS) as job:
                fault = disturb(job, chance) if faults.total() < args.faults else None
                ranks = descendants(job.process.pid)
                status = job.wait(60)
            wait_until(lambda ranks=ranks: not any(map(nodes.name_of, ranks)))
            assert status == 0 or (fault and status != 2), job.output
            assert "checksum" not in job.output and "is missing" not in job.output, job.output
            if started := re.search(r"^Length:.*?(?:resuming after update (\d+))?$", job.output, re.M):
                assert int(started[1] or 0) == newest, job.output
            now = max(published_steps(output), default=0)
            assert now >= newest, f"checkpoint {newest} was lost"
            newest = now
            if fault and status != 0:
                faults[fault] += 1
                in_a_save += any(Path(output, "checkpoints").glob(".start-*/step-*"))
        assert_same_run(output, "whole")
        for name in ("best", "ema"):
            assert_close(weights(output, name), weights("whole", name), 0)
        print(f"run {runs} has the unbroken run's bits; {faults.total()} faults so far", flush=True)

    print(f"{faults.total()} faults in {runs} runs, {in_a_save} of them leaving a save half done: {dict(faults)}")
    if not can_make_namespaces():
        print("SKIPPED: losing nodes, which needs root")
    elif args.node_losses:
        campaign_on_nodes(args.node_losses, chance)
    print("no checkpoint lost, no hang, no process left, the same bits")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
