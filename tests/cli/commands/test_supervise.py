import os
import shutil
import signal
from pathlib import Path

import pytest
from jobs import Job, is_frozen, published_steps, wait_until
from launch import BUILD, TRAIN, assert_same_run, refused, run, snapshot, summary
from nodes import FAULTS, break_node, inside_cluster, leftovers, lose_and_regain, supervised, training_nodes

RUN = "--model-option hidden=8 --model-option dropout=0.1 --batch-size 8 --reproducible --log-every 20"
SUPERVISED = f"{RUN} --silence-timeout 3s --output out"
ENDLESS = "--max-steps 99999999"
WATCHED = {"LD_PRELOAD": str(BUILD / "tests/libfile_faults.so"), "FAULT_LOG": "operations"}


def assert_as_unbroken():
    """The run has been told to leave. It is finished with no supervisor, and so is one that nothing disturbed."""
    length = f"--max-steps {summary('out')['steps'] + 1}"
    run(f"{RUN} {length} --output out")
    run(f"{RUN} {length} --global-batch 24 --checkpoint-every never --output whole")
    assert_same_run("out", "whole")


def lose_nodes(losses):
    with supervised(f"{SUPERVISED} {ENDLESS}") as job:
        for node, fault in losses:
            lose_and_regain(job, node, fault)


@pytest.mark.parametrize("slurm", [False, True], ids=["mpirun", "slurm"])
def test_lost_nodes_are_left_out_and_taken_back(cluster, slurm):
    if slurm and not shutil.which("slurmctld"):
        pytest.skip("Slurm is not installed; run scripts/setup cluster")
    losses = list(zip(["node1", "node2", "node1"] if slurm else ["node2", "node1", "node3"], FAULTS, strict=True))
    inside_cluster(lose_nodes, losses, slurm=slurm)
    restarts = summary("out")["restarts"]
    if slurm:  # Its PMIx now and then leaves the ranks waiting in MPI's start.
        restarts = [each for each in restarts if "MPI did not start" not in each["cause"]]
    assert [each["nodes"] for each in restarts] == [2, 3] * 3
    for (node, _), lost, back in zip(losses, restarts[::2], restarts[1::2], strict=True):
        assert node in lost["cause"] and back["cause"] == f"{node} joined" and back["updates_lost"] == 0
        assert lost["seconds"].keys() == {"noticing", "starting", "loading", "redoing"}
        assert f"Restart: {lost['cause']}" in Path("out/run.log").read_text()
    run("report out")
    assert restarts[-1]["cause"] in Path("out/report.html").read_text()
    assert_as_unbroken()


def lose_one_early_gain_one_and_fall_short():
    Path("hosts").write_text("node1 slots=2\n# The other:\nnode2\n")
    command = f"supervise --hosts hosts -- {SUPERVISED} {ENDLESS} --resume never"
    with Job(f"{command} --checkpoint-every never") as job:
        wait_until(lambda: training_nodes(job) == ["node1", "node2"])
        break_node("node1", "kill")
        wait_until(lambda: training_nodes(job) == ["node2"])
        job.process.send_signal(signal.SIGUSR1)
        assert job.wait() == 75 and "resuming" not in job.output
    with Job(command.replace("--resume never", "").replace("hosts --", "hosts --min-nodes 1 --")) as job:
        wait_until(lambda: training_nodes(job) == ["node2"])
        Path("hosts").write_text("node1\nnode2\nnode3\n")
        wait_until(lambda: training_nodes(job) == ["node2", "node3"])
        job.process.kill()
    wait_until(lambda: not leftovers())
    with Job(command.replace("--resume never", "").replace("hosts --", "hosts --min-nodes 2 --")) as job:
        wait_until(lambda: training_nodes(job) == ["node2", "node3"])
        break_node("node3", "kill")
        assert job.wait() not in (0, 2, 75) and "only node2 can be reached, and --min-nodes is 2" in job.output
    run(f"{RUN} --max-steps {published_steps('out')[-1] + 1} --output out")


def test_the_first_start_fixes_the_batch_and_a_killed_supervisor_leaves_nothing(cluster):
    inside_cluster(lose_one_early_gain_one_and_fall_short)
    assert_as_unbroken()


def start_with_a_host_down():
    Path("hosts").write_text("node1\nnode2\nnode3\n")
    break_node("node2", "kill")
    assert "node2 did not answer" in run(f"supervise --hosts hosts -- {SUPERVISED} --max-steps 9")


def test_a_host_that_is_down_at_first_is_named_and_changes_nothing(cluster):
    inside_cluster(start_with_a_host_down)
    assert_as_unbroken()


