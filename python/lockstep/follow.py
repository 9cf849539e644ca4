"""Sends a run's metrics.jsonl to Weights & Biases, while it runs or afterwards."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

Record = dict[str, Any]


def summary_of(run: Path) -> Record:
    try:
        return dict(json.loads((run / "summary.json").read_text()))
    except FileNotFoundError:
        return {}


def follow(run: Path, interval: float, wait: bool) -> Iterator[Record]:
    """Each record once, until the run has ended. An interrupted run has not: its job may be in the queue again."""
    seen = set()
    identity, position = None, 0
    while True:
        # Asked before the log is read, so that its last lines are not missed.
        ended = not wait or summary_of(run).get("status") in ("finished", "early-stopped")
        try:
            with (run / "metrics.jsonl").open("rb") as log:
                # A resume writes the log anew, as far as its checkpoint, and then repeats the updates since.
                status = (run / "metrics.jsonl").stat()
                log.seek(max(position - 1, 0))
                if status.st_ino != identity or log.read(1) != b"\n":
                    identity, position = status.st_ino, 0
                log.seek(position)
                lines = [line for line in log if line.endswith(b"\n")]
        except FileNotFoundError:
            lines = []
        position += sum(map(len, lines))
        for record in map(json.loads, lines):
            if (record["split"], record["step"]) not in seen:
                seen.add((record["split"], record["step"]))
                yield record
        if ended:
            return
        time.sleep(interval)


def main() -> None:
    parser = argparse.ArgumentParser(prog="lockstep-wandb", description=__doc__)
    parser.add_argument("run", type=Path, help="the run's --output folder")
    parser.add_argument("--project", default="lockstep")
    parser.add_argument("--entity")
    parser.add_argument("--name", help="by default the folder's")
    parser.add_argument("--interval", type=float, default=5, help="seconds between looks at the log")
    parser.add_argument("--once", action="store_true", help="send what is there, and do not wait for the run to end")
    args = parser.parse_args()
    if not (args.run / "config.yaml").exists():
        parser.error(f"{str(args.run)!r} holds no run. Name the --output folder of one that has started.")
    try:
        import wandb
    except ImportError:
        sys.exit("this needs the wandb package: pip install wandb")

    config = yaml.safe_load((args.run / "config.yaml").read_text())
    with wandb.init(
        project=args.project, entity=args.entity, name=args.name or args.run.resolve().name, config=config
    ) as tracked:
        tracked.define_metric("*", step_metric="step")
        for record in follow(args.run, args.interval, wait=not args.once):
            split, step, epoch = (record.pop(key) for key in ("split", "step", "epoch"))
            scores = {f"{split}/{name}": float("nan") if value is None else value for name, value in record.items()}
            tracked.log({"step": step, "epoch": epoch, **scores})
        tracked.summary.update(summary_of(args.run))


if __name__ == "__main__":
    main()
