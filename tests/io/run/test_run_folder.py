"""A run's folder: whose files are in it, which run it holds, and what is kept."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from jobs import Job, published_steps, wait_until
from launch import DIGITS, assert_close, records, refused, run, snapshot, summary, weights
from samples import learnt, read_hdf5, write_hdf5

import lockstep

SMALL = "--model-option hidden=8"


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "run.log",
        "metrics.jsonl",
        "progress.jsonl",
        "trace.json",
        "last.safetensors",
        "predictions-test.h5",
    ],
)
def test_a_file_that_is_someone_elses_is_never_replaced(name):
    Path(name).write_text("epochs: 1\n")
    before = snapshot(".")
    refused(f"{SMALL} --epochs 1 --output .", name, "--output")
    assert snapshot(".") == before and not Path("checkpoints").exists()


def test_a_checkpoint_with_someones_file_in_it_is_kept():
    run(f"{SMALL} --epochs 1 --output out")
    Path("out/checkpoints/step-00000045/notes.txt").write_text("mine")
    run(f"{SMALL} --epochs 5 --output out")
    assert published_steps("out") == [45, 180, 225]
    run(f"{SMALL} --epochs 1 --resume out/checkpoints/step-00000045 --output out")
    assert Path("out/checkpoints/step-00000045/notes.txt").read_text() == "mine"


def test_settings_that_are_not_given_again_hold():
    run(f"{SMALL} --epochs 3 --keep all --lr 0.02 --output out")
    assert "warning" not in run(f"{SMALL} --epochs 6 --output out")
    assert len(published_steps("out")) == 6 and records("out", "train")[-1]["lr"] == 0.02


def test_other_initial_weights_are_refused_and_the_same_or_none_resume():
    for seed in (1, 2):
        run(f"{SMALL} --max-steps 1 --seed {seed} --output {seed}")
    shutil.copy("1/last.safetensors", "start.safetensors")
    run(f"{SMALL} --max-steps 9 --init-from start.safetensors --output whole")
    run(f"{SMALL} --max-steps 3 --init-from start.safetensors --output out")
    before = snapshot("out")
    shutil.copy("2/last.safetensors", "start.safetensors")
    for source in ("2/last.safetensors", "start.safetensors"):
        refused(f"{SMALL} --max-steps 3 --init-from {source} --output out", "--init-from", source)
    refused(f"{SMALL} --max-steps 3 --seed 1 --init-from start.safetensors --output 1", "--init-from", "no file")
    assert snapshot("out") == before
    run(f"{SMALL} --max-steps 6 --init-from 1/last.safetensors --output out")
    run(f"{SMALL} --max-steps 9 --output out")
    assert_close(weights("out"), weights("whole"), 0)


@pytest.mark.parametrize("scaling", ["", "--normalize none", "--log1p"])
def test_a_partial_start_keeps_the_saved_scaling(scaling):
    x = np.random.default_rng(0).uniform(size=(40, 3))
    write_hdf5("a.h5", x=x, y=np.arange(40) % 2)
    write_hdf5("b.h5", x=x + 5, y=np.arange(40) % 3)
    run(f"{SMALL} --train a.h5 {scaling} --max-steps 1 --output first")
    run(f"{SMALL} --train b.h5 --init-from first --init-partial --max-steps 1 --output second")
    assert [learnt("second").get(key) for key in ("scaling", "log1p")] == [
        learnt("first").get(key) for key in ("scaling", "log1p")
    ]
    assert learnt("second")["outputs"] == 3


def test_a_long_epoch_is_saved_by_the_clock_and_ctrl_c_says_what_is_kept():
    write_hdf5("a.h5", x=np.random.default_rng(0).normal(size=(10**6, 2)), y=np.arange(10**6) % 2)
    flags = f"--train a.h5 {SMALL} --batch-size 1 --log-every 100000 --keep all --output out"
    with Job(flags) as job:
        (kept,) = wait_until(lambda: published_steps("out"))
        job.wait_for(f"Saving update {kept}.")
        wait_until(lambda: len(job.output.split("Saving update")) > 2 and kept not in published_steps("out"))
        job.process.send_signal(signal.SIGINT)
        assert job.wait() == 75
    assert "If the save is cut short, the checkpoint of update" in job.output
    assert published_steps("out") == [summary("out")["steps"]]


@pytest.mark.parametrize("name", ["a.h5", "x.npy"])
def test_a_streamed_file_that_changes_stops_the_run(name):
    x = np.ones((50, 2), "f4") * np.arange(50)[:, None]
    write_hdf5("a.h5", x=x, y=np.arange(50) % 2)
    np.save("x.npy", x)
    with Job(f"--train {name} --task autoencode {SMALL} --in-memory 0 --epochs 1000000 --output out") as job:
        wait_until(lambda: published_steps("out"))
        content = Path(name).read_bytes().replace(x.tobytes(), (-x).tobytes())
        with open(name, "r+b") as file:
            file.write(content)
        assert job.wait() == 1
    assert f"{name}'" in job.output and "changed" in job.output


def test_an_extended_run_that_was_killed_does_not_pass_off_its_old_weights():
    run(f"{SMALL} --epochs 1 --output out")
    with Job(f"{SMALL} --epochs 100000 --output out") as job:
        wait_until(lambda: max(published_steps("out")) > 45)
        os.kill(job.process.pid, signal.SIGKILL)
        job.wait()
    refused(f"predict out {DIGITS} --output p.csv", "unfinished")
    assert not np.array_equal(lockstep.load("out")["layers.0.weight"], weights("out")["layers.0.weight"])


def test_drop_last_resumes_on_more_ranks_with_the_saved_global_batch():
    flags = f"{SMALL} --batch-size 512 --drop-last --precision fp64"
    run(f"{flags} --epochs 2 --output whole")
    run(f"{flags} --epochs 1 --output out")
    run(f"{flags} --epochs 2 --output out", 3)
    assert_close(weights("out"), weights("whole"))
    refused(flags, "--drop-last leaves nothing", ranks=3)


@pytest.mark.parametrize("flags", ["", "--task regress", "--log1p", "--normalize per-sample"])
def test_pytorch_gets_the_scaling_with_the_weights_and_cannot_miss_it(flags):
    x = 100 + np.random.default_rng(0).uniform(size=(40, 3))
    write_hdf5("a.h5", x=x, y=1e4 * x[:, :2] if "regress" in flags else np.arange(40) % 2)
    run(f"--train a.h5 --model-option hidden=none {flags} --max-steps 5 --output out")
    run("predict out a.h5 --output p.h5")
    model = torch.nn.Sequential()
    model.add_module("layers", torch.nn.Sequential(torch.nn.Linear(3, 2)))
    for source in ("out", "out/last.safetensors", "out/checkpoints/step-00000005"):
        with pytest.raises(RuntimeError, match="use_lockstep_restore"):
            model.load_state_dict(lockstep.load(source))
        restored = lockstep.restore(model, source)(torch.tensor(x)).detach()
        np.testing.assert_allclose(restored, read_hdf5("p.h5")["predictions"], rtol=1e-6, atol=1e-5)
