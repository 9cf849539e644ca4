import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from jobs import Job, published_steps
from launch import assert_same_run, refused, run, summary

FLAGS = "--model-option hidden=8 --model-option dropout=0.1 --log-every 100"


@pytest.mark.parametrize(("number", "rank"), [(signal.SIGUSR1, None), (signal.SIGTERM, 1), (signal.SIGINT, 0)])
def test_a_signal_saves_and_the_printed_command_goes_on(number, rank):
    with Job(f"{FLAGS} --max-steps 99999999 --checkpoint-every never --group '*.bias:lr=0.01'", 2) as job:
        job.wait_for("step 100/")
        job.process.send_signal(number) if rank is None else job.signal(rank, number)
        assert job.wait() == 75
    (folder,) = Path("runs").iterdir()
    assert summary(folder)["status"] == "interrupted"
    (step,) = published_steps(folder)
    assert step == summary(folder)["steps"] and "error" not in job.output

    printed = re.search(r"To go on, run\s+(mpirun .*)", job.output)[1].replace("99999999", str(step + 20))
    subprocess.run(printed, shell=True, check=True, capture_output=True)
    assert summary(folder)["resumed_from_step"] == step
    run(f"{FLAGS} --max-steps {step + 20} --group '*.bias:lr=0.01' --output whole", 2)
    assert_same_run(folder, "whole")


def test_a_time_limit_saves_and_leaves_and_so_does_saving_by_the_clock():
    run(f"{FLAGS} --max-steps 99999999 --time-limit 5s --checkpoint-every 0.2s --keep all --output out", 2, code=75)
    assert len(published_steps("out")) > 1
    assert published_steps("out")[-1] == summary("out")["steps"]


def test_the_doctor_checks_every_rank_and_leaves_nothing():
    output = run("doctor --output new/run --lr 0.1", 3)
    for rank in range(3):
        assert re.search(
            rf"rank {rank} on {socket.gethostname()}: device cpu, CPUs [\d,-]+, .*LibTorch \d.*HDF5 \d", output
        )
    assert re.search(r"shared-memory: correct, .* bus bandwidth [\d.]+ GB/s", output)
    assert not list(Path().iterdir())
    refused("doctor --output /proc/run", "cannot write to '/proc'", ranks=2)
