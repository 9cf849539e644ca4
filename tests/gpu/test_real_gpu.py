"""`train` on a real GPU, held to its own results on the CPU. Two ranks share the one GPU."""

import os
import signal

import numpy as np
import pytest
import torch
import transformers
from jobs import Job, published_steps, wait_until
from launch import DIGITS, ROOT, assert_close, records, run, summary, weights
from samples import TINY_TRANSFORMER, read_hdf5, write_hdf5

import lockstep

ON_GPU = {
    "env": {"CUDA_VISIBLE_DEVICES": "0", "OMPI_MCA_hwloc_base_binding_policy": "none"},
    "wrapper": [ROOT / "tests/gpu/sharing-a-gpu"],
}
SHORT = "--max-steps 12 --global-batch 24 --batch-size 6 --valid-fraction 0.1 --threads 1 --ema-decay 0.9 --ema-after 2"
MODELS = {
    "mlp": "--model mlp",
    "cnn": "--model cnn --model-option batch-norm=true --optimizer sgd --momentum 0.9",
    "transformer": f"{TINY_TRANSFORMER} --task language-model --train ids.h5 --optimizer rmsprop --eps 1e-4",
    "exported": "--model gpt2.pt2 --task language-model --train ids.h5 --eps 1e-4",
}

pytestmark = pytest.mark.skipif(
    not os.path.exists("/dev/nvidiactl") and "LOCKSTEP_TEST_REQUIRE_GPU" not in os.environ, reason="there is no GPU"
)


def flags_for(model):
    ids = torch.randint(50, (80, 12), generator=torch.Generator().manual_seed(0))
    write_hdf5("ids.h5", input_ids=ids.numpy())
    if model == "exported":
        no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
        config = transformers.GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=2, n_head=2, **no_dropout)
        example = {"input_ids": ids[:2], "attention_mask": torch.ones(2, 12, dtype=torch.long)}
        lockstep.export(transformers.GPT2LMHeadModel(config), example, "gpt2.pt2")
    return f"{MODELS[model]} {SHORT}"


def on_gpu(arguments, ranks=1):
    return run(f"{arguments} --device cuda", ranks, **ON_GPU)


@pytest.mark.parametrize("model", MODELS)
def test_the_gpu_gives_the_weights_of_the_cpu(model):
    flags = f"{flags_for(model)} --precision fp64"
    for ranks in (1, 2):
        run(f"{flags} --device cpu --output cpu-{ranks}", ranks)
        on_gpu(f"{flags} --output gpu-{ranks}", ranks)
        assert summary(f"gpu-{ranks}")["device"] == "cuda"
        for name in ("last", "ema"):
            assert_close(weights(f"gpu-{ranks}", name), weights(f"cpu-{ranks}", name), 1e-8)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("model", MODELS)
def test_each_precision_gives_the_loss_of_the_cpu(model, precision):
    flags = flags_for(model)
    run(f"{flags} --device cpu --output cpu")
    on_gpu(f"{flags} --precision {precision} --output gpu {'--loss-scale 256' if precision == 'fp16' else ''}")
    expected = pytest.approx(records("cpu", "valid")[-1]["loss"], rel=1e-4 if precision == "fp32" else 1e-2)
    assert records("gpu", "valid")[-1]["loss"] == expected


def test_the_loss_is_not_rounded_to_bf16():
    on_gpu("--max-steps 0 --precision bf16 --output out")
    found = {name: torch.tensor(values) for name, values in read_hdf5("out/predictions-test.h5").items()}
    exact = torch.nn.functional.cross_entropy(found["predictions"].double(), found["labels"])
    assert summary("out")["test"]["loss"] == pytest.approx(exact.item(), rel=1e-6)


def test_a_prediction_repeats_the_test():
    on_gpu(f"--train {DIGITS} --test {DIGITS} --model cnn --model-option channels=64,128 --epochs 2 --output out")
    on_gpu(f"predict out {DIGITS} --output again.h5")
    tested = read_hdf5("out/predictions-test.h5")["predictions"]
    np.testing.assert_allclose(read_hdf5("again.h5")["predictions"], tested, atol=1e-5)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_run_resumes_to_the_same_weights(ranks):
    flags = "--model cnn --model-option dropout=0.2 --epochs 30 --global-batch 64 --threads 1"
    on_gpu(f"{flags} --output unbroken", ranks)
    with Job(f"{flags} --device cuda --output broken", ranks, **ON_GPU) as job:
        wait_until(lambda: published_steps("broken"))
        job.signal(1, signal.SIGKILL) if ranks > 1 else job.process.kill()
        assert job.wait() != 0
    assert "resuming after update" in on_gpu(f"{flags} --output broken", ranks)
    assert_close(weights("broken"), weights("unbroken"), 0)


def test_a_checkpoint_moves_between_the_gpu_and_the_cpu():
    flags = "--precision fp64 --global-batch 32 --batch-size 16"
    run(f"{flags} --max-steps 30 --device cpu --output unbroken")
    on_gpu(f"{flags} --max-steps 10 --output moved", 2)
    run(f"{flags} --max-steps 20 --device cpu --output moved")
    on_gpu(f"{flags} --max-steps 30 --output moved")
    assert_close(weights("moved"), weights("unbroken"), 1e-8)
