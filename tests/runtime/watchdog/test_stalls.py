import re
import signal
import socket
import time
from pathlib import Path

import pytest
from jobs import Job
from launch import ROOT, SCENARIOS, TRAIN, run

ENDLESS = "--max-steps 99999999 --log-every 100 --model-option hidden=8 --checkpoint-every 1s --stall-timeout 5s"
HOST = re.escape(socket.gethostname())
BACKENDS = pytest.mark.parametrize("env", [{}, {"SCENARIO_MPI": "1"}], ids=["shared-memory", "mpi"])


def only_error(output):
    (message,) = re.findall("^error: .*", output, re.M)
    return message


@pytest.mark.parametrize(("rank", "backend"), [(2, "shared-memory"), (0, "shared-memory"), (2, "mpi"), (0, "mpi")])
def test_a_frozen_rank_is_named(rank, backend):
    with Job(f"{ENDLESS} --backend {backend}", 4) as job:
        job.wait_for("step 100/")
        job.signal(rank, signal.SIGSTOP)
        assert job.wait(20) == 1
    assert re.search(rf"warning: rank {rank} on {HOST} does not answer", job.output)
    assert re.match(
        rf"error: stall: rank {rank} on {HOST} does not answer [^;]* in \w.* at update \d+", only_error(job.output)
    )


@BACKENDS
def test_a_rank_asleep_in_its_own_code_is_named(env):
    output = run("misbehave sleep", 3, code=1, env=env, program=SCENARIOS, timeout=20)
    assert re.search(
        rf"rank 1 on {HOST} is busy in its own code.* in the exchange of buckets at update 7", only_error(output)
    )


def test_an_announced_phase_is_no_stall():
    assert "warning" not in run("misbehave announce", 3, program=SCENARIOS)


def test_a_rank_frozen_before_the_start_ends_the_job():
    with Job(ENDLESS, 2) as job:
        job.signal(1, signal.SIGSTOP)
        assert job.wait(30) == 1
    assert "for the others to start" in only_error(job.output)


def test_a_job_that_is_suspended_as_a_whole_goes_on():
    with Job(f"{ENDLESS} --stall-timeout 1s", 2) as job:
        job.wait_for("step 100/")
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for rank in (0, 1):
                job.signal(rank, number)
            time.sleep(3)
        job.signal(0, signal.SIGUSR1)
        assert job.wait() == 75


@pytest.mark.parametrize("started", ["by mpirun on the first node", "by hosts.sh on a login node"])
def test_a_link_that_goes_down_ends_the_job(cluster, started):
    # As with ssh, ranks on other nodes must not be descendants of mpirun.
    Path("agent").write_text('#!/bin/sh\nexec setsid --fork /run/on-node "$@"\n')
    Path("agent").chmod(0o755)
    env = {"TRAIN": str(TRAIN), "HOSTFILE": "/run/test-cluster/hostfile"}
    # The cluster takes all its processes with it, so the script itself waits for the ranks on both sides to be gone.
    script = """export OMPI_MCA_plm_rsh_agent=$PWD/agent PRTE_MCA_plm_ssh_agent=$PWD/agent
        "$@" & until [ -e cut ]; do sleep 0.05; done
        ip link set port2 down; wait $!; status=$?
        while pgrep --runstates R,S,D --exact train >/dev/null; do sleep 0.1; done; exit $status"""
    prefix = [*cluster, "sh", "-c", script, "sh"]
    if "login" in started:
        job = Job(ENDLESS, env=env, prefix=prefix, program=ROOT / "mpi_launch/hosts.sh")
    else:
        # Open MPI 5 knows its own host by name, and not by address.
        on_node1 = ["ip", "netns", "exec", "node1", "unshare", "--uts", "sh", "-c", 'hostname node1; exec "$@"', "sh"]
        job = Job(ENDLESS, 2, prefix=[*prefix, *on_node1])
    with job:
        job.wait_for("step 100/")
        Path("cut").touch()
        assert job.wait(20) not in (0, 2, 75)
    assert "error: stall: rank 1 on node2 does not answer" in job.output


@BACKENDS
@pytest.mark.parametrize(
    ("how", "phrases"),
    [
        ("kind", ["rank 0 called allreduce (sum) of 4", "rank 1 called broadcast of 4"]),
        ("size", ["rank 0 called allreduce (sum) of 4", "rank 1 called allreduce (sum) of 5"]),
    ],
)
def test_mismatched_collectives_are_both_named(how, phrases, env):
    message = only_error(run(f"misbehave {how}", 3, code=1, env=env, program=SCENARIOS, timeout=20))
    assert all(phrase in message for phrase in phrases)


@pytest.mark.parametrize(("how", "place"), [("barrier", "barrier"), ("return", "the end of the job")])
def test_a_mismatch_across_communicators_is_named_too(how, place):
    message = only_error(run(f"misbehave {how}", 3, code=1, program=SCENARIOS, timeout=20))
    assert re.search(rf"rank 1 on {HOST} in {place}", message) and "in the exchange of buckets" in message
