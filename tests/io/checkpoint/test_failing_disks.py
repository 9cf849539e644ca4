"""A full, read-only or flaky disk loses nothing, and gets the right exit code."""

from pathlib import Path

import pytest
from jobs import published_steps
from launch import BUILD, can_make_namespaces, run, summary

FLAGS = "--model-option hidden=8 --output out"


def faults(**settings):
    return {"LD_PRELOAD": str(BUILD / "tests/libfile_faults.so"), **settings}


def after_mounting(script):
    if not can_make_namespaces():
        pytest.skip("mounting needs root")
    return ["unshare", "--mount", "sh", "-c", f'{script}; exec "$@"', "sh"]


@pytest.mark.parametrize("name", ["last.safetensors", "manifest.json", "summary.json"])
def test_a_failed_close_is_a_failed_save(name):
    assert "quota" in run(f"{FLAGS} --epochs 1", code=1, env=faults(FAULT_CLOSE=name))
    assert not list(Path("out").rglob(name))


def test_a_disk_that_is_still_full_asks_for_room():
    full = after_mounting("mkdir out; mount -t tmpfs -o size=64k tmpfs out; cat /dev/zero >out/filler 2>/dev/null")
    assert "Make room" in run(FLAGS, code=1, prefix=full)


def test_a_checkpoint_past_the_limit_on_file_sizes_is_a_failed_save():
    output = run(
        "--model-option hidden=1200,1200 --max-steps 1 --output out", code=1, prefix=["prlimit", "--fsize=9000000"]
    )
    assert "saving the checkpoint" in output and "too large" in output


def test_a_finished_run_on_a_read_only_disk_prints_its_result():
    run(f"{FLAGS} --epochs 1")
    read_only = after_mounting("mount --bind out out; mount -o remount,ro,bind out")
    assert "Test: loss" in run(f"{FLAGS} --epochs 1", prefix=read_only)


def test_one_failed_read_of_the_claim_is_tried_again():
    run(f"{FLAGS} --epochs 200 --checkpoint-every 50epochs", env=faults(FAULT_READ=".claim"))
    assert summary("out")["status"] == "finished" and not Path("out/checkpoints/.claim").exists()


def test_a_removal_that_fails_for_a_while_does_not_end_the_run():
    assert run(f"{FLAGS} --epochs 9", env=faults(FAULT_BUSY="3")).count("cannot remove") == 1
    assert published_steps("out") == [360, 405] and len(list(Path("out/checkpoints").iterdir())) == 2
