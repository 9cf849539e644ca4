"""Wiring, plain archives and refusals."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
import zoo
from launch import DIGITS, assert_close, assert_same_run, records, refused, run, summary, weights
from samples import read_hdf5
from torch import nn
from torch.export import Dim
from torch.nn import functional

import lockstep

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X, Y = torch.randn(12, 6, generator=torch.Generator().manual_seed(0)), torch.arange(12) % 3
MODEL = "--model m.pt2 --unchecked-model"
SGD = f"{MODEL} --train a.h5 --no-shuffle --optimizer sgd --clip 0 --lr 1 --max-steps 1 --output out"


@pytest.fixture(autouse=True)
def data(in_scratch_folder):
    torch.manual_seed(0)
    lockstep.write_data("a.h5", {"x": X, "y": Y})


def save_plainly(model, *example, sizes=Dim.DYNAMIC, decompose=False):
    example = example or (X[:4].clone(),)
    program = torch.export.export(model, example, dynamic_shapes=[{0: sizes} for _ in example])
    torch.export.save(program.run_decompositions() if decompose else program, "m.pt2")
    return model


def rewrite(ending, change):
    with zipfile.ZipFile("m.pt2") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("m.pt2", "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, change(content) if name.endswith(ending) else content)


def assert_same_step(model, loss):
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    assert_close(weights("out"), {name: values.numpy() for name, values in model.state_dict().items()}, 1e-5)


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(6, 3), function

    def forward(self, x):
        return self.function(self.layer(x))


def test_a_plain_archive_learns_the_digits_and_is_evaluated_in_evaluation_mode():
    model = zoo.Cnn(0.1)
    model.head[1] = nn.Linear(64, 10)
    save_plainly(model, torch.randn(4, 1, 8, 8))
    # The last update leaves a rank idle, with an empty batch.
    run(f"{MODEL} --epochs 5 --lr 0.01 --batch-size 44 --global-batch 88 --sync-batch-norm --output out", 2)
    assert summary("out")["test"]["accuracy"] > 0.9
    model.load_state_dict(lockstep.load("out"))
    images = torch.tensor(np.loadtxt(DIGITS, "f4", delimiter=",", skiprows=1))
    expected = model.eval()(images[4::5, :64].reshape(-1, 1, 8, 8)).detach()
    np.testing.assert_allclose(read_hdf5("out/predictions-test.h5")["predictions"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "phrase"),
    [
        (lambda: Calls(lambda h: functional.dropout(h, 0.5, training=True)), "aten.dropout"),
        (lambda: nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3))), "it changes"),
        (
            lambda: nn.Sequential(
                nn.Unflatten(1, (1, 6)), nn.InstanceNorm1d(1, track_running_stats=True), nn.Flatten(), nn.Linear(6, 3)
            ),
            "it changes",
        ),
    ],
)
def test_one_graph_trains_but_is_not_evaluated_where_that_would_be_wrong(model, phrase):
    model = save_plainly(model())
    refused(f"{SGD} --test a.h5", phrase, "lockstep.export")
    run(SGD)
    lockstep.export(model, X, "m.pt2")
    run(f"{SGD} --test a.h5 --output both")


def test_a_graph_from_evaluation_mode_does_not_train():
    save_plainly(zoo.mlp(0.1).eval())
    refused(SGD, "evaluation mode", "model.train()")
    run(f"{SGD} --max-steps 0 --test a.h5")


class Unusual(nn.Module):
    def __init__(self, stops_gradient=True):
        super().__init__()
        self.stops_gradient = stops_gradient
        self.first, self.second, self.frozen = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3).requires_grad_(False)
        self.second.weight = self.first.weight
        self.constant = torch.arange(6.0)
        self.register_buffer("passing", torch.full((6,), 0.5), persistent=False)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, y):
        self.calls += 1
        h = (
            self.first(x.mul_(2)) * self.passing
            + self.constant / x.shape[0] ** 0.5
            + (x.shape[0] // 5 - x.shape[0] % 5)
        )
        with torch.set_grad_enabled(not self.stops_gradient):
            peak = h.abs().max(1, keepdim=True).values
        with torch.autocast("cpu", enabled=False):
            h = self.second((h / peak).float())
        h = torch.cond(self.calls > 0, lambda a: a.sin(), lambda a: a.cos(), (h,))
        scores = self.frozen(torch.cat(h.split(4, 1)[::-1], 1)[:, [5, 4, 3, 2, 1, 0]])
        scores = scores.masked_fill(scores > 99, torch.finfo(torch.float32).min)
        return functional.cross_entropy(scores, y), scores, peak.mean()


@pytest.mark.parametrize("decompose", [False, True])
def test_ties_buffers_constants_wrappers_and_cond(decompose):
    # Decomposing loses no_grad.
    model = save_plainly(Unusual(not decompose), X[:4].clone(), Y[:4].clone(), decompose=decompose)
    run(SGD)
    loss, _, peak = model(X.clone(), Y)
    assert_same_step(model, loss)
    assert records("out")[0]["output_2"] == pytest.approx(peak.item())
    run(f"{SGD} --precision bf16 --output half")
    assert 1e-5 < abs(records("half")[0]["loss"] - loss.item()) < 0.05
    listed = run("inspect m.pt2")
    for fact in (
        "input x: float32 [any, 6]",
        "output output_1: float32 [any, 3]",
        "tied: first.weight = second.weight",
    ):
        assert fact in listed


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.layer = nn.Embedding(5, 6), nn.Linear(6, 1)

    def forward(self, features, user):
        return self.layer(features + self.users(user)).squeeze(1)


def test_fields_reach_inputs_by_name_and_the_task_gives_the_loss():
    model, users = TwoInputs(), torch.arange(12) % 5
    lockstep.export(model, (X[:2], users[:2]), "m.pt2")
    refused(SGD, "lacks the model's input 'features'")
    lockstep.write_data("a.h5", {"features": X, "y": Y})
    refused(f"{SGD} --task regress", "lacks the model's input 'user'")
    lockstep.write_data("a.h5", {"user": users, "y": Y % 2, "features": X})
    run(f"{SGD} --output binary")
    expected = functional.binary_cross_entropy_with_logits(model(X, users), Y % 2 * 1.0)
    assert records("binary")[0]["loss"] == pytest.approx(expected.item())
    run(f"{SGD} --task regress")
    assert_same_step(model, functional.mse_loss(model(X, users), Y % 2 * 1.0))
    run("predict out a.h5 --output p.csv", 2)
    np.testing.assert_allclose(pandas.read_csv("p.csv").y, model(X, users).detach(), atol=1e-4)


class NextToken(nn.Module):
    """It wants its targets shifted already, unlike the models of Transformers."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 9)

    def forward(self, ids, labels):
        scores = self.table(ids)
        return scores, functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


