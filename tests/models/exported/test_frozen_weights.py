"""LoRA's frozen weights keep their type, are written once, and change no result."""

import json
import shutil
import signal
from pathlib import Path

import peft
import pytest
import torch
import transformers
from jobs import Job, published_steps, wait_until
from launch import BUILD, assert_close, assert_same_run, records, refused, run, summary, weights
from safetensors.torch import save_file
from tiny_hub import rows_for, save_model, write_rows
from torch import nn

import lockstep

STAND_IN = BUILD / "tests/gpu/on-stand-in"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    save_model("llama", folder / "base", torch.bfloat16, dropout=0.1, hidden_size=512, intermediate_size=1024)
    rows = write_rows(folder / "a.jsonl", rows_for("chat", 20))
    lockstep.prepare(folder / "base", task="chat", train=rows, lora=1, output=folder / "job")
    return folder


def flags(job):
    return f"--config {job}/job/config.yaml --global-batch 6 --batch-size 2 --schedule constant --warmup 0"


def manifest(checkpoint):
    return json.loads(Path(checkpoint, "manifest.json").read_text())


def as_exported(job):
    base = transformers.AutoModelForCausalLM.from_pretrained(job / "base")
    return peft.get_peft_model(base, peft.PeftConfig.from_pretrained(job / "job/pretrained"))


def test_later_checkpoints_share_the_frozen_weights_and_are_whole_by_themselves(job):
    run(f"{flags(job)} --epochs 2 --keep all --output out", 2)
    run(f"{flags(job)} --epochs 3 --output out", 3)
    first, *later = sorted(Path("out/checkpoints").glob("step-*"))
    model_bytes = (job / "base/model.safetensors").stat().st_size
    assert len(later) == 2 and model_bytes < (first / "shard-00000.h5").stat().st_size < 1.2 * model_bytes
    for checkpoint in later:
        assert (checkpoint / "shard-00000.h5").samefile(first / "shard-00000.h5")
        assert sum(file.stat().st_size for file in checkpoint.iterdir() if file.stat().st_nlink == 1) < model_bytes / 20
    tensors = manifest(later[-1])["tensors"]
    assert tensors["model/base_model.model.model.layers.0.mlp.up_proj.weight"]["dtype"] == "bfloat16"
    assert all("lora_" in name for name in tensors if name.startswith(("optimizer/", "best/")))
    assert all("lora_" in name for kind in ("best", "last") for name in weights("out", kind))

    shutil.copytree(later[-1], "alone")
    expected = lockstep.restore(as_exported(job), "out").state_dict()
    shutil.rmtree("out")
    run("inspect alone --part best --export best.safetensors")
    for source in (lockstep.load("alone", "best"), lockstep.load("best.safetensors")):
        torch.testing.assert_close(source, expected, rtol=0, atol=0, check_dtype=False)


def test_a_damaged_shard_is_not_handed_on(job):
    run(f"{flags(job)} --max-steps 2 --output out")
    shutil.copytree("out/checkpoints/step-00000002", "out/copy")
    with open("out/checkpoints/step-00000002/shard-00000.h5", "r+b") as shard:
        shard.seek(-100, 2)
        shard.write(b"damage")
    run(f"{flags(job)} --max-steps 4 --resume out/copy --output out")
    run("inspect out/checkpoints/step-00000004")


def test_the_bits_are_the_same_on_any_rank_count_and_after_a_kill(job, cluster):
    same = f"{flags(job)} --reproducible --epochs 8"
    run(f"{same} --output one")
    with Job(f"{same} --output killed", 2) as running:
        wait_until(lambda: published_steps("killed"))
        running.signal(1, signal.SIGKILL)
        assert running.wait() != 0
    assert "resuming after update" in run(f"{same} --output killed", 3, prefix=cluster)
    assert_same_run("killed", "one")


