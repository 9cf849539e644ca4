"""An exported model's own loss, labels, padding and outputs are respected."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
import transformers
from launch import assert_close, records, refused, run, summary, weights
from samples import json_lines, read_hdf5
from torch import nn
from torch.nn import functional

import lockstep

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
X = torch.randn(16, 4, generator=torch.Generator().manual_seed(0))
Y = (torch.arange(16) % 8 > 5).long()
SGD = "--model m.pt2 --train a.h5 --no-shuffle --optimizer sgd --clip 0 --lr 1 --max-steps 1 --global-batch 16"


class Linear(nn.Module):
    """Returns what `finish` makes of the scores, the input and the labels."""

    def __init__(self, finish):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.finish = nn.Linear(4, 2), finish

    def forward(self, x, labels=None):
        return self.finish(self.layer(x), x, labels)


@pytest.mark.parametrize(
    ("loss", "labels"),
    [
        (lambda scores, x, y: functional.cross_entropy(scores, y, torch.tensor([1.0, 9.0])), Y),
        (lambda scores, x, y: functional.nll_loss(scores.log_softmax(1), y, ignore_index=-1), Y.where(X[:, 0] > 0, -1)),
        (lambda scores, x, y: functional.cosine_embedding_loss(scores, x[:, :2], y), 2 * Y - 1),
    ],
    ids=["class-weights", "ignore-index", "minus-one-and-one"],
)
def test_an_own_loss_gives_the_whole_batchs_gradient(loss, labels):
    model = Linear(lambda *arguments: {"loss": loss(*arguments)})
    lockstep.export(model, (X, labels), "m.pt2")
    lockstep.write_data("a.h5", {"x": X, "y": labels})
    run(f"{SGD} --batch-size 4 --output accumulated")
    run(f"{SGD} --output spread", 2)
    expected = model(X, labels)["loss"]
    expected.backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    for folder in ("accumulated", "spread"):
        assert records(folder)[0]["loss"] == pytest.approx(expected.item(), rel=1e-5)
        assert_close(weights(folder), {name: values.numpy() for name, values in model.state_dict().items()}, 1e-5)


def test_labels_are_numbered_as_the_model_numbers_them():
    names = ["positive", "negative", "neutral"]
    sizes = {
        "vocab_size": 20,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    config = transformers.BertConfig(**sizes, initializer_range=1.0, id2label=dict(enumerate(names)))
    torch.manual_seed(0)
    model, ids = transformers.BertForSequenceClassification(config).eval(), torch.randint(1, 20, (30, 5))
    own = [names[index] for index in model(ids).logits.argmax(1)]
    lockstep.export(model, {"input_ids": ids[:2]}, "m.pt2")
    Path("a.jsonl").write_text(
        json_lines({"input_ids": row, "label": name} for row, name in zip(ids.tolist(), own, strict=True))
    )
    run("--model m.pt2 --train a.jsonl --test a.jsonl --max-steps 0 --output out")
    assert summary("out")["test"]["accuracy"] == 1
    run("predict out a.jsonl --output p.csv")
    assert pandas.read_csv("p.csv")["label"].tolist() == own
    Path("b.jsonl").write_text(json_lines([{"input_ids": [1, 2], "label": "happy"}] * 2))
    refused("--model m.pt2 --train b.jsonl", "'happy'", "label2id")


class Edges(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)

    def forward(self, edges):
        return self.layer((edges[:, :, None] == torch.arange(4)).float().sum(1))


def test_ragged_rows_are_not_padded_for_a_model_that_cannot_tell():
    lockstep.export(Edges(), torch.ones(2, 4, dtype=torch.long), "m.pt2", dynamic_length=True)
    Path("a.jsonl").write_text(json_lines([{"edges": [0, 1], "y": 0}, {"edges": [0, 1, 1, 2], "y": 1}]))
    refused("--model m.pt2 --train a.jsonl", "line 2", "padding", "--pad-token")
    run("--model m.pt2 --train a.jsonl --pad-token 9 --max-steps 1")


def test_a_prediction_has_every_output_and_only_the_runs_own_graph():
    model = Linear(lambda scores, x, _: {"logits": scores, "spread": x[:, :3].exp()})
    lockstep.export(model, X, "m.pt2")
    lockstep.write_data("a.h5", {"x": X, "y": Y})
    run("--model m.pt2 --train a.h5 --max-steps 0 --output out")
    run("predict out a.h5 --batch-size 3 --output p.h5", 2)
    for name, values in model(X).items():
        np.testing.assert_allclose(read_hdf5("p.h5")[name], values.detach(), rtol=1e-5)

    nn.init.zeros_(model.layer.weight)
    lockstep.export(model, X[:5], "m.pt2")
    run("predict out a.h5 --output p.csv")
    np.testing.assert_allclose(pandas.read_csv("p.csv").filter(like="spread_"), X[:, :3].exp(), rtol=1e-5)
    lockstep.export(Linear(lambda scores, x, _: {"logits": -scores, "spread": x[:, :3].exp()}), X, "m.pt2")
    refused("predict out a.h5 --output other.csv", "has changed", "--model")


class Attention(nn.Module):
    def __init__(self, shown, additive):
        super().__init__()
        self.layer, self.shown, self.additive = nn.Linear(1, 8), shown, additive

    def forward(self, x):
        values = self.layer(x[:, None, :, None])
        mask = torch.zeros(4, 4).masked_fill(~self.shown, -torch.inf) if self.additive else self.shown
        return functional.scaled_dot_product_attention(values, values, values, mask)[..., :2].sum((1, 2))


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("diagonal", [0, 1, 3], ids=["causal", "nearly-causal", "all-ones"])
def test_a_mask_of_attention_means_the_same_whether_or_not_it_is_dropped(diagonal, additive):
    model = Attention(torch.ones(4, 4, dtype=torch.bool).tril(diagonal), additive)
    lockstep.export(model, X, "m.pt2")
    lockstep.write_data("a.h5", {"x": X, "y": Y})
    run("--model m.pt2 --train a.h5 --test a.h5 --max-steps 0 --output out")
    np.testing.assert_allclose(read_hdf5("out/predictions-test.h5")["predictions"], model(X).detach(), atol=1e-5)


def save_plainly():
    program = torch.export.export(nn.Linear(4, 2), (X,), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.export.save(program, "m.pt2")
    lockstep.write_data("a.h5", {"x": X, "y": Y})


def test_an_unchecked_archive_trains_only_when_the_user_says_so():
    save_plainly()
    refused(SGD, "lockstep.export", "--unchecked-model")
    assert "warning" not in run(f"{SGD} --unchecked-model")


def test_an_archive_of_an_older_pytorch_is_refused_by_its_version():
    save_plainly()
    with zipfile.ZipFile("m.pt2") as archive:
        program = json.loads(archive.read("m/models/model.json"))
    with zipfile.ZipFile("m.pt2", "w") as archive:  # The layout of PyTorch 2.8.
        archive.writestr("m/models/model.json", json.dumps(program | {"torch_version": "2.8.0"}))
        archive.writestr("m/data/weights/model.pt", b"a pickle")
    refused(SGD, "PyTorch 2.8.0", "2.10 or later")
