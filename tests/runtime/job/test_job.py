import os
import socket

import pytest
from launch import DIGITS, SCENARIOS, TRAIN, assert_close, can_make_namespaces, refused, run, summary, weights


@pytest.mark.parametrize("place", ["set-up", "loader", "loss"])
@pytest.mark.parametrize("env", [{}, {"SCENARIO_MPI": "1"}], ids=["shared-memory", "mpi"])
def test_one_ranks_exception_ends_the_job(place, env):
    output = run(f"throw {place}", 3, code=1, env=env, program=SCENARIOS, timeout=10)
    assert output.count("error: ") == 1
    assert f"error: rank 1 on {socket.gethostname()}: broken {place}" in output


def test_a_rank_with_no_launcher_needs_no_session_folder():
    # Runs that start side by side would remove each other's.
    run("--max-steps 1 --output out", env={"OMPI_MCA_orte_tmpdir_base": "/proc/no-such-folder"})
    assert summary("out")["steps"] == 1


def test_a_bound_rank_keeps_to_its_core_and_says_so():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two cores")
    output = run(f"--bind-to core -np 1 {TRAIN} --max-steps 1 --output out", program="mpirun")
    assert summary("out")["threads"] == 1
    assert "--map-by slot:PE=" in output


@pytest.mark.parametrize("size", ["64k", "3m"], ids=["no-room-at-all", "no-room-for-the-buffers"])
def test_a_small_dev_shm_gives_a_notice_and_messages(size):
    if not can_make_namespaces():
        pytest.skip("a private /dev/shm needs root")
    flags = "--max-steps 3 --model-option hidden=700,700"
    small = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"', "sh"]
    # Open MPI keeps its own segments there too.
    output = run(
        f"{flags} --output small",
        2,
        prefix=small,
        env={f"OMPI_MCA_btl_{name}_backing_directory": "." for name in ("vader", "sm")},
    )
    assert output.count("so ranks will exchange MPI messages") == 1
    assert summary("small")["backend"] == "mpi"
    run(f"{flags} --output roomy", 2)
    assert_close(weights("small"), weights("roomy"), 0)


@pytest.mark.parametrize("backend", ["auto", "mpi"])
def test_a_dev_shm_for_each_rank_gives_copies_and_a_warning(backend):
    if not can_make_namespaces():
        pytest.skip("a private /dev/shm needs root")
    flags = f"--max-steps 3 --backend {backend}"
    script = f"mount -t tmpfs tmpfs /dev/shm && exec {TRAIN} {flags} --output apart"
    over_loopback = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    output = run(["--mount", "sh", "-c", script], 2, program="unshare", env=over_loopback)
    assert "do not share one /dev/shm" in output
    run(f"{flags} --output together", 2)
    assert_close(weights("apart"), weights("together"), 0)


def test_the_doctor_names_the_transport():
    assert "MPI transport: ob1" in run("doctor", 2)


def test_a_file_that_one_node_lacks_is_named_with_that_node(cluster):
    # Each node has a /dev/shm of its own.
    script = f"[ $(hostname) = node2 ] || cp {DIGITS} /dev/shm/a.csv; exec {TRAIN} --train /dev/shm/a.csv"
    refused(["-c", script], "on node2: ", "a.csv", ranks=2, program="sh", prefix=cluster)
