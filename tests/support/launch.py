"""Starting Lockstep's programs, and reading what they leave."""

import functools
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LOCKSTEP_BUILD", ROOT / "build"))
TRAIN = BUILD / "train"
SCENARIOS = BUILD / "tests" / "scenarios"
CLUSTER = ROOT / "scripts" / "test-cluster"
# For a command in the cluster that names its own hosts.
WITHOUT_HOSTFILE = ["env", "-u", "OMPI_MCA_orte_default_hostfile", "-u", "PRTE_MCA_prte_default_hostfile"]
DIGITS = ROOT / "io" / "digits" / "digits.csv"

# These tests are of the CPU path, also on a host with GPUs.
os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1", CUDA_VISIBLE_DEVICES="")
# Tests run side by side, so idle threads must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Spares each start the search for network hardware.
os.environ.setdefault("OMPI_MCA_pml", "ob1")


def cmake_cache():
    return dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M))


def memory_cap(size):
    """A prefix for a command."""
    if cmake_cache()["LOCKSTEP_SANITIZE"]:
        pytest.skip("a sanitizer cannot start under a cap on memory")
    return ["prlimit", f"--data={size}"]


@functools.cache
def can_make_namespaces():
    return subprocess.run([CLUSTER, "--", "true"], capture_output=True).returncode == 0


def command(arguments, ranks=1, program=TRAIN, prefix=(), wrapper=()):
    """The `prefix` runs the launcher, and the `wrapper` each rank."""
    words = shlex.split(arguments) if isinstance(arguments, str) else arguments
    launcher = ["mpirun", "--oversubscribe", "-np", ranks] if ranks > 1 else []
    return [str(word) for word in [*prefix, *launcher, *wrapper, program, *words]]


def without_launcher_noise(output):
    """Open MPI 5 ends its notices with a NUL, which would start whatever line comes next. And mpirun now and then
    warns that it lost a harmless race with the ssh that it forked, which sets its process group itself."""
    return re.sub(r"\[\S+\] plm:[rs]sh: Warning: setpgid.*\n", "", output.replace("--\n\0", "--\n"))


def run(arguments, ranks=1, code=0, env=None, timeout=120, **how):
    """Runs `train`, checks its exit code, and returns all that it printed."""
    result = subprocess.run(
        command(arguments, ranks, **how),
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=timeout,
    )
    assert result.returncode in np.atleast_1d(code), result.stdout
    return without_launcher_noise(result.stdout)


def refused(arguments, *phrases, ranks=1, **how):
    """Checks for exit code 2 and a single message that has all the phrases."""
    output = run(arguments, ranks, code=2, **how)
    (message,) = [line for line in output.splitlines() if line.startswith("error: ")]
    for phrase in phrases:
        assert phrase in message
    assert "frame #" not in output and "HDF5-DIAG" not in output


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def records(folder, split=None):
    lines = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    return [line for line in lines if split in (None, line["split"])]


def weights(folder, name="last"):
    index = Path(folder, f"{name}.safetensors.index.json")
    files = set(json.loads(index.read_text())["weight_map"].values()) if index.exists() else [f"{name}.safetensors"]
    return {key: values for file in files for key, values in load_file(Path(folder, file)).items()}


def assert_close(actual, expected, tolerance=1e-8):
    assert actual.keys() == expected.keys()
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[name], rtol=0, atol=tolerance, equal_nan=False, err_msg=name)


def assert_same_run(folder, other):
    assert_close(weights(folder), weights(other), 0)
    assert records(folder) == records(other)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