def test_it_outlives_its_file_and_prints_the_command_that_goes_on():
    run(f"{RUN} --max-steps 5 --output base")
    shutil.copy(BUILD / "train", "train")
    with Job(f"supervise -- {RUN} {ENDLESS} --resume base", program="./train") as job:
        wait_until(lambda: training_nodes(job))
        Path(shutil.copy(BUILD / "train", "newer")).replace("train")
        job.signal(0, signal.SIGKILL)
        job.wait_for("Restart: ")
        job.process.send_signal(signal.SIGUSR1)
        assert job.wait() == 75
    (folder,) = Path("runs").iterdir()
    assert job.output.splitlines()[-1].strip() == f"./train supervise -- {RUN} {ENDLESS} --output {folder}"
    refused(f"{RUN} --resume base --output {folder}", "drop --resume")
    assert "cannot run mpirun" in run("supervise --", code=1, env={"PATH": "."})


def test_a_job_that_fails_by_itself_is_not_tried_for_ever():
    said = run("supervise --ranks-per-node 2 -- --optimizer sgd --lr 1e30 --clip 0 --output nan", code=1)
    assert said.count("Supervisor: starting") == 3 and "is not finite" in said.splitlines()[-1]
    said = run("supervise -- --train absent.csv --output absent", code=2)
    assert said.count("Supervisor: starting") == 1 and "'absent.csv'" in said
    freezing = {**WATCHED, "FAULT_STOP_AT": "1"}
    said = run(
        f"supervise -- {ENDLESS} --checkpoint-every 5 --silence-timeout 2s --output frozen", code=1, env=freezing
    )
    assert said.count("Supervisor: starting") == 3 and "localhost fell silent" in said.splitlines()[-1]
    assert "Finished after 3 updates" in run("supervise -- --max-steps 3")
    Path("hosts").write_text("node1 slots=many\n")
    refused("supervise --hosts hosts --", "line 1", "slots=4")
    refused("supervise --max-steps 3", "usage: train supervise")


REPLAYING_LAUNCHER = """#!/bin/bash
[[ ${!#} == hostname ]] && exec echo here
IFS='|' read -r id generation _ <<<"$LOCKSTEP_SUPERVISION"
for update in $(sed -n "$((generation + 1))p" heartbeats); do echo "$id|0|here|$update|0|-1|0|"; done
exit 9
"""


@pytest.mark.parametrize(
    ("updates_heard", "starts"),
    [
        pytest.param(["0", "0", "0 7"], 3, id="a late heartbeat"),
        pytest.param(["0", "0 2 9", "0 8"], 3, id="within two heartbeats"),
        pytest.param(["0 2 4", "0 4 6 8 10", "0 10 12 14 16", "0 17", "0 18"], 5, id="progress"),
    ],
)
def test_the_chance_timing_of_heartbeats_is_not_taken_for_progress(updates_heard, starts):
    Path("heartbeats").write_text("\n".join(updates_heard))
    Path("mpirun").write_text(REPLAYING_LAUNCHER)
    Path("mpirun").chmod(0o755)
    said = run("supervise -- --output out", code=9, env={"PATH": f"{Path.cwd()}:{os.environ['PATH']}"})
    assert said.count("Supervisor: starting") == starts


def test_a_start_of_mpi_that_never_ends_is_given_up():
    flags = "--silence-timeout 1s --output out : -np 1 sleep 100"
    supervision = {"LOCKSTEP_SUPERVISION": "one|0|2|0|0"}
    said = run(f"--oversubscribe -np 1 {TRAIN} {flags}", code=1, env=supervision, program="mpirun", timeout=60)
    assert "one|0|" in said and "|1|0|MPI did not start within 12 s" in said


def test_a_rank_0_that_comes_back_at_any_step_of_a_save_changes_nothing():
    flags = f"{RUN} --keep 1 --checkpoint-every 5"
    run(f"{flags} --max-steps 5 --output early")
    run(f"{flags} --max-steps 20 --output whole")
    shutil.copytree("early", "watched")
    run(f"{flags} --max-steps 10 --output watched", env=WATCHED)
    kinds = [line.split()[0] for line in Path("operations").read_text().splitlines()]
    steps = [index for index, kind in enumerate(kinds) if kind != "write" or kinds[index - 1] != "write"]
    assert len(steps) >= 8
    for step in steps:
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("early", "out")
        old = {**WATCHED, "FAULT_STOP_AT": str(step + 1), "LOCKSTEP_SUPERVISION": "one|0|1|0|0"}
        with Job(f"{flags} --max-steps 10 --output out", env=old) as job:
            wait_until(lambda job=job: is_frozen(job.process.pid))
            run(f"{flags} --max-steps 20 --output out", env={"LOCKSTEP_SUPERVISION": "one|1|1|0|0"})
            before = snapshot("out")
            job.process.send_signal(signal.SIGCONT)
            job.wait()
        assert snapshot("out") == before
        assert_same_run("out", "whole")
        assert "DAMAGED" not in run("inspect out")


def test_auto_saves_by_the_clock_and_a_silent_rank_is_known_in_seconds():
    with Job(f"{RUN} {ENDLESS} --checkpoint-every auto --keep all --silence-timeout 2s --output out", 2) as job:
        wait_until(lambda: len(published_steps("out")) >= 2)
        job.signal(1, signal.SIGSTOP)
        assert job.wait() != 0
    assert "rank 1 on" in job.output and "does not answer" in job.output and "--silence-timeout" in job.output
