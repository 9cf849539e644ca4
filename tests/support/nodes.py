"""Faults of the test cluster's nodes. It works inside the cluster, where `inside_cluster` runs a function."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from launch import CLUSTER, WITHOUT_HOSTFILE, run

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
