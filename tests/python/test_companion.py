import json
import os
import random
import shutil
import struct
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from launch import ROOT, records, run, weights
from samples import TINY_TRANSFORMER, learnt
from torch import nn
from wandb.proto.wandb_internal_pb2 import Record

import lockstep
from lockstep.follow import follow
from lockstep.model_state import ModelState

X = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))


class Model(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.layer, self.step, self.calls = nn.Linear(6, 3), step, 0

    def forward(self, x):
        return self.step(self, self.layer(x))


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return -gradient


def counts(model, h):
    model.calls += 1
    return h * (model.calls > 1000 or 0.5)


def with_weight_hook():
    model = Model(lambda _, h: h)
    model.layer.weight.register_hook(lambda gradient: 2 * gradient)
    return model


def with_module_hook():
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 3))
    model[1].register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] / 2,))
    return model


def behind_zeros():
    model = Model(lambda model, h: Reversed.apply(h) * model.gain)
    model.gain = nn.Parameter(torch.zeros(3))
    return model


TRAPS = {
    "custom backward": (lambda: Model(lambda _, h: Reversed.apply(h)), "another gradient for 'layer.weight'"),
    "hook on a weight": (with_weight_hook, "'layer.weight' has a hook"),
    "hook on a module": (with_module_hook, "'1' has a hook"),
    "custom backward beside a scalar": (lambda: Model(lambda _, h: (Reversed.apply(h), h.norm())), "another gradient"),
    "custom backward behind zeros": (behind_zeros, "another gradient"),
    "branch on batch 1": (lambda: Model(lambda _, h: h if h.shape[0] == 1 else h - h.mean(0)), "batch size 1"),
    "branch on a large batch": (lambda: Model(lambda _, h: h * 2 if h.shape[0] > 40 else h), "batch size 41"),
    "branch on a remainder": (lambda: Model(lambda _, h: h * 2 if h.shape[0] % 7 == 6 else h), "batch size 6"),
    "counter": (lambda: Model(counts), "the attribute 'calls'"),
    "random choice": (lambda: Model(lambda _, h: h if random.random() < 0.999 else -h), "Python's random numbers"),
    "numpy noise": (lambda: Model(lambda _, h: h * np.random.rand()), "NumPy's random numbers"),
    "len": (lambda: Model(lambda _, h: h / len(h)), "any batch size"),
    "branch on a value": (lambda: Model(lambda _, h: h if h.sum() > 0 else -h), "cannot export"),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_a_model_that_would_train_wrongly_is_refused(trap):
    make, reason = TRAPS[trap]
    with pytest.raises(lockstep.ExportError, match=reason):
        lockstep.export(make(), X, "m.pt2")
    assert not os.listdir()


def test_a_float_argument_and_an_unread_input_are_refused():
    class Scaled(nn.Linear):
        def forward(self, x, scale=1.0, unread=None):
            return super().forward(x) * scale

    with pytest.raises(lockstep.ExportError, match="'scale' is a float"):
        lockstep.export(Scaled(6, 3), (X, 0.5), "m.pt2")
    with pytest.raises(lockstep.ExportError, match="never reads its input 'unread'"):
        lockstep.export(Scaled(6, 3), {"x": X, "unread": X}, "m.pt2")


def test_the_model_is_left_as_it_was_and_pytorch_still_loads_the_archive():
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3).eval())
    before, state = {name: values.clone() for name, values in model.state_dict().items()}, torch.get_rng_state()
    lockstep.export(model, X[:1] + X[:2], "m.pt2")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [each.training for each in model] == [True, False] and torch.get_rng_state().equal(state)
    assert all(each.grad is None for each in model.parameters())
    torch.testing.assert_close(torch.export.load("m.pt2").module()(input=X), model(X))


def test_a_buffer_that_is_not_saved_is_left_as_it_was_too():
    model = nn.Linear(300, 300)
    model.register_buffer("calls", torch.zeros(()), persistent=False)
    before = model.weight.detach().clone()
    with open("spill", "w+b") as spill, ModelState(model, spill).preserved():
        model.calls += 1
        model.weight.data[7] += 1
    assert model.calls == 0 and model.weight.equal(before)


def test_a_wrong_gradient_of_a_large_weight_is_seen():
    class Large(nn.Linear):
        def forward(self, x):
            return x @ torch.cat([self.weight[:-1], Reversed.apply(self.weight[-1:])]).T

    with pytest.raises(lockstep.ExportError, match="another gradient for 'weight'"):
        lockstep.export(Large(300, 300, bias=False), torch.randn(2, 300), "m.pt2")