def test_passes_precisions_and_averages_agree(job):
    short = f"{flags(job)} --max-steps 3 --optimizer sgd --lr 0.1 --ema-decay 0.5 --ema-after 1 --ema-every 1"
    run(f"{short} --precision fp64 --passes none --output exact")
    for index, (more, tolerance) in enumerate(
        [
            ("--passes none", 1e-5),
            ("--activation-checkpointing", 1e-5),
            ("--precision bf16", 2e-2),
            ("--precision fp16 --loss-scale 16", 2e-3),
        ]
    ):
        run(f"{short} {more} --output {index}", 2)
        assert_close(weights(str(index), "ema"), weights("exact", "ema"), tolerance)
        assert records(str(index))[-1]["loss"] == pytest.approx(records("exact")[-1]["loss"], rel=tolerance)


@pytest.mark.skipif(not STAND_IN.exists(), reason="this build has no stand-in for a GPU")
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_it_runs_and_resumes_on_the_stand_in(job, precision):
    for steps in (2, 4):
        run(
            f"{flags(job)} --device cuda --precision {precision} --max-steps {steps} --output out", 2, prefix=[STAND_IN]
        )
    assert summary("out")["resumed_from_step"] == 2


def test_an_adapter_loads_only_on_its_own_base(job):
    run(f"{flags(job)} --max-steps 2 --output out")
    lockstep.save("out", output="adapter")
    for index, source in enumerate(["out/last.safetensors", "adapter"]):
        run(f"{flags(job)} --max-steps 0 --init-from {source} --output {index}", 2)
        assert_close(weights(str(index)), weights("out"), 0)
    settings = Path("adapter/adapter_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"lora_alpha": 32}))
    refused(f"{flags(job)} --init-from adapter", "lora_alpha = 32, and the job has 2", ranks=2)
    run(f"predict out {job}/job/train.h5 --output p.csv", 2)

    other = as_exported(job)
    other.base_model.model.model.norm.weight.data += 1
    with pytest.raises(ValueError, match="other frozen weights"):
        lockstep.restore(other, "out")
    save_file({"base_model.model.model.norm.weight": torch.zeros(512)}, "norm.safetensors")
    assert "has them too" in run(
        f"{flags(job)} --max-steps 0 --init-from norm.safetensors --init-partial --output changed", 2
    )
    with pytest.raises(lockstep.InputError, match="not the base model's.*--merge"):
        lockstep.save("changed", output="wrong")
    refused("--save-weights trained", "no frozen weights")


def test_a_large_frozen_matrix_is_widened_in_blocks_and_other_readers_get_fp32():
    class Wide(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.large, self.last = nn.Linear(4, 1100), nn.Linear(1100, 4000), nn.Linear(4000, 3)

        def forward(self, x):
            return self.last(self.large(self.first(x)).tanh()) * self.last.weight.norm()

    model, x, y = Wide().bfloat16().requires_grad_(False), torch.randn(8, 4), torch.arange(8) % 3
    model.first.float().requires_grad_()
    lockstep.export(model, x, "m.pt2")
    assert model.large.weight.dtype == torch.bfloat16 and Path("m.pt2").stat().st_size < 2.1 * 1100 * 4000
    lockstep.write_data("a.h5", {"x": x, "y": y})
    run("--model m.pt2 --train a.h5 --max-steps 1 --optimizer sgd --lr 1 --clip 0 --output out", 2)
    found = lockstep.load("out")
    assert (found["large.weight"].dtype, found["last.weight"].dtype) == (torch.bfloat16, torch.float32)
    nn.functional.cross_entropy(model.float()(x), y).backward()
    torch.testing.assert_close(found["first.weight"], model.first.weight - model.first.weight.grad)

    run("--model m.pt2 --train a.h5 --max-steps 1 --save-weights trained --output small")
    model.large.bias.data += 1
    lockstep.export(model, x, "other.pt2")
    refused("--model other.pt2 --train a.h5 --init-from small/last.safetensors", "other frozen weights")