def test_labels_are_shifted_for_a_model_that_does_not_shift_them():
    model, rows = NextToken(), [[1, 2, 3, 4, 5], [6, 7], [8, 1, 3]]
    lockstep.export(model, (torch.ones(2, 3).long(),) * 2, "m.pt2")
    lockstep.write_data("a.h5", {"ids": rows})
    run(f"{SGD} --task language-model --batch-size 1 --global-batch 3", 2)
    pairs = torch.tensor([pair for row in rows for pair in zip(row, row[1:], strict=False)])
    assert_same_step(model, model(pairs[:, :1], pairs[:, 1:])[1])
    lockstep.write_data("a.h5", {"ids": [[1, 2], [3, 9]]})
    refused(f"{SGD} --task language-model", "id 9", "vocabulary of 9")
    Path("a.txt").write_text("some text")
    refused("--model m.pt2 --task language-model --train a.txt", "tokenizer")


def test_averages_freezing_and_resumes_apply():
    model = zoo.mlp(0.3)
    lockstep.export(model, X, "m.pt2")
    flags = "--model m.pt2 --train a.h5 --batch-size 2 --ema-decay 0.9 --ema-after 1 --ema-every 1 --freeze '3.*'"
    run(f"{flags} --max-steps 10 --output whole", 2)
    run(f"{flags} --max-steps 4 --output parts", 2)
    Path("m.pt2").rename("moved.pt2")
    run(f"{flags} --max-steps 10 --output parts --model moved.pt2", 2)
    assert_same_run("parts", "whole")
    assert_close(weights("parts", "ema"), weights("whole", "ema"), 0)
    assert lockstep.load("whole")["3.weight"].equal(model[3].weight) and not lockstep.load("whole")["0.bias"].equal(
        model[0].bias
    )
    lockstep.export(zoo.mlp(0.3), X, "moved.pt2")
    refused(f"{flags} --max-steps 10 --output parts --model moved.pt2", "--model", "digest")