def test_sizes_in_guards_that_always_hold_are_not_tried():
    batches = []

    def guarded(_, h):
        batches.append(h.shape[0])
        return h if (192 * h.shape[0]) % 64 == 0 and min(h.shape[0], 200) != 1 else h + 0

    lockstep.export(Model(guarded), X, "m.pt2")
    assert max(each for each in batches if isinstance(each, int)) == len(X) + 1


def test_tokenised_samples_are_written_as_train_reads_them():
    samples = [
        {"input_ids": [5, 6, 7][: 1 + i % 3], "attention_mask": [1] * (1 + i % 3), "label": "aé"[i % 2]}
        for i in range(6)
    ]
    lockstep.write_data("a.h5", iter(samples))
    run(f"{TINY_TRANSFORMER} --train a.h5 --max-steps 1 --output out")
    assert [learnt("out")[key] for key in ("class_names", "vocabulary_size", "max_length")] == [["a", "é"], 8, 3]
    with pytest.raises(ValueError, match="one row for each sample"):
        lockstep.write_data("a.h5", {"x": X, "y": [0]})
    with pytest.raises(ValueError, match="'y'"):
        lockstep.write_data("a.h5", {"x": X, "y": [0, 1, None, 1]})


def test_weights_go_in_and_come_back():
    state = {f"layers.0.{name}": values for name, values in nn.Linear(64, 10).state_dict().items()}
    torch.save({"epoch": 3, "model": {f"module.{name}": values for name, values in state.items()}}, "a.pt")
    lockstep.convert_weights("a.pt", "a.safetensors")
    run("--model-option hidden=none --init-from a.safetensors --normalize none --max-steps 0 --output start")
    torch.testing.assert_close(lockstep.load("start"), state, rtol=0, atol=0)

    run("--normalize none --epochs 4 --lr 0.3 --valid-fraction 0.1 --shard-size 64KB --keep 1 --output out", 2)
    checkpoint = max(Path("out/checkpoints").iterdir())
    expected = {
        name: {key: torch.tensor(each) for key, each in weights("out", name).items()} for name in ("best", "last")
    }
    for source, which, name in [("out", None, "best"), (checkpoint, None, "last"), (checkpoint, "best", "best")]:
        torch.testing.assert_close(lockstep.load(source, which), expected[name], rtol=0, atol=0)
    Path("out/summary.json").unlink()
    torch.testing.assert_close(lockstep.load("out"), expected["last"], rtol=0, atol=0)
    for shard in checkpoint.glob("*.h5"):
        shard.write_bytes(shard.read_bytes()[:-1] + b"!")
    with pytest.raises(ValueError, match="damaged"):
        lockstep.load(checkpoint)


def test_a_live_run_is_followed_through_a_resume():
    def lines(*steps):
        return "".join(json.dumps({"split": "train", "step": step}) + "\n" for step in steps)

    log = Path("metrics.jsonl")
    log.write_text(lines(1, 2, 3) + '{"split": "tr')
    stream = follow(Path(), 0.01, wait=True)
    assert [next(stream)["step"] for _ in range(3)] == [1, 2, 3]

    def resume():
        Path("anew").write_text(lines(1, 2, 3, 4, 5))
        Path("anew").replace(log)
        Path("done").write_text('{"status": "finished"}')
        Path("done").replace("summary.json")

    Path("summary.json").write_text('{"status": "interrupted"}')
    threading.Timer(0.1, resume).start()
    assert [record["step"] for record in stream] == [4, 5]


def logged_messages(log):
    """The client keeps them as LevelDB does: in pieces with a header of 7 bytes, in blocks of 32 KB."""
    at, message = 7, b""
    while (at := at + (-at % 32768 if -at % 32768 < 7 else 0)) < len(log):
        _, length, kind = struct.unpack_from("<IHB", log, at)
        message, at = message + log[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            yield message
            message = b""


def test_the_installed_command_sends_a_run_to_the_real_client_offline():
    shutil.copytree(ROOT / "python", "source")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", "site", "./source"], check=True)
    assert Path("site/lockstep/py.typed").exists()
    run("--epochs 1 --valid-fraction 0.1 --lr 0.002 --output out")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": os.getcwd(), "PYTHONPATH": "site"}
    subprocess.run(["site/bin/lockstep-wandb", "out"], env={**os.environ, **offline}, check=True)

    sent = []
    for content in logged_messages(next(Path("wandb").glob("offline-*/*.wandb")).read_bytes()):
        if items := Record.FromString(content).history.item:
            sent.append({item.key or item.nested_key[0]: json.loads(item.value_json) for item in items})
    expected = records("out")
    assert [(each["step"], each[f"{line['split']}/loss"]) for each, line in zip(sent, expected, strict=True)] == [
        (line["step"], line["loss"]) for line in expected
    ]
