"""Contenders that stay running under mpirun, asleep between orders, so that all can take turns within seconds.

Each rank reads orders, one word a line, from its own pipe in a folder. For each, rank 0 prints `result` and some
numbers.
"""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
# For all contenders: one thread, and an allocator that keeps freed memory.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
ENVIRONMENT = {
    **ALLOCATOR,
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Across nodes, set these to the first node and the link between them.
    "MASTER_ADDR": os.environ.get("MASTER_ADDR", "127.0.0.1"),
    "GLOO_SOCKET_IFNAME": os.environ.get("GLOO_SOCKET_IFNAME", "lo"),
}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def in_turn(contenders: Sequence[T], index: int) -> list[T]:
    first = index % len(contenders)
    return [*contenders[first:], *contenders[:first]]


def python_program(script: str) -> list[str]:
    """Gloo works on threads of its own, so its ranks are left free to take any core."""
    return ["--bind-to", "none", sys.executable, str(Path(__file__).with_name(script))]


def tell_torch_its_rank() -> None:
    for variable in ("RANK", "LOCAL_RANK"):
        os.environ[variable] = os.environ[f"OMPI_COMM_WORLD_{variable}"]
    os.environ.update(
        WORLD_SIZE=os.environ["OMPI_COMM_WORLD_SIZE"], LOCAL_WORLD_SIZE=os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"]
    )


def orders_for(name: str, folder: str) -> Iterator[str]:
    """For a contender in Python."""
    tell_torch_its_rank()
    with Path(folder, f"{name}-{os.environ['RANK']}").open() as orders:
        yield from map(str.strip, orders)


class Job:
    def __init__(self, name: str, program: list[str], folder: Path, ranks: int, keep_freed: bool = True) -> None:
        self.name = name
        self.pipes = []
        for rank in range(ranks):
            pipe = folder / f"{name}-{rank}"
            pipe.unlink(missing_ok=True)
            os.mkfifo(pipe)
            self.pipes.append(os.open(pipe, os.O_RDWR))
        settings = {key: value for key, value in ENVIRONMENT.items() if keep_freed or key not in ALLOCATOR}
        settings["MASTER_PORT"] = str(free_port())
        passed_on = [word for key in settings for word in ("-x", key)]
        command = ["mpirun", "--oversubscribe", "-np", str(ranks), *passed_on, *program, name, str(folder)]
        self.launched = time.time()
        self.process = subprocess.Popen(command, env={**os.environ, **settings}, stdout=subprocess.PIPE, text=True)

    def ask(self, order: str) -> list[float]:
        for pipe in self.pipes:
            os.write(pipe, f"{order}\n".encode())
        for line in self.process.stdout or []:
            if line.startswith("result "):
                return [float(word) for word in line.split()[1:]]
        sys.exit(f"{self.name} failed")

    def close(self) -> None:
        for pipe in self.pipes:
            os.close(pipe)
        self.process.communicate(timeout=60)


def seconds_and_first_loss(run: Path, global_batch: int) -> tuple[float, float]:
    """Of a run of `train` with `--log-every 1`. Its first update warms up, and is not timed."""
    events = [json.loads(line) for line in (run / "progress.jsonl").read_text().splitlines()]
    rates = [event["samples_per_second"] for event in events if event["event"] == "speed"]
    loss = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])["loss"]
    return sum(global_batch / rate for rate in rates[1:]), loss


def megabytes_of_ranks(launcher: int, kind: str) -> list[float]:
    """For each rank on this node, the sum of the lines of its smaps_rollup that match `kind`."""
    try:
        children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
        reports = [Path(f"/proc/{child}/smaps_rollup").read_text() for child in children]
    except OSError:
        return []
    return [sum(map(int, re.findall(rf"^{kind}: +(\d+)", report, re.MULTILINE))) / 1024 for report in reports]


def peak_megabytes(command: list[str], ranks: int, environment: dict[str, str]) -> float:
    """Runs a job to its end, and gives the most that its ranks' PSS added up to."""
    launcher = ["mpirun", "--oversubscribe", "-np", str(ranks), *command]
    peak = 0.0
    with subprocess.Popen(launcher, env=os.environ | environment, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            peak = max(peak, sum(megabytes_of_ranks(job.pid, "Pss")))
            time.sleep(0.5)
    if job.returncode:
        sys.exit(f"this failed: {' '.join(launcher)}")
    return peak


def bytes_sent() -> int:
    """By this node, on the link that Gloo is told to use."""
    rows = (line.replace(":", " ").split() for line in Path("/proc/net/dev").read_text().splitlines())
    return next(int(row[9]) for row in rows if row[0] == ENVIRONMENT["GLOO_SOCKET_IFNAME"])
