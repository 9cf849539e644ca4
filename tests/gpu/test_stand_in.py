"""The GPU path on a stand-in that runs no kernel: its host code works, and asks no more of a GPU than it did."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from launch import BUILD, DIGITS, records, refused, run, summary
from samples import TINY_TRANSFORMER, read_hdf5, write_hdf5

import lockstep

STAND_IN = BUILD / "tests/gpu/on-stand-in"
SHORT = "--global-batch 12 --batch-size 2 --valid-fraction 0.1 --test-fraction 0.1 --ema-decay 0.9 --ema-after 1"
SIZES = {"vocab_size": 50, "n_positions": 16, "n_embd": 16, "n_layer": 2, "n_head": 2}

pytestmark = pytest.mark.skipif(not STAND_IN.exists(), reason="this build has no CUDA, or no stand-in for a GPU")


def on_stand_in(arguments, ranks=1, **how):
    return run(f"{arguments} --device cuda", ranks, prefix=[STAND_IN], **how)


def counts_of(arguments, ranks=1):
    on_stand_in(arguments, ranks, env={"STAND_IN_COUNTS": "counts"})
    return json.loads(Path("counts.0.json").read_text())


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each one's flags, and its data."""
    folder = tmp_path_factory.mktemp("models")
    ids, archive, data = torch.randint(50, (60, 12)), folder / "gpt2.pt2", folder / "ids.h5"
    write_hdf5(data, input_ids=ids.numpy())
    example = {"input_ids": ids[:2], "attention_mask": torch.ones_like(ids[:2]), "labels": ids[:2].clone()}
    lockstep.export(transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES)), example, archive)
    return {
        "mlp": ("--model mlp", DIGITS),
        "cnn": ("--model cnn --model-option batch-norm=true --optimizer sgd --momentum 0.9", DIGITS),
        "transformer": (f"{TINY_TRANSFORMER} --task language-model", data),
        "gpt2": (f"--model {archive} --task language-model", data),
    }


@pytest.mark.parametrize(("ranks", "precision"), [(1, "fp32"), (2, "bf16"), (3, "fp16"), (1, "fp64")])
@pytest.mark.parametrize("model", ["mlp", "cnn", "transformer", "gpt2"])
def test_a_run_trains_saves_resumes_evaluates_and_predicts(models, model, ranks, precision):
    own, data = models[model]
    flags = f"{own} --train {data} {SHORT} --precision {precision} --eval-batch-size 64 --output out"
    on_stand_in(f"{flags} --max-steps 2", ranks)
    assert "resuming after update 2" in on_stand_in(f"{flags} --max-steps 4", ranks)
    assert [summary("out")[key] for key in ("device", "steps", "skipped_steps")] == ["cuda", 4, 0]
    assert summary("out")["backend"] == ("nccl" if ranks > 1 else "none") and records("out", "test")
    if precision == "fp32":
        on_stand_in(f"predict out {data} --output p.h5", 2)
        assert len(read_hdf5("p.h5")["predictions"]) == len(read_hdf5("p.h5")["rows"]) >= 60


@pytest.mark.parametrize(
    "flags",
    [
        "--task regress --optimizer rmsprop",
        "--model vae --task autoencode --optimizer adagrad",
        "--model cnn --model-option batch-norm=true --global-batch 16",
        "--wire bf16 --weight-decay 0.1 --bucket-size 64KB --metrics f1_macro,roc_auc,hit@3",
    ],
)
def test_other_tasks_and_options_run(flags):
    on_stand_in(f"{flags} --max-steps 3 --output out", 2)
    assert summary("out")["status"] == "finished" and summary("out")["timing"]["backward_ms"] > 0


@pytest.mark.parametrize(
    ("model", "ranks", "flags"),
    [("gpt2", 3, "--precision bf16 --sharding full"), ("transformer", 4, "--wire bf16 --sharding node")],
)
def test_sharded_weights_train_resume_and_predict(models, model, ranks, flags, request):
    own, data = models[model]
    nodes = request.getfixturevalue("cluster") if "node" in flags else []
    flags = f"{own} --train {data} {SHORT} {flags} --bucket-size 2KB --device cuda --output out"
    run(f"{flags} --max-steps 2", ranks, prefix=[*nodes, STAND_IN])
    assert "resuming after update 2" in run(f"{flags} --max-steps 4", 2, prefix=[STAND_IN])
    assert summary("out")["backend"] == "nccl" and records("out", "test")
    on_stand_in(f"predict out {data} --output p.h5", 2)


def test_a_checkpoint_crosses_the_device_unchanged():
    """Copies are real here and kernels are not, so an update changes nothing."""
    run("--max-steps 3 --global-batch 32 --output out")
    before = lockstep.load("out")
    on_stand_in("--max-steps 4 --output out", 2)
    torch.testing.assert_close(lockstep.load("out/checkpoints/step-00000004"), before, rtol=0, atol=0)


def test_what_a_gpu_cannot_do_is_refused():
    refused("--device cuda --reproducible", "--reproducible is for CPUs", prefix=[STAND_IN])


ONE_RANK = {
    "launches": 20,
    "gemms": 0,
    "h2d": 0,
    "d2h": 2,
    "d2d": 0,
    "host_waits": 1,
    "nccl_calls": 0,
    "nccl_groups": 0,
}
TWO_RANKS = ONE_RANK | {"launches": 22, "nccl_calls": 9, "nccl_groups": 6}


@pytest.mark.parametrize(
    ("ranks", "precision", "budget"),
    [(1, "bf16", ONE_RANK), (1, "fp32", ONE_RANK | {"launches": 17, "d2d": 1}), (2, "bf16", TWO_RANKS)],
)
def test_an_update_of_gpt2_keeps_to_its_budget(ranks, precision, budget):
    output = run(precision, ranks, program=BUILD / "tests/gpu/update_counts", prefix=[STAND_IN])
    assert {name: int(count) for name, count in re.findall(r"^count (\w+) (\S+)", output, re.M)} == budget


def test_train_adds_no_wait_to_an_update():
    short, long = (counts_of(f"--max-steps {steps} --checkpoint-every never --prefetch 0") for steps in (10, 30))
    # With no loading thread, the batch's copy is waited for too.
    assert (long["host_waits"] - short["host_waits"], long["d2h"] - short["d2h"], long["nccl_calls"]) == (40, 40, 0)


def test_a_save_waits_for_no_tensor():
    flags = "--max-steps 9 --model-option hidden=8,8,8"
    once, often = (counts_of(f"{flags} --checkpoint-every {every}") for every in (9, 1))
    assert often["d2h"] > once["d2h"] and often["host_waits"] == once["host_waits"]


def test_validation_sends_the_host_no_more_for_a_larger_vocabulary():
    write_hdf5("ids.h5", input_ids=np.ones((40, 12), int))
    flags = f"{TINY_TRANSFORMER} --task language-model --train ids.h5 --valid ids.h5 --metrics perplexity,accuracy"
    flags += " --max-steps 0 --checkpoint-every never"

    def of_validation(vocabulary, predictions):
        """The weights cross too, so this is what twice the rows add."""
        own = f"{flags} --model-option vocabulary={vocabulary} --predictions {predictions}"
        return counts_of(f"{own} --valid ids.h5")["d2h_bytes"] - counts_of(own)["d2h_bytes"]

    assert 0 < of_validation(100, "never") == of_validation(10000, "never") < 100
    assert of_validation(10000, "always") > 40 * 11 * 10000
