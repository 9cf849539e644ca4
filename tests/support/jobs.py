"""Jobs that run in the background, to be disturbed."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from launch import command, without_launcher_noise


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return result


def descendants(pid):
    found = []
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def is_frozen(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def published_steps(output):
    return sorted(int(path.name[5:13]) for path in Path(output, "checkpoints").glob("step-*"))


class Job:
    def __init__(self, arguments, ranks=1, env=None, **how):
        self.log = Path(tempfile.mkstemp(dir=".", suffix=".log")[1])
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command(arguments, ranks, **how), env={**os.environ, **(env or {})}, stdout=log, stderr=log
            )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.output[-5000:])
        if self.process.poll() is None:
            for pid in [*descendants(self.process.pid), self.process.pid]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.wait()

    @property
    def output(self):
        return without_launcher_noise(self.log.read_text(errors="replace"))

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output, self.output

    def pid_of(self, rank):
        """None until the rank has started, and after it has ended."""
        for pid in descendants(self.process.pid):
            with contextlib.suppress(OSError):
                if f"\0OMPI_COMM_WORLD_RANK={rank}\0".encode() in b"\0" + Path(f"/proc/{pid}/environ").read_bytes():
                    return pid
        return None

    def signal(self, rank, number):
        os.kill(wait_until(lambda: self.pid_of(rank)), number)

    def wait(self, seconds=60):
        try:
            return self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the job is still there after {seconds} s:\n{self.output}") from None