def test_sync_batch_norm_stays_synchronised():
    model = nn.Sequential(nn.SyncBatchNorm(6), nn.Linear(6, 3))
    lockstep.export(model, X, "m.pt2")
    assert "--sync-batch-norm is on" in run(f"{SGD} --batch-size 6", 2)
    assert_same_step(model, functional.cross_entropy(model(X), Y))


def test_sizes_outside_the_exported_range_are_refused_before_training():
    save_plainly(Calls(lambda h: h / len(h)), sizes=Dim.AUTO)
    refused(f"{SGD} --batch-size 3", "micro-batches of 4", "give it 3")
    refused(f"{SGD} --batch-size 4 --test a.h5 --eval-batch-size 5", "evaluation")
    assert not Path("out").exists()
    run(f"{SGD} --batch-size 4")
    save_plainly(zoo.mlp(0))
    run(f"{SGD} --batch-size 1 --output ones")
    lockstep.write_data("a.h5", {"x": X[:, :5], "y": Y})
    refused(SGD, "float32 [any, 6]", "[2, 5]")
    lockstep.export(zoo.ZOO["gpt2"].model(0), {"input_ids": torch.ones(2, 3).long()}, "m.pt2")
    lockstep.write_data("a.h5", {"input_ids": torch.ones(2, 30).long()})
    refused(f"{SGD} --task language-model", "--max-length 16")


def test_one_tensor_as_two_inputs_is_refused():
    ids = torch.ones(2, 3).long()
    save_plainly(NextToken(), ids, ids)
    refused(SGD, "never reads the input")


def test_a_constant_that_changes_is_refused():
    model = Unusual()
    model.register_buffer("calls", torch.zeros(()), persistent=False)
    save_plainly(model, X[:4].clone(), Y[:4].clone())
    refused(SGD, "'calls'", "persistent")


def test_a_custom_operator_is_refused_with_its_line():
    twice = torch.library.custom_op("mine::twice", mutates_args=(), schema="(Tensor x) -> Tensor")(lambda x: 2 * x)
    twice.register_fake(torch.empty_like)
    save_plainly(Calls(twice))
    refused(SGD, "mine.twice", "custom operator", "test_exported.py", "self.function(self.layer(x))")
    assert "unsupported: mine.twice" in run("inspect m.pt2", code=2)


@pytest.mark.parametrize(
    ("entry", "old", "new", "phrase"),
    [
        ("model.json", "aten.gelu", "aten.gelu_of_tomorrow", "missing from this LibTorch"),
        ("model.json", "aten.gelu", "aten.from_file", "outside the model"),
        ("model.json", '"major": 8', '"major": 9', "version 9"),
        ("model.json", '"nodes"', '"knots"', "not a whole exported model"),
        ("weights_config.json", '"use_pickle": false', '"use_pickle": true', "'0.weight' is pickled"),
        ("weights_config.json", '"as_int": 9', '"as_int": 900', "not all there"),
        ("weights_config.json", "weight_0", "../../../../etc/passwd", "lacks"),
    ],
)
def test_a_bad_archive_is_refused(entry, old, new, phrase):
    save_plainly(zoo.mlp(0))
    rewrite(entry, lambda content: content.replace(old.encode(), new.encode(), 1))
    refused(SGD, "m.pt2", phrase)


