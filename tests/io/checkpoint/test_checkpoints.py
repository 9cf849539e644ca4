import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from jobs import Job, is_frozen, published_steps, wait_until
from launch import (
    BUILD,
    DIGITS,
    ROOT,
    TRAIN,
    assert_close,
    assert_same_run,
    can_make_namespaces,
    refused,
    run,
    snapshot,
    summary,
    weights,
)
from safetensors.numpy import load_file
from samples import learnt

SMALL = "--model-option hidden=8 --model-option dropout=0.1 --global-batch 64 --batch-size 16 --checkpoint-every 5"
FAULTS = {"LD_PRELOAD": str(BUILD / "tests/libfile_faults.so"), "FAULT_LOG": "operations"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The same run after 10 updates and after 15."""
    folder = tmp_path_factory.mktemp("runs")
    for steps in (10, 15):
        run(f"{SMALL} --max-steps {steps} --output {folder / str(steps)}", 2)
    return folder


def test_a_moved_run_resumes_and_finds_its_best():
    flags = f"{SMALL} --valid-fraction 0.1 --eval-every 5 --min-improvement 99 --keep 1"
    run(f"{flags} --max-steps 10 --output here")
    best = weights("here", "best")
    Path("here").rename("there")
    Path("there/best.safetensors").unlink()
    run(f"{flags} --max-steps 20 --output there/")
    assert (summary("there")["resumed_from_step"], summary("there")["best"]["step"]) == (10, 5)
    assert_close(weights("there", "best"), best, 0)
    assert published_steps("there") == [5, 20]


def test_another_model_or_other_data_is_refused_by_name():
    lines = DIGITS.read_text().splitlines(keepends=True)
    Path("a.csv").write_text("".join(lines[:200]))
    Path("shorter.csv").write_text("".join(lines[:199]))
    Path("changed.csv").write_text("".join([*lines[:199], lines[300]]))
    Path("a.yaml").write_text("train: a.csv")
    flags = f"{SMALL} --config a.yaml --output out --epochs 2"
    run(f"{flags} --epochs 1")
    before = snapshot("out")
    refused(f"{flags} --model-option hidden=9", "--model-option hidden was 8 and is now 9", ranks=2)
    refused(f"{flags} --train shorter.csv", "samples was 199 and is now 198")
    refused(f"{flags} --train changed.csv", "content of the training data", ranks=2)
    refused(f"{flags} --global-batch 32", "--global-batch was 64")
    refused(f"{flags} --optimizer sgd", "--optimizer was adamw")
    refused(f"{flags} --epochs 0", "more than the 0 asked for")
    refused(f"{flags} --epochs 1 --lr 0.5", "no update is left", "--lr was 0.001 and is now 0.5")
    assert snapshot("out") == before
    assert "--lr was 0.001 and is 0.5 from here on" in run(f"{flags} --lr 0.5")
    assert summary("out")["steps"] == 8


def test_a_resume_keeps_the_scaling_of_the_initial_weights(runs):
    Path("a.csv").write_text("".join(DIGITS.read_text().splitlines(keepends=True)[:200]))
    flags = f"{SMALL} --train a.csv --output out"
    run(f"{flags} --max-steps 1 --init-from {runs / '10/last.safetensors'}")
    run(f"{flags} --max-steps 2")
    assert learnt("out") == learnt(runs / "10")


def test_a_finished_run_only_prints_its_result(runs):
    shutil.copytree(runs / "15", "out")
    before = snapshot("out")
    output = run(f"{SMALL} --max-steps 15 --threads 1 --output out", 3)
    assert "already ended" in output and f"accuracy {summary('out')['test']['accuracy']:.4g}" in output
    assert snapshot("out") == before


def test_only_rank_zero_needs_to_see_the_folder(runs):
    shutil.copytree(runs / "10", "first/out")
    Path("second").mkdir()
    flags = f"{TRAIN} {SMALL} --max-steps 15 --output out"
    run(f"--oversubscribe -np 1 -wdir first {flags} : -np 1 -wdir second {flags}", program="mpirun")
    assert_same_run("first/out", runs / "15")
    assert not list(Path("second").iterdir())


def test_a_kill_at_each_phase_of_a_save_loses_nothing(runs):
    flags = f"{SMALL} --max-steps 15 --keep 1"
    shutil.copytree(runs / "10", "watched")
    run(f"{flags} --output watched", 2, env=FAULTS)
    operations = re.sub(r"start-\w+", "start", Path("operations").read_text()).splitlines()
    partial = "checkpoints/.start/step-00000015"
    published = operations.index(f"rename {partial}")
    synced = {f"fsync {partial}{name}" for name in ("", "/manifest.json", "/shard-00000.h5")}
    assert synced <= set(operations[:published]) and operations[published + 1] == "fsync checkpoints"
    assert not [line for line in operations[:published] if line.startswith("remove")]

    phases = [i for i, line in enumerate(operations) if i == 0 or line.split()[0] != operations[i - 1].split()[0]]
    assert len(phases) >= 8
    for turn, phase in enumerate([*phases, phases[1] // 2, published + 1]):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree(runs / "10", "out")
        with Job(f"{flags} --output out", 2, env={**FAULTS, "FAULT_STOP_AT": str(phase + 1)}) as job:
            writer = wait_until(lambda: job.pid_of(0))
            wait_until(lambda writer=writer: is_frozen(writer))
            job.signal(turn % 2, signal.SIGKILL)
            assert job.wait() != 0
        newest = published_steps("out")[-1]
        assert newest == 15 or phase <= published
        assert "warning" not in run(f"{flags} --output out", 2)
        assert summary("out")["resumed_from_step"] == newest
        assert_same_run("out", runs / "15")
        assert not list(Path("out/checkpoints").glob(".*"))


def damage(path, how):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.unlink() if how == "missing" else path.write_bytes(content if how == "changed" else content[:100])


@pytest.mark.parametrize("name", ["shard-00000.h5", "manifest.json"])
@pytest.mark.parametrize("how", ["missing", "cut", "changed"])
def test_damage_is_named_and_all_fall_back(runs, name, how):
    shutil.copytree(runs / "10", "out")
    damage(Path("out/checkpoints/step-00000010", name), how)
    refused("inspect out", f"step-00000010/{name}")
    shutil.copytree("out", "hopeless")
    output = run(f"{SMALL} --max-steps 15 --output out", 2)
    assert len(re.findall(f"warning: .*step-00000010/{name}", output)) == 1
    assert summary("out")["resumed_from_step"] == 5
    assert_same_run("out", runs / "15")

    damage(Path("hopeless/checkpoints/step-00000005", name), how)
    before = snapshot("hopeless")
    refused(f"{SMALL} --max-steps 15 --output hopeless", "no checkpoint", "step-00000005", "step-00000010", ranks=2)
    assert snapshot("hopeless") == before


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        ("cat /dev/zero >out/checkpoints/ballast", "No space left"),
        ("mount -o bind,ro out/checkpoints out/checkpoints", "Read-only"),
    ],
)
def test_a_failed_save_ends_every_rank_and_spares_the_older(spoil, reason):
    if not can_make_namespaces():
        pytest.skip("a small file system needs root")
    script = f"""mkdir -p out/checkpoints && mount -t tmpfs -o size=2m tmpfs out/checkpoints || exit 9
        "$@" & job=$!
        until ls -d out/checkpoints/step-* >/dev/null 2>&1; do sleep 0.01; done
        until {spoil} 2>/dev/null || [ -e out/checkpoints/ballast ]; do sleep 0.01; done
        wait $job; status=$?; cp -r out saved; exit $status"""
    flags = f"{SMALL} --checkpoint-every 200 --keep all --log-every 100000"
    output = run(
        f"{flags} --max-steps 9999999 --output out", 3, code=1, prefix=["unshare", "--mount", "sh", "-c", script, "sh"]
    )
    (message,) = re.findall("error: .*", output)
    assert reason in message and "out/checkpoints" in message and "rank 0 on" in message
    newest = published_steps("saved")[-1]
    run(f"{flags} --max-steps {newest + 1} --output saved")
    assert summary("saved")["resumed_from_step"] == newest


def test_failing_locks_do_not_matter(runs):
    lockless = {**FAULTS, "FAULT_NO_LOCKS": "1"}
    for steps in (10, 15):
        run(f"{SMALL} --max-steps {steps} --output out", 2, env=lockless)
    assert_same_run("out", runs / "15")
    # The control: when a user insists on locks, they do fail.
    assert "No locks available" in run(SMALL, code=1, env={**lockless, "HDF5_USE_FILE_LOCKING": "TRUE"})


def test_a_folder_serves_one_living_job():
    flags = f"{SMALL} --checkpoint-every 500 --log-every 500 --output out"
    with Job(f"{flags} --max-steps 9999999") as first:
        wait_until(lambda: published_steps("out"))
        refused(flags, "in use by another job", f"process {first.process.pid}", ranks=2)
        if can_make_namespaces():  # As from another host, where the process cannot be seen.
            refused(flags, "in use by another job", prefix=["unshare", "--pid", "--fork", "--mount-proc"])
        assert first.process.poll() is None
    claim = Path("out/checkpoints/.claim").read_text().splitlines()
    run(f"{flags} --max-steps {published_steps('out')[-1] + 1}")
    Path("out/checkpoints/.claim").write_text("\n".join([*claim[:3], "another machine", *claim[4:]]))
    run(f"{flags} --max-steps {published_steps('out')[-1] + 1}")


def test_inspect_lists_and_exports_and_init_from_takes_a_checkpoint(runs):
    listing = run(f"inspect {runs / '10'}")
    assert "step-00000005: whole" in listing and "optimizer/exp_avg/layers.0.weight  float32 [8, 64]" in listing
    checkpoint = runs / "15/checkpoints/step-00000010"
    run(f"inspect {checkpoint} --export exported.safetensors")
    assert_close(load_file("exported.safetensors"), weights(runs / "10"), 0)
    refused(f"inspect {checkpoint} --export exported.safetensors", "exists already")
    assert "layers.1.bias" in run("inspect exported.safetensors")
    run(f"{SMALL} --init-from {checkpoint} --max-steps 0 --output out", 2)
    assert_close(weights("out"), weights(runs / "10"), 0)


def test_a_newer_format_is_refused_and_not_passed_over(runs):
    shutil.copytree(runs / "10", "out")
    path = Path("out/checkpoints/step-00000010/manifest.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 2}))
    refused(f"{SMALL} --max-steps 15 --output out", "format version 2", "newer Lockstep")
    whole = (runs / "10" / path.relative_to("out")).read_text()
    path.write_text(whole.replace('"format_version": 1', '"format_version": 3'))
    assert "format version 3" in run(f"{SMALL} --max-steps 15 --output out")
    assert summary("out")["resumed_from_step"] == 5


def test_the_committed_checkpoint_of_format_1_resumes():
    fixture = ROOT / "tests/io/checkpoint/format-1"
    run(f"--config {fixture}/run.yaml --resume {fixture}/step-00000006 --max-steps 12 --output out", 2)
    assert summary("out")["resumed_from_step"] == 6
    assert_close(weights("out"), load_file(fixture / "last-at-12.safetensors"))
    assert_close(weights("out", "ema"), load_file(fixture / "ema-at-12.safetensors"))


def test_the_manuals_script_reads_and_verifies_a_checkpoint(runs):
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/checkpoint-format.md").read_text(), re.S)
    names = {}
    exec(script, names)
    folder = runs / "10/checkpoints/step-00000010"
    assert_close(names["read_weights"](folder), weights(runs / "10"), 0)
    assert names["is_whole"](folder)
    shutil.copytree(folder, "copy")
    damage(Path("copy/shard-00000.h5"), "changed")
    assert not names["is_whole"](Path("copy"))
