"""Where the samples of a batch affect each other, the group that meets does not depend on the rank count."""

import pytest
import torch
from launch import assert_close, records, refused, run, weights
from torch import nn
from torch.nn import functional

import lockstep

CNN = "--model cnn --model-option channels=4 --model-option hidden=8 --model-option batch-norm=true"
EXACT = "--precision fp64 --optimizer sgd --lr 0.1 --ema-decay 0.5 --ema-after 1 --ema-every 1"
X = torch.randn(48, 4, generator=torch.Generator().manual_seed(0))


def assert_same(folder, other):
    for name in ("last", "ema"):
        assert_close(weights(folder, name), weights(other, name), 1e-9)


@pytest.mark.parametrize(
    "batches", ["--global-batch 32", "--global-batch 32 --batch-size 16", "--global-batch 35 --batch-size 5"]
)
def test_batch_norm_is_the_same_on_any_rank_count_and_across_a_resume(batches):
    flags = f"{CNN} {EXACT} {batches}"
    run(f"{flags} --max-steps 6 --output one")
    run(f"{flags} --max-steps 6 --output two", 2)
    assert_same("two", "one")
    run(f"{flags} --max-steps 3 --output moved", 3)
    run(f"{flags} --max-steps 6 --output moved")
    assert_same("moved", "one")
    run("--config two/config.yaml --output again", 3)
    assert_same("again", "one")


def test_synced_batch_norm_over_part_of_a_global_batch_gets_a_question():
    refused(f"{CNN} --global-batch 32 --batch-size 16 --sync-batch-norm", "--sync-batch-norm", "another rank count")


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(2, 3), nn.Linear(2, 3)

    def forward(self, x):
        scores = self.left(x[:, :2]) @ self.right(x[:, 2:]).T
        return {"loss": functional.cross_entropy(scores, torch.arange(x.shape[0]))}


class Codebook(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(4, 2)
        self.register_buffer("codes", torch.randn(5, 2))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        z = self.encode(x)
        nearest = (z[:, None] - self.codes).square().sum(2).argmin(1)
        loss = (z - self.codes[nearest]).square().mean()
        if self.training:
            self.codes.index_add_(0, nearest, 0.1 * (z.detach() - self.codes[nearest]))
            self.calls.add_(1)
        return {"loss": loss}


@pytest.mark.parametrize("kind", [Towers, Codebook])
def test_a_model_whose_samples_meet_asks_for_its_micro_batch_and_then_trains_as_in_pytorch(kind):
    torch.manual_seed(0)
    model = kind()
    lockstep.write_data("a.h5", {"x": X})
    lockstep.export(model, X[:4], "m.pt2")
    flags = f"--model m.pt2 --train a.h5 {EXACT} --clip 0 --no-shuffle --global-batch 16"
    refused(flags, "--batch-size")
    run(f"{flags} --batch-size 4 --max-steps 3 --output one")
    run(f"{flags} --batch-size 4 --max-steps 1 --output moved", 3)
    run(f"{flags} --batch-size 4 --max-steps 3 --output moved", 2)
    assert_same("moved", "one")
    assert records("moved")[-1]["loss"] == pytest.approx(records("one")[-1]["loss"])

    optimizer = torch.optim.SGD(model.double().parameters(), lr=0.1)
    for update in X.double().split(16):
        optimizer.zero_grad()
        for batch in update.split(4):
            (model(batch)["loss"] / 4).backward()
        optimizer.step()
    assert_close(weights("moved"), {name: values.numpy() for name, values in model.state_dict().items()}, 1e-9)
