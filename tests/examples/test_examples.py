import re

import pytest
from launch import BUILD, assert_close, records, run, summary, weights

EXAMPLES = BUILD / "examples"


def test_the_own_loop_learns_and_resumes():
    first = run("out", 2, program=EXAMPLES / "own_loop")
    accuracy = re.search(r"accuracy (\S+)", first)
    assert float(accuracy[1]) > 0.95
    again = run("out", 3, program=EXAMPLES / "own_loop")
    assert "epoch" not in again and accuracy[0] in again


def test_the_task_logs_its_parts_and_its_callback():
    run("out", 2, program=EXAMPLES / "task_with_hooks")
    for seed in ("out/seed-1", "out/seed-2"):
        first, *_, last = records(seed, "valid")
        assert first["step"] == 0 and last["loss"] < 0.7 * first["loss"]
        assert last["loss"] == pytest.approx(last["reconstruction"] + last["kl"])
        assert all("smoothed_loss" in line for line in records(seed, "train"))


def test_the_gan_is_the_same_on_one_and_two_ranks():
    for ranks in (1, 2):
        run(f"{ranks} 20 fp64", ranks, program=EXAMPLES / "wasserstein_gan")
    run("start 0 fp64", program=EXAMPLES / "wasserstein_gan")
    assert_close(weights("2"), weights("1"))
    for name in ("critic.0.weight", "generator.0.weight"):
        assert abs(weights("2")[name] - weights("start")[name]).max() > 1e-3
    assert {"critic/penalty", "generator/loss"} <= records("2")[-1].keys()


def test_domain_adaptation_classifies_the_target():
    run("out", 2, program=EXAMPLES / "domain_adaptation")
    assert summary("out")["test"]["accuracy"] > 0.9


def test_three_optimizers_fit_bare_tensors():
    fitted = re.search(r"height (\S+) rate (\S+) floor (\S+)", run("", 2, program=EXAMPLES / "bare_tensors"))
    assert [float(value) for value in fitted.groups()] == pytest.approx([3, 0.5, 2], abs=0.01)


def test_the_classifier_reports_its_own_metric():
    run("", 2, program=EXAMPLES / "classifier")
    test = summary("runs/mine")["test"]
    assert test["accuracy"] > 0.85 and 0 < test["doubt"] < 0.5