def test_a_damaged_zip_is_refused_and_nothing_is_unpickled():
    model = save_plainly(zoo.mlp(0))
    whole = Path("m.pt2").read_bytes()
    Path("m.pt2").write_bytes(whole[: len(whole) // 2])
    refused(SGD, "damaged zip", ranks=2)
    Path("m.pt2").write_bytes(whole.replace(model[0].weight.detach().numpy().tobytes()[:8], bytes(8)))
    refused(SGD, "damaged zip", "weight_0")
    Path("m.pt2").write_bytes(whole)
    rewrite("sample_inputs/model.pt", lambda _: b"not even a pickle")
    run(SGD)


def test_no_change_to_a_number_of_the_graph_is_a_crash():
    save_plainly(Unusual(), X[:4].clone(), Y[:4].clone())
    whole, random = Path("m.pt2").read_bytes(), np.random.default_rng(0)

    def damage(content):
        text = json.dumps(json.loads(content))
        spot = random.choice(
            list(
                re.finditer(r'(?<="as_int": )\d+|(?<=_scalar_type": )\d+|\[\{"as_tensor": \{"name": "\w+"\}\}\]', text)
            )
        )
        return text[: spot.start()] + ("[]" if spot[0][0] == "[" else "-7") + text[spot.end() :]

    for attempt in range(12):
        Path("m.pt2").write_bytes(whole)
        rewrite("model.json", damage)
        assert "frame #" not in run(f"{SGD} --output {attempt}", code=(0, 2))


class Squeezes(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.BatchNorm1d(6).eval().requires_grad_(False)
        self.state, self.layer = nn.Linear(2, 6), nn.Linear(6, 1)

    def forward(self, X, y):
        scores = self.layer(self.frozen(X) + self.state(torch.zeros(X.shape[0], 2))).squeeze()
        return functional.mse_loss(scores, y.squeeze()), scores


def test_fractional_labels_frozen_layers_and_squeezed_scores():
    model, values = Squeezes(), X[:, 0] / 3
    lockstep.export(model, (X, values), "m.pt2")
    lockstep.write_data("a.h5", {"x": X, "y": values})
    run(f"{SGD} --precision fp64 --test a.h5 --eval-batch-size 11")
    assert_same_step(model, model(X, values)[0])


@pytest.mark.parametrize("shifts", [False, True])
def test_the_shift_is_found_behind_zero_weights_and_an_ignored_id(shifts):
    class Model(NextToken):
        def forward(self, ids, labels):
            scores, labels = (self.table(ids)[:, :-1], labels[:, 1:]) if shifts else (self.table(ids), labels)
            return {"loss": functional.cross_entropy(scores.flatten(0, 1), labels.flatten(), ignore_index=0)}

    model, ids = Model(), torch.tensor([[1, 2, 3, 4], [8, 7, 5, 1]])
    nn.init.zeros_(model.table.weight)
    lockstep.export(model, (ids, ids), "m.pt2")
    lockstep.write_data("a.h5", {"ids": ids})
    run(f"{SGD} --task language-model")
    assert_same_step(model, (model(ids, ids) if shifts else model(ids[:, :-1], ids[:, 1:]))["loss"])


def test_a_second_sequence_keeps_its_tokens_and_the_loss_counts_samples():
    class Pairs(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(9, 2)

        def forward(self, input_ids, attention_mask, other_ids):
            first = (self.table(input_ids) * attention_mask[..., None]).sum(1)
            return {"loss": (first - self.table(other_ids).sum(1)).square().mean()}

    model = Pairs()
    data = {
        "input_ids": torch.tensor([[1, 2, 0, 0], [3, 4, 5, 6]]),
        "other_ids": torch.tensor([[5, 6, 7, 8], [1, 1, 2, 0]]),
    }
    data["attention_mask"] = data["input_ids"].ne(0).long()
    lockstep.export(model, data, "m.pt2")
    lockstep.write_data("a.h5", data)
    run(f"{SGD} --batch-size 1 --global-batch 2")
    assert_same_step(model, model(**data)["loss"])


def test_rows_are_padded_with_the_models_own_id():
    model = zoo.text_model("SequenceClassification", "gpt2")(0.0)
    model.config.pad_token_id = 1
    ids = torch.tensor([[5, 6, 1, 1], [3, 4, 5, 6]])
    lockstep.export(model, {"input_ids": ids}, "m.pt2")
    lockstep.write_data("a.h5", {"input_ids": [[5, 6], [3, 4, 5, 6]], "y": [0, 2]})
    run(SGD)
    assert_same_step(model, functional.cross_entropy(model(ids).logits, torch.tensor([0, 2])))


@pytest.mark.parametrize(
    "function",
    [
        lambda h, n: h * (0.5 + n),
        lambda h, n: h.roll([n + 1], [1]),
        lambda h, n: functional.gelu(h, approximate=["none", "tanh"][n]),
    ],
    ids=["number", "list", "string"],
)
def test_a_resume_notices_another_constant_in_the_graph(function):
    for variant in (0, 1):
        torch.manual_seed(0)
        save_plainly(Calls(lambda h, variant=variant: function(h, variant)))
        assert ("digest" in run(f"{SGD} --max-steps {1 + variant}", code=2 * variant)) == bool(variant)


def test_an_autocast_for_gpus_leaves_cpu_tensors_alone():
    def squared(h):
        with torch.autocast("cpu", torch.bfloat16):
            return h @ h.T @ h

    model = save_plainly(Calls(squared))
    rewrite("model.json", lambda text: text.replace(b'"as_string": "cpu"', b'"as_string": "cuda"'))
    run(f"{SGD} --batch-size 12")
    model.function = lambda h: h @ h.T @ h
    assert_same_step(model, functional.cross_entropy(model(X), Y))
