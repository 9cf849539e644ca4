"""Faults of the test cluster's nodes. It works inside the cluster, where `inside_cluster` runs a function."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from jobs import Job, wait_until
from launch import CLUSTER, WITHOUT_HOSTFILE, run

NODES = ["node1", "node2", "node3"]
FAULTS = ["kill", "freeze", "cut"]


def inside_cluster(function, *arguments, slurm=False, timeout=300):
    """Calls a function of a test's module on the head of three nodes, within a Slurm allocation if asked."""
    path = sys.modules[function.__module__].__file__
    code = f"import runpy; runpy.run_path({path!r})[{function.__name__!r}](*{arguments!r})"
    allocation = ["salloc", "--nodes=3", "--no-kill"] if slurm else []
    words = ["--nodes", 3, *["--slurm"] * slurm, "--", *WITHOUT_HOSTFILE, *allocation, sys.executable, "-c", code]
    return run(words, program=CLUSTER, env={"PYTHONPATH": os.pathsep.join(sys.path)}, timeout=timeout)


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


def name_of(pid):
    with contextlib.suppress(OSError):
        return "" if ") Z " in Path(f"/proc/{pid}/stat").read_text() else Path(f"/proc/{pid}/comm").read_text().strip()
    return ""


def processes_on(node):
    return [int(pid) for pid in ip("netns", "pids", node).split()]


def leftovers():
    """The cluster has a process table of its own, so these are all its job's."""
    names = (name_of(path.name) for path in Path("/proc").glob("[0-9]*"))
    return [name for name in names if name in ("train", "mpirun", "orted", "prted", "prterun", "srun")]


def signal_all(node, number, spared=()):
    for pid in processes_on(node):
        with contextlib.suppress(ProcessLookupError):
            if name_of(pid) not in spared:
                os.kill(pid, number)


def break_node(node, fault):
    """Until it is mended, nothing can be started there."""
    Path(f"/run/down-{node}").touch()
    if fault == "cut":
        ip("link", "set", node.replace("node", "port"), "down")
    else:
        signal_all(node, signal.SIGSTOP)
    if fault == "kill":
        signal_all(node, signal.SIGKILL, spared=["slurmd"])


def mend_node(node):
    ip("link", "set", node.replace("node", "port"), "up")
    signal_all(node, signal.SIGCONT)
    Path(f"/run/down-{node}").unlink(missing_ok=True)


def training_nodes(job):
    """Those of a supervisor's latest start, once that has made updates."""
    latest = job.output.rpartition("Supervisor: starting on ")[2]
    assert job.process.poll() is None, job.output
    return latest.partition(".\n")[0].split(", ") if "\nstep " in latest else []


def lose_and_regain(job, node, fault, patience=90):
    """Returns the seconds from the fault until the other nodes have logged an update."""
    everyone = training_nodes(job)
    started = time.monotonic()
    break_node(node, fault)
    wait_until(lambda: training_nodes(job) == [each for each in everyone if each != node], patience)
    seconds = time.monotonic() - started
    mend_node(node)
    wait_until(lambda: training_nodes(job) == everyone, patience)
    return seconds


@contextlib.contextmanager
def supervised(flags):
    """A job on all three nodes. In the end it is told to leave, and must leave no process."""
    Path("hosts").write_text("\n".join(NODES))
    hosts = "" if "SLURM_JOB_ID" in os.environ else "--hosts hosts"
    with Job(f"supervise {hosts} -- {flags}", env={"TEST_CLUSTER_LIKE_SSH": "1"}) as job:
        wait_until(lambda: training_nodes(job) == NODES)
        yield job
        job.process.send_signal(signal.SIGTERM)
        assert job.wait() == 75, job.output
    wait_until(lambda: not leftovers())
